"""Compare methods and providers on recorded answers. Only the scoring sees the truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aggregator._display import OPTIONAL
from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints, top_class
from aggregator.ensemble.class_scores import ByClass, class_scores
from aggregator.ensemble.grades import grades_of, rank_correlation, topped_by_median
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.fit.arrays import Fit, combine
from aggregator.storage.recording import UNKNOWN, Recording

CALIBRATION_BINS = 15
MOST_CELLS = 100_000_000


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


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    items: int
    labelled: int
    labelled_at_random: int
    unanswered: int
    local: int | None = field(default=None, metadata=OPTIONAL)
    """The items that the local model answered. They score no method and no provider."""
    providers: tuple[str, ...]
    classes: tuple[str, ...]
    methods: dict[str, MethodReport]
    by_provider: dict[str, ProviderReport]


def evaluate_recording(recording: Recording, methods: Iterable[str] | None = None) -> Evaluation:
    """Run `methods`, or all of them, on the recorded answers."""
    names = list(dict.fromkeys(METHODS if methods is None else methods))
    for name in names:
        find_method(name)
    _check_workable(recording)
    labels, outcomes, truth = {}, {}, random_truth(recording)
    grades = grades_in(recording)
    for name in names:  # Each fit's probabilities are let go before the next is made.
        fit = fit_recording(recording, name)
        labels[name] = fit.labels
        outcomes[name] = score(fit.probabilities, truth, grades), fit.weights, fit.fallback
        del fit
    votes = dict(zip(recording.providers, recording.votes.T, strict=True))

    def report(name: str) -> MethodReport:
        scores, weights, fallback = outcomes[name]
        with_providers = {key: _agreement(labels[name], theirs) for key, theirs in votes.items()}
        return MethodReport(
            **vars(scores),
            **_by_class(labels[name], truth, recording.classes),
            agreement=_mean([share for share in with_providers.values() if share is not None]),
            agreement_with_providers=with_providers,
            agreement_with_methods={
                other: _agreement(labels[name], labels[other]) for other in names if other != name
            },
            weights=dict(zip(recording.providers, weights.tolist(), strict=True)),
            fallback=fallback,
        )

    return Evaluation(
        items=len(recording.votes),
        labelled=0
        if recording.truth is None
        else int(np.sum(recording.truth[~recording.is_local] != UNKNOWN)),
        labelled_at_random=0 if truth is None else int(np.sum(truth != UNKNOWN)),
        unanswered=count_unanswered(recording),
        local=int(recording.is_local.sum()) or None,
        providers=recording.providers,
        classes=recording.classes,
        methods={name: report(name) for name in names},
        by_provider={
            name: _judge(recording, j, truth) for j, name in enumerate(recording.providers)
        },
    )


def count_unanswered(recording: Recording) -> int:
    return int(np.sum((recording.votes == GAP).all(axis=1) & ~recording.is_local))


def random_truth(recording: Recording) -> Ints | None:
    """Return the labels that may measure. Items picked for being doubtful are no fair sample."""
    if recording.truth is None:
        return None
    is_random = True if recording.chosen_at_random is None else recording.chosen_at_random
    truth = np.where(is_random & ~recording.is_local, recording.truth, UNKNOWN)
    return truth if (truth != UNKNOWN).any() else None


def grades_in(recording: Recording) -> Floats | None:
    return grades_of(recording.classes) if recording.ordinal else None


def fit_recording(recording: Recording, method: str) -> Fit:
    return combine(
        recording.answers,
        method,
        n_classes=len(recording.classes),
        covers=recording.covers,
        families=recording.families,
        learn_from=recording.learn_from,
        ordinal=recording.ordinal,
    )


def score(probabilities: Floats, truth: Ints | None, grades: Floats | None = None) -> Scores:
    """Score (N, K) probabilities. A true class in a t-way tie for the top earns 1/t.

    With `grades`, the classes are in order, and the label is the median.
    """
    if truth is None or not (known := truth != UNKNOWN).any():
        return Scores()
    topped = probabilities if grades is None else topped_by_median(probabilities)
    is_top: Bools = top_class(topped)[known]
    classes = truth[known]
    credit = is_top[np.arange(len(classes)), classes] / is_top.sum(axis=1)
    confidence = topped.max(axis=1)[known]
    by_order = {}
    if grades is not None:
        given = grades[is_top.argmax(axis=1)]
        by_order = _by_order(given, probabilities[known] @ grades, grades[classes])
    return Scores(
        float(credit.mean()),
        _balanced(credit, classes),
        _calibration_error(confidence, credit),
        **by_order,
    )


def _by_order(given: Floats, expected: Floats, truth: Floats) -> dict[str, Any]:
    return {
        "mean_absolute_error": float(np.abs(given - truth).mean()),
        "rank_correlation": rank_correlation(expected, truth),
    }


def _balanced(credit: Floats, truth: Ints) -> float:
    """The mean recall of the classes that occur."""
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, credit)[counts > 0] / counts[counts > 0]))


def _calibration_error(confidence: Floats, credit: Floats) -> float:
    """Top-label ECE: the gap between confidence and accuracy in each bin, weighted by its size."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - credit)).sum() / len(credit))


def _by_class(labels: Ints, truth: Ints | None, classes: Sequence[str]) -> dict[str, Any]:
    truth = np.full(len(labels), UNKNOWN) if truth is None else truth
    known = (labels != GAP) & (truth != UNKNOWN)
    counted = truth[known & (labels == truth)], labels[known], truth[known]
    hits, n_named, n_true = (
        np.bincount(x, minlength=len(classes)).astype(np.float64) for x in counted
    )
    return class_scores(hits, n_named, n_true, classes)


def _judge(recording: Recording, provider: int, truth: Ints | None) -> ProviderReport:
    votes, by_order = recording.votes[:, provider].astype(np.int64), {}
    answered = votes != GAP
    accuracy = balanced = None
    if truth is not None and (judged := answered & (truth != UNKNOWN)).any():
        credit = (votes == truth)[judged].astype(np.float64)
        accuracy, balanced = float(credit.mean()), _balanced(credit, truth[judged])
        if (grades := grades_in(recording)) is not None:
            given = expected = grades[votes[judged]]
            if recording.probabilities is not None:
                rows = recording.probabilities[judged, provider]
                expected = rows @ grades / rows.sum(axis=1)
            by_order = _by_order(given, expected, grades[truth[judged]])
    return ProviderReport(
        answered=float(answered.mean()),
        accuracy=accuracy,
        balanced_accuracy=balanced,
        **by_order,
        **_by_class(votes, truth, recording.classes),
    )


def _agreement(ours: Ints, theirs: Ints) -> float | None:
    both = (ours != GAP) & (theirs != GAP)
    return float(np.mean((ours == theirs)[both])) if both.any() else None


def _mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None


def _check_workable(recording: Recording) -> None:
    """A small file of votes can still name enough classes or providers to exhaust memory."""
    if not (recording.votes != GAP).any():
        raise InputError("the recording holds no answers yet, so there is nothing to evaluate")
    (n, m), k = recording.votes.shape, len(recording.classes)
    if k * max(n, m * m, m * k) > MOST_CELLS:
        raise InputError(
            f"{n} items, {m} providers and {k} classes are too many to evaluate at once; "
            "see the limits in docs/reference/formats.md"
        )
