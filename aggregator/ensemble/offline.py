"""Combine answers that are all in hand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from aggregator.ensemble.answers import GAP, AnswerTable, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods import find_method, top_class


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """The outcome of `combine`."""

    labels: Ints
    """(items,): the most probable class, or -1 where nobody answered."""
    probabilities: Floats
    """(items, classes); uniform where nobody answered."""
    weights: Floats
    """(providers,). Absolute values sum to 1."""
    fallback: str | None
    """None, or why plain averaging was used for every item."""
    averaged: Bools
    """(items,): where plain averaging stood in for the method."""


def combine(answers: ArrayLike, method: str = "sml", *, n_classes: int | None = None) -> Fit:
    """Learn whom to trust from all the answers, then decide every item.

    `answers` is either probabilities shaped (items, providers, classes), with a row of NaN for
    no answer, or integer votes shaped (items, providers), with -1 for no answer.

    >>> combine([[0, 0, 1], [1, 1, 1], [2, 2, 0], [0, 1, 0]]).labels
    array([0, 1, 2, 0])
    """
    chosen = find_method(method)
    table = AnswerTable(answers, n_classes)

    counts = PairCounts.empty(table.n_providers, table.n_classes)
    for _, chunk in table.chunks():
        counts.add_chunk(chunk.votes)
    model = chosen.fit(counts)

    labels = np.empty(table.n_items, dtype=np.int64)
    probabilities = np.empty((table.n_items, table.n_classes))
    averaged = np.empty(table.n_items, dtype=bool)
    for rows, chunk in table.chunks():
        probabilities[rows], unusable = chosen.decide(chunk, model.weights)
        is_answered = chunk.answered.any(axis=1)
        labels[rows] = np.where(is_answered, top_class(probabilities[rows]).argmax(axis=1), GAP)
        averaged[rows] = is_answered & (unusable | (model.fallback is not None))
    return Fit(
        labels=labels,
        probabilities=probabilities,
        weights=model.weights,
        fallback=model.fallback,
        averaged=averaged,
    )
