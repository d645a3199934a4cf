"""The connections to all the providers."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from aggregator.client.budget import Budget
from aggregator.client.calls import Call
from aggregator.client.connection import Connection
from aggregator.client.inquiry import Inquiry
from aggregator.client.limiter import Limiter, MakeLimiter, own_limiter
from aggregator.client.peer import Peer
from aggregator.privacy.ledger import Ledger

T = TypeVar("T")


class Fanout:
    """Owns all that belongs to one event loop: connections, rate limiters and tasks."""

    def __init__(
        self,
        transport: httpx.AsyncBaseTransport | None,
        budget: Budget,
        ledger: Ledger | None,
        make_limiter: MakeLimiter = own_limiter,
    ) -> None:
        self._make_limiter = make_limiter
        self._ledger = ledger
        self._budget = budget
        self._transport = transport
        self._connections: dict[Peer, Connection] = {}
        self._limiters: dict[tuple[str, float], Limiter] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._visits: set[asyncio.Future[None]] = set()
        self._is_closed = False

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

    @contextmanager
    def visit(self) -> Iterator[None]:
        """Mark work in a caller's own task, which closing can't cancel and so must wait for."""
        ended = asyncio.get_running_loop().create_future()
        self._visits.add(ended)
        try:
            yield
        finally:
            self._visits.remove(ended)
            ended.set_result(None)

    async def retire(self, peer: Peer) -> None:
        """Let the provider's calls finish, then close its lanes."""
        if connection := self._connections.get(peer):
            await connection.drain()
            await connection.aclose()
            self._connections.pop(peer, None)

    async def aclose(self) -> None:
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        while self._connections:
            await self._connections.popitem()[1].aclose()
        if self._visits:
            await asyncio.wait(self._visits)

    def _connection(self, peer: Peer) -> Connection:
        if (connection := self._connections.get(peer)) is None:
            connection = self._connections[peer] = Connection(
                peer, self._limiter(peer), self._budget, self._ledger, self._transport
            )
        if self._is_closed:  # An item may still be at the gate, or between rounds.
            connection.refuse_calls()
        return connection

    def _limiter(self, peer: Peer) -> Limiter | None:
        provider = peer.provider
        if provider.rate_limit is None:
            return None
        name = f"account:{provider.account}" if provider.account else f"provider:{provider.name}"
        if (key := (name, provider.rate_limit)) not in self._limiters:
            self._limiters[key] = self._make_limiter(*key)
        return self._limiters[key]
