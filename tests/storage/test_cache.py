import asyncio
import json
import threading
import time
from functools import partial

import httpx
import numpy as np
import pytest

from aggregator import Aggregator, BudgetError, Item, Provider, read_recording
from aggregator.config.task import Task
from aggregator.storage.cache import FORMAT
from aggregator.storage.hashed_store import HashedStore
from aggregator.storage.ledger import summarise
from aggregator.storage.old_versions import spell_for_cache
from tests.client.fakes import CLASSES, collect, local, remote, row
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


async def test_an_item_that_only_the_cache_could_afford_can_be_given_its_label(tmp_path):
    files = {"cache": tmp_path / "cache.db", "record": tmp_path / "answers.db"}
    async with Aggregator(CLASSES, [local("a")], max_calls=1, **files) as agg:
        await agg.classify("yes")
        agg.add_provider(local("b"))
        result = await agg.classify("yes")
        agg.teach(result, "no")
        with pytest.raises(BudgetError) as unanswered:
            await agg.classify("no")
    assert (result.label, result.cached, list(result.skipped)) == ("yes", ["a"], ["b"])
    assert result.ticket is not None
    assert unanswered.value.result.ticket is None
    assert CLASSES.index("no") in read_recording(files["record"]).truth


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


async def test_a_function_with_other_bound_arguments_misses(send):
    def asking(model):
        return [local("a", partial(lambda item, model: row(model), model=model))]

    await send(["x"], asking("no"))
    assert (await send(["x"], asking("yes")))[0][0].label == "yes"
    assert (await send(["x"], asking("no")))[0][0].cached == ["a"]


async def test_arrays_differ_by_value_shape_and_type(send):
    square = np.zeros((2, 2))
    arrays = [square, square + 1, square.ravel(), square.astype(np.int64), square.copy()]
    assert len((await send(arrays))[1]["a"]) == 4


def test_rows_that_arrive_while_closing_wait_their_turn(tmp_path):
    entered, may_finish, order = threading.Event(), threading.Event(), []

    def work(database, rows):
        entered.set()
        may_finish.wait(5)
        order.extend(rows)

    store = HashedStore(FORMAT, tmp_path / "cache.db", None, work)
    first = store.submit([1])
    assert entered.wait(5)
    (closing := threading.Thread(target=store.close)).start()
    time.sleep(0.05)
    second = store.submit([2])
    time.sleep(0.05)
    may_finish.set()
    closing.join()
    assert (first.result(), second.result(), order) == (None, None, [1, 2])
    store.close()


async def test_the_order_of_a_table_is_no_change(send):
    await send(["x"], [remote("a", label_map={"p": "yes", "n": "no"})])
    assert (await send(["x"], [remote("a", label_map={"n": "no", "p": "yes"})]))[1] == {}


def test_an_earlier_releases_answers_count_only_for_the_first_code_seen(tmp_path, monkeypatch):
    def ask(label, items, code=0):
        provider = Provider(name="p", function=lambda _, code=code: label, answer="label")
        with Aggregator(CLASSES, [provider], cache=tmp_path / "cache.db").blocking() as agg:
            return [agg.classify(item).label for item in items]

    def as_before(self, provider, data):
        old = spell_for_cache(provider, self._task)[0]
        return [self.key.hash(b"\0".join([old, json.dumps(data).encode()]))]

    with monkeypatch.context() as patch:
        patch.setattr("aggregator.storage.cache.AnswerCache._hashes", as_before)
        patch.setattr("aggregator.storage.cache.is_first_code", lambda *_: True)
        ask("no", ["item"])
    ask("yes", [], code=1)
    assert ask("yes", ["item"], code=2) == ["yes"]
    assert ask("yes", ["item"], code=1) == ["no"]


@pytest.mark.parametrize("more", [[], [{}]], ids=["usual", "for labels that are split early"])
def test_both_of_the_last_releases_spellings_for_logprobs_are_looked_up(more):
    provider = Provider(
        name="p", protocol="openai-chat", url="https://llm.test/", options={"model": "m"}
    )
    spellings = [json.loads(each) for each in spell_for_cache(provider, Task.of(["toxic", "fine"]))]
    n_values = min(map(len, spellings))
    assert more in [each[n_values:] for each in spellings]
