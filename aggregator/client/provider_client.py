"""Deliver calls to one provider: in batches, within its limits, retrying what may succeed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from decimal import Decimal
from functools import partial
from typing import Any

import httpx
from tenacity import AsyncRetrying, RetryCallState, wait_random_exponential

from aggregator._results import Failure, FailureKind
from aggregator.client.admission import Admission
from aggregator.client.budget import Budget
from aggregator.client.calls import Batch, Call, still_waiting
from aggregator.client.errors import RequestError
from aggregator.client.handle import ProviderHandle
from aggregator.client.limiter import Limiter
from aggregator.client.patience import AttemptClock
from aggregator.config.provider import Provider
from aggregator.privacy.ledger import NOT_SENT, Ledger
from aggregator.protocols.prompting import CUT_OFF
from aggregator.protocols.tokens import Tokens

# Long enough for concurrent callers to share a batch, short enough not to be felt by one.
LINGER_SECONDS = 0.002
BACKOFF = wait_random_exponential(multiplier=0.2, max=5)
_NO_SIGN_OF_AN_OUTAGE = {
    FailureKind.REJECTED,
    FailureKind.UNSUPPORTED_ITEM,
    FailureKind.UNAVAILABLE,
    FailureKind.WITHHELD,
    FailureKind.NO_VOTE,
}
_NO_PROBE = nullcontext()
_CLOSED = Failure(FailureKind.UNAVAILABLE, "the aggregator was closed first")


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
        self._breaker, self._pace = handle.breaker, handle.pace
        self._admission = Admission(handle, limiter)
        self._budget = budget
        self._ledger = ledger
        self._endpoint = handle.open_endpoint(transport)
        self._secrets = handle.secrets
        self._slots = asyncio.Semaphore(handle.concurrency)
        self._filling: Batch | None = None
        self._batches: dict[asyncio.Task[None], Batch] = {}
        self._is_refusing = False

    def submit(self, call: Call) -> None:
        """Start a call on its way. It joins the newest batch, if that has not yet left."""
        if self._is_refusing:
            call.end(_CLOSED)
        elif refusal := self._admission.refusal(call):
            call.end(refusal.failure)
        elif not (self._handle.pause.left and self._admission.outlasted_by_pause([call])):
            batch, is_alone = self._filling, call.n_earlier_failures > 0
            # An item that has failed before goes alone, so that it can't sink the same batch again.
            if batch is None or batch.is_sealed or is_alone:
                batch = Batch()
                self._filling = self._filling if is_alone else batch
                batch.task = self._loop.create_task(self._run(batch))
                batch.task.add_done_callback(self._finish)
                self._batches[batch.task] = batch
            batch.add(call)
            batch.is_sealed = is_alone or len(batch.calls) == self._provider.batch_size

    def refuse_calls(self) -> None:
        self._is_refusing = True

    async def drain(self) -> None:
        while self._batches:
            await asyncio.wait(self._batches)

    async def aclose(self) -> None:
        for task in self._batches:
            task.cancel()
        await self.drain()
        await self._endpoint.aclose()

    async def _run(self, batch: Batch) -> None:
        if not batch.is_sealed:
            await asyncio.sleep(LINGER_SECONDS)
        try:
            await self._deliver(batch, batch.calls, is_split=False)
        except asyncio.CancelledError:
            # Only a deadline counts against the provider, never a caller's cancellation.
            if late := next((call.failure for call in batch.calls if call.overran), None):
                self._endpoint.give_up_on_hung()
                self._admission.strike(late, batch.calls)
                self._pace.failed(late, batch.sent_at, None, is_doubtful=False)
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
                call.end(Failure(FailureKind.CONNECTION, message) if error else _CLOSED)

    async def _deliver(self, batch: Batch, calls: list[Call], *, is_split: bool) -> None:
        try:
            await self._attempt(batch, calls)
        except RequestError as problem:
            await self._recover(problem, batch, calls, is_split)

    async def _recover(
        self, problem: RequestError, batch: Batch, calls: list[Call], is_split: bool
    ) -> None:
        """Retry or split a failed request. tenacity has a cost, so it is used only from here on."""
        try:
            async for attempt in self._retrying(calls, is_split):
                with attempt:
                    if attempt.retry_state.attempt_number == 1:
                        raise problem
                    await self._attempt(batch, calls)
        except RequestError as last:
            problem = last
        else:
            return
        waiting = still_waiting(calls)
        if problem.blames_item and len(waiting) > 1 and not self._admission.is_down(calls[0]):
            # Halving finds a bad item in a few round trips, and its neighbours still get answers.
            middle = len(waiting) // 2
            async with asyncio.TaskGroup() as halves:
                for half in (waiting[:middle], waiting[middle:]):
                    halves.create_task(self._deliver(batch, half, is_split=True))
            return
        if problem.failure.kind not in _NO_SIGN_OF_AN_OUTAGE:
            self._admission.strike(problem.failure, calls, is_doubtful=problem.blames_item)
        is_unsent = problem.failure.kind is FailureKind.UNAVAILABLE
        for call in waiting:
            call.end((is_unsent and call.last_failure) or problem.failure)

    def _retrying(self, calls: list[Call], is_split: bool) -> AsyncRetrying:
        """Make a new `AsyncRetrying` each time, since tasks that share one skip retries."""

        n_counted = 0

        def is_worth_retrying(state: RetryCallState) -> bool:
            nonlocal n_counted
            error = state.outcome.exception() if state.outcome else None
            if not (isinstance(error, RequestError) and error.transient) or self._admission.is_down(
                calls[0]
            ):
                return False
            n_counted += not self._admission.is_waited_out(error, calls[0])
            return not (is_split and error.blames_item)  # It was retried before the split.

        def is_too_late(state: RetryCallState) -> bool:
            wait = max(state.upcoming_sleep, self._handle.pause.left)
            return not any(self._admission.can_wait(call, wait) for call in still_waiting(calls))

        return AsyncRetrying(
            retry=is_worth_retrying,
            wait=BACKOFF,
            stop=lambda state: n_counted > self._provider.retries or is_too_late(state),
            reraise=True,
        )

    async def _attempt(self, batch: Batch, calls: list[Call]) -> None:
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
                    self._pace.end_turn(calls)

    async def _take_turn(self, batch: Batch, calls: list[Call]) -> None:
        if not self._admission.is_open:
            await self._admission.wait_for_turn(calls)
        batch.is_sealed = True
        if not ((waiting := still_waiting(calls)) and self._is_covered(waiting[0])):
            return
        if self._ledger is None:
            await self._exchange(batch, waiting)
        else:
            async with _on_the_record(self._ledger, self._provider, waiting):
                if waiting := still_waiting(calls):
                    await self._exchange(batch, waiting)

    async def _exchange(self, batch: Batch, calls: list[Call]) -> None:
        items, protocol = [call.payload.data for call in calls], self._handle.protocol
        request = self._endpoint.prepare(items, protocol)
        with self._breaker.probe() if self._admission.is_down(calls[0]) else _NO_PROBE:
            batch.sent_at = sent_at = time.monotonic()
            batch.is_connecting = partial(self._endpoint.is_connecting, request)
            try:
                answers = await self._send(request, calls, sent_at)
            except RequestError as problem:
                self._account_for(problem, calls)
                self._admission.note(problem, calls, sent_at)
                if problem.parameter and self._handle.do_without(problem.parameter, protocol):
                    return
                raise
            finally:
                batch.is_connecting = None
        self._breaker.succeeded()
        self._pace.succeeded(sent_at)
        if patience := self._handle.patience:
            patience.answered_in(time.monotonic() - sent_at)
        if answers[0] is CUT_OFF and self._handle.make_room(protocol):
            calls[0].last_failure = CUT_OFF
            return
        outcomes = self._handle.aligner.align_all(answers, items, self._secrets)
        for call, raw, outcome in zip(calls, answers, outcomes, strict=True):
            call.raw = raw
            call.end(outcome)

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
        charge = call.charge
        if (
            charge
            and charge.is_estimate
            and charge != self._handle.pricing.charge_for(call.payload.data)
        ):
            call.settle(self._budget)
            call.is_paid_for = False
        return call.is_paid_for

    async def _send(self, request: Any, calls: list[Call], now: float) -> Sequence[Any]:
        for call in calls:
            call.sent(now)
        self._pace.sent(now)

        def settle(usage: Tokens) -> None:
            calls[0].settle(self._budget, self._handle.pricing.settle(usage))

        sending = self._endpoint.send(request, len(calls), settle)
        # With no patience and no timeout, each call's own clock ends the attempt at the deadline.
        is_timed = self._handle.patience or self._provider.timeout
        answers = await (self._in_time(sending, calls[0]) if is_timed else sending)
        if len(answers) != len(calls):
            message = f"the reply has {len(answers)} answers for {len(calls)} items"
            raise RequestError(FailureKind.BAD_REPLY, message)
        return answers

    async def _in_time(self, sending: Awaitable[Sequence[Any]], call: Call) -> Sequence[Any]:
        patience, began = self._handle.patience, time.monotonic()
        try:
            if patience is None:
                async with asyncio.timeout(self._provider.timeout):
                    return await sending
            async with asyncio.timeout(None) as timeout:
                with closing(AttemptClock(patience, call.n_earlier_failures, timeout)):
                    return await sending
        except TimeoutError:
            self._endpoint.give_up_on_hung()
            message = f"no answer within the timeout of {round(time.monotonic() - began, 1):g} s"
            # A job tries again at its end, and gives more time then.
            raise RequestError(FailureKind.TIMEOUT, message, transient=not patience) from None

    def _account_for(self, problem: RequestError, calls: list[Call]) -> None:
        for call in calls:
            call.last_failure = problem.failure
            if problem.never_left and not call.has_ended:
                call.never_left()
            elif problem.is_refusal and not call.has_ended:
                call.refused()
            else:  # No vendor charges for the tokens of a request that it failed.
                call.settle(self._budget, None if problem.failure.status is None else Decimal())


@asynccontextmanager
async def _on_the_record(
    ledger: Ledger, provider: Provider, calls: list[Call]
) -> AsyncIterator[None]:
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
