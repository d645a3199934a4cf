"""Multi-class Spectral Meta-Learner weights.

Code each vote as +1 if it is class k, else -1, and let Q[k] be the providers' covariance.
If providers err independently, Q[k][i, j] ∝ (2πᵢ - 1)(2πⱼ - 1) off the diagonal, where π is
balanced accuracy on "k or not", so the leading eigenvector ranks them (Parisi, Strino, Nadler
and Kluger, PNAS 2014). The weights are the mean of those K unit vectors (the SMEE paper).
"""

import numpy as np

from aggregator.ensemble.answers import Bools, Floats

# Far above the rounding error of `eigh`, and far below anything that counts can tell apart.
_ROUNDING = 1e-9


def spectral_weights(covariances: Floats, covers: Bools, voices: Floats) -> Floats:
    """Turn (K, M, M) covariances into (M,) weights, all zero if no class says anything.

    A provider takes part only in the classes that it `covers`, (M, K). Providers whose `voices`
    add up to one count as one: were they exact copies, they would share a single one's weight.
    """
    scales = np.sqrt(voices) * covers.T
    values, vectors = np.linalg.eigh(covariances * scales[:, :, None] * scales[:, None, :])
    largest = values[:, -1:]
    is_leading = (values >= largest * (1 - _ROUNDING)) & (largest > _ROUNDING**2)
    # Projecting the all-ones vector onto the leading eigenspace signs a single eigenvector so
    # that it sums above zero, and settles tied eigenvalues without regard to provider order.
    coordinates = (scales[:, None, :] @ vectors)[:, 0] * is_leading
    projections = (vectors @ coordinates[..., None])[..., 0]
    lengths = np.linalg.norm(projections, axis=1, keepdims=True)
    usable = (lengths[:, 0] > _ROUNDING) & (covers.sum(axis=0) > 1)
    # A unit vector over fewer providers has larger entries, which says nothing of their skill.
    shares = np.sqrt(voices @ covers / voices.sum())[:, None]
    total = ((projections * scales * shares)[usable] / lengths[usable]).sum(axis=0)
    weights: Floats = total / np.maximum(covers[:, usable].sum(axis=1), 1)
    weights[np.abs(weights) < _ROUNDING] = 0
    return weights
