"""Measure the providers against the random true labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.sparse import SparseAnswers, as_sparse
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Dataset
from aggregator.fit.intervals import proportion


@dataclass(frozen=True)
class ProviderTally:
    """The providers' votes on the rows that measure, counted by provider and class as (M, K)."""

    rows: Ints
    votes: SparseAnswers
    """Its items are places in `rows`."""
    n_right: Ints
    n_named: Ints
    """How often the provider voted for the class."""
    n_true: Ints
    """How many items of the class the provider answered."""

    @classmethod
    def of(cls, data: Dataset, rows: Ints) -> Self:
        # Frugal mode asks some providers only about hard items, which would be held against them.
        rows = rows[~(data.is_selective | data.is_local)[rows]]
        votes = votes_in(data, rows)
        truth = data.labels.classes[rows][votes.items]
        n_providers, n_classes = data.panel.covers.shape

        def count(providers: Ints, classes: Ints) -> Ints:
            cells = np.bincount(providers * n_classes + classes, minlength=n_providers * n_classes)
            return cells.reshape(n_providers, n_classes)

        is_right = votes.given == truth
        return cls(
            rows,
            votes,
            n_right=count(votes.providers[is_right], truth[is_right]),
            n_named=count(votes.providers, votes.given),
            n_true=count(votes.providers, truth),
        )

    @property
    def hits(self) -> Ints:
        return np.asarray(self.n_right.sum(axis=1))

    @property
    def trials(self) -> Ints:
        return np.asarray(self.n_true.sum(axis=1))

    def accuracies(self, z: float) -> list[Estimate | None]:
        """A provider that answered none of the rows has None."""
        return [proportion(*counts, z) for counts in zip(self.hits, self.trials, strict=True)]


def votes_in(data: Dataset, rows: Ints) -> SparseAnswers:
    """Return the label that each provider would give alone. Of tied classes, it is the first."""
    if data.stated_votes is None or not len(rows):
        return as_sparse(data.answers, rows, as_votes=True)
    return as_sparse(AnswerTable(data.stated_votes[rows], len(data.classes)), as_votes=True)
