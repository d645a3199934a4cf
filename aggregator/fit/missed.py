"""Find the classes that a high accuracy hides: those mostly missed, and rare ones left unchecked.

One or two true labels can't show that a class is missed. The rows can, since a class that is given
to far fewer rows than it has must be missed in most of them.
"""

from dataclasses import astuple, replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Audit, Estimate, worst_first
from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.fit.checks import Checks
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.intervals import around, quantile

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_HALF, _FEWEST_MISSES = 0.5, 3
# A class is rare if it has under this part of an even share.
_RARE = 0.25
# Once reviews hold this much of a class for certain, its recall in the other rows matters little.
_NEARLY_ALL = 0.8


def with_missed(audit: Audit, checks: Checks, fit: "Fit", rows: Ints, *, is_served: bool) -> Audit:
    """The audit's recalls and class shares describe these rows, of which `checks` has the items."""
    if audit.is_all_reviewed:
        return audit
    classes, kept = fit.data.classes, fit.data.labels.kept[rows]
    if fit.data.is_pilot:  # Its rows stand for others, which keep no label.
        kept = np.full(len(rows), GAP)
    n_kept = np.bincount(kept[kept != GAP], minlength=len(classes))
    n_given, most_given = _count_given(fit, rows[kept == GAP], quantile(audit.level))
    # The more classes there are, the longer a run of misses that one of them has by bad luck.
    has_misses = _count_misses(checks, fit) >= max(_FEWEST_MISSES, np.log2(len(classes)))
    rare = _RARE / len(classes)
    recalls, missed = dict(audit.recall), dict[str, Estimate | None]()
    for k, name in enumerate(classes):
        share, recall = audit.class_shares[name], recalls[name]
        # A stream's served labels came from earlier models, which the rows don't show.
        ceiling = 1.0 if is_served else _ceiling(most_given[k], share.low * len(rows) - n_kept[k])
        if recall is not None:
            recall = recalls[name] = Estimate(*(min(end, ceiling) for end in astuple(recall)))
        if n_kept[k] > _NEARLY_ALL * share.high * len(rows):
            continue
        is_rare = share.high < rare or n_given[k] < rare * np.sum(kept == GAP)
        if recall and recall.value < _HALF and (has_misses[k] or ceiling < _HALF):
            missed[name] = recall
        elif is_rare and (recall is None or recall.high - recall.low > _HALF):
            missed[name] = None
    return replace(audit, recall=recalls, missed=worst_first(missed))


def _count_given(fit: "Fit", rows: Ints, z: float) -> tuple[Floats, Floats]:
    """Return about how many of these rows get each class, and how many do at most."""
    n_classes = len(fit.data.classes)
    if not len(rows):
        return np.zeros(n_classes), np.full(n_classes, np.inf)
    sampled = fit.evidence.answers.some_of(rows, MOST_SAMPLED_ITEMS)
    shares = np.bincount(fit.labels_without_truth(sampled)[0], minlength=n_classes) / len(sampled)
    is_counted = fit.data.is_whole and len(sampled) == len(rows)
    highs = shares if is_counted else [around(x, 0, 1 / len(sampled), z).high for x in shares]
    return shares * len(rows), np.array(highs) * len(rows)


def _ceiling(most_given: float, fewest_true: float) -> float:
    """Return the highest recall that a class can have, if so few rows get it."""
    if not most_given:
        return 0.0
    return float(most_given / fewest_true) if fewest_true > most_given else 1.0


def _count_misses(checks: Checks, fit: "Fit") -> Ints:
    """Count each class's drawn items that got another label. A neighbouring grade is no miss."""
    drawn = checks.of(checks.is_labelled & (checks.for_decided_rows.counts > 0))
    is_miss = np.abs(drawn.labels - drawn.truth) > (1 if fit.method.ordinal else 0)
    return np.bincount(drawn.truth[is_miss], minlength=len(fit.data.classes))
