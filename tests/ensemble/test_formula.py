from functools import partial

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.linalg import null_space

from aggregator import combine
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.spectral import _by_decomposing, _by_iterating
from tests.simulation import simulate

sml = partial(combine, method="sml")

# Two pairs that are uncorrelated with each other, so the leading eigenvalue is double.
TIED = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]])
# Two pairs that always disagree, so the leading eigenvector sums to zero.
ZERO_SUM = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]])

small_votes = arrays(
    int,
    st.tuples(st.integers(2, 12), st.integers(3, 6)),
    elements=st.integers(0, 2),
    fill=st.nothing(),
)
seeds = st.integers(0, 2**32 - 1)


def class_covariances(votes, n_classes):
    return [np.cov(np.where(votes == k, 1, -1).T) for k in range(n_classes)]


def plain_weights(votes, n_classes):
    leading = [np.linalg.svd(q)[0][:, 0] for q in class_covariances(votes, n_classes)]
    weights = np.mean([vector * np.sign(vector.sum()) for vector in leading], axis=0)
    return weights / np.abs(weights).sum()


@given(st.lists(st.floats(0.2, 0.95), min_size=3, max_size=9), st.integers(2, 6), seeds)
def test_weights_and_decisions_follow_the_formula(accuracies, n_classes, seed):
    data = simulate(accuracies, 150, n_classes, seed=seed)
    weights = plain_weights(data.votes, n_classes)
    scores = np.einsum("j,njk->nk", weights, data.probabilities).clip(0)
    usable = scores.any(axis=1)
    scores = scores[usable]

    fit = sml(data.probabilities)

    assert_allclose(fit.weights, weights, atol=1e-8)
    assert_allclose(sml(data.votes).weights, weights, atol=1e-8)
    if n_classes > 2 or weights.min() > -0.05:  # Otherwise clipping would hide all doubt.
        assert_allclose(fit.probabilities[usable], scores / scores.sum(axis=1)[:, None], atol=1e-7)
    assert (fit.labels[usable] == scores.argmax(axis=1)).all()
    assert (fit.averaged == ~usable).all()


def repeated(votes):
    """The covariances stay as they are, and there are then more items than providers."""
    return np.tile(votes, (votes.shape[1] + 1, 1))


@given(small_votes)
@example(TIED)
@example(ZERO_SUM)
def test_tiny_tables_follow_the_formula_and_its_rule_for_ties(votes):
    weights = np.zeros(votes.shape[1])
    for q in class_covariances(votes, 3):
        if np.abs(q).max() > 1e-9:
            shifted = q - np.linalg.norm(q, 2) * np.eye(len(q))
            # The extra entry gives `rcond` a scale when every eigenvalue ties.
            padded = np.pad(shifted, (0, 1))
            padded[-1, -1] = 1
            space = null_space(padded, rcond=1e-9)[:-1]
            vector = space @ space.sum(axis=0)
            if np.linalg.norm(vector) > 1e-7:
                weights += vector / np.linalg.norm(vector)
    if np.abs(weights).max() < 1e-7:
        weights[:] = 1
    fit = sml(repeated(votes))
    assert_allclose(fit.weights, weights / np.abs(weights).sum(), atol=1e-7)


@given(small_votes, st.sampled_from([0, 0.2]), st.sampled_from([0, 0.2]), seeds)
@example(TIED, 0, 0, 1)
@example(ZERO_SUM, 0, 0, 1)
def test_order_of_providers_and_classes_is_irrelevant(votes, gaps, ties, seed):
    rng = np.random.default_rng(seed)
    answers = np.eye(3)[votes]
    answers[rng.random(votes.shape) < ties] = [0.4, 0.4, 0.2]
    answers[rng.random(votes.shape) < gaps] = np.nan
    fit = sml(answers)
    for _ in range(4):
        providers, classes = rng.permutation(votes.shape[1]), rng.permutation(3)
        shuffled = sml(answers[:, providers][..., classes])
        assert_allclose(shuffled.weights, fit.weights[providers], atol=1e-9)
        assert_allclose(shuffled.probabilities, fit.probabilities[:, classes], atol=1e-9)
        assert (shuffled.averaged == fit.averaged).all()
        assert (sml(answers[:, providers]).labels == fit.labels).all()


def test_tied_eigenvalues_share_the_weight_and_a_zero_sum_falls_back():
    assert sml(repeated(TIED)).fallback is None
    assert_allclose(sml(repeated(TIED)).weights, 0.25)
    assert "usable weight" in sml(repeated(ZERO_SUM)).fallback


def test_with_no_more_items_than_providers_a_lone_dissenter_gets_no_more_weight():
    fit = sml([[0, 0, 0], [0, 0, 1]])
    assert fit.labels.tolist() == [0, 0]
    assert "more items than providers" in fit.fallback


def test_tied_top_probabilities_are_an_answer_that_votes_for_no_class():
    data = simulate([0.9, 0.7, 0.6, 0.5])
    data.probabilities[::3, 1], data.votes[::3, 1] = [0.4, 0.4, 0.1, 0.1], 99
    assert_allclose(sml(data.probabilities).weights, plain_weights(data.votes, 4))


def test_weights_rank_planted_accuracies_through_gaps_and_beat_averaging():
    data = simulate([0.9, 0.75, 0.6, 0.45, 0.3, 0.05], 4000, gaps=0.2)
    fit, average = sml(data.probabilities), combine(data.probabilities, "average")
    assert (np.diff(fit.weights) < 0).all()
    assert fit.weights[-1] < 0
    assert np.mean(fit.labels == data.truth) > np.mean(average.labels == data.truth) + 0.05


def test_a_table_of_many_chunks_is_read_whole():
    data = simulate(np.linspace(0.3, 0.9, 20), 2000, 40)
    fit = sml(data.probabilities)
    assert_allclose(fit.weights, plain_weights(data.votes, 40))
    assert (fit.labels == (fit.weights @ data.probabilities).argmax(axis=1)).all()


@pytest.mark.parametrize(
    ("method", "expected"), [("vote", [2.5 / 4, 1.5 / 4]), ("average", [1.7 / 4, 2.3 / 4])]
)
def test_baselines(method, expected):
    fit = combine([[[0.6, 0.4], [0.6, 0.4], [0.0, 1.0], [0.5, 0.5]]], method)
    assert_allclose(fit.probabilities[0], expected)
    assert fit.fallback is None


@given(st.integers(3, 12), st.integers(2, 40), st.sampled_from([0.0, 0.6]), seeds)
def test_iterating_gives_what_decomposing_does(n_providers, n_classes, gaps, seed):
    accuracies = np.random.default_rng(seed).uniform(0, 0.95, n_providers)
    votes = simulate(accuracies, 200, n_classes, gaps=gaps, seed=seed).votes
    for table in (votes, TIED, ZERO_SUM):
        counts = PairCounts.empty(table.shape[1], n_classes)
        counts.add_chunk(table)
        arguments = counts.covariances(), np.ones((n_classes, table.shape[1]))
        assert_allclose(_by_iterating(*arguments), _by_decomposing(*arguments), atol=1e-8)


def test_a_fit_outlasts_a_change_to_its_input():
    data = simulate([0.9, 0.7, 0.6], 50)
    for answers in (data.votes, data.probabilities):
        expected, fit = combine(answers.copy()).probabilities, combine(answers)
        answers[:] = answers[0]
        assert_allclose(fit.probabilities, expected)
