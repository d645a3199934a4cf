import numpy as np
import pytest
from numpy.testing import assert_allclose

from aggregator import OnlineEnsemble, combine
from tests.simulation import class_names, feed, labels_of, simulate, with_copies


def points(answers, truth, method="refined", **arguments):
    return 100 * np.mean(combine(answers, method, **arguments).labels == truth)


def specialists(n_items=1500, seed=0):
    """Each of five providers mistakes two classes for their neighbours more often than not."""
    rng = np.random.default_rng(seed)
    data = simulate([0.85] * 5, n_items, 6, seed=seed)
    votes = data.votes
    for j in range(5):
        is_confused = np.isin(data.truth, [j, (j + 2) % 6]) & (rng.random(n_items) < 0.7)
        votes[is_confused, j] = (data.truth[is_confused] + 1) % 6
    return votes, data.truth


def test_it_learns_which_classes_each_provider_is_good_at():
    votes, truth = specialists()
    assert points(votes, truth) > points(votes, truth, "sml") + 3


def test_a_stream_comes_close_to_the_whole_array():
    votes, truth = specialists()
    decisions = feed(OnlineEnsemble(class_names(6), "refined"), np.eye(6)[votes])
    assert 100 * np.mean(labels_of(decisions) == truth) > points(votes, truth) - 1.5


@pytest.mark.parametrize("n_bare", [1, 2, 4])
def test_providers_of_bare_labels_do_not_take_over(n_bare):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=2000)
    answers = np.exp(rng.normal(size=(2000, 5, 3)) + 1.2 * np.eye(3)[truth, None])
    answers /= answers.sum(axis=2, keepdims=True)
    answers[:, :n_bare] = np.eye(3)[answers[:, :n_bare].argmax(axis=2)]
    assert points(answers, truth) > points(answers, truth, "sml") - 0.5


def test_the_order_of_providers_classes_and_items_is_irrelevant():
    answers = simulate([0.9, 0.7, 0.6, 0.5, 0.4], gaps=0.1).probabilities
    fit, mirrored = combine(answers, "refined"), combine(answers[::-1, ::-1, ::-1], "refined")
    assert_allclose(mirrored.probabilities[::-1, ::-1], fit.probabilities, atol=1e-9)
    assert_allclose(mirrored.weights[::-1], fit.weights, atol=1e-9)


def test_confidence_claims_little_more_than_agreement_and_marks_items_for_review():
    data = simulate([0.7, 0.6, 0.6, 0.5, 0.5], 2000)
    fit = combine(data.votes, "refined", review_below=0.7)
    is_right = fit.labels == data.truth
    assert 0 < fit.confidence.mean() - combine(data.votes, "sml").confidence.mean() < 0.04
    assert (fit.needs_review == (fit.confidence < 0.7)).all()
    assert is_right[fit.needs_review].mean() < 0.75 < 0.9 < is_right[~fit.needs_review].mean()


def test_a_stream_marks_items_for_review():
    answers = simulate([0.7, 0.6, 0.5], 60).probabilities
    decisions = feed(OnlineEnsemble(class_names(4), review_below=0.5), answers)
    assert {(d.needs_review, d.confidence < 0.5) for d in decisions} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize(("changed", "most_lost"), [(0, 0.5), (0.05, 2)])
@pytest.mark.parametrize("n_classes", [3, 10])
def test_copies_of_a_weak_provider_cost_little(changed, most_lost, n_classes):
    data = simulate([0.8, 0.75, 0.7, 0.45], 2000, n_classes)
    crowded = with_copies(data.votes, 3, changed, n_classes)
    assert points(crowded, data.truth) >= points(data.votes, data.truth) - most_lost
    assert points(crowded, data.truth, "sml") < points(data.votes, data.truth, "sml") - 10
    assert combine(crowded).scorecard().near_copies == [["3", "4", "5"]]


@pytest.mark.parametrize(
    "accuracies", [[0.97] * 5, [0.99, 0.99, 0.6, 0.6, 0.6], [0.96, 0.96, 0.6, 0.6]]
)
def test_excellent_providers_are_not_taken_for_copies(accuracies):
    assert combine(simulate(accuracies, 1000).votes).scorecard().near_copies == []


@pytest.mark.parametrize("method", ["sml", "refined", "vote", "sml-soft"])
def test_a_family_of_exact_copies_counts_as_one_provider(method):
    data = simulate([0.8, 0.75, 0.7, 0.45])
    alone = combine(data.probabilities, method)
    crowded = data.probabilities[:, [0, 1, 2, 3, 3, 3]]
    fit = combine(crowded, method, families=[None, None, None, "x", "x", "x"])
    assert_allclose(fit.probabilities, alone.probabilities, atol=1e-6)
    assert_allclose([*fit.weights[:3], fit.weights[3:].sum()], alone.weights, atol=1e-6)


def test_a_stream_takes_families_too():
    answers = simulate([0.8, 0.7, 0.6], 80).probabilities
    online = OnlineEnsemble(class_names(4))
    for name in ("p0", "p1"):
        online.add_provider(name, family="twins")
    assert "fewer than three" in feed(online, answers)[-1].fallback
    assert online.weights == pytest.approx({"p0": 0.25, "p1": 0.25, "p2": 0.5})


@pytest.mark.slow
def test_a_random_newcomer_earns_no_say():
    data = simulate([0.8, 0.7, 0.65, 0.6, 0.25], 600)
    joined, alone = (OnlineEnsemble(class_names(4), "refined") for _ in range(2))
    feed(joined, data.probabilities[:300, :4])
    before = labels_of(feed(alone, data.probabilities[:, :4]))[300:] == data.truth[300:]
    after = labels_of(feed(joined, data.probabilities[300:])) == data.truth[300:]
    assert after.mean() >= before.mean() - 0.01
    assert abs(joined.weights["p4"]) < 0.03


def noisy_logits(skills, shared, n_classes=4):
    """Return logits whose noise is in part the same for all providers, and the truth."""
    rng = np.random.default_rng(0)
    truth = rng.integers(n_classes, size=2000)
    own, common = (rng.normal(size=(2000, m, n_classes)) for m in (len(skills), 1))
    signal = np.eye(n_classes)[truth, None] * np.array(skills)[:, None]
    return signal + np.sqrt(1 - shared) * own + np.sqrt(shared) * common, truth


@pytest.mark.parametrize("n_classes", [2, 4, 20])
@pytest.mark.parametrize("scale", [0.005, 0.05, 0.2])
def test_nearly_flat_answers_do_not_collapse_into_one_class(n_classes, scale):
    logits, truth = noisy_logits([2.5, 2, 2, 1.5], 0.3, n_classes)
    logits[..., 0] += 1
    answers = np.exp(scale * logits)
    answers /= answers.sum(axis=2, keepdims=True)
    assert points(answers, truth) > points(answers, truth, "sml") - 2


@pytest.mark.parametrize("skills", [[4, 4, 1, 1, 1], [3.5, 3.5, 1.5, 1.5], [3, 3, 3, 1, 1]])
def test_the_best_are_not_merged_when_the_rest_share_some_mistakes(skills):
    logits, truth = noisy_logits(skills, 0.2)
    votes = logits.argmax(axis=2)
    assert points(votes, truth) > points(votes, truth, "sml") - 1


def test_exact_copies_of_the_best_are_merged():
    votes = simulate([0.85, 0.65, 0.65, 0.65], 4000).votes
    alone, crowded = combine(votes, "refined"), combine(with_copies(votes, 0, 0, 4), "refined")
    assert_allclose(crowded.weights[[0, 4, 5]].sum(), alone.weights[0], atol=1e-6)
