"""Decide how often a draw should pick each row, and spread its picks over the kinds of row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from aggregator.ensemble.answers import Answers, Floats, Ints

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# This part of a draw is uniform, so that no mistake can hide where nobody looks.
_UNIFORM_PART, _LEAST_DOUBT, _LARGEST = 0.45, 0.02, 30
_N_CLUSTERS, _MOST_CLUSTERED = 40, 2000
_RARITY_POWER = 0.4
# A limit is shown on the sure rows, so a draw for `max_error` is nearly even among those that it is
# likely to accept, and spends less on the others.
_UNIFORM_PART_FOR_A_LIMIT, _LIKELY_ERROR, _SIZE_OF_THE_REST = 0.9, 1.15, 0.25
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class RowTraits:
    """What a fit makes of some rows, without their own true labels."""

    kinds: Ints
    """Rows of one kind have the same label, and answers that are alike."""
    confidence: Floats
    margins: Floats
    """How far the label leads the next class."""

    @classmethod
    def of(cls, fit: "Fit", rows: Ints) -> Self:
        source = fit.evidence.answers
        centres = _centres(_points(source.rows(source.some_of(rows, _MOST_CLUSTERED))))
        traits, start = cls(np.empty(len(rows), np.int32), *np.empty((2, len(rows)))), 0
        for part in source.split(rows):
            prediction = fit.without_truth(part)
            labels, confidence = prediction.labels, prediction.confidence
            runner_up = np.partition(prediction.probabilities, -2, axis=1)[:, -2]
            own = slice(start, start + len(part))
            traits.kinds[own] = labels * _N_CLUSTERS + _nearest(centres, _points(source.rows(part)))
            traits.confidence[own] = confidence
            traits.margins[own] = (confidence - runner_up).clip(0)
            start = own.stop
        return traits

    def sizes(self, fit: "Fit") -> Floats:
        """Doubtful rows, rare classes and unusual answers are larger. The mean is about 1."""
        n_alike = np.bincount(self.kinds)[self.kinds]
        worth = (1 + _LEAST_DOUBT - self.margins) / n_alike**_RARITY_POWER
        limit = fit.settings.max_error
        uniform = _UNIFORM_PART if limit is None else _UNIFORM_PART_FOR_A_LIMIT
        sizes: Floats = uniform + (1 - uniform) * worth / worth.mean()
        if limit is not None and fit.rule.model.correction is not None:
            ranked = np.sort(self.confidence)[::-1]
            errors = np.cumsum(1 - ranked) / np.arange(1, len(ranked) + 1)
            n_likely = max(int(np.sum(errors <= _LIKELY_ERROR * limit)), len(ranked) // 4)
            sizes[self.confidence < ranked[n_likely - 1]] *= _SIZE_OF_THE_REST
            sizes /= sizes.mean()
        return sizes.clip(max=_LARGEST)

    def numbers(self, rng: np.random.Generator) -> Floats:
        """Return a uniform random number for each row. Those of one kind are evenly spaced.

        A draw then gets just its share of each kind, and of each level of confidence within it.
        """
        n_rows, counts = len(self.kinds), np.bincount(self.kinds)
        order = np.lexsort((rng.random(n_rows), self.confidence.round(9), self.kinds))
        kinds = self.kinds[order]
        scattered = order[np.lexsort((_GOLDEN * np.arange(n_rows) % 1, kinds))]
        numbers = np.empty(n_rows)
        numbers[scattered] = np.arange(n_rows)
        numbers /= counts[self.kinds]
        numbers += rng.random(len(counts))[self.kinds]
        return numbers % 1


def _points(answers: Answers) -> Floats:
    points: Floats = np.sqrt(answers.dense(), dtype=np.float32).reshape(answers.n_items, -1)
    return points


def _nearest(centres: Floats, points: Floats) -> Ints:
    distances = -2 * points @ centres.T
    distances += (centres**2).sum(axis=1)
    nearest: Ints = distances.argmin(axis=1)
    return nearest


def _centres(points: Floats) -> Floats:
    """Pick points that lie far apart, as k-means++ starts (Arthur and Vassilvitskii, 2007)."""
    rng, chosen, squares = np.random.default_rng(0), [0], (points**2).sum(axis=1)
    distances = np.full(len(points), np.inf)
    while len(chosen) < _N_CLUSTERS:
        latest = squares + squares[chosen[-1]] - 2 * points @ points[chosen[-1]]
        distances = np.minimum(distances, np.where(latest > 1e-3, latest, 0))
        if not distances.any():
            break
        chosen.append(int(rng.choice(len(points), p=distances / distances.sum())))
    return points[chosen]
