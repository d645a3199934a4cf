"""Turn columns of cells into checked answers. Data frames and files share this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_list, check_names
from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Task, yes_or_no_questions
from aggregator.ensemble.answers import GAP, Ints
from aggregator.ensemble.class_shares import read_class_shares
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.ensemble.table import LONG_COLUMNS
from aggregator.tables.answers import shapes
from aggregator.tables.answers.cells import Given
from aggregator.tables.answers.classes import (
    caller_values,
    find_classes,
    given_classes,
    stray_notes,
)
from aggregator.tables.answers.column_reader import ANSWER, ColumnReader
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.forms import Form, LongForm, WideForm
from aggregator.tables.answers.gaps import check_empty_cells
from aggregator.tables.class_reader import NUMBER, TICKS, ClassReader
from aggregator.tables.names import fold, matches
from aggregator.tables.values import name_of


@dataclass(frozen=True, kw_only=True)
class TableAnswers:
    by_question: dict[str, SparseAnswers]
    """With `multi_label`, each class is a question."""
    n_items: int
    providers: tuple[str, ...]
    classes: tuple[str, ...]
    values: tuple[Any, ...]
    """The classes in the caller's own type."""
    long: tuple[str, ...] | None
    """In long form, the columns of items, providers and answers."""
    items: Coded | None
    """In long form, the items' ids, and the item that each row is about."""
    reader: ColumnReader

    @property
    def is_multi_label(self) -> bool:
        return UNNAMED not in self.by_question

    @property
    def notes(self) -> list[str]:
        """What was assumed, which the user must be shown. Reading true labels may add to it."""
        if self.reader.are_given or self.is_multi_label:
            return self.reader.notes
        return stray_notes(self.by_question[UNNAMED], self.classes) + self.reader.notes

    def task(self, learning: LearningSettings, class_shares: Any = None) -> Task:
        if self.is_multi_label:
            return yes_or_no_questions(self.classes, {}, class_shares, dict(learning))
        has_order = all(NUMBER.fullmatch(name) or name in TICKS for name in self.classes)
        if (
            learning.ordinal
            and not self.reader.are_given
            and (self.reader.assumed or not has_order)
        ):
            arguments = self.reader.arguments
            raise ConfigError(
                f"with {arguments.ordinal}, the table doesn't show what the grades are; "
                f"give {arguments.classes}, from the lowest grade to the highest"
            )
        shares = {"class_shares": read_class_shares(class_shares, self.classes)}
        return Task.of(self.classes, learning=learning.model_copy(update=shares))


def read_table(
    columns: Columns,
    providers: Iterable[Any] | None = None,
    *,
    long: Iterable[Any] | None = None,
    classes: Iterable[Any] | None = None,
    multi_label: bool = False,
    missing: Iterable[Any] = (),
    positive: Any = None,
    other_columns: Iterable[str] = (),
    more_classes: Iterable[str] = (),
    declared_classes: Callable[[Sequence[str]], Sequence[Any] | None] = lambda _: None,
    is_for_learning: bool = True,
) -> TableAnswers:
    """`other_columns` hold no answers. New rows, which teach nothing, may have one answer each.

    `declared_classes` takes the columns of answers, and gives the classes that their type lists.
    `more_classes` join those that the data has, if none are given.
    """
    arguments = columns.arguments
    if providers is not None and long is not None:
        raise ConfigError(f"give {arguments.providers} or {arguments.long}, but not both")
    if not columns.n_rows:
        raise InputError("the table has no rows; give at least one answer")
    if providers is None and long is None and has_long_columns(columns):
        long = LONG_COLUMNS
    others = [columns.position_of(name) for name in other_columns]
    long_names = None if long is None else _long_names(columns, long)
    names = long_names[2:] if long_names else _provider_names(columns, providers, others)
    gaps = [name_of(value) for value in check_list(missing, "missing")]
    if classes is None and (declared := declared_classes(names)):
        classes = [value for value in declared if name_of(value) not in gaps]
    known = {} if classes is None else given_classes(classes, gaps, arguments)
    positive = None if positive is None else name_of(positive)
    given = Given(ClassReader(list(known), missing=gaps), multi_label, positive, is_for_learning)
    form: Form
    if long_names:
        form = LongForm(columns, long_names, given)
    else:
        form = WideForm(columns, names, others, given, are_named=providers is not None)
    reader = ColumnReader(given, arguments, None if known else find_classes(form, more_classes))
    by_question = _by_question(form, reader)
    if multi_label and is_for_learning:
        check_empty_cells(form, reader.cells)
    if is_for_learning and not any(len(each.items) for each in by_question.values()):
        raise InputError("the table holds no answers; check that these are the right columns")
    return TableAnswers(
        by_question=by_question,
        n_items=form.n_items,
        providers=tuple(form.providers),
        classes=reader.cells.classes,
        values=caller_values(reader.cells, list(known.values()), form.answers),
        long=long_names,
        items=form.items,
        reader=reader,
    )


