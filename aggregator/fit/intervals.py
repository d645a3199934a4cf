"""Confidence intervals. `z` is the normal quantile of the level."""

import math
from statistics import NormalDist

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.grades import rank_correlation


def quantile(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def proportion(hits: float, trials: float, z: float, n_others: float = math.inf) -> Estimate | None:
    """Wilson's interval. For the share among `n_others` further items, it allows for their luck."""
    if not trials:
        return None
    share, count = float(hits / trials), 1 / (1 / trials + 1 / n_others)
    middle = share * count + z**2 / 2
    width = z * math.sqrt(max(count * share * (1 - share), 0) + z**2 / 4)
    low, high = (middle - width) / (count + z**2), (middle + width) / (count + z**2)
    return Estimate(share, max(min(low, share), 0.0), min(max(high, share), 1.0))


def mean_difference(differences: Floats, z: float) -> Estimate:
    """The added variance keeps the interval open when the two sides never differed."""
    count, mean = len(differences), float(differences.mean())
    width = z * math.sqrt(differences.var() / count + z**2 / (2 * count**2))
    return Estimate(mean, max(mean - width, -1.0), min(mean + width, 1.0))


def mean_error(
    errors: Floats, z: float, step: float, n_others: float = math.inf, least: float = 0.0
) -> Estimate:
    """For errors in grades, or their differences. `step` is the usual gap between two grades."""
    count, mean = 1 / (1 / len(errors) + 1 / n_others), float(errors.mean())
    width = z * math.sqrt(errors.var() / count + (z * step / count) ** 2 / 2)
    return Estimate(mean, max(mean - width, least), mean + width)


def spearman(scores: Floats, truth: Floats, z: float, n_others: float) -> Estimate | None:
    """Fisher's interval, with the variance that Bonett and Wright (2000) give for ranks."""
    if (value := rank_correlation(scores, truth)) is None:
        return None
    width = z * math.sqrt((1 + value**2 / 2) * (1 / (len(truth) - 3) + 1 / n_others))
    # A perfect order among a few items doesn't show that it is perfect among all.
    most = 1 - 1 / len(truth)
    middle = math.atanh(min(max(value, -most), most))
    low, high = math.tanh(middle - width), math.tanh(middle + width)
    return Estimate(value, min(low, value), max(high, value))


def class_share(
    is_true: Floats, predicted: Floats, everywhere: Floats, z: float, *, is_whole: bool
) -> Estimate:
    """Prediction-powered inference with power tuning (Angelopoulos, Duchi and Zrnic, 2023).

    The labels measure only the error of the predictions, whose mean is known from `everywhere`.
    If that `is_whole`, the share is of those very items, the labelled ones among them.
    """
    count, centred = len(is_true), predicted - predicted.mean()
    # With hardly a positive label, the predictions are taken at their word.
    trust = float(np.clip((centred @ is_true + 1) / (centred @ centred + 1), 0, 1.5))
    trust /= 1 if is_whole else 1 + count / len(everywhere)
    errors = is_true - trust * predicted
    value = float(np.clip(errors.mean() + trust * everywhere.mean(), 0, 1))
    variance = errors.var() / count + z**2 / (2 * count**2)
    if is_whole:
        variance *= max(1 - count / len(everywhere), 0)
    else:
        variance += trust**2 * everywhere.var() / len(everywhere)
    width = z * math.sqrt(variance)
    return Estimate(value, max(value - width, 0.0), min(value + width, 1.0))
