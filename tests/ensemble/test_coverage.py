"""Providers that know only some of the classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from aggregator import ConfigError, InputError, OnlineEnsemble, combine
from aggregator.ensemble.methods import METHODS
from tests.simulation import class_names, feed, simulate

DATA = simulate([0.8, 0.8, 0.8, 0.8, 0.8], 1000, 3)
COVERS = np.array([[True, True, True]] * 2 + [[True, False, True]] * 3)
ANSWERS = DATA.probabilities * COVERS
ANSWERS /= ANSWERS.sum(axis=2, keepdims=True)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "entropy"])
def test_a_class_that_few_know_can_still_win(method):
    def recall(fit):
        return np.mean(fit.labels[DATA.truth == 1] == 1)

    assert recall(combine(ANSWERS, method, covers=COVERS)) > 0.65


def test_without_the_mask_that_class_is_often_outvoted():
    assert np.mean(combine(ANSWERS).labels[DATA.truth == 1] == 1) < 0.6


def test_the_others_say_how_much_lies_outside():
    answers = [[[0.1, 0.6, 0.3], [0.75, 0, 0.25]]]
    fit = combine(answers, "average", covers=COVERS[1:3])
    assert_allclose(fit.probabilities, [[0.2, 0.6, 0.2]])


def test_alone_it_decides_among_its_own_classes():
    fit = combine([[[np.nan] * 3, [0.75, 0, 0.25]]], covers=COVERS[1:3])
    assert_allclose(fit.probabilities, [[0.75, 0, 0.25]])


def test_a_stream_agrees_with_the_array():
    online = OnlineEnsemble(class_names(3), refresh="every-item")
    for j in range(5):
        online.add_provider(f"p{j}", classes=None if j < 2 else ["c2", "c0"])
    last, fit = feed(online, ANSWERS[:80])[-1], combine(ANSWERS[:80], covers=COVERS)
    assert_allclose(list(last.weights.values()), fit.weights)
    assert_allclose(list(last.probabilities.values()), fit.probabilities[-1])
    with pytest.raises(InputError, match="'p4' gives a share to a class"):
        online.update({"p4": "c1"})
    with pytest.raises(ConfigError, match="'c9' is not a class"):
        online.add_provider("new", classes=["c0", "c9"])
    assert "new" not in online.weights


def test_an_answer_outside_the_mask_is_refused():
    with pytest.raises(InputError, match=r"answers\[0, 2\] gives class 1 a share"):
        combine(DATA.probabilities, covers=COVERS)


def test_a_provider_that_never_answers_changes_nothing():
    silent = np.pad(ANSWERS, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    weights = combine(silent, covers=np.r_[COVERS, COVERS[:1]]).weights
    assert_allclose(weights, [*combine(ANSWERS, covers=COVERS).weights, 0])
