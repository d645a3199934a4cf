import asyncio

import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, Provider, combine, read_recording
from aggregator.config.task import Task
from aggregator.routing.planner import Planner
from aggregator.routing.routes import Candidate
from aggregator.storage.state import load_states
from aggregator.stream.stream import Stream
from tests.client.fakes import collect, replaying
from tests.simulation import class_names, labels_of, simulate

CLASSES = class_names(4)
NAMES = [f"p{j}" for j in range(5)]
DATA = simulate([0.8, 0.9, 0.75, 0.85, 0.7], 1500)
ONE_HOT = np.eye(4)[DATA.votes]
UNANIMOUS = np.flatnonzero((DATA.votes == DATA.truth[:, None]).all(axis=1))


def items(rows):
    return [str(row) for row in rows]


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """The state after a warm-up."""
    path = tmp_path_factory.mktemp("frugal") / "state.npz"
    with Aggregator(CLASSES, replaying(ONE_HOT), state=path).blocking() as agg:
        list(agg.classify_many(items(range(500))))
    return path.read_bytes()


@pytest.fixture
def resumed(warm, tmp_path, monkeypatch):
    """An aggregator that has made its plan, and sends no random share to everyone."""
    monkeypatch.setattr("aggregator.routing.planner.RANDOM_SHARE", 0)

    async def resume(providers, **settings):
        (tmp_path / "state").write_bytes(warm)
        return Aggregator(CLASSES, providers, frugal=0.02, state=tmp_path / "state", **settings)

    return resume


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "refined"])
async def test_it_saves_calls_and_learns_only_from_items_that_went_to_everyone(method, tmp_path):
    path = tmp_path / "answers.db"
    settings = {"method": method, "frugal": 0.02, "record": path}
    async with Aggregator(CLASSES, replaying(ONE_HOT), **settings) as agg:
        results = await collect(agg, items(range(1500)))
    assert not any(result.skipped for result in results[:300])
    assert all(len(r.answers) == r.spent.calls == 5 - len(r.skipped) for r in results)
    assert agg.spent.calls == sum(result.spent.calls for result in results)
    assert np.mean([result.spent.calls for result in results[400:]]) < 0.65 * 5
    assert np.mean(labels_of(results) != combine(DATA.votes, method).labels) < 0.035
    is_sampled = ~read_recording(path).selective
    assert agg.scorecard().items == is_sampled.sum()
    assert 0.02 < is_sampled[400:].mean() < 0.25  # The random 5%, and those sent in a doubt.
    assert (np.array([not r.skipped for r in results]) & ~is_sampled).any()
    offline = combine(read_recording(path).answers, method, learn_from=is_sampled)
    assert list(agg.weights.values()) == pytest.approx(offline.weights, abs=0.01)


async def test_the_best_value_is_asked_first(resumed):
    async with await resumed(replaying(ONE_HOT)) as agg:
        result = await agg.classify(str(UNANIMOUS[0]))
    assert set(result.answers) == {"p1", "p3"}
    assert result.skipped["p4"] == "unlikely to change the label"
    async with await resumed(replaying(ONE_HOT, prices=[1, 50, 1, 50, 1])) as agg:
        result = await agg.classify(str(UNANIMOUS[0]))
    assert set(result.skipped) >= {"p1", "p3"}
    assert result.spent.cost == len(result.answers)


async def test_when_a_provider_fails_the_next_is_asked(resumed):
    answers = ONE_HOT.copy()
    answers[UNANIMOUS[1], 1] = np.nan
    async with await resumed(replaying(answers)) as agg:
        result = await agg.classify(str(UNANIMOUS[1]))
    assert list(result.failures) == ["p1"]
    assert {"p0", "p3"} <= set(result.answers)
    assert result.skipped


async def test_a_provider_that_hangs_leaves_the_others_time(resumed):
    async def hang(item):
        await asyncio.Event().wait()

    providers = replaying(ONE_HOT)
    providers[1] = Provider(name="p1", function=hang)
    async with await resumed(providers, deadline=0.4) as agg:
        result = await agg.classify(str(UNANIMOUS[1]))
    assert (result.failures["p1"].kind, len(result.answers)) == ("timeout", 4)


async def test_required_providers_and_min_answers_are_honoured(resumed):
    providers = replaying(ONE_HOT)
    providers[4] = providers[4].model_copy(update={"required": True})
    async with await resumed(providers, min_answers=3) as agg:
        results = await collect(agg, items(UNANIMOUS[:20]))
    assert all("p4" in r.answers and len(r.answers) == 3 for r in results)


async def test_everyone_is_asked_until_a_newcomer_is_measured(resumed):
    async with await resumed(replaying(ONE_HOT)) as agg:
        agg.add_provider(replaying(ONE_HOT[:, :1])[0].model_copy(update={"name": "new"}))
        results = await collect(agg, items(range(500, 900)))
        await agg.remove_provider("p1")
        later = await collect(agg, items(range(900, 1000)))
    assert not any(result.skipped for result in results[:250])
    assert any(result.skipped for result in results[250:])
    assert any(result.skipped for result in later)
    assert not any("p1" in {*result.answers, *result.skipped} for result in later)


@pytest.mark.parametrize("dial", [5, 0.0, -0.1, "yes"])
def test_a_wrong_dial_is_explained(dial):
    with pytest.raises(ConfigError, match="frugal: give true, or the share of labels"):
        Aggregator(CLASSES, frugal=dial)


async def test_saved_state_saves_calls_from_the_first_item(warm, tmp_path):
    (state := tmp_path / "state").write_bytes(warm)
    async with Aggregator(CLASSES, replaying(ONE_HOT), frugal=True, state=state) as agg:
        results = await collect(agg, items(UNANIMOUS[:30]))
    assert sum(bool(result.skipped) for result in results) > 15


def planner_of(warm, path, **settings):
    path.write_bytes(warm)
    state = load_states(path)[""]
    planner = Planner(Task.of(state.classes), {"": Stream(state)}, **settings)
    planner.set_candidates([Candidate(name) for name in NAMES], lambda _: None)
    return planner


def test_short_runs_on_one_state_do_not_all_make_the_same_draws(warm, tmp_path):
    def draws():
        planner = planner_of(warm, tmp_path / "state", frugal=None, cap=3)
        return [planner.route(NAMES).is_selective for _ in range(200)]

    assert draws() != draws()


def test_a_plan_begun_before_a_drift_is_dropped(warm, tmp_path):
    planner = planner_of(warm, tmp_path / "state", frugal=True)
    work = planner.due_work()
    planner.warm_up()
    planner.adopt(work())
    assert planner.is_warming_up
