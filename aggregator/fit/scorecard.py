"""Rank the providers by the random true labels, or by their agreement if those are too few."""

from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Estimate
from aggregator._results import ProviderScore, Scorecard
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.class_scores import class_scores
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.agreement import FEWEST_ANSWERS, among_providers, among_workers, ratio
from aggregator.fit.intervals import mean_difference, quantile, with_unknown
from aggregator.fit.measures import ProviderTally

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

FEWEST_OF_A_CLASS = 5


def make_scorecard(fit: "Fit", weights: Floats) -> Scorecard:
    data, names, classes = fit.data, fit.data.panel.names, fit.data.classes
    agreement = among_workers(fit) if data.is_crowd else among_providers(fit)
    tally = fit.tally
    intervals = [
        (each.low, each.high) if each else None for each in tally.accuracies(quantile(data.level))
    ]
    low, high = np.reshape([each or (0, 1) for each in intervals], (-1, 2)).T

    n_right, _, n_true = agreement.class_counts.swapaxes(0, 1)
    estimates = ratio(n_right.sum(axis=1), n_true.sum(axis=1))
    estimates[agreement.n_judged < FEWEST_ANSWERS] = np.nan
    # Shared mistakes raise every estimate alike, and labels measure that better than they measure
    # any one provider.
    excess = np.nansum(estimates * tally.trials - tally.hits)
    excess /= max(tally.trials.sum() + FEWEST_LABELS * len(names), 1)
    by_class = (ratio(n_right, n_true, FEWEST_OF_A_CLASS) - excess).clip(0, 1)
    by_class[np.isnan(estimates)] = np.nan

    is_measured = tally.trials >= FEWEST_LABELS
    measured = ratio(tally.hits, tally.trials)
    accuracies = np.where(is_measured, measured, np.clip(estimates - excess, low, high))
    has_enough = labels_by_class(tally) >= FEWEST_OF_A_CLASS
    recalls = np.where(has_enough, ratio(tally.n_right, tally.n_true), np.nan)
    by_class = np.where(is_measured[:, None], recalls, by_class)
    by_labels = np.stack([tally.n_right, tally.n_named, tally.n_true], axis=1)
    takes_labels = is_measured | bool(agreement.cannot_tell)
    class_counts = np.where(takes_labels[:, None, None], by_labels, agreement.class_counts)

    # A ranking has one basis. A few lucky labels, or an estimate, must not outrank a measurement.
    bases = _rivals(fit, tally), is_measured, ~np.isnan(accuracies)
    is_ranked = next((each for each in bases if each.any()), bases[-1])
    keys = -accuracies.round(7)
    ranks = 1 + np.sort(keys[is_ranked]).searchsorted(keys)
    order = np.lexsort([keys, ~is_measured, ~is_ranked])

    def score(j: int) -> ProviderScore:
        n_right, n_named, n_true = class_counts[j]
        for_classes = class_scores(n_right, n_named, n_true, classes, FEWEST_OF_A_CLASS)
        return ProviderScore(
            name=names[j],
            rank=int(ranks[j]) if is_ranked[j] else None,
            weight=float(weights[j]),
            estimated_accuracy=known(accuracies[j]),
            estimated_accuracy_by_class=dict(zip(classes, map(known, by_class[j]), strict=True)),
            precision=for_classes["precision"],
            recall=for_classes["recall"],
            f1=for_classes["f1"],
            accuracy_interval=intervals[j],
            agreement=known(agreement.with_others[j]),
            answers=round(agreement.n_answers[j]),
            availability=known(agreement.availability[j]),
        )

    groups = agreement.groups
    return Scorecard(
        providers={names[j]: score(j) for j in order.tolist()},
        cannot_tell=agreement.cannot_tell if np.isnan(accuracies).all() else None,
        warnings=agreement.warnings,
        near_copies=[
            [names[j] for j in np.flatnonzero(groups == group).tolist()]
            for group in np.flatnonzero(np.bincount(groups) > 1)
        ],
        items=data.history.n_items if data.history else int(data.is_learnt.sum()),
        labels=int(np.sum((data.labels.classes != GAP) & ~data.is_local)),
    )


def _rivals(fit: "Fit", tally: ProviderTally) -> Bools:
    """Mark the providers that answered enough of the labelled items to be called the best."""
    is_rival: Bools = tally.trials >= max(len(tally.checks.rows) / 5, FEWEST_LABELS)
    # Each worker of a crowd has too few labels of its own for a fair comparison.
    return is_rival & (fit.evidence.panel.names != (POOLED,))


def lead_over_best(fit: "Fit", tally: ProviderTally) -> tuple[str, Estimate] | None:
    """Return the best provider, and the combination's lead on the items that it answers."""
    if not (is_rival := _rivals(fit, tally)).any():
        return None
    best = int(np.argmax(np.where(is_rival, ratio(tally.hits, tally.trials).round(7), -1)))
    checks, votes, weighting = tally.of_provider(best)
    gains = (checks.labels == checks.truth).astype(float) - (votes == checks.truth)
    known_lead = mean_difference(gains, weighting, quantile(fit.data.level))
    lead = with_unknown(known_lead, tally.unknown, least=-1)
    assert lead is not None
    return fit.data.panel.names[best], lead


def provider_ahead(fit: "Fit") -> str | None:
    """Return the best provider, if it measurably beats the combination where it answers."""
    found = lead_over_best(fit, fit.tally)
    return found[0] if found and found[1].high < 0 else None


def labels_by_class(tally: ProviderTally) -> Ints:
    """Return (M, K): how many labelled items of each class each provider answered."""
    (n_providers, n_classes), votes = tally.n_true.shape, tally.votes
    cells = votes.providers * n_classes + tally.checks.truth[votes.items]
    return np.bincount(cells, minlength=n_providers * n_classes).reshape(n_providers, n_classes)


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
