"""Classes that are in order."""

from collections.abc import Sequence

import numpy as np

from aggregator.ensemble.answers import Floats, Ints

# Far above the rounding error of a sum of probabilities, and far below any real difference.
_ROUNDING = 1e-9


def grades_of(classes: Sequence[str]) -> Floats:
    """Return the names as numbers if they are numbers that rise or fall, and else positions.

    >>> grades_of(["1", "2", "5"]), grades_of(["low", "high"])
    (array([1., 2., 5.]), array([0., 1.]))
    """
    positions = np.arange(len(classes), dtype=np.float64)
    try:
        numbers = np.array([float(name) for name in classes])
    except ValueError:
        return positions
    if not np.isfinite(numbers).all():
        return positions
    steps = np.diff(numbers)
    return numbers if (steps > 0).all() or (steps < 0).all() else positions


def usual_step(grades: Floats) -> float:
    return float(np.ptp(grades) / (len(grades) - 1))


def median_class(probabilities: Floats) -> Ints:
    """Return the first class at which the probabilities add up to a half."""
    medians: Ints = (probabilities.cumsum(axis=-1) >= 0.5 - _ROUNDING).argmax(axis=-1)
    return medians


def with_median_on_top(probabilities: Floats) -> Floats:
    return with_on_top(probabilities, median_class(probabilities))


def with_on_top(probabilities: Floats, labels: Ints) -> Floats:
    """Clip every other class to just below the label's probability."""
    top = np.take_along_axis(probabilities, labels[..., None], axis=-1)
    is_label = labels[..., None] == np.arange(probabilities.shape[-1])
    return np.where(is_label, top, np.minimum(probabilities, np.maximum(top - _ROUNDING, 0)))


def rank_correlation(scores: Floats, truth: Floats, weights: Floats | None = None) -> float | None:
    """Spearman's correlation, or None if either side never varies."""
    weights = np.ones(len(truth)) if weights is None else weights
    first, second = _centred_ranks(scores, weights), _centred_ranks(truth, weights)
    spread = np.sqrt((weights @ first**2) * (weights @ second**2))
    return float(weights @ (first * second) / spread) if spread > _ROUNDING else None


def _centred_ranks(values: Floats, weights: Floats) -> Floats:
    """Values that tie share their mean rank."""
    _, kinds = np.unique(values.round(9), return_inverse=True)
    shares = np.bincount(kinds, weights) / max(weights.sum(), _ROUNDING)
    ranks: Floats = (shares.cumsum() - shares / 2)[kinds] - 0.5
    return ranks
