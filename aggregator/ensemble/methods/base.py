"""What a combining method is. By itself, this class averages the answers."""

from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints, top_class
from aggregator.ensemble.class_shares import with_biases
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.grades import with_median_on_top, with_on_top
from aggregator.ensemble.model import Model, Parameters
from aggregator.ensemble.near_copies import group_weights_of
from aggregator.ensemble.prediction import Prediction
from aggregator.ensemble.supervised.rare_classes import keeping_classes

_CLEARLY_NEGATIVE = -0.05
_CERTAIN = 1 - 1e-6


@dataclass
class Method:
    name: str
    position: int = 100
    """Its place wherever the methods are listed."""
    learns: bool = False
    """Whether the method learns: it then needs the counts, and true labels correct it."""
    needs_items: bool = False
    """Whether it also needs `FitData.sample`, which makes a refit much slower."""
    coding: str | None = None
    """Names its `codes`, if it needs counts of those as well as of the votes."""
    ordinal: bool = False
    """The classes are in order, so the label is the median of the probabilities."""

    def fit(self, data: FitData) -> Model:
        """Learn without true labels. Whatever is put in the model's `parameters` is saved."""
        return Model.of_weights(group_weights_of(data.families))

    def scores(self, answers: Answers, weights: Floats, covers: Bools) -> Floats:
        """Turn answers, (M,) weights and (M, K) coverage into (N, K) class scores."""
        return answers.weighted_sum(weights, covers)

    def adjust(self, parameters: Parameters, answers: Answers, probabilities: Floats) -> Floats:
        """Improve on the normalised scores. It is called only if `fit` gave parameters."""
        return probabilities

    def codes(self, answers: Answers, splits: Bools) -> Floats:
        """Return (N, M, questions) numbers from 0 to 1."""
        return answers.dense()

    def questions(self, covers: Bools, splits: Bools) -> Bools:
        """Return (M, questions): which of them each provider can answer either way."""
        return covers

    def label(self, probabilities: Floats, keepers: Ints | None = None) -> Prediction:
        """Give each item its likeliest class, or with `ordinal` its median.

        A tie goes to the first class. `keepers` has the rare class that keeps each item, or `GAP`.
        """
        labels = top_class(self.with_label_on_top(probabilities)).argmax(axis=-1)
        if keepers is not None:
            labels = np.where(keepers == GAP, labels, keepers)
        return Prediction.of(probabilities, labels)

    def with_label_on_top(self, probabilities: Floats, labels: Ints | None = None) -> Floats:
        """Return an array whose argmax is the label, and whose max is the label's confidence.

        Give the `labels` if a rare class may have kept rows. The rows may no longer sum to 1, so
        take scores before this, and call it once.
        """
        if self.ordinal:
            return with_median_on_top(probabilities)
        if labels is None:
            return probabilities
        # Classes that tie for the top stay tied.
        is_likeliest = top_class(probabilities)[np.arange(len(labels)), labels]
        if is_likeliest.all():
            return probabilities
        return np.where(is_likeliest[:, None], probabilities, with_on_top(probabilities, labels))

    def predict_on_top(self, model: Model, answers: Answers, covers: Bools) -> Floats:
        """Predict, and return the result of `with_label_on_top`."""
        probabilities, labels, _ = self.predict(model, answers, covers)
        return self.with_label_on_top(probabilities, labels)

    def predict(self, model: Model, answers: Answers, covers: Bools) -> Prediction:
        signed = self.scores(answers, model.base_weights, covers)
        if model.takes_votes:
            signed += 20 * answers.hardened().weighted_sum(model.base_weights, covers)
        scores = np.maximum(signed, 0)  # A weight may be negative, and so may a score.
        totals = scores.sum(axis=1)
        unusable: Bools = totals == 0
        if answers.n_classes == 2 and model.base_weights.min(initial=0) < _CLEARLY_NEGATIVE:
            # To be against one of two classes is to be for the other. Clipping would hide doubt.
            scores = np.maximum(
                signed - (answers.answered @ np.minimum(model.base_weights, 0))[:, None], 0
            )
            totals = scores.sum(axis=1)
        if unusable.any():
            scores[unusable] = answers.weighted_sum(np.ones(len(covers)), covers)[unusable]
            scores[~scores.any(axis=1)] = 1
            totals = scores.sum(axis=1)
        first = np.divide(scores, totals[:, None], out=scores)
        probabilities, keepers = first, None
        if model.has_later_stages:
            probabilities, keepers = self._later_stages(model, answers, first)
            probabilities[unusable] = first[unusable]
            if keepers is not None:
                keepers[unusable] = GAP
        _doubt_lone_labels(answers, probabilities, self.ordinal)
        return Prediction(probabilities, self.label(probabilities, keepers).labels, unusable)

    def _later_stages(
        self, model: Model, answers: Answers, first: Floats
    ) -> tuple[Floats, Ints | None]:
        """Return the probabilities, and the rare class that keeps each item, if any does."""
        known = answers if model.columns is None else answers.of_providers(model.columns)
        probabilities, order, keepers = first, model.class_order, None
        if order is not None:
            known, probabilities = (
                Answers.of_probabilities(known.dense()[..., order]),
                first[:, order],
            )
        if model.parameters:
            probabilities = self.adjust(model.parameters, known, probabilities)
        if model.neighbours is not None:
            probabilities = model.neighbours.apply(known, probabilities, self.with_label_on_top)
        if model.class_biases is not None:
            probabilities = with_biases(probabilities, model.class_biases)
        if model.correction is not None:
            if model.correction.cuts is not None:
                keepers = keeping_classes(probabilities, model.correction.cuts)
            probabilities = model.correction.apply(known, probabilities)
        if order is None:
            return probabilities, keepers
        if keepers is not None:
            keepers = np.where(keepers == GAP, GAP, order[keepers])
        return probabilities[:, np.argsort(order)], keepers


def _doubt_lone_labels(answers: Answers, probabilities: Floats, ordinal: bool) -> None:
    """One bare label can't make a class certain, unless true labels have said how likely it is."""
    if not len(probabilities) or probabilities.max() < _CERTAIN:
        return
    rows = np.flatnonzero(probabilities.max(axis=1) >= _CERTAIN)
    if answers.probabilities is None:
        n_given = np.count_nonzero(answers.votes[rows] != GAP, axis=1)
    else:
        n_given = np.count_nonzero(answers.probabilities[rows], axis=(1, 2))
    if not len(lone := rows[n_given == 1]):
        return
    certain = probabilities[lone]
    if not ordinal:
        probabilities[lone] = with_doubt(certain)
        return
    # The doubt goes to the next grades, or it would pull every score toward the middle.
    near = np.eye(answers.n_classes, k=1) + np.eye(answers.n_classes, k=-1)
    probabilities[lone] = 0.75 * certain + 0.25 * certain @ (near / near.sum(axis=1)[:, None])


def with_doubt(probabilities: Floats, share: float = 0.5) -> Floats:
    """Spread a share evenly over the classes. A half lies between a guess and a certainty."""
    doubted: Floats = (1 - share) * probabilities + share / probabilities.shape[1]
    return doubted
