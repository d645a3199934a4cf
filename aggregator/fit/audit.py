"""Put an `Audit` together."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from aggregator._audit import Audit, Estimate
from aggregator._validation import Validated
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints, credit, top_class
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import labels_are_not_random, left_out
from aggregator.ensemble.grades import grades_of, usual_step
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.model import Model
from aggregator.fit.audit.alternatives import Alternatives
from aggregator.fit.audit.intervals import (
    class_share,
    mean_difference,
    mean_error,
    proportion,
    quantile,
    spearman,
)
from aggregator.fit.local_answers import LocalAnswers

FEWEST_LABELS = 20
# Left-out scores depend on each other through the labels that they share, so their mean varies more
# than a binomial's.
_LEFT_OUT_SPREAD = 1.15
_HOW = "label items that you picked at random, whether or not they look right"


class _Level(Validated):
    level: Annotated[float, Field(ge=0.5, lt=1, strict=True)]


def make_audit(
    method: Method,
    model: Model,
    data: FitData,
    *,
    names: Sequence[str],
    classes: Sequence[str],
    prices: Floats | None,
    level: float,
    unlabelled: Floats | None = None,
    is_whole: bool = False,
    as_served: bool = False,
    local: LocalAnswers | None = None,
) -> Audit:
    """`model` must have been fitted to `data`, and `prices` is NaN where unknown.

    Without `prices`, no set of providers is tried. `unlabelled` holds the probabilities of a
    table's other items, and `is_whole` says that those are all. A stream has only its sample.
    """
    z, labelled = quantile(_Level(level=level).level), data.labelled
    all_left_out = left_out(method, model, data) if names else np.zeros((0, len(classes)))
    if local is not None:
        labelled, all_left_out = local.joined_to(labelled, all_left_out)
    is_random = labelled.is_random & (labelled.times > data.drifted_at)
    # With too few labels since a drift, still measure what was served, but advise no change.
    is_past = as_served and is_random.sum() < FEWEST_LABELS
    is_random = labelled.is_random if is_past else is_random
    problem = _problem(method, data, int(is_random.sum()))
    audit = Audit(level=level, labels=int(is_random.sum()), cannot_tell=problem)
    if not names:
        return audit
    decided = unlabelled
    if decided is None:
        decided = method.predict(model, data.sample.answers, data.covers)[0]
    if model.acceptance is not None:
        is_accepted = method.topped(decided).max(axis=1) >= model.acceptance.least_confidence
        is_accepted &= unlabelled is not None or ~model.is_unmeasured(data.sample.answers)
        audit = _with_acceptance(audit, is_accepted, model.acceptance.problem, method, local)
    grades = grades_of(classes) if method.ordinal else None
    if prices is not None:
        current = replace(
            data,
            labelled=data.labelled.of_items(data.labelled.times > data.drifted_at),
            draw_sample=lambda: data.sample,
        )
        audit = _with_alternatives(audit, method, current, names, prices, grades)
    if audit.cannot_tell:
        return audit

    random = labelled.of_items(is_random)
    decided = decided if local is None else np.concatenate([decided, local.unlabelled])
    predicted = all_left_out[is_random]
    given = method.topped(predicted)
    if as_served:
        is_served = random.served[:, None] != GAP
        given = np.where(is_served, random.served[:, None] == np.arange(len(classes)), given)
    right = credit(given, random.truth)
    everywhere = np.concatenate([decided, predicted]) if is_whole or not len(decided) else decided
    # Hand-picked items are outside the random draw's population, and their classes are known.
    picked = np.bincount(labelled.truth[~is_random], minlength=len(classes)) * is_whole

    def share_of(k: int) -> Estimate:
        is_true = (random.truth == k).astype(float)
        rest = class_share(is_true, predicted[:, k], everywhere[:, k], z, is_whole=is_whole)
        counts = len(everywhere) * np.array(astuple(rest)) + picked[k]
        return Estimate(*(counts / (len(everywhere) + picked.sum())).tolist())

    hits = np.bincount(random.truth, right, len(classes))
    n_named = np.bincount(given.argmax(axis=1), minlength=len(classes))
    n_true = np.bincount(random.truth, minlength=len(classes))
    n_others = len(decided) if is_whole and len(decided) >= len(right) / 2 else math.inf

    wider = z * (1 if as_served or model.correction is None else _LEFT_OUT_SPREAD)

    def by_class(trials: Ints) -> dict[str, Estimate | None]:
        return {
            name: proportion(min(hit, count), count, wider, n_others * max(count, 1) / len(right))
            for name, hit, count in zip(classes, hits, trials, strict=True)
        }

    audit = _with_grades(audit, grades, given, predicted, random, wider, n_others, model)
    return replace(
        _with_providers(audit, random, right, names, z),
        accuracy=proportion(right.sum(), len(right), wider, n_others),
        class_shares={name: share_of(k) for k, name in enumerate(classes)},
        precision=by_class(n_named),
        recall=by_class(n_true),
        labels_to_halve=3 * len(right),
    )


def _with_acceptance(
    audit: Audit,
    is_accepted: Bools,
    problem: str | None,
    method: Method,
    local: LocalAnswers | None,
) -> Audit:
    if local is not None and local.acceptance is not None and len(local.unlabelled):
        is_sure = method.topped(local.unlabelled).max(axis=1) >= local.acceptance.least_confidence
        is_accepted, problem = np.append(is_accepted, is_sure), problem or local.acceptance.problem
    accepted = float(is_accepted.mean()) if len(is_accepted) else None
    return replace(audit, accepted=accepted, cannot_accept=problem)


def _with_grades(
    audit: Audit,
    grades: Floats | None,
    given: Floats,
    predicted: Floats,
    random: LabelledAnswers,
    z: float,
    n_others: float,
    model: Model,
) -> Audit:
    """The top class of `given` is the label, and `predicted` holds the probabilities."""
    if grades is None:
        return audit
    truth, answers = grades[random.truth], random.answers.dense()
    errors = np.abs(grades[top_class(given).argmax(axis=1)] - truth)
    # Items with the same answers get the same score. Leaving out each one's label breaks that tie,
    # and always against the truth, so they share their mean. Features leave no such ties.
    is_local = ~random.answers.answered.any(axis=1, keepdims=True)
    rows = np.hstack([answers.reshape(len(truth), -1), predicted * is_local])
    _, kinds = np.unique(rows, axis=0, return_inverse=True)
    kinds = kinds.ravel() if model.neighbours is None else np.arange(len(truth))
    scores = (np.bincount(kinds, predicted @ grades) / np.bincount(kinds))[kinds]
    return replace(
        audit,
        mean_absolute_error=mean_error(errors, z, usual_step(grades), n_others),
        rank_correlation=spearman(scores, truth, z, n_others),
    )


def _with_alternatives(
    audit: Audit,
    method: Method,
    data: FitData,
    names: Sequence[str],
    prices: Floats,
    grades: Floats | None,
) -> Audit:
    known = prices[np.isfinite(prices)]
    costs = np.nan_to_num(prices, nan=known.mean()) if known.any() else np.ones(len(names))
    random, n_calls = data.labelled.of_items(data.labelled.is_random), data.counts.answers_given
    if random.is_selective.any():  # The counts are only of the items that went to everyone.
        n_calls = random.answers.answered.sum(axis=0)
    costs = costs / costs.max() * (n_calls if n_calls.any() else 1)
    can_tell = not audit.cannot_tell and np.sum(~random.is_selective) >= FEWEST_LABELS
    alternatives = Alternatives(
        method, data, names, costs, audit.level if can_tell else None, grades
    )
    without = alternatives.without_each()
    cheapest = alternatives.cheapest(without) if can_tell else None
    return replace(audit, without=without, cheapest=cheapest)


def _problem(method: Method, data: FitData, count: int) -> str | None:
    if count < FEWEST_LABELS:
        since = " for items answered since a provider drifted" * (data.drifted_at >= 0)
        return (
            f"the accuracy is unchecked, since there are {count} random labels{since} and at "
            f"least {FEWEST_LABELS} are needed; {_HOW}, about 100 of them"
        )
    if labels_are_not_random(method, method.fit(data), data):
        return f"the accuracy is unchecked, since the labels look like corrections; {_HOW}"
    return None


def _with_providers(
    audit: Audit, random: LabelledAnswers, right: Floats, names: Sequence[str], z: float
) -> Audit:
    answers = random.answers
    hits = answers.votes == random.truth[:, None]
    # Frugal mode asks some providers only about hard items, which would be held against them.
    is_judged = answers.answered & ~random.is_selective[:, None]
    counts = zip(names, (hits & is_judged).sum(axis=0), is_judged.sum(axis=0), strict=True)
    audit = replace(audit, provider_accuracy={name: proportion(h, n, z) for name, h, n in counts})
    n_judged = is_judged.sum(axis=0)
    if not (is_rival := n_judged >= max(np.sum(~random.is_selective) / 5, FEWEST_LABELS)).any():
        return audit
    best = int(np.argmax((hits & is_judged).sum(axis=0) / np.maximum(n_judged, 1) - ~is_rival))
    lead = mean_difference((right - hits[:, best])[is_judged[:, best]], z)
    verdict = None if lead.low <= 0 <= lead.high else lead.low > 0
    return replace(audit, best_provider=names[best], lead=lead, beats_best_provider=verdict)
