"""What the providers cost. No price is ever assumed for one that has none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from aggregator._audit import Alternative, CostBasis
from aggregator.fit.measures import votes_in

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# A provider costs only for the rows that it answers. Among calls, a few gaps are ones that failed.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Costs:
    """If nothing has a price above 0, calls are counted in place of money."""

    basis: CostBasis
    prices: dict[str, float]
    """What each one counts for in a row. A provider whose price is unknown is left out."""
    spent: dict[str, float]
    """What all of each one's calls count for, in some unit."""
    unpriced: list[str]
    """Dropping these saves nothing that is known, so they stay in every set that is advised."""

    @classmethod
    def of(
        cls, prices: Mapping[str, float | None], n_calls: Mapping[str, float] | None = None
    ) -> Self:
        known = {name: x for name, x in prices.items() if x is not None and np.isfinite(x)}
        basis: CostBasis = "cost" if len(known) == len(prices) else "known cost"
        if not any(known.values()):
            basis, known = "calls", dict.fromkeys(prices, 1.0)
        dearest = max(known.values(), default=1)
        spent = {name: x / dearest * (n_calls[name] if n_calls else 1) for name, x in known.items()}
        return cls(basis, known, spent, [name for name in prices if name not in known])

    @classmethod
    def of_fit(cls, fit: "Fit") -> Self:
        data, names = fit.data, fit.data.panel.names
        counts = fit.evidence.unlabelled.counts
        shares = counts.answers_given / (counts.items or 1)
        if not shares.any():
            shares = np.ones(len(names))
        if cls.of(prices_by_name(fit)).basis == "calls":
            shares[shares >= _NEARLY_ALL] = 1
        n_calls = shares.tolist()
        random = fit.roles.random[~data.is_local[fit.roles.random]]
        if data.is_selective[random].any():  # The counts are only of items that went to everyone.
            n_calls = np.bincount(votes_in(data, random).providers, minlength=len(names)).tolist()
        costs = cls.of(prices_by_name(fit), dict(zip(names, n_calls, strict=True)))
        by_name = dict(zip(names, shares.tolist(), strict=True))
        return replace(costs, prices={name: x * by_name[name] for name, x in costs.prices.items()})

    def with_saving(self, alternative: Alternative) -> Alternative:
        kept, saved = set(alternative.providers), None
        if kept.issuperset(self.unpriced):
            dropped = sum(x for name, x in self.spent.items() if name not in kept)
            saved = dropped / (sum(self.spent.values()) or 1)
        return replace(alternative, cost_saved=saved, cost_basis=self.basis)

    def for_a_thousand_rows(self, providers: Collection[str]) -> float:
        return 1000 * sum(x for name, x in self.prices.items() if name in providers)


def prices_by_name(fit: "Fit") -> dict[str, float]:
    """Return those of the providers that are still configured."""
    panel = fit.data.panel
    pairs = zip(panel.names, panel.prices.tolist(), strict=True)
    return {name: price for name, price in pairs if name not in panel.removed}
