"""Put judges who use a scale differently on one scale, without true labels.

An answer's *level* is its expected position, from 0 for the first class to 1 for the last. Each
judge gets a line, intercept + slope · level, which gives its levels the mean and the spread that
the other judges' have on the same items. So a judge who only saw good items is not called lenient.

A judge's *loading* is its correlation with what all the judges measure. If they err independently,
two judges' correlation is the product of their loadings, as SML assumes of votes. Everything here
comes from pairwise sums, so a stream needs no items for it.
"""

from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Answers, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.near_copies import group_weights_of

# The prior: this many imagined items on which a judge grades as the others do, with this loading.
PSEUDO_ITEMS, USUAL_LOADING = 10.0, 0.5
# Added to each judge's noise, since judges who share their mistakes look more exact than they are.
NOISE_FLOOR = 0.2
# A judge with this loading has its full weight in the common scale.
SOUND_LOADING = 0.3
# Hampel's rule for an outlier, in median absolute deviations.
FARTHEST = 5.2
_ROUNDS, _LEAST_EVIDENCE, _TINY = 40, 3.0, 1e-9


@dataclass(frozen=True)
class Alignment:
    """Each array is (M,). The names of the fields are those of the saved parameters."""

    intercepts: Floats
    slopes: Floats
    """Negative for a judge who uses the scale backwards."""
    weights: Floats

    def apply(self, answers: Answers) -> Floats:
        """Return (N, K): the weighted sum of the answers, each slid to its aligned level.

        What lands between two classes is shared between them, which keeps the expected grade.
        """
        k, dense = answers.n_classes, answers.dense()
        items, judges, classes = np.nonzero(dense)
        levels, slopes = levels_of(answers)[items, judges], self.slopes[judges]
        centres = (self.intercepts[judges] + slopes * levels) * (k - 1)
        places = np.clip(centres + np.sign(slopes) * (classes - levels * (k - 1)), 0, k - 1)
        below = np.minimum(places.astype(np.int64), k - 2)
        shares, cells = dense[items, judges, classes] * self.weights[judges], items * k + below
        sums = np.bincount(cells, shares * (below + 1 - places), len(dense) * k)
        sums += np.bincount(cells + 1, shares * (places - below), len(dense) * k)
        return sums.reshape(-1, k).astype(np.float64, copy=False)


def levels_of(answers: Answers) -> Floats:
    """Return (N, M), with zero in a gap."""
    if answers.probabilities is None:
        return np.maximum(answers.votes, 0) / (answers.n_classes - 1)
    return answers.probabilities @ np.linspace(0, 1, answers.n_classes)


def level_codes(answers: Answers) -> Floats:
    """Return (N, M, 2): the levels and their squares, which `fit_alignment` needs counts of."""
    levels = levels_of(answers)
    return np.stack([levels, levels**2], axis=2)


def fit_alignment(counts: PairCounts, groups: Ints) -> Alignment | None:
    """Judges of one group count as one. Return None if nobody agrees more than by chance."""
    pairs, group_weights = _Pairs(counts, groups), group_weights_of(groups)
    trust = pairs.n_items / (pairs.n_items + PSEUDO_ITEMS)
    if not trust.any():
        return None
    # Of two judges who contradict each other, either may be the one that is backwards.
    can_reverse = len(set(groups[trust > 0].tolist())) > 2
    intercepts, slopes = np.zeros(len(groups)), np.ones(len(groups))
    loadings = np.full(len(groups), USUAL_LOADING)
    for _ in range(_ROUNDS):
        beside = pairs.beside_others(intercepts, slopes, np.abs(loadings), group_weights)
        measured = np.clip(beside.correlation / (beside.their_loading + _TINY), -1, 1)
        # Half steps keep two judges from trading places for ever.
        loadings = (loadings + trust * measured + (1 - trust) * USUAL_LOADING) / 2
        loadings = loadings if can_reverse else np.maximum(loadings, _TINY)
        own_variance = trust * beside.own_variance + (1 - trust) * beside.their_variance
        stretch = np.sqrt((beside.their_variance + _TINY) / (own_variance + _TINY))
        means = intercepts + slopes * beside.own_mean
        slopes = np.copysign(np.sqrt(np.abs(slopes) * stretch), loadings)
        as_given = np.where(slopes < 0, 1 - beside.own_mean, beside.own_mean)
        means = (means + trust * beside.their_mean + (1 - trust) * as_given) / 2
        # A precise judge may still be biased, so all sound judges count equally towards the scale.
        influence = (
            group_weights * trust * np.minimum(np.abs(loadings) / SOUND_LOADING, 1) ** 2 + _TINY
        )
        intercepts, slopes = _on_usual_scale(means - slopes * beside.own_mean, slopes, influence)
        loadings = np.copysign(loadings, slopes)
    if (beside.correlation * np.sign(slopes) * np.sqrt(pairs.n_items)).max() < _LEAST_EVIDENCE:
        return None
    weights = group_weights * trust * np.abs(loadings) / (1 - loadings**2 + NOISE_FLOOR)
    return Alignment(intercepts, slopes, weights / weights.sum())


