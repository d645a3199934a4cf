"""Measure a fit's decisions against the random true labels. No decision has seen its own label."""

import math
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from aggregator._audit import Audit, Estimate
from aggregator._validation import Validated
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.grades import grades_of, usual_step
from aggregator.fit.alternatives import with_alternatives
from aggregator.fit.decisions import Decisions
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.intervals import (
    class_share,
    mean_difference,
    mean_error,
    proportion,
    quantile,
    spearman,
)
from aggregator.fit.measures import ProviderTally
from aggregator.fit.roles import FEWEST_LABELS

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# Left-out scores depend on each other through the labels that they share, so their mean varies more
# than a binomial's.
_LEFT_OUT_SPREAD = 1.15
_HOW = "label items that you picked at random, whether or not they look right"


class _Level(Validated):
    level: Annotated[float, Field(ge=0.5, lt=1, strict=True)]


@dataclass(frozen=True)
class _Checked:
    """The rows that measure, each with its true class and what the fit made of it."""

    rows: Ints
    truth: Ints
    probabilities: Floats
    labels: Ints


def make_audit(
    fit: "Fit", level: float = 0.9, *, as_served: bool = True, tries_fewer: bool = True
) -> Audit:
    """With `as_served`, score the labels that a stream gave at the time, where those are known.

    With `tries_fewer`, also try smaller sets of providers, which takes a fit for each set.
    """
    data, z = fit.data, quantile(_Level(level=level).level)
    rows = fit.roles.random_or_past if as_served else fit.roles.random
    audit = Audit(
        level=level,
        labels=len(rows),
        skipped=data.labels.n_skipped,
        cannot_tell=_why_unchecked(fit, len(rows)),
    )
    if not data.panel.names:
        return audit
    if tries_fewer and fit.evidence.panel.names != (POOLED,):
        audit = with_alternatives(audit, fit)
    is_decided = (data.labels.kept == GAP) & data.is_own & ~data.is_repeat & fit.roles.has_label
    if fit.settings.max_error is not None:
        needs_review = _decide_some(fit, is_decided).needs_review
        accepted = float(np.mean(~needs_review)) if len(needs_review) else None
        audit = replace(audit, accepted=accepted, cannot_accept=fit.cannot_accept)
    if audit.cannot_tell:
        return audit

    is_unlabelled = is_decided & (data.labels.classes == GAP)
    n_unlabelled, others = int(is_unlabelled.sum()), _decide_some(fit, is_unlabelled)
    probabilities = fit.predict(rows)
    labels = fit.method.labels(probabilities)
    is_served = (data.labels.served[rows] != GAP) & as_served
    labels = np.where(is_served, data.labels.served[rows], labels)
    checked = _Checked(rows, data.labels.classes[rows], probabilities, labels)
    has_earlier_labels = not data.is_own[fit.roles.taught].all()
    # Served labels are a stream's, and stand for its traffic and not only for the recorded items.
    is_sample = len(others.labels) < n_unlabelled or has_earlier_labels or is_served.any()
    is_whole = data.is_whole and not is_sample
    # The accuracy is that of the other rows, which have their own luck if they are few.
    n_others = n_unlabelled if is_whole and n_unlabelled >= len(rows) / 2 else math.inf
    is_left_out = fit.model.correction is not None and not is_served.any()
    wider_z = z * _LEFT_OUT_SPREAD if is_left_out else z

    audit = _with_accuracy(audit, checked, data.classes, wider_z, n_others)
    if fit.method.ordinal:
        audit = _with_grades(audit, checked, fit, wider_z, n_others)
    shares = _class_shares(checked, others.probabilities, fit, z, is_whole=is_whole)
    return _with_providers(replace(audit, class_shares=shares), checked, fit, z)


def _decide_some(fit: "Fit", is_wanted: Bools) -> Decisions:
    return fit.decide(fit.evidence.answers.some_of(np.flatnonzero(is_wanted), MOST_SAMPLED_ITEMS))


def _why_unchecked(fit: "Fit", n_labels: int) -> str | None:
    if n_labels >= FEWEST_LABELS:
        return None
    if fit.roles.look_like_corrections:
        return f"the accuracy is unchecked, since the labels look like corrections; {_HOW}"
    since = " for items answered since a provider drifted" if fit.roles.has_drifted else ""
    return (
        f"the accuracy is unchecked, since there are {n_labels} random labels{since} and at "
        f"least {FEWEST_LABELS} are needed; {_HOW}, about 100 of them"
    )


