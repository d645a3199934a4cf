"""Take the labels that a person corrected in a copy of a job's output."""

import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP, Ints
from aggregator.job.corrections import (
    GivenLabels,
    label_column_of,
    read_given_labels,
)
from aggregator.job.description import JobDescription
from aggregator.job.scan import with_endings
from aggregator.review.importing import FileLabels, Imported, import_labels, task_with_old_names
from aggregator.review.project import Project, Request, open_project
from aggregator.review.spreadsheet import ID_COLUMN
from aggregator.review.team import read_name
from aggregator.storage.answer_store import AnswerStore
from aggregator.tables import ReadOptions, Table, open_table
from aggregator.tables.delimited import unescaped
from aggregator.tables.names import distinct, input_name, listed_rows, matches
from aggregator.tables.retyping import (
    ANY_NUMBER,
    bracketed,
    is_untouched_number,
    values_of,
    values_shown,
)
from aggregator.tables.values import as_text

_Key = tuple[str, ...]
"""The cells that make an item."""


def is_output(path: Path, task: Task, reading: ReadOptions) -> bool:
    """Say whether the file has an output's column of labels, and is no sheet for review."""
    sheet = replace(reading, columns=[ID_COLUMN], multiline=True)
    with suppress(InputError), open_table(path, sheet):
        return False  # Another tab of its workbook may list a class called "label".
    with suppress(InputError), open_table(path, _for_labels(task, reading)):
        return True
    return False


def import_corrections(
    path: Path,
    job: JobDescription,
    request: Request,
    notice: Callable[[str], None],
    *,
    reviewer: str,
    overwrite: bool,
) -> Imported:
    reading = _for_labels(job.task, request.reading)
    if job.combined:  # A table's own reader knows its items best.
        items = replace(request, source=path, reading=replace(reading, columns=()))
    else:  # The input shows how each item was written.
        items = replace(request, reading=ReadOptions(request.reading.columns))
    with open_table(path, reading) as edited, open_project(items) as project:
        task = task_with_old_names(project.store)
        for number, row in enumerate(edited.rows(with_items=False), 1):
            row.check_cells(f"data row {number} of {path}")
        given = read_given_labels(edited, task, notice)
        if len(given) < len(task.questions):
            raise InputError(
                f"{path} has lost columns that show what the job wrote: `confidence`, or those "
                "whose names have p_. Restore them, or run the job with its labels as a "
                "--labels-column"
            )
        has_label = np.any([each.classes != GAP for each in given.values()], axis=0)
        if not len(rows := np.flatnonzero(has_label)):
            raise InputError(f"no label in {path} differs from what the job wrote; nothing to do")
        id_at = dict(zip(project.positions.tolist(), project.worklist.ids.tolist(), strict=True))
        if job.combined:
            ids = np.array([id_at.get(row, 0) for row in rows.tolist()])
        else:
            ids = _by_item(project, edited, rows, id_at)
        is_corrected = np.any([each.is_correction[rows] for each in given.values()], axis=0)
        if (is_lost := is_corrected & (ids == 0)).any():
            raise InputError(
                f"{path} has corrections for items that the job doesn't know, in data rows "
                f"{listed_rows(rows[is_lost])}. Nothing was imported. Restore "
                "those items' cells as they are in the input, or delete those rows. Put square "
                "brackets around one that a spreadsheet takes for a number or a date"
            )
        labels = _by_id(project.store, given, rows[ids > 0], ids[ids > 0], path)
        name = read_name(project.store, reviewer)
        return import_labels(project.store, labels, name, is_sheet=False, overwrite=overwrite)


def _by_id(
    store: AnswerStore, given: Mapping[str, GivenLabels], rows: Ints, ids: Ints, path: Path
) -> FileLabels:
    """A mark of `reviewed` replaces no label. Only a person's mark settles a disagreement."""
    labels = FileLabels()
    for name, each in given.items():
        stored = store.questions[name]
        own = stored.true_labels(ids)
        is_open = (own.classes == GAP) & (~own.is_disputed | each.is_confirmed[rows])
        is_open &= ~np.isin(ids, ids[each.is_correction[rows]])
        is_taken = each.is_correction[rows] | (is_open & (each.classes[rows] != GAP))
        for row, item in zip(rows[is_taken].tolist(), ids[is_taken].tolist(), strict=True):
            label = stored.classes.current[each.classes[row]]
            labels.add(item, {name: label}, f"data row {row + 1} of {path}")
    return labels


def _for_labels(task: Task, reading: ReadOptions) -> ReadOptions:
    return replace(reading, columns=[label_column_of(task, task.questions[0])], multiline=True)


def _by_item(project: Project, edited: Table, rows: Ints, id_at: Mapping[int, int]) -> Ints:
    """Return the journal's id for each of these rows, or 0. The rows may have been sorted."""
    source, ours = project.table, []
    theirs, names = source.item_positions, distinct(source.columns)
    for name in (names[position] for position in theirs):
        renamed = input_name(name)
        was_renamed = matches(renamed, edited.columns) and not matches(renamed, names)
        ours.append(edited.position_of(renamed if was_renamed else name))
    keys = [_key(cells, ours) for cells in edited.cells_of_rows(rows.tolist())]
    saved = _SavedKeys(keys)
    found: dict[_Key, dict[_Key, list[int]]] = {key: {} for key in keys}
    for position, row in enumerate(source.rows(with_items=False)):
        if position in id_at:
            for key in saved.made_from(original := _key(row.cells, theirs)):
                found[key].setdefault(original, []).append(id_at[position])
    certain = {
        key: ids for key, items in found.items() if len(items) == 1 for ids in items.values()
    }
    # Of the rows that hold one item, the one with a review speaks for all.
    reviewed = {item for item, review in project.store.labels.reviews().items() if review.given}
    return np.array([max(certain.get(key, [0]), key=reviewed.__contains__) for key in keys])


class _SavedKeys:
    """The edited file's items. A spreadsheet may have saved the item 007 as 7."""

    def __init__(self, keys: Sequence[_Key]) -> None:
        self._by_cell: dict[tuple[int, Hashable], set[_Key]] = {}
        for key in keys:
            for n, text in enumerate(key):
                values = set() if is_untouched_number(text) else values_shown(text)
                for each in {text, *values} - {ANY_NUMBER}:
                    self._by_cell.setdefault((n, each), set()).add(key)

    def made_from(self, original: _Key) -> set[_Key]:
        found: set[_Key] = set()
        for n, text in enumerate(original):
            forms = {text, bracketed(text), *values_of(text)}
            fitting = set[_Key]().union(*(self._by_cell.get((n, each), ()) for each in forms))
            if not (found := found & fitting if n else fitting):
                break
        return found


def _key(cells: Sequence[Any], positions: Sequence[int]) -> _Key:
    texts = (with_endings(unescaped(as_text(cells[n])), "\n") for n in positions)
    return tuple(unicodedata.normalize("NFC", text).strip() for text in texts)
