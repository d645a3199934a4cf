"""Measure the providers against the random true labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import Floats, Ints
from aggregator.ensemble.sparse import SparseAnswers, as_sparse
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.checks import Checks
from aggregator.fit.dataset import Dataset
from aggregator.fit.intervals import Weighting, weighted_share, with_unknown


@dataclass(frozen=True)
class ProviderTally:
    """The providers' votes on the items that measure, counted by provider and class as (M, K).

    An item counts once, however many rows hold it. The counts are weighted, and each provider's add
    up to the number of its votes.
    """

    checks: Checks
    votes: SparseAnswers
    """Its items are places in `checks`."""
    n_right: Floats
    n_named: Floats
    """How often the provider voted for the class."""
    n_true: Floats
    """How many items of the class the provider answered."""
    unknown: float
    """The share of the rows for which a skipped item stands."""

    @classmethod
    def of(cls, data: Dataset, checks: Checks) -> Self:
        # Frugal mode asks some providers only about hard items, which would be held against them.
        checks = checks.of(checks.weights > 0).among(~(data.is_selective | data.is_local))
        counts = checks.item_weights
        unknown = float(counts[~checks.is_labelled].sum() / (counts.sum() or 1))
        checks = checks.of(checks.is_labelled)
        votes, (n_providers, n_classes) = votes_in(data, checks.rows), data.panel.covers.shape
        truth, weights = checks.truth[votes.items], checks.item_weights[votes.items]
        n_votes, totals = (np.bincount(votes.providers, x, n_providers) for x in (None, weights))
        weights = weights * n_votes[votes.providers] / totals[votes.providers]

        def count(classes: Ints, amounts: Floats) -> Floats:
            cells = votes.providers * n_classes + classes
            sums = np.bincount(cells, amounts, n_providers * n_classes).astype(np.float64)
            return sums.round(9).reshape(n_providers, n_classes)

        return cls(
            checks,
            votes,
            n_right=count(truth, weights * (votes.given == truth)),
            n_named=count(votes.given, weights),
            n_true=count(truth, weights),
            unknown=unknown,
        )

    @property
    def hits(self) -> Floats:
        return np.asarray(self.n_right.sum(axis=1))

    @property
    def trials(self) -> Ints:
        return np.bincount(self.votes.providers, minlength=len(self.n_true))

    def of_provider(self, provider: int) -> tuple[Checks, Ints, Weighting]:
        """Return the items that it answered, its votes, and what they count for."""
        is_own = self.votes.providers == provider
        checks = self.checks.of(self.votes.items[is_own])
        return checks, self.votes.given[is_own], Weighting.of_sample(checks.item_weights)

    def accuracies(self, z: float) -> list[Estimate | None]:
        """A provider that answered none of the items has None."""
        votes, counts = self.votes, self.checks.item_weights
        is_right = votes.given == self.checks.truth[votes.items]
        order = np.argsort(votes.providers, kind="stable")
        shares = (
            weighted_share(is_right[own], Weighting.of_sample(counts[votes.items[own]]), z)
            for own in np.split(order, self.trials.cumsum())[:-1]
        )
        return [with_unknown(share, self.unknown) for share in shares]


def votes_in(data: Dataset, rows: Ints) -> SparseAnswers:
    """Return the label that each provider would give alone. Of tied classes, it is the first."""
    if data.stated_votes is None or not len(rows):
        return as_sparse(data.answers, rows, as_votes=True)
    return as_sparse(AnswerTable(data.stated_votes[rows], len(data.classes)), as_votes=True)