def _with_accuracy(
    audit: Audit, checked: _Checked, classes: tuple[str, ...], z: float, n_others: float
) -> Audit:
    n_labels, is_right = len(checked.rows), checked.labels == checked.truth
    n_right = np.bincount(checked.truth[is_right], minlength=len(classes))

    def by_class(counted: Ints) -> dict[str, Estimate | None]:
        counts = np.bincount(counted, minlength=len(classes))
        return {
            name: proportion(hits, trials, z, n_others * max(trials, 1) / n_labels)
            for name, hits, trials in zip(classes, n_right, counts, strict=True)
        }

    return replace(
        audit,
        accuracy=proportion(is_right.sum(), n_labels, z, n_others),
        precision=by_class(checked.labels),
        recall=by_class(checked.truth),
        labels_to_halve=3 * n_labels,
    )


def _with_grades(audit: Audit, checked: _Checked, fit: "Fit", z: float, n_others: float) -> Audit:
    grades = grades_of(fit.data.classes)
    truth, scores = grades[checked.truth], checked.probabilities @ grades
    # Items with the same answers get the same score. Leaving out each one's label breaks that tie,
    # and always against the truth, so they share their mean. Features leave no such ties.
    if not fit.data.uses_items:
        answers = fit.evidence.answers.rows(checked.rows).dense().reshape(len(truth), -1)
        local_scores = np.where(fit.data.is_local[checked.rows], scores, 0)
        _, kinds = np.unique(np.column_stack([answers, local_scores]), axis=0, return_inverse=True)
        kinds = kinds.ravel()
        scores = (np.bincount(kinds, scores) / np.bincount(kinds))[kinds]
    errors = np.abs(grades[checked.labels] - truth)
    return replace(
        audit,
        mean_absolute_error=mean_error(errors, z, usual_step(grades), n_others),
        rank_correlation=spearman(scores, truth, z, n_others),
    )


def _class_shares(
    checked: _Checked, others: Floats, fit: "Fit", z: float, *, is_whole: bool
) -> dict[str, Estimate]:
    """`others` holds the probabilities of the rows that have no true label."""
    data, n_picked = fit.data, np.zeros(len(fit.data.classes))
    if is_whole or not len(others):
        others = np.concatenate([others, checked.probabilities])
    if is_whole:
        # Picked items are outside the random draw's population, and their classes are known.
        is_picked = (data.labels.classes != GAP) & data.is_own & fit.roles.has_label
        is_picked[checked.rows] = False
        n_picked += np.bincount(data.labels.classes[is_picked], minlength=len(n_picked))
    shares = {}
    for k, name in enumerate(data.classes):
        is_true = (checked.truth == k).astype(float)
        rest = class_share(is_true, checked.probabilities[:, k], others[:, k], z, is_whole=is_whole)
        counts = len(others) * np.array(astuple(rest)) + n_picked[k]
        shares[name] = Estimate(*(counts / (len(others) + n_picked.sum())).tolist())
    return shares


def _with_providers(audit: Audit, checked: _Checked, fit: "Fit", z: float) -> Audit:
    names, tally = fit.data.panel.names, ProviderTally.of(fit.data, checked.rows)
    audit = replace(audit, provider_accuracy=dict(zip(names, tally.accuracies(z), strict=True)))
    is_rival = tally.trials >= max(len(tally.rows) / 5, FEWEST_LABELS)
    # Each worker of a crowd has too few labels of its own for a fair comparison.
    if fit.evidence.panel.names == (POOLED,) or not is_rival.any():
        return audit
    best = int(np.argmax(np.where(is_rival, tally.hits / tally.trials.clip(1), -1)))
    is_its_vote = tally.votes.providers == best
    places = np.searchsorted(checked.rows, tally.rows[tally.votes.items[is_its_vote]])
    ours = checked.labels[places] == checked.truth[places]
    theirs = tally.votes.given[is_its_vote] == checked.truth[places]
    lead = mean_difference(ours.astype(float) - theirs, z)
    verdict = None if lead.low <= 0 <= lead.high else lead.low > 0
    return replace(audit, best_provider=names[best], lead=lead, beats_best_provider=verdict)
