"""Several aggregators on one state file."""

import subprocess
import sys

import pytest

from aggregator import Aggregator, OnlineEnsemble, combine
from tests.client.fakes import replaying
from tests.conftest import ROOT
from tests.simulation import class_names, simulate

CLASSES = class_names(4)
DATA = simulate([0.9, 0.75, 0.6, 0.5], 600, gaps=0.05)


def start(path, **settings):
    return Aggregator(CLASSES, replaying(DATA.probabilities), state=path, **settings).blocking()


def feed(agg, rows):
    return list(agg.classify_many(map(str, rows)))


@pytest.mark.parametrize("method", ["sml", "sml-soft", "refined"])
def test_writers_add_up_however_their_saves_interleave(tmp_path, method):
    path = tmp_path / "state.npz"
    with start(path, method=method) as first:
        first.teach(feed(first, range(50))[0], "c0")
    with start(path, method=method) as a, start(path, method=method) as b:
        for agg, row in zip([a, b, b, a, b], range(50, 300, 50), strict=True):
            feed(agg, range(row, row + 50))
            agg.save(path)
        result = feed(a, [60])[0]
        b.teach(result, "c1")
        a.teach(result, "c2")
    saved = OnlineEnsemble.load(path)
    assert [label.label for label in saved._stream.state.labels] == ["c0", "c2"]
    assert saved.scorecard().items == 300
    expected = combine(DATA.probabilities[:300], method).weights
    assert list(saved.weights.values()) == pytest.approx(expected, abs=1e-5)


def test_a_reset_and_a_newcomer_survive_the_other_writer(tmp_path):
    path = tmp_path / "state.npz"
    with start(path) as first:
        first.teach(feed(first, range(100))[0], "c0")
    with start(path) as last, start(path) as other:
        other.reset_provider("p0")
        other.add_provider(replaying(DATA.probabilities)[0].model_copy(update={"name": "new"}))
        feed(other, range(100, 160))
        feed(last, range(160, 200))
    scores = OnlineEnsemble.load(path).scorecard().providers
    answered = DATA.votes[:, 0] >= 0
    assert scores["p0"].answers == answered[100:200].sum()
    assert scores["p0"].accuracy_interval is None
    assert scores["new"].answers == answered[100:160].sum()


@pytest.mark.slow
def test_writers_that_forget_keep_the_counts_sound(tmp_path):
    path = tmp_path / "state.npz"
    with start(path, half_life=50) as a, start(path, half_life=50) as b:
        for agg, row in zip([a, b] * 3, range(0, 600, 100), strict=True):
            feed(agg, range(row, row + 100))
            agg.save(path)
    state = OnlineEnsemble.load(path)._stream.state
    assert state.n_items == 600
    assert state.counts.both.min() > -1e-9
    assert 60 < state.counts.items < 110  # One stream settles at 50 / ln 2.


@pytest.mark.slow
def test_processes_lose_nothing(tmp_path):
    program = """if True:
        import sys
        from tests.backends.test_local import feed, start
        with start(sys.argv[1], save_interval=0.001) as agg:
            for row in range(int(sys.argv[2]), 600, 3):
                feed(agg, [row])
    """
    path = tmp_path / "state.npz"
    commands = [[sys.executable, "-c", program, path, str(n)] for n in range(3)]
    for process in [subprocess.Popen(command, cwd=ROOT) for command in commands]:
        assert process.wait(60) == 0
    weights = list(OnlineEnsemble.load(path).weights.values())
    assert weights == pytest.approx(combine(DATA.probabilities).weights, abs=1e-9)
