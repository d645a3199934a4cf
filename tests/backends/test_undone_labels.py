"""What a reviewer undoes or skips in a recording reaches every stream that had its labels."""

from contextlib import closing
from itertools import permutations

import pytest

from aggregator import Aggregator, OnlineEnsemble
from aggregator.config.task import UNNAMED, Task
from aggregator.storage import reviews
from aggregator.storage.answer_store import AnswerStore
from tests.client.fakes import collect, replaying, until
from tests.simulation import class_names, simulate

CLASSES = class_names(4)
DATA = simulate([0.9, 0.75, 0.6, 0.5], 60)
OFTEN = {"save_interval": 0.02}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Reviewer:
    """Writes to the recording as the review page does. Items are numbered from 1."""

    def __init__(self, store):
        self._store = store

    def give(self, items, label, is_random=True):
        for item in items:
            if is_random:
                self._store.labels.offer({item: 1}, 1)
            self._store.reviews.give(_tab_for(item), {item: {UNNAMED: label}})

    def undo(self, items):
        for item in items:
            self._store.reviews.undo(_tab_for(item))


def _tab_for(item):
    return reviews.Reviewer(tab=str(item))


@pytest.fixture
def reviewer(tmp_path):
    with closing(AnswerStore(tmp_path / "answers.db", Task.of(CLASSES))) as store:
        yield Reviewer(store)


def start(**settings):
    return Aggregator(CLASSES, replaying(DATA.probabilities), **settings)


async def classify(agg):
    results = await collect(agg, map(str, range(60)))
    agg._engine.store.flush()
    return results


def share_of_c0(results):
    return sum(result.label == "c0" for result in results) / len(results)


def counts(stream):
    return stream.scorecard().labels, stream.audit().skipped


@pytest.mark.slow
async def test_undone_labels_leave_the_stream_its_state_and_a_restart(reviewer):
    async with start(record="answers.db", state="state.npz", **OFTEN) as agg:
        assert share_of_c0(await classify(agg)) < 0.4
        reviewer.give(range(1, 31), "c0")
        await until(lambda: counts(agg) == (30, 0))
        assert share_of_c0(await classify(agg)) > 0.6
        agg.save("before.npz")
        reviewer.undo(range(1, 31))
        await until(lambda: counts(agg) == (0, 0))
        assert share_of_c0(await classify(agg)) < 0.4
    assert counts(OnlineEnsemble.load("state.npz")) == (0, 0)
    assert counts(OnlineEnsemble.load("before.npz")) == (30, 0)
    async with start(record="answers.db", state="before.npz") as agg:
        assert counts(agg) == (0, 0)


async def test_an_undo_just_before_closing_is_saved(reviewer):
    async with start(record="answers.db") as agg:
        await classify(agg)
    reviewer.give([1, 2, 3], "c0")
    async with start(record="answers.db", state="state.npz") as agg:
        assert counts(agg) == (3, 0)
        reviewer.undo([1])
    assert counts(OnlineEnsemble.load("state.npz")) == (2, 0)


async def test_the_later_event_stands_in_any_order_of_merging(reviewer):
    async with start(record="answers.db", **OFTEN) as agg:
        results = await classify(agg)
        reviewer.give([1, 2, 3], "c0")
        reviewer.give([4], None)
        await until(lambda: counts(agg) == (3, 1))
        agg.save("given.npz")
        reviewer.undo([1, 2, 4])
        reviewer.give([3], None)
        await until(lambda: counts(agg) == (0, 1))
        agg.save("undone.npz")
        agg.teach(results[0], "c1")
        agg.save("again.npz")
    for first, *others in permutations(["given.npz", "undone.npz", "again.npz"]):
        merged = OnlineEnsemble.load(first, CLASSES[::-1])
        merged.reset_provider("p3")
        for other in others:
            merged.merge(OnlineEnsemble.load(other))
        assert [label.label for label in merged._stream.state.labels] == ["c1"]
        assert counts(merged) == (1, 1)


async def test_another_writer_of_the_state_file_brings_no_label_back(reviewer):
    async with start(record="answers.db", state="state.npz", **OFTEN) as agg:
        await classify(agg)
        reviewer.give([1, 2], "c0")
        await until(lambda: counts(agg) == (2, 0))
        agg.save("state.npz")
        other = start(state="state.npz")
        reviewer.undo([1])
        await until(lambda: counts(agg) == (1, 0))
    assert counts(other) == (2, 0)
    other.save("state.npz")
    assert counts(OnlineEnsemble.load("state.npz")) == (1, 0)


@pytest.mark.slow
async def test_undoing_and_skipping_reach_every_replica(reviewer, redis):
    shared = {"state": redis.url, **OFTEN}
    async with start(record="answers.db", **shared) as a, start(**shared) as b:
        results = await classify(a)
        reviewer.give([1, 2], "c0")
        reviewer.give([3], None)
        await until(lambda: counts(a) == counts(b) == (2, 1))
        redis.client.save()
        reviewer.undo([1, 2, 3])
        await until(lambda: counts(a) == counts(b) == (0, 0))
        redis.kill()
        redis.start()  # From the file that still has the labels.
        b.teach(results[0], "c1")
        await until(lambda: counts(a) == (1, 0))
    async with start(**shared) as latecomer:
        assert counts(latecomer) == (1, 0)


async def test_a_random_skip_counts_until_it_is_labelled_or_undone(reviewer):
    async with start(record="answers.db", state="state.npz", **OFTEN) as agg:
        results = await classify(agg)
        reviewer.give([5], None, is_random=False)
        reviewer.give([1, 2, 3, 4], None)
        await until(lambda: counts(agg) == (0, 4))
        agg.teach(results[0], "c0")
        assert counts(agg) == (1, 3)
        reviewer.give([2], "c0")
        reviewer.undo([3])
        await until(lambda: counts(agg) == (2, 1))
    for settings in ({"state": "state.npz"}, {"record": "answers.db"}):
        async with start(**settings) as agg:
            assert counts(agg) == (2, 1)


async def test_a_skip_withdraws_no_label_from_another_request_about_the_item(reviewer):
    async with start(record="answers.db", **OFTEN) as agg:
        await classify(agg)
        await classify(agg)
        reviewer.give([1], "c0")
        reviewer.give([61, 62], None)
        await until(lambda: counts(agg) == (1, 1))
