"""One question's audit with the items behind it, so that several can be judged row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from aggregator._audit import Audit
from aggregator._tickets import item_key
from aggregator.ensemble.answers import GAP, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.fit.accuracy import accuracy_of
from aggregator.fit.checks import Checks
from aggregator.fit.reviewers import ReviewedItems

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit
    from aggregator.fit.subsets import QuestionSearch


@dataclass(frozen=True)
class CheckedItems:
    checks: Checks
    keys: Ints
    """A number for each item, which is the same in every question."""
    z: float

    @classmethod
    def of(cls, fit: "Fit", checks: Checks, z: float) -> Self:
        return cls(checks, item_keys(fit, checks.rows), z)


def item_keys(fit: "Fit", rows: Ints) -> Ints:
    """A table's labelled item is known by a row that holds it, and a stream's by its ticket."""
    if (history := fit.data.history) is None:
        return find_among(rows, fit.data.labels.holders)
    tickets = np.array([hash(item_key(ticket)) for ticket in history.tickets], np.int64)
    return np.append(np.zeros(len(fit.data.is_own) - len(tickets), np.int64), tickets)[rows]


@dataclass(frozen=True)
class Measurement:
    audit: Audit
    items: CheckedItems | None = None
    """It is None if the accuracy is unchecked."""
    groups: dict[str, "Measurement"] = field(default_factory=dict)
    reviewed: ReviewedItems | None = None
    search: "QuestionSearch | None" = None
    """The sets of providers that were tried, so that all advice comes from the same fits."""


def with_wholly_right(audit: Audit, questions: Sequence[CheckedItems]) -> Audit:
    """Estimate how many of the decided rows have the right label for every question.

    An item that lacks a true label for any of them counts as skipped.
    The questions share one draw, so the weights of any of them will do. Take those of the question
    that the fewest labels reach, or else of the most doubtful, since its weights explain the most.
    """
    lead = min(questions, key=_reach_and_confidence)
    is_labelled = lead.checks.is_labelled
    is_right = is_labelled.copy()
    for each in questions:
        known = each.checks.of(each.checks.is_labelled)
        places = find_among(lead.keys, each.keys[each.checks.is_labelled])
        is_labelled &= places != GAP
        is_right &= np.append(known.labels == known.truth, False)[places]
    checks = replace(lead.checks, truth=np.where(is_labelled, 1, GAP), labels=is_right.astype(int))
    n_partial = int(np.sum(lead.checks.is_labelled & ~is_labelled & (checks.weights > 0)))
    return replace(
        audit,
        accuracy=accuracy_of(checks, max(each.z for each in questions)),
        labels=audit.labels - n_partial,
        skipped=audit.skipped + n_partial,
    )


def _reach_and_confidence(items: CheckedItems) -> tuple[int, float]:
    checks = items.checks
    return int(checks.is_labelled.sum()), checks.for_all_rows.mean(checks.confidence)
