"""Work on many items at once, in bounded memory, and hand the outcomes back in order."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from aggregator._errors import AggregatorError, InputError

T = TypeVar("T")
_READ_SECONDS, _REST_SECONDS = 0.03, 0.005


def check_iterable(items: object) -> None:
    """Text, bytes and dicts are iterable too, and would be classified a piece at a time."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
        raise InputError(
            f"classify_many takes an iterable of items, not a {type(items).__name__}; "
            "for one item, use classify"
        )
    if hasattr(items, "columns") and hasattr(items, "shape"):
        raise InputError(
            "classify_many takes an iterable of items, and a data frame yields its columns; "
            "pass one column, or the rows as dicts"
        )


@dataclass
class InOrder(Generic[T]):
    """Works on at most `window()` items at once.

    While the next item to yield is slow, later ones go on, until `most_held()` are waiting for it.
    After an outcome that `ends_reading`, only the items already under way follow.
    """

    work: Callable[[Any], Coroutine[Any, Any, T]]
    window: Callable[[], int]
    most_held: Callable[[], int]
    spawn: Callable[[Any], asyncio.Task[Any]]
    ends_reading: Callable[[T], bool]

    def __post_init__(self) -> None:
        self._started: asyncio.Queue[asyncio.Task[T] | None] = asyncio.Queue()
        self._has_room, self._n_running, self._is_reading = asyncio.Event(), 0, True
        self._next: asyncio.Task[T] | None = None

    async def outcomes(self, items: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[T, None]:
        """The source is read in its own task, so a slow source never holds back a finished item."""
        started = self._started
        self._feeder = feeder = self.spawn(self._feed(items))
        feeder.add_done_callback(lambda _: started.put_nowait(None))
        try:
            while (task := await started.get()) is not None:
                self._next = task
                self._has_room.set()
                yield await _outcome(task)
            if self._is_reading:
                await _outcome(feeder)  # The source's own error comes after the items before it.
        finally:
            feeder.cancel()
            while not started.empty():
                if (task := started.get_nowait()) is not None:
                    task.cancel()

    async def _feed(self, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        async for item in items if isinstance(items, AsyncIterable) else as_async(items):
            self._started.put_nowait(task := self.spawn(self.work(item)))
            task.add_done_callback(self._finished)
            self._n_running += 1
            while self._is_full():
                self._has_room.clear()
                await self._has_room.wait()

    def _is_full(self) -> bool:
        n_held, window = self._started.qsize(), self.window()
        if self._next is None or self._next.done():  # The consumer is the slow one.
            return n_held >= window
        return self._n_running > window or n_held >= max(self.most_held(), window)

    def _finished(self, task: asyncio.Task[T]) -> None:
        self._n_running -= 1
        self._has_room.set()
        has_outcome = not (task.cancelled() or task.exception())
        if self._is_reading and has_outcome and self.ends_reading(task.result()):
            self._is_reading = not self._feeder.cancel()


async def _outcome(task: asyncio.Task[T]) -> T:
    try:
        return await task
    except asyncio.CancelledError:
        consumer = asyncio.current_task()
        if consumer is not None and consumer.cancelling():
            raise
        raise AggregatorError("the aggregator was closed before every item was read") from None


async def as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """A slow source blocks the loop, so rest now and then: requests under way have deadlines."""
    reading, resumed = 0.0, time.monotonic()
    for item in items:
        reading += time.monotonic() - resumed
        yield item
        if reading > _READ_SECONDS:
            reading = 0.0
            await asyncio.sleep(_REST_SECONDS)
        resumed = time.monotonic()
