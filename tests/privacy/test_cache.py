import asyncio
import time

import httpx
import pytest

from aggregator import Aggregator, Item
from aggregator.privacy.audit import summarise
from tests.client.fakes import CLASSES, collect, remote
from tests.privacy.spies import Network


@pytest.fixture
def send(tmp_path):
    """Classify in a new aggregator on the same cache. Return the results and what was sent."""

    async def send(items, providers=None, classes=CLASSES, network=None, **settings):
        network, providers = network or Network(), providers or [remote("a")]
        settings |= {"cache": tmp_path / "cache.db", "transport": network}
        async with Aggregator(classes, providers, **settings) as agg:
            return await collect(agg, items), network.seen

    return send


async def test_a_repeat_is_neither_paid_for_nor_disclosed_nor_learnt_from(tmp_path):
    network, providers = Network(), [remote(name, price=1) for name in "abc"]
    files = {"cache": tmp_path / "cache.db", "ledger": tmp_path / "ledger.db"}
    async with Aggregator(CLASSES, providers, transport=network, **files) as agg:
        first, *others = await asyncio.gather(*map(agg.classify, ["no"] * 20))
        others += await collect(agg, ["no"] * 20)
    assert network.seen == {name: ["no"] for name in "abc"}
    assert all(r.answers == first.answers and sorted(r.cached) == list("abc") for r in others)
    assert (first.cached, agg.spent.cost, agg.scorecard().items) == ([], 3, 1)
    assert summarise(files["ledger"])["a"].sendings == 1


@pytest.mark.parametrize(
    ("change", "is_hit"),
    [
        ({"api_key": "new", "retries": 0}, True),
        ({"url": "https://a.test/v2"}, False),
        ({"labels": ["yes", "no"]}, False),
        ({"options": {"parameters": {"x": 1}}}, False),
    ],
)
async def test_only_settings_that_can_change_an_answer_miss(send, change, is_hit):
    await send(["x"])
    assert (await send(["x"], [remote("a", **change)]))[1] == ({} if is_hit else {"a": ["x"]})


async def test_another_order_of_classes_is_not_misread(send):
    provider = remote("a", labels=CLASSES)
    await send(["no"], [provider])
    assert (await send(["no"], [provider], CLASSES[::-1]))[0][0].label == "no"


async def test_only_a_newcomer_is_asked_and_only_about_what_it_may_see(send):
    items = [{"text": "x", "user": user} for user in range(3)]
    await send(items)
    _, seen = await send(items, [remote("a"), remote("new", fields=["text"])])
    assert seen == {"new": [{"text": "x"}]}


async def test_failures_are_not_kept_and_policy_outranks_the_cache(send):
    await send(["x"], network=Network(lambda _: httpx.Response(400)))
    assert (await send(["x"]))[1] == {"a": ["x"]}
    assert (await send([Item("x", sensitivity=1)]))[0][0].label is None


async def test_under_a_cap_a_repeat_goes_to_nobody_new(send):
    _, seen = await send(["x"] * 30, [remote(name) for name in "abcde"], max_providers=2)
    assert list(seen.values()) == [["x"], ["x"]]


async def test_the_oldest_answers_make_room(send):
    for item in "abcd":
        await send([item], cache_size=3)
    assert (await send(["d", "b"], cache_size=3))[1] == {}
    assert (await send(["a"], cache_size=3))[1] == {"a": ["a"]}


async def test_answers_expire(send, monkeypatch):
    await send(["x"])
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await send(["x"], cache_max_age=200))[1] == {}
    assert (await send(["x"], cache_max_age=50))[1] == {"a": ["x"]}
