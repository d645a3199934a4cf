"""Read a file's answers and true labels, by question."""

from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from aggregator.config.task import UNNAMED
from aggregator.ensemble.answers import Ints
from aggregator.job.description import AnswerOptions
from aggregator.tables import ReadOptions, Table, open_table
from aggregator.tables.answers.columns import ArgumentNames, Columns
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.answers.truth import one_for_each_item, truth_in_column
from aggregator.tables.delimited import unescaped
from aggregator.tables.label_columns import LabelColumn
from aggregator.tables.names import distinct

_FLAGS = ArgumentNames(
    providers="--providers",
    long="--long",
    classes="--classes",
    labels="--truth-column or --labels-column",
    ordinal="--ordinal",
    features="--features",
    multi_label="--multi-label",
    missing="--missing",
    positive="--positive",
)
_AT_EACH_END = 15
_ROWS_AT_ONCE, _MOST_SHARED = 1000, 500_000


def open_answers(
    source: str | Path, reading: ReadOptions, options: AnswerOptions
) -> AbstractContextManager[Table]:
    # An output in long form keeps only the first of its three columns.
    hints = (options.long or options.providers or [])[:1]
    return open_table(source, replace(reading, columns=()), has_items=False, hints=hints)


def read_columns(table: Table) -> Columns:
    """Hold the cells. Equal texts share their memory, since a long table repeats most of them."""
    cells: list[list[Any]] = [[] for _ in table.columns]
    texts: dict[str, str] = {}
    records = table.sound_cells()
    while some := list(islice(records, _ROWS_AT_ONCE)):
        if len(texts) > _MOST_SHARED:
            texts.clear()
        for column, part in zip(cells, zip(*some, strict=True), strict=True):
            if set(map(type, part)) == {str} and "'" not in "".join(part):
                column += map(texts.setdefault, part, part)
            else:
                column += [texts.setdefault(x, unescaped(x)) if type(x) is str else x for x in part]
    table.check_unchanged()
    names, n_rows = distinct(table.columns), len(cells[0]) if cells else 0
    return Columns(names, n_rows, cells.__getitem__, lambda row: f"data row {row + 1}", _FLAGS)


def true_labels(table: TableAnswers, columns: Columns, column: LabelColumn) -> Ints:
    """Return each item's class, or `GAP`."""
    name = column.column
    if column.question == UNNAMED:
        return truth_in_column(table, columns, name)[0]
    coded = columns.coded(name)
    cells = zip(coded.values, coded.first_rows.tolist(), strict=True)
    found = [column.read(value, columns.cell(name, row)) for value, row in cells]
    return one_for_each_item(coded.mapped(found), table, columns, name)


def classes_found(table: TableAnswers) -> str:
    """Say how many answers name each class, the commonest first."""
    if table.is_multi_label:
        counts = [int((each.votes == 1).sum()) for each in table.by_question.values()]
    else:
        votes = table.by_question[UNNAMED].votes
        counts = np.bincount(votes[votes >= 0], minlength=len(table.classes)).tolist()
    ranked = sorted(zip(table.classes, counts, strict=True), key=lambda pair: -pair[1])
    parts = [f"{name!r} {count:,}" for name, count in ranked]
    if len(parts) > 2 * _AT_EACH_END:  # A slip is among the rarest, and a code among the commonest.
        parts[_AT_EACH_END:-_AT_EACH_END] = ["..."]
    return f"The {len(ranked):,} classes, with the number of answers for each: {', '.join(parts)}."
