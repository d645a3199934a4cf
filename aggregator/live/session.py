"""An aggregator's life on one event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aggregator._errors import StateError
from aggregator.backends.base import Backend
from aggregator.client.session import ClientSession

_log = logging.getLogger("aggregator")


class LoopSession:
    """Keeps the connections open and the files written.

    Its saving task also tidies up when `asyncio.run` cancels it, so an aggregator that was never
    closed leaks nothing, loses nothing, and can be used again on another loop.
    """

    def __init__(
        self,
        backend: Backend,
        client: ClientSession,
        pull_labels: Callable[[], Awaitable[None]],
        close_files: Callable[[], None],
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.client = client
        self.is_open = True
        self._backend = backend
        self._pull_labels, self._close_files = pull_labels, close_files
        self._saver = asyncio.create_task(self._save_periodically(), name="aggregator-saver")

    async def aclose(self) -> None:
        self.is_open = False
        self._saver.cancel()
        # In a task of its own, so that a caller's cancellation can't lose the state.
        self._closing = asyncio.create_task(self._close_after_saver())
        await asyncio.shield(self._closing)

    async def _close_after_saver(self) -> None:
        try:
            await asyncio.wait([self._saver])
        finally:
            await self._close()

    async def _save_periodically(self) -> None:
        try:
            # redis-py can swallow a cancellation that meets the end of one of its waits.
            while not (saver := asyncio.current_task()) or not saver.cancelling():
                await asyncio.sleep(self._backend.save_interval)
                try:
                    await self._backend.save()
                    await self._pull_labels()
                except StateError as error:
                    _log.warning("The state was not saved, and will be tried again: %s", error)
        finally:
            if self.is_open:
                self.is_open = False
                await self._close()

    async def _close(self) -> None:
        try:
            await self.client.aclose()
            with suppress(StateError):  # The next start reads the recording's labels too.
                await self._pull_labels()
        finally:
            try:
                await self._backend.aclose()
            finally:
                await asyncio.to_thread(self._close_files)
