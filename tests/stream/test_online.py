import numpy as np
import pytest
from numpy.testing import assert_allclose

from aggregator import OnlineEnsemble, combine
from tests.simulation import as_stream, class_names, feed, labels_of, simulate

ACCURACIES = [0.8, 0.7, 0.65, 0.6, 0.5]
ANSWERS = simulate(ACCURACIES, 200).probabilities


def trained(answers=ANSWERS, **settings):
    online = OnlineEnsemble(class_names(answers.shape[2]), **settings)
    feed(online, answers)
    return online


def weights_of(holder):
    return np.array(list(holder.weights.values()))


def join_midstream(answers, truth, start):
    """The last provider joins at `start`. Return its cost in points over 200 items, and the
    weights after 300."""
    joined, alone = trained(answers[:start, :-1]), trained(answers[:start, :-1])
    window = slice(start, start + 200)
    before = labels_of(feed(alone, answers[window, :-1])) == truth[window]
    after = labels_of(feed(joined, answers[window])) == truth[window]
    feed(joined, answers[start + 200 : start + 300])
    return 100 * (before.sum() - after.sum()) / 200, weights_of(joined)


def test_the_first_m_items_are_averaged():
    decisions = feed(OnlineEnsemble(class_names(4)), ANSWERS[:6])
    for decision, item in zip(decisions[:5], ANSWERS, strict=False):
        assert "warming up" in decision.fallback
        assert_allclose(list(decision.probabilities.values()), item.mean(axis=0))
    assert decisions[5].fallback is None
    assert_allclose(weights_of(decisions[5]), combine(ANSWERS[:6]).weights)


def test_two_providers_are_averaged_and_told_why():
    assert "fewer than three" in combine(ANSWERS[:, :2]).fallback
    assert "fewer than three" in feed(trained(ANSWERS[:9, :2]), ANSWERS[:1, :2])[0].fallback


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_every_item_refresh_equals_offline_on_the_prefix(gaps):
    answers = simulate(ACCURACIES, 120, gaps=gaps).probabilities
    answers[::7, 2] = 0.25
    decisions = feed(OnlineEnsemble(class_names(4), refresh="every-item"), answers)
    for n in range(5, 120):
        fit = combine(answers[: n + 1])
        assert_allclose(weights_of(decisions[n]), fit.weights, atol=1e-9)
        assert_allclose(list(decisions[n].probabilities.values()), fit.probabilities[-1], atol=1e-9)


def test_refreshes_start_at_every_item_and_thin_out():
    weights = [weights_of(d) for d in feed(OnlineEnsemble(class_names(4)), ANSWERS)]
    changed = np.diff(weights, axis=0).any(axis=1)
    assert changed[4:18].all()
    assert 10 <= changed[100:].sum() <= 15


def test_state_does_not_grow_with_the_stream(tmp_path):
    trained(ANSWERS[:100]).save(tmp_path / "short")
    trained(np.tile(ANSWERS, (4, 1, 1))).save(tmp_path / "long")
    assert (tmp_path / "long").stat().st_size == (tmp_path / "short").stat().st_size


def test_predict_changes_nothing():
    online, untouched = trained(), trained()
    for each in (online, untouched):
        each.remove_provider("p4")
    for item in as_stream(ANSWERS[:5]):
        known, with_stranger = online.predict(item), online.predict(item | {"stranger": "c0"})
        assert with_stranger.weights["stranger"] == 0
        assert with_stranger.probabilities == pytest.approx(known.probabilities)
    assert online.weights == untouched.weights
    assert feed(online, ANSWERS[:30]) == feed(untouched, ANSWERS[:30])


def test_predict_before_any_learning_averages():
    decision = OnlineEnsemble(["x", "y"]).predict({"a": "x", "b": "y", "c": {"y": 1}})
    assert decision.probabilities == pytest.approx({"x": 1 / 3, "y": 2 / 3})
    assert decision.fallback


@pytest.mark.slow
def test_a_random_newcomer_costs_little_and_ranks_last():
    costs = []
    for seed in range(5):
        data = simulate([*ACCURACIES, 0.25], 450, seed=seed)
        cost, weights = join_midstream(data.probabilities, data.truth, 150)
        costs.append(cost)
        assert weights.argmin() == 5
    assert np.mean(costs) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_newcomer_starts_low_and_rises_to_the_top(seed):
    answers = simulate([*ACCURACIES, 0.95], 450, seed=seed).probabilities
    decisions = feed(trained(answers[:150, :-1]), answers[150:])
    assert abs(decisions[9].weights["p5"]) < weights_of(decisions[9])[:-1].min()
    assert weights_of(decisions[-1]).argmax() == 5


def test_removal_keeps_everyones_history():
    online = trained(refresh="every-item")
    online.remove_provider("p1")
    assert list(online.weights) == ["p0", "p2", "p3", "p4"]
    assert_allclose(weights_of(online), combine(ANSWERS[:, [0, 2, 3, 4]]).weights)
    feed(online, ANSWERS[:1])
    assert_allclose(weights_of(online), combine(np.r_[ANSWERS, ANSWERS[:1]]).weights)


def test_a_gap_does_not_bring_a_removed_provider_back():
    online = trained()
    online.remove_provider("p1")
    online.update({"p0": "c0", "p1": None, "new": None})
    assert list(online.weights) == ["p0", "p2", "p3", "p4", "new"]


def test_all_providers_can_be_replaced():
    online = trained()
    for name in online.weights:
        online.remove_provider(name)
    assert online.weights == {}
    for item in ANSWERS:
        online.update(dict(zip("abcde", item, strict=True)))
    assert_allclose(weights_of(online), combine(ANSWERS).weights, atol=0.01)


def test_reset_forgets_one_provider_only():
    online = trained()
    online.reset_provider("p4")
    assert_allclose(weights_of(online), [*combine(ANSWERS[:, :4]).weights, 0])
