"""Let similar items lend each other evidence.

    log p'(k) = log p(k) + w · log(the neighbours' mean p(k) / everyone's mean p(k))

Dividing by everyone's mean makes ordinary neighbours say nothing, so a class is not held back for
being rare. Two things set the weight w, and neither needs a label.

1. If the neighbours explain a share R² of the variance of p, w is at most R² / (1 - R²), the ratio
   of what they explain to what they don't.
2. Neighbours can agree well and still be worse than the providers. So take the items that the
   providers are surest of as right, and see how often evidence like theirs would overturn a label.
   So many changes are presumed wrong. Each class gets the w with most right changes over wrong,
   less one standard error, so that a lucky sample doesn't raise it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, softmax
from aggregator.ensemble.features.graph import FEWEST_REFERENCES, Graph, correlation, mean_of

MOST_WEIGHT = 10.0
# In standard errors: a smaller correlation could be chance.
_LEAST_EVIDENCE = 3.0
_N_DRAWS, _FEWEST_OF_A_CLASS, _FLOOR = 8, 6, 0.01
_STEPS, _TEMPERATURES = np.array([0, *np.geomspace(1 / 32, 1, 11)]), np.geomspace(1, 50, 18)
_UNUSED = "features: similar items were not used, since"

LabelOnTop = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Neighbours:
    graph: Graph
    decided: Floats
    """(references, K): their probabilities from their own answers."""
    explained: float
    """R², or 0 if it could be chance."""
    weights: Floats
    """(K,): the neighbours' weight, by the label that an item gets from its own answers."""
    temperatures: Floats
    """(K,): the temperature, by that same label."""

    def apply(self, answers: Answers, probabilities: Floats, label_on_top: LabelOnTop) -> Floats:
        has_features, rows = self.graph.places(answers)
        if self.graph.neighbours is None or not self.weights.any():
            return probabilities
        own, pooled = probabilities[has_features], probabilities.copy()
        labels = label_on_top(own).argmax(axis=1)[:, None]
        evidence = _evidence(mean_of(self.decided, self.graph.neighbours[rows]), self.decided)
        scores = (_logs(own) + self.weights[labels] * evidence) / self.temperatures[labels]
        pooled[has_features] = np.where(self.weights[labels] > 0, softmax(scores), own)
        return pooled

    @property
    def note(self) -> str:
        """Say how far the neighbours were trusted."""
        explain = f"explain {self.explained:.0%} of the variation in the combined answers"
        if self.weights.any():
            low, high = (f"{weight:.2g}" for weight in (self.weights.min(), self.weights.max()))
            weight = high if low == high else f"{low} to {high}"
            by_class = "" if low == high else ", depending on the class"
            return (
                f"features: similar items {explain}. They were given {weight} times the weight of "
                f"an item's own answers{by_class}"
            )
        if self.graph.neighbours is None:
            return f"{_UNUSED} that needs {FEWEST_REFERENCES} answered items whose features differ"
        if not self.explained:
            return f"{_UNUSED} their answers are no more alike than by chance"
        return f"{_UNUSED} they would overturn too many sure answers, though they {explain}"


def fit_neighbours(graph: Graph, decided: Floats, label_on_top: LabelOnTop) -> Neighbours:
    """`decided` holds the probabilities of the graph's reference items."""
    weights, temperatures = np.zeros(decided.shape[1]), np.ones(decided.shape[1])
    if graph.neighbours is None:
        return Neighbours(graph, decided, 0, weights, temperatures)
    nearby = mean_of(decided, graph.neighbours[graph.places(graph.references)[1]])
    if (r := correlation(decided, nearby)) * np.sqrt(len(decided)) < _LEAST_EVIDENCE:
        return Neighbours(graph, decided, 0, weights, temperatures)
    trials = _STEPS * min(r**2 / max(1 - r**2, 1e-9), MOST_WEIGHT)
    logs, evidence, own = _logs(decided), _evidence(nearby, decided), label_on_top(decided)
    labels, confidence = own.argmax(axis=1), own.max(axis=1).round(9)
    # A class that is hardly ever given has no sure items to check the neighbours on.
    for k in np.flatnonzero(np.bincount(labels) >= _FEWEST_OF_A_CLASS).tolist():
        rows = np.flatnonzero(labels == k)
        is_sure = confidence[rows] >= np.median(confidence[rows])
        gains = _gains(logs[rows], evidence[rows], is_sure, k, trials, label_on_top)
        weights[k] = trials[gains == gains.max()][-1]
        temperatures[k] = _temperature(logs[rows] + weights[k] * evidence[rows], decided[rows])
    return Neighbours(graph, decided, r**2, weights, temperatures)


def _gains(
    logs: Floats,
    evidence: Floats,
    is_sure: Bools,
    label: int,
    trials: Floats,
    label_on_top: LabelOnTop,
) -> Floats:
    """Estimate what share of these labels each weight would put right, less the share put wrong."""
    draws = np.random.default_rng(0).choice(np.flatnonzero(is_sure), _N_DRAWS * len(logs))

    def overturned(own: Floats, lent: Floats) -> Floats:
        decided = (label_on_top(softmax(own + w * lent)).argmax(axis=1) for w in trials)
        return np.array([np.mean(labels != label) for labels in decided])

    changed = overturned(logs, evidence)
    wrong = overturned(np.tile(logs, (_N_DRAWS, 1)), evidence[draws])
    gains: Floats = changed - 2 * wrong - np.sqrt(changed / len(logs) + 4 * wrong / is_sure.sum())
    return gains


def _temperature(scores: Floats, decided: Floats) -> float:
    """Neighbours share the providers' mistakes, so the mean confidence is not allowed to rise."""
    confidences = np.array([softmax(scores / t).max(axis=1).mean() for t in _TEMPERATURES])
    return float(np.interp(-decided.max(axis=1).mean(), -confidences, _TEMPERATURES))


def _evidence(nearby: Floats, decided: Floats) -> Floats:
    return _logs(nearby) - _logs(decided.mean(axis=0))


def _logs(probabilities: Floats) -> Floats:
    logs: Floats = np.log(probabilities + _FLOOR / probabilities.shape[-1])
    return logs
