"""Move the decisions until each class is as common as the user says that it is."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.ensemble.answers import SUM_TOLERANCE, Floats, softmax

# The shares are matched on sharpened probabilities, whose means are near the shares of the labels.
SHARPNESS = 4.0
FEWEST_ITEMS = 100
_MOST_STEPS, _MOST_BIAS = 200, 30.0
# How many random labels the user's shares are worth, if they are about right and if they are not.
_IF_RIGHT, _IF_WRONG = 200.0, 2.0


def read_class_shares(given: object, classes: Sequence[str]) -> dict[str, float] | None:
    """A mapping may leave classes out. Those then have whatever share is left."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        shares = {str(name): share for name, share in given.items()}
    elif isinstance(given, list | tuple | np.ndarray) and np.size(given) == len(classes):
        shares = dict(zip(classes, given, strict=True))
    else:
        raise ConfigError(
            f"class_shares must map classes to shares, or list {len(classes)} shares in class order"
        )
    for name, share in shares.items():
        if name not in classes:
            raise ConfigError(f"class_shares: {name!r} is not a class; {suggest(name, classes)}")
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise ConfigError(f"class_shares: give {name!r} a share from 0 to 1, as 0.25 for 25%")
    total, is_whole = float(sum(shares.values())), len(shares) == len(classes)
    if total > 1 + SUM_TOLERANCE or (is_whole and total < 1 - SUM_TOLERANCE):
        raise ConfigError(f"class_shares add up to {total:.3g}; make them add up to 1")
    scale = total if is_whole else max(total, 1)
    return {name: float(share) / scale for name, share in shares.items()} or None


def as_array(shares: Mapping[str, float] | None, classes: Sequence[str]) -> Floats | None:
    return None if shares is None else np.array([shares.get(name, np.nan) for name in classes])


def fit_biases(
    probabilities: Floats,
    importance: Floats,
    shares: Floats,
    label_counts: Floats,
    *,
    ordinal: bool = False,
) -> Floats:
    """`shares` is NaN for a class that the user left out."""
    logs, weights = SHARPNESS * _logs(probabilities), importance / importance.sum()
    as_labels = _soft_medians if ordinal else softmax
    found, is_open = weights @ as_labels(logs) + 1e-9, np.isnan(shares)
    rest = max(1 - np.nansum(shares), 0) * found / max(found[is_open].sum(), 1e-9)
    wanted = _updated(np.where(is_open, rest, shares) + 1e-6, label_counts)
    biases = np.zeros(len(shares))
    for _ in range(_MOST_STEPS):
        step = np.log(wanted / (weights @ as_labels(logs + biases) + 1e-12))
        biases = np.clip(biases + 1.5 * step, -_MOST_BIAS, _MOST_BIAS)
        if wanted @ np.abs(step) < 1e-4:
            break
    return biases / SHARPNESS


def with_biases(probabilities: Floats, biases: Floats) -> Floats:
    return softmax(_logs(probabilities) + biases)


def _soft_medians(sharpened: Floats) -> Floats:
    """Return a smooth version of the median class, as the softmax is of the likeliest class."""
    below = softmax(sharpened / SHARPNESS).cumsum(axis=1)
    odds = below**SHARPNESS
    shares: Floats = np.diff(odds / (odds + np.abs(1 - below) ** SHARPNESS), prepend=0).clip(0)
    return shares


def _logs(probabilities: Floats) -> Floats:
    logs: Floats = np.log(probabilities + 0.003 / probabilities.shape[1])
    return logs


def _updated(shares: Floats, counts: Floats) -> Floats:
    """Return the posterior mean under two Dirichlet priors: the user is about right, or is not."""
    shares = shares / shares.sum()
    priors = [_IF_RIGHT * shares, np.full(len(shares), _IF_WRONG / len(shares))]

    def log_beta(values: Floats) -> float:
        return sum(map(math.lgamma, values)) - math.lgamma(values.sum())

    fits = np.array([log_beta(prior + counts) - log_beta(prior) for prior in priors])
    # Only labels can show that the user is wrong.
    beliefs = softmax(fits + np.log([1, min(counts.sum() / 100, 0.25) + 1e-300]))
    updated: Floats = beliefs @ [(prior + counts) / (prior + counts).sum() for prior in priors]
    return updated
