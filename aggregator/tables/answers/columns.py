"""Named columns of cells, wherever they came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aggregator._text import visible
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.names import find_column
from aggregator.tables.values import is_empty, name_of, plain


class ArgumentNames(NamedTuple):
    """What messages call the caller's arguments. By default, they are those of `combine_table`."""

    providers: str = "`providers`"
    long: str = "`long`"
    classes: str = "`classes`"
    labels: str = "`labels`"
    ordinal: str = "`ordinal`"
    features: str = "`features`"
    multi_label: str = "`multi_label`"
    missing: str = "`missing`"
    positive: str = "`positive`"


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]
    n_rows: int
    cells_at: Callable[[int], Sequence[Any]]
    """Takes a column's position. Only the columns that are needed are asked for."""
    place: Callable[[int], str]
    """What a message calls the row at a position."""
    arguments: ArgumentNames
    _of_ids: dict[str, "Coded"] = field(default_factory=dict, init=False, repr=False)
    """Columns of ids are asked for again and again."""

    def position_of(self, name: str) -> int:
        return find_column(name, self.names)

    def cell(self, name: str, row: int) -> str:
        return f"{self.place(row)} of column {name!r}"

    def cells(self, name: str) -> Sequence[Any]:
        return self.cells_at(self.position_of(name))

    def coded(self, name: str) -> "Coded":
        return self._of_ids.get(name) or Coded.of(self.cells(name))

    def ids(self, name: str) -> "Coded":
        """Ids that look the same are the same. Case may tell them apart."""
        return self._of_ids.setdefault(name, self.coded(name)).by_looks()


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values, in order of first appearance, so that each is read once."""

    values: list[Any]
    codes: Ints
    """(rows,): a position in `values`, or `GAP` for an empty cell."""

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Coded":
        """An empty list is no gap, since it may say that no class holds."""
        try:
            values, codes = _numbered(cells)
        except TypeError:  # Lists and mappings have no hash, so each stands for itself.
            _, codes = _numbered([c if c.__hash__ else (cls, row) for row, c in enumerate(cells)])
            values = [cells[row] for row in np.unique(codes, return_index=True)[1].tolist()]
        every = cls([plain(value) for value in values], codes)
        return every.where([value == [] or not is_empty(value) for value in every.values])

    def merged(self, keys: Sequence[Hashable]) -> "Coded":
        """Give the values that have equal keys one code, and keep the first of them."""
        distinct = Coded.of(keys)
        values = [self.values[code] for code in distinct.first_rows.tolist()]
        return Coded(values, self.mapped(distinct.codes))

    def by_looks(self) -> "Coded":
        return self._look_alikes or self

    @cached_property
    def _look_alikes(self) -> "Coded | None":
        looks = [visible(name_of(value)) for value in self.values]
        return None if looks == self.values else self.merged(looks)

    def where(self, is_kept: Sequence[bool]) -> "Coded":
        """Turn the other values into gaps."""
        values = list(compress(self.values, is_kept))
        return Coded(values, self.mapped(np.where(is_kept, np.cumsum(is_kept) - 1, GAP)))

    def mapped(self, numbers: ArrayLike) -> Ints:
        """Give each row the number that stands at its value's position, or `GAP`."""
        mapped: Ints = np.append(numbers, GAP).astype(np.int64)[self.codes]
        return mapped

    def at(self, row: int) -> Any:
        return None if self.codes[row] == GAP else self.values[self.codes[row]]

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    @property
    def first_rows(self) -> Ints:
        """(values,): the row in which each value first appears."""
        codes, rows = np.unique(self.codes, return_index=True)
        firsts: Ints = rows[codes != GAP]
        return firsts

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes[self.codes != GAP], minlength=len(self.values))


def _numbered(keys: Sequence[Any]) -> tuple[list[Any], Ints]:
    """Return the distinct keys, and each key's position among them."""
    numbers = defaultdict[Hashable, int](count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
    return list(numbers), codes


def first_filled_rows(codes: Ints, ids: Coded) -> Ints:
    """In long form, an item has several rows. Return its first whose code is no gap, or `GAP`."""
    rows = np.flatnonzero((codes != GAP) & (ids.codes != GAP))
    items, firsts = np.unique(ids.codes[rows], return_index=True)
    found = np.full(len(ids.values), GAP)
    found[items] = rows[firsts]
    return found


def differing_rows(codes: Ints, ids: Coded) -> Ints:
    """Return the rows whose code is neither a gap nor the first that their item has."""
    firsts = first_filled_rows(codes, ids)[ids.codes]
    return np.flatnonzero((codes != GAP) & (codes != codes[firsts]))


def cells_by_item(cells: Sequence[Any], ids: Coded | None) -> Sequence[Any]:
    """In long form, an item takes the first of its cells that is filled in."""
    if ids is None:
        return cells
    rows = first_filled_rows(Coded.of(cells).codes, ids)
    return [None if row == GAP else cells[row] for row in rows.tolist()]
