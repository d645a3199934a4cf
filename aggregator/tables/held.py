"""A table that is held in memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Row, Source, Table


class HeldTable(Table):
    """A row's item is all of its cells."""

    def __init__(self, original: Table | None, cells: Mapping[str, Sequence[Any]]) -> None:
        source = original._source if original else Source(Path(), "the table")  # noqa: SLF001
        super().__init__(source, ReadOptions())
        self.columns, self._cells = list(cells), list(cells.values())
        self._fields = {name: position for position, name in enumerate(cells)}
        if original:
            self.style = original.style

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        for cells in zip(*self._cells, strict=True):
            yield self._row(cells) if with_items else Row(cells, None, None)

    def digest(self) -> None:
        return None

    def _stamp(self) -> object:
        return None  # An edit to the file no longer matters.
