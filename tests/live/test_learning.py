"""What the ensemble offers, reached through the client."""

import asyncio
import threading

import numpy as np
import pytest

from aggregator import Aggregator, InputError, OnlineEnsemble, Provider, read_recording
from aggregator.stream import stream as online_model
from tests.client.fakes import CLASSES, collect, local, replaying
from tests.simulation import class_names, feed, simulate

DATA = simulate([0.9, 0.75, 0.6, 0.5], 200)
ITEMS = [str(n) for n in range(200)]


async def test_large_refits_leave_the_loop_and_change_no_result(monkeypatch):
    threads, fit_model = set(), online_model.fit

    def spy(*arguments, **options):
        threads.add(threading.current_thread())
        return fit_model(*arguments, **options)

    monkeypatch.setattr(online_model, "fit", spy)
    monkeypatch.setattr("aggregator.live.learner._COST_WORTH_A_THREAD", 1e6)
    async with Aggregator(class_names(4), replaying(DATA.probabilities), method="refined") as agg:
        results = await collect(agg, ITEMS)
        together = await asyncio.gather(*map(agg.classify, ITEMS))
    assert threads - {threading.current_thread()}
    decisions = feed(OnlineEnsemble(class_names(4), "refined"), DATA.probabilities)
    assert [r.confidence for r in results] == pytest.approx([d.confidence for d in decisions])
    assert np.mean([r.label == f"c{k}" for r, k in zip(together, DATA.truth, strict=True)]) > 0.85


async def test_the_scorecard_has_availability_and_latency():
    gappy = DATA.probabilities.copy()
    gappy[::4, 3] = np.nan
    async with Aggregator(class_names(4), replaying(gappy)) as agg:
        assert agg.scorecard().providers["p0"].availability is None
        await collect(agg, ITEMS)
        scores = agg.scorecard().providers
    assert list(scores) == ["p0", "p1", "p2", "p3"]
    assert [score.availability for score in scores.values()] == [1, 1, 1, 0.75]
    assert 0 < scores["p0"].latency <= scores["p0"].latency_p95


def test_labels_reach_the_scorecard_and_the_recording(tmp_path):
    path = tmp_path / "answers.db"
    with Aggregator(class_names(4), replaying(DATA.probabilities), record=path).blocking() as agg:
        results = list(agg.classify_many(ITEMS))
        for result, truth in zip(results[:40], DATA.truth, strict=False):
            agg.teach(result, f"c{truth}", chosen_at_random=True)
        assert all(pick in results[40:] for pick in agg.suggest_labels(results[40:], 5))
        low, high = agg.scorecard().providers["p1"].accuracy_interval
        with pytest.raises(InputError, match="expected a Result"):
            agg.teach("some text", "c0", chosen_at_random=True)
    assert low < np.mean(DATA.votes[:40, 1] == DATA.truth[:40]) < high
    recording = read_recording(path)
    assert recording.truth.tolist() == [*DATA.truth[:40], *[-1] * 160]
    np.testing.assert_allclose(recording.answers, DATA.probabilities)


async def test_drift_reaches_the_callback_from_a_configuration_file(tmp_path):
    parts = [simulate([a, 0.85, 0.85, 0.85], 300, seed=int(a < 0.5)) for a in (0.85, 0.3)]
    providers, alerts = replaying(np.concatenate([part.probabilities for part in parts])), []
    path = tmp_path / "providers.toml"
    path.write_text(f"classes = {class_names(4)}\nhalf_life = 500\nreview_below = 0.5")
    async with Aggregator.from_config(path, providers=providers, on_drift=alerts.append) as agg:
        results = await collect(agg, map(str, range(600)))
    assert [alert.provider for alert in alerts] == ["p0"]
    assert {result.needs_review for result in results} == {True, False}


async def test_a_provider_that_lacks_a_class_does_not_vote_against_it():
    binary = [local(name, labels=CLASSES) for name in "ab"]
    full = Provider(name="c", function=lambda _: [0.1, 0.2, 0.7])
    async with Aggregator([*CLASSES, "maybe"], [*binary, full]) as agg:
        result = await agg.classify("text")
    assert result.label == "maybe"
    assert result.answers["a"] == {"no": 0.2, "yes": 0.8}


async def test_a_family_shares_one_voice():
    providers = [local("a", family="same"), local("b", family="same"), local("c")]
    assert Aggregator(CLASSES, providers).weights == {"a": 0.25, "b": 0.25, "c": 0.5}
