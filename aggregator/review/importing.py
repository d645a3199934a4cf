"""Store the labels of an imported file, unless they disagree with those that are there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Self

import numpy as np
from pydantic import BaseModel

from aggregator._errors import ConfigError, InputError
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.draws import Stage, count_reached
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.labels import OFFERED, REVIEW, Review

_PROPERTY = "sheets"
_MOST_LISTED = 100
_ByItem = dict[int, dict[str, str]]
"""Labels by item, and then by question."""


@dataclass
class FileLabels:
    """The labels in a file, and where each item's are. An item with empty cells is listed too."""

    by_item: _ByItem = field(default_factory=dict)
    places: dict[int, str] = field(default_factory=dict)
    searched: set[int] = field(default_factory=set)
    """The items that a search put on their sheet, and not a draw."""

    def add(self, item: int, labels: Mapping[str, str], place: str) -> None:
        own = self.by_item.setdefault(item, {})
        for question, label in labels.items():
            first = self.places.setdefault(item, place)
            if own.setdefault(question, label) != label:
                raise InputError(f"{first} and {place} give one item two labels; keep one")


@dataclass(frozen=True)
class Imported:
    n_labels: int
    n_changed: int
    n_outdated: int
    n_skipped: int
    """Rows that came back empty or not at all, although later rows of their sheet have labels."""
    is_of_search: bool


class Sheets(BaseModel):
    """What a journal remembers of its spreadsheets. Its field names are stored."""

    exports: list[list[int]] = []
    """The items of each sheet, from the top."""
    imported: dict[int, set[int]] = {}
    """The classes, by their positions in the journal, that sheets last gave each item."""
    search: tuple[str, float | None] | None = None
    """The class and the recall that the latest sheet of a search was after."""

    @classmethod
    def read(cls, store: AnswerStore) -> Self:
        return store.properties.get(_PROPERTY, cls.model_validate_json) or cls()

    def write(self, store: AnswerStore) -> None:
        if self != self.read(store):  # Importing a sheet again leaves the file as it is.
            store.properties.set(_PROPERTY, self.model_dump_json())

    def note_import(self, store: AnswerStore, given: _ByItem) -> None:
        for item, labels in given.items():
            imported = self.imported.setdefault(item, set())
            for question, label in labels.items():
                classes = store.questions[question].classes
                imported.difference_update(classes.own)
                imported.add(classes.positions[label])

    def exported_with(self, items: set[int]) -> list[list[int]]:
        """Exports overlap, so prefer the smallest one that these items could have come from."""
        if whole := [export for export in self.exports if items and items <= set(export)]:
            return [min(whole, key=len)]
        return [export for export in self.exports if items.intersection(export)]


def import_labels(
    store: AnswerStore, found: FileLabels, *, is_sheet: bool, overwrite: bool
) -> Imported:
    """Unless they come from a sheet, the labels are corrections, which measure nothing."""
    given = {item: labels for item, labels in found.by_item.items() if labels}
    reviews, sheets = store.labels.reviews(), Sheets.read(store)
    differing, fresh = _differences(store, given, reviews, sheets)
    if not overwrite:
        _refuse_conflicts(store, fresh, found.places)
    blank = dict.fromkeys(store.task.by_name)
    rows: list[tuple[int, Mapping[str, str | None], bool]] = []
    for item, labels in fresh.items():
        review = reviews.get(item, Review({}, False, OFFERED))
        if is_sheet:
            skips = {name: None for name in blank if name not in review.given}
            rows.append((item, skips | labels, review.is_random))
        else:
            rows.append((item, labels, review.is_random and bool(review.given)))
    skipped: set[int] = set()
    if is_sheet:
        store.labels.withdraw_offers(found.searched & fresh.keys())
        for export in sheets.exported_with(found.by_item.keys() - found.searched):
            skipped.update(_passed_over(export, given, reviews))
    else:
        store.labels.withdraw_offers(fresh)
    store.labels.write(REVIEW, rows + [(item, blank, reviews[item].is_random) for item in skipped])
    sheets.note_import(store, given)
    sheets.write(store)
    n_outdated = len(differing) - len(fresh)
    return Imported(len(given), len(fresh), n_outdated, len(skipped), bool(found.searched))


def _passed_over(export: list[int], given: _ByItem, reviews: dict[int, Review]) -> list[int]:
    is_open = [
        item not in given and not (item in reviews and reviews[item].given) for item in export
    ]
    n_reached = count_reached(np.where(is_open, Stage.UNLABELLED, Stage.LABELLED))
    passed = []
    for place, item in compress(enumerate(export), is_open):
        review = reviews.get(item)
        # An earlier release shuffled its sheets, and didn't keep their order.
        if (
            review
            and review.source == OFFERED
            and (review.is_random or (review.is_drawn and place < n_reached))
        ):
            passed.append(item)
    return passed


def has_new_labels(store: AnswerStore, found: FileLabels) -> bool:
    _, fresh = _differences(store, found.by_item, store.labels.reviews(), Sheets.read(store))
    return bool(fresh)


def _differences(
    store: AnswerStore, given: _ByItem, reviews: dict[int, Review], sheets: Sheets
) -> tuple[_ByItem, _ByItem]:
    """Return the labels that differ from the journal's, and those of them that are news.

    A cell that is as it was at the last import must not undo a correction made since.
    """
    questions = {name: each.classes.own for name, each in store.questions.items()}
    differing: _ByItem = {}
    fresh: _ByItem = {}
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


def _refuse_conflicts(store: AnswerStore, labels: _ByItem, places: Mapping[int, str]) -> None:
    """List each label that would replace another, whether from a review or from a column."""
    conflicts, items = [], np.array(list(labels), np.int64)
    for name, stored in store.questions.items():
        about = f"for {name}, " if name else ""
        for item, k in zip(labels, stored.true_labels(items).classes.tolist(), strict=True):
            if k == GAP or name not in labels[item]:
                continue
            old, new = stored.classes.current[k], labels[item][name]
            if old != new:
                conflicts.append(f"{places[item]}: {about}{old!r} is now {new!r}")
    if not conflicts:
        return
    lines = conflicts[:_MOST_LISTED]
    if n_more := len(conflicts) - len(lines):
        lines.append(f"and {n_more:,} more")
    raise ConfigError(
        f"{len(conflicts):,} labels disagree with labels that were given before:\n  "
        + "\n  ".join(lines)
        + "\nNothing was imported. Settle those rows, or add --overwrite to take the new labels"
    )


def task_with_old_names(store: AnswerStore) -> Task:
    """A file may have been written before a class was renamed."""
    questions = tuple(
        each.model_copy(update={"renamed_classes": store.questions[each.name].classes.renames})
        for each in store.task.questions
    )
    return Task(questions=questions, is_multi_label=store.task.is_multi_label)
