"""Read the file, and start each row's calls as its providers have room for them."""

from collections.abc import AsyncIterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from aggregator._items import Item
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.job.backlog import Backlog
from aggregator.job.scan import Scan, items_at
from aggregator.job.writer import JournalWriter, RowProgress
from aggregator.live.engine import Engine
from aggregator.tables import Table

_BYTES_UNDER_WAY, _MOST_ROWS_UNDER_WAY = 64 << 20, 16_384


class Passes:
    def __init__(
        self, engine: Engine, table: Table, scanned: Scan, writer: JournalWriter, sensitivity: int
    ) -> None:
        self._engine, self._table, self._scanned, self._writer = engine, table, scanned, writer
        self._session, self._sensitivity = engine.session(), sensitivity
        self._errors: list[Exception] = []
        settings, handles = engine.settings, engine.fetcher.registry.handles
        # Only the choice of whom to ask needs to learn along the way.
        self.is_choosing = bool(settings.frugal or settings.max_providers)
        fitting = int(_BYTES_UNDER_WAY / max(scanned.mean_size, 1))
        self._n_fitting = min(max(fitting, 4), _MOST_ROWS_UNDER_WAY)
        # A budget buys whole rows, and the other settings decide on all of a row's answers at once.
        self.backlog = Backlog(
            {name: handle.capacity for name, handle in handles.items()},
            self._most_rows,
            may_defer=not (self.is_choosing or settings.enough_answers or settings.has_budget),
        )

    async def make(self, groups: Sequence[Ints], is_open: Bools, is_random: bool | None) -> None:
        """Make the open calls of these rows, one group after another.

        With a local model, `is_random` says whether it drew the rows at random or picked them.
        """
        backlog, writer, names = self.backlog, self._writer, list(self._writer.providers)
        n_due = np.sum([is_open[rows].sum(axis=0) for rows in groups], axis=0)
        backlog.n_due = dict(zip(names, n_due.tolist(), strict=True))
        for rows in groups:
            async for row, data, answers in self._pending_rows(rows):
                if not backlog.has_room():
                    await backlog.wait_until(backlog.has_room)
                if self._errors or writer.progress.is_over_budget:
                    break
                due = list(compress(names, is_open[row].tolist()))
                if len(taken := backlog.add(due)) < len(due):
                    writer.is_due_again[row] = True
                if taken:
                    item = self._scanned.fingerprint_of(row)
                    row_progress = RowProgress(writer, backlog, row, taken, answers, item)
                    row_progress.is_random = is_random
                    self._session.spawn(self._fetch(row, data, row_progress))
        await backlog.wait_until(lambda: self._errors or not backlog.n_rows)
        if self._errors:
            raise self._errors[0]

    def _most_rows(self) -> int:
        if self.is_choosing:
            return min(self._engine.fetcher.window(), self._n_fitting)
        return self._n_fitting

    async def _fetch(self, row: int, data: Any, row_progress: RowProgress) -> None:
        item, progress = Item(data, sensitivity=self._sensitivity), self._writer.progress
        try:
            fetched = await self._engine.fetcher.fetch(
                self._session, item, bulk=True, progress=row_progress
            )
            row_progress.finish(fetched)
            progress.budget_refusal = progress.budget_refusal or fetched.budget_refusal
            if not (fetched.is_over_budget or self._writer.is_due_again[row]):
                progress.rows_done += 1
            if self.is_choosing:
                await self._engine.learn(fetched.by_question(self._engine.settings.task))
        except Exception as error:
            self._errors.append(error)
        finally:
            self.backlog.row_ended()

    async def _pending_rows(self, rows: Ints) -> AsyncIterator[tuple[int, Any, dict[str, Floats]]]:
        answers = self._writer.answers_of(rows)
        async for row, item in items_at(
            self._table, self._scanned, self._writer.journal.key.hash, rows
        ):
            yield row, item, next(answers)
