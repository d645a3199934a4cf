"""Gather one item's answers: whom to ask, in what rounds, and within which limits."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from types import MappingProxyType

from aggregator._config import Settings
from aggregator._gathered import Gathered
from aggregator._items import Item
from aggregator._results import Failure
from aggregator._roster import Roster
from aggregator._safeguards import Safeguards
from aggregator.client.calls import Call
from aggregator.client.fanout import Fanout
from aggregator.client.inquiry import Inquiry
from aggregator.client.peer import Peer
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.stream import Stream
from aggregator.privacy.gate import NOT_CLEARED
from aggregator.privacy.release import Release
from aggregator.selection.planner import Planner
from aggregator.selection.routes import Route

_MIN_WINDOW, _WARM_UP_WINDOW, _MAX_WINDOW = 32, 128, 4096
_ENOUGH = "enough others had answered"
_REMOVED = "it was removed meanwhile"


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
        self._settings = settings
        self._safeguards = safeguards
        self.planner = Planner(
            stream, settings.frugal, settings.min_answers, settings.max_providers
        )
        self.roster = Roster(settings, stream, self.planner, safeguards.gate)
        self.roster.admit(settings.providers)

    async def gather(
        self, fanout: Fanout, item: Item, *, patient: bool, history: History = _NO_HISTORY
    ) -> Gathered:
        deadline, enough = self._settings.deadline, self._settings.enough_answers
        while True:
            with fanout.inquiry(deadline, patient, enough, history.ended) as inquiry:
                if gathered := await self._inquire(inquiry, item, history):
                    return gathered

    async def replan_if_due(self) -> None:
        if work := self.planner.due_work():
            self.planner.adopt(await asyncio.to_thread(work))

    def window(self) -> int:
        """Enough items under way to fill every lane, and to have the next batches ready."""
        # Items that start before the warm-up ends go to everyone, however late they finish.
        most = _WARM_UP_WINDOW if self.planner.is_warming_up else _MAX_WINDOW
        return min(max(2 * self.roster.capacity, _MIN_WINDOW), most)

    async def _inquire(self, inquiry: Inquiry, item: Item, history: History) -> Gathered | None:
        """Return None, having sent nothing, if a provider left while the item was at the gate."""
        peers, guards = self.roster.peers, self._safeguards
        done = [n for n in peers if n in history.answers or n in history.declined_by]
        providers = [peer.provider for name, peer in peers.items() if name not in done]
        verdicts = await guards.release(item, providers, inquiry.patience)
        releases = {n: v for n, v in verdicts.items() if isinstance(v, Release)}
        async with guards.cached(providers, releases, inquiry.patience) as inquiry.vectors:
            if self._departed(peers):
                return None
            inquiry.vectors |= history.answers
            cached = dict(inquiry.vectors)
            route = self.planner.route([*done, *releases], {*cached, *history.seen_by})
            to_send = {n: release for n, release in releases.items() if n not in cached}
            refusal = await self._follow(route, inquiry, peers, to_send, history)
        inquiry.abandon()
        calls = {n: inquiry.calls[n] for n in peers if n in inquiry.calls}
        route.skip([n for n, c in calls.items() if c.vector is None and not c.failure], _ENOUGH)
        route.skip([n for n in peers if n not in verdicts and n not in done], NOT_CLEARED)
        return Gathered(
            item.id,
            peers,
            calls,
            fresh={n: call.vector for n, call in calls.items() if call.vector is not None},
            cached=cached,
            skipped={n: why for n, why in route.skipped.items() if n not in cached},
            withheld={n: v for n, v in verdicts.items() if isinstance(v, Failure)},
            is_selective=route.is_selective,
            budget_refusal=refusal,
        )

    async def _follow(
        self,
        route: Route,
        inquiry: Inquiry,
        peers: Mapping[str, Peer],
        to_send: Mapping[str, Release],
        history: History,
    ) -> str | None:
        """Ask round by round. If the budget cuts that short, say why."""
        is_settled = True
        while route.waiting and (
            not inquiry.has_enough
            or any(peers[name].provider.required for name in to_send.keys() & route.waiting)
        ):
            departed = self._departed(peers)
            route.skip([n for n in departed if n in to_send and n in route.waiting], _REMOVED)
            names = route.next_round(inquiry.vectors) if is_settled else route.everyone_left()
            if not names:
                break
            names = [name for name in names if name in to_send]
            if refusal := await inquiry.send({peers[name]: to_send[name] for name in names}):
                route.skip(names + route.waiting, refusal)
                await inquiry.settle()
                return refusal
            history.sending(names, route.is_selective)
            is_settled = await inquiry.settle(inquiry.patience if route.waiting else None)
        route.skip(route.waiting, _ENOUGH)
        await inquiry.settle()
        return None

    def _departed(self, peers: Mapping[str, Peer]) -> list[str]:
        now = self.roster.peers
        return [] if now is peers else [n for n, peer in peers.items() if now.get(n) is not peer]
