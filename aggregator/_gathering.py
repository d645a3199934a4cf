"""Gather one item's answers: whom to ask, in what rounds, and within which limits."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from aggregator._config import Settings
from aggregator._errors import ConfigError
from aggregator._items import Item
from aggregator._provider import Provider
from aggregator._results import Failure, Spending
from aggregator._validation import suggest
from aggregator.client.calls import Call
from aggregator.client.fanout import Fanout
from aggregator.client.peer import Peer
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.stream import Stream
from aggregator.selection.planner import Planner
from aggregator.selection.routes import Candidate

_MIN_WINDOW, _WARM_UP_WINDOW, _MAX_WINDOW = 32, 128, 4096
_ENOUGH = "enough others had answered"
OVER_BUDGET = "the budget is spent"


@dataclass
class Gathered:
    id: str | int | None
    peers: Mapping[str, Peer] = field(default_factory=dict)
    calls: Mapping[str, Call] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    is_unbiased: bool = True
    is_over_budget: bool = False
    refusal: str | None = None
    """Why the item itself could not be sent."""

    @property
    def vectors(self) -> dict[str, Floats]:
        return {name: call.vector for name, call in self.calls.items() if call.vector is not None}

    @property
    def failures(self) -> dict[str, Failure]:
        return {name: call.failure for name, call in self.calls.items() if call.failure}

    @property
    def spent(self) -> Spending:
        costs = [self.cost_of(name) or 0.0 for name in self.calls]
        return Spending(calls=sum(call.attempts for call in self.calls.values()), cost=sum(costs))

    def cost_of(self, name: str) -> float | None:
        price = self.peers[name].provider.price
        return None if price is None else price * self.calls[name].attempts

    def shortfall(self, min_answers: int) -> str | None:
        """Say why these answers don't make a label, if they don't."""
        vectors = self.vectors
        missing = [
            n for n, peer in self.peers.items() if peer.provider.required and n not in vectors
        ]
        if self.refusal or not self.peers:
            return self.refusal or "there are no providers; add one"
        if not missing and len(vectors) >= min_answers:
            return None
        if self.is_over_budget:
            return f"{OVER_BUDGET}; raise `max_calls` or `max_cost` to go on"
        if missing:
            return f"the required provider {missing[0]!r} did not answer"
        return (
            f"{len(vectors)} of {len(self.peers)} providers answered; min_answers is {min_answers}"
        )


class Gatherer:
    def __init__(self, settings: Settings, stream: Stream) -> None:
        # Replaced, never changed, so an item in flight keeps the providers that it began with.
        self.peers: Mapping[str, Peer] = {}
        self._settings = settings
        self._stream = stream
        self.planner = Planner(stream, settings.frugal, settings.min_answers)

    def admit(self, providers: Iterable[Provider]) -> None:
        peers = dict(self.peers)
        for provider in providers:
            self._check(provider, [peer.provider for peer in peers.values()])
            peers[provider.name] = Peer(provider, self._settings.classes)
        self._set_peers(peers)

    def dismiss(self, name: str) -> Peer:
        if name not in self.peers:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self.peers)}")
        leaving = self.peers[name]
        self._set_peers({key: peer for key, peer in self.peers.items() if peer is not leaving})
        return leaving

    async def gather(self, fanout: Fanout, item: Item, *, patient: bool) -> Gathered:
        peers, settings = self.peers, self._settings
        route, is_over_budget = self.planner.route(list(peers)), False
        with fanout.inquiry(settings.deadline, patient, settings.enough_answers) as inquiry:
            names = route.next_round({})
            while names:
                if not inquiry.send({peers[name]: item.data for name in names}):
                    route.skip(names + route.waiting, OVER_BUDGET)
                    is_over_budget = True
                    break
                # One provider that hangs must leave the others time to answer.
                patience = None if patient or not route.waiting else inquiry.time_left / 2
                is_settled = await inquiry.settle(patience)
                if inquiry.has_enough:
                    route.skip(route.waiting, _ENOUGH)
                gone = [name for name in route.waiting if self.peers.get(name) is not peers[name]]
                route.skip(gone, "it was removed meanwhile")
                names = route.next_round(inquiry.vectors) if is_settled else route.everyone_left()
            await inquiry.settle()
        calls = {name: inquiry.calls[name] for name in peers if name in inquiry.calls}
        route.skip([n for n, c in calls.items() if c.vector is None and not c.failure], _ENOUGH)
        return Gathered(item.id, peers, calls, route.skipped, route.is_unbiased, is_over_budget)

    async def replan_if_due(self) -> None:
        if work := self.planner.due_work():
            self.planner.adopt(await asyncio.to_thread(work))

    def window(self) -> int:
        """Enough items under way to fill every lane, and to have the next batches ready."""
        fullest = max(
            (p.concurrency * p.provider.batch_size for p in self.peers.values()), default=0
        )
        # Items that start before the warm-up ends go to everyone, however late they finish.
        most = _WARM_UP_WINDOW if self.planner.is_warming_up else _MAX_WINDOW
        return min(max(2 * fullest, _MIN_WINDOW), most)

    def _set_peers(self, peers: Mapping[str, Peer]) -> None:
        self.peers, stream = peers, self._stream
        stream.activate(peers, exclusively=True)
        for name, peer in peers.items():
            stream.describe(name, peer.aligner.covers, peer.provider.family)
        if not any(stream.weights().values()):  # There would be nothing to decide with meanwhile.
            stream.refit_if_due()
        providers = [peer.provider for peer in peers.values()]
        self.planner.set_candidates(
            [Candidate(p.name, p.price, p.is_local, p.required) for p in providers]
        )

    def _check(self, provider: Provider, others: Iterable[Provider]) -> None:
        if self._settings.max_cost is not None and provider.price is None and not provider.is_local:
            raise ConfigError(
                f"provider {provider.name!r} has no `price`, so max_cost can't be kept; "
                "give it one, or 0 if it is free"
            )
        for other in others:
            if other.name == provider.name:
                raise ConfigError(
                    f"there is already a provider {provider.name!r}; remove it first, "
                    "or choose another name"
                )
            is_shared = provider.account and provider.account == other.account
            if is_shared and provider.rate_limit != other.rate_limit:
                raise ConfigError(
                    f"providers {other.name!r} and {provider.name!r} share the account "
                    f"{provider.account!r}; give them the same rate_limit"
                )
