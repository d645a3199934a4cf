"""The commonest mistakes, and true labels that may be slips."""

from dataclasses import replace

import numpy as np
import pytest

from aggregator import combine
from aggregator.fit.fit import fit
from aggregator.fit.mistakes import commonest_mistakes, suspect_labels
from tests.simulation import simulate

GOOD = [0.9, 0.85, 0.85, 0.8, 0.8]


def fitted(votes, truth, method="refined", count=200, **more):
    labels = dict(enumerate(truth[:count].tolist()))
    return combine(votes, method, labels=labels, chosen_at_random=True, **more)


def test_mistakes_are_grouped_by_their_classes_with_the_commonest_first():
    data = simulate([1, 1, 1], 400)
    truth = data.truth.copy()
    many, few = np.flatnonzero(truth == 3)[:5], np.flatnonzero(truth == 0)[:2]
    truth[many], truth[few] = 1, 2
    found = commonest_mistakes(fitted(data.votes, truth))
    assert [(x.truth, x.given, list(x.rows)) for x in found] == [
        (1, 3, list(many)),
        (2, 0, list(few)),
    ]


@pytest.mark.parametrize("count", [0, 1, 50])
def test_nothing_is_listed_where_all_agree(count):
    data = simulate([1, 1, 1])
    result = fitted(data.votes, data.truth, count=count) if count else combine(data.votes)
    assert commonest_mistakes(result) == []
    assert suspect_labels(result) == []


def test_rows_without_answers_and_those_of_earlier_files_are_left_out():
    data = simulate([1, 1, 1])
    truth = data.truth.copy()
    truth[:3] = (truth[:3] + 1) % 4
    data.votes[0] = -1
    result = fitted(data.votes, truth)
    result = fit(replace(result.data, is_own=np.arange(300) != 1), result.settings)
    assert [list(mistake.rows) for mistake in commonest_mistakes(result)] == [[2]]
    assert suspect_labels(result) == [(2, data.truth[2])]


@pytest.mark.parametrize("method", ["refined", "vote"])
@pytest.mark.parametrize("n_classes", [2, 4, 30])
def test_slips_are_listed_with_the_class_that_was_meant(method, n_classes):
    data = simulate(GOOD, 1000, n_classes)
    slips = np.flatnonzero((data.votes == data.truth[:, None]).all(axis=1))[:4]
    truth = data.truth.copy()
    truth[slips] = (truth[slips] + 1 + np.arange(4) % (n_classes - 1)) % n_classes
    found = suspect_labels(fitted(data.votes, truth, method))
    assert {(row, data.truth[row]) for row in slips} <= set(found)
    assert len(found) <= 7


def test_the_label_with_most_against_it_comes_first():
    votes = np.tile(np.arange(4), 100)[:, None].repeat(30, axis=1)
    truth = votes[:, 0].copy()
    truth[:2], votes[0, 0] = [2, 3], 2
    found = suspect_labels(fitted(0.9 * np.eye(4)[votes] + 0.025, truth, "average"))
    assert [suspect.row for suspect in found] == [1, 0]


@pytest.mark.parametrize("method", ["refined", "vote"])
def test_a_pair_that_the_providers_always_confuse_is_no_slip(method):
    data = simulate([0.98] * 5, 1000, 30)
    data.votes[data.votes == 7] = 8
    result = fitted(data.votes, data.truth, method, n_classes=30)
    assert {commonest_mistakes(result)[0][:2]} <= {(7, 8), (8, 7)}
    assert suspect_labels(result) == []


def test_providers_that_are_sure_and_often_wrong_together_accuse_nobody():
    data = simulate([0.6], 1000)
    result = fitted(data.votes.repeat(4, axis=1), data.truth, "vote")
    assert result.labels_without_truth(np.arange(200))[1].min() > 0.9
    assert suspect_labels(result) == []
