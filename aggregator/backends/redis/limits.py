"""Rate limits and a budget that hold for all the replicas together."""

import asyncio
import math
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

from aggregator._errors import StateError
from aggregator._results import Spending
from aggregator.backends.base import Backend
from aggregator.backends.redis.connection import RedisConnection, Unreachable, has_evicted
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
# A replica states all that it has spent, never a difference, so saying it twice is harmless. Its
# statements are numbered. If the last is missing, Redis has lost data, and takes no more until it
# is also given what the replica remembers of every run's spending.
_SET_SPENDING = """
local key, run = KEYS[1], ARGV[1]
local function stored(field) return tonumber(redis.call('HGET', key, field) or 0) end
local function set(field, amount)
    local change = amount - stored(field)
    redis.call('HSET', key, field, string.format('%.0f', amount))
    redis.call('HINCRBY', key, string.match(field, '^%a+'), string.format('%.0f', change))
end
if stored('statement:' .. run) < tonumber(ARGV[7]) then return 'forgotten' end
redis.call('HSET', key, 'statement:' .. run, ARGV[2])
for n = 8, #ARGV, 2 do
    set(ARGV[n], math.max(stored(ARGV[n]), tonumber(ARGV[n + 1])))
end
for n, unit in ipairs({'calls', 'cost'}) do
    local total = stored(unit) + tonumber(ARGV[2 + n]) - stored(unit .. ':' .. run)
    local limit = tonumber(ARGV[4 + n])
    if limit >= 0 and total > limit then return 'refused' end
end
set('calls:' .. run, tonumber(ARGV[3]))
set('cost:' .. run, tonumber(ARGV[4]))
return 'allowed'
"""
_UNITS_TO_ONE = 10**9
_NO_LIMIT = -1
_EACH_RUNS_SPENDING, _FIELDS_AT_ONCE = "c*:*", 1000
_UNUSABLE = "the budget can't be checked, since Redis can't be used"
_EVICTED = (
    "the budget can't be checked, since Redis has evicted keys and holds none for it; set Redis's "
    "`maxmemory-policy` to `noeviction`, and lower the budget by whatever was already spent"
)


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
            await self.budget.exchange()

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
        self._connection, self._run_id = connection, secrets.token_hex(8)
        self._key = connection.key("budget")
        self._n_statements = self._cursor = 0
        self._remembered: dict[bytes, bytes] = {}
        """What each run has spent, those that have ended too, as Redis last had it."""
        self._turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = (
            WeakKeyDictionary()
        )

    @property
    def used(self) -> Spending:
        """The other replicas' part is as of the latest exchange."""
        others = {"calls": 0, "cost": 0}
        for field, amount in self._remembered.items():
            unit, _, run = field.decode().partition(":")
            if run != self._run:
                others[unit] += int(amount)
        own = super().used
        cost = own.cost + others["cost"] / _UNITS_TO_ONE
        return Spending(calls=own.calls + others["calls"], cost=cost)

    async def _take(self, charges: Sequence[Charge]) -> str | None:
        if not charges:
            return None
        calls, cost = len(charges), total_of(charges)
        max_calls = _NO_LIMIT if self._max_calls is None else self._max_calls
        max_cost = _NO_LIMIT if self._max_cost is None else int(self._max_cost * _UNITS_TO_ONE)
        async with self._turn():
            try:
                async with self._connection.using() as redis:
                    refusal = await self._declare(redis, calls, cost, max_calls, max_cost)
            except (Unreachable, StateError):
                return _UNUSABLE
            if refusal is None:
                self._count(charges)
        return refusal

    async def exchange(self) -> None:
        """Tell Redis of refunds, so that other replicas can spend them, and note their spending."""
        async with self._turn():
            with suppress(Unreachable, StateError):  # The next call to be reserved says so.
                async with self._connection.using() as redis:
                    if await self._declare(redis, 0, Decimal(), _NO_LIMIT, _NO_LIMIT) is None:
                        await self._remember_more(redis)
                        if self._refusal != OVER_BUDGET:  # Redis can be used again.
                            self._refusal = None

    async def _remember_more(self, redis: Any) -> None:
        """Read one page, since every run that there ever was has its fields."""
        async with redis.pipeline() as pipe:
            pipe.hget(self._key, f"statement:{self._run}")
            pipe.hscan(self._key, self._cursor, _EACH_RUNS_SPENDING, _FIELDS_AT_ONCE)
            number, (self._cursor, page) = await pipe.execute()
        if int(number or 0) == self._n_statements:  # Otherwise Redis has just lost data.
            self._remembered |= page

    @property
    def _run(self) -> str:
        return f"{self._run_id}-{os.getpid()}"  # A forked child states its own spending.

    def _turn(self) -> asyncio.Lock:
        return self._turns.setdefault(asyncio.get_running_loop(), asyncio.Lock())

    async def _declare(
        self, redis: Any, more_calls: int, more_cost: Decimal, *limits: int
    ) -> str | None:
        """Tell Redis all that this replica has spent. Return the reason for a refusal."""
        if not self._n_statements:
            fields = redis.hscan_iter(self._key, _EACH_RUNS_SPENDING, _FIELDS_AT_ONCE)
            self._remembered = {field: amount async for field, amount in fields}
            if not self._remembered and await has_evicted(redis):
                return _EVICTED
        spent = self._calls + more_calls, math.ceil((self._cost + more_cost) * _UNITS_TO_ONE)
        statement = _SET_SPENDING, 1, self._key, self._run, self._n_statements + 1, *spent, *limits
        reply = await redis.eval(*statement, self._n_statements)
        if reply == b"forgotten":
            reply = await redis.eval(*statement, 0, *chain.from_iterable(self._remembered.items()))
        self._n_statements += 1
        return None if reply == b"allowed" else OVER_BUDGET
