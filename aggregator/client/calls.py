"""One item's trip to one provider, and the batches that such calls travel in."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from aggregator._results import Failure, FailureKind
from aggregator.ensemble.answers import Floats
from aggregator.privacy.release import Release


class Call:
    """Ends exactly once: with an answer, with a failure, or abandoned by its caller.

    A patient call's clock stops while it queues behind our own limits. That suits bulk work,
    where the queue is of our own making and nobody waits on any one item.
    """

    def __init__(
        self,
        release: Release,
        deadline: float,
        time_left: float,
        *,
        patient: bool,
        on_end: Callable[["Call"], None],
    ) -> None:
        self.release = release
        self.has_ended = False
        self.vector: Floats | None = None
        self.failure: Failure | None = None
        self.raw: Any = None
        self.last_setback: Failure | None = None
        self.first_sent: float | None = None
        self.seconds: float | None = None
        """From when it was first sent until it ended."""
        self.overran = False
        """The provider had a fair share of the deadline, and used it up."""
        self.batch: Batch | None = None
        self.attempts = 0
        self.is_paid_for = True
        """The budget holds a reservation for its next attempt."""
        self._deadline, self._time_left = deadline, time_left
        self._patient = patient
        self._on_end = on_end
        self._timer: asyncio.TimerHandle | None = None
        if not patient:
            self._start_clock()

    @property
    def time_left(self) -> float:
        if self._timer is None:
            return self._time_left
        return self._timer.when() - asyncio.get_running_loop().time()

    def queued(self) -> None:
        if self._patient and self._timer is not None:
            self._time_left = self.time_left
            self._timer.cancel()
            self._timer = None

    def sent(self) -> None:
        self.attempts, self.is_paid_for = self.attempts + 1, False
        self.first_sent = self.first_sent or time.monotonic()
        if self._timer is None:
            self._start_clock()

    def end(self, outcome: Floats | Failure | None) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        if isinstance(outcome, Failure):
            self.failure = outcome
        else:
            self.vector = outcome
        if self.first_sent is not None:
            self.seconds = time.monotonic() - self.first_sent
        if self._timer is not None:
            self._timer.cancel()
        batch, self.batch = self.batch, None
        if batch is not None:
            batch.call_ended()
        self._on_end(self)

    def _start_clock(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._time_left, self._expire)

    def _expire(self) -> None:
        if self.first_sent is None:
            message = (
                "the deadline passed before its turn came; raise `concurrency`, `batch_size` "
                "or `rate_limit`, or use classify_many"
            )
            self.end(Failure(FailureKind.QUEUED, message))
            return
        self.overran = time.monotonic() - self.first_sent >= self._deadline / 2
        message = f"no answer within the deadline of {self._deadline:g} s"
        self.end(self.last_setback or Failure(FailureKind.TIMEOUT, message))


class Batch:
    """Calls that share a request. Its task is cancelled once nobody is waiting for it."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.is_sealed = False
        self.task: asyncio.Task[None] | None = None
        self._n_waiting = 0

    def add(self, call: Call) -> None:
        self.calls.append(call)
        call.batch = self
        self._n_waiting += 1

    def call_ended(self) -> None:
        self._n_waiting -= 1
        if self._n_waiting == 0:
            self.is_sealed = True
            if self.task is not None and self.task is not asyncio.current_task():
                self.task.cancel()
