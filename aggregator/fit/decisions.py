"""The one rule for an item's label, its confidence and its score, and whether it needs review."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from aggregator.ensemble.acceptance import ALWAYS_REVIEW, least_confidence
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.missing_weight import lacks_weight
from aggregator.ensemble.model import Model
from aggregator.ensemble.prediction import Prediction


@dataclass(frozen=True)
class Decisions:
    """Each array has an entry for each of some items."""

    probabilities: Floats
    labels: Ints
    """A class, or `GAP` if the item has too few answers."""
    confidence: Floats
    threshold: Floats
    """The item needs review if its confidence is below this."""
    is_averaged: Bools
    """No provider that answered has a usable weight."""

    @classmethod
    def empty(cls, n_items: int, n_classes: int) -> Self:
        return cls(
            probabilities=np.empty((n_items, n_classes)),
            labels=np.empty(n_items, np.int64),
            confidence=np.empty(n_items),
            threshold=np.empty(n_items),
            is_averaged=np.empty(n_items, bool),
        )

    def fill(self, rows: Ints, part: "Decisions") -> None:
        for each in fields(self):
            getattr(self, each.name)[rows] = getattr(part, each.name)

    @property
    def needs_review(self) -> Bools:
        return self.confidence < self.threshold

    def scores(self, grades: Floats) -> Floats:
        """Return each item's expected grade, or NaN if it has no label."""
        return np.where(self.labels == GAP, np.nan, self.probabilities @ grades)


@dataclass(frozen=True)
class Rule:
    """A fitted model, with all else that it takes to decide. Files and streams both use it."""

    method: Method
    model: Model
    covers: Bools
    counts: PairCounts
    review_below: float | None

    def for_a_thread(self) -> Self:
        """Return a copy whose `predict` is safe while a stream goes on changing."""
        return replace(self, covers=self.covers.copy())

    def predict(self, answers: Answers) -> Prediction:
        return self.method.predict(self.model, answers, self.covers)

    def predict_on_top(self, answers: Answers) -> Floats:
        """Return an array whose argmax is the label, and whose max is the label's confidence."""
        return self.method.predict_on_top(self.model, answers, self.covers)

    def lacks_weight(
        self, answers: Answers, has_failed: Bools | None = None, is_by_choice: Bools | bool = False
    ) -> Bools:
        return lacks_weight(
            self.model.weights, self.counts, answers.answered, has_failed, is_by_choice
        )

    def decide_new(
        self, answers: Answers, lacks_weight: Bools | None, has_no_label: Bools | None = None
    ) -> Decisions:
        """Decide items that were not among those that the model was measured on."""
        threshold = self.thresholds(answers, lacks_weight, are_new=True)
        return self.conclude(self.predict(answers), threshold, has_no_label)

    def thresholds(self, answers: Answers, lacks_weight: Bools | None, *, are_new: bool) -> Floats:
        """Return the confidence below which each item needs review."""
        least = least_confidence(self.model.acceptance, self.review_below)
        threshold = np.full(answers.n_items, least)
        if lacks_weight is not None:
            threshold[lacks_weight] = ALWAYS_REVIEW
        if are_new and self.model.acceptance is not None:
            threshold[self.model.is_unmeasured(answers)] = ALWAYS_REVIEW
        return threshold

    def conclude(
        self, prediction: Prediction, threshold: Floats, has_no_label: Bools | None = None
    ) -> Decisions:
        probabilities, labels, is_averaged = prediction
        confidence = prediction.confidence
        if has_no_label is not None:
            labels[has_no_label], confidence[has_no_label] = GAP, 0
            threshold[has_no_label], is_averaged[has_no_label] = ALWAYS_REVIEW, False
        return Decisions(probabilities, labels, confidence, threshold, is_averaged)
