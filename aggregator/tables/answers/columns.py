"""Named columns of cells, wherever they came from."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np

from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.names import find_column
from aggregator.tables.values import as_text, is_empty

# A spreadsheet or a data frame turns the label 1 into 1.0.
_WHOLE = re.compile(r"(-?\d+)\.0+")
_LONGEST_SHOWN, _MOST_WORDS_SHOWN = 30, 3


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]
    n_rows: int
    cells_at: Callable[[int], Sequence[Any]]
    """Takes a column's position. Only the columns that are needed are asked for."""
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    """What a message calls the row at a position."""

    @classmethod
    def of(cls, columns: dict[str, Sequence[Any]]) -> Self:
        cells = list(columns.values())
        return cls(list(columns), len(cells[0]) if cells else 0, cells.__getitem__)

    def position_of(self, name: str) -> int:
        return find_column(name, self.names)

    def cell(self, name: str, row: int) -> str:
        return f"{self.place(row)} of column {name!r}"

    def coded(self, position: int) -> "Coded":
        return Coded.of(self.cells_at(position))


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values, in order of first appearance, so that each is read once."""

    values: list[Any]
    codes: Ints
    """(rows,): a position in `values`, or `GAP` for an empty cell."""

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Coded":
        seen: dict[Any, int] = {}
        try:
            codes = [seen.setdefault(cell, len(seen)) for cell in cells]
            values = list(seen)
        except TypeError:  # Lists and mappings have no hash, so each stands for itself.
            seen.clear()
            keys = [c if c.__hash__ else (cls, row) for row, c in enumerate(cells)]
            codes = [seen.setdefault(key, len(seen)) for key in keys]
            values = [cells[row] for row in np.unique(codes, return_index=True)[1].tolist()]
        every = cls([plain(value) for value in values], np.array(codes, np.int64))
        return every.where([not is_empty(value) for value in every.values])

    def where(self, is_kept: Sequence[bool]) -> "Coded":
        """Turn the other values into gaps."""
        values = [value for value, kept in zip(self.values, is_kept, strict=True) if kept]
        return Coded(values, self.mapped(np.where(is_kept, np.cumsum(is_kept) - 1, GAP)))

    def mapped(self, numbers: Sequence[int] | Ints) -> Ints:
        """Give each row the number that stands at its value's position, or `GAP`."""
        mapped: Ints = np.append(numbers, GAP).astype(np.int64)[self.codes]
        return mapped

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes[self.codes != GAP], minlength=len(self.values))

    def shown(self, code: int) -> str:
        """Return " (it is 'x')", or nothing if the value may be an item's text."""
        text, n_values = as_text(self.values[code]), len(self.values)
        is_varied = n_values > 20 or 2 * n_values > self.counts.sum()
        return "" if is_varied or not is_short(text) else f" (it is {text!r})"


def cells_by_item(cells: Sequence[Any], ids: Coded | None) -> Sequence[Any]:
    """In long form, an item has several rows, and takes the first cell that is filled in."""
    if ids is None:
        return cells
    rows = np.flatnonzero((Coded.of(cells).codes != GAP) & (ids.codes != GAP))
    items, firsts = np.unique(ids.codes[rows], return_index=True)
    found = [None] * len(ids.values)
    for item, row in zip(items.tolist(), rows[firsts].tolist(), strict=True):
        found[item] = cells[row]
    return found


def is_short(text: str) -> bool:
    return len(text) <= _LONGEST_SHOWN and len(text.split()) <= _MOST_WORDS_SHOWN


def plain(cell: Any) -> Any:
    """Turn NumPy's values into Python's, and a whole number into an int."""
    if isinstance(cell, str | int):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, np.generic | np.ndarray):
        # By way of its text, a single-precision 0.1 stays 0.1.
        cell = float(str(cell)) if isinstance(cell, np.floating) else cell.tolist()
    is_whole = isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell)
    return int(cell) if is_whole else cell


def name_of(cell: Any) -> str:
    """Return the name of the class or provider that a cell stands for."""
    cell = plain(cell)
    text = as_text(cell) if isinstance(cell, str | int | Decimal) else str(cell)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
