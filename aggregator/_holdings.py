"""Where an aggregator keeps what it has learnt."""

import asyncio
import copy
from pathlib import Path
from typing import Protocol

from aggregator._config import Settings
from aggregator._errors import StateError
from aggregator.client.budget import Budget
from aggregator.client.limiter import Limiter, own_limiter
from aggregator.ensemble.memory import Learning, Memory
from aggregator.ensemble.stream import Stream
from aggregator.sharing.address import RedisAddress
from aggregator.sharing.encoding import Lesson
from aggregator.sharing.limits import SharedBudget, SharedLimiter
from aggregator.sharing.link import Link
from aggregator.sharing.state import SharedState
from aggregator.storage.state import load_memory, save_memory


class State(Protocol):
    interval: float

    async def open(self) -> None: ...

    async def save(self) -> None: ...

    async def aclose(self) -> None: ...

    def note_lesson(self, lesson: Lesson) -> None: ...

    def reset(self, name: str) -> None: ...


class Holdings:
    """What belongs to this aggregator alone, or with Redis, to all the replicas."""

    def __init__(self, settings: Settings) -> None:
        learning = Learning(**{name: getattr(settings, name) for name in Learning.model_fields})
        place, interval = settings.state, settings.save_interval
        self.stream = Stream(Memory.empty(settings.classes, learning))
        self.budget = Budget(settings.max_calls, settings.max_cost)
        self.state: State
        self._link: Link | None = None
        if isinstance(place, RedisAddress):
            self._link, shared_budget = Link(place, settings.state_password_env), None
            if settings.max_calls is not None or settings.max_cost is not None:
                shared_budget = SharedBudget(self._link, settings.max_calls, settings.max_cost)
                self.budget = shared_budget
            self.state = SharedState(self.stream, self._link, shared_budget, interval or 1.0)
            return
        if place is not None and place.exists():
            self.stream = Stream(load_memory(place, settings.classes))
            self.stream.configure(learning)
        elif place is not None and not place.parent.is_dir():
            raise StateError(f"the folder for the state file {place} doesn't exist; create it")
        self.state = _OwnState(self.stream, place, interval or 60.0)

    def limiter(self, name: str, rate: float) -> Limiter:
        return (
            own_limiter(name, rate) if self._link is None else SharedLimiter(self._link, name, rate)
        )


class _OwnState:
    def __init__(self, stream: Stream, path: Path | None, interval: float) -> None:
        self.interval = interval
        self._stream, self._path = stream, path
        self._saved_revision = 0 if path and path.exists() else None

    async def open(self) -> None:
        pass

    async def save(self) -> None:
        revision = self._stream.revision
        if self._path is None or revision == self._saved_revision:
            return
        memory = copy.deepcopy(self._stream.memory)
        writing = asyncio.get_running_loop().run_in_executor(None, save_memory, memory, self._path)
        try:
            await asyncio.shield(writing)
        finally:
            # A thread can't be cancelled, and an old state must not land on top of a newer one.
            await asyncio.wait([writing])
        self._saved_revision = revision

    async def aclose(self) -> None:
        await self.save()

    def note_lesson(self, lesson: Lesson) -> None:
        pass

    def reset(self, name: str) -> None:
        self._stream.reset(name)
