"""Teach the local model from a file's rows, which are sent to the providers in rounds.

Random rows go first. They teach the ensemble, and they check the local model. Then go the rows of
which the local model is least sure, a batch at a time, since those teach it most.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aggregator.config.local_model import LocalModelSettings
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import GAP, Ints
from aggregator.job.encoding import RowEncoder
from aggregator.job.local.items import Asking, Items
from aggregator.job.local.journal import LocalJournal
from aggregator.job.local.sample import Sample
from aggregator.job.rows import Rows
from aggregator.local.file import ModelFile
from aggregator.local.model import (
    CANNOT_LEARN,
    FEWEST_EXAMPLES,
    MOST_EXAMPLES,
    MOST_LABELLED,
    Examples,
    Guesses,
    LocalModel,
    providers_labels,
    train,
)
from aggregator.local.watch import has_drifted

_MOST_RANDOM, _MOST_TO_PICK_FROM = 3000, 6000
_GROWTH, _FEWEST_CHECKS = 0.25, 60
_NO_ROWS = np.zeros(0, np.int64)
_DRIFTED = "the local model answered none of the new rows, since they or their labels have changed"
_TOO_FEW = f"the local model answers nothing, since it needs {FEWEST_EXAMPLES} answered items"
_NO_FEATURES = "the local model answers nothing, since none of the items could be encoded"


class Learnt(NamedTuple):
    model: LocalModel
    sample: Sample
    guesses: Guesses
    """For the sample's rows, each made without that row."""


