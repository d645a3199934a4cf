"""Fit a method, match the class shares, and then correct the result by the true labels."""

from dataclasses import replace

import numpy as np

from aggregator.ensemble import class_shares
from aggregator.ensemble.alignment import levels_of
from aggregator.ensemble.answers import Answers, Floats, Ints, top_class
from aggregator.ensemble.features.neighbours import fit_neighbours
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.labels import FEWEST_TO_LEARN, most_to_fit
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.model import Model
from aggregator.ensemble.near_copies import group_weights_of
from aggregator.ensemble.prediction import Prediction
from aggregator.ensemble.safety import NOISE_LEADS, is_mostly_noise
from aggregator.ensemble.supervised.correction import Correction, fit_correction
from aggregator.ensemble.supervised.rare_classes import fit_cuts, keeping_classes
from aggregator.ensemble.supervised.selection import (
    are_corrections,
    cannot_be_random,
    importance_of,
    stand_ins,
    were_picked_by_class,
)

_MOST_PRESUMED, _MANY_EQUALS = 2000, 10
# Among many classes, stand-ins for every kind of item would drown the true labels, and be slow.
_USUAL_STAND_INS, _MOST_STAND_IN_CELLS = 200, 1 << 19


def fit_model(method: Method, data: FitData) -> Model:
    model = fit_decisions(method, data)
    has_other_weights = model.correction or (model.parameters and not method.ordinal)
    return _weighted_by_skill(model, method, data) if has_other_weights else model


def fit_decisions(method: Method, data: FitData) -> Model:
    """Fit all that decides an item. The model has only the weights of its first stage."""
    model = method.fit(data)
    is_learning = method.learns and len(data.labelled.truth) >= FEWEST_TO_LEARN
    if is_learning and labels_are_not_random(method, model, data):
        none = np.zeros(len(data.labelled.truth))
        data = replace(data, labelled=replace(data.labelled, weights=none))
    if graph := data.graph:
        decided = method.predict(model, graph.references, data.covers).probabilities
        model = replace(model, neighbours=fit_neighbours(graph, decided, method.with_label_on_top))
    model = replace(model, class_biases=_class_biases(method, model, data))
    if is_learning:
        usual = method.predict(model, data.sample.answers, data.covers).probabilities
        if correction := _correction(method, model, data, usual):
            correction = _keeping_classes(correction, usual, data)
            model = replace(model, correction=correction, fallback=None)
    return model


def left_out(method: Method, model: Model, data: FitData) -> Prediction:
    """Predict each labelled item by a model that has not seen its label."""

    def label_free() -> Prediction:
        return method.predict(replace(model, correction=None), data.labelled.answers, data.covers)

    if (correction := model.correction) is None or (unseen := correction.left_out) is None:
        return label_free()
    if data.graph is None:  # Features tell items with the same answers apart.
        unseen = _shared_by_equals(unseen, data.labelled.answers)
    if correction.cuts is None:
        return method.label(unseen)
    return method.label(unseen, keeping_classes(label_free().probabilities, correction.cuts))


def _shared_by_equals(probabilities: Floats, answers: Answers) -> Floats:
    """Give many items that have the same answers the mean of their left-out probabilities.

    They all get one label in use. Leaving out each one's own label would break a near tie among
    them, always against the truth, while one label among so many moves their mean very little.
    """
    _, kinds, counts = np.unique(answers.votes, axis=0, return_inverse=True, return_counts=True)
    shared = probabilities.copy()
    for kind in np.flatnonzero(counts >= _MANY_EQUALS):
        rows = np.flatnonzero(kinds.ravel() == kind)
        cells = answers.of_items(rows).dense().reshape(len(rows), -1)
        _, equals, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
        for group in np.flatnonzero(sizes >= _MANY_EQUALS):
            own = rows[equals.ravel() == group]
            shared[own] = probabilities[own].mean(axis=0)
    return shared


def labels_are_not_random(method: Method, model: Model, data: FitData) -> bool:
    """Say whether the labels that were given as random are plainly a user's corrections."""
    said = data.labelled.of_items(data.labelled.is_random)
    if len(said.truth) < FEWEST_TO_LEARN or said.are_drawn:
        return False
    sample = data.sample.answers
    decided, usual = (method.predict_on_top(model, x, data.covers) for x in (said.answers, sample))
    return cannot_be_random(said, decided, sample, usual, ordinal=method.ordinal)


def _class_biases(method: Method, model: Model, data: FitData) -> Floats | None:
    if data.class_shares is None or len(data.sample.importance) < class_shares.FEWEST_ITEMS:
        return None
    # A stream that has shown one class so far is no fair sample of them all.
    if model.fallback == NOISE_LEADS and is_mostly_noise(data.counts):
        return None
    decided = method.predict(model, data.sample.answers, data.covers).probabilities
    weights = data.labelled.weights
    # These are the counts of a uniform sample that has as much evidence.
    counts = np.bincount(data.labelled.truth, weights, len(data.class_shares))
    counts = counts * weights.sum() / max(weights @ weights, 1e-300)
    return class_shares.fit_biases(
        decided, data.sample.importance, data.class_shares, counts, ordinal=method.ordinal
    )


