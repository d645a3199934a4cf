"""One item's calls to several providers, all under way at once."""

import asyncio
import time
from collections.abc import Callable, Mapping

from aggregator._items import as_bytes
from aggregator._results import Failure, FailureKind
from aggregator.client.budget import OVER_BUDGET, Budget
from aggregator.client.calls import STOPPED, Call
from aggregator.client.handle import ProviderHandle
from aggregator.client.status import is_about_item
from aggregator.ensemble.answers import Floats
from aggregator.privacy.payload import Payload

IsEnough = Callable[[Mapping[str, Floats]], bool]
_TOO_COSTLY = Failure(
    FailureKind.BUDGET,
    "this item alone could cost more than `max_cost`; raise that, or shorten the item",
)
_NO_ROOM = Failure(
    FailureKind.BUDGET, "not tried, since it is failing and the budget has room only for the others"
)


class CallGroup:
    """Each call has its own clock. They share one timer, which is set for the first to run out."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        submit: Callable[[ProviderHandle, Call], None],
        budget: Budget,
        deadline: float,
        *,
        bulk: bool,
        enough: IsEnough | None,
        on_end: Callable[[str, Call], None],
    ) -> None:
        self.calls: dict[str, Call] = {}
        self.vectors: dict[str, Floats] = {}
        self.deadline, self.is_bulk = deadline, bulk
        self._loop, self._submit = loop, submit
        self._budget = budget
        self._on_end = on_end
        self._enough = enough
        self._started = time.monotonic()
        self._pending: dict[Call, ProviderHandle] = {}
        self._payloads: Mapping[ProviderHandle, Payload] = {}
        self._declined: dict[ProviderHandle, Call] = {}
        """These count against their providers only if another can answer the item."""
        self._is_settled = True
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = STOPPED

    @property
    def step_timeout(self) -> float | None:
        """The time limit for any step but the last, so that a hung step leaves time for others."""
        return None if self.is_bulk else (self._started + self.deadline - time.monotonic()) / 2

    @property
    def has_enough(self) -> bool:
        if self._enough is None or not self._enough(self.vectors):
            return False
        return not any(handle.provider.required for handle in self._pending.values())

    async def send(
        self, payloads: Mapping[ProviderHandle, Payload], n_failures: Mapping[str, int]
    ) -> str | None:
        """Start these calls, or say why the budget doesn't allow them all."""
        charges = {each: each.pricing.charge_for(sent.data) for each, sent in payloads.items()}
        listed = [*charges.values()]
        unsent: dict[ProviderHandle, Failure] = {}
        if self._budget.could_never_afford(listed):
            unsent = dict.fromkeys(charges, _TOO_COSTLY)
        elif refusal := await self._budget.reserve(listed):
            # A provider that is failing would probably cost nothing, so it must not end the work.
            unsent = {each: _NO_ROOM for each in charges if each.health.n_lost}
            others = [charge for each, charge in charges.items() if each not in unsent]
            can_do_without = refusal == OVER_BUDGET and unsent and others
            if not can_do_without or await self._budget.reserve(others):
                return refusal
        # In bulk work, a call has the whole deadline from when it is sent.
        expires_at = STOPPED if self.is_bulk else self._started + self.deadline
        calls = {Call(payloads[each], self, expires_at, charges[each]): each for each in payloads}
        self._pending |= calls
        if calls:
            self._is_settled, self._payloads = False, payloads
            self.watch(expires_at)
        for call, handle in calls.items():
            self.calls[handle.name] = call
            call.n_earlier_failures = n_failures.get(handle.name, 0)
            if handle in unsent:
                call.charge = None
                call.end(unsent[handle])
            else:
                self._submit(handle, call)
        return None

    async def settle(self, seconds: float | None = None) -> bool:
        """Wait until every call has ended, or enough have. Say whether that came in time."""
        if not self._is_settled:
            self._waiter = waiter = self._loop.create_future()
            await (waiter if seconds is None else asyncio.wait([waiter], timeout=seconds))
        return self._is_settled

    def close(self) -> None:
        """Abandon whatever is still pending. A caller's cancellation counts against nobody."""
        if self._pending:
            self._abandon(is_outrun=self.has_enough)
        if self._declined:
            self._count_declined()
        if not self._pending:
            self._stop_timer()

    def watch(self, expires_at: float) -> None:
        if expires_at < self._timer_at:
            self._stop_timer()
            delay, self._timer_at = expires_at - time.monotonic(), expires_at
            self._timer = self._loop.call_later(delay, self._expire_calls)

    def call_ended(self, call: Call) -> None:
        handle = self._pending.pop(call)
        health = handle.health
        if call.vector is None or health.cause is not None:
            health.count(call)
        call.settle(self._budget)
        if call.is_watched:
            health.status.watched.remove(call)
            health.status.count(call)
            if not self._pending:
                self._stop_timer()
            return
        if call.vector is not None and call.partial is None:
            health.status.count_answer(call)
        elif call.cause is not None and is_about_item(call.cause):
            self._declined[handle] = call
        else:
            health.status.count(call)
        if call.vector is not None:
            self.vectors[handle.name], health.has_answered = call.vector, True
        self._on_end(handle.name, call)
        if not self._pending or (self._enough and self.has_enough):
            self._is_settled = True
            if self._waiter is not None and not self._waiter.done():
                self._waiter.set_result(None)

    def _abandon(self, *, is_outrun: bool) -> None:
        for call, handle in list(self._pending.items()):
            if call.is_watched:
                continue
            health = handle.health
            if is_outrun and health.job is None and health.status.cut_short(call):
                self.calls[handle.name] = call.run_on(self._budget)
            else:
                call.end(None)

    def _count_declined(self) -> None:
        bad_item = None
        if self.vectors.keys() <= {handle.name for handle in self._declined}:
            bad_item = hash(as_bytes(next(iter(self._payloads.values())).data, exact=True))
        while self._declined:
            handle, call = self._declined.popitem()
            handle.health.status.count(call, bad_item)

    def _expire_calls(self) -> None:
        now = max(time.monotonic(), self._timer_at)  # A loop may round a timer down.
        self._stop_timer()
        for call in list(self._pending):
            if call.expires_at <= now:
                call.expire()
            else:
                self.watch(call.expires_at)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = None, STOPPED
