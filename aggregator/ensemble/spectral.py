"""Multi-class Spectral Meta-Learner weights.

Code each vote as +1 if it is class k, else -1, and let Q[k] be the providers' covariance.
If providers err independently, Q[k][i, j] ∝ (2πᵢ - 1)(2πⱼ - 1) off the diagonal, where π is
balanced accuracy on "k or not", so the leading eigenvector ranks them (Parisi, Strino, Nadler
and Kluger, PNAS 2014). The weights are the mean of those K unit vectors (the SMEE paper).
"""

import numpy as np

from aggregator.ensemble.answers import Floats

# Far above the rounding error of `eigh`, and far below anything that counts can tell apart.
_ROUNDING = 1e-9


def spectral_weights(covariances: Floats) -> Floats:
    """Turn (K, M, M) covariances into (M,) weights, all zero if no class says anything."""
    values, vectors = np.linalg.eigh(covariances)
    largest = values[:, -1:]
    is_leading = (values >= largest * (1 - _ROUNDING)) & (largest > _ROUNDING**2)
    # Projecting the all-ones vector onto the leading eigenspace signs a single eigenvector so
    # that it sums above zero, and settles tied eigenvalues without regard to provider order.
    coordinates = vectors.sum(axis=1) * is_leading
    projections = (vectors @ coordinates[..., None])[..., 0]
    lengths = np.linalg.norm(projections, axis=1, keepdims=True)
    usable = lengths[:, 0] > _ROUNDING
    weights: Floats = (projections[usable] / lengths[usable]).sum(axis=0)
    weights[np.abs(weights) < _ROUNDING] = 0
    return weights
