"""Hold the items that may be shown soon, so that showing one needs no pass over the file."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import groupby, tee
from sys import getsizeof
from typing import Any

from aggregator.ensemble.answers import Ints
from aggregator.review.fields import Field, fields_of, summary, templates_of
from aggregator.review.pictures import for_browser
from aggregator.tables import Table
from aggregator.tables.images import ImageFolder
from aggregator.tables.table import elements_at

_MOST_BYTES, _MOST_BYTES_OF_STARTS, _BYTES_OF_AN_ENTRY = 256 << 20, 32 << 20, 300
_COMPARED = 20


class ShownItems:
    """Any thread may call it. A row whose item is not in the table has no fields."""

    def __init__(self, table: Table, positions: Ints) -> None:
        self._table, self._positions = table, positions
        self._held, self._starts = _Cache(_MOST_BYTES), _Cache(_MOST_BYTES_OF_STARTS)
        first = self._read(positions[positions >= 0][:_COMPARED].tolist())
        self._templates = templates_of(fields for _, fields in first)

    def shown(self, row: int) -> list[dict[str, Any]]:
        return [field.shown() for field in self._fields(row)]

    def picture(self, row: int, position: int) -> tuple[bytes, str] | None:
        """Return the content and media type of the field at this position, if it is an image."""
        fields = self._fields(row)
        image = fields[position].image if 0 <= position < len(fields) else None
        return None if image is None else for_browser(image)

    def starts_of(self, rows: Iterable[int]) -> list[str]:
        """Return enough of each item to find it by in a list, in at most one pass over the file."""
        positions = self._places(rows)
        starts = {position: self._starts.get(position) for position in positions}
        for position, start in starts.items():
            if start is None and (fields := self._held.get(position)) is not None:
                starts[position] = self._keep_start(position, fields)
        for position, fields in self._read(p for p, start in starts.items() if start is None):
            self._keep(position, fields)
            starts[position] = self._keep_start(position, fields)
        return [starts[position] for position in positions]

    def load(self, needed: Iterable[int], later: Iterable[int] = ()) -> None:
        """If the file must be read for those `needed`, also keep those for `later` that fit."""
        missing = {p for p in self._places(needed) if self._held.get(p) is None}
        if not missing:
            return
        last, room = max(missing), _MOST_BYTES // 2
        for position, fields in self._read([*missing, *self._places(later)]):
            if position in missing:
                self._keep(position, fields)
                self._keep_start(position, fields)  # It outlasts an item that is pushed out.
            elif room > 0:
                room -= self._keep(position, fields)
            elif position > last:
                break

    def _places(self, rows: Iterable[int]) -> list[int]:
        places: list[int] = self._positions[list(rows)].tolist()
        return places

    def _fields(self, row: int) -> list[Field]:
        fields: list[Field] | None = self._held.get(position := int(self._positions[row]))
        if fields is None:
            ((_, fields),) = self._read([position])
            self._keep(position, fields)
        return fields

    def _read(self, positions: Iterable[int]) -> Iterator[tuple[int, list[Field]]]:
        for position, fields in read_fields(self._table, sorted(set(positions))):
            check_unchanged(self._table)
            yield position, fields

    def _keep(self, position: int, fields: list[Field]) -> int:
        size = _BYTES_OF_AN_ENTRY + sum(getsizeof(x) for field in fields for x in (field, *field))
        self._held.put(position, fields, size)
        return size

    def _keep_start(self, position: int, fields: list[Field]) -> str:
        start = summary(fields, self._templates)
        self._starts.put(position, start, _BYTES_OF_AN_ENTRY + getsizeof(start))
        return start


def read_fields(table: Table, positions: Iterable[int]) -> Iterator[tuple[int, list[Field]]]:
    """Yield the items at these rising positions, and read no further. At -1 there is none."""
    positions, wanted = tee(positions)
    rising = (position for position, _ in groupby(wanted) if position >= 0)
    if isinstance(table, ImageFolder):
        rows = elements_at(table.rows(with_items=False), rising)
    else:
        rows = table.rows_at(rising)
    reached, fields = -1, list[Field]()
    for position in positions:
        if position > reached:
            row, reached = next(rows, None), position
            if row is None:
                table.check_unchanged()
                raise IndexError("the table has no such row")
            if isinstance(table, ImageFolder):
                fields = [Field("", row.cells[0], table.path_of(position))]
            else:
                fields = fields_of(row.item)
        yield position, fields


def check_unchanged(table: Table) -> None:
    """An edit may move a file's rows. A folder's images are found by their paths."""
    if not isinstance(table, ImageFolder):
        table.check_unchanged()


class _Cache:
    """When it is full, it drops what has gone unused for longest."""

    def __init__(self, most_bytes: int) -> None:
        self._room, self._lock = most_bytes, threading.Lock()
        self._entries = OrderedDict[int, tuple[Any, int]]()

    def get(self, key: int) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: int, value: Any, size: int) -> None:
        with self._lock:
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = value, size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