class Teacher:
    def __init__(
        self,
        settings: Settings,
        own: LocalModelSettings,
        kept: LocalJournal,
        items: Items,
        encoder: RowEncoder,
        file: ModelFile | None,
        read_rows: Callable[[], Mapping[str, Rows]],
        *,
        uses_features: bool,
    ) -> None:
        self._settings, self._own, self._kept, self._items = settings, own, kept, items
        self._encoder, self._file, self._read_rows = encoder, file, read_rows
        self._uses_features = uses_features
        self._names = sorted(provider.name for provider in settings.providers)
        self.problem: str | None = None
        """Why the local model answers nothing, if it doesn't."""
        self._saved = file.load(self._names) if file else None
        # A model that has learnt these very rows would pass any check on them.
        if self._saved is not None and self._kept.has_noted("weights", [self._saved.weights]):
            self._saved = None

    @property
    def is_unsaved(self) -> bool:
        return self._file is not None and not self._file.path.exists()

    def checked_for(self) -> list[object]:
        """Return the settings under which the local model's answers were found good enough."""
        return [self._own.change_rate, self._names, self._encoder.encoding.encoder.name]

    def sources(self) -> list[object]:
        """Return all that the local model learns from, to tell if its answers are out of date."""
        by_question, task = self._read_rows(), self._settings.task.model_dump_json()
        earlier = [rows.earlier.truth for rows in by_question.values()]
        last = self._kept.last_from_providers()
        return [task, self._uses_features, last, *earlier, *_truths(by_question)]

    async def send_random_rows(self, asking: Asking, learnt: Learnt | None) -> None:
        """The ensemble learns from these. A saved model that passed its check needs no more."""
        if learnt is None or learnt.model is not self._saved:
            rows = self._items.order[: self._n_random(FEWEST_EXAMPLES)]
            await self._send(asking, rows, is_random=True)

    async def learn(self, asking: Asking | None) -> Learnt | None:
        """New rows are checked alone, since those of earlier runs would hide a drift."""
        items, last = self._items, self._kept.last_from_providers()
        items.leave_out(self._kept.is_from_before_drift())
        new = items.order[items.is_free[items.order]]
        if asking is None or not 0 < len(new) < len(items.order):
            return await self._learn(asking)
        checks = new[: self._n_random(_FEWEST_CHECKS, len(new))]
        before = await self._learn(None, checks[:_MOST_RANDOM])
        if before is None or not before.model.can_answer:
            return await self._learn(asking)
        await self._send(asking, checks, is_random=True)
        if not self._has_drifted(before, new):
            return await self._learn(asking)
        self._kept.note_drift(last)
        items.order, self._saved = new, None
        learnt = await self._learn(asking)
        self.problem = self.problem and _DRIFTED
        return learnt

    async def _learn(self, asking: Asking | None, checks: Ints = _NO_ROWS) -> Learnt | None:
        order, n_random = self._items.order, self._n_random(FEWEST_EXAMPLES)
        fair = np.append(order[:n_random][:_MOST_RANDOM], order[n_random:][:_MOST_TO_PICK_FROM])
        labelled = np.flatnonzero(
            np.any([each != GAP for each in _truths(self._read_rows())], axis=0)
        )
        labelled = order[self._items.with_repeats(labelled)[order]][:MOST_LABELLED]
        sample = await Sample.encode(self._encoder, fair, np.append(labelled, checks))
        if sample is None:
            self.problem = _NO_FEATURES
            return None
        saved = self._saved
        if saved is not None and len(saved.projection.mean) != sample.features.shape[1]:
            saved = None
        if asking and saved and saved.can_answer and not self._kept.is_local.any():
            checked = Learnt(saved, sample, saved.guess(sample.features))
            if await self._still_holds(checked, asking):
                return checked
        if asking is not None:
            await self._send(asking, order[:n_random], is_random=True)
        if (learnt := await self._teach(sample, saved, asking)) is None:
            self.problem = _TOO_FEW
            if saved is None:
                return None
            # Unchecked, a saved model is never sure. It still answers what nobody else may see.
            return Learnt(replace(saved, thresholds=()), sample, saved.guess(sample.features))
        self.problem = None if learnt.model.can_answer else CANNOT_LEARN
        if self._file is not None and (learnt.model.can_answer or saved is None):
            self._file.save(learnt.model, self._names)
            if saved is None or learnt.model.weights is not saved.weights:
                self._kept.note("weights", [learnt.model.weights])
        return learnt

    async def _still_holds(self, saved: Learnt, asking: Asking) -> bool:
        """Send the random rows and the doubtful ones, and see if they are as the model expects."""
        model, sample, guesses = saved
        await self._send(
            asking, self._items.order[: self._n_random(_FEWEST_CHECKS)], is_random=True
        )
        # The random rows may be too few to teach the ensemble, so these teach it too.
        await self._send(asking, sample.rows[~model.is_sure(guesses)], is_random=None)
        return not self._has_drifted(saved, self._items.order)

    def _has_drifted(self, learnt: Learnt, in_random_order: Ints) -> bool:
        model, sample, guesses = learnt
        places = np.searchsorted(
            sample.rows, in_random_order[np.isin(in_random_order, sample.rows)]
        )
        return has_drifted(model, guesses, self._examples(sample), places)

    async def _teach(
        self, sample: Sample, saved: LocalModel | None, asking: Asking | None
    ) -> Learnt | None:
        task, rate = self._settings.task, self._own.change_rate
        while True:
            examples = self._examples(sample)
            # A few of the first rows may have failed, and that is no reason to give up.
            if (n_taught := int(providers_labels(task, examples)[0].sum())) < 0.8 * FEWEST_EXAMPLES:
                return None
            model, guesses = await asyncio.to_thread(train, task, examples, rate, saved)
            doubtful = np.flatnonzero(self._items.is_free[sample.rows] & ~model.is_sure(guesses))
            n_next = min(math.ceil(_GROWTH * n_taught), MOST_EXAMPLES - n_taught)
            is_worth_asking = 0 < n_next < len(doubtful)
            if asking is None or asking.writer.progress.is_over_budget or not is_worth_asking:
                return Learnt(model, sample, guesses)
            least_sure = np.argsort(guesses.margins[doubtful].min(axis=1), kind="stable")[:n_next]
            await self._send(asking, sample.rows[doubtful[least_sure]], is_random=False)

    async def _send(self, asking: Asking, rows: Ints, *, is_random: bool | None) -> None:
        is_wanted = self._items.with_repeats(rows) & ~self._kept.is_local
        await self._items.send(asking, is_wanted, is_random=is_random)

    def _examples(self, sample: Sample) -> Examples:
        return sample.examples(self._read_rows(), uses_features=self._uses_features)

    def _n_random(self, fewest: int, among: int | None = None) -> int:
        return max(math.ceil(self._own.check_share * (among or len(self._items.order))), fewest)


def _truths(by_question: Mapping[str, Rows]) -> list[Ints]:
    """Return, for each question, the true classes that may teach."""
    found = []
    for rows in by_question.values():
        own = rows.stored.true_labels(rows.ids)
        found.append(np.where(own.teaches, own.classes, rows.earlier_truth))
    return found
