"""JSON Lines and JSON arrays. The columns are the objects' keys, in order of first appearance."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, BinaryIO

from pydantic_core import from_json

from aggregator._errors import InputError
from aggregator.tables.lines import read_lines
from aggregator.tables.names import fold, unused
from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Problem, Row, Source, Table
from aggregator.tables.values import as_json

MAX_KEYS = 2_000
_UNREAD = object()


class JsonLinesTable(Table):
    """A line that is no object goes in a column `value`; one that is no JSON, in `unread_line`."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        self._check_form()
        self._survey()
        self.columns = list(self._keys)
        taken = set(map(fold, self.columns))
        if self._has_bare:
            self.columns.append(unused("value", taken))
        if not self.columns:
            raise InputError(
                f"{source.name} has no line of JSON with anything in it. JSON Lines has one value "
                "on each line; for another format, use --input-format"
            )
        only = 0 if len(self.columns) == 1 else None
        if self._has_unread:
            self.columns.append(unused("unread_line", taken))
        self._choose_columns(only)

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        keys = self._keys
        padding = [None] * (len(self.columns) - len(keys))
        for line, value in self._values():
            if isinstance(value, dict):
                yield self._row([*map(value.get, keys), *padding])
                continue
            cells: list[Any] = [None] * len(self.columns)
            if value is _UNREAD:
                cells[-1] = line.rstrip("\r\n")
                yield Row(cells, None, Problem.NOT_JSON)
            else:
                cells[len(keys)] = value
                if len(keys) in self._fields.values():
                    yield self._row(cells)
                else:
                    yield Row(cells, None, Problem.NOT_AN_OBJECT)

    def _check_form(self) -> None:
        """An array of records would be read as one item, or as many broken lines."""
        with closing(self._values()) as values:
            line, value = next(values, ("", None))
            is_spread = value is _UNREAD and re.fullmatch(r"\s*\[\s*(\{.*)?\s*", line)
            is_records = isinstance(value, list) and value and isinstance(value[0], dict)
            if is_spread or (is_records and next(values, None) is None):
                raise InputError(
                    f"{self._source.name} is one JSON array, and not a value on each line. "
                    "Read it with --input-format json"
                )

    def _survey(self) -> None:
        keys: dict[str, Any] = {}
        self._has_bare = self._has_unread = False
        for _, value in self._values():
            if isinstance(value, dict):
                keys.update(value)
                if len(keys) > MAX_KEYS:
                    raise InputError(
                        f"The lines of {self._source.name} have over {MAX_KEYS:,} different keys. "
                        "Move those that vary into a nested object"
                    )
            elif value is _UNREAD:
                self._has_unread = True
            else:
                self._has_bare = True
        self._keys = list(keys)

    def _values(self) -> Generator[tuple[str, Any], None, None]:
        for line in read_lines(self._source, self._options.encoding):
            if not line.isspace():
                yield line, _parsed(line)


class JsonArrayTable(JsonLinesTable):
    """It is held in memory whole. Each element is read as a line of JSON Lines would be."""

    def _check_form(self) -> None:
        text = "".join(read_lines(self._source, self._options.encoding))
        self._elements = _parsed(text)
        if not isinstance(self._elements, list):
            raise InputError(
                f"{self._source.name} is not a valid JSON array, with an element for each item. "
                "If it has one value on each line, use --input-format jsonl"
            )

    def _values(self) -> Generator[tuple[str, Any], None, None]:
        return (("", element) for element in self._elements)


def _parsed(text: str) -> Any:
    try:
        # Unlike `json`, this has a fixed limit on depth, whatever the caller's stack.
        return from_json(text)
    except ValueError:
        return _UNREAD


def write_json_lines(file: BinaryIO, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in rows:
        file.write(as_json(dict(zip(names, row, strict=True))) + b"\n")
