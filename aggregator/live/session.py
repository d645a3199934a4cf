"""An aggregator's life on one event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import httpx

from aggregator._errors import StateError
from aggregator.backends.base import Backend
from aggregator.client.calls import Call
from aggregator.client.handle import ProviderHandle
from aggregator.client.limiter import Limiter
from aggregator.client.provider_client import CLOSED, ProviderClient
from aggregator.privacy.ledger import Ledger

T = TypeVar("T")
_log = logging.getLogger("aggregator")


class LoopSession:
    """Owns the connections, rate limiters and tasks of one event loop, and keeps the files written.

    Its saving task also tidies up when `asyncio.run` cancels it, so an aggregator that was never
    closed leaks nothing, loses nothing, and can be used again on another loop.
    """

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger | None,
        transport: httpx.AsyncBaseTransport | None,
        pull_labels: Callable[[], Awaitable[None]],
        close_files: Callable[[], None],
    ) -> None:
        self.loop = asyncio.get_running_loop()  # Looking it up costs a system call.
        self.is_open = True
        self.backend, self._ledger, self._transport = backend, ledger, transport
        self._pull_labels, self._close_files = pull_labels, close_files
        self._clients: dict[ProviderHandle, ProviderClient] = {}
        self._limiters: dict[tuple[str, float], Limiter] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._tracked: set[asyncio.Future[None]] = set()
        self._saver = asyncio.create_task(self._save_periodically(), name="aggregator-saver")

    def submit(self, handle: ProviderHandle, call: Call) -> None:
        if not self.is_open:  # An item may still be in the privacy filter, or between rounds.
            call.end(CLOSED)
            return
        if (client := self._clients.get(handle)) is None:
            client = self._clients[handle] = ProviderClient(
                handle, self._limiter(handle), self.backend.budget, self._ledger, self._transport
            )
        client.submit(call)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in a task that will not outlive this object."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextmanager
    def track_task(self) -> Iterator[None]:
        """Mark work in a caller's own task, which closing can't cancel and so must wait for."""
        ended = self.loop.create_future()
        self._tracked.add(ended)
        try:
            yield
        finally:
            self._tracked.remove(ended)
            ended.set_result(None)

    async def retire(self, handle: ProviderHandle) -> None:
        """Let the provider's calls finish, then close its connections."""
        if client := self._clients.get(handle):
            await client.drain()
            await client.aclose()
            self._clients.pop(handle, None)

    async def aclose(self) -> None:
        self.is_open = False
        self._saver.cancel()
        # In a task of its own, so that a caller's cancellation can't lose the state.
        self._closing = asyncio.create_task(self._close_after_saver())
        await asyncio.shield(self._closing)

    def limiter(self, name: str, rate: float) -> Limiter:
        if (name, rate) not in self._limiters:
            self._limiters[name, rate] = self.backend.limiter(name, rate)
        return self._limiters[name, rate]

    def _limiter(self, handle: ProviderHandle) -> Limiter | None:
        provider = handle.provider
        if provider.rate_limit is None:
            return None
        name = f"account:{provider.account}" if provider.account else f"provider:{provider.name}"
        return self.limiter(name, provider.rate_limit)

    async def _close_after_saver(self) -> None:
        try:
            await asyncio.wait([self._saver])
        finally:
            await self._close()

    async def _save_periodically(self) -> None:
        try:
            # redis-py can swallow a cancellation that meets the end of one of its waits.
            while not (saver := asyncio.current_task()) or not saver.cancelling():
                await asyncio.sleep(self.backend.save_interval)
                try:
                    await self.backend.save()
                    await self._pull_labels()
                except StateError as error:
                    _log.warning("The state was not saved, and will be tried again: %s", error)
        finally:
            if self.is_open:
                self.is_open = False
                await self._close()

    async def _close(self) -> None:
        try:
            await self._end_work()
            with suppress(StateError):  # The next start reads the recording's labels too.
                await self._pull_labels()
        finally:
            try:
                await self.backend.aclose()
            finally:
                await asyncio.to_thread(self._close_files)

    async def _end_work(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        while self._clients:
            await self._clients.popitem()[1].aclose()
        if self._tracked:
            await asyncio.wait(self._tracked)
