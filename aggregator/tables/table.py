"""What every format gives: named columns, and rows that each hold an item or a reason."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from aggregator._errors import InputError
from aggregator._items import IMAGE_FORMATS, MAX_BYTES, MAX_CHARACTERS
from aggregator.tables.names import distinct, find_column, listed
from aggregator.tables.options import ReadOptions, WriteOptions
from aggregator.tables.values import as_field, as_text, is_empty

T = TypeVar("T")


class Problem(StrEnum):
    """Why a row has no item. Each value is shown to the user."""

    EMPTY = "the cell is empty"
    TOO_LONG = f"the item has over {MAX_CHARACTERS:,} characters; shorten it"
    TOO_WIDE = "the row has more cells than the header; put quotes around text that has a delimiter"
    NOT_JSON = (
        "the line is not valid JSON, is nested too deeply, or holds half of a character, "
        "such as a cut emoji"
    )
    NOT_AN_OBJECT = "the line is not a JSON object"
    UNREADABLE = "the file cannot be read; check that it is there, and that you may open it"
    TOO_LARGE = f"the image is over {MAX_BYTES >> 20} MiB; make it smaller"
    TOO_MANY_PIXELS = "the image has too many pixels; make it smaller"
    DAMAGED = f"the file is damaged, or is none of {', '.join(IMAGE_FORMATS)}"


class Row(NamedTuple):
    """A row's own values, and either its item or why it has none."""

    cells: Sequence[Any]
    item: Any
    problem: Problem | None

    def check_cells(self, place: str) -> None:
        """Refuse a row that could not be divided into its columns, since a label may be lost."""
        if self.problem in (Problem.TOO_WIDE, Problem.NOT_JSON, Problem.NOT_AN_OBJECT):
            raise InputError(f"in {place}, {self.problem}")

    def __repr__(self) -> str:
        return f"Row(problem={self.problem!r})"


@dataclass(frozen=True)
class Source:
    """Where to read, and what to call it in a message."""

    path: Path
    name: str
    format_is_assumed: bool = False
    has_items: bool = True
    hints: Sequence[str] = ()
    """What some columns' names probably are, or start with. They help to find the header."""

    def unreadable(self, error: OSError) -> InputError:
        return InputError(f"Cannot read {self.name}: {error.strerror}")


class Table(ABC):
    """An open file of items.

    `columns` are the names as written, so they may be blank or repeated. `notes` tell the user
    what was left out, such as a title or stray files.
    """

    columns: list[str]
    style = WriteOptions()
    """How to write a file that is like this one."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.notes: list[str] = []
        self._source = source
        self._options = options
        self._stamp_when_opened = self._stamp()
        self._fields: dict[str, int] = {}

    @abstractmethod
    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        """Stream the rows, the same each time. Without items, `item` and `problem` may be None."""

    @property
    def item_positions(self) -> list[int]:
        """The columns that tell the items apart."""
        return list(self._fields.values()) or [0]

    def position_of(self, column: str) -> int:
        return find_column(column, self.columns, self._source.name)

    def rows_at(self, positions: Iterable[int]) -> Iterator[Row]:
        """Yield the rows at these rising positions, if there are such, and read no further."""
        return elements_at(self.rows(), positions)

    def sound_cells(self) -> Iterator[Sequence[Any]]:
        """Stream the rows' cells, and refuse a row that could not be divided into its columns."""
        for number, row in enumerate(self.rows(with_items=False), 1):
            if row.problem:
                row.check_cells(f"data row {number}")
            yield row.cells

    def digest(self) -> bytes | None:
        """Tables with the same digest have the same items. Only a file has one."""
        if not self._source.path.is_file():
            return None
        try:
            with self._source.path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise self._source.unreadable(error) from None
        self.check_unchanged()
        # Another release may divide the same file into other rows.
        reading = version("smee-aggregator"), vars(self._options), self._fields
        return content + json.dumps(reading).encode()

    def cells_of_rows(self, positions: Sequence[int]) -> list[Sequence[Any]]:
        """Return the cells of the rows at these positions, in that order."""
        wanted = set(positions)
        found = {n: row.cells for n, row in enumerate(self.rows(with_items=False)) if n in wanted}
        self.check_unchanged()
        return [found[position] for position in positions]

    def check_unchanged(self) -> None:
        """Raise `InputError` if the file has been edited or replaced since it was opened."""
        if self._stamp() != self._stamp_when_opened:
            raise InputError(
                f"{self._source.name} changed while it was being read. "
                "Finish editing it, then run the command again"
            )

    def _stamp(self) -> object:
        try:
            status = self._source.path.stat()
        except OSError as error:
            raise self._source.unreadable(error) from None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _choose_columns(self, only: int | None = None) -> None:
        """Settle what makes the item. `only` is the position to use if the user named none."""
        if self._options.columns:
            self._fields = {name: self.position_of(name) for name in self._options.columns}
        elif only is not None or len(self.columns) == 1 or not self._source.has_items:
            self._fields = {"": only or 0}
        else:
            raise InputError(
                f"Say which column of {self._source.name} to classify, with --column. "
                f"Its columns are {listed(distinct(self.columns))}"
            )

    def _row(self, cells: Sequence[Any]) -> Row:
        if len(self._fields) > 1:
            fields = {name: as_field(cells[position]) for name, position in self._fields.items()}
            if all(map(is_empty, fields.values())):
                return Row(cells, None, Problem.EMPTY)
            return Row(cells, fields, None)
        (position,) = self._fields.values()
        value = cells[position]
        if is_empty(value):
            return Row(cells, None, Problem.EMPTY)
        if isinstance(value, str):
            if len(value) > MAX_CHARACTERS:
                return Row(cells, None, Problem.TOO_LONG)
            return Row(cells, value, None)
        item = as_field(value) if isinstance(value, bytes | list | dict) else as_text(value)
        return Row(cells, item, None)


def elements_at(elements: Iterator[T], positions: Iterable[int]) -> Iterator[T]:
    reached = 0
    for position in positions:
        yield from islice(elements, position - reached, position - reached + 1)
        reached = position + 1
