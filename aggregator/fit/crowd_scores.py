"""Score each worker of a pooled crowd, without a table of pairs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aggregator._audit import Audit
from aggregator._results import ProviderScore, Scorecard
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.class_scores import class_scores
from aggregator.ensemble.crowd import fit_crowd
from aggregator.ensemble.methods import METHODS
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.fit.audit.intervals import proportion, quantile
from aggregator.fit.scorecard import FEWEST_ANSWERS, FEWEST_LABELS

_FEWEST_OF_A_CLASS = 5


def score_workers(
    answers: SparseAnswers,
    truth: Ints,
    is_random: Bools,
    *,
    names: Sequence[str],
    classes: Sequence[str],
    families: Ints,
    weights: Floats,
) -> Scorecard:
    """As with a full table, the estimates are the same whichever method decides the items."""
    beliefs = np.nan_to_num(fit_crowd(answers, METHODS["sml"], families).pool(answers))
    known, n_beside = np.flatnonzero(truth != GAP), np.bincount(answers.items)[answers.items] - 1
    beliefs[known] = truth[known, None] == np.arange(len(classes))
    # A lone answer can only agree with itself.
    is_judged = (n_beside > 0) | (truth[answers.items] != GAP)
    right, n_named, n_true = _class_counts(answers, beliefs, is_judged)
    n_judged = np.bincount(answers.providers[is_judged], minlength=len(names))
    accuracies = np.where(n_judged >= FEWEST_ANSWERS, right.sum(1) / n_judged.clip(1), np.nan)
    hits, trials = _measured(answers, truth, is_random)
    accuracies = np.where(trials >= FEWEST_LABELS, hits / trials.clip(1), accuracies)
    ranks = 1 + np.sort(-accuracies).searchsorted(-accuracies - 1e-12)
    n_answers = np.bincount(answers.providers, minlength=len(names))
    agreements, z = _agreements(answers, n_beside), quantile(0.9)

    def score(j: int) -> ProviderScore:
        by_class = class_scores(right[j], n_named[j], n_true[j], classes, _FEWEST_OF_A_CLASS)
        interval, is_known = proportion(hits[j], trials[j], z), not np.isnan(accuracies[j])
        return ProviderScore(
            name=names[j],
            rank=int(ranks[j]) if is_known else None,
            weight=float(weights[j]),
            estimated_accuracy=float(accuracies[j]) if is_known else None,
            estimated_accuracy_by_class=by_class["recall"] if is_known else dict.fromkeys(classes),
            precision=by_class["precision"],
            recall=by_class["recall"],
            f1=by_class["f1"],
            accuracy_interval=(interval.low, interval.high) if interval else None,
            agreement=None if np.isnan(agreements[j]) else float(agreements[j]),
            answers=int(n_answers[j]),
            availability=float(n_answers[j] / answers.n_items),
        )

    too_few = (
        "cannot tell which providers are best, "
        f"since no provider shares {FEWEST_ANSWERS} items with others"
    )
    groups = np.flatnonzero(np.bincount(families) > 1)
    return Scorecard(
        providers={names[j]: score(j) for j in np.argsort(-accuracies, kind="stable").tolist()},
        cannot_tell=too_few if np.isnan(accuracies).all() else None,
        warnings=[],
        near_copies=[[names[j] for j in np.flatnonzero(families == g).tolist()] for g in groups],
        items=answers.n_items,
        labels=len(known),
    )


def with_workers(
    audit: Audit, answers: SparseAnswers, truth: Ints, is_random: Bools, names: Sequence[str]
) -> Audit:
    """Put the workers in the place of the one provider that an audit of pooled answers sees.

    None is named the best, since each has too few labels of its own for a fair comparison.
    """
    audit = replace(
        audit, best_provider=None, lead=None, beats_best_provider=None, without={}, cheapest=None
    )
    if audit.cannot_tell:
        return audit
    counts, z = (
        zip(names, *_measured(answers, truth, is_random), strict=True),
        quantile(audit.level),
    )
    return replace(audit, provider_accuracy={name: proportion(h, n, z) for name, h, n in counts})


def _measured(answers: SparseAnswers, truth: Ints, is_random: Bools) -> tuple[Ints, Ints]:
    """Count each worker's right answers, and all its answers, on the random labels."""
    wanted = np.where(is_random, truth, GAP)[answers.items]
    hits = np.bincount(answers.providers[answers.votes == wanted], minlength=answers.n_providers)
    return hits, np.bincount(answers.providers[wanted != GAP], minlength=answers.n_providers)


def _class_counts(answers: SparseAnswers, beliefs: Floats, is_judged: Bools) -> Floats:
    """Return (3, M, K): hits, votes and true items."""
    m, k = answers.n_providers, answers.n_classes
    items, workers, votes = (
        x[is_judged] for x in (answers.items, answers.providers, answers.votes)
    )
    n_true = np.array([np.bincount(workers, column[items], m) for column in beliefs.T]).T
    items, workers, votes = (x[votes >= 0] for x in (items, workers, votes))
    hits = np.bincount(workers * k + votes, beliefs[items, votes], m * k)
    n_named = np.bincount(workers * k + votes, minlength=m * k)
    return np.array([hits.reshape(m, k), n_named.reshape(m, k), n_true], np.float64)


def _agreements(answers: SparseAnswers, n_beside: Ints) -> Floats:
    votes, m = answers.votes, answers.n_providers
    cells = np.where(votes >= 0, answers.items * answers.n_classes + votes, -1)
    _, kinds, counts = np.unique(cells, return_inverse=True, return_counts=True)
    same = np.bincount(answers.providers, (counts[kinds] - 1) * (votes >= 0), m)
    shared = np.bincount(answers.providers, n_beside, m)
    return np.where(shared > 0, same / np.maximum(shared, 1), np.nan)
