"""Keep at home the rows of which the local model is sure, and send the others."""

from collections.abc import Callable, Mapping

import numpy as np

from aggregator.config.local_model import LocalModelSettings
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.encoding import RowEncoder
from aggregator.job.history import CallStatus
from aggregator.job.journal import Journal
from aggregator.job.local.items import Asking, Items
from aggregator.job.local.journal import LocalJournal
from aggregator.job.local.teacher import Learnt, Teacher
from aggregator.job.rows import Rows
from aggregator.job.scan import items_at
from aggregator.local.file import ModelFile
from aggregator.local.model import (
    Guesses,
)

_ROWS_A_WRITE = 4096


class LocalRounds:
    def __init__(
        self,
        settings: Settings,
        own: LocalModelSettings,
        journal: Journal,
        encoder: RowEncoder,
        file: ModelFile | None,
        read_rows: Callable[[], Mapping[str, Rows]],
        *,
        makes_calls: bool,
        uses_features: bool,
    ) -> None:
        self._settings, self._encoder, self._read_rows = settings, encoder, read_rows
        self._kept, self._items = LocalJournal(journal), Items(encoder.scanned)
        self._teacher = Teacher(
            settings,
            own,
            self._kept,
            self._items,
            encoder,
            file,
            read_rows,
            uses_features=uses_features,
        )
        self.is_local = self._kept.is_local
        if makes_calls:
            checked_for = self._teacher.checked_for()
            self._kept.forget(only_unsure=self._kept.has_noted("check", checked_for))
            self._kept.note("check", checked_for)

    @property
    def problem(self) -> str | None:
        return self._teacher.problem

    async def run(self, asking: Asking | None) -> None:
        """Without `asking`, only the rows that are at home already get new answers."""
        items, was_local = self._items, self.is_local.copy()
        is_optional = [not provider.required for provider in self._settings.providers]
        if asking is not None and (any(is_optional) or asking.is_barred):
            was_sent = (asking.writer.statuses[:, is_optional] >= CallStatus.FAILED).any(axis=1)
            was_sent = items.with_repeats(np.flatnonzero(was_sent))
            items.is_free = items.has_item & ~was_sent & ~was_local
        has_news = was_local.any() and not self._kept.has_noted("sources", self._teacher.sources())
        is_in_ledger = was_local & self._kept.has_noted("ledger", [was_local])
        has_work = items.is_free.any() or has_news
        learnt = await self._teacher.learn(asking) if has_work or self._teacher.is_unsaved else None
        if has_work and learnt is not None and (learnt.model.can_answer or was_local.any()):
            await self._answer(learnt, items.is_free | was_local)
        if asking is not None:
            await self._send_the_rest(asking, learnt)
            await self._tell_ledger(asking, np.flatnonzero(self.is_local & ~is_in_ledger))
        self._kept.note("sources", self._teacher.sources())

    async def _send_the_rest(self, asking: Asking, learnt: Learnt | None) -> None:
        items = self._items
        await self._teacher.send_random_rows(asking, learnt)
        # The rows at home go too, but only to required providers.
        await items.send(asking, self.is_local, is_random=False)
        self._kept.remove(disputed := self._disputed())
        items.is_offered[disputed] = False
        await items.send(asking, items.has_item, is_random=False if self.is_local.any() else None)
        is_barred = items.has_item & ~self.is_local & (asking.is_barred | asking.writer.is_withheld)
        if learnt is not None and is_barred.any():
            await self._answer(learnt, is_barred, even_unsure=True)

    def _disputed(self) -> Ints:
        """Return the rows at home to which a required provider gives another label."""
        names = [provider.name for provider in self._settings.providers if provider.required]
        at_home, found = np.flatnonzero(self.is_local & bool(names)), [np.zeros(0, np.int64)]
        for rows in self._read_rows().values() if len(at_home) else ():
            for some in np.array_split(at_home, 1 + len(at_home) // _ROWS_A_WRITE):
                answers = rows.stored.read(rows.ids[some], names)["probs"]
                own = answers[np.arange(len(some)), :, rows.local_answers(some).argmax(axis=1)]
                found.append(some[(own < answers.max(axis=2)).any(axis=1)])
        return np.concatenate(found)

    async def _answer(self, learnt: Learnt, is_wanted: Bools, even_unsure: bool = False) -> None:
        model, first = learnt.model, self._items.first

        def keep(firsts: Ints, guesses: Guesses) -> None:
            rows = np.flatnonzero(is_wanted & self._items.with_repeats(firsts))
            places = np.searchsorted(firsts, first[rows])
            is_sure = model.is_sure(guesses)[places]
            is_unsure = ~is_sure & (even_unsure | self._kept.is_unsure[rows])
            kept = is_sure | even_unsure | self.is_local[rows]
            self._kept.add(rows[kept], guesses.probabilities[places[kept]], is_unsure[kept])

        keep(learnt.sample.rows, learnt.guesses)
        others = np.setdiff1d(first[is_wanted], learnt.sample.rows)
        async for rows, features in self._encoder.batches(others, _ROWS_A_WRITE):
            keep(rows, model.guess(features))

    async def _tell_ledger(self, asking: Asking, rows: Ints) -> None:
        if asking.ledger is not None:
            encoder = self._encoder
            async for _, item in items_at(encoder.table, encoder.scanned, encoder.hash_of, rows):
                asking.ledger.note_kept(item)
            self._kept.note("ledger", [self.is_local])
