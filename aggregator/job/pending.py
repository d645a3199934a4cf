"""Work out which calls are still to be made."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from aggregator.client.asking import asking, providers_by_question
from aggregator.client.pricing import Pricing
from aggregator.config.provider import TokenPrice
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.job.history import CallHistory
from aggregator.job.scan import item_of
from aggregator.protocols.prompting import Prompted
from aggregator.protocols.tokens import tokens_in
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table

_STRETCHES = 16  # The file is read again for each.


@dataclass(frozen=True)
class CostEstimate:
    """Without retries. Frugal mode, a cache, a local model or a policy may make it less."""

    calls: dict[str, int]
    total_calls: int
    cost: float
    most_cost: float
    """It is higher where prices are by the token."""
    unpriced: list[str]
    outdated: dict[str, list[str]] = field(default_factory=dict)
    """The providers whose answers are to be replaced, each with the settings that have changed."""

    @property
    def why_outdated(self) -> str:
        changes = (f"for {name!r}, {' and '.join(x)}" for name, x in self.outdated.items())
        return f"These settings have changed since the answers were given: {'; '.join(changes)}."

    def __str__(self) -> str:
        calls = f"{self.total_calls:,} calls"
        if len(self.unpriced) == sum(map(bool, self.calls.values())):
            return calls
        if self.most_cost == self.cost:
            return f"{calls}, costing {money(self.cost)}"
        return (
            f"{calls}, costing about {money(self.cost)} if the models don't think first, "
            f"and at most {money(self.most_cost)}"
        )


def money(amount: float) -> str:
    is_round = amount >= 1 or round(amount, 2) == round(amount, 9)
    return f"{amount:,.2f}" if is_round else f"{amount:.3g}"


def open_calls(
    settings: Settings,
    history: CallHistory,
    is_wanted: Bools,
    sensitivity: int,
    is_local: Bools,
) -> Bools:
    """Return (rows, providers): the calls that a run might make.

    Only required providers are asked about the rows that the local model answered.
    """
    statuses = history.statuses
    is_cleared = np.array([provider.trust >= sensitivity for provider in settings.providers])
    is_required = np.array([provider.required for provider in settings.providers])
    is_open: Bools = (statuses < CallStatus.DECLINED) & is_wanted[:, None] & is_cleared
    is_open[is_local] &= is_required
    if settings.frugal or settings.enough_answers or settings.max_providers:
        # A row that skipped some is finished, unless there is news for it.
        is_answered = statuses == CallStatus.ANSWERED
        has_label, has_plenty = np.ones((2, len(statuses)), bool)
        for name, answering in providers_by_question(settings.providers, settings.task).items():
            is_asked = np.array([provider.name in answering for provider in settings.providers])
            n_answers = (is_answered & is_asked).sum(axis=1)
            n_missing = (is_required & is_asked & ~is_answered).sum(axis=1)
            has_label &= settings.task.by_name[name].has_enough(n_answers, n_missing)
            has_plenty &= n_answers >= min(settings.enough_answers or 0, len(answering))
        has_news = (is_open & (statuses == CallStatus.UNASKED)).any(axis=1)
        has_failure = (statuses == CallStatus.FAILED).any(axis=1)
        was_made_good = (statuses == CallStatus.SKIPPED).any(axis=1) & (
            settings.max_providers is None
        )
        is_open &= (has_news | ~has_label | (has_failure & ~was_made_good))[:, None]
        if settings.enough_answers is not None:
            is_open &= ~(has_label & has_plenty)[:, None]
    if settings.max_providers is not None:
        has_room = history.has_seen.sum(axis=1) < settings.max_providers
        is_open &= history.has_seen[:, : statuses.shape[1]] | has_room[:, None]
    return is_open


def in_order_of_asking(
    is_open: Bools, statuses: NDArray[np.int8], n_failures: NDArray[np.int8]
) -> list[Ints]:
    """Return the open rows in groups, each sorted, so that rows that always fail starve no others.

    Rows that have failed come last, by how often. Where a provider was given up on, such rows may
    be why, and more of them may follow. So the rows that it missed are taken from the far end.
    """
    rows = np.flatnonzero(is_open.any(axis=1))
    counts = (n_failures[rows] * is_open[rows]).max(axis=1, initial=0)
    was_given_up = (is_open & (statuses == CallStatus.FAILED) & (n_failures == 0)).any()
    untried = np.array_split(rows[counts == 0], _STRETCHES if was_given_up else 1)[::-1]
    return [*untried, *(rows[counts == count] for count in np.unique(counts[counts > 0]))]


@dataclass(frozen=True)
class Gaps:
    """How many items each provider has not answered, by the reason."""

    missing: dict[str, int] = field(default_factory=dict)
    """Another run could get these."""
    turned_down: dict[str, int] = field(default_factory=dict)
    unreadable: dict[str, int] = field(default_factory=dict)


def count_gaps(history: CallHistory, is_asked: Bools, is_open: Bools) -> Gaps:
    """An answer that a row didn't need is no gap."""
    counts: list[dict[str, int]] = [{}, {}, {}]
    for j, statuses in enumerate(history.statuses.T):
        name, is_owed = history.viewers[j], is_open[:, j] & (statuses != CallStatus.SKIPPED)
        # A provider that turns down every item more likely has a wrong setting.
        is_refused = is_owed & (statuses == CallStatus.ANSWERED).any()
        if is_refused.any():
            is_refused &= history.was_turned_down(name)
        marks = is_owed & ~is_refused, is_refused, is_asked & history.is_unreadable[:, j]
        for by_provider, is_marked in zip(counts, marks, strict=True):
            if is_marked.any():
                by_provider[name] = int(is_marked.sum())
    return Gaps(*counts)


def count_tokens(settings: Settings, table: Table) -> Floats | None:
    """Return each row's likely and greatest count, if any price depends on that."""
    if not any(isinstance(provider.price, TokenPrice) for provider in settings.providers):
        return None
    counts = (tokens_in(item_of(row)[0]) for row in table.rows())
    return np.fromiter(counts, (np.float64, 2))


def estimate(settings: Settings, is_open: Bools, tokens: Floats | None) -> CostEstimate:
    providers, counts = settings.providers, is_open.sum(axis=0).tolist()
    prices, highest = np.zeros((2, len(providers)))
    for j, provider in enumerate(providers):
        protocol, aligner, _ = asking(provider, settings.task)
        labels = aligner.labels
        # A model that turns out to think is given more room.
        while isinstance(protocol, Prompted) and (roomier := protocol.with_more_room(labels)):
            protocol = roomier
        pricing = Pricing(provider, protocol, labels)
        likely, most = (0, 0) if tokens is None else is_open[:, j] @ tokens / max(counts[j], 1)
        prices[j], highest[j] = pricing.likely(likely), pricing.most(most)
    # Under a cap, the worst case is each row's dearest providers.
    dearest_first = np.argsort(-prices, kind="stable")
    is_made = is_open[:, dearest_first]
    if settings.max_providers is not None:
        is_made &= is_made.cumsum(axis=1, dtype=np.int16) <= settings.max_providers
    return CostEstimate(
        calls={provider.name: count for provider, count in zip(providers, counts, strict=True)},
        total_calls=int(is_made.sum()),
        cost=float(is_made.sum(axis=0) @ prices[dearest_first]),
        most_cost=float(is_made.sum(axis=0) @ highest[dearest_first]),
        unpriced=[p.name for p, n in zip(providers, counts, strict=True) if n and p.price is None],
    )
