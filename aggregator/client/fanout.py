"""Ask several providers about one item, all at once."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar

import httpx
from aiolimiter import AsyncLimiter

from aggregator.client.calls import Call
from aggregator.client.connection import Connection
from aggregator.client.peer import Peer

T = TypeVar("T")


class Fanout:
    """Owns all that belongs to one event loop: connections, rate limiters and tasks."""

    def __init__(self, transport: httpx.AsyncBaseTransport | None) -> None:
        self._transport = transport
        self._connections: dict[Peer, Connection] = {}
        self._account_limiters: dict[tuple[str, float], AsyncLimiter] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def ask(
        self,
        peers: Collection[Peer],
        data: Any,
        deadline: float,
        *,
        patient: bool,
        enough: int | None = None,
    ) -> dict[str, Call]:
        """Return each provider's ended call. Once `enough` have answered, abandon the rest."""
        settled = asyncio.Event()
        pending: dict[Call, Peer] = {}
        n_answers = 0

        def on_end(call: Call) -> None:
            nonlocal n_answers
            pending.pop(call).health.note(call)
            n_answers += call.vector is not None
            has_enough = enough is not None and n_answers >= enough
            if not pending or (
                has_enough and not any(p.provider.required for p in pending.values())
            ):
                settled.set()

        calls = {peer: Call(data, deadline, patient=patient, on_end=on_end) for peer in peers}
        pending.update({call: peer for peer, call in calls.items()})
        try:
            for peer, call in calls.items():
                self._connection(peer).submit(call)
            if pending:
                await settled.wait()
        finally:
            for call in list(pending):
                call.end(None)
        return {peer.provider.name: call for peer, call in calls.items()}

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
            self._connections[peer] = Connection(peer, self._limiter(peer), self._transport)
        return self._connections[peer]

    def _limiter(self, peer: Peer) -> AsyncLimiter | None:
        rate, account = peer.provider.rate_limit, peer.provider.account
        if rate is None:
            return None
        # A bucket of one: a larger bucket starts full, and nearly doubles the first second.
        limiter = AsyncLimiter(1, 1 / rate)
        return self._account_limiters.setdefault((account, rate), limiter) if account else limiter
