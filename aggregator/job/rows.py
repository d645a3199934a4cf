"""The rows that a model is fitted on: a job's, or a recording's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among, find_repeats
from aggregator.job.earlier import Earlier
from aggregator.job.journal import Journal
from aggregator.job.scan import Scan
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.items import FINGERPRINT
from aggregator.storage.question import StoredQuestion

_BY_ROW = (
    "ids",
    "fingerprints",
    "has_item",
    "is_selective",
    "is_repeat",
    "earlier_row",
    "earlier_truth",
)


@dataclass(frozen=True, kw_only=True)
class Rows:
    """One question's side of them."""

    question: Question
    stored: StoredQuestion
    earlier: Earlier
    ids: Ints
    fingerprints: NDArray[np.bytes_]
    has_item: Bools
    is_selective: Bools
    is_repeat: Bools
    """Another row holds the same item, and is the one to learn from."""
    earlier_row: Ints
    """Where the earlier files hold the same item, or -1."""
    earlier_truth: Ints
    """Each row's true class in the earlier files, or `GAP`."""
    is_whole: bool = True

    @classmethod
    def of_journal(
        cls, journal: Journal, scanned: Scan, task: Task, earlier: Mapping[str, Earlier]
    ) -> dict[str, Self]:
        fingerprints, selective = scanned.fingerprints, journal.selective()
        is_repeat = np.zeros(len(selective), bool)
        if len(np.unique(fingerprints)) < len(fingerprints):  # Otherwise spare the journal a pass.
            is_repeat = find_repeats(fingerprints, journal.count_answers(), selective)
        has_item = scanned.has_item & (journal.ids > 0)
        return {
            name: cls(
                question=question,
                stored=journal.store.questions[name],
                earlier=earlier[name],
                ids=journal.ids,
                fingerprints=fingerprints,
                has_item=has_item,
                is_selective=selective,
                is_repeat=is_repeat,
                earlier_row=earlier[name].match(scanned),
                earlier_truth=earlier[name].labels_of(scanned),
            )
            for name, question in task.by_name.items()
        }

    @classmethod
    def of_recording(
        cls,
        store: AnswerStore,
        task: Task,
        providers: Mapping[str, Sequence[str]],
        identities: Ints | None = None,
    ) -> dict[str, Self]:
        """Without a lasting key, only `identities` can show that two runs saw the same item."""
        items = store.items.read()
        ids, fingerprints = items.ids, items.identities
        selective = store.items.are_selective(ids)
        if identities is not None:  # The recording may have grown since they were found.
            ids, selective = ids[: len(identities)], selective[: len(identities)]
            fingerprints = identities.astype(FINGERPRINT)
        is_repeat = find_repeats(fingerprints, np.ones(len(ids), int), selective)
        return {
            name: cls(
                question=question,
                stored=store.questions[name],
                earlier=Earlier({}, providers[name], question),
                ids=ids,
                fingerprints=fingerprints,
                has_item=np.ones(len(ids), bool),
                is_selective=selective,
                is_repeat=is_repeat,
                earlier_row=np.full(len(ids), -1),
                earlier_truth=np.full(len(ids), GAP),
            )
            for name, question in task.by_name.items()
        }

    @property
    def providers(self) -> Sequence[str]:
        return self.earlier.providers

    def __len__(self) -> int:
        return len(self.ids)

    def some(self, rows: Ints, *, is_whole: bool) -> "Rows":
        return replace(self, is_whole=is_whole, **{n: getattr(self, n)[rows] for n in _BY_ROW})

    def answers(self, rows: slice | Ints) -> NDArray[Any]:
        return self.stored.read(self.ids[rows], self.providers)["probs"]

    def local_answers(self, rows: Ints) -> Floats:
        """Return (rows, classes). The local model must have answered each of these rows."""
        if not len(rows):
            return np.zeros((0, len(self.question.classes)))
        return np.nan_to_num(self.stored.local_answers(self.ids[rows]))

    def spread(self, values: Ints, is_given: Bools, otherwise: int) -> Ints:
        """Give a row's value to the other rows that hold the same item and have none."""
        known = np.flatnonzero(is_given & self.has_item)
        places = find_among(self.fingerprints, self.fingerprints[known])
        return np.where(is_given, values, np.append(values[known], otherwise)[places])
