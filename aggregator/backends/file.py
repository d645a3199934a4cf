"""Keep the model in a state file, which other aggregators may be saving to as well."""

import asyncio
import copy
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aggregator.backends.base import Backend
from aggregator.config.settings import Settings
from aggregator.storage.state import States, check_folder, load_states, save_states, state_lock
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream


class FileBackend(Backend):
    def __init__(self, settings: Settings, path: Path) -> None:
        check_folder(path)
        self._path, self._digest = path, _digest_of(path)
        """The file's digest, kept only while the file holds nothing that this model lacks."""
        super().__init__(settings, load_states(path, settings.task) if path.exists() else None)
        self._saved_counts = {name: model.named_counts() for name, model in self.models.items()}
        self._saved_revisions = dict.fromkeys(self.models, 0 if path.exists() else -1)

    def save_to(self, path: Path) -> None:
        if path.resolve() == self._path.resolve():
            self._plan_save()()
        else:
            super().save_to(path)

    async def save(self) -> None:
        if self._revisions() == self._saved_revisions:
            return
        writing = asyncio.get_running_loop().run_in_executor(None, self._plan_save())
        try:
            await asyncio.shield(writing)
        finally:
            await asyncio.wait([writing])  # A thread can't be cancelled.

    def _revisions(self) -> dict[str, int]:
        return {name: model.revision for name, model in self.models.items()}

    def _plan_save(self) -> Callable[[], None]:
        """Copy the models now, and return a function that can write them from any thread."""
        states = {name: copy.deepcopy(model.state) for name, model in self.models.items()}
        resets = {name: dict(model.resets) for name, model in self.models.items()}
        return partial(self._write, states, self._revisions(), resets)

    def _write(
        self, states: States, revisions: dict[str, int], resets: dict[str, dict[str, int]]
    ) -> None:
        ours, path = {name: Stream(state) for name, state in states.items()}, self._path
        with state_lock(path):
            if sum(revisions.values()) < sum(self._saved_revisions.values()):
                return  # A newer copy of the models has already been saved.
            if _digest_of(path) in (None, self._digest):
                save_states(states, path, self.task)
                self._digest = _digest_of(path)
            else:
                theirs = load_states(path, self.task)
                for name in theirs.keys() & ours:
                    states[name] = self._merged(name, theirs[name], ours[name], resets[name])
                save_states(states, path, self.task)
            self._saved_counts = {name: model.named_counts() for name, model in ours.items()}
            self._saved_revisions = revisions

    def _merged(
        self, question: str, theirs: ModelState, ours: Stream, resets: dict[str, int]
    ) -> ModelState:
        saved = Stream(theirs)
        saved.configure(ours.state.learning)
        forgotten = [name for name, at in resets.items() if at > self._saved_revisions[question]]
        saved.enrol(forgotten)
        for name in forgotten:
            saved.reset(name)
        saved.merge(ours, since=self._saved_counts[question].without(forgotten))
        return saved.state


def _digest_of(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:  # Whoever reads or writes the file next explains what is wrong.
        return None
