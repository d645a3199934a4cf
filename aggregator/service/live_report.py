"""The scorecard, the audit and the page. Without a recording, that shows the latest answers."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from aggregator._audit import Audit
from aggregator._results import Scorecard
from aggregator.ensemble.window import as_answers
from aggregator.live.engine import Engine
from aggregator.live.learner import Learner
from aggregator.report.data import Live, Report, Status
from aggregator.report.from_recording import overall_report, summarise
from aggregator.report.page import render
from aggregator.service.labels import Suggestion, suggestions
from aggregator.storage.reader import read_recording
from aggregator.storage.recording import Recording
from aggregator.stream.state import ModelState

T = TypeVar("T")
_SLOW_SECONDS, _REST_FACTOR = 1.0, 10


class LiveFigures:
    """Works on threads, from a copy of the model, so that no other request waits."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._turn = asyncio.Lock()
        self._making: asyncio.Task[tuple[Report, float]] | None = None
        self._is_fresh_until = 0.0

    async def scorecard(self) -> Scorecard:
        return self._engine.scorecard(await self._on_copies(Learner.scorecard))

    async def audit(self, level: float = 0.9) -> Audit:
        await self._engine.pull_labels()
        return self._engine.audit(
            await self._on_copies(self._engine.auditor(level, as_served=True))
        )

    async def suggestions(self, count: int) -> list[Suggestion]:
        async with self._turn:
            return await asyncio.to_thread(suggestions, self._engine, count)

    async def page(self) -> str:
        """Callers who overlap share the figures. The providers' states are always current."""
        if self._making is None or (self._making.done() and time.time() > self._is_fresh_until):
            self._making = asyncio.create_task(self._summarise())
        report, made_at = await asyncio.shield(self._making)
        alerts = self._engine.alerts()
        statuses = {
            name: Status(
                state=(health := handle.health).state,
                since=health.since,
                cause=health.cause,
                latency=health.latency(50),
                drift=alerts.get(name),
            )
            for name, handle in self._engine.fetcher.registry.handles.items()
        }
        live = Live(time=time.time(), figures_time=made_at, providers=statuses)
        return await asyncio.to_thread(render, replace(report, live=live))

    async def _on_copies(self, work: Callable[[Learner], T]) -> dict[str, T]:
        async with self._turn:  # One at a time, so that callers can't take up every thread.
            return {
                name: await asyncio.to_thread(work, await learner.snapshot())
                for name, learner in self._engine.learners.items()
            }

    async def _summarise(self) -> tuple[Report, float]:
        store, task, reports = self._engine.store, self._engine.settings.task, {}
        began, served = time.time(), await self.audit()
        source = "Recent answers" if store is None else store.path.name
        if store is not None:
            await asyncio.to_thread(store.flush)
        for name, model in self._engine.backend.models.items():
            read = partial(read_recording, store.path, name) if store else _recent(model.state)
            method, audit = model.state.learning.method, served.questions.get(name, served)
            recording = await asyncio.to_thread(read)
            reports[name] = await asyncio.to_thread(
                summarise, recording, source, method, None, audit
            )
        report = overall_report(task, reports, served)
        if store is None and self._engine.local is not None:
            latest = self._engine.local.stream.recent.values()
            report = replace(report, local=sum(x.is_local for x in latest), local_among=len(latest))
        # A page that reloads itself must not keep a core busy with a long recording.
        if (seconds := time.time() - began) > _SLOW_SECONDS:
            self._is_fresh_until = time.time() + _REST_FACTOR * seconds
        return report, began


def _recent(state: ModelState) -> Callable[[], Recording]:
    """Copy now, since the stream goes on, and leave the arithmetic for a thread."""
    slots = np.flatnonzero(state.active)
    cells, covers, classes = state.recent.contents(slots)[0], state.covers[slots], state.classes
    providers = tuple(state.providers[slot] for slot in slots)
    families = tuple(state.families[slot] for slot in slots)

    def read() -> Recording:
        answers = as_answers(cells[cells.any(axis=(1, 2))])
        return Recording(
            providers=providers,
            classes=classes,
            votes=answers.votes,
            probabilities=np.where(answers.answered[..., None], answers.dense(), np.nan),
            covers=covers,
            families=families,
            ordinal=state.learning.ordinal,
        )

    return read
