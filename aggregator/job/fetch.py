"""Make the open calls for the rows of a file, in as many passes as that takes.

A pass reads the file once. It leaves a row's call for the next pass if the provider is far behind
the others, or if the call failed in a way that may pass.
"""

import asyncio
import time
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from aggregator.client.health import Health
from aggregator.client.job_limits import JobLimits
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.backlog import Backlog
from aggregator.job.history import CallHistory
from aggregator.job.journal import Journal
from aggregator.job.local.items import RowSender
from aggregator.job.local.rounds import LocalRounds
from aggregator.job.open_files import room_for_connections
from aggregator.job.passes import Passes
from aggregator.job.pending import in_order_of_asking, open_calls
from aggregator.job.scan import Scan
from aggregator.job.writer import TRIES_A_RUN, JournalWriter, Progress
from aggregator.live.assembly import build_engine
from aggregator.routing.planner import WARM_UP
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table

_ROWS_RECALLED = 2000
_SECONDS_BETWEEN_UPDATES, _SECONDS_WORTH_TELLING, _SECONDS_OF_SILENCE = 0.1, 2.0, 10.0


class Watcher(Protocol):
    def notice(self, text: str) -> None: ...

    def begin(self, n_rows: int) -> None: ...

    def progress(self, progress: Progress) -> None: ...


