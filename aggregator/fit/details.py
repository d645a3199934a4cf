"""The columns that let a user take the analysis further: the answers, and how rows were drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.measures import votes_in
from aggregator.fit.shares import ShareEstimator

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

MOST_PROVIDERS = 300
"""A larger crowd gets no columns of answers."""


@dataclass(frozen=True)
class RowDetails:
    """Each has an entry for each of some rows."""

    votes: Ints
    """(rows, providers): the class that each provider gave, or `GAP`."""
    draws: list[str]
    weights: Floats
    corrected: Floats
    """(rows, classes). It is NaN where the labels can't speak for the row."""


class DetailReader:
    def __init__(self, fit: "Fit") -> None:
        self._fit, names = fit, fit.data.panel.names
        self.providers = names if len(names) <= MOST_PROVIDERS else ()
        can_measure = len(fit.roles.random) >= FEWEST_LABELS
        self._estimator = ShareEstimator.of(fit, fit.checks) if can_measure else None

    def read(self, rows: Ints) -> RowDetails:
        fit, labels = self._fit, self._fit.data.labels
        votes = np.full((len(rows), len(self.providers)), GAP)
        if self.providers:
            given = votes_in(fit.data, rows)
            votes[given.items, given.providers] = given.given
        holders, is_drawn = labels.holders[rows], labels.weights[rows] > 0
        is_labelled = (holders != GAP) & (labels.classes[holders] != GAP) | (
            labels.kept[rows] != GAP
        )
        draws = np.select(
            [is_drawn & is_labelled, is_drawn, is_labelled, fit.roles.is_measured[rows]],
            ["drawn", "skipped", "picked", "not drawn"],
            "unmeasured",
        )
        weights = np.full(len(rows), np.nan)
        corrected = np.full((len(rows), len(fit.data.classes)), np.nan)
        if self._estimator is not None:
            weights, corrected = self._estimator.weights(rows), self._estimator.corrected(rows)
        return RowDetails(votes, draws.tolist(), weights, corrected)
