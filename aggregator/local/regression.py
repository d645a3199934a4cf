"""Ridge regression from an item's features to the combined probabilities.

Random Fourier features (Rahimi and Recht, 2007) let it bend like a Gaussian kernel. A true kernel
would have to keep the items themselves, and this keeps only sums over many of them.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Floats

Features = NDArray[np.float32]
MOST_FEATURES = 2048
_COMPONENTS, _ROTATIONS, _KERNEL_SHARPNESS, _LINEAR_WEIGHT = 64, 16, 0.7, 0.5
_MOST_TO_PROJECT, _USUAL_SHARE, _FARTHEST = 1000, 0.995, 1e3
_RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


def narrowed(features: Features) -> Features:
    """Fold a very wide vector with random signs, which keeps distances about as they were."""
    count, width = features.shape
    if width <= MOST_FEATURES:
        return features
    padded = np.pad(features * _signs(width), [(0, 0), (0, -width % MOST_FEATURES)])
    folded: Features = padded.reshape(count, -1, MOST_FEATURES).sum(axis=1)
    return folded


@dataclass(frozen=True)
class Projection:
    """The names of its fields are stored."""

    mean: Features
    scale: Features
    basis: Features
    """(features, components): the principal components."""
    spreads: Features
    frequencies: Features
    limits: Features
    """The most that usual items reach, within the components and outside them."""

    @classmethod
    def fit(cls, features: Features) -> Self:
        """Half of the items give the components, and the others show how far new ones stray."""
        rng, mean, spread = np.random.default_rng(0), features.mean(axis=0), features.std(axis=0)
        # A column of large numbers must not drown the rest, nor a nearly constant one be blown up.
        usual = np.quantile(spread[spread > 0], 0.5, method="lower") if spread.any() else 1
        scale = np.maximum(spread, usual)
        scale *= np.linalg.norm(spread / scale) or 1
        shuffled = rng.permutation(len(features))[: 2 * _MOST_TO_PROJECT]
        some, others = np.array_split((features[shuffled] - mean) / scale, 2)
        _, sizes, basis = (x[:_COMPONENTS] for x in np.linalg.svd(some, full_matrices=False))
        spreads = (sizes + 0.05 * sizes[0]) / np.sqrt(len(some)) + 1e-6
        # Frequencies at right angles to each other stand in for the kernel with less noise.
        shape = _ROTATIONS, _COMPONENTS, _COMPONENTS
        directions = np.hstack(list(np.linalg.qr(rng.normal(size=shape))[0]))[: len(basis)]
        lengths = np.sqrt(_KERNEL_SHARPNESS * rng.chisquare(_COMPONENTS, directions.shape[1]))
        limits = np.quantile(_distances(others, basis.T, spreads), _USUAL_SHARE, axis=0) + 1e-3
        parts = mean, scale, basis.T, spreads, directions * lengths, limits
        return cls(*(part.astype(np.float32) for part in parts))

    def apply(self, features: Features) -> tuple[Features, Bools]:
        """Return what the regression takes, and which items are unlike those that it has seen."""
        with np.errstate(over="ignore"):
            centred = np.clip((features - self.mean) / self.scale, -_FARTHEST, _FARTHEST)
        angles = centred @ self.basis @ self.frequencies
        waves = np.hstack([np.cos(angles), np.sin(angles)]) / np.float32(angles.shape[1] ** 0.5)
        inputs = np.hstack(
            [_LINEAR_WEIGHT * centred, waves, np.ones((len(centred), 1), np.float32)]
        )
        is_novel = (_distances(centred, self.basis, self.spreads) > self.limits).any(axis=1)
        return inputs, np.asarray(is_novel)


def fit_ridge(inputs: Features, targets: Floats, importance: Floats) -> tuple[Features, Floats]:
    """Return the weights, and each item's prediction with itself left out, at the best ridge."""
    roots = np.sqrt(importance, dtype=np.float32)[:, None]
    rows, wanted = inputs * roots, (targets * roots).astype(np.float32)
    # The smaller of the two products has the same eigenvalues, and is quicker to decompose.
    is_tall = len(rows) > rows.shape[1]
    values, vectors = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    values = np.maximum(values, 1e-4)
    directions = rows @ vectors / np.sqrt(values) if is_tall else vectors
    projected, squares = directions.T @ wanted, directions**2

    def errors_at(ridge: float) -> Floats:
        kept = values / (values + ridge)
        leverage = np.minimum(squares @ kept, 0.999)[:, None]
        return np.asarray((wanted - directions @ (kept[:, None] * projected)) / (1 - leverage))

    ridge = min(_RIDGES, key=lambda each: float((errors_at(each) ** 2).sum()))
    shrunk = projected / (values + ridge)[:, None]
    weights = (
        vectors @ (np.sqrt(values)[:, None] * shrunk) if is_tall else rows.T @ (vectors @ shrunk)
    )
    return weights.astype(np.float32), targets - errors_at(ridge) / roots


def _distances(centred: Features, basis: Features, spreads: Features) -> Features:
    within = centred @ basis
    outside = np.maximum((centred**2).sum(axis=1) - (within**2).sum(axis=1), 0)
    return np.column_stack([((within / spreads) ** 2).mean(axis=1), outside])


@lru_cache(maxsize=2)
def _signs(width: int) -> Features:
    # This generator's stream never changes, so stored models go on fitting.
    return np.random.RandomState(0).choice(np.array([-1, 1], np.float32), width)
