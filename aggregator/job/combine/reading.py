"""Read a file's answers and true labels, by question."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Task, yes_or_no_questions
from aggregator.ensemble.answers import Ints
from aggregator.job.description import AnswerOptions
from aggregator.tables import ReadOptions, Table, open_table
from aggregator.tables.answers.columns import ArgumentNames, Columns
from aggregator.tables.answers.multi_label import read_multi_label
from aggregator.tables.answers.reader import TableAnswers, check_order, read_table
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
)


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
    for number, row in enumerate(table.rows(with_items=False), 1):
        if row.problem:
            row.check_cells(f"data row {number}")
        for column, cell in zip(cells, row.cells, strict=True):
            if type(cell) is str and cell not in texts:
                texts[cell] = unescaped(cell)
            column.append(texts[cell] if type(cell) is str else cell)
    names, n_rows = distinct(table.columns), len(cells[0]) if cells else 0
    return Columns(names, n_rows, cells.__getitem__, lambda row: f"data row {row + 1}", _FLAGS)


@dataclass(frozen=True)
class FileAnswers:
    columns: Columns
    by_question: Mapping[str, TableAnswers]
    is_multi_label: bool

    @property
    def first(self) -> TableAnswers:
        """Every question has the same items and providers."""
        return next(iter(self.by_question.values()))

    @property
    def classes(self) -> Sequence[str]:
        return list(self.by_question) if self.is_multi_label else self.first.classes

    def task(self, learning: LearningSettings) -> Task:
        if self.is_multi_label:
            return yes_or_no_questions(self.classes, {}, None, dict(learning))
        if learning.ordinal:
            check_order(self.first)
        return Task.of(self.classes, learning=learning)

    def true_labels(self, column: LabelColumn) -> Ints:
        """Return each item's class, or `GAP`."""
        table, columns, name = self.by_question[column.question], self.columns, column.column
        if not self.is_multi_label:
            return truth_in_column(table, columns, name)
        lists = columns.coded_lists(name)
        cells = zip(lists.values, lists.first_rows.tolist(), strict=True)
        found = [column.read(value, columns.cell(name, row)) for value, row in cells]
        return one_for_each_item(lists.mapped(found), table, columns, name)


def read_answers(
    columns: Columns, options: AnswerOptions, others: Sequence[str], more_classes: Sequence[str]
) -> FileAnswers:
    """The `others` hold no answers. `more_classes` are kept though no answer names them."""
    if options.multi_label:
        tables = read_multi_label(
            columns, options.providers, long=options.long, classes=options.classes, others=others
        )
        return FileAnswers(columns, tables, True)
    table = read_table(
        columns,
        options.providers,
        long=options.long,
        classes=options.classes,
        other_columns=others,
        more_classes=more_classes,
    )
    return FileAnswers(columns, {UNNAMED: table}, False)
