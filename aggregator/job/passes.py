"""Make the open calls for the rows of a file, in as many passes as that takes.

A pass reads the file once. It leaves a row's call for the next pass if the provider is far behind
the others, or if the call failed in a way that may pass.

Where the job chooses whom to ask, it takes the rows in random order. What it has learnt so far then
holds for the rows to come, however the file is sorted. A pilot has a random order of its own.
"""

from collections.abc import AsyncIterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from aggregator._items import Item
from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.backlog import Backlog
from aggregator.job.scan import Scan, items_at
from aggregator.job.writer import TRIES_A_RUN, JournalWriter, RowProgress
from aggregator.live.engine import Engine
from aggregator.live.fetch_result import FetchResult
from aggregator.routing.planner import WARM_UP
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table

_BYTES_UNDER_WAY, _MOST_ROWS_UNDER_WAY = 64 << 20, 16_384
_BYTES_A_ROW = 200  # Beside its item, while it waits for its turn.
ROWS_RECALLED = 2000
_STRETCHES = 16  # The file is read again for each.


class Passes:
    def __init__(
        self, engine: Engine, table: Table, scanned: Scan, writer: JournalWriter, is_local: Bools
    ) -> None:
        self._engine, self._table, self._scanned, self.writer = engine, table, scanned, writer
        self._session, self._history, self._is_local = engine.session(), writer.history, is_local
        self.is_due = self._history.open_calls(is_local).any(axis=1)
        """The rows that had open calls as the run began."""
        self.ledger = engine.fetcher.ledger
        self.is_barred = not engine.settings.has_provider_for(self._history.sensitivity)
        """No provider may see any row of this file."""
        self._errors: list[Exception] = []
        settings, handles = engine.settings, engine.fetcher.registry.handles
        # Only the choice of whom to ask needs to learn along the way.
        self.is_choosing = bool(settings.frugal or settings.max_providers)
        fitting = int(_BYTES_UNDER_WAY / max(scanned.mean_size, 1))
        self._n_fitting = min(max(fitting, 4), _MOST_ROWS_UNDER_WAY)
        self._n_to_shuffle = max(int(_BYTES_UNDER_WAY / (scanned.mean_size + _BYTES_A_ROW)), 1)
        self._may_differ = True
        """The open rows may be of another kind than those that earlier runs finished."""
        self._rng = np.random.default_rng(0)
        self._numbers = self._history.numbers
        # A budget buys whole rows, and the other settings decide on all of a row's answers at once.
        self.backlog = Backlog(
            {name: handle.capacity for name, handle in handles.items()},
            self._most_rows,
            may_defer=not (self.is_choosing or settings.enough_answers or settings.has_budget),
        )

    async def send(self, rows: Bools, is_random: bool | None, first: Ints | None = None) -> None:
        """Make these rows' open calls, starting with those of the `first` rows.

        With a local model, `is_random` says whether it drew the rows at random or picked them.
        """
        writer, progress, first_rows = self.writer, self.writer.progress, self._history.first_rows
        is_wanted = self._first_of_each(rows)
        is_open = self._open_calls() & is_wanted[:, None]
        progress.rows_done += int(np.sum(is_wanted & self.is_due & ~is_open.any(axis=1)))
        if first is not None:
            await self._make(self._shuffled(first), is_open, is_random)
            is_open[first] = False
        while not progress.is_over_budget and (is_open.any() or writer.is_due_again.any()):
            await self._make(self._in_order(is_open), is_open, is_random)
            is_open = self._still_open()
        writer.is_withheld = writer.is_withheld[first_rows]
        writer.flush()

    def warm_up(self) -> Ints:
        """Learn from finished rows, and choose the first to ask about from all over the file."""
        writer, is_due, rng = self.writer, self.is_due, self._rng
        is_answered = (writer.statuses == CallStatus.ANSWERED).any(axis=1)
        is_finished = ~is_due & ~writer.is_selective & is_answered & self._history.is_asked
        recalled = rng.permutation(np.flatnonzero(is_finished))[:ROWS_RECALLED]
        for row, answers in zip(recalled, writer.answers_of(recalled), strict=True):
            for name, learner in self._engine.learners.items():
                vectors = self._engine.settings.task.vectors_for(name, answers)
                learner.learn_once(self._scanned.fingerprint_of(row), vectors)
        for model in self._engine.backend.models.values():
            model.refit_if_due()
        if len(recalled) >= WARM_UP and self._may_differ:
            self._engine.fetcher.planner.raise_doubt()
        untried = np.flatnonzero(is_due & ~writer.n_failures.any(axis=1))
        return rng.permutation(untried)[:WARM_UP]

    def _first_of_each(self, rows: Bools) -> Bools:
        is_first = np.zeros_like(rows)
        is_first[self._history.first_rows[rows]] = True
        return is_first

    def _open_calls(self) -> Bools:
        return self._history.open_calls(self._is_local) & (self.writer.n_tries < TRIES_A_RUN)

    def _still_open(self) -> Bools:
        writer, handles = self.writer, self._engine.fetcher.registry.handles
        is_open = self._open_calls() & writer.is_due_again[:, None]
        for handle in handles.values():
            if handle.provider.url is None:  # A run of rows that make it raise is no outage.
                handle.health.reset_breaker()
        is_given_up = np.array([each.health.is_given_up for each in handles.values()])
        given_up = compress(handles, is_given_up)
        writer.progress.outlasted_wait = {n for n in given_up if handles[n].health.may_pass}
        # Rows that such a provider was never sent stay open, so that their failure is recorded.
        is_open &= ~(is_given_up & (writer.statuses == CallStatus.FAILED))
        writer.progress.rows_done += int(np.sum(writer.is_due_again & ~is_open.any(axis=1)))
        writer.is_due_again[:] = False
        return is_open

    def _in_order(self, is_open: Bools) -> list[Ints]:
        """Return the open rows in groups, so that rows that always fail starve no others.

        Rows that have failed come last, by how often. Where a provider was given up on, such rows
        may be why, and more of them may follow. So the rows that it missed are taken from the far
        end.
        """
        statuses, n_failures = self.writer.statuses, self.writer.n_failures
        rows = np.flatnonzero(is_open.any(axis=1))
        counts = (n_failures[rows] * is_open[rows]).max(axis=1, initial=0)
        was_given_up = (is_open & (statuses == CallStatus.FAILED) & (n_failures == 0)).any()
        if self.is_choosing or self._numbers is not None:
            untried = self._shuffled(rows[counts == 0])
        else:
            untried = np.array_split(rows[counts == 0], _STRETCHES if was_given_up else 1)[::-1]
        return [*untried, *(rows[counts == count] for count in np.unique(counts[counts > 0]))]

    def _shuffled(self, rows: Ints) -> list[Ints]:
        """Return these rows in random groups, each of which takes one reading of the file.

        A group that is too large for memory is shuffled a part at a time.
        """
        size = self._n_to_shuffle
        n_groups = min(len(rows) // size + 1, _STRETCHES)
        groups = list(map(np.sort, np.array_split(self._in_random_order(rows), n_groups)))
        for group in groups:
            for start in range(0, len(group), size):
                group[start : start + size] = self._in_random_order(group[start : start + size])
        return groups

    def _in_random_order(self, rows: Ints) -> Ints:
        if self._numbers is None:
            return self._rng.permutation(rows)
        return rows[np.argsort(self._numbers[rows], kind="stable")]

    async def _items(self, rows: Ints) -> AsyncIterator[tuple[int, Any]]:
        """Yield these rows with their items, in the order given."""
        hash_of, held, turn = self.writer.journal.key.hash, {}, 0
        async for row, data in items_at(self._table, self._scanned, hash_of, rows):
            held[row] = data
            # A pilot times its calls, so they must not wait for the file to be read.
            if self._numbers is not None and len(held) < min(self._n_to_shuffle, len(rows) - turn):
                continue
            while held and (due := rows.item(turn)) in held:
                yield due, held.pop(due)
                turn += 1

    async def _make(self, groups: Sequence[Ints], is_open: Bools, is_random: bool | None) -> None:
        """Make one pass over these rows, one group after another."""
        backlog, writer, names = self.backlog, self.writer, list(self.writer.providers)
        n_due = np.sum([is_open[rows].sum(axis=0) for rows in groups], axis=0)
        backlog.n_due = dict(zip(names, n_due.tolist(), strict=True))
        for rows in groups:
            recalled = writer.answers_of(rows)
            async for row, data in self._items(rows):
                answers = next(recalled)
                await self._wait_for_room()
                if self._errors or writer.progress.is_over_budget:
                    break
                due = list(compress(names, is_open[row].tolist()))
                if len(taken := backlog.add(due)) < len(due):
                    writer.is_due_again[row] = True
                if taken:
                    item = self._scanned.fingerprint_of(row)
                    row_progress = self._progress_of(row, taken, answers, item, is_random)
                    self._session.spawn(self._fetch(row, data, row_progress))
        await backlog.wait_until(lambda: self._errors or not backlog.n_rows)
        if self._errors:
            raise self._errors[0]

    async def _wait_for_room(self) -> None:
        await self.backlog.wait_until(self.backlog.has_room)

    def _progress_of(self, row: int, *arguments: Any) -> RowProgress:
        return RowProgress(self.writer, self.backlog, row, *arguments)

    def _most_rows(self) -> int:
        if self.is_choosing:
            return min(self._engine.fetcher.window(), self._n_fitting)
        return self._n_fitting

    async def _fetch(self, row: int, data: Any, row_progress: RowProgress) -> None:
        item, progress = Item(data, sensitivity=self._history.sensitivity), self.writer.progress
        try:
            fetched = await self._engine.fetcher.fetch(
                self._session, item, bulk=True, progress=row_progress
            )
            row_progress.finish(fetched)
            progress.budget_refusal = progress.budget_refusal or fetched.budget_refusal
            await self._row_ended(row, fetched)
        except Exception as error:
            self._errors.append(error)
        finally:
            self.backlog.row_ended()

    async def _row_ended(self, row: int, fetched: FetchResult) -> None:
        if not (fetched.is_over_budget or self.writer.is_due_again[row]):
            self.writer.progress.rows_done += 1
        if self.is_choosing:
            await self._engine.learn(fetched.by_question(self._engine.settings.task))
