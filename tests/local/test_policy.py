import numpy as np
import pytest

from aggregator.config.settings import Settings
from aggregator.local.policy import is_disputed
from aggregator.local.threshold import UNSURE, find_threshold

CLASSES = ["low", "middle", "high"]


@pytest.mark.parametrize(("ordinal", "label"), [(False, "low"), (True, "middle")])
def test_a_provider_disputes_any_label_but_the_one_that_is_served(ordinal, label):
    (question,) = Settings(classes=CLASSES, ordinal=ordinal).task.questions
    local = np.tile([0.4, 0.25, 0.35], (3, 1))
    votes = np.eye(3)[:, None]
    assert is_disputed(question, local, votes).tolist() == [name != label for name in CLASSES]


@pytest.mark.parametrize("answer", [[0, 0, 0], [np.nan] * 3, [0.5, 0.5, 0]])
def test_a_gap_or_a_tie_is_no_dispute(answer):
    (question,) = Settings(classes=CLASSES).task.questions
    assert not is_disputed(question, np.array([[0.1, 0.8, 0.1]]), np.array([[answer]])).any()


@pytest.mark.parametrize(("one_in", "answers"), [(10, False), (40, True)])
def test_answers_that_often_differ_are_not_given_even_within_the_allowance(one_in, answers):
    margins, labels = np.linspace(1, 0, 1000), np.arange(1000) % 2
    combined = labels ^ (np.arange(1, 1001) % one_in == 0)
    threshold = find_threshold(margins, labels, combined, margins, n_classes=2, allowed=0.02)
    assert (threshold.least_margin < UNSURE) == answers
