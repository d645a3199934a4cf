"""Rank the providers by the random true labels, and by their agreement where those are few."""

from typing import TYPE_CHECKING

import numpy as np

from aggregator._results import ProviderScore, Scorecard
from aggregator.ensemble.answers import GAP, Floats
from aggregator.ensemble.class_scores import class_scores
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.agreement import FEWEST_ANSWERS, among_providers, among_workers, ratio
from aggregator.fit.intervals import quantile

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
    # The audit names the best provider by the labels alone, so a measurement comes first here too.
    measured = ratio(tally.hits, tally.trials, FEWEST_LABELS)
    accuracies = np.where(np.isnan(measured), np.clip(estimates - excess, low, high), measured)
    ranks = 1 + np.sort(-accuracies).searchsorted(-accuracies - 1e-12)

    # Labels measure. Agreement only estimates, but it has many more items to go on.
    is_measured = (tally.trials >= FEWEST_LABELS * len(classes)) | bool(agreement.cannot_tell)
    by_labels = np.stack([tally.n_right, tally.n_named, tally.n_true], axis=1)
    class_counts = np.where(is_measured[:, None, None], by_labels, agreement.class_counts)

    def score(j: int) -> ProviderScore:
        n_right, n_named, n_true = class_counts[j]
        for_classes = class_scores(n_right, n_named, n_true, classes, FEWEST_OF_A_CLASS)
        return ProviderScore(
            name=names[j],
            rank=None if np.isnan(accuracies[j]) else int(ranks[j]),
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
        providers={names[j]: score(j) for j in np.argsort(-accuracies, kind="stable").tolist()},
        cannot_tell=agreement.cannot_tell if np.isnan(accuracies).all() else None,
        warnings=agreement.warnings,
        near_copies=[
            [names[j] for j in np.flatnonzero(groups == group).tolist()]
            for group in np.flatnonzero(np.bincount(groups) > 1)
        ],
        items=data.history.n_items if data.history else int(data.is_learnt.sum()),
        labels=int(np.sum((data.labels.classes != GAP) & ~data.is_local)),
    )


def known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
