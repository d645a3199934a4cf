"""How right the labels are on the rows that keep no true label."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Audit, Estimate
from aggregator.ensemble.answers import GAP, Bools
from aggregator.ensemble.grades import grades_of, usual_step
from aggregator.fit.checks import Checks
from aggregator.fit.intervals import (
    around,
    mean_error,
    quantile,
    spearman,
    weighted_share,
    with_unknown,
)

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# Left-out scores depend on each other through the labels that they share, so their mean varies more
# than a binomial's. The product's own draws are spread evenly, which partly makes up for that.
_LEFT_OUT_SPREAD, _SPREAD_OF_A_DRAW = 1.15, 1.1
_FEWEST_TO_LEAVE_ONE_OUT = 4


def quantile_for(audit: Audit, checks: Checks, fit: "Fit", *, is_served: bool) -> float:
    z = quantile(audit.level)
    if fit.model.correction is None or is_served:
        return z
    return z * (_SPREAD_OF_A_DRAW if checks.is_balanced else _LEFT_OUT_SPREAD)


def with_accuracy(audit: Audit, checks: Checks, fit: "Fit", *, is_served: bool) -> Audit:
    """If every row keeps a true label, say how right the rows would be without those."""
    z, classes = quantile_for(audit, checks, fit, is_served=is_served), fit.data.classes
    audit = replace(audit, accuracy=accuracy_of(checks, z), is_all_reviewed=_is_all_kept(checks))
    checks = _with_rows_left(checks)
    # Without the probabilities, since a copy of those for each class would be slow.
    slim = replace(checks, probabilities=checks.probabilities[:, :0])
    audit = replace(
        audit,
        precision={name: _precision(slim, k, z) for k, name in enumerate(classes)},
        recall={
            name: _recall(slim, k, z, can_learn=fit.model.correction is not None and not is_served)
            for k, name in enumerate(classes)
        },
    )
    return _with_grades(audit, checks, fit, z) if fit.method.ordinal else audit


def accuracy_of(checks: Checks, z: float) -> Estimate:
    checks = _with_rows_left(checks)
    accuracy = share_of(checks, checks.labels == checks.truth, z, is_balanced=checks.is_balanced)
    return accuracy or Estimate(float(checks.confidence.mean()), 0, 1)


def _is_all_kept(checks: Checks) -> bool:
    return bool(checks.is_kept.all() and checks.for_decided_rows.total < 0.5)


def _with_rows_left(checks: Checks) -> Checks:
    return replace(checks, is_kept=~checks.is_kept) if _is_all_kept(checks) else checks


def share_of(
    checks: Checks, hits: Bools, z: float, *, is_balanced: bool = False
) -> Estimate | None:
    """Estimate how many of the decided rows are hits. One with no label may be a hit or not."""
    weighting, is_labelled = checks.for_decided_rows, checks.is_labelled
    balanced_on = checks.confidence[is_labelled] if is_balanced else None
    share = weighted_share(hits[is_labelled], weighting.of(is_labelled), z, balanced_on)
    if share is None or is_labelled.all():
        return share
    return with_unknown(share, weighting.of(~is_labelled).total / weighting.total)


def _precision(checks: Checks, k: int, z: float) -> Estimate | None:
    own = checks.of((checks.labels == k) | (checks.labels == GAP))
    return share_of(own, own.truth == k, z)


def _recall(checks: Checks, k: int, z: float, *, can_learn: bool) -> Estimate | None:
    own = checks.of((checks.truth == k) | ~checks.is_labelled)
    if (recall := share_of(own, own.labels == k, z)) is None:
        return None
    # Rows that have the label are drawn more often than the others, among which the misses hide.
    others = checks.of(checks.labels != k).for_all_rows
    weighting = own.of(own.is_labelled).for_decided_rows
    if not others.variances.any():
        return recall
    miss = others.variances.sum() / others.total
    step = miss / (weighting.total + miss)
    variance = weighting.variance_of_mean(own.labels[own.is_labelled] == k)
    low = min(recall.low, around(recall.value, variance, step, z).low)
    # A class that has few labels may have been learnt from just the one that is left out.
    is_scarce = can_learn and own.is_labelled.sum() < _FEWEST_TO_LEAVE_ONE_OUT
    # Where few of its rows are left, the recall moves in steps of a whole row.
    high = 1.0 if is_scarce else min(recall.high + 1 / weighting.total, 1.0)
    return Estimate(recall.value, low, high)


def _with_grades(audit: Audit, checks: Checks, fit: "Fit", z: float) -> Audit:
    grades, everything = grades_of(fit.data.classes), checks.for_decided_rows
    checks = checks.of(checks.is_labelled)
    truth, scores = grades[checks.truth], checks.probabilities @ grades
    if (weighting := checks.for_decided_rows).total <= 0:
        return audit
    # Items with the same answers get the same score. Leaving out each one's label breaks that tie,
    # and always against the truth, so they share their mean. Features leave no such ties.
    if not fit.data.uses_items:
        answers = fit.evidence.answers.rows(checks.rows).dense().reshape(len(truth), -1)
        local_scores = np.where(fit.data.is_local[checks.rows], scores, 0)
        _, kinds = np.unique(np.column_stack([answers, local_scores]), axis=0, return_inverse=True)
        kinds = kinds.ravel()
        scores = (np.bincount(kinds, scores) / np.bincount(kinds))[kinds]
    error = mean_error(np.abs(grades[checks.labels] - truth), weighting, z, usual_step(grades))
    known = weighting.total / everything.total
    high = known * error.high + (1 - known) * float(np.ptp(grades))
    return replace(
        audit,
        mean_absolute_error=Estimate(error.value, known * error.low, max(high, error.value)),
        rank_correlation=spearman(scores, truth, weighting, z),
    )