class JobFetcher:
    """Making one reads the keys, so that a missing one is found before the input is read."""

    def __init__(
        self,
        settings: Settings,
        watcher: Watcher,
        *,
        max_wait: float | None,
        is_strict: bool,
    ) -> None:
        self._settings, self._watcher = settings, watcher
        self._max_wait, self._is_strict = max_wait, is_strict
        self._engine = build_engine(settings, keeps_learning=False)
        self._handles = self._engine.fetcher.registry.handles
        self.progress = Progress(self._engine.backend.budget)

    def close(self) -> None:
        self._engine.close_files()

    async def ask(
        self,
        table: Table,
        scanned: Scan,
        journal: Journal,
        history: CallHistory,
        local: LocalRounds | None,
        sensitivity: int,
    ) -> None:
        self._prepare(statuses := history.statuses)
        session, progress = self._engine.session(), self.progress
        writer = JournalWriter(self._settings, journal, history, progress, self._is_strict)
        is_local = local.is_local if local else np.zeros(len(statuses), bool)
        find_open = partial(
            open_calls, self._settings, history, sensitivity=sensitivity, is_local=is_local
        )
        first_rows, is_asked = journal.first_rows(), scanned.has_item & journal.is_first()
        is_due = find_open(is_asked).any(axis=1)
        self._watcher.begin(int(is_due.sum()))
        passes = Passes(self._engine, table, scanned, writer, sensitivity)
        session.spawn(self._keep_telling(passes.backlog))

        async def ask_about(rows: Bools, is_random: bool | None) -> None:
            is_wanted = np.zeros_like(is_asked)
            is_wanted[first_rows[rows]] = True
            is_wanted &= is_asked
            is_open = find_open(is_wanted)
            progress.rows_done += int(np.sum(is_wanted & is_due & ~is_open.any(axis=1)))
            if passes.is_choosing and local is None:
                first = self._warm_up(is_open, scanned, writer)
                await passes.make([first], is_open, is_random)
                is_open[first] = False
            while not progress.is_over_budget and (is_open.any() or writer.is_due_again.any()):
                groups = in_order_of_asking(is_open, statuses, writer.n_failures)
                await passes.make(groups, is_open, is_random)
                is_open = self._still_open(find_open(writer.is_due_again), writer)
            writer.is_withheld = writer.is_withheld[first_rows]
            writer.flush()

        try:
            if local is None:
                await ask_about(scanned.has_item, None)
            else:
                if passes.is_choosing:
                    self._warm_up(find_open(is_asked), scanned, writer)
                is_barred = not self._settings.has_provider_for(sensitivity)
                await local.run(
                    RowSender(ask_about, writer, self._engine.fetcher.ledger, is_barred)
                )
        except asyncio.CancelledError:
            if writer.trouble is None:
                raise
        finally:
            writer.job = None
            await session.aclose()
            writer.write()
            progress.waiting_for = {}
            self._watcher.progress(progress)
        if writer.trouble is not None:
            raise writer.trouble
        if not (passes.is_choosing or progress.is_over_budget or is_local.any()):
            _mark_none_selective(writer)
            writer.write()

    def _prepare(self, statuses: NDArray[np.int8]) -> None:
        settings = self._settings
        deadline = settings.deadline if "deadline" in settings.model_fields_set else None
        for handle, column in zip(self._handles.values(), statuses.T, strict=True):
            timeout = min(filter(None, [deadline, handle.provider.timeout]), default=None)
            has_answered = bool((column >= CallStatus.DECLINED).any())
            handle.health.job = JobLimits(self._max_wait, timeout, has_answered)
        remote = [handle for handle in self._handles.values() if handle.provider.url]
        wanted = sum(handle.concurrency for handle in remote)
        if (room := room_for_connections(wanted)) < wanted:
            self._watcher.notice(
                f"The limit on open files leaves room for {max(room, 0):,} of {wanted:,} "
                "connections, so this will be slower. To raise the limit, use `ulimit -n`."
            )
            for handle in remote:
                handle.concurrency = max(handle.concurrency * room // wanted, 1)

    def _warm_up(self, is_open: Bools, scanned: Scan, writer: JournalWriter) -> Ints:
        """Learn from finished rows, and choose the first to ask about from all over the file."""
        is_due, rng = is_open.max(axis=1), np.random.default_rng(0)
        is_answered = (writer.statuses == CallStatus.ANSWERED).any(axis=1)
        is_finished = ~is_due & ~writer.is_selective & is_answered & writer.journal.is_first()
        recalled = rng.permutation(np.flatnonzero(is_finished))[:_ROWS_RECALLED]
        for row, answers in zip(recalled, writer.answers_of(recalled), strict=True):
            for name, learner in self._engine.learners.items():
                vectors = self._settings.task.vectors_for(name, answers)
                learner.learn_once(scanned.fingerprint_of(row), vectors)
        for model in self._engine.backend.models.values():
            model.refit_if_due()
        untried = np.flatnonzero(is_due & ~writer.n_failures.any(axis=1))
        return np.sort(rng.permutation(untried)[:WARM_UP])

    def _still_open(self, is_open: Bools, writer: JournalWriter) -> Bools:
        for handle in self._handles.values():
            if handle.provider.url is None:  # A run of rows that make it raise is no outage.
                handle.health.reset_breaker()
        self.progress.given_up = {n for n, each in self._handles.items() if each.health.is_given_up}
        is_given_up = np.array([name in self.progress.given_up for name in self._handles])
        # Rows that such a provider was never sent stay open, so that their failure is recorded.
        is_open &= ~(is_given_up & (writer.statuses == CallStatus.FAILED))
        is_open &= writer.n_tries < TRIES_A_RUN
        self.progress.rows_done += int(np.sum(writer.is_due_again & ~is_open.any(axis=1)))
        writer.is_due_again[:] = False
        return is_open

    async def _keep_telling(self, backlog: Backlog) -> None:
        while True:
            reasons = (
                (name, _why_waiting(handle.health)) for name, handle in self._handles.items()
            )
            self.progress.waiting_for = {
                name: why for name, why in reasons if why and backlog.is_waiting_for(name)
            }
            self._watcher.progress(self.progress)
            await asyncio.sleep(_SECONDS_BETWEEN_UPDATES)


def _mark_none_selective(writer: JournalWriter) -> None:
    """Every row has now gone to everyone, even those that an earlier run thinned out."""
    for row in np.flatnonzero(writer.is_selective):
        writer.mark_selective(int(row), False)


def _why_waiting(health: Health) -> str | None:
    if health.pause.left > _SECONDS_WORTH_TELLING:
        return "it asked for a pause"
    if health.is_held and (health.failing_for or 0) > _SECONDS_WORTH_TELLING:
        return None if health.is_given_up else f"it is failing with {health.cause}"
    if health.rate.interval:
        return "it limits the rate of requests"
    if health.silent_since and time.monotonic() - health.silent_since > _SECONDS_OF_SILENCE:
        return "its answers are slow"
    return None
