"""Take the labels that a person corrected in a copy of a job's output."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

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
from aggregator.review.edited_rows import ids_in_answers, ids_of_items
from aggregator.review.importing import FileLabels, Imported, import_labels, task_with_old_names
from aggregator.review.project import Request
from aggregator.review.spreadsheet import ID_COLUMN
from aggregator.review.team import read_name
from aggregator.storage.answer_store import AnswerStore
from aggregator.tables import ReadOptions, open_table
from aggregator.tables.names import listed_rows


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
    with (
        open_table(path, reading) as edited,
        closing(AnswerStore.for_review(request.journal)) as store,
    ):
        task = task_with_old_names(store)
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
        if job.combined:
            as_input = replace(request, source=path, reading=replace(reading, columns=()))
            ids = ids_in_answers(as_input, job, edited, rows)
        else:
            ids = ids_of_items(request, edited, rows)
        is_corrected = np.any([each.is_correction[rows] for each in given.values()], axis=0)
        if (is_lost := is_corrected & (ids == 0)).any():
            raise InputError(
                f"{path} has corrections for items that the job doesn't know, in data rows "
                f"{listed_rows(rows[is_lost])}. Nothing was imported. Restore "
                "those items' cells as they are in the input, or delete those rows. Put square "
                "brackets around one that a spreadsheet takes for a number or a date"
            )
        labels = _by_id(store, given, rows[ids > 0], ids[ids > 0], path)
        name = read_name(store, reviewer)
        return import_labels(store, labels, name, is_sheet=False, overwrite=overwrite)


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
