"""What every backend offers. By itself, this class keeps everything in memory."""

from pathlib import Path

from aggregator.client.budget import Budget
from aggregator.client.limiter import Limiter, own_limiter
from aggregator.config.settings import Settings
from aggregator.storage.state import States, save_states
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream


class Backend:
    def __init__(self, settings: Settings, states: States | None = None) -> None:
        states = states or {}
        stored = {name: state.learning for name, state in states.items()}
        self.task, self.models = settings.keeping_method(stored).task, dict[str, Stream]()
        for name, question in self.task.by_name.items():
            state = states.get(name) or ModelState.empty(question.classes, question.learning)
            self.models[name] = Stream(state)
            self.models[name].configure(question.learning)
        self.budget = Budget(settings.max_calls, settings.max_cost)
        self.save_interval = settings.save_interval or 60.0

    def limiter(self, name: str, rate: float) -> Limiter:
        return own_limiter(name, rate)

    def save_to(self, path: Path) -> None:
        save_states({name: each.state for name, each in self.models.items()}, path, self.task)

    async def open(self) -> None:
        pass

    async def save(self) -> None:
        pass

    async def aclose(self) -> None:
        await self.save()
