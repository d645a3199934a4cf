import asyncio
import itertools

import httpx
import pytest

from aggregator import Aggregator, BudgetError, ConfigError, Spending, read_recording
from tests.client.fakes import CLASSES, Gate, items_of, local, predict, remote, until


def counting(respond):
    sent = []

    async def handle(request):
        sent.extend(items_of(request))
        await asyncio.sleep(0.001)
        return respond(request)

    return sent, httpx.MockTransport(handle)


async def test_concurrent_calls_buy_whole_items_and_never_overshoot():
    sent, transport = counting(predict)
    providers = [remote(name, batch_size=4) for name in "abc"]
    async with Aggregator(CLASSES, providers, max_calls=20, transport=transport) as agg:
        outcomes = await asyncio.gather(*map(agg.classify, "x" * 50), return_exceptions=True)
    assert [len(result.answers) for result in outcomes[:6]] == [3] * 6
    assert {type(error) for error in outcomes[6:]} == {BudgetError}
    assert "max_calls" in str(outcomes[6])
    assert len(sent) == agg.spent.calls == 18


@pytest.mark.parametrize("status", [400, 401, 429, 503])
async def test_a_refused_request_costs_nothing(status):
    sent, transport = counting(lambda _: httpx.Response(status))
    providers = [remote("bad", price=1, batch_size=4), local("good")]
    async with Aggregator(CLASSES, providers, max_calls=8, transport=transport) as agg:
        results = await asyncio.gather(*map(agg.classify, "wxyz"))
    assert len(sent) >= 4
    assert sum(result.spent.calls for result in results) == agg.spent.calls == 4
    assert agg.spent.cost == 0


async def test_reservations_that_are_refunded_leave_room_for_others():
    _, transport = counting(lambda _: httpx.Response(401))
    providers = [remote("bad"), local("good")]
    async with Aggregator(CLASSES, providers, max_calls=20, transport=transport) as agg:
        results = await asyncio.gather(*(agg.classify(str(n)) for n in range(20)))
    assert [result.label for result in results] == ["yes"] * 20
    assert agg.spent.calls == 20


async def test_further_attempts_are_paid_for():
    sent, transport = counting(lambda _: httpx.Response(502))
    providers = [remote("bad", retries=50, batch_size=4), local("good")]
    async with Aggregator(CLASSES, providers, max_calls=13, transport=transport) as agg:
        results = await asyncio.gather(*map(agg.classify, "wxyz"))
    assert len(sent) == 8
    assert sum(result.spent.calls for result in results) == agg.spent.calls == 12
    assert all(result.label == "yes" for result in results)
    assert "budget" in {result.failures["bad"].kind for result in results}


async def test_money_adds_up_exactly():
    async with Aggregator(CLASSES, [local("a", price=0.1), local("free")], max_cost=0.3) as agg:
        for _ in range(3):
            assert (await agg.classify("x")).spent == Spending(calls=2, cost=0.1)
        with pytest.raises(BudgetError):
            await agg.classify("x")
    assert agg.spent == Spending(calls=6, cost=0.3)


def test_a_stream_yields_all_that_was_paid_for_and_then_raises(tmp_path):
    providers, results = [local("a", price=2), local("b", price=1)], []
    settings = {"max_cost": 301, "record": tmp_path / "answers.db"}
    with Aggregator(CLASSES, providers, **settings).blocking() as agg, pytest.raises(BudgetError):
        results.extend(agg.classify_many(itertools.repeat("x")))
    assert [result.label for result in results] == ["yes"] * 100
    assert read_recording(tmp_path / "answers.db").cost.tolist() == [[2, 1]] * 100


async def test_a_call_that_never_left_is_refunded():
    gate = Gate()
    async with Aggregator(CLASSES, [local("a", gate.answer, concurrency=1)], max_calls=3) as agg:
        tasks = [asyncio.create_task(agg.classify(item)) for item in "xyz"]
        await until(lambda: gate.seen)
        assert agg.spent.calls == 3
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert agg.spent.calls == 1


def test_a_budget_in_money_needs_prices():
    with pytest.raises(ConfigError, match="'b' has no `price`"):
        Aggregator(CLASSES, [remote("a", price=0), remote("b")], max_cost=1)
