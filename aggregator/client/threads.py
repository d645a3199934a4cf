"""Threads for users' own functions, which may hang for good.

Python can't stop a thread, and it waits at exit for those of a `ThreadPoolExecutor`. These threads
are daemons, and one that hangs can be given up on, so that another takes its place.
"""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

# A function that always hangs must not use up the process's threads.
_MOST_HUNG = 64


class FunctionThreads:
    def __init__(self, size: int) -> None:
        self._size, self._n_threads = size, 0
        self._waiting: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._waiting = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards the next two, and the end of a call.
        self._abandoned: set[Future[Any]] = set()
        """The calls that are still running, though nobody waits for them."""
        self._hung: set[Future[Any]] = set()

    async def run(self, work: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._waiting.put((future, work))
        if self._n_threads < self._size:
            self._n_threads += 1
            self._start_thread()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            with self._lock:
                if not future.cancel() and not future.done():
                    self._abandoned.add(future)
            raise

    def give_up_on_hung(self) -> None:
        """Start a new thread in place of each one whose caller has stopped waiting."""
        with self._lock:
            while self._abandoned and len(self._hung) < _MOST_HUNG:
                self._hung.add(self._abandoned.pop())
                self._start_thread()

    def close(self) -> None:
        for _ in range(self._n_threads):
            self._waiting.put(None)

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name="aggregator-function", daemon=True).start()

    def _work(self) -> None:
        while (call := self._waiting.get()) is not None:
            future, work = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            with self._lock:
                self._abandoned.discard(future)
                if future in self._hung:  # Another thread has taken this one's place.
                    self._hung.remove(future)
                    return
            del call, future, work  # An idle thread must not keep an item alive.
