"""Train a local model, and have it judge items. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggregator.config.learning import method_for
from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.prediction import Prediction
from aggregator.local.regression import Features, Projection, fit_ridge
from aggregator.local.threshold import UNSURE, Threshold, find_threshold

_TRUE_LABEL_IMPORTANCE, _FLOOR = 3.0, 0.002


@dataclass(frozen=True)
class Examples:
    features: Features
    combined: Sequence[Prediction]
    """For each question, what the providers' answers came to.

    An item's probabilities are zeros if the providers were not asked.
    """
    true_classes: Sequence[Ints]
    """For each question, the true label's class, or `GAP`."""
    is_traffic: Bools
    """These items together are a fair sample of all that come."""

    @property
    def is_asked(self) -> Bools:
        """The providers answered every question about these items."""
        return _has_every_question([each.probabilities for each in self.combined])

    @property
    def labels(self) -> Ints:
        """Return the providers' labels, shaped (items, questions)."""
        return np.column_stack([each.labels for each in self.combined])

    def targets(self) -> list[Floats]:
        """Return what is to be learnt for each question. A true label overrules the providers."""
        targets = []
        for (combined, _, _), classes in zip(self.combined, self.true_classes, strict=True):
            is_true_class = classes[:, None] == np.arange(combined.shape[1])
            targets.append(np.where(classes[:, None] == GAP, combined, is_true_class))
        return targets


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

    def takes(self, features: Features) -> bool:
        """Say whether these features are as wide as those that it learnt from."""
        return bool(features.shape[-1] == len(self.projection.mean))

    def unchecked(self) -> "LocalModel":
        """Return the same model, but never sure."""
        return replace(self, thresholds=())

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
    targets = examples.targets()
    teaches = _has_every_question(targets)
    projection = Projection.fit(examples.features[examples.is_traffic])
    inputs, is_novel = projection.apply(examples.features)
    is_labelled = (np.array(examples.true_classes) != GAP).any(axis=0)
    importance = np.where(is_labelled, _TRUE_LABEL_IMPORTANCE, 1.0)
    weights, left_out = fit_ridge(inputs[teaches], np.hstack(targets)[teaches], importance[teaches])
    scores = (inputs @ weights).astype(np.float64)
    scores[teaches] = left_out
    rivals = [(LocalModel(task, projection, weights), _guesses(task, scores, is_novel))]
    if earlier is not None and earlier.takes(examples.features):
        rivals.append((earlier, earlier.guess(examples.features)))
    rivals = [(_calibrated(model, each, examples, allowed), each) for model, each in rivals]
    return max(rivals, key=lambda rival: rival[0].is_sure(rival[1])[examples.is_traffic].mean())


def labels_of(question: Question, probabilities: Floats) -> Ints:
    return np.asarray(method_for(question.learning).with_label_on_top(probabilities).argmax(axis=1))


def _calibrated(
    model: LocalModel, guesses: Guesses, examples: Examples, allowed: float
) -> LocalModel:
    is_asked, labels = examples.is_asked, examples.labels
    thresholds = tuple(
        find_threshold(
            guesses.margins[is_asked, n],
            guesses.labels[is_asked, n],
            labels[is_asked, n],
            guesses.margins[examples.is_traffic, n],
            len(question.classes),
            allowed,
        )
        for n, question in enumerate(model.task.questions)
    )
    return replace(model, thresholds=thresholds)


def _has_every_question(by_question: Sequence[Floats]) -> Bools:
    return np.asarray(np.all([each.any(axis=1) for each in by_question], axis=0))


def _guesses(task: Task, scores: Floats, is_novel: Bools) -> Guesses:
    rows, probabilities = np.arange(len(scores)), np.zeros_like(scores)
    labels = np.zeros((len(scores), len(task.questions)), np.int64)
    margins = np.zeros(labels.shape)
    for n, (question, span) in enumerate(zip(task.questions, task.spans.values(), strict=True)):
        own = np.maximum(scores[:, span], _FLOOR / len(question.classes))
        probabilities[:, span] = own / own.sum(axis=1, keepdims=True)
        labels[:, n] = best = labels_of(question, probabilities[:, span])
        others = scores[:, span].copy()
        others[rows, best] = -np.inf
        margins[:, n] = scores[:, span][rows, best] - others.max(axis=1)
    return Guesses(probabilities, labels, margins, is_novel)
