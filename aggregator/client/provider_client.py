"""Deliver calls to one provider: in batches, within its limits, retrying what may succeed."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from functools import partial
from typing import Any

import httpx
from tenacity import AsyncRetrying, retry_if_exception, wait_random_exponential

from aggregator._results import Failure, FailureKind
from aggregator.client.budget import Budget
from aggregator.client.calls import Call, CallBatch, still_waiting
from aggregator.client.errors import RequestError
from aggregator.client.handle import ProviderHandle
from aggregator.client.limiter import Limiter
from aggregator.config.provider import Provider
from aggregator.privacy.ledger import Ledger
from aggregator.protocols.json_template import FAILED_FOR_NOW
from aggregator.protocols.prompting import CUT_OFF
from aggregator.protocols.tokens import usage_of
from aggregator.storage.ledger import NOT_SENT

# Long enough for concurrent callers to share a batch, short enough not to be felt by one.
LINGER_SECONDS = 0.002
FIRST_BACKOFF, _LONGEST_BACKOFF = 0.2, 5.0
CLOSED = Failure(FailureKind.UNAVAILABLE, "the aggregator was closed first")


class ProviderClient:
    def __init__(
        self,
        handle: ProviderHandle,
        limiter: Limiter | None,
        budget: Budget,
        ledger: Ledger | None,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self._handle, self._loop = handle, asyncio.get_running_loop()
        self._provider = handle.provider
        self._health = handle.health
        self._health.start_on_this_loop(limiter)
        self._budget = budget
        self._ledger = ledger
        self._endpoint = handle.open_endpoint(transport)
        self._slots = asyncio.Semaphore(handle.concurrency)
        self._filling: CallBatch | None = None
        self._batches: dict[asyncio.Task[None], CallBatch] = {}

    def submit(self, call: Call) -> None:
        """Start a call on its way. It joins the newest batch, if that has not yet left."""
        if refusal := self._health.refusal(call):
            call.end(refusal)
        elif call.n_earlier_failures:
            # An item that has failed before goes alone, so that it can't sink the same batch again.
            self._start_batch(size=1).add(call)
        else:
            if self._filling is None or self._filling.is_sealed:
                self._filling = self._start_batch(self._provider.batch_size)
            self._filling.add(call)

    async def drain(self) -> None:
        while self._batches:
            await asyncio.wait(self._batches)

    async def aclose(self) -> None:
        for task in self._batches:
            task.cancel()
        await self.drain()
        await self._endpoint.aclose()

    def _start_batch(self, size: int) -> CallBatch:
        batch = CallBatch(size)
        batch.task = self._loop.create_task(self._run(batch))
        batch.task.add_done_callback(self._finish)
        self._batches[batch.task] = batch
        return batch

    async def _run(self, batch: CallBatch) -> None:
        if not batch.is_sealed:
            await asyncio.sleep(LINGER_SECONDS)
        try:
            await self._deliver(batch, batch.calls, is_split=False)
        except asyncio.CancelledError:
            # Only a deadline counts against the provider, never a caller's cancellation.
            if late := next((call.failure for call in batch.calls if call.overran), None):
                self._endpoint.give_up_on_hung()
                error = RequestError(late.kind, late.message, status=late.status, transient=True)
                self._health.note(batch.calls, batch.sent_at, error)
                self._health.give_up(batch.calls, error)
            raise

    def _finish(self, task: asyncio.Task[None]) -> None:
        """Leave no call hanging, even if a user's transport raised something unforeseen."""
        batch = self._batches.pop(task)
        if batch is self._filling:
            self._filling = None
        error = None if task.cancelled() else task.exception()
        for call in batch.calls:
            if not call.has_ended:
                message = f"sending raised {type(error).__name__}"
                call.end(Failure(FailureKind.CONNECTION, message) if error else CLOSED)

    async def _deliver(self, batch: CallBatch, calls: list[Call], *, is_split: bool) -> None:
        try:
            try:
                await self._attempt(batch, calls)
            except RequestError as error:
                # tenacity takes about 40 µs of CPU, so it joins only after a failure.
                await self._retry(error, batch, calls, is_split)
        except RequestError as error:
            await self._split_or_fail(error, batch, calls)

    async def _retry(
        self, first_error: RequestError, batch: CallBatch, calls: list[Call], is_split: bool
    ) -> None:
        """Attempt a failed request again while that is worth it, and else raise its last error."""
        health, retries_left = self._health, self._provider.retries

        def is_worth_retrying(error: BaseException) -> bool:
            nonlocal retries_left
            if not (isinstance(error, RequestError) and error.transient):
                return False
            if is_split and error.blames_item:  # It was retried before the split.
                return False
            if not health.is_waited_out(calls[0], error):
                retries_left -= 1
            return retries_left >= 0 and not health.is_closed_to(calls[0])

        def has_time(backoff: float) -> bool:
            seconds = max(backoff, health.pause.left)
            return any(health.can_wait(call, seconds) for call in still_waiting(calls))

        backoff = random.uniform(0, FIRST_BACKOFF)
        if not (is_worth_retrying(first_error) and has_time(backoff)):
            raise first_error
        await asyncio.sleep(backoff)
        retrying = AsyncRetrying(  # A new one each time, since tasks that share one skip retries.
            retry=retry_if_exception(is_worth_retrying),
            wait=wait_random_exponential(multiplier=2 * FIRST_BACKOFF, max=_LONGEST_BACKOFF),
            stop=lambda state: not has_time(state.upcoming_sleep),
            reraise=True,
        )
        await retrying(self._attempt, batch, calls)

    async def _split_or_fail(
        self, error: RequestError, batch: CallBatch, calls: list[Call]
    ) -> None:
        waiting = still_waiting(calls)
        if error.blames_item and len(waiting) > 1 and not self._health.is_closed_to(calls[0]):
            # Halving finds a bad item in a few round trips, and its neighbours still get answers.
            middle = len(waiting) // 2
            async with asyncio.TaskGroup() as halves:
                for half in (waiting[:middle], waiting[middle:]):
                    halves.create_task(self._deliver(batch, half, is_split=True))
        else:
            self._health.give_up(calls, error)
            for call in waiting:
                call.end(error.failure)

    async def _attempt(self, batch: CallBatch, calls: list[Call]) -> None:
        """Make one attempt, and repeat it at once if the reply shows which option to change."""
        while waiting := still_waiting(calls):
            for call in waiting:
                call.queued()
            if unpaid := [call for call in waiting if not call.is_paid_for]:
                # Pay before taking a slot: the budget may be waiting on calls that need one.
                await self._pay_for(unpaid)
            # A slot first and the rate limit second, so that freed slots can't cause a burst.
            async with self._slots:
                try:
                    await self._take_turn(batch, calls)
                finally:
                    self._health.end_turn(calls)

    async def _take_turn(self, batch: CallBatch, calls: list[Call]) -> None:
        turn_at = await self._health.wait(calls)
        batch.is_sealed = True
        if not ((waiting := still_waiting(calls)) and self._is_covered(waiting[0])):
            return
        if self._ledger is None:
            await self._exchange(batch, waiting, turn_at)
        else:
            async with _in_ledger(self._ledger, self._provider, waiting):
                if waiting := still_waiting(calls):
                    await self._exchange(batch, waiting, turn_at)

    async def _exchange(self, batch: CallBatch, calls: list[Call], sent_at: float) -> None:
        items, protocol = [call.payload.data for call in calls], self._handle.protocol
        request = self._endpoint.prepare(items, protocol)
        batch.sent_at = sent_at
        batch.is_connecting = partial(self._endpoint.is_connecting, request)
        try:
            answers = await self._send(request, calls, items)
        except RequestError as error:
            self._account_for(error, calls)
            self._health.note(calls, sent_at, error)
            if error.parameter and self._handle.do_without(error.parameter, protocol):
                return
            raise
        finally:
            batch.is_connecting = None
        failed = [call for call, raw in zip(calls, answers, strict=True) if raw is FAILED_FOR_NOW]
        outage = _outage_on_some_items() if failed else None
        self._health.note(calls, sent_at, outage if len(failed) == len(calls) else None)
        if answers[0] is CUT_OFF and self._handle.make_room(protocol):
            calls[0].last_failure = CUT_OFF
            return
        outcomes = self._handle.aligner.align_all(answers, items, self._handle.secrets)
        for call, raw, outcome in zip(calls, answers, outcomes, strict=True):
            if raw is not FAILED_FOR_NOW:
                call.raw = raw
                call.end(outcome)
        if outage is not None:
            self._account_for(outage, failed)
            raise outage

    async def _pay_for(self, calls: list[Call]) -> None:
        """Pay for them together, or the budget would wait for one that waits for the others."""
        for call in calls:
            call.settle(self._budget)
        charges = [self._handle.pricing.charge_for(call.payload.data) for call in calls]
        refusal = await self._budget.reserve(charges)
        for call, charge in zip(calls, charges, strict=True):
            if refusal:
                last = f" (last: {call.last_failure})" if call.last_failure else ""
                call.end(Failure(FailureKind.BUDGET, f"not tried again, since {refusal}{last}"))
            elif call.has_ended:
                self._budget.settle(charge, None)
            else:
                call.charge, call.is_paid_for = charge, True

    def _is_covered(self, call: Call) -> bool:
        """Say whether the call's reserved charge still covers it.

        The reply's token limit may have been raised while the call waited. A call that is priced by
        the token is never batched.
        """
        held, charge_for = call.charge, self._handle.pricing.charge_for
        if held and held.is_estimate and held.amount != charge_for(call.payload.data).amount:
            call.settle(self._budget)
            call.is_paid_for = False
        return call.is_paid_for

    async def _send(self, request: Any, calls: list[Call], items: list[Any]) -> Sequence[Any]:
        now, handle = time.monotonic(), self._handle
        for call in calls:
            call.sent(now)
            call.setup = handle.setup

        def note(reply: Any) -> None:
            if usage := usage_of(reply):
                calls[0].settle(self._budget, handle.pricing.settle(usage))
            version = handle.versions.read(reply, items)
            for call in calls:
                call.version = version

        sending = self._endpoint.send(request, len(calls), note)
        # Outside a job and with no timeout, each call's own clock ends the attempt at the deadline.
        is_timed = self._health.job or self._provider.timeout
        answers = await (self._in_time(sending, calls[0]) if is_timed else sending)
        if len(answers) != len(calls):
            message = f"the reply has {len(answers)} answers for {len(calls)} items"
            raise RequestError(FailureKind.BAD_REPLY, message)
        return answers

    async def _in_time(self, sending: Awaitable[Sequence[Any]], call: Call) -> Sequence[Any]:
        job, began = self._health.job, time.monotonic()
        try:
            if job is not None:
                return await job.in_time(sending, call.n_earlier_failures)
            async with asyncio.timeout(self._provider.timeout):
                return await sending
        except TimeoutError:
            self._endpoint.give_up_on_hung()
            message = f"no answer within the timeout of {round(time.monotonic() - began, 1):g} s"
            # A job tries again at its end, and gives more time then.
            raise RequestError(FailureKind.TIMEOUT, message, transient=job is None) from None

    def _account_for(self, error: RequestError, calls: list[Call]) -> None:
        for call in calls:
            call.last_failure = error.failure
            if error.never_left and not call.has_ended:
                call.never_left()
            elif error.is_refusal and not call.has_ended:
                call.refused()
            else:  # No vendor charges for the tokens of a request that it failed.
                call.settle(self._budget, None if error.failure.status is None else Decimal())


def _outage_on_some_items() -> RequestError:
    """It is treated as a 500 is, but only the items that it struck are sent again."""
    kind, message = FAILED_FOR_NOW.kind, FAILED_FOR_NOW.message
    return RequestError(kind, message, transient=True, blames_item=True)


@asynccontextmanager
async def _in_ledger(ledger: Ledger, provider: Provider, calls: list[Call]) -> AsyncIterator[None]:
    """Enter the calls in the ledger before the block may send them, and their outcomes after."""
    entries = ledger.draft(provider, [call.payload for call in calls])
    attempts_before = [call.attempts for call in calls]
    try:
        if error := await ledger.announce(entries):
            raise RequestError(FailureKind.WITHHELD, str(error))
        yield
    finally:
        ledger.settle(entries, list(map(_outcome, calls, attempts_before)))


def _outcome(call: Call, attempts_before: int) -> str:
    if call.attempts == attempts_before:
        return NOT_SENT
    if failure := call.failure or call.last_failure:
        return str(failure.kind)
    return "cancelled" if call.vector is None else "answered"
