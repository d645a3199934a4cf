"""Describe rows for the page: one as a card to label, or several as a list."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import islice
from typing import Any

import numpy as np

from aggregator._display import percent
from aggregator.config.task import UNNAMED, YES
from aggregator.ensemble.answers import GAP
from aggregator.fit.fit import Fit
from aggregator.review.items import ShownItems
from aggregator.review.project import Project
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.labels import DISPUTED
from aggregator.storage.reviews import ByQuestion, Records, Reviewer
from aggregator.storage.verdicts import Entry, labels_given, standing, verdict
from aggregator.tables.class_reader import NO_CLASS

Label = str | list[str] | dict[str, str] | None
"""A class, the classes that hold, or a class for each question. None stands for a skip."""
Card = dict[str, Any]
_MOST_ANSWERS = 100


class Kind(StrEnum):
    """How a row came to be shown."""

    DRAWN = "drawn"
    DOUBTFUL = "doubtful"
    SEARCH = "search"
    SECOND = "second"
    LOOKUP = "lookup"
    """The reviewer chose it, and sees all that is known about it."""


class Cards:
    def __init__(self, project: Project, store: AnswerStore) -> None:
        self.items = ShownItems(project.table, project.positions)
        self._store, self._task, self._positions = store, project.task, project.positions
        self._ids = project.worklist.ids

    def records(self, row: int) -> Records:
        item = int(self._ids[row])
        return self._store.reviews.records([item])[item]

    def blind(self, row: int, reviewer: Reviewer, kind: Kind) -> Card:
        """It shows no colleague's label, nor any answers that could sway the reviewer's own."""
        records = self.records(row)
        own = own_entries(records, reviewer.name)
        label = self.as_label({name: entry.label for name, entry in own.items()})
        is_done = len(own) == len(records)
        shows_answers = kind is Kind.DOUBTFUL or (is_done and label is not None)
        return self._card(row, kind) | {
            "label": label,
            "is_done": is_done,
            "version": version_of(records, reviewer, kind),
            "answers": self._answers(row) if shows_answers else None,
        }

    def lookup(self, row: int, fits: Mapping[str, Fit]) -> Card:
        records = self.records(row)
        decided = {}
        for name, fit in fits.items():
            if fit.roles.has_label[row]:
                decided[name] = fit.data.classes[fit.labels_without_truth(np.array([row]))[0][0]]
        return self._card(row, Kind.LOOKUP) | {
            "label": self.true_label(records),
            "is_done": all(
                labels_given(x) or standing(x).keys() - {None} for x in records.values()
            ),
            "version": version_of(records, Reviewer(), Kind.LOOKUP),
            "answers": self._answers(row),
            "decided": self.as_label(decided),
            "opinions": [
                {"reviewer": name, "label": label}
                for name, label in self._opinions(records).items()
            ],
            "disputed": _disputed(records),
        }

    def listed(
        self, rows: Sequence[int], labels: Sequence[Label], notes: Sequence[str]
    ) -> list[dict[str, Any]]:
        starts = self.items.starts_of(rows)
        return [
            {
                "row": row,
                "number": int(self._positions[row]) + 1,
                "start": start,
                "label": label,
                "note": note,
            }
            for row, start, label, note in zip(rows, starts, labels, notes, strict=True)
        ]

    def listed_as_decided(
        self, rows: Sequence[int], fits: Mapping[str, Fit]
    ) -> list[dict[str, Any]]:
        """Give each row its true label, or else the job's, and say which it is."""
        if not rows:
            return []
        decisions = {name: fit.decide(np.array(rows)) for name, fit in fits.items()}
        labels, notes = [], []
        for n, row in enumerate(rows):
            records, own = self.records(row), {}
            for name, decided in decisions.items():
                if (k := decided.labels[n]) != GAP:
                    own[name] = fits[name].data.classes[k]
            true = {name: verdict(record).label for name, record in records.items()}
            labels.append(self.as_label(own | {name: x for name, x in true.items() if x}))
            confidence = min(decided.confidence[n] for decided in decisions.values())
            notes.append(self._note(records) or f"{percent(confidence)} sure")
        return self.listed(rows, labels, notes)

    def true_label(self, records: Records) -> Label:
        return self.as_label({name: verdict(record).label for name, record in records.items()})

    def as_label(self, labels: ByQuestion) -> Label:
        given = {name: x for name in self._task.by_name if (x := labels.get(name)) is not None}
        if not given or self._task.is_single:
            return given.get(UNNAMED)
        return (
            [name for name in given if given[name] == YES] if self._task.is_multi_label else given
        )

    def _card(self, row: int, kind: Kind) -> Card:
        return {
            "row": row,
            "number": int(self._positions[row]) + 1,
            "kind": kind,
            "fields": self.items.shown(row),
            "decided": None,
            "opinions": [],
            "disputed": [],
        }

    def _opinions(self, records: Records) -> dict[str, Label]:
        by_reviewer: dict[str, dict[str, str | None]] = {}
        for question, record in records.items():
            for name, entry in standing(record).items():
                if name is not None or entry.label is not None:
                    giver = f"({entry.source or 'teach'})" if name is None else name
                    by_reviewer.setdefault(giver, {})[question] = entry.label
        return {name: self.as_label(labels) for name, labels in by_reviewer.items()}

    def _note(self, records: Records) -> str:
        opinions = self._opinions(records)
        names = ", ".join(name for name, label in opinions.items() if name and label is not None)
        if _disputed(records):
            return f"disputed by {names}"
        if self.true_label(records) is not None:
            return f"true label from {names}" if names else "true label"
        return "skipped" if opinions else ""

    def _answers(self, row: int) -> list[list[Any]]:
        """Return what each provider said, how sure it was, and to which question."""
        said: list[list[Any]] = []
        for question, stored in self._store.questions.items():
            (answers,), classes = stored.answers(self._ids[[row]]), stored.classes.current
            for name, each in islice(answers.items(), _MOST_ANSWERS):
                said.append([name, classes[each.argmax()], float(each.max()), question])
        if not self._task.is_multi_label:
            return said
        holding: dict[str, list[str]] = {name: [] for name, *_ in said}
        for name, label, _, question in said:
            if label == YES:
                holding[name].append(question)
        return [[name, ", ".join(held) or NO_CLASS, None, ""] for name, held in holding.items()]


def own_entries(records: Records, name: str) -> dict[str, Entry]:
    """Return what the reviewer has said that still stands, by question."""
    said = {question: standing(record) for question, record in records.items()}
    return {question: entries[name] for question, entries in said.items() if name in entries}


def version_of(records: Records, reviewer: Reviewer, kind: Kind) -> int:
    """Return the latest action that a label for such a card would replace or contradict unseen."""
    entries = [entry for record in records.values() for entry in record]
    if kind is not Kind.LOOKUP:
        entries = [x for x in entries if x.overrules or x.reviewer == reviewer.name]
    return max((entry.action for entry in entries), default=0)


def _disputed(records: Records) -> list[str]:
    return [name for name, record in records.items() if verdict(record).source == DISPUTED]