def _correction(method: Method, model: Model, data: FitData, usual: Floats) -> Correction | None:
    labelled, is_random, sample = data.labelled, data.labelled.is_random, data.sample.answers
    free = method.predict(model, labelled.answers, data.covers).probabilities
    free_top, usual_top = method.with_label_on_top(free), method.with_label_on_top(usual)
    room = min(_MOST_STAND_IN_CELLS // data.covers.size, _MOST_PRESUMED)
    most = min(max(len(free), _USUAL_STAND_INS), room)

    def fit(
        importance: Floats,
        presumed: Ints,
        weights: Floats,
        decided: Floats,
        *,
        only_overrules: bool = False,
    ) -> Correction:
        """Learn from the labels, and from sampled items whose decisions are `presumed` right."""
        real = np.flatnonzero(importance)
        fitted = fit_correction(
            _joined(labelled.answers.of_items(real), sample.of_items(presumed)),
            np.concatenate(
                [labelled.truth[real], method.with_label_on_top(decided[presumed]).argmax(axis=1)]
            ),
            np.concatenate([free[real], usual[presumed]]),
            np.concatenate([importance[real], weights]),
            n_real=len(real),
            ordinal=method.ordinal,
            graph=data.graph,
            only_overrules=only_overrules,
        )
        if fitted.left_out is None:
            return fitted
        unseen = free.copy()
        unseen[real] = fitted.left_out
        return replace(fitted, left_out=unseen)

    if is_random.sum() >= FEWEST_TO_LEARN:
        first = fit(
            is_random.astype(float), *stand_ins(free_top[is_random], usual_top, most), usual
        )
        if is_random.all():
            return first
        importance = importance_of(
            labelled, method.with_label_on_top(first.apply(labelled.answers, free))
        )
        others = stand_ins(free_top[importance > 0], usual_top, most)
        return fit(importance, *others, first.apply(sample, usual))
    picked, decided = labelled.of_items(~is_random), free_top[~is_random]
    is_by_class = were_picked_by_class(picked.truth, decided, usual_top)
    if not (is_by_class or are_corrections(picked, decided, sample, usual_top)):
        return fit(np.ones(len(free)), *stand_ins(free_top, usual_top, most), usual)
    # Presume every other item right, so that a decision changes only where most were corrected.
    # The sample includes the corrected items, so half of its weight marks a majority.
    most = min(most_to_fit(*data.covers.shape), _MOST_PRESUMED)
    if not len(presumed := np.random.default_rng(0).permutation(len(usual))[:most]):
        return None
    weight = min(2 * len(presumed) / max(data.counts.items, 1), 2)
    # Corrections say nothing of how sure a decision should be.
    importance = np.full(len(free), weight)
    return fit(importance, presumed, np.ones(len(presumed)), usual, only_overrules=True)


def _keeping_classes(correction: Correction, usual: Floats, data: FitData) -> Correction:
    """`usual` holds the sampled items' probabilities before the correction."""
    if correction.left_out is None or data.ordinal or not len(usual):
        return correction
    corrected = correction.apply(data.sample.answers, usual)
    if (cuts := fit_cuts(corrected, usual, data.sample.importance)) is None:
        return correction
    return replace(correction, arrays={**correction.arrays, "cuts": cuts})


def _joined(first: Answers, second: Answers) -> Answers:
    dense = np.concatenate([first.dense(), second.dense()])
    if first.positions is None or second.positions is None:
        return Answers.of_probabilities(dense)
    return Answers.of_probabilities(dense, np.append(first.positions, second.positions))


def _weighted_by_skill(model: Model, method: Method, data: FitData) -> Model:
    """Later stages have no single weight for a provider, so show how it agrees with the result."""
    answers, importance = data.sample.answers, data.sample.importance
    if len(importance) < len(data.labelled.truth):
        answers, importance = data.labelled.answers, np.ones(len(data.labelled.truth))
    decided, labels, _ = method.predict(model, answers, data.covers)
    if method.ordinal:
        skills = _correlations(answers, decided, importance)
    else:
        skills = _kappas(answers, method.with_label_on_top(decided, labels), importance)
    groups, counts = data.near_copies.merged, data.counts
    # A stream may have been given true labels before it has counted any item.
    earned = counts.earned(counts.answers_given) if counts.items else 1
    weights = data.with_seeds(skills * group_weights_of(groups) * earned)
    if (total := np.abs(weights).sum()) < 1e-9:
        return model
    return replace(model, weights=weights / total)


def _kappas(answers: Answers, decided: Floats, importance: Floats) -> Floats:
    is_top = top_class(decided)
    labels = is_top * (importance / is_top.sum(axis=1))[:, None]
    by_class = (answers.votes >= 0).T @ labels
    n_cast = np.maximum(by_class.sum(axis=1), 1e-9)
    chance = (by_class * answers.by_vote(importance[:, None])).sum(axis=1) / n_cast**2
    agreement = answers.hits(labels).sum(axis=1) / n_cast
    kappas: Floats = (agreement - chance) / np.maximum(1 - chance, 0.01)
    return kappas


def _correlations(answers: Answers, decided: Floats, importance: Floats) -> Floats:
    """A judge who is always a grade too harsh never agrees, so compare the expected grades."""
    shares = answers.answered * importance[:, None]
    shares /= np.maximum(shares.sum(axis=0), 1e-9)
    final = decided @ np.linspace(0, 1, answers.n_classes)[:, None]
    own, final = (x - (shares * x).sum(axis=0) for x in (levels_of(answers), final))
    spreads = np.sqrt((shares * own**2).sum(axis=0) * (shares * final**2).sum(axis=0))
    correlations: Floats = (shares * own * final).sum(axis=0) / (spreads + 1e-9)
    return correlations