def _on_usual_scale(intercepts: Floats, slopes: Floats, influence: Floats) -> tuple[Floats, Floats]:
    """Agreement fixes the lines only relative to each other. Adopt the average judge's scale."""
    if influence @ np.sign(slopes) < 0:
        intercepts, slopes = 1 - intercepts, -slopes
    # A judge's level, read forwards, is offset + spread · the common level.
    spreads = 1 / np.abs(slopes)
    offsets = (slopes < 0) - intercepts * spreads
    # Where each puts the middle of the scale doesn't depend on which end is called the first.
    middle, spread = _usual(offsets + spreads / 2, influence), _usual(spreads, influence)
    return middle + spread * (intercepts - 0.5), spread * slopes


def _usual(values: Floats, weights: Floats) -> float:
    """A winsorised mean, so that one very harsh judge doesn't move those who agree."""
    centre = _median(values, weights)
    reach = FARTHEST * _median(np.abs(values - centre), weights)
    return float(weights @ np.clip(values, centre - reach, centre + reach) / weights.sum())


def _median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    middles = weights[order].cumsum() - weights[order] / 2
    return float(np.interp(weights.sum() / 2, middles, values[order]))


@dataclass(frozen=True)
class _Comparison:
    """Each judge's own levels, beside the aligned levels of the others who answered with it."""

    own_mean: Floats
    own_variance: Floats
    their_mean: Floats
    their_variance: Floats
    their_loading: Floats
    correlation: Floats


class _Pairs:
    """Entry (i, j) is a sum over the items that both answered, or zero within a group."""

    def __init__(self, counts: PairCounts, groups: Ints) -> None:
        are_apart = groups[:, None] != groups
        self._shared, self._products = counts.shared * are_apart, counts.both[0] * are_apart
        self._sums, self._squares = counts.voted * are_apart
        self.n_items: Floats = np.clip(self._shared.sum(axis=1), 0, counts.answers_given.clip(0))
        """At most so many of each judge's items were also answered by another."""

    def beside_others(
        self, intercepts: Floats, slopes: Floats, loadings: Floats, group_weights: Floats
    ) -> _Comparison:
        weights = loadings * group_weights
        totals = np.maximum(self._shared @ weights, _TINY)

        def mean(sums: Floats, factors: Floats | float = 1) -> Floats:
            means: Floats = sums @ (weights * factors) / totals
            return means

        own_mean = mean(self._sums)
        their_mean = mean(self._shared, intercepts) + mean(self._sums.T, slopes)
        their_square = (
            mean(self._shared, intercepts**2)
            + mean(self._sums.T, 2 * intercepts * slopes)
            + mean(self._squares.T, slopes**2)
        )
        product = mean(self._sums, intercepts) + mean(self._products, slopes)
        own_variance = np.maximum(mean(self._squares) - own_mean**2, 0)
        their_variance = np.maximum(their_square - their_mean**2, 0)
        spreads = np.sqrt((own_variance + _TINY) * (their_variance + _TINY))
        return _Comparison(
            own_mean,
            own_variance,
            their_mean,
            their_variance,
            mean(self._shared, loadings),
            (product - own_mean * their_mean) / spreads,
        )
