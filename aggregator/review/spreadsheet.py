"""Review in a spreadsheet: write rows to label, and read their labels back.

Spreadsheets change text, dates and numbers, so a row is known only by its `review_id`. The journal,
and not the sheet, remembers which rows were random.
"""

import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from aggregator._errors import ConfigError, InputError
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP
from aggregator.job.description import files_of
from aggregator.job.fed_back import own_columns
from aggregator.job.label_columns import LabelColumn, listing_column, named_column
from aggregator.review.project import Project
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.storage.schema import OFFERED, REVIEW
from aggregator.storage.sqlite import get_property, set_property, value_of
from aggregator.storage.truths import Review, Truths, offer, read_reviews, write_truths
from aggregator.tables import ReadOptions, open_table
from aggregator.tables.delimited import TOO_WIDE, write_delimited
from aggregator.tables.names import fold
from aggregator.tables.writing import make_way

ID_COLUMN, LABEL_COLUMN = "review_id", "true_label"
_PROPERTY, _MOST_EXPORTS = "sheets", 20
_MOST_LISTED = 100
Labels = dict[int, dict[str, str]]
"""By item, and then by question."""
_ID = re.compile(r"row(\d{1,15})_[0-9a-f]{8}")


@dataclass(frozen=True)
class Imported:
    n_labels: int
    n_changed: int
    n_outdated: int
    n_skipped: int
    """Random rows that were exported with these, and came back empty or not at all."""


class _Sheets(BaseModel):
    """What a journal remembers of its spreadsheets. Its field names are stored."""

    exports: list[set[int]] = []
    imported: dict[int, set[int]] = {}
    """The classes, by their positions in the journal, that sheets last gave each item."""

    @classmethod
    def read(cls, store: AnswerStore) -> Self:
        with store.transaction() as database:
            return cls.model_validate_json(get_property(database, _PROPERTY) or "{}")

    def write(self, store: AnswerStore) -> None:
        if self != self.read(store):
            with store.transaction("write") as database:
                set_property(database, _PROPERTY, self.model_dump_json())

    def exported_with(self, items: set[int]) -> set[int]:
        """Exports overlap, so prefer the smallest one that these items could have come from."""
        if whole := [export for export in self.exports if items <= export]:
            return min(whole, key=len)
        return set().union(*(export for export in self.exports if items & export))


def columns_to_fill(task: Task) -> dict[str, tuple[str, ...]]:
    """Return each empty column of a sheet, with the classes that it takes."""
    if task.is_multi_label:
        return {LABEL_COLUMN: tuple(task.by_name)}
    return {f"true_{each.name or 'label'}": each.classes for each in task.questions}


def sheet_target(
    store: AnswerStore, path: Path, *, overwrite: bool, on_copy: Callable[[Path], None]
) -> Target:
    """A sheet whose labels were imported may hold notes too, so a copy of it is kept."""
    if path.suffix.lower() != ".csv":
        raise ConfigError("--export writes a CSV file; end its name with .csv")
    is_sheet = False
    with suppress(InputError):
        labels, _ = read_sheet(store, path, ReadOptions())
        is_sheet = True
        if (
            _differences(store, labels, read_reviews(store), _Sheets.read(store))[1]
            and not overwrite
        ):
            raise ConfigError(
                f"{path} has labels that were not imported; use --import first, or add --overwrite"
            )
    return Target(
        path=path,
        kind="sheet",
        overwrite=overwrite,
        needed=files_of(store.path),
        journals=[store.path],
        copy_name="edited" if is_sheet else None,
        on_copy=on_copy,
    )


def export_rows(project: Project, target: Target, count: int) -> int:
    """Return how many rows were written."""
    store, ids, table = project.store, project.worklist.ids, project.table
    blank = list(columns_to_fill(project.task))
    target.check()
    picks = list(islice(project.worklist.plan(count).mixed(read_reviews(store), ()), count))
    # Their order must not show which rows are the doubtful ones.
    picks = [picks[n] for n in np.random.default_rng(0).permutation(len(picks))]
    wanted, shown = {project.positions[row] for row, _ in picks}, own_columns(table.columns)
    cells = {n: row.cells for n, row in enumerate(table.rows(with_items=False)) if n in wanted}
    table.check_unchanged()
    lines = [
        [
            _id_of(store, int(ids[row])),
            *(cells[project.positions[row]][n] for n in shown),
            *(None for _ in blank),
        ]
        for row, _ in picks
    ]
    own, _ = make_way([table.columns[n] for n in shown], [ID_COLUMN, *blank])
    with target.writing(store) as file:
        # Without a byte-order mark, Excel garbles whatever is not ASCII.
        write_delimited(file, [ID_COLUMN, *own, *blank], lines, ",", "utf-8-sig")
        offer(store, ((int(ids[row]), is_random) for row, is_random in picks))
        sheets, items = _Sheets.read(store), {int(ids[row]) for row, _ in picks}
        sheets.exports = [*sheets.exports, items][-_MOST_EXPORTS:]
        sheets.write(store)
    return len(picks)


def import_sheet(
    store: AnswerStore, path: Path, reading: ReadOptions, *, overwrite: bool
) -> Imported:
    labels, places = read_sheet(store, path, reading)
    if not any(labels.values()):
        columns = ", ".join(columns_to_fill(store.task))
        raise InputError(f"{path} has no label in its column {columns}; fill it in and save it")
    return import_labels(store, labels, places, is_sheet=True, overwrite=overwrite)


