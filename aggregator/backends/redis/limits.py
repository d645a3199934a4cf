"""Rate limits and a budget that hold for all the replicas together."""

import asyncio
import math
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from weakref import WeakKeyDictionary

from aggregator._errors import StateError
from aggregator.backends.base import Backend
from aggregator.backends.redis.connection import RedisConnection, Unreachable
from aggregator.client.budget import OVER_BUDGET, Budget, total_of
from aggregator.client.limiter import Limiter
from aggregator.client.pricing import Charge
from aggregator.config.redis_address import RedisAddress
from aggregator.config.settings import Settings

# Takes a turn and returns 0, or returns the microseconds until the next. Redis's own clock keeps
# the replicas' clocks out of it. A turn taken a little late doesn't push back the next.
_TAKE_TURN = """
local time, interval = redis.call('TIME'), tonumber(ARGV[1])
local now = time[1] * 1e6 + time[2]
local due = tonumber(redis.call('GET', KEYS[1]) or 0)
if now < due then return due - now end
local following = math.max(due, now - math.min(interval / 2, 2000)) + interval
local lifetime = math.ceil(interval / 1000) + 1000
redis.call('SET', KEYS[1], string.format('%.0f', following), 'PX', lifetime)
return 0
"""
# A replica states all that it has spent, never a difference. So saying it twice is harmless, and
# a Redis that restarts from an older file is put right.
_SET_SPENDING = """
local totals = {}
for n, unit in ipairs({'calls', 'cost'}) do
    local stated, limit = tonumber(ARGV[1 + n]), tonumber(ARGV[3 + n])
    local before = tonumber(redis.call('HGET', KEYS[1], unit .. ':' .. ARGV[1]) or 0)
    totals[n] = tonumber(redis.call('HGET', KEYS[1], unit) or 0) + stated - before
    if limit >= 0 and totals[n] > limit then return 0 end
end
for n, unit in ipairs({'calls', 'cost'}) do
    local total = string.format('%.0f', totals[n])
    redis.call('HSET', KEYS[1], unit, total, unit .. ':' .. ARGV[1], ARGV[1 + n])
end
return 1
"""
_UNITS_TO_ONE = 10**9
_NO_LIMIT = -1


class RedisLimitsBackend(Backend):
    """Shares the limits through Redis, but keeps the model in this process."""

    def __init__(self, settings: Settings, address: RedisAddress) -> None:
        super().__init__(settings)
        self.save_interval = settings.save_interval or 1.0
        self._connection = RedisConnection(address, settings.state_password_env)
        if settings.has_budget:
            self.budget = SharedBudget(self._connection, settings.max_calls, settings.max_cost)

    def limiter(self, name: str, rate: float) -> Limiter:
        return SharedLimiter(self._connection, name, rate)

    async def save(self) -> None:
        if isinstance(self.budget, SharedBudget):
            await self.budget.hand_back()

    async def aclose(self) -> None:
        try:
            await self.save()
        finally:
            await self._connection.aclose()


class SharedLimiter:
    """Without Redis, each replica keeps to an equal share of the rate."""

    def __init__(self, connection: RedisConnection, name: str, rate: float) -> None:
        self._connection, self._key = connection, connection.key(f"rate:{name}")
        self._interval = 1 / rate
        self._queue = asyncio.Lock()

    async def acquire(self) -> None:
        async with self._queue:
            try:
                while microseconds := await self._take_turn():  # noqa: ASYNC110
                    await asyncio.sleep(microseconds / 1e6)
            except (Unreachable, StateError):
                await asyncio.sleep(self._interval * self._connection.n_replicas)

    async def _take_turn(self) -> int:
        async with self._connection.using() as redis:
            return int(await redis.eval(_TAKE_TURN, 1, self._key, math.ceil(self._interval * 1e6)))


class SharedBudget(Budget):
    """Without Redis it allows no call."""

    is_shared = True

    def __init__(
        self, connection: RedisConnection, max_calls: int | None, max_cost: float | None
    ) -> None:
        super().__init__(max_calls, max_cost)
        self._connection, self._run = connection, secrets.token_hex(8)
        self._turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = (
            WeakKeyDictionary()
        )

    async def _take(self, charges: Sequence[Charge]) -> str | None:
        if not charges:
            return None
        calls, cost = len(charges), total_of(charges)
        max_calls = _NO_LIMIT if self._max_calls is None else self._max_calls
        max_cost = _NO_LIMIT if self._max_cost is None else int(self._max_cost * _UNITS_TO_ONE)
        async with self._turn():
            try:
                if not await self._declare(calls, cost, max_calls, max_cost):
                    return OVER_BUDGET
            except (Unreachable, StateError):
                return "the budget can't be checked, since Redis can't be used"
            self._count(charges)
        return None

    async def hand_back(self) -> None:
        """Tell Redis of refunds, so that other replicas can spend them."""
        async with self._turn():
            with suppress(Unreachable, StateError):  # The next call to be reserved says so.
                await self._declare(0, Decimal(), _NO_LIMIT, _NO_LIMIT)

    def _turn(self) -> asyncio.Lock:
        return self._turns.setdefault(asyncio.get_running_loop(), asyncio.Lock())

    async def _declare(self, more_calls: int, more_cost: Decimal, *limits: int) -> bool:
        """Tell Redis all that this replica has spent. Say whether the limits allowed that."""
        spent = self._calls + more_calls, math.ceil((self._cost + more_cost) * _UNITS_TO_ONE)
        async with self._connection.using() as redis:
            # A forked child states its own spending.
            key, run = self._connection.key("budget"), f"{self._run}-{os.getpid()}"
            return bool(await redis.eval(_SET_SPENDING, 1, key, run, *spent, *limits))
