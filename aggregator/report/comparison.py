"""Score the providers, and what each method would give if no true label taught it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aggregator._display import OPTIONAL
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints, top_class
from aggregator.ensemble.class_scores import ByClass, class_scores
from aggregator.ensemble.grades import grades_of, rank_correlation, with_median_on_top
from aggregator.ensemble.sparse import as_sparse
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.agreement import ratio
from aggregator.fit.dataset import Dataset, Labels
from aggregator.fit.fit import Fit, fit
from aggregator.fit.intervals import Weighting, around, quantile
from aggregator.fit.measures import ProviderTally, votes_in
from aggregator.fit.scorecard import known

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Scores:
    """Fractions of the items that were labelled at random; None when there are none."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    calibration_error: float | None = None
    mean_absolute_error: float | None = field(default=None, metadata=OPTIONAL)
    """If the classes are in order: the label's mean error, in grades."""
    rank_correlation: float | None = field(default=None, metadata=OPTIONAL)
    """If the classes are in order: Spearman's correlation of the expected and true grades."""


@dataclass(frozen=True, kw_only=True)
class _ClassScores:
    precision: ByClass
    recall: ByClass
    f1: ByClass


@dataclass(frozen=True, kw_only=True)
class MethodReport(_ClassScores, Scores):
    accuracy_interval: tuple[float, float] | None
    agreement: float | None
    """The mean of `agreement_with_providers`."""
    agreement_with_providers: dict[str, float | None]
    agreement_with_methods: dict[str, float | None]
    weights: dict[str, float]
    fallback: str | None


@dataclass(frozen=True, kw_only=True)
class ProviderReport(_ClassScores):
    answered: float
    """The share of items that it answered. Its accuracy is over those."""
    accuracy: float | None
    balanced_accuracy: float | None
    mean_absolute_error: float | None = field(default=None, metadata=OPTIONAL)
    rank_correlation: float | None = field(default=None, metadata=OPTIONAL)


def compare_methods(
    fitted: Fit, methods: Iterable[str], most_items: int | None = None
) -> dict[str, MethodReport]:
    """Run the methods with the fit's other settings. A longer dataset is cut to `most_items`."""
    data, (truth, weights) = fitted.data, random_truth(fitted)
    level = data.level
    data = replace(data, labels=Labels.of(np.full(len(truth), GAP)), predictions=None)
    if most_items is not None and data.is_own.sum() > most_items:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(data.is_own))
        labelled_first = shuffled[np.argsort(truth[shuffled] == GAP, kind="stable")]
        rows = np.sort(labelled_first[:most_items])
        data, truth, weights = _of_rows(data, rows), truth[rows], weights[rows]
    grades = grades_of(data.classes) if fitted.method.ordinal else None
    is_scored = data.is_own & ~data.is_local
    labels, outcomes = {}, {}
    for name in methods:
        other = fit(data, fitted.settings.changed(method=name, max_error=None))
        labels[name] = np.where(is_scored, other.labels, GAP)
        scores = score(other.probabilities, truth, grades, weights)
        outcomes[name] = scores, other.weights, other.fallback
        del other  # Its probabilities are let go before the next are made.
    with_providers = _agreement_with_providers(data, labels)

    def report(name: str) -> MethodReport:
        scores, of_providers, fallback = outcomes[name]
        shares = [share for share in with_providers[name].values() if share is not None]
        return MethodReport(
            **vars(scores),
            accuracy_interval=_interval(scores.accuracy, weights[truth != GAP], level),
            **_by_class(labels[name], truth, weights, data.classes),
            agreement=sum(shares) / len(shares) if shares else None,
            agreement_with_providers=with_providers[name],
            agreement_with_methods={
                other: _agreement(labels[name], labels[other]) for other in labels if other != name
            },
            weights=dict(zip(data.panel.names, of_providers.tolist(), strict=True)),
            fallback=fallback,
        )

    return {name: report(name) for name in labels}


def score_providers(
    fitted: Fit, tally: ProviderTally, n_answers: Ints
) -> dict[str, ProviderReport]:
    data, reports = fitted.data, {}
    grades, votes = grades_of(data.classes), tally.votes
    if fitted.method.ordinal:
        answers = as_sparse(data.answers, tally.checks.rows)
        expected = answers.given @ grades if answers.has_probabilities else grades[answers.given]
    for j, name in enumerate(data.panel.names):
        n_right, n_true, by_order = tally.n_right[j], tally.n_true[j], {}
        if fitted.method.ordinal and n_true.any():
            checks, given, weighting = tally.of_provider(j)
            own = expected[votes.providers == j]
            by_order = _by_order(grades[given], own, grades[checks.truth], weighting.counts)
        by_class: dict[str, Any] = class_scores(n_right, tally.n_named[j], n_true, data.classes)
        reports[name] = ProviderReport(
            answered=float(n_answers[j] / max(data.is_own.sum(), 1)),
            accuracy=float(n_right.sum() / n_true.sum()) if n_true.any() else None,
            balanced_accuracy=float(np.nanmean(ratio(n_right, n_true))) if n_true.any() else None,
            **by_order,
            **by_class,
        )
    return reports


