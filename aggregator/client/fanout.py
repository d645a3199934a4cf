"""The connections to all the providers."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import httpx
from aiolimiter import AsyncLimiter

from aggregator.client.budget import Budget
from aggregator.client.calls import Call
from aggregator.client.connection import Connection
from aggregator.client.inquiry import Inquiry
from aggregator.client.peer import Peer
from aggregator.privacy.ledger import Ledger

T = TypeVar("T")


class Fanout:
    """Owns all that belongs to one event loop: connections, rate limiters and tasks."""

    def __init__(
        self, transport: httpx.AsyncBaseTransport | None, budget: Budget, ledger: Ledger | None
    ) -> None:
        self._ledger = ledger
        self._budget = budget
        self._transport = transport
        self._connections: dict[Peer, Connection] = {}
        self._account_limiters: dict[tuple[str, float], AsyncLimiter] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    def inquiry(
        self,
        deadline: float,
        patient: bool,
        enough: int | None = None,
        on_end: Callable[[str, Call], None] | None = None,
    ) -> Inquiry:
        return Inquiry(
            self._connection, self._budget, deadline, patient=patient, enough=enough, on_end=on_end
        )

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in a task that will not outlive this object."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def retire(self, peer: Peer) -> None:
        """Let the provider's calls finish, then close its lanes."""
        if connection := self._connections.get(peer):
            await connection.drain()
            await connection.aclose()
            self._connections.pop(peer, None)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        while self._connections:
            await self._connections.popitem()[1].aclose()

    def _connection(self, peer: Peer) -> Connection:
        if peer not in self._connections:
            self._connections[peer] = Connection(
                peer, self._limiter(peer), self._budget, self._ledger, self._transport
            )
        return self._connections[peer]

    def _limiter(self, peer: Peer) -> AsyncLimiter | None:
        rate, account = peer.provider.rate_limit, peer.provider.account
        if rate is None:
            return None
        # A bucket of one: a larger bucket starts full, and nearly doubles the first second.
        limiter = AsyncLimiter(1, 1 / rate)
        return self._account_limiters.setdefault((account, rate), limiter) if account else limiter
