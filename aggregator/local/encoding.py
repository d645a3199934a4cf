"""Encode a stream's items. Slow ones share batches, on a thread."""

import asyncio
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from aggregator._errors import InputError
from aggregator.encoders import Encoder
from aggregator.local.regression import Features, narrowed

BATCH_SIZE = 32

_log = logging.getLogger("aggregator")


class Encoding:
    """An item that can't be encoded has no features, and simply goes to the providers."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self._has_failed = encoder, False
        self._waiting: SimpleQueue[tuple[Any, Future[Features | None]]] = SimpleQueue()
        self._thread: ThreadPoolExecutor | None = None

    def of_batch(self, items: list[Any]) -> list[Features | None]:
        try:
            return [row.copy() for row in narrowed(self.encoder(items))]
        except InputError as error:
            if len(items) > 1:
                return [row for item in items for row in self.of_batch([item])]
            if not self._has_failed:
                _log.warning("Some items can't be encoded, so their features go unused: %s", error)
            self._has_failed = True
            return [None]

    async def of_item(self, item: Any, seconds: float | None) -> Features | None:
        if self.encoder.is_quick(item):
            return self.of_batch([item])[0]
        encoded: Future[Features | None] = Future()
        self._waiting.put((item, encoded))
        # One thread, so that a user's function need not be safe in several.
        self._thread = self._thread or ThreadPoolExecutor(1, "aggregator-encoder")
        self._thread.submit(self._encode_waiting)
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(encoded), seconds)
        return None

    def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.shutdown(wait=False)

    def _encode_waiting(self) -> None:
        batch: dict[Future[Features | None], Any] = {}
        with suppress(Empty):
            while len(batch) < BATCH_SIZE:
                item, encoded = self._waiting.get_nowait()
                if encoded.set_running_or_notify_cancel():
                    batch[encoded] = item
        for encoded, features in zip(batch, self.of_batch(list(batch.values())), strict=True):
            encoded.set_result(features)
