"""The scorecard, the audit and the page. Without a recording, that shows the latest answers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from aggregator._audit import Audit
from aggregator._results import Scorecard
from aggregator.fit.fit import Fit
from aggregator.live.engine import Engine
from aggregator.live.learner import Learner
from aggregator.report.data import Live, Report, Status
from aggregator.report.figures import for_page, overall_report
from aggregator.report.page import render
from aggregator.report.source import Subject, open_subjects
from aggregator.service.labels import Suggestion, suggestions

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
        return self._engine.audit(
            await self._on_copies(self._engine.auditor(level, as_served=True))
        )

    async def suggestions(self, count: int) -> list[Suggestion]:
        async with self._turn:
            return await suggestions(self._engine, count)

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
        await self._engine.pull_labels()
        async with self._turn:  # One at a time, so that callers can't take up every thread.
            return {
                name: await asyncio.to_thread(work, await learner.snapshot())
                for name, learner in self._engine.learners.items()
            }

    async def _summarise(self) -> tuple[Report, float]:
        engine, began = self._engine, time.time()
        audit, scorecard = await self.audit(), await self.scorecard()
        subjects = None
        if engine.store is None:
            latest, prices = engine.latest_answers(), engine.prices
            fits = await self._on_copies(
                lambda each: each.fit(latest=latest[each.question], prices=prices)
            )
            subjects = [_unrecorded(fit) for fit in fits.values()]
        report = await asyncio.to_thread(self._report, subjects, audit, scorecard)
        # A page that reloads itself must not keep a core busy with a long recording.
        if (seconds := time.time() - began) > _SLOW_SECONDS:
            self._is_fresh_until = time.time() + _REST_FACTOR * seconds
        return report, began

    def _report(self, subjects: list[Subject] | None, audit: Audit, scorecard: Scorecard) -> Report:
        store, task = self._engine.store, self._engine.settings.task
        with ExitStack() as stack:
            source, each_one = "Recent answers", iter(subjects or ())
            if store is not None:
                store.flush()
                source = store.path.name
                _, each_one = stack.enter_context(open_subjects(store.path, described=task))
            reports = {
                name: for_page(
                    subject,
                    source,
                    audit.questions.get(name, audit),
                    scorecard.questions.get(name, scorecard),
                )
                for name, subject in zip(task.by_name, each_one, strict=True)
            }
        return overall_report(task, reports, audit)


def _unrecorded(fit: Fit) -> Subject:
    return Subject(recording=None, fit=fit if fit.data.answers.n_items else None)
