"""Read what is known about each item besides its answers."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.tables.answers.cells import Given
from aggregator.tables.answers.column_reader import ColumnReader
from aggregator.tables.answers.columns import Coded, Columns, differing_rows, first_filled_rows
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.values import plain


def truth_in_column(table: TableAnswers, columns: Columns, name: str) -> list[Ints]:
    """For each question, return each item's true class, or `GAP`."""
    found = table.reader.read(columns.coded(name), "the true label", partial(columns.cell, name))
    return [one_for_each_item(by_row, table, columns, name) for by_row in found]


def marks_in_column(table: TableAnswers, columns: Columns, name: str) -> Bools:
    """Return whether each item is marked true. An empty cell is false."""
    (by_row,) = _marks(table).read(columns.coded(name), "the mark", partial(columns.cell, name))
    marks: Bools = one_for_each_item(by_row, table, columns, name) == 1
    return marks


def values_in_column(table: TableAnswers, columns: Columns, name: str) -> list[Any]:
    """Return each item's value, or None."""
    coded = columns.ids(name)
    values = [*coded.values, None]
    return [values[code] for code in one_for_each_item(coded.codes, table, columns, name).tolist()]


def truth_of(table: TableAnswers, cells: Sequence[Any], items: Ints) -> list[Ints]:
    """`items` gives the item that each cell is about."""
    truth = np.full((len(table.by_question), table.n_items), GAP)
    truth[:, items] = list(table.reader.read(Coded.of(cells), "the true label", _entry))
    return list(truth)


def marks_of(table: TableAnswers, cells: Sequence[Any], items: Ints) -> Bools:
    marks = np.zeros(table.n_items, bool)
    marks[items] = next(_marks(table).read(Coded.of(cells), "chosen_at_random", _entry)) == 1
    return marks


def one_for_each_item(by_row: Ints, table: TableAnswers, columns: Columns, name: str) -> Ints:
    """In long form, an item's rows must agree on their value in the column `name`."""
    if table.items is None:
        return by_row
    firsts = first_filled_rows(by_row, table.items)
    if rows := differing_rows(by_row, table.items).tolist():
        first = int(firsts[table.items.codes[rows[0]]])
        raise InputError(
            f"the value in {columns.cell(name, rows[0])} differs from that of the same item in "
            f"{columns.place(first)}; give each item one value"
        )
    return np.where(firsts == GAP, GAP, by_row[firsts])


def find_items(keys: Sequence[Hashable], ids: Sequence[Hashable], what: str) -> Ints:
    """Return the position of each key among the items' ids."""
    positions = {plain(each): n for n, each in enumerate(ids)}
    if len(positions) < len(ids):
        raise InputError(f"the frame's index has repeats, so give {what} as a column")
    found = np.array([positions.get(plain(key), GAP) for key in keys], np.int64)
    if (is_unknown := found == GAP).any():
        raise InputError(
            f"{_entry(int(is_unknown.argmax()))} of {what} is about an item that the table lacks "
            f"({is_unknown.sum():,} in all); use the table's own ids, in their own type"
        )
    if len(np.unique(found)) < len(found):
        raise InputError(f"{what} has an item twice; keep one entry for each")
    return found


def _entry(position: int) -> str:
    return f"entry {position} (counting from 0)"


def _marks(table: TableAnswers) -> ColumnReader:
    return ColumnReader(Given(ClassReader(("false", "true"))), table.reader.arguments)
