import numpy as np
import pytest

from aggregator.config.settings import Settings
from aggregator.local.policy import is_disputed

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
