"""Let the local model answer the rows that it is sure of, and send the others."""

import numpy as np

from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.local.trainer import TrainedModel, Trainer
from aggregator.job.passes import Passes
from aggregator.job.scan import items_at
from aggregator.local.model import Guesses
from aggregator.local.policy import is_disputed
from aggregator.storage.outcomes import CallStatus

_ROWS_A_WRITE = 4096


class LocalRounds:
    def __init__(self, trainer: Trainer, *, makes_calls: bool) -> None:
        self.trainer, self._journal, self._items = trainer, trainer.journal, trainer.items
        self.is_local = self._journal.is_local
        if makes_calls:
            checked_for = trainer.checked_for()
            self._journal.forget(only_unsure=self._journal.has_noted("check", checked_for))
            self._journal.note("check", checked_for)

    async def run(self, sender: Passes | None) -> None:
        """Without a sender, only the rows that the local model has answered get new answers."""
        items, trainer, was_local = self._items, self.trainer, self.is_local.copy()
        if sender is not None:
            items.is_open = self._never_sent(sender) & ~was_local
        is_outdated = was_local.any() and not self._journal.has_noted("sources", trainer.sources())
        is_in_ledger = was_local & self._journal.has_noted("ledger", [was_local])
        has_work = items.is_open.any() or is_outdated
        trained = await trainer.train(sender) if has_work or trainer.is_unsaved else None
        if has_work and trained is not None and (trained.model.can_answer or was_local.any()):
            await self._answer(trained, items.is_open | was_local)
        if sender is not None:
            await self._send_the_rest(sender, trained)
            await self._tell_ledger(sender, np.flatnonzero(self.is_local & ~is_in_ledger))
            self._journal.end_sending()
        self._journal.note("sources", trainer.sources())

    def _never_sent(self, sender: Passes) -> Bools:
        """Mark the rows that the local model could still keep from some provider."""
        is_optional = [not provider.required for provider in self.trainer.settings.providers]
        if not any(is_optional) and not sender.is_barred:
            return np.zeros_like(self.is_local)
        was_sent = (sender.writer.statuses[:, is_optional] >= CallStatus.FAILED).any(axis=1)
        return self._items.has_item & ~self._items.with_repeats(np.flatnonzero(was_sent))

    async def _send_the_rest(self, sender: Passes, trained: TrainedModel | None) -> None:
        items = self._items
        await self.trainer.send_random_rows(sender, trained)
        # The rows that the local model answered go too, but only to required providers.
        await items.send(sender, self.is_local, is_random=False)
        disputed = self._disputed()
        self._journal.remove(disputed)
        items.is_sent[disputed] = False
        await items.send(sender, items.has_item, is_random=False if self.is_local.any() else None)
        is_barred = items.has_item & ~self.is_local & (sender.is_barred | sender.writer.is_withheld)
        if trained is not None and is_barred.any():
            await self._answer(trained, is_barred, even_unsure=True)

    def _disputed(self) -> Ints:
        """Return the rows on which a required provider disputes the local model."""
        required = [
            provider.name for provider in self.trainer.settings.providers if provider.required
        ]
        local = np.flatnonzero(self.is_local)
        if not required or not len(local):
            return local[:0]
        found = []
        for rows in self.trainer.read_rows().values():
            for some in np.array_split(local, 1 + len(local) // _ROWS_A_WRITE):
                answers = rows.stored.read_answers(rows.ids[some], required)
                found.append(some[is_disputed(rows.question, rows.local_answers(some), answers)])
        return np.concatenate(found)

    async def _answer(
        self, trained: TrainedModel, is_wanted: Bools, *, even_unsure: bool = False
    ) -> None:
        """Store the model's answers where it is sure, and where it has answered before."""
        model, first = trained.model, self._items.first

        def store(firsts: Ints, guesses: Guesses) -> None:
            rows = np.flatnonzero(is_wanted & self._items.with_repeats(firsts))
            places = np.searchsorted(firsts, first[rows])
            is_sure = model.is_sure(guesses)[places]
            is_unsure = ~is_sure & (even_unsure | self._journal.is_unsure[rows])
            kept = is_sure | even_unsure | self.is_local[rows]
            self._journal.add(rows[kept], guesses.probabilities[places[kept]], is_unsure[kept])

        store(trained.sample.rows, trained.guesses)
        others = np.setdiff1d(first[is_wanted], trained.sample.rows)
        async for rows, features in self.trainer.encoder.batches(others, _ROWS_A_WRITE):
            store(rows, model.guess(features))

    async def _tell_ledger(self, sender: Passes, rows: Ints) -> None:
        if sender.ledger is not None:
            encoder = self.trainer.encoder
            async for _, item in items_at(encoder.table, encoder.scanned, encoder.hash_of, rows):
                sender.ledger.note_kept(item)
            self._journal.note("ledger", [self.is_local])
