"""Krippendorff's alpha: how well reviewers agree, beyond what chance would give."""

from typing import NamedTuple

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints

# A whole item would give Clopper and Pearson's interval, which is wider than its level needs.
_ADDED_WEIGHT = 0.75
_OUTER_SHARE = 1 / 8


class _Alpha(NamedTuple):
    value: float
    variance: float


def krippendorff_alpha(
    ratings: Ints, level: float, *, ordinal: bool = False
) -> tuple[float, float, float] | None:
    """Return alpha and the ends of its interval, from classes shaped (items, reviewers).

    Items with under two labels are left out. Alpha is undefined if the rest have only one class.
    """
    ratings = ratings[(ratings != GAP).sum(axis=1) > 1]
    items, reviewers = np.nonzero(ratings != GAP)
    seen, classes, totals = np.unique(
        ratings[items, reviewers], return_inverse=True, return_counts=True
    )
    if len(seen) < 2:
        return None
    weights = np.ones(len(ratings))
    alpha = _alpha(items, classes, weights, ordinal).value

    def end(added: Ints, tail: float) -> float:
        more_items = np.append(items, np.full(len(added), len(ratings)))
        more_weights = np.append(weights, _ADDED_WEIGHT)
        return _quantile(_alpha(more_items, np.append(classes, added), more_weights, ordinal), tail)

    # The low end allows for one more disagreement, so it is below 1 even if there was none. The
    # high end allows for one more agreement, on the rarest class.
    size = round(len(items) / len(ratings))
    low = end(np.resize(_to_disagree_on(totals, ordinal), size), (1 - level) / 2)
    high = end(np.full(size, totals.argmin()), (1 + level) / 2)
    return alpha, min(low, alpha), max(high, alpha)


def _to_disagree_on(totals: Ints, ordinal: bool) -> Ints:
    """Return the classes from the commonest down, or a low grade and a high one."""
    if not ordinal:
        return np.argsort(-totals, kind="stable")
    grades = np.searchsorted(totals.cumsum() / totals.sum(), [_OUTER_SHARE, 1 - _OUTER_SHARE])
    return grades if grades[0] < grades[1] else np.array([0, len(totals) - 1])


def _alpha(items: Ints, classes: Ints, weights: Floats, ordinal: bool) -> _Alpha:
    """`items` and `classes` have an entry for each label, and `weights` for each item."""
    sizes, totals = np.bincount(items), np.bincount(classes, weights[items])
    n_labels = totals.sum()
    shares = totals / n_labels
    # `within` sums an item's distances over its pairs of labels. `to_all` is each class's mean
    # distance to all the labels. Neither needs a table of classes by classes.
    if ordinal:
        ranks = shares.cumsum() - shares / 2 - 0.5
        means = np.bincount(items, ranks[classes]) / sizes
        within = 2 * sizes * np.bincount(items, (ranks[classes] - means[items]) ** 2)
        to_all = ranks**2 + shares @ ranks**2
    else:
        cells, counts = np.unique(items * len(totals) + classes, return_counts=True)
        within = sizes**2 - np.bincount(cells // len(totals), counts**2)
        to_all = 1 - shares
    observed, by_chance = within / (sizes - 1), shares @ to_all
    ratio = weights @ observed / (n_labels * by_chance)
    # The delta method: how far each item moves the ratio.
    expected = np.bincount(items, 2 * to_all[classes] - by_chance)
    influence = (observed - ratio * expected) / (n_labels * by_chance)
    return _Alpha(float(1 - ratio * (n_labels - 1) / n_labels), float(weights @ influence**2))


def _quantile(alpha: _Alpha, tail: float) -> float:
    """Return a quantile of the beta distribution from -1 to 1 with this mean and variance."""
    from scipy.special import betaincinv  # Importing scipy takes longer than most fits.

    mean, variance = (1 + alpha.value) / 2, alpha.variance / 4
    if variance < 1e-18:
        return alpha.value
    size = mean * (1 - mean) / variance
    return float(2 * betaincinv(mean * size, (1 - mean) * size, tail) - 1)
