"""Turn columns of cells into checked answers. Data frames and files share this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_list, check_names
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.ensemble.table import LONG_COLUMNS
from aggregator.tables.answers import shapes
from aggregator.tables.answers.cells import ColumnAnswers, read_column, read_probabilities
from aggregator.tables.answers.classes import (
    caller_values,
    find_classes,
    given_classes,
    is_number,
    stray_notes,
)
from aggregator.tables.answers.column_reader import ColumnReader
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.long_form import LongForm
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.names import fold, matches


@dataclass(frozen=True, kw_only=True)
class TableAnswers:
    answers: SparseAnswers
    providers: tuple[str, ...]
    classes: tuple[str, ...]
    values: tuple[Any, ...]
    """The classes in the caller's own type."""
    long: tuple[str, ...] | None
    """In long form, the columns of items, providers and answers."""
    items: Coded | None
    """In long form, the items' ids, and the item that each row is about."""
    reader: ColumnReader
    doubts: list[str]

    @property
    def notes(self) -> list[str]:
        """What was assumed, which the user must be shown. Reading true labels may add to it."""
        return [*self.doubts, *self.reader.notes]


def read_table(
    columns: Columns,
    providers: Iterable[Any] | None = None,
    *,
    long: Iterable[Any] | None = None,
    classes: Iterable[Any] | None = None,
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
    if classes is None:
        classes = declared_classes(names)
    given = {} if classes is None else given_classes(classes)
    known = list(given) or None

    long_form = None
    if long_names:
        long_form = LongForm(columns, long_names, known, is_for_learning=is_for_learning)
        read, names = [long_form.answers], tuple(long_form.providers.values)
    else:
        read = _read_wide(columns, names, others, known)
        if not known:
            shapes.check_wide(read, columns, are_named=providers is not None)
    found, doubts = (known, []) if known else find_classes(read, columns, more_classes)
    reader = ColumnReader(found, arguments, are_given=bool(known))
    answers = _as_sparse(read, reader, columns, long_form)
    if is_for_learning and not len(answers.items):
        raise InputError("the table holds no answers; check that these are the right columns")
    if long_form:
        doubts = long_form.notes + doubts
    if not known:
        doubts += stray_notes(answers, found)
    return TableAnswers(
        answers=answers,
        providers=names,
        classes=tuple(found),
        values=caller_values(found, list(given.values()), read),
        long=long_names,
        items=long_form.items if long_form else None,
        reader=reader,
        doubts=doubts,
    )


def check_order(table: TableAnswers) -> None:
    """Refuse to take the order of the alphabet for an order of grades."""
    arguments = table.reader.arguments
    if not table.reader.are_given and not all(map(is_number, table.classes)):
        raise ConfigError(
            f"with {arguments.ordinal}, the order of labels that are not numbers is unknown; "
            f"give {arguments.classes}, from the lowest grade to the highest"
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


def _read_wide(
    columns: Columns, names: Sequence[str], others: list[int], classes: list[str] | None
) -> list[ColumnAnswers]:
    read, taken, reader = [], set(others), ClassReader(classes or ())
    for name in names:
        found = shapes.probability_columns(columns.names, name, names)
        found = {j: key for j, key in found.items() if j not in others}
        if classes:
            found = {j: key for j, key in found.items() if reader.find(key) not in (None, GAP)}
        if len(found) > 1 and not matches(name, columns.names):
            read.append(read_probabilities(columns, name, found))
            continue
        if (position := columns.position_of(name)) in taken:
            raise InputError(f"column {name!r} is named twice; give each column one role")
        taken.add(position)
        read.append(read_column(columns, position, classes))
    return read


def _long_names(columns: Columns, long: Iterable[Any]) -> tuple[str, ...]:
    positions = [columns.position_of(name) for name in _listed(long, "long")]
    if len(positions) != 3 or len(set(positions)) != 3:
        raise ConfigError("long must name three columns: the item, the provider and the answer")
    return tuple(columns.names[position] for position in positions)


def _as_sparse(
    read: list[ColumnAnswers], reader: ColumnReader, columns: Columns, long_form: LongForm | None
) -> SparseAnswers:
    """If any provider gives probabilities, a label becomes a probability of 1."""
    has_shares, n_classes = any(each.keys for each in read), len(reader.classes)
    answered, given = [], []
    for each in read:
        votes = reader.read(each.labels, "the answer", partial(columns.cell, each.name))
        shares = np.zeros((len(votes), 0)) if each.shares is None else each.shares
        rows = np.flatnonzero((votes != GAP) | shares.any(axis=1))
        answered.append(rows)
        if has_shares:
            vectors = (votes[rows, None] == np.arange(n_classes)).astype(np.float64)
            for k, column in zip(reader.read_keys(each), shares.T, strict=True):
                vectors[:, k] += column[rows]
            given.append(vectors)
        else:
            given.append(votes[rows])
    rows = np.concatenate(answered)
    if long_form:
        long_form.check_answered_once(rows)
        items, n_items = long_form.items.codes[rows], len(long_form.items.values)
        providers, n_providers = long_form.providers.codes[rows], len(long_form.providers.values)
    else:
        items, n_items = rows, columns.n_rows
        providers, n_providers = np.repeat(range(len(read)), list(map(len, answered))), len(read)
    order = np.argsort(items, kind="stable")
    return SparseAnswers(
        items=items[order],
        providers=providers[order],
        given=np.concatenate(given)[order],
        n_items=n_items,
        n_providers=n_providers,
        n_classes=n_classes,
    )
