"""Make the open calls, and write each outcome to the journal as it arrives."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._config import Settings
from aggregator._errors import InputError, StateError
from aggregator._gathered import Gathered
from aggregator._gathering import Gatherer, History
from aggregator._items import Item
from aggregator._learner import Learner
from aggregator._pipeline import as_async, in_order
from aggregator._results import Failure
from aggregator._safeguards import Safeguards
from aggregator.client.budget import OVER_BUDGET, Budget
from aggregator.client.calls import Call
from aggregator.client.fanout import Fanout
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.memory import Memory
from aggregator.ensemble.stream import Stream
from aggregator.job.survey import Survey, fingerprint, item_of
from aggregator.selection.planner import WARM_UP
from aggregator.storage.journal import INTERRUPTED, Journal, State
from aggregator.storage.tables import Table

_BYTES_UNDER_WAY = 64 << 20
_ROWS_RECALLED = 2000
_ROWS_READ_BACK = 512


@dataclass
class Tally:
    """This run's progress."""

    budget: Budget
    rows_done: int = 0
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By provider and kind."""
    examples: dict[tuple[str, str], Failure] = field(default_factory=dict)
    is_over_budget: bool = False

    def note(self, name: str, failure: Failure) -> None:
        self.failures[name, failure.kind] += 1
        self.examples.setdefault((name, failure.kind), failure)


class Asker:
    """Making one reads the keys, so that a missing one is found before the input is read."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tally = Tally(Budget(settings.max_calls, settings.max_cost))
        self._guards = Safeguards(settings, redactor=None)
        # Only the choice of whom to ask needs to learn along the way.
        self._is_choosing = bool(settings.frugal or settings.max_providers)
        self._learner = Learner(Stream(Memory.empty(settings.classes, settings)), on_drift=None)
        self._gatherer = Gatherer(settings, self._learner.stream, self._guards)

    async def ask(
        self,
        table: Table,
        surveyed: Survey,
        journal: Journal,
        states: NDArray[np.int8],
        is_open: Bools,
        sensitivity: int,
        on_progress: Callable[[Tally], None],
    ) -> None:
        self._guards.open_files()
        fanout = Fanout(None, self.tally.budget, self._guards.ledger)
        scribe = _Scribe(self.settings, journal, states, self.tally)
        most_under_way = max(int(_BYTES_UNDER_WAY / max(surveyed.mean_size, 1)), 4)

        async def gather(row: int, data: Any, answers: dict[str, Floats]) -> Gathered:
            history, item = _RowHistory(scribe, row, answers), Item(data, sensitivity=sensitivity)
            gathered = await self._gatherer.gather(fanout, item, patient=True, history=history)
            history.finish(gathered)
            return gathered

        try:
            for rows in self._passes(is_open, scribe):
                outcomes = in_order(
                    self._errands(table, surveyed, scribe, rows),
                    lambda errand: fanout.spawn(gather(*errand)),
                    lambda: min(self._gatherer.window(), most_under_way),
                    fanout.spawn,
                    ends_reading=lambda gathered: gathered.is_over_budget,
                )
                async with aclosing(outcomes):
                    async for gathered in outcomes:
                        await self._take_in(gathered)
                        on_progress(self.tally)
        except asyncio.CancelledError:
            if scribe.trouble is None:
                raise
        finally:
            await fanout.aclose()
            await self._guards.aclose()
            journal.flush()
        if scribe.trouble is not None:
            raise scribe.trouble
        if not self._is_choosing and not self.tally.is_over_budget:
            # Every row has now gone to everyone, even those that an earlier run thinned out.
            for row in np.flatnonzero(scribe.is_selective):
                journal.mark_selective(int(row), False)
            journal.flush()

    def _passes(self, is_open: Bools, scribe: "_Scribe") -> Iterator[Ints]:
        """A file may be sorted by class, so the warm-up is on rows from all over it."""
        is_due, rng = is_open.max(axis=1), np.random.default_rng(0)
        if self._is_choosing:
            is_finished = (
                ~is_due & ~scribe.is_selective & (scribe.states == State.ANSWERED).any(axis=1)
            )
            recalled = rng.permutation(np.flatnonzero(is_finished))[:_ROWS_RECALLED]
            for answers in scribe.answers_of(recalled):
                self._learner.learn(answers)
            self._learner.stream.refit_if_due()
            first = np.sort(rng.permutation(np.flatnonzero(is_due))[:WARM_UP])
            is_due[first] = False
            yield first
        if not self.tally.is_over_budget:
            yield np.flatnonzero(is_due)

    async def _errands(
        self, table: Table, surveyed: Survey, scribe: "_Scribe", rows: Ints
    ) -> AsyncIterator[tuple[int, Any, dict[str, Floats]]]:
        wanted = zip(map(int, rows), scribe.answers_of(rows), strict=True)
        next_row, answers = next(wanted, (-1, {}))
        async for position, row in as_async(enumerate(table.rows() if len(rows) else ())):
            if position == next_row:
                item, _ = item_of(row)
                expected = surveyed.fingerprints[position : position + 1].tobytes()
                if fingerprint(item, scribe.journal.key.hash) != expected:
                    raise InputError("the input changed while it was being read; run this again")
                yield position, item, answers
                next_row, answers = next(wanted, (-1, {}))
                if next_row < 0:
                    return

    async def _take_in(self, gathered: Gathered) -> None:
        self.tally.is_over_budget |= gathered.is_over_budget
        self.tally.rows_done += not gathered.is_over_budget
        if self._is_choosing:
            if not gathered.is_selective and not gathered.is_over_budget and gathered.vectors:
                self._learner.learn(gathered.vectors)
            await self._learner.refit_if_due()
            await self._gatherer.replan_if_due()


