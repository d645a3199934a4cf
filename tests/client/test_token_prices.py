import asyncio

import httpx
import pytest

from aggregator import Aggregator, BudgetError, ConfigError, read_recording
from aggregator.protocols.tokens import usage_of
from tests.client.fakes import CLASSES, collect
from tests.client.language_model import Vendor, chat


async def test_each_call_costs_what_its_reply_says(tmp_path):
    transport, path = httpx.MockTransport(Vendor()), tmp_path / "answers.db"
    async with Aggregator(CLASSES, [chat()], transport=transport, record=path) as agg:
        results = await collect(agg, ["hi", "x" * 4000])
    assert [result.spent.cost for result in results] == pytest.approx([0.058, 1.058])
    assert sorted(read_recording(path).cost.ravel()) == pytest.approx([0.058, 1.058])


@pytest.mark.parametrize("length", [4, 4000])
async def test_max_cost_caps_the_bill_and_is_mostly_used(length):
    transport = httpx.MockTransport(vendor := Vendor())
    async with Aggregator(CLASSES, [chat("a"), chat("b")], transport=transport, max_cost=40) as agg:
        with pytest.raises(BudgetError):
            await collect(agg, ["x" * length] * 1000)
    assert 28 < vendor.bill <= 40
    assert agg.spent.cost == pytest.approx(vendor.bill)


@pytest.mark.parametrize(("status", "is_charged"), [(400, False), (200, True)])
async def test_without_usage_a_reply_costs_the_forecast_and_a_refusal_nothing(status, is_charged):
    reply = httpx.Response(status, json={"choices": [{"message": {"content": "yes"}}]})
    transport = httpx.MockTransport(lambda _: reply)
    async with Aggregator(CLASSES, [chat()], transport=transport) as agg:
        await collect(agg, ["x" * 4000])
    assert agg.spent.cost == pytest.approx(1.058 * is_charged, rel=0.1)


async def test_a_call_that_timed_out_costs_the_usual_but_the_limit_counts_its_reserve():
    vendor = Vendor()

    async def hang_on_some(request):
        if b"hang" in request.content:
            await asyncio.sleep(10)
        return await httpx.MockTransport(vendor).handle_async_request(request)

    transport, providers = httpx.MockTransport(hang_on_some), [chat(retries=0)]
    async with Aggregator(CLASSES, providers, transport=transport, deadline=0.2) as agg:
        (usual,), (hung,) = await collect(agg, ["well"]), await collect(agg, ["hang"])
        assert hung.label is None
        assert hung.spent.cost == pytest.approx(usual.spent.cost)
        assert agg.spent.cost == pytest.approx(2 * usual.spent.cost)
        assert agg._engine.backend.budget.used.cost > 5 * usual.spent.cost


async def test_an_item_that_no_budget_could_pay_for_fails_alone():
    transport = httpx.MockTransport(Vendor())
    async with Aggregator(CLASSES, [chat()], transport=transport, max_cost=10) as agg:
        results = await collect(agg, ["x" * 50_000, *"abc"])
    assert [result.label for result in results] == [None, "yes", "yes", "yes"]
    assert "this item alone" in results[0].failures["llm"].message


async def test_frugal_mode_prefers_the_provider_whose_calls_cost_less():
    transport, dear = httpx.MockTransport(vendor := Vendor()), {"input": 9000, "output": 9000}
    providers = [chat("a", price=dear), chat("b", price=dear), chat("c")]
    async with Aggregator(CLASSES, providers, transport=transport, frugal=True) as agg:
        await collect(agg, [f"{CLASSES[n % 2]} {n}" for n in range(700)])
    assert vendor.hosts.count("c.test") == 700 > vendor.hosts.count("a.test") + 100


@pytest.mark.parametrize(
    "reply",
    [
        {"usage": {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 5}},
        {"usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 15}},
        {"usage": {"inputTokens": 10, "outputTokens": 5}},
        {
            "usageMetadata": {
                "promptTokenCount": 10,
                "candidatesTokenCount": 1,
                "thoughtsTokenCount": 4,
            }
        },
    ],
)
def test_thinking_and_cached_tokens_count(reply):
    assert usage_of(reply)[:2] == (10, 5)


@pytest.mark.parametrize(
    "price",
    [{"input": 1}, {"input": -1, "output": 1}, {"input": 1, "output": 1, "cache_read": 2}, "cheap"],
)
def test_a_bad_price_shows_both_forms(price):
    with pytest.raises(ConfigError, match="for a million tokens"):
        chat(price=price)
