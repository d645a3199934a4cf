"""Confidence intervals. `z` is the normal quantile of the level."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.grades import rank_correlation

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Weighting:
    """What some checked items count for in a figure. Each array has an entry for each item."""

    counts: Floats
    """How many rows it stands for. This is negative for one that takes rows out of the pool."""
    variances: Floats
    """How much that count varies by the luck of the draw. It is 0 for an item that was certain."""

    @classmethod
    def of_sample(cls, weights: Floats) -> Self:
        """For a sample of endless items."""
        return cls(weights, weights**2)

    def of(self, items: Bools | Ints) -> "Weighting":
        return Weighting(self.counts[items], self.variances[items])

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def step(self) -> float:
        """How much one label moves a mean. For a uniform sample it is one over their number."""
        return float(self.variances.sum() / self.total**2)

    def mean(self, values: Floats | Bools) -> float:
        return float(self.counts @ values / self.total)

    def variance_of_mean(self, values: Floats | Bools) -> float:
        return float(self.variances @ (values - self.mean(values)) ** 2 / self.total**2)


def quantile(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def proportion(hits: float, trials: float, z: float) -> Estimate | None:
    """Wilson's interval."""
    if not trials:
        return None
    share = float(hits / trials)
    return around(share, share * (1 - share) / trials, 1 / trials, z)


def around(share: float, variance: float, step: float, z: float) -> Estimate:
    """Wilson's interval, for an estimate that may vary less than a plain count of labels would.

    `step` is how much one label moves it. That keeps the interval open when no label surprised.
    """
    share = min(max(share, 0.0), 1.0)
    variance = max(variance, min(share * (1 - share) * step, (z * step) ** 2 / 2))
    shrink, tilt = 1 + z**2 * step, z**2 * step * (0.5 - share)
    width = math.sqrt(tilt**2 + shrink * z**2 * variance)
    low, high = share + (tilt - width) / shrink, share + (tilt + width) / shrink
    return Estimate(share, max(min(low, share), 0.0), min(max(high, share), 1.0))


def around_prediction(share: float, variance: float, step: float, z: float) -> Estimate:
    """For a share of which the labels measured only the error, which may lie on either side.

    So the better the prediction, the less the interval leans towards a half, as a count's does.
    """
    share = min(max(share, 0.0), 1.0)
    of_a_count = share * (1 - share) * step
    if variance >= of_a_count:
        return around(share, variance, step, z)
    # The added variance keeps the interval open when no label surprised.
    variance = min(variance + (z * step) ** 2 / 2, of_a_count)
    return around(share, variance, step * variance / of_a_count, z)


def weighted_share(
    hits: Bools, weighting: Weighting, z: float, balanced_on: Floats | None = None
) -> Estimate | None:
    """Weights that were `balanced_on` some values leave only the luck that those don't explain."""
    if weighting.total <= _ROUNDING:
        return None
    share, step = min(max(weighting.mean(hits), 0), 1), weighting.step
    residuals = hits.astype(float)
    if balanced_on is not None:
        residuals -= slope(balanced_on, residuals, weighting.variances) * balanced_on
    # Few labels can't show that the rarer outcome keeps to the rows that weigh least.
    n_rarer = min(hits.sum(), (~hits).sum())
    variances = weighting.variance_of_mean(residuals), share * (1 - share) * step
    return around(share, float(np.average(variances, weights=[n_rarer, 1])), step, z)


def slope(causes: Floats, effects: Floats, weights: Floats) -> float:
    """The slope of a weighted regression, or 0 if the causes never vary."""
    centred = causes - weights @ causes / max(weights.sum(), _ROUNDING)
    return float(
        weights
        @ (centred * effects)
        / (weights @ centred**2 + _ROUNDING * weights.sum() + _ROUNDING)
    )


def with_unknown(share: Estimate | None, unknown: float, least: float = 0.0) -> Estimate | None:
    """Allow for a part of the rows that the figure left out, and that may lie at either extreme."""
    if share is None:
        return None
    low, high = (1 - unknown) * share.low + unknown * least, (1 - unknown) * share.high + unknown
    return Estimate(share.value, min(low, share.value), max(high, share.value))


def mean_difference(differences: Floats, weighting: Weighting, z: float) -> Estimate:
    """The added variance keeps the interval open when the two sides never differed."""
    mean = weighting.mean(differences)
    width = z * math.sqrt(weighting.variance_of_mean(differences) + (z * weighting.step) ** 2 / 2)
    return Estimate(*np.clip([mean, mean - width, mean + width], -1, 1).tolist())


def mean_error(
    errors: Floats, weighting: Weighting, z: float, grade: float, least: float = 0.0
) -> Estimate:
    """For errors in grades, or their differences. `grade` is the usual gap between two grades."""
    mean = max(weighting.mean(errors), least)
    unseen = (z * grade * weighting.step) ** 2 / 2
    width = z * math.sqrt(weighting.variance_of_mean(errors) + unseen)
    return Estimate(mean, max(mean - width, least), mean + width)


def spearman(scores: Floats, truth: Floats, weighting: Weighting, z: float) -> Estimate | None:
    """Fisher's interval, with the variance that Bonett and Wright (2000) give for ranks."""
    if (value := rank_correlation(scores, truth, weighting.counts.clip(0))) is None:
        return None
    step = weighting.step
    width = z * math.sqrt((1 + value**2 / 2) * step / max(1 - 3 * step, 0.1))
    # A perfect order among a few items doesn't show that it is perfect among all.
    most = 1 - 1 / len(truth)
    middle = math.atanh(min(max(value, -most), most))
    low, high = math.tanh(middle - width), math.tanh(middle + width)
    return Estimate(value, min(low, value), max(high, value)) if step else Estimate(*[value] * 3)