class _Scribe:
    """Writes on the event loop, before a freed lane can send again.

    So whenever the process dies, only the calls in flight are missing from the journal.
    """

    def __init__(
        self, settings: Settings, journal: Journal, states: NDArray[np.int8], tally: Tally
    ) -> None:
        self.journal, self.tally = journal, tally
        self.prices = {provider.name: provider.price for provider in settings.providers}
        self.is_capped = settings.max_providers is not None
        self.states, self.is_selective = states, journal.selective()
        self.trouble: StateError | None = None
        self._job = asyncio.current_task()
        self._is_flush_due = False

    def answers_of(self, rows: Ints) -> Iterator[dict[str, Floats]]:
        names = list(self.prices)
        for start in range(0, len(rows), _ROWS_READ_BACK):
            some = rows[start : start + _ROWS_READ_BACK]
            if not (self.states[some] == State.ANSWERED).any():
                yield from ({} for _ in some)
                continue
            for item in self.journal.read(some, names)["probs"]:
                yield {n: v for n, v in zip(names, item, strict=True) if not np.isnan(v[0])}

    def flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        self._is_flush_due = False
        try:
            if self.trouble is None:
                self.journal.flush()
        except StateError as error:
            self.trouble = error
            if self._job is not None:
                self._job.cancel()


class _RowHistory(History):
    def __init__(self, scribe: _Scribe, row: int, answers: dict[str, Floats]) -> None:
        self._scribe, self._journal, self._row = scribe, scribe.journal, row
        self._states = dict(zip(scribe.prices, scribe.states[row].tolist(), strict=True))
        self.answers = answers
        self.seen_by = {name for name, state in self._states.items() if state >= State.FAILED}
        self.declined_by = {name for name in self.seen_by if self._states[name] == State.DECLINED}

    def sending(self, names: Sequence[str], is_selective: bool) -> None:
        self._mark(is_selective)
        if self._scribe.is_capped:
            # A later run must know who may have seen the item, however this one ends.
            for name in names:
                self._journal.add(self._row, name, failure=(INTERRUPTED, None))
            self._scribe.flush()

    def ended(self, name: str, call: Call) -> None:
        price, failure = self._scribe.prices[name], call.failure
        reason = (str(failure.kind), failure.status) if failure else None
        if failure:
            self._scribe.tally.note(name, failure)
        elif call.vector is None:
            if not call.attempts:
                return
            reason = INTERRUPTED, None
        cost = None if price is None else price * call.attempts
        self._journal.add(self._row, name, call.vector, reason, call.seconds, cost)
        self._scribe.flush_soon()

    def finish(self, gathered: Gathered) -> None:
        self._mark(gathered.is_selective)
        for name in gathered.cached.keys() - self.answers.keys():
            self._journal.add(self._row, name, gathered.cached[name])
        for name, failure in gathered.withheld.items():
            self._scribe.tally.note(name, failure)
            self._journal.add(self._row, name, failure=(str(failure.kind), None))
        for name, reason in gathered.skipped.items():
            if reason != OVER_BUDGET and self._states[name] == State.UNASKED:
                self._journal.add(self._row, name)
        self._scribe.flush_soon()

    def _mark(self, is_selective: bool) -> None:
        if is_selective != self._scribe.is_selective[self._row]:
            self._scribe.is_selective[self._row] = is_selective
            self._journal.mark_selective(self._row, is_selective)
