"""One item's trip to one provider, and the batches that such calls travel in."""

import asyncio
import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

from aggregator._results import Failure, FailureKind, is_abstention
from aggregator.client.budget import Budget
from aggregator.client.pricing import Charge
from aggregator.config.setup import Setup
from aggregator.ensemble.answers import Floats
from aggregator.privacy.payload import Payload

STOPPED = math.inf
_NOTHING = Decimal()
# An ended call may sit in a queue for long, so it drops its data, which may be a large image.
_LET_GO = Payload("")


@dataclass(frozen=True)
class PartialAnswer:
    """A reply that answered only some of its questions."""

    vector: Floats
    failures: dict[str, Failure]
    """By question."""

    @property
    def cause(self) -> Failure:
        """Return the call's failure, preferring one that asking again may cure."""
        return min(self.failures.values(), key=is_abstention)


class Caller(Protocol):
    deadline: float
    is_bulk: bool

    def watch(self, expires_at: float) -> None:
        """Expire a call at this time, unless its clock stops first."""

    def call_ended(self, call: "Call") -> None: ...


class Call:
    """Ends exactly once: with an answer, with a failure, or abandoned by its caller.

    In bulk work, the clock stops while the call queues behind our own limits. There
    the queue is of our own making and nobody waits on any one item.

    An ended call lets go of its caller and its batch. With thousands under way, reference cycles
    would keep the garbage collector busier than the requests do.
    """

    def __init__(self, payload: Payload, caller: Caller, expires_at: float, charge: Charge) -> None:
        self.payload = payload
        self.has_ended = False
        self.is_deferred = False
        """It went to a vendor's batch API, so its outcome comes after it has ended here."""
        self.is_watched = False
        """Nobody waits for it. Its attempt runs on, only to show how the provider is doing."""
        self.vector: Floats | None = None
        self.failure: Failure | None = None
        self.partial: PartialAnswer | None = None
        self.raw: Any = None
        self.setup: Setup | None = None
        self.version: str | None = None
        """The version of the model, as the vendor's reply gave it."""
        self.last_failure: Failure | None = None
        self.first_sent: float | None = None
        self.last_sent = 0.0
        self.seconds: float | None = None
        """From when it was first sent until it ended."""
        self.overran = False
        """The provider had a fair share of the deadline, and used it up."""
        self.batch: CallBatch | None = None
        self.attempts = 0
        """How often the item has left for the provider."""
        self.n_refused = 0
        """How many of those attempts the provider turned away, and so did not charge for."""
        self.n_earlier_failures = 0
        """In a job, how often this provider has failed on this item before."""
        self.failed_at: float | None = None
        self.is_suspect = False
        """The item itself may be why it fails, so its failures say little about the provider."""
        self.is_excused = False
        """Its latest failure came in an outage that is still being waited out."""
        self.is_bulk, self.deadline = caller.is_bulk, caller.deadline
        self.charge: Charge | None = charge
        """What the budget holds for its latest attempt, until that is settled."""
        self.is_paid_for = True
        """Whether the budget holds a charge for an attempt that has not yet been sent."""
        self.cost = _NOTHING
        self.expires_at = expires_at
        self._time_left = caller.deadline
        self._caller = caller

    @property
    def time_left(self) -> float:
        if self.expires_at == STOPPED:
            return self._time_left
        return self.expires_at - time.monotonic()

    @property
    def cause(self) -> Failure | None:
        """Why it has no answer, or none to one of its questions."""
        return self.partial.cause if self.partial else self.failure

    def queued(self) -> None:
        if self.is_watched:  # Its item has a result, so it is never sent again.
            self.end(self.last_failure)
        elif self.expires_at != STOPPED and self.is_bulk:
            self._time_left, self.expires_at = self.time_left, STOPPED

    def sent(self, now: float) -> None:
        self.attempts += 1
        self.is_paid_for, self.last_failure = False, None
        self.first_sent = self.first_sent or now
        self.last_sent = now
        if self.expires_at == STOPPED:
            self.expires_at = now + self._time_left
            self._caller.watch(self.expires_at)

    def never_left(self) -> None:
        """Undo an attempt that was never sent. Its reserved charge pays for the next attempt."""
        self.attempts, self.is_paid_for = self.attempts - 1, True

    def refused(self) -> None:
        """The provider turned the attempt away. Its reserved charge pays for the next attempt."""
        self.n_refused += 1
        self.is_paid_for = True

    def settle(self, budget: Budget, cost: Decimal | None = None) -> None:
        """Settle the charge. With no `cost`, the reply gave none, or never came."""
        if (charge := self.charge) is None:
            return
        self.charge = None
        if self.is_paid_for:
            budget.settle(charge, None)
        elif cost is None and charge.is_estimate:
            budget.settle_unreported(charge)
            self.cost += charge.likely
        else:
            cost = cost if cost is not None and charge.is_estimate else charge.amount
            budget.settle(charge, cost)
            if cost:
                self.cost += cost

    def end(self, outcome: Floats | PartialAnswer | Failure | None) -> None:
        if self.has_ended:
            return
        self.has_ended, self.expires_at, self.payload = True, STOPPED, _LET_GO
        if isinstance(outcome, Failure):
            self.failure = outcome
        elif isinstance(outcome, PartialAnswer):
            self.vector, self.partial = outcome.vector, outcome
        else:
            self.vector = outcome
        if self.first_sent is not None:
            self.seconds = time.monotonic() - self.first_sent
        batch, self.batch = self.batch, None
        if batch is not None:
            if self.vector is None and not self.is_paid_for and batch.is_stopped_in_time():
                self.never_left()
            batch.call_ended()
        self._caller.call_ended(self)
        del self._caller

    def run_on(self, budget: Budget) -> "Call":
        """Let the attempt finish, and return an abandoned call to stand for it in the result."""
        self.settle(budget)
        abandoned = copy.copy(self)
        vars(abandoned).update(has_ended=True, payload=_LET_GO, batch=None, _caller=None)
        self.is_watched = True
        return abandoned

    def defer(self, budget: Budget) -> Charge:
        """End the call, and hand its charge over to the vendor's batch that now holds it."""
        charge, self.charge, self.is_deferred = self.charge, None, True
        assert charge is not None
        budget.defer()
        self.end(None)
        return charge

    def expire(self) -> None:
        if self.first_sent is None:
            message = (
                "the deadline passed while the call was still queued; "
                "raise `concurrency`, `batch_size` or `rate_limit`, or use classify_many"
            )
            self.end(Failure(FailureKind.QUEUED, message))
            return
        deadline = self.deadline
        self.overran = time.monotonic() - self.first_sent >= deadline / 2
        message = f"no answer within the deadline of {deadline:g} s"
        self.end(self.last_failure or Failure(FailureKind.TIMEOUT, message))


class CallBatch:
    """Calls that share a request. Its task is cancelled once nobody is waiting for it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.calls: list[Call] = []
        self.is_sealed = False
        self.sent_at = 0.0
        self.is_connecting: Callable[[], bool] | None = None
        self.task: asyncio.Task[None] | None = None
        self._n_waiting = 0

    def add(self, call: Call) -> None:
        self.calls.append(call)
        call.batch = self
        self._n_waiting += 1
        self.is_sealed = len(self.calls) == self._size

    def is_stopped_in_time(self) -> bool:
        """Say whether the batch's only call can still be cancelled before anything is sent."""
        return len(self.calls) == 1 and self.is_connecting is not None and self.is_connecting()

    def call_ended(self) -> None:
        self._n_waiting -= 1
        if self._n_waiting == 0:
            self.is_sealed = True
            is_answered = len(self.calls) == 1 and self.calls[0].vector is not None
            if self.task and not is_answered and self.task is not asyncio.current_task():
                self.task.cancel()


def still_waiting(calls: list[Call]) -> list[Call]:
    return [call for call in calls if not call.has_ended]
