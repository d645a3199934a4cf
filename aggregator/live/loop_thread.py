"""An event loop on a thread of its own, for callers that aren't async."""

import asyncio
import inspect
import os
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from aggregator._errors import AggregatorError

T = TypeVar("T")
_END = object()
# A local function may have left a task of its own running for good.
_GRACE_SECONDS = 1.0


class LoopThread:
    def __init__(self) -> None:
        self._loop, self._process = asyncio.new_event_loop(), os.getpid()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        # Work starts either before closing begins, which then ends it, or not at all.
        self._admission = threading.RLock()
        self._is_closed = False

    def run(self, work: Callable[[], Any]) -> Any:
        """Call a plain or an async function on the loop, and wait for its result."""
        future = self._start(work)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C must stop the work too.

    def iterate(
        self,
        produce: Callable[[AsyncIterator[Any]], AsyncGenerator[T, None]],
        source: Iterator[Any],
    ) -> Generator[T, None, None]:
        """`source` is read on the caller's thread, which a database cursor insists on."""
        # Holds results, and requests for the next item, in the order that they arise.
        mailbox: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

        async def ask_for_items() -> AsyncIterator[Any]:
            while True:
                request: Future[Any] = Future()
                mailbox.put(request)
                if (item := await asyncio.wrap_future(request)) is _END:
                    return
                yield item

        results = produce(ask_for_items())
        step = self._start(lambda: anext(results, None))
        try:
            while True:
                step.add_done_callback(mailbox.put)
                while (message := mailbox.get()) is not step:
                    _read_next(source, message)
                if (result := step.result()) is None:
                    return
                yield result
                step = self._start(lambda: anext(results, None))
        finally:
            with suppress(AggregatorError):  # The loop has ended already.
                if not self._is_closed and not step.cancel():
                    self._start(results.aclose)

    def close(self, last_work: Callable[[], Any]) -> None:
        if os.getpid() != self._process:  # All of this is the parent process's to do.
            return
        with self._admission:
            if self._is_closed:
                return
            closing = self._start(lambda: self._wind_down(last_work))
            self._is_closed = True
        try:
            closing.result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _start(self, work: Callable[[], Any]) -> Future[Any]:
        async def run() -> Any:
            return await result if inspect.isawaitable(result := work()) else result

        if os.getpid() != self._process:
            raise AggregatorError(
                "this blocking aggregator belongs to the parent process, and its thread did not "
                "survive the fork; make a new Aggregator in each process"
            )
        with self._admission:
            if self._is_closed:
                raise AggregatorError("this blocking aggregator is closed; call blocking() again")
            return asyncio.run_coroutine_threadsafe(run(), self._loop)

    async def _wind_down(self, last_work: Callable[[], Any]) -> None:
        try:
            await last_work()
        finally:
            # Other threads' calls are ending too, and must hear so before the loop stops.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=_GRACE_SECONDS)
            await self._loop.shutdown_asyncgens()


def _read_next(source: Iterator[Any], request: Future[Any]) -> None:
    if request.set_running_or_notify_cancel():
        try:
            request.set_result(next(source, _END))
        except Exception as error:
            request.set_exception(error)
