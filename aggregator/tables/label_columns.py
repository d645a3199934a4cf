"""Read true labels from a table's columns, for any kind of task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from aggregator._errors import ConfigError
from aggregator.config.task import UNNAMED, Question, Task
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.class_changes import Renames
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.delimited import DelimitedTable
from aggregator.tables.names import matches
from aggregator.tables.retyping import is_untouched_number
from aggregator.tables.saved_labels import SavedLabelReader
from aggregator.tables.table import Table

ReadLabel = Callable[[Any, str], int]
"""It takes a cell and its place, for a message, and gives the class or `GAP`."""
_MakeReader = Callable[[Sequence[str], Renames], ClassReader | SavedLabelReader]


class LabelColumn(NamedTuple):
    column: str
    question: str
    read: ReadLabel


def label_columns(
    task: Task, given: Sequence[str], flag: str, missing: Sequence[str] = ()
) -> list[LabelColumn]:
    """With named questions, each of `given` is QUESTION=COLUMN, or a name that is both."""
    make = partial(ClassReader, missing=missing)
    if task.is_single:
        return [_named_column(task, UNNAMED, column, make) for column in given[-1:]]
    names, columns = list(task.by_name), []
    for each in given:
        question, _, column = each.partition("=")
        if found := matches(question, names):
            columns.append(_named_column(task, names[found[0]], column or question, make))
        elif task.is_multi_label:
            columns += _listing_column(task, each, make)
        else:
            raise ConfigError(
                f"there are several questions, so give {flag} as QUESTION=COLUMN, once for each "
                f"that has labels. The questions are {names}"
            )
    if len({each.question for each in columns}) < len(columns):
        raise ConfigError(f"{flag} gives two columns for one question; keep one")
    return columns


def refuse_retyped_labels(table: Table, task: Task, columns: Sequence[LabelColumn]) -> None:
    """Refuse a label 2.1 beside a class 2.10, unless a cell shows that zeros were kept."""
    for column in {each.column: each for each in columns}.values():
        classes = task.by_name[column.question].classes
        if task.is_multi_label:
            classes = tuple(task.by_name)
        if not (intact := set(filter(is_untouched_number, classes))):
            continue
        reader = SavedLabelReader(classes, has_types=not isinstance(table, DelimitedTable))
        position, doubtful = table.position_of(column.column), None
        for number, row in enumerate(table.rows(with_items=False), 1):
            if any(isinstance(cell, str) and cell.strip() in intact for cell in row.cells):
                break
            if doubtful is None and reader.is_ambiguous(row.cells[position]):
                doubtful = row.cells[position], f"data row {number}"
        else:
            if doubtful:
                reader.read(*doubtful)


def columns_of_labels(
    table: Table, task: Task, name_for: Callable[[Question], str]
) -> list[LabelColumn]:
    """Return each question's column in a file of ours. With `multi_label`, they share one."""
    make = partial(SavedLabelReader, has_types=not isinstance(table, DelimitedTable))
    if task.is_multi_label:
        return _listing_column(task, name_for(task.questions[0]), make)
    return [_named_column(task, each.name, name_for(each), make) for each in task.questions]


def _listing_column(task: Task, column: str, make: _MakeReader) -> list[LabelColumn]:
    """For `multi_label`: one column lists the classes that hold, as in "hate; spam" or "none"."""
    reader = make(list(task.by_name), task.renamed_questions)

    def read(k: int, cell: Any, place: str) -> int:
        listed = reader.read_list(cell, f"the true label in {place}")
        return GAP if listed is None else int(k in listed)

    return [LabelColumn(column, name, partial(read, k)) for k, name in enumerate(task.by_name)]


def _named_column(task: Task, name: str, column: str, make: _MakeReader) -> LabelColumn:
    question = task.by_name[name]
    return LabelColumn(column, name, make(question.classes, question.renamed_classes).read)
