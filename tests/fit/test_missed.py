"""What the audit says before the accuracy, and the recall that its advice must keep."""

import numpy as np
import pytest

from aggregator import Audit, Estimate, combine
from tests.simulation import simulate

NAMES = ["no", "yes"]


def taught(votes, truth, count, **more):
    labels = dict(enumerate(truth[:count]))
    return combine(votes, "vote", labels=labels, chosen_at_random=True, **more)


def unseen(truth, every):
    """Three providers that are always right, but call most rows of the last class the first."""
    is_seen = (truth < truth.max()) | (truth.cumsum() % every == 0)
    return np.repeat(np.where(is_seen, truth, 0)[:, None], 3, axis=1)


def test_a_mostly_missed_class_comes_before_the_accuracy():
    truth = (np.arange(2000) % 20 == 0).astype(int)
    audit = taught(unseen(truth, 5), truth, 500).audit(classes=NAMES)
    assert audit.missed == {"yes": audit.recall["yes"]}
    first, second, *_ = str(audit).splitlines()
    assert first.startswith("The class 'yes' is mostly missed: its recall is 20.0% (")
    assert second.startswith("The labels are right 96.0%")
    assert audit.cheapest is None


def test_one_label_is_enough_if_no_row_gets_the_class():
    truth = (np.arange(2000) % 100 == 0).astype(int)
    audit = taught(np.zeros((2000, 3), int), truth, 100, n_classes=2).audit(classes=NAMES)
    assert audit.missed == {"yes": Estimate(0, 0, 0)}


def test_a_rare_class_that_only_picked_labels_have_is_unchecked():
    truth = (np.arange(2000) >= 1980).astype(int)
    labels = {row: truth[row] for row in [*range(100), *range(1995, 2000)]}
    fit = combine(unseen(truth, 5), labels=labels, chosen_at_random=np.arange(2000) < 100)
    audit = fit.audit(classes=NAMES)
    assert audit.missed == {"yes": None}
    assert str(audit).startswith("The recall of the rare class 'yes' is unchecked")


@pytest.mark.parametrize("count", [1000, 2000])
def test_a_rare_class_that_is_found_or_wholly_reviewed_is_not_named(count):
    truth = (np.arange(2000) % 20 == 0).astype(int)
    assert taught(unseen(truth, 1 if count < 2000 else 5), truth, count).audit().missed == {}


@pytest.mark.parametrize("n_wrong", [1, 3])
def test_a_few_wrong_labels_among_many_classes_are_no_alarm(n_wrong):
    truth = np.arange(2900) % 58
    votes = np.repeat(truth[:, None], 3, axis=1)
    votes[7 + 58 * np.arange(n_wrong)] = 8
    audit = taught(votes, truth, 58 * n_wrong).audit()
    assert audit.recall["7"].value == 0
    assert audit.missed == {}


@pytest.mark.parametrize(("ordinal", "missed"), [(False, ["2"]), (True, [])])
def test_a_neighbouring_grade_is_no_miss(ordinal, missed):
    truth, turn = np.arange(2000) % 5, np.arange(2000) // 5 % 10
    given = np.where((truth == 2) & (turn < 6), 1 + 2 * (turn % 2), truth)
    given = np.where((truth % 2 == 1) & (turn < 3), 2, given)
    fit = taught(np.repeat(given[:, None], 3, axis=1), truth, 200, ordinal=ordinal)
    assert list(fit.audit().missed) == missed


def test_many_missed_classes_take_few_lines():
    missed = dict.fromkeys("abcdefghi", Estimate(0.2, 0.1, 0.6)) | {"y": None, "z": None}
    audit = Audit(level=0.9, labels=100, accuracy=Estimate(0.5, 0.4, 0.6), missed=missed)
    assert str(audit).splitlines()[2:5] == [
        "The class 'c' seems to be mostly missed: its recall is 20.0% (10.0% to 60.0%) in the rows "
        "that nobody reviewed.",
        "The recall also seems to be under half for 'd', 'e', 'f' and 3 others.",
        "The recall of the rare classes 'y' and 'z' is unchecked, since the random labels have "
        "too few rows of them.",
    ]


def test_a_provider_that_finds_a_quarter_of_a_class_is_kept():
    """Dropping it would cost only 0.4 points of accuracy."""
    row = np.arange(2000)
    truth = np.where(row % 60 == 59, 2, row % 2)
    sharp = np.eye(3)[truth] * 0.97 + 0.01
    blunt = np.eye(3)[np.where(row % 240 == 239, 0, truth)] * 0.4 + 0.2
    answers = np.stack([sharp, blunt], axis=1)
    labels = dict(enumerate(truth[:230]))
    fit = combine(answers, "average", labels=labels, chosen_at_random=True)
    audit = fit.audit(["sharp", "blunt"], prices=[9, 1])
    assert audit.without["sharp"].recall_at_risk == ["2"]
    assert audit.without["blunt"].recall_at_risk == []
    assert audit.cheapest.providers == ["sharp"]


def test_no_provider_is_dropped_if_too_few_rows_have_a_class():
    truth = simulate([0.9], 1000, 2).truth.copy()
    truth[-2:] = 2
    audit = taught(np.repeat(truth[:, None], 3, axis=1), truth, 300).audit()
    assert audit.cheapest.cost_saved == 0
