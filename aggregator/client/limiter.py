"""The limits that an account's providers share: a rate, and any pause that the vendor asks for."""

import time
from typing import Protocol

from aiolimiter import AsyncLimiter

from aggregator._results import Failure, FailureKind

# A garbled Retry-After must not silence a provider for the life of the process.
_LONGEST_PAUSE = 3600.0


class Limiter(Protocol):
    async def acquire(self) -> None: ...


def own_limiter(name: str, rate: float) -> Limiter:
    # A bucket of one: a larger bucket starts full, and nearly doubles the first second.
    return AsyncLimiter(1, 1 / rate)


class Pause:
    """A wait that a vendor has asked for."""

    ends_at = 0.0
    spent_quota: Failure | None = None
    """Set if the pause is for a spent quota. Calls then fail instead of waiting."""

    @property
    def left(self) -> float:
        return max(self.ends_at - time.monotonic(), 0) if self.ends_at else 0

    def extend(self, seconds: float, cause: Failure) -> None:
        self.spent_quota = cause if cause.kind is FailureKind.QUOTA else None
        self.ends_at = max(self.ends_at, time.monotonic() + min(seconds, _LONGEST_PAUSE))
