"""Read what is known about each item besides its answers."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.tables.answers.classes import Matcher
from aggregator.tables.answers.columns import Coded, Columns, plain
from aggregator.tables.answers.reader import TableAnswers


def truth_in_column(table: TableAnswers, columns: Columns, name: str) -> Ints:
    """Return each item's true class, or `GAP`."""
    return _by_item(table, columns, name, table.matcher, "the true label")


def marks_in_column(table: TableAnswers, columns: Columns, name: str) -> Bools:
    """Return whether each item is marked true. An empty cell is false."""
    matcher = Matcher(("false", "true"), are_given=True)
    marks: Bools = _by_item(table, columns, name, matcher, "the mark") == 1
    return marks


def truth_of(table: TableAnswers, cells: Sequence[Any], items: Ints) -> Ints:
    """`items` gives the item that each cell is about."""
    truth = np.full(table.answers.n_items, GAP)
    truth[items] = table.matcher.match(Coded.of(cells), "the true label", _entry)
    return truth


def marks_of(table: TableAnswers, cells: Sequence[Any], items: Ints) -> Bools:
    marks = np.zeros(table.answers.n_items, bool)
    matcher = Matcher(("false", "true"), are_given=True)
    marks[items] = matcher.match(Coded.of(cells), "chosen_at_random", _entry) == 1
    return marks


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


def _by_item(table: TableAnswers, columns: Columns, name: str, matcher: Matcher, what: str) -> Ints:
    place = partial(columns.cell, name)
    by_row = matcher.match(columns.coded(columns.position_of(name)), what, place)
    if table.items is None:
        return by_row
    rows, by_item = np.flatnonzero(by_row != GAP), np.full(table.answers.n_items, GAP)
    items = table.items.codes[rows]
    distinct, firsts = np.unique(items, return_index=True)
    by_item[distinct] = by_row[rows[firsts]]
    for n in np.flatnonzero(by_item[items] != by_row[rows])[:1].tolist():
        raise InputError(
            f"{what} in {place(int(rows[n]))} differs from that of the same item in "
            f"{columns.place(int(rows[np.argmax(items == items[n])]))}; give each item one value"
        )
    return by_item
