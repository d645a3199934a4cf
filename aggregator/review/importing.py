"""Store the labels of an imported file, unless they disagree with those that are there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel

from aggregator._errors import ConfigError
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.labels import Review
from aggregator.storage.schema import OFFERED, REVIEW

_PROPERTY = "sheets"
_MOST_LISTED = 100
Labels = dict[int, dict[str, str]]
"""By item, and then by question."""


@dataclass(frozen=True)
class Imported:
    n_labels: int
    n_changed: int
    n_outdated: int
    n_skipped: int
    """Random rows that were exported with these, and came back empty or not at all."""


class Sheets(BaseModel):
    """What a journal remembers of its spreadsheets. Its field names are stored."""

    exports: list[set[int]] = []
    imported: dict[int, set[int]] = {}
    """The classes, by their positions in the journal, that sheets last gave each item."""

    @classmethod
    def read(cls, store: AnswerStore) -> Self:
        return store.properties.get(_PROPERTY, cls.model_validate_json) or cls()

    def write(self, store: AnswerStore) -> None:
        if self != self.read(store):
            store.properties.set(_PROPERTY, self.model_dump_json())

    def exported_with(self, items: set[int]) -> set[int]:
        """Exports overlap, so prefer the smallest one that these items could have come from."""
        if whole := [export for export in self.exports if items <= export]:
            return min(whole, key=len)
        return set().union(*(export for export in self.exports if items & export))


def import_labels(
    store: AnswerStore,
    labels: Labels,
    places: Mapping[int, str],
    *,
    is_sheet: bool,
    overwrite: bool,
) -> Imported:
    """Unless they come from a sheet, the labels are corrections, which measure nothing."""
    given, reviews = {item: own for item, own in labels.items() if own}, store.labels.reviews()
    sheets, blank = Sheets.read(store), dict.fromkeys(store.task.by_name)
    differing, fresh = _differences(store, given, reviews, sheets)
    if (conflicts := _conflicts(store, fresh, places)) and not overwrite:
        lines = conflicts[:_MOST_LISTED]
        if n_more := len(conflicts) - len(lines):
            lines.append(f"and {n_more:,} more")
        raise ConfigError(
            f"{len(conflicts):,} labels disagree with labels that were given before:\n  "
            + "\n  ".join(lines)
            + "\nNothing was imported. Settle those rows, or add --overwrite to take the new labels"
        )
    truths: list[tuple[int, Mapping[str, str | None], bool]] = []
    for item, news in fresh.items():
        review = reviews.get(item, Review({}, False, OFFERED))
        skips = {name: None for name in blank if name not in review.given and is_sheet}
        truths.append((item, skips | news, review.is_random and (is_sheet or bool(review.given))))
    missed = sheets.exported_with(set(labels)) - given.keys() if is_sheet else set()
    skipped = [item for item in missed if reviews.get(item) == (blank, True, OFFERED)]
    store.labels.write(REVIEW, truths + [(item, blank, True) for item in skipped])
    stored = {name: each.classes for name, each in store.questions.items()}
    for item, own in given.items():
        kept = sheets.imported.get(item, set()).difference(*(stored[name].own for name in own))
        classes = (stored[n].to_stored[stored[n].current.index(label)] for n, label in own.items())
        sheets.imported[item] = kept | set(map(int, classes))
    sheets.write(store)
    return Imported(len(given), len(fresh), len(differing) - len(fresh), len(skipped))


def has_new_labels(store: AnswerStore, labels: Labels) -> bool:
    _, fresh = _differences(store, labels, store.labels.reviews(), Sheets.read(store))
    return bool(fresh)


def _differences(
    store: AnswerStore, given: Labels, reviews: dict[int, Review], sheets: Sheets
) -> tuple[Labels, Labels]:
    """Return the labels that differ from the journal's, and those of them that are news.

    A cell that is as it was at the last import must not undo a correction made since.
    """
    questions = {name: each.classes.own for name, each in store.questions.items()}
    differing: Labels = {}
    fresh: Labels = {}
    for item, labels in given.items():
        stored = reviews[item].given if item in reviews else {}
        imported = sheets.imported.get(item, ())
        for name, label in labels.items():
            before = [questions[name][k].successor for k in imported if k in questions[name]]
            if stored.get(name) != label:
                differing.setdefault(item, {})[name] = label
                if name not in stored or label not in before:
                    fresh.setdefault(item, {})[name] = label
    return differing, fresh


def _conflicts(store: AnswerStore, labels: Labels, places: Mapping[int, str]) -> list[str]:
    """Describe each label that would replace another, whether from a review or from a column."""
    conflicts, items = [], np.array(list(labels), np.int64)
    for name, stored in store.questions.items():
        about = f"for {name}, " if name else ""
        for item, k in zip(labels, stored.true_labels(items).classes.tolist(), strict=True):
            if k == GAP or name not in labels[item]:
                continue
            old, new = stored.classes.current[k], labels[item][name]
            if old != new:
                conflicts.append(f"{places[item]}: {about}{old!r} is now {new!r}")
    return conflicts


def task_with_old_names(store: AnswerStore) -> Task:
    """A file may have been written before a class was renamed."""
    questions = tuple(
        each.model_copy(update={"renamed_classes": store.questions[each.name].classes.renames})
        for each in store.task.questions
    )
    return Task(questions=questions, is_multi_label=store.task.is_multi_label)