def random_truth(fitted: Fit) -> tuple[Ints, Floats]:
    """Return, for each row, the label that scores a method and how many rows it stands for."""
    data, checks = fitted.data, fitted.checks_with_past
    checks = checks.of(checks.is_labelled & (checks.weights > 0) & ~data.is_local[checks.rows])
    # The audit leaves out an item that nobody answered, but a method earns a guess for it.
    is_guess = ~fitted.evidence.is_answered & ~data.is_local & data.is_own & data.labels.is_random
    truth, weights = np.where(is_guess, data.labels.classes, GAP), data.labels.weights * is_guess
    truth[checks.rows], weights[checks.rows] = checks.truth, checks.item_weights
    return truth, weights


def _interval(accuracy: float | None, weights: Floats, level: float) -> tuple[float, float] | None:
    if accuracy is None:
        return None
    step = Weighting.of_sample(weights).step
    found = around(accuracy, accuracy * (1 - accuracy) * step, step, quantile(level))
    return found.low, found.high


def _of_rows(data: Dataset, rows: Ints) -> Dataset:
    return Dataset.of(
        AnswerTable(data.answers.cells(rows), len(data.classes)),
        data.classes,
        data.panel,
        is_selective=~data.is_learnt[rows],
        is_crowd=data.is_crowd,
    )


def _agreement_with_providers(
    data: Dataset, labels: dict[str, Ints]
) -> dict[str, dict[str, float | None]]:
    """Return, for each method and provider, the share of equal labels where both gave one."""
    names = data.panel.names
    counts = {method: np.zeros((2, len(names))) for method in labels}
    for rows in data.answers.split(np.flatnonzero(data.is_own)):
        votes = votes_in(data, rows)
        for method, (n_same, n_both) in counts.items():
            ours = labels[method][rows][votes.items]
            n_same += np.bincount(votes.providers, ours == votes.given, len(names))
            n_both += np.bincount(votes.providers, ours != GAP, len(names))
    return {
        method: dict(zip(names, map(known, ratio(*each)), strict=True))
        for method, each in counts.items()
    }


def score(
    probabilities: Floats,
    truth: Ints | None,
    grades: Floats | None = None,
    weights: Floats | None = None,
) -> Scores:
    """Score (N, K) probabilities. A true class in a t-way tie for the top earns 1/t.

    With `grades`, the classes are in order, and the label is the median.
    """
    if truth is None or not (is_known := truth != GAP).any():
        return Scores()
    on_top = probabilities if grades is None else with_median_on_top(probabilities)
    is_top: Bools = top_class(on_top)[is_known]
    classes = truth[is_known]
    weights = np.ones(len(classes)) if weights is None else weights[is_known]
    credit = is_top[np.arange(len(classes)), classes] / is_top.sum(axis=1)
    confidence = on_top.max(axis=1)[is_known]
    by_order = {}
    if grades is not None:
        given = grades[is_top.argmax(axis=1)]
        by_order = _by_order(given, probabilities[is_known] @ grades, grades[classes], weights)
    return Scores(
        float(np.average(credit, weights=weights)),
        _balanced(credit, classes, weights),
        _calibration_error(confidence, credit, weights),
        **by_order,
    )


def _by_order(given: Floats, expected: Floats, truth: Floats, weights: Floats) -> dict[str, Any]:
    return {
        "mean_absolute_error": float(np.average(np.abs(given - truth), weights=weights)),
        "rank_correlation": rank_correlation(expected, truth, weights),
    }


def _balanced(credit: Floats, truth: Ints, weights: Floats) -> float:
    """The mean recall of the classes that occur."""
    counts = np.bincount(truth, weights)
    return float(np.mean(np.bincount(truth, weights * credit)[counts > 0] / counts[counts > 0]))


def _calibration_error(confidence: Floats, credit: Floats, weights: Floats) -> float:
    """Top-label ECE: the gap between confidence and accuracy in each bin, weighted by its size."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights * (confidence - credit))).sum() / weights.sum())


def _by_class(labels: Ints, truth: Ints, weights: Floats, classes: Sequence[str]) -> dict[str, Any]:
    has_both = (labels != GAP) & (truth != GAP)
    counted = (truth, has_both & (labels == truth)), (labels, has_both), (truth, has_both)
    n_right, n_named, n_true = (
        np.bincount(each[rows], weights[rows], len(classes)) for each, rows in counted
    )
    return class_scores(n_right, n_named, n_true, classes)


def _agreement(ours: Ints, theirs: Ints) -> float | None:
    both = (ours != GAP) & (theirs != GAP)
    return float(np.mean((ours == theirs)[both])) if both.any() else None
