"""An item that was decided on little must not look sure."""

import numpy as np
import pytest

from aggregator import Aggregator, OnlineEnsemble, combine
from tests.client.fakes import replaying
from tests.simulation import as_stream, class_names, simulate

DATA = simulate([0.9, 0.85, 0.85, 0.6], 400)
METHODS = ["sml", "refined", "vote", "average", "entropy", "margin", "sml-soft", "sml-tree"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_providers", [1, 4])
def test_one_bare_label_is_never_certain(method, n_providers):
    votes = DATA.probabilities.argmax(axis=2)[:, :n_providers]
    votes[:9, 1:] = -1
    fit = combine(votes, method)
    assert fit.labels[:9].tolist() == votes[:9, 0].tolist()
    assert fit.confidence[:9].max() < 0.99
    assert fit.probabilities.sum(axis=1) == pytest.approx(1)


def test_a_lone_grade_keeps_its_score():
    fit = combine([[0], [1], [3], [4]], ordinal=True)
    assert fit.confidence.tolist() == [0.75] * 4
    assert fit.scores.tolist() == [0.25, 1, 3, 3.75]


def test_a_tables_row_needs_most_of_the_usual_weight():
    answers = DATA.probabilities.copy()
    answers[0, :3] = answers[1, 3] = answers[2, 0] = np.nan
    assert np.flatnonzero(combine(answers).needs_review).tolist() == [0]


def test_a_sparse_design_is_usual():
    answers, rng = simulate([0.8] * 9, 3000).probabilities, np.random.default_rng(0)
    answers[rng.random((3000, 9)).argsort(axis=1) >= 3] = np.nan
    assert not combine(answers).needs_review.any()


def test_so_does_an_item_in_a_stream():
    online = OnlineEnsemble(class_names(4))
    for answers in as_stream(DATA.probabilities):
        online.update(answers)
    assert online.predict({"p3": "c0"}).needs_review
    assert not online.predict({"p0": "c0", "p1": "c0", "p2": "c1"}).needs_review


@pytest.mark.parametrize(("n_down", "is_flagged"), [(1, False), (3, True)])
def test_providers_that_never_answered_are_missed_too(n_down, is_flagged):
    answers = DATA.probabilities.copy()
    answers[:, :n_down] = np.nan
    with Aggregator(class_names(4), replaying(answers)).blocking() as agg:
        results = list(agg.classify_many(map(str, range(400))))
    assert {result.needs_review for result in results[200:]} == {is_flagged}


def test_providers_that_were_left_out_on_purpose_are_not_missed():
    with Aggregator(class_names(4), replaying(DATA.probabilities), frugal=0.2).blocking() as agg:
        results = [agg.classify(str(n)) for n in range(400)]
    assert any(len(result.answers) == 1 for result in results)
    assert not any(result.needs_review for result in results)