def import_labels(
    store: AnswerStore,
    labels: Labels,
    places: Mapping[int, str],
    *,
    is_sheet: bool,
    overwrite: bool,
) -> Imported:
    """Unless they come from a sheet, the labels are corrections, which measure nothing."""
    given, reviews = {item: own for item, own in labels.items() if own}, read_reviews(store)
    sheets, blank = _Sheets.read(store), dict.fromkeys(store.task.by_name)
    differing, fresh = _differences(store, given, reviews, sheets)
    if (conflicts := _conflicts(store, fresh, places)) and not overwrite:
        more = [f"and {len(conflicts) - _MOST_LISTED:,} more"] * (len(conflicts) > _MOST_LISTED)
        raise ConfigError(
            f"{len(conflicts):,} labels disagree with labels that were given before:\n  "
            + "\n  ".join(conflicts[:_MOST_LISTED] + more)
            + "\nNothing was imported. Settle those rows, or add --overwrite to take the new labels"
        )
    truths: list[tuple[int, Mapping[str, str | None], bool]] = []
    for item, news in fresh.items():
        review = reviews.get(item, Review({}, False, OFFERED))
        skips = {name: None for name in blank if name not in review.given and is_sheet}
        truths.append((item, skips | news, review.is_random and (is_sheet or bool(review.given))))
    missed = sheets.exported_with(set(labels)) - given.keys() if is_sheet else set()
    skipped = [item for item in missed if reviews.get(item) == (blank, True, OFFERED)]
    write_truths(store, REVIEW, truths + [(item, blank, True) for item in skipped])
    stored = {name: each.classes for name, each in store.questions.items()}
    for item, own in given.items():
        kept = sheets.imported.get(item, set()).difference(*(stored[name].own for name in own))
        classes = (stored[n].to_stored[stored[n].current.index(label)] for n, label in own.items())
        sheets.imported[item] = kept | set(map(int, classes))
    sheets.write(store)
    return Imported(len(given), len(fresh), len(differing) - len(fresh), len(skipped))


def _differences(
    store: AnswerStore, given: Labels, reviews: dict[int, Review], sheets: _Sheets
) -> tuple[Labels, Labels]:
    """Return the labels that differ from the journal's, and those of them that are news.

    A cell that is as it was at the last import must not undo a correction made since.
    """
    questions = {name: each.classes.own for name, each in store.questions.items()}
    differing: Labels = {}
    fresh: Labels = {}
    for item, labels in given.items():
        stored, imported = (
            reviews[item].given if item in reviews else {},
            sheets.imported.get(item, ()),
        )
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
        for item, k in zip(labels, Truths.read(stored, items).classes.tolist(), strict=True):
            if k != GAP and (new := labels[item].get(name)) not in (
                None,
                stored.classes.current[k],
            ):
                about = f"for {name}, " if name else ""
                conflicts.append(
                    f"{places[item]}: {about}{stored.classes.current[k]!r} is now {new!r}"
                )
    return conflicts


def task_with_old_names(store: AnswerStore) -> Task:
    """A file may have been written before a class was renamed."""
    questions = tuple(
        each.model_copy(update={"renamed_classes": store.questions[each.name].classes.renames})
        for each in store.task.questions
    )
    return Task(questions=questions, is_multi_label=store.task.is_multi_label)


def _label_columns(task: Task) -> list[LabelColumn]:
    if task.is_multi_label:
        return listing_column(task, LABEL_COLUMN)
    pairs = zip(task.by_name, columns_to_fill(task), strict=True)
    return [named_column(task, name, column) for name, column in pairs]


def read_sheet(
    store: AnswerStore, path: Path, reading: ReadOptions
) -> tuple[Labels, dict[int, str]]:
    """Return the labels and where each is. An item whose cells are empty is listed too."""
    labels: Labels = {}
    columns, places = _label_columns(task_with_old_names(store)), dict[int, str]()
    with open_table(path, replace(reading, columns=[columns[0].column], multiline=True)) as table:
        names = [fold(name.strip("\ufeff")) for name in table.columns]
        if ID_COLUMN not in names:
            raise InputError(
                f"{path} has lost its column {ID_COLUMN}, which says which row is which"
            )
        id_place = names.index(ID_COLUMN)
        readers = [(each, table.position_of(each.column)) for each in columns]
        for number, row in enumerate(table.rows(), 2):
            review_id = fold(str(row.cells[id_place] or ""))
            found = _ID.fullmatch(review_id)
            place = f"row {number} of {path}{f' ({review_id})' if found else ''}"
            if row.problem == TOO_WIDE:
                raise InputError(f"in {place}, {row.problem}")
            own = {
                each.question: store.task.by_name[each.question].classes[k]
                for each, position in readers
                if (k := each.read(row.cells[position], place)) != GAP
            }
            if not own and not found:
                continue
            if not found or _id_of(store, item := int(found[1])) != review_id:
                raise InputError(
                    f"the {ID_COLUMN} in {place} is missing or changed, or is from another job"
                )
            if own and labels.get(item, {}) not in ({}, own):
                raise InputError(f"{places[item]} and {place} give one item two labels; keep one")
            if not labels.get(item):
                labels[item], places[item] = own, place
    return labels, places


def _id_of(store: AnswerStore, item: int) -> str:
    """The checksum ties it to this journal. No spreadsheet takes it for a number or a date."""
    with store.transaction() as database:
        ticket = value_of(database, "SELECT ticket FROM items WHERE id = ?", item)
    return f"row{item}_{zlib.crc32(ticket.encode()):08x}" if ticket else ""
