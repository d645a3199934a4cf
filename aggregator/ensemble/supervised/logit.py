"""A logistic regression with a non-negative weight for each source, and a bias for each class.

A source is a provider, or the label-free result. It gives every class a score.
"""

import numpy as np

from aggregator.ensemble.answers import Floats, Ints, softmax

_MOST_STEPS, _MOST_HALVINGS, _CLOSE_ENOUGH = 30, 20, 1e-9
# A class keeps its prior bias if the labels hold and expect less than this of it, in items.
_LEAST_EVIDENCE = 0.5


def predict_logit(coefficients: Floats, sources: Floats) -> Floats:
    """From J weights and then K biases, and (N, J, K) scores, to (N, K) probabilities."""
    return softmax(_scores(coefficients, sources))


def fit_logit(
    sources: Floats, truth: Floats, importance: Floats, means: Floats, precisions: Floats
) -> tuple[Floats, Floats]:
    """Return the coefficients, and the left-out predictions. The prior is Gaussian."""
    n_sources = sources.shape[1]
    is_weight = np.arange(len(means)) < n_sources
    evidence = importance @ (truth + predict_logit(means, sources))
    classes = np.flatnonzero(evidence >= _LEAST_EVIDENCE)
    fitted = np.append(np.arange(n_sources), n_sources + classes)

    def loss(coefficients: Floats) -> float:
        likelihoods = (predict_logit(coefficients, sources) * truth).sum(axis=1)
        return float(
            precisions @ (coefficients - means) ** 2 / 2 - importance @ np.log(likelihoods)
        )

    coefficients, lowest = means, loss(means)
    for _ in range(_MOST_STEPS):  # Newton's method, among the coefficients that may move.
        predicted = predict_logit(coefficients, sources)
        errors = importance[:, None] * (predicted - truth)
        gradients = np.hstack([(sources @ errors[..., None])[..., 0], errors])
        gradient = gradients.sum(axis=0) + precisions * (coefficients - means)
        is_free = (~is_weight | (coefficients > 1e-6) | (gradient < 0))[fitted]
        hessian = _hessian(sources, predicted, importance, classes) + np.diag(precisions[fitted])
        inverse, free = np.linalg.inv(hessian[np.ix_(is_free, is_free)]), fitted[is_free]
        step, before = np.zeros(len(means)), lowest
        step[free] = inverse @ gradient[free]
        for halvings in range(_MOST_HALVINGS if step @ gradient > _CLOSE_ENOUGH else 0):
            trial = np.maximum(coefficients - step / 2**halvings, np.where(is_weight, 0, -np.inf))
            if (reached := loss(trial)) < lowest:
                coefficients, lowest = trial, reached
                break
        if lowest == before:
            break
    # One Newton step without each label (Rad and Maleki, 2020), taken along its own gradient.
    moves = np.zeros_like(gradients)
    moves[:, free] = gradients[:, free] @ inverse
    shifts = _scores(moves, sources)
    spread = (predicted * shifts**2).sum(axis=1) - (predicted * shifts).sum(axis=1) ** 2
    leverage = importance * spread / np.maximum((moves * gradients).sum(axis=1), 1e-300)
    shifts /= 1 - np.clip(leverage, 0, 0.9)[:, None]
    return coefficients, softmax(_scores(coefficients, sources) + shifts)


def _scores(coefficients: Floats, sources: Floats) -> Floats:
    """The coefficients may be the same for all items, or each item's own."""
    n_sources = sources.shape[1]
    scores: Floats = (coefficients[..., None, :n_sources] @ sources)[:, 0]
    return scores + coefficients[..., n_sources:]


def _hessian(sources: Floats, predicted: Floats, importance: Floats, classes: Ints) -> Floats:
    """Of the weights, and of these classes' biases."""
    weighted = importance[:, None] * predicted
    centred = sources - sources @ predicted[..., None]
    mixed = np.einsum("njk,nk->jk", centred, weighted)[:, classes]
    centred *= np.sqrt(weighted)[:, None]
    own = weighted[:, classes]
    biases = np.diag(own.sum(axis=0)) - own.T @ predicted[:, classes]
    return np.block([[np.tensordot(centred, centred, ((0, 2), (0, 2))), mixed], [mixed.T, biases]])
