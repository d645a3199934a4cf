"""A long table's column: whether it is about the items or their answers, and each item's cell."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from aggregator._text import visible
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.answers.columns import Coded, differing_rows, first_filled_rows
from aggregator.tables.values import name_of

_NESTED = list, dict


class LongColumn:
    """Cells that look the same count as the same. Nothing depends on the order of the rows."""

    def __init__(self, cells: Sequence[Any], written: Coded, ids: Coded) -> None:
        if any(isinstance(value, _NESTED) for value in written.values):
            written = Coded.of([str(x) if x and isinstance(x, _NESTED) else x for x in cells])
        self._cells, self._written, self._ids = cells, written, ids
        self._looks = self._written.by_looks().codes
        self._is_filled = (self._looks != GAP) & (ids.codes != GAP)
        self._n_filled = np.bincount(ids.codes[self._is_filled], minlength=len(ids.values))
        self._first_rows = first_filled_rows(self._written.codes, ids)
        self.differing = self._items_that_differ(self._looks)
        """The items whose rows have visibly different values."""

    @property
    def is_about_items(self) -> bool:
        """Say whether the rows of an item agree, but for a few slips.

        Times and confidences often agree by chance, but on only a few values. So each item that
        differs must be outweighed by two values on which the rows of other items agree.
        """
        agrees = self._n_filled > 1
        agrees[self.differing] = False
        agreed = np.bincount(self._looks[self._is_filled & agrees[self._ids.codes]])
        return bool(2 * len(self.differing) <= np.count_nonzero(agreed))

    @cached_property
    def n_repeated(self) -> int:
        """How many different values are in two or more rows of one item."""
        pairs = np.column_stack([self._looks, self._ids.codes])[self._is_filled]
        distinct, counts = np.unique(pairs, axis=0, return_counts=True)
        return len(np.unique(distinct[counts > 1, 0]))

    @property
    def is_patchy(self) -> bool:
        """Say whether most items that have a value lack it in some of their rows."""
        has_value = self._n_filled > 0
        is_whole = self._n_filled == self._ids.counts
        return bool(2 * is_whole.sum() < has_value.sum())

    @property
    def share_with_value(self) -> float:
        return float((self._n_filled > 0).mean())

    def by_item(self, rank: int = 0) -> list[Any]:
        """Return each item's commonest cell, or with a `rank` a rarer one where it has any."""
        cells = [None if row == GAP else self._cells[row] for row in self._first_rows.data]
        for item, rows in self._ranked.items():
            cells[item] = self._cells[rows[min(rank, len(rows) - 1)]]
        return cells

    @property
    def most_spellings(self) -> int:
        return max(map(len, self._ranked.values()), default=1)

    @cached_property
    def _ranked(self) -> dict[int, list[int]]:
        """For each item that has several spellings, a row for each, with the commonest first."""
        is_mixed = np.isin(self._ids.codes, self._items_that_differ(self._written.codes))
        rows_of = defaultdict(list)
        for row in np.flatnonzero(is_mixed & self._is_filled).tolist():
            rows_of[self._ids.codes.item(row)].append(row)
        return {item: self._rank(rows) for item, rows in rows_of.items()}

    def _rank(self, rows: list[int]) -> list[int]:
        row_of = {name_of(self._written.at(row)): row for row in rows}
        n_written = Counter(name_of(self._written.at(row)) for row in rows)
        n_alike = Counter(map(visible, n_written.elements()))

        def order(text: str) -> tuple[int, int, bool, str]:
            return -n_alike[visible(text)], -n_written[text], text != visible(text), text

        return [row_of[text] for text in sorted(row_of, key=order)]

    def _items_that_differ(self, codes: Ints) -> Ints:
        items = self._ids.codes[differing_rows(codes, self._ids)]
        return np.flatnonzero(np.bincount(items[items != GAP]))
