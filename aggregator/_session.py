"""An aggregator's life on one event loop."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from aggregator._errors import StateError
from aggregator.client.fanout import Fanout
from aggregator.ensemble.stream import Stream
from aggregator.storage.state import save_memory

_log = logging.getLogger("aggregator")


class Session:
    """Keeps the connections open and the files written.

    Its keeper task also tidies up when `asyncio.run` cancels it, so an aggregator that was never
    closed leaks nothing, loses nothing, and can be used again on another loop.
    """

    def __init__(
        self,
        stream: Stream,
        state: Path | None,
        save_interval: float,
        fanout: Fanout,
        close_files: Callable[[], Awaitable[None]],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.fanout = fanout
        self.is_open = True
        self._stream = stream
        self._state = state
        self._close_files = close_files
        self._saved_revision = 0 if state and state.exists() else None
        self._keeper = asyncio.create_task(self._keep(save_interval), name="aggregator-keeper")

    async def aclose(self) -> None:
        self.is_open = False
        self._keeper.cancel()
        # In a task of its own, so that a caller's cancellation can't lose the state.
        self._closing = asyncio.create_task(self._close_after_keeper())
        await asyncio.shield(self._closing)

    async def _close_after_keeper(self) -> None:
        try:
            await asyncio.wait([self._keeper])
        finally:
            await self._close()

    async def _keep(self, save_interval: float) -> None:
        try:
            while True:
                await asyncio.sleep(save_interval)
                try:
                    await self._save()
                except StateError as error:
                    _log.warning("The state was not saved, and will be tried again: %s", error)
        finally:
            if self.is_open:
                self.is_open = False
                await self._close()

    async def _close(self) -> None:
        try:
            await self.fanout.aclose()
        finally:
            try:
                await self._save()
            finally:
                await self._close_files()

    async def _save(self) -> None:
        revision = self._stream.revision
        if self._state is None or revision == self._saved_revision:
            return
        memory = copy.deepcopy(self._stream.memory)
        writing = self.loop.run_in_executor(None, save_memory, memory, self._state)
        try:
            await asyncio.shield(writing)
        finally:
            # A thread can't be cancelled, and an old state must not land on top of a newer one.
            await asyncio.wait([writing])
        self._saved_revision = revision
