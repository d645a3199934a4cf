"""The scorecard, the audit and the page. Without a recording, that shows the latest answers."""

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.resources import files
from typing import TypeVar

from aggregator._audit import Audit
from aggregator._results import Scorecard
from aggregator.fit.audit import with_reviewers
from aggregator.fit.fit import Fit
from aggregator.fit.measurement import Measurement
from aggregator.live.engine import Engine
from aggregator.live.learner import Learner
from aggregator.report.data import Report
from aggregator.report.figures import for_page, overall_report
from aggregator.report.page import REFRESH_SECONDS, render
from aggregator.report.source import Subject, open_subjects
from aggregator.service.labels import Suggestion, suggestions
from aggregator.service.status import read_status

T = TypeVar("T")
_SLOW_SECONDS, _REST_FACTOR = 1.0, 10
_SCRIPT = (files(__package__) / "refresh.js").read_text("utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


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
        found = await self._measure(level)
        async with self._turn:  # With several questions, it fits more sets of providers.
            return await asyncio.to_thread(self._engine.audit, found)

    async def suggestions(self, count: int) -> list[Suggestion]:
        async with self._turn:
            return await suggestions(self._engine, count)

    async def page(self) -> str:
        """Callers who overlap share the figures. The providers' states are always current."""
        if self._making is None or (self._making.done() and time.time() > self._is_fresh_until):
            self._making = asyncio.create_task(self._summarise())
        report, made_at = await asyncio.shield(self._making)
        live = read_status(self._engine, made_at)
        questions = {name: replace(own, live=live) for name, own in report.questions.items()}
        page = await asyncio.to_thread(render, replace(report, live=live, questions=questions))
        return _updating_in_place(page)

    async def _measure(self, level: float = 0.9) -> dict[str, Measurement]:
        found = await self._on_copies(self._engine.auditor(level, as_served=True))
        async with self._turn:
            return await asyncio.to_thread(self._with_reviewers, found, level)

    def _with_reviewers(
        self, found: dict[str, Measurement], level: float
    ) -> dict[str, Measurement]:
        """Only the recording knows who gave which label."""
        store, task = self._engine.store, self._engine.settings.task
        if store is None or not store.reviews.names():
            return found
        with open_subjects(store.path, level=level, described=task) as (_, subjects):
            return {
                name: with_reviewers(found[name], each.fit) if each.fit else found[name]
                for name, each in zip(task.by_name, subjects, strict=True)
            }

    async def _on_copies(self, work: Callable[[Learner], T]) -> dict[str, T]:
        await self._engine.pull_labels()
        async with self._turn:  # One at a time, so that callers can't take up every thread.
            return {
                name: await asyncio.to_thread(work, await learner.snapshot())
                for name, learner in self._engine.learners.items()
            }

    async def _summarise(self) -> tuple[Report, float]:
        engine, began = self._engine, time.time()
        served, scorecard = await self._measure(), await self.scorecard()
        subjects = None
        if engine.store is None:
            latest, prices = engine.latest_answers(), engine.prices
            fits = await self._on_copies(
                lambda each: each.fit(latest=latest[each.question], prices=prices)
            )
            subjects = [_unrecorded(fit) for fit in fits.values()]
        report = await asyncio.to_thread(self._report, subjects, served, scorecard)
        # A page that reloads itself must not keep a core busy with a long recording.
        if (seconds := time.time() - began) > _SLOW_SECONDS:
            self._is_fresh_until = time.time() + _REST_FACTOR * seconds
        return report, began

    def _report(
        self, subjects: list[Subject] | None, served: dict[str, Measurement], scorecard: Scorecard
    ) -> Report:
        store, task = self._engine.store, self._engine.settings.task
        with ExitStack() as stack:
            source, each_one = "Recent answers", iter(subjects or ())
            if store is not None:
                store.flush()
                source = store.path.name
                _, each_one = stack.enter_context(open_subjects(store.path, described=task))
            reports = {
                name: for_page(
                    self._without_skewed_failures(subject),
                    source,
                    served[name],
                    scorecard.questions.get(name, scorecard),
                )
                for name, subject in zip(task.by_name, each_one, strict=True)
            }
        return overall_report(task, reports)

    def _without_skewed_failures(self, subject: Subject) -> Subject:
        """A recording lacks the calls that were cut short, so only the status table can tell."""
        if subject.recording is None or not self._engine.settings.enough_answers:
            return subject
        return replace(subject, recording=replace(subject.recording, failures=None))


def _updating_in_place(page: str) -> str:
    """A report may run no script. The live one gets this one, and reloads only if it can't run."""
    head, _, body = page.partition("</head>")
    allowed = f"script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'; "
    head = head.replace("default-src", f"{allowed}default-src", 1)
    head = re.sub(r'<meta http-equiv="refresh".*?>', r"<noscript>\g<0></noscript>", head, count=1)
    return f'{head}<script data-seconds="{REFRESH_SECONDS}">{_SCRIPT}</script></head>{body}'


def _unrecorded(fit: Fit) -> Subject:
    return Subject(recording=None, fit=fit if fit.data.answers.n_items else None)
