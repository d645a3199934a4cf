"""Gather one item's answers: whom to ask, in what rounds, and within which limits."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import MappingProxyType

from aggregator._config import Settings
from aggregator._errors import ConfigError
from aggregator._items import Item
from aggregator._provider import Provider
from aggregator._results import Failure, Spending
from aggregator._safeguards import Safeguards
from aggregator._validation import suggest
from aggregator.client.budget import OVER_BUDGET
from aggregator.client.calls import Call
from aggregator.client.fanout import Fanout
from aggregator.client.inquiry import Inquiry
from aggregator.client.peer import Peer
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.stream import Stream
from aggregator.privacy.gate import NOT_CLEARED
from aggregator.privacy.release import Release
from aggregator.selection.planner import Planner
from aggregator.selection.routes import Candidate, Route

_MIN_WINDOW, _WARM_UP_WINDOW, _MAX_WINDOW = 32, 128, 4096
_ENOUGH = "enough others had answered"
_REMOVED = "it was removed meanwhile"


@dataclass
class Gathered:
    id: str | int | None
    peers: Mapping[str, Peer] = field(default_factory=dict)
    calls: Mapping[str, Call] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    cached: dict[str, Floats] = field(default_factory=dict)
    withheld: dict[str, Failure] = field(default_factory=dict)
    is_selective: bool = False
    budget_refusal: str | None = None
    refusal: str | None = None
    """Why the item itself could not be sent."""

    @property
    def is_over_budget(self) -> bool:
        return self.budget_refusal is not None

    @property
    def vectors(self) -> dict[str, Floats]:
        fresh = {name: call.vector for name, call in self.calls.items() if call.vector is not None}
        return fresh | self.cached

    @property
    def evidence(self) -> dict[str, Floats]:
        """The answers to learn from. Cached ones were learnt from when they were new."""
        fresh = {name: vector for name, vector in self.vectors.items() if name not in self.cached}
        return {} if self.is_selective or (self.cached and len(fresh) < 2) else fresh

    @property
    def failures(self) -> dict[str, Failure]:
        return {name: c.failure for name, c in self.calls.items() if c.failure} | self.withheld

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
        if self.budget_refusal == OVER_BUDGET:
            return f"{OVER_BUDGET}; raise `max_calls` or `max_cost` to go on"
        if self.budget_refusal:
            return self.budget_refusal
        if list(self.skipped.values()).count(NOT_CLEARED) == len(self.peers):
            return "no provider's `trust` is as high as the item's sensitivity"
        if missing:
            return f"the required provider {missing[0]!r} did not answer"
        return (
            f"{len(vectors)} of {len(self.peers)} providers answered; min_answers is {min_answers}"
        )


class History:
    """What earlier runs did for an item, and where this run's progress goes."""

    answers: Mapping[str, Floats] = MappingProxyType({})
    seen_by: Set[str] = frozenset()
    declined_by: Set[str] = frozenset()
    """Asking these again would give no vote either."""

    def sending(self, names: Sequence[str], is_selective: bool) -> None:
        pass

    def ended(self, name: str, call: Call) -> None:
        pass


_NO_HISTORY = History()


