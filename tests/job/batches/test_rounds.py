import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from aggregator.job.batches.rounds import BatchPasses
from aggregator.job.batches.tracker import Tracker
from tests.job.batches.test_sending import AT_HOME, in_journal
from tests.job.batches.vendors import CLASSES, DATA, VENDORS
from tests.job.panel import read_output, write_input


def accuracy(path="out.csv"):
    rows = read_output(path)
    return np.mean([row["label"] == CLASSES[DATA.truth[int(row["id"])]] for row in rows])


def billed_once(vendors):
    """Return how many vendors each item went to."""
    for name in VENDORS:
        assert max(vendors.times_billed(name).values()) == 1
    return sum(map(vendors.times_billed, VENDORS), Counter())


@pytest.fixture
def finish(classify, monkeypatch):
    """Run the job to its end. If it `stops`, it is stopped in every round and started again."""

    async def stop_once_sent(self, *, only_full):
        await send(self, only_full=only_full)
        if self._batches:
            raise KeyboardInterrupt

    send = Tracker.send

    def finish(*, stops):
        if stops:
            monkeypatch.setattr(Tracker, "send", stop_once_sent)
        for _ in range(30):
            if (code := classify("--batch")[0]) != 130:
                return code
        raise AssertionError("the job never ended")

    return finish


@pytest.mark.slow
@pytest.mark.parametrize("stops", [False, True])
def test_frugal_rounds_are_few_and_save_calls(vendors, finish, stops):
    write_input(range(2000))
    vendors.configure(head="frugal = true")
    assert finish(stops=stops) == 0
    assert billed_once(vendors).total() < 0.85 * 3 * 2000
    assert all(vendors.n_live(name) <= 2 for name in VENDORS)
    assert max(len(vendors.batches(name)) for name in VENDORS) <= 7
    assert accuracy() > 0.965
    assert not vendors.kept()

    # The rows that teach the weights must be no harder than the others.
    query = "SELECT position FROM items WHERE NOT selective"
    votes = DATA.votes[[row for (row,) in in_journal(query)], :3]
    assert np.mean(votes.min(axis=1) == votes.max(axis=1)) == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
def test_a_doubt_sends_only_a_few_rows_to_everyone(vendors, classify, monkeypatch):
    rounds, learn = itertools.count(1), BatchPasses._learn

    async def doubt_in_the_third_round(self):
        await learn(self)
        if next(rounds) == 3:
            self._planner.raise_doubt()

    monkeypatch.setattr(BatchPasses, "_learn", doubt_in_the_third_round)
    write_input(range(3000))
    vendors.configure(head="frugal = true")
    assert classify("--batch")[0] == 0
    [(n_to_everyone,)] = in_journal("SELECT count(*) FROM items WHERE NOT selective")
    assert 600 < n_to_everyone < 1200


@pytest.mark.slow
def test_a_row_that_waits_for_a_batch_is_not_drawn_again(vendors, classify, monkeypatch):
    draws, progress_of = Counter(), BatchPasses._progress_of

    def watched(self, row, *arguments):
        progress = progress_of(self, row, *arguments)
        draws[row] += progress.is_random is None
        return progress

    monkeypatch.setattr(BatchPasses, "_progress_of", watched)
    write_input(range(700))
    vendors.configure(head="frugal = true", more=AT_HOME)
    vendors.set_faults(batch_missing_rate=0.05)
    assert classify("--batch")[0] == 0
    assert draws == Counter(range(700))
    billed_once(vendors)


@pytest.mark.slow
@pytest.mark.parametrize("stops", [False, True])
def test_max_providers_holds_across_rounds(vendors, finish, stops):
    write_input(range(500))
    vendors.configure(head="max_providers = 2")
    vendors.set_faults(batch_missing_rate=0.05)
    assert finish(stops=stops) == 0
    assert set(billed_once(vendors).values()) == {2}
    query = "SELECT DISTINCT count(DISTINCT provider) FROM outcomes WHERE sent GROUP BY item"
    assert in_journal(query) == [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize("stops", [False, True])
def test_the_local_model_learns_from_batches(vendors, classify, finish, stops):
    write_input(range(1200))
    Path("zeros").write_text("0" * 64)  # The key decides which rows a job draws.
    encoder = 'encoder = "tests.job.batches.vendors:encode"'
    vendors.configure(head=f'local_model = true\nkey_file = "zeros"\n{encoder}')
    assert finish(stops=stops) == 0
    at_home = {row["text"] for row in read_output() if row["local"] == "true"}
    assert len(at_home) > 500
    assert at_home == {row["text"] for row in read_output()} - billed_once(vendors).keys()
    assert all(vendors.n_live(name) == 1 for name in VENDORS)
    assert accuracy() > 0.96

    classify(output="live.csv")
    assert at_home == {row["text"] for row in read_output("live.csv") if row["local"] == "true"}
