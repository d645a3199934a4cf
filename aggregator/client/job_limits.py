"""How long a file job waits for one provider. Nobody is waiting on any single item."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_USUAL_PATIENCE, _PATIENCE_FOR_A_FIRST_ANSWER = 180.0, 30.0
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT, _TIMES_THE_SLOWEST = 20.0, 120.0, 8


@dataclass
class JobLimits:
    max_wait: float | None
    timeout: float | None
    """The user's limit on one attempt, if there is one."""
    has_answered_before: bool
    slowest: float | None = None
    """The seconds that its slowest answer in this run took."""

    @property
    def patience(self) -> float:
        """How long the provider may keep failing before the job stops waiting for it."""
        if self.max_wait is not None:
            return self.max_wait
        if self.has_answered_before or self.slowest is not None:
            return _USUAL_PATIENCE
        return _PATIENCE_FOR_A_FIRST_ANSWER  # Its address may simply be wrong.

    async def in_time(self, sending: Awaitable[T], n_failures: int) -> T:
        """Wait for one attempt. The time allowed changes as other answers come in."""
        began = time.monotonic()
        async with asyncio.timeout(None) as timeout:
            with closing(_Countdown(timeout, partial(self._time_allowed, n_failures))):
                answers = await sending
        self.slowest = max(self.slowest or 0, time.monotonic() - began)
        return answers

    def _time_allowed(self, n_failures: int) -> float:
        """Return one attempt's time limit: well above usual, and longer if the item has failed."""
        if self.timeout is not None:
            return self.timeout
        usual = self.patience if self.slowest is None else _TIMES_THE_SLOWEST * self.slowest
        least = _SHORTEST_TIMEOUT * 2.0**n_failures
        return min(max(usual, least), _LONGEST_TIMEOUT)


class _Countdown:
    """Ends a `timeout` once it has had the time allowed, which may grow or shrink meanwhile."""

    def __init__(self, timeout: asyncio.Timeout, time_allowed: Callable[[], float]) -> None:
        self._timeout, self._time_allowed = timeout, time_allowed
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._timer = self._loop.call_later(min(time_allowed(), _SHORTEST_TIMEOUT), self._check)

    def close(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        now = self._loop.time()
        if (left := self._began + self._time_allowed() - now) > 0:
            self._timer = self._loop.call_later(min(left, _SHORTEST_TIMEOUT), self._check)
        else:
            self._timeout.reschedule(now)
