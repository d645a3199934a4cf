import asyncio
import time

import httpx
import pytest

from aggregator import Aggregator, BudgetError
from tests.client.fakes import CLASSES, Gate, collect, local, row, until
from tests.client.language_model import Vendor, chat


def replica(redis, *providers, **settings):
    return Aggregator(CLASSES, providers, state=redis.url, save_interval=0.02, **settings)


async def n_labelled(agg, n_items):
    outcomes = await asyncio.gather(*map(agg.classify, "x" * n_items), return_exceptions=True)
    return sum(not isinstance(outcome, BudgetError) for outcome in outcomes)


@pytest.mark.parametrize("limit", [{"max_calls": 31}, {"max_cost": 1.5}])
async def test_one_budget_serves_all_and_outlasts_them(redis, limit):
    providers = local("a", price=0.1), local("b")
    async with replica(redis, *providers, **limit) as a, replica(redis, *providers, **limit) as b:
        assert sum(await asyncio.gather(n_labelled(a, 40), n_labelled(b, 40))) == 15
    async with replica(redis, *providers, **limit) as later:
        assert await n_labelled(later, 1) == 0


async def test_one_budget_caps_a_bill_by_the_token(redis):
    settings = {"max_cost": 5, "transport": httpx.MockTransport(vendor := Vendor())}
    async with replica(redis, chat(), **settings) as a, replica(redis, chat(), **settings) as b:
        await asyncio.gather(n_labelled(a, 100), n_labelled(b, 100))
    assert 3 < vendor.bill <= 5


async def test_a_budget_fails_closed_and_a_forgetful_redis_is_put_right(redis):
    async with replica(redis, local("a"), max_calls=10) as agg:
        assert await n_labelled(agg, 6) == 6
        redis.kill()
        with pytest.raises(BudgetError, match="can't be checked"):
            await agg.classify("x")
        redis.start()
        assert await n_labelled(agg, 9) == 4


async def test_refunds_reach_the_other_replicas(redis):
    gate = Gate()
    async with replica(redis, local("a", gate.answer, concurrency=1), max_calls=5) as agg:
        tasks = [asyncio.create_task(agg.classify("x")) for _ in range(5)]
        await until(lambda: agg.spent.calls == 5)
        for task in tasks:
            task.cancel()
    async with replica(redis, local("a"), max_calls=5) as other:
        assert await n_labelled(other, 5) == 4


@pytest.mark.slow
@pytest.mark.parametrize("is_redis_up", [True, False])
async def test_one_rate_limit_serves_all(redis, is_redis_up):
    times = []

    async def answer(item):
        times.append(time.monotonic())
        return row(item)

    provider = local("a", answer, rate_limit=50)
    async with replica(redis, provider) as a, replica(redis, provider) as b:
        await asyncio.sleep(0.2)  # So that each has heard of the other.
        if not is_redis_up:
            redis.kill()
        await asyncio.gather(collect(a, ["x"] * 15), collect(b, ["x"] * 15))
    assert len(times) == 30
    # A slow machine can only lengthen this. Separate limits would take half as long.
    assert times[-1] - times[0] > 24 / 50
