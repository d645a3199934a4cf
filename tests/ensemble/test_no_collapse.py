"""Faulty providers beside sound ones never bring the labels far below the sound ones' vote."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator import OnlineEnsemble, combine
from aggregator.ensemble.answers import softmax
from tests.simulation import class_names, feed, labels_of, simulate

N_ITEMS = 1000
FAULTS = ["constant", "flat", "shifted", "one-sided", "copied", "below chance", "noise"]


def panel(faults, n_sound, n_classes, commonest, seed):
    """Return the answers of the sound providers and then the faulty ones, and the truth."""
    rng, classes = np.random.default_rng(seed), np.eye(n_classes)
    commonest = max(commonest, 1 / n_classes)
    shares = [commonest, *[(1 - commonest) / (n_classes - 1)] * (n_classes - 1)]
    truth, favourite = rng.choice(n_classes, N_ITEMS, p=shares), classes[rng.integers(n_classes)]

    def scores(skill=None):
        skill = rng.uniform(1.8, 3) if skill is None else skill
        return skill * classes[truth] + rng.normal(size=(N_ITEMS, n_classes))

    weak = softmax(scores(1))
    makers = {
        "constant": lambda: softmax(np.tile(3 * favourite, (N_ITEMS, 1))),
        "flat": lambda: softmax(0.1 * favourite + 0.01 * softmax(scores())),
        "shifted": lambda: softmax(scores() + rng.uniform(1, 6) * favourite),
        "one-sided": lambda: np.where(
            classes[scores().argmax(axis=1)] @ favourite[:, None], favourite, np.nan
        ),
        "copied": lambda: weak,
        "below chance": lambda: softmax(-scores()),
        "noise": lambda: softmax(scores(0)),
    }
    sound = [softmax(scores()) for _ in range(n_sound)]
    return np.stack([*sound, *(makers[fault]() for fault in faults)], axis=1), truth


def as_votes(answers):
    return np.where(np.isnan(answers[..., 0]), -1, np.nan_to_num(answers).argmax(axis=2))


def loss(answers, truth, n_sound, n_classes, **settings):
    sound = combine(answers[:, :n_sound], "vote", n_classes=n_classes).labels
    labels = combine(answers, n_classes=n_classes, **settings).labels
    return np.mean(sound == truth) - np.mean(labels == truth)


@given(
    # A majority that is wrong looks just like one that is right, so it is left out.
    st.lists(st.sampled_from(FAULTS), min_size=1, max_size=6).filter(
        lambda faults: faults.count("below chance") < 3
    ),
    st.integers(4, 6),
    st.sampled_from([2, 3, 5]),
    st.sampled_from([0, 0.7, 0.9]),
    st.booleans(),
    st.integers(0, 2**32 - 1),
)
def test_any_mix_of_faults(faults, n_sound, n_classes, commonest, is_bare, seed):
    answers, truth = panel(faults, n_sound, n_classes, commonest, seed)
    assert loss(as_votes(answers) if is_bare else answers, truth, n_sound, n_classes) < 0.1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fault", FAULTS)
def test_many_providers_with_one_fault(fault, n_classes):
    faults = [fault] * (2 if fault == "below chance" else 5)
    for seed in range(4):
        answers, truth = panel(faults, 3, n_classes, 0.95, seed)
        assert loss(answers, truth, 3, n_classes) < 0.1
        assert loss(as_votes(answers), truth, 3, n_classes) < 0.1


def with_stuck_majority():
    """Three providers that raise false alarms at very different rates, and four that say yes."""
    rng = np.random.default_rng(0)
    truth = rng.random(N_ITEMS) < 0.1
    flags = rng.random((N_ITEMS, 3)) < np.where(truth[:, None], 0.9, [0.01, 0.03, 0.3])
    return np.c_[flags, np.ones((N_ITEMS, 4))].astype(int), truth


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_stuck_providers_have_no_say_in_the_fallback(method):
    votes, truth = with_stuck_majority()
    fit = combine(votes, method)
    assert fit.model.takes_votes
    assert fit.weights[3:] == pytest.approx(0, abs=1e-6)
    assert np.mean(fit.labels == truth) > 0.95
    decisions = feed(OnlineEnsemble(class_names(2), method), np.eye(2)[votes[:500]])
    assert np.mean(labels_of(decisions)[200:] == truth[200:500]) > 0.9


def test_one_stuck_provider_of_two_is_left_out():
    data = simulate([0.9], 300, 2)
    fit = combine(np.c_[np.zeros(300, int), data.votes])
    assert (fit.labels == data.votes[:, 0]).all()
    assert "fewer than three" in fit.fallback


def test_two_excellent_providers_beside_weak_ones_that_share_mistakes():
    data = simulate([0.99, 0.99, *[0.7] * 4], 3000, 2)
    is_shared = np.random.default_rng(1).random((3000, 3)) < 0.5
    votes = np.c_[data.votes[:, :2], np.where(is_shared, data.votes[:, [2]], data.votes[:, 3:])]
    assert np.mean(combine(votes).labels == data.truth) > 0.97


@pytest.mark.parametrize("confidence", [1, 0.8])
def test_bare_labels_of_many_classes_do_not_come_to_follow_one_provider(confidence):
    data = simulate([0.45, 0.5, 0.4, 0.68, 0.55], 3000, 30)
    answers = confidence * np.eye(30)[data.votes] + (1 - confidence) / 30
    by_default, by_sml = combine(answers).labels, combine(answers, "sml").labels
    assert np.mean(by_default == data.truth) > np.mean(by_sml == data.truth) - 0.01