class Gatherer:
    def __init__(self, settings: Settings, stream: Stream, safeguards: Safeguards) -> None:
        # Replaced, never changed, so an item in flight keeps the providers that it began with.
        self.peers: Mapping[str, Peer] = {}
        self._settings = settings
        self._stream = stream
        self._safeguards = safeguards
        self.planner = Planner(
            stream, settings.frugal, settings.min_answers, settings.max_providers
        )

    def admit(self, providers: Iterable[Provider]) -> None:
        self.replace([*(peer.provider for peer in self.peers.values()), *providers])

    def replace(self, providers: Iterable[Provider]) -> list[Peer]:
        """Change nothing if any is wrong. Return the peers that have left."""
        before, peers = self.peers, dict[str, Peer]()
        for provider in providers:
            self._check(provider, [peer.provider for peer in peers.values()])
            known = before.get(provider.name)
            is_same = known is not None and known.provider == provider
            peers[provider.name] = (
                known if known and is_same else Peer(provider, self._settings.classes)
            )
            self._safeguards.gate.prepare_for(provider)
        self._set_peers(peers)
        return [peer for name, peer in before.items() if peers.get(name) is not peer]

    def dismiss(self, name: str) -> Peer:
        if name not in self.peers:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self.peers)}")
        leaving = self.peers[name]
        self._set_peers({key: peer for key, peer in self.peers.items() if peer is not leaving})
        return leaving

    async def gather(
        self, fanout: Fanout, item: Item, *, patient: bool, history: History = _NO_HISTORY
    ) -> Gathered:
        while not (gathered := await self._try_to_gather(fanout, item, patient, history)):
            pass
        return gathered

    async def _try_to_gather(
        self, fanout: Fanout, item: Item, patient: bool, history: History
    ) -> Gathered | None:
        """Return None, having sent nothing, if a provider left while the item was at the gate."""
        peers, settings, guards = self.peers, self._settings, self._safeguards
        gathered = Gathered(item.id, peers)
        done = [n for n in peers if n in history.answers or n in history.declined_by]
        providers = [peer.provider for name, peer in peers.items() if name not in done]
        with fanout.inquiry(
            settings.deadline, patient, settings.enough_answers, history.ended
        ) as inquiry:
            verdicts = await guards.release(item, providers, inquiry.patience)
            releases = {n: v for n, v in verdicts.items() if isinstance(v, Release)}
            gathered.withheld = {n: v for n, v in verdicts.items() if isinstance(v, Failure)}
            async with guards.cached(providers, releases, inquiry.patience) as inquiry.vectors:
                if self.peers is not peers and not peers.items() <= self.peers.items():
                    return None
                inquiry.vectors |= history.answers
                gathered.cached = dict(inquiry.vectors)
                route = self.planner.route([*done, *releases], {*gathered.cached, *history.seen_by})
                to_send = {
                    n: (peers[n], r) for n, r in releases.items() if n not in gathered.cached
                }
                gathered.budget_refusal = await self._follow(route, inquiry, to_send, history)
        gathered.calls = calls = {n: inquiry.calls[n] for n in peers if n in inquiry.calls}
        route.skip([n for n, c in calls.items() if c.vector is None and not c.failure], _ENOUGH)
        route.skip([p.name for p in providers if p.name not in verdicts], NOT_CLEARED)
        gathered.skipped = {n: why for n, why in route.skipped.items() if n not in gathered.cached}
        gathered.is_selective = route.is_selective
        return gathered

    async def _follow(
        self,
        route: Route,
        inquiry: Inquiry,
        to_send: Mapping[str, tuple[Peer, Release]],
        history: History,
    ) -> str | None:
        """Ask round by round. If the budget cuts that short, say why."""
        is_settled = True
        while not inquiry.has_enough or any(
            to_send[name][0].provider.required for name in to_send.keys() & route.waiting
        ):
            waiting = to_send.keys() & route.waiting
            route.skip([n for n in waiting if self.peers.get(n) is not to_send[n][0]], _REMOVED)
            names = route.next_round(inquiry.vectors) if is_settled else route.everyone_left()
            if not names:
                break
            names = [name for name in names if name in to_send]
            if refusal := await inquiry.send(dict(to_send[name] for name in names)):
                route.skip(names + route.waiting, refusal)
                await inquiry.settle()
                return refusal
            history.sending(names, route.is_selective)
            is_settled = await inquiry.settle(inquiry.patience if route.waiting else None)
        route.skip(route.waiting, _ENOUGH)
        await inquiry.settle()
        return None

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
            [
                Candidate(
                    p.name, p.price, p.url is None if p.local is None else p.local, p.required
                )
                for p in providers
            ]
        )

    def _check(self, provider: Provider, others: Sequence[Provider]) -> None:
        if self._settings.max_cost is not None and provider.price is None and provider.url:
            raise ConfigError(
                f"provider {provider.name!r} has no `price`, so max_cost can't be kept; "
                "give it one, or 0 if it is free"
            )
        cap = self._settings.max_providers
        if cap is not None and sum(each.required for each in [provider, *others]) > cap:
            raise ConfigError("more providers are `required` than max_providers allows; raise it")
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
