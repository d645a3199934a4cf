"""Train a local model, and have it judge items. Nothing here does I/O."""

from dataclasses import dataclass, replace

import numpy as np

from aggregator.config.learning import method_for
from aggregator.config.task import Task
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.local.regression import Features, Projection, fit_ridge
from aggregator.local.threshold import UNSURE, Threshold, find_threshold

FEWEST_EXAMPLES, MOST_EXAMPLES, MOST_LABELLED = 500, 4000, 1000
CANNOT_LEARN = (
    "the local model answers nothing, since it can't yet tell the classes apart as the providers "
    "do; more items, a better `encoder` or a higher `change_rate` may help"
)
_TRUE_LABEL_IMPORTANCE, _FLOOR = 3.0, 0.002


@dataclass(frozen=True)
class Examples:
    """The arrays of classes hold each question's in turn."""

    features: Features
    combined: Floats
    """What the providers' answers came to, or zeros where they were not asked."""
    truth: Floats
    """One for a true class, and zeros for a question that has no true label."""
    is_traffic: Bools
    """These items together are a fair sample of all that come."""


@dataclass(frozen=True)
class Guesses:
    probabilities: Floats
    """(items, classes of every question)"""
    labels: Ints
    """(items, questions), as are the margins."""
    margins: Floats
    is_novel: Bools

    def of_item(self, row: int) -> "Guesses":
        return Guesses(*(part[row : row + 1] for part in vars(self).values()))


@dataclass(frozen=True)
class LocalModel:
    task: Task
    projection: Projection
    weights: Features
    thresholds: tuple[Threshold, ...] = ()
    """One for each question. Without them, it is never sure."""

    @property
    def can_answer(self) -> bool:
        return max((each.least_margin for each in self.thresholds), default=UNSURE) < UNSURE

    def guess(self, features: Features) -> Guesses:
        inputs, is_novel = self.projection.apply(features)
        return _guesses(self.task, (inputs @ self.weights).astype(np.float64), is_novel)

    def is_sure(self, guesses: Guesses) -> Bools:
        least = [each.least_margin for each in self.thresholds] or UNSURE
        is_sure: Bools = (guesses.margins >= least).all(axis=1) & ~guesses.is_novel
        for labels, threshold in zip(guesses.labels.T, self.thresholds, strict=False):
            is_sure &= ~threshold.is_held_back[labels]
        return is_sure


def train(
    task: Task, examples: Examples, allowed: float, earlier: LocalModel | None = None
) -> tuple[LocalModel, Guesses]:
    """Also return a guess at each example, made without that example.

    An `earlier` model, which has seen none of these, is kept for as long as it answers more.
    """
    has_truth = np.hstack(
        [
            np.repeat(examples.truth[:, s].any(1, keepdims=True), s.stop - s.start, 1)
            for s in task.spans.values()
        ]
    )
    targets = np.where(has_truth, examples.truth, examples.combined)
    teaches = _has_every_question(task, targets)
    projection = Projection.fit(examples.features[examples.is_traffic])
    inputs, is_novel = projection.apply(examples.features)
    importance = np.where(has_truth[teaches].any(axis=1), _TRUE_LABEL_IMPORTANCE, 1.0)
    weights, left_out = fit_ridge(inputs[teaches], targets[teaches], importance)
    scores = (inputs @ weights).astype(np.float64)
    scores[teaches] = left_out
    rivals = [(LocalModel(task, projection, weights), _guesses(task, scores, is_novel))]
    if earlier is not None and len(earlier.projection.mean) == examples.features.shape[1]:
        rivals.append((earlier, earlier.guess(examples.features)))
    rivals = [(_calibrated(model, each, examples, allowed), each) for model, each in rivals]
    return max(rivals, key=lambda rival: rival[0].is_sure(rival[1])[examples.is_traffic].mean())


def providers_labels(task: Task, examples: Examples) -> tuple[Bools, Ints]:
    """Mark the examples that the providers answered, and give their labels by question."""
    labels = [
        method_for(question.learning).topped(examples.combined[:, span]).argmax(axis=1)
        for question, span in zip(task.questions, task.spans.values(), strict=True)
    ]
    return _has_every_question(task, examples.combined), np.column_stack(labels)


def _calibrated(
    model: LocalModel, guesses: Guesses, examples: Examples, allowed: float
) -> LocalModel:
    thresholds, (is_asked, combined) = [], providers_labels(model.task, examples)
    for n, question in enumerate(model.task.questions):
        thresholds.append(
            find_threshold(
                guesses.margins[is_asked, n],
                guesses.labels[is_asked, n],
                combined[is_asked, n],
                guesses.margins[examples.is_traffic, n],
                len(question.classes),
                allowed,
            )
        )
    return replace(model, thresholds=tuple(thresholds))


def _has_every_question(task: Task, vectors: Floats) -> Bools:
    return np.asarray(np.all([vectors[:, s].any(axis=1) for s in task.spans.values()], axis=0))


def _guesses(task: Task, scores: Floats, is_novel: Bools) -> Guesses:
    rows, probabilities = np.arange(len(scores)), np.zeros_like(scores)
    labels = np.zeros((len(scores), len(task.questions)), np.int64)
    margins = np.zeros(labels.shape)
    for n, (question, span) in enumerate(zip(task.questions, task.spans.values(), strict=True)):
        own = np.maximum(scores[:, span], _FLOOR / len(question.classes))
        probabilities[:, span] = own = own / own.sum(axis=1, keepdims=True)
        labels[:, n] = best = method_for(question.learning).topped(own).argmax(axis=1)
        others = scores[:, span].copy()
        others[rows, best] = -np.inf
        margins[:, n] = scores[:, span][rows, best] - others.max(axis=1)
    return Guesses(probabilities, labels, margins, is_novel)