def has_long_columns(columns: Columns) -> bool:
    return all(matches(name, columns.names) for name in LONG_COLUMNS)


def _listed(names: Iterable[Any], what: str) -> list[str]:
    return list(check_names([str(name) for name in check_list(names, what)], what))


def _provider_names(
    columns: Columns, providers: Iterable[Any] | None, others: list[int]
) -> tuple[str, ...]:
    arguments = columns.arguments
    if providers is None:
        names = shapes.find_providers(columns, others)
    else:
        names = _listed(providers, "providers")
    if not names:
        raise ConfigError(f"there are no providers; name their columns with {arguments.providers}")
    if set(LONG_COLUMNS) <= set(map(fold, names)):
        raise InputError(
            "task, worker and label are not providers, since each row is one answer; "
            f"give them as {arguments.long} in place of {arguments.providers}"
        )
    return tuple(names)


def _long_names(columns: Columns, long: Iterable[Any]) -> tuple[str, ...]:
    positions = [columns.position_of(name) for name in _listed(long, "long")]
    if len(positions) < 3 or len(set(positions)) < len(positions):
        raise ConfigError("long must name three columns: the item, the provider and the answer")
    return tuple(columns.names[position] for position in positions)


def _by_question(form: Form, reader: ColumnReader) -> dict[str, SparseAnswers]:
    classes, by_question = reader.cells.classes, {}
    questions, n_classes = (classes, 2) if form.given.is_multi_label else ([UNNAMED], len(classes))
    by_column = [_entries(form, j, reader, n_classes) for j in range(len(form.answers))]
    for question, *parts in zip(questions, *by_column, strict=True):
        items, providers, given = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(items, kind="stable")
        for values in (items, providers, given):  # One at a time, since they may be very long.
            values[:] = values[order]
        by_question[question] = SparseAnswers(
            items=items,
            providers=providers,
            given=given,
            n_items=form.n_items,
            n_providers=len(form.providers),
            n_classes=n_classes,
        )
    return by_question


def _entries(
    form: Form, j: int, reader: ColumnReader, n_classes: int
) -> Iterator[tuple[Ints, Ints, NDArray[Any]]]:
    """For each question, yield the items, the providers and the answers of one column."""
    column, has_shares = form.answers[j], any(each.keys for each in form.answers)
    shares = reader.read_shares(column, form.columns.place) if column.keys else None
    for votes in reader.read(column.labels, ANSWER, partial(form.columns.cell, column.name)):
        own = next(shares) if shares else np.zeros((len(votes), 1))
        rows = np.flatnonzero((votes != GAP) | own.any(axis=1))
        form.check_answered_once(rows)
        given = votes[rows]
        if has_shares:  # Beside probabilities, a label becomes a probability of 1.
            given = own[rows] + (given[:, None] == np.arange(n_classes))
        yield *form.owners(j, rows), given
