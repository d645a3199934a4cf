"""What every method promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from aggregator import Aggregator, OnlineEnsemble, Provider, combine
from aggregator.ensemble.methods import METHODS
from tests.simulation import as_stream, class_names, feed, simulate

pytestmark = pytest.mark.parametrize("method", METHODS)

VOTES = simulate([0.9, 0.8, 0.6, 0.5], 30, 3).votes
DEGENERATE = {
    "one provider": VOTES[:, :1],
    "two providers": VOTES[:, :2],
    "one item": VOTES[:1],
    "a class nobody predicts": VOTES % 2,
    "a constant provider": np.c_[VOTES, np.zeros(30, int)],
    "all constant": np.zeros_like(VOTES),
    "all agreeing": VOTES[:, [0, 0, 0]],
    "a provider with no answers": np.c_[VOTES, np.full(30, -1)],
    "no shared items": np.where(np.arange(30)[:, None] % 4 == np.arange(4), VOTES, -1),
}


def one_hot(votes):
    return np.vstack([np.eye(3), np.full(3, np.nan)])[votes]


def assert_sound(probabilities, weights):
    assert np.min(probabilities) >= 0
    assert_allclose(np.sum(probabilities, axis=-1), 1)
    assert_allclose(np.abs(weights).sum(), 1)


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_answers_give_finite_results(method, case):
    votes = DEGENERATE[case]
    fit = combine(votes, method, n_classes=3)
    assert_sound(fit.probabilities, fit.weights)
    assert_allclose(combine(one_hot(votes), method).probabilities, fit.probabilities, atol=1e-12)
    for decision in feed(OnlineEnsemble(class_names(3), method), one_hot(votes)):
        assert_sound(list(decision.probabilities.values()), list(decision.weights.values()))


def test_five_hundred_providers(method):
    data = simulate(np.linspace(0.5, 0.9, 500), 40, 2)
    fit = combine(data.probabilities, method)
    assert_sound(fit.probabilities, fit.weights)
    assert np.mean(fit.labels == data.truth) > 0.9
    decision = feed(OnlineEnsemble(class_names(2), method), data.probabilities[:3])[-1]
    assert_sound(list(decision.probabilities.values()), list(decision.weights.values()))


def test_inputs_are_not_modified(method):
    data = simulate([0.9, 0.7, 0.6, 0.5], 20, gaps=0.1)
    votes, unnormalised = data.votes.copy(), data.probabilities * 0.98
    combine(votes, method)
    combine(unnormalised, method)
    feed(OnlineEnsemble(class_names(4), method), unnormalised)
    assert_array_equal(votes, data.votes)
    assert_array_equal(unnormalised, data.probabilities * 0.98)


def test_gaps_are_never_votes(method):
    fit = combine(VOTES, method)
    padded = np.pad(VOTES, [(0, 200), (0, 2)], constant_values=-1)
    for answers in (padded, one_hot(padded)):
        gappy = combine(answers, method)
        assert_allclose(gappy.probabilities[:30], fit.probabilities, atol=1e-12)
        assert (gappy.labels[30:] == -1).all()


def test_none_nan_and_absence_are_the_same_gap(method):
    stream = as_stream(simulate([0.9, 0.7, 0.6, 0.5], 30).probabilities)
    runs = []
    for gap in ({}, {"p0": None}, {"p0": [np.nan] * 4}):
        online = OnlineEnsemble(class_names(4), method)
        rest = [{name: item[name] for name in ("p1", "p2", "p3")} | gap for item in stream]
        runs.append([online.update(item) for item in stream[:10] + rest[10:]])
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize("stop", [0, 2, 70])
def test_restored_state_decides_and_learns_identically(method, stop, tmp_path):
    answers = simulate([0.9, 0.7, 0.6, 0.5, 0.4], 100, gaps=0.1).probabilities
    online = OnlineEnsemble(class_names(4), method)
    feed(online, answers[:stop])
    online.save(tmp_path / "state")
    restored = OnlineEnsemble.load(tmp_path / "state")
    assert feed(restored, answers[stop:]) == feed(online, answers[stop:])


def test_the_order_of_providers_is_irrelevant(method):
    answers = simulate([0.9, 0.7, 0.6, 0.5], 80, gaps=0.1).probabilities
    fit, mirrored = combine(answers, method), combine(answers[:, ::-1], method)
    assert_allclose(mirrored.probabilities, fit.probabilities, atol=1e-9)


def test_state_serves_another_method_and_another_order_of_classes(method, tmp_path):
    answers, path = simulate([0.9, 0.7, 0.6, 0.5], 90).probabilities, tmp_path / "state"
    online = OnlineEnsemble(class_names(4), "average")
    feed(online, answers[:60])
    online.save(path)
    providers = [Provider(name=f"p{j}", function=str) for j in range(4)]
    switched = Aggregator(class_names(4), providers, method=method, state=path)
    assert_allclose(
        list(switched.weights.values()), combine(answers[:60], method).weights, atol=1e-3
    )
    switched.save(path)
    plain, mirrored = (OnlineEnsemble.load(path, class_names(4)[::step]) for step in (1, -1))
    rest = zip(feed(plain, answers[60:]), feed(mirrored, answers[60:, :, ::-1]), strict=True)
    for ours, theirs in rest:
        assert ours.probabilities == pytest.approx(theirs.probabilities)


def test_providers_may_leave_and_join(method):
    answers = simulate([0.9, 0.7, 0.6, 0.5, 0.8], 90).probabilities
    online = OnlineEnsemble(class_names(4), method)
    feed(online, answers[:60, :4])
    online.remove_provider("p0")
    for item in as_stream(answers[60:]):
        decision = online.update(item | {"p0": None})
        assert list(decision.weights) == ["p1", "p2", "p3", "p4"]
        assert_sound(list(decision.probabilities.values()), list(decision.weights.values()))


def test_the_scorecard_ranks_alike_under_every_method(method):
    answers = simulate([0.5, 0.9, 0.65, 0.78], 300).probabilities
    online = OnlineEnsemble(class_names(4), method)
    feed(online, answers)
    assert list(online.scorecard().providers) == ["p1", "p3", "p2", "p0"]
    assert list(combine(answers, method).scorecard().providers) == ["1", "3", "2", "0"]
