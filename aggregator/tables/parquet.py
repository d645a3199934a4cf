"""Parquet, a batch of rows at a time."""

import datetime
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from sys import getsizeof
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from aggregator._errors import InputError
from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Row, Source, Table
from aggregator.tables.values import as_text

_BATCH_ROWS = 16_384
_BATCH_BYTES = 4 << 20
_CELL_BYTES = 50
_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
# Stand-ins for the type of an integer that a float can't hold, and of one that int64 can't.
_LONG, _TOO_LONG = object(), object()
_MIXTURES: dict[frozenset[object], Any] = {
    frozenset({_LONG}): pa.int64(),
    frozenset({int, _LONG}): pa.int64(),
    frozenset({int, float}): pa.float64(),
    frozenset({datetime.date, datetime.datetime}): pa.timestamp("us"),
}


class ParquetTable(Table):
    """Every row counts, even one of nulls."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        self.schema = next(self._read(lambda file: [file.schema_arrow]))
        self.columns = list(self.schema.names)
        self._choose_columns()

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        for columns in self._read(lambda file: map(_as_lists, _batches(file))):
            yield from map(self._row, zip(*columns, strict=True))

    def batches(self) -> Iterator[Any]:
        return self._read(_batches)

    def _read(self, parts_of: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        try:
            # Given a name, pyarrow would take one that looks like a URL for a URL.
            with self._source.path.open("rb") as file:
                yield from parts_of(pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False))
            return
        except PermissionError as error:
            raise self._source.unreadable(error) from None
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            pass  # The error may quote a cell, so ours must not chain to it.
        raise InputError(
            f"{self._source.name} is damaged, is not Parquet or holds a value that Python cannot, "
            "such as a date past 9999. Export it again, or name its format with --input-format"
        )


def _batches(file: Any) -> Iterator[Any]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        size = group.total_byte_size + _CELL_BYTES * group.num_rows * group.num_columns
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * group.num_rows // max(1, size)))
        yield from file.iter_batches(rows, row_groups=[index], use_threads=False)


def _as_lists(batch: Any) -> list[list[Any]]:
    columns = []
    for column in batch.columns:
        readable = _readable(column.type)
        cast = column if readable == column.type else column.cast(readable, safe=False)
        columns.append(cast.to_pylist())
    return columns


def _readable(kind: Any) -> Any:
    """Python's times stop at microseconds, so finer ones are read as text."""
    if getattr(kind, "unit", None) == "ns":
        return pa.duration("us") if pa.types.is_duration(kind) else pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_readable(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_readable(kind.key_type), _readable(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_readable(kind.value_type)))
    return kind


def write_parquet(
    file: BinaryIO,
    names: Sequence[str],
    rows: Iterable[Sequence[Any]],
    table: Table,
    added: Iterable[type],
) -> None:
    new = [pa.list_(pa.string()) if kind is list else _TYPES[kind] for kind in added]
    if isinstance(table, ParquetTable):
        fields = [*table.schema, *(pa.field("", kind) for kind in new)]
        batches = _copied(table, iter(rows), new)
    else:
        kinds = [*_column_types(table), *new]
        fields = [pa.field("", kind) for kind in kinds]
        batches = (_arrays(chunk, kinds) for chunk in _chunks(rows))
    schema = pa.schema([field.with_name(name) for field, name in zip(fields, names, strict=True)])
    with pq.ParquetWriter(file, schema) as writer:
        for arrays in batches:
            writer.write_batch(pa.record_batch(arrays, schema=schema))


def _copied(
    table: ParquetTable, rows: Iterator[Sequence[Any]], new: list[Any]
) -> Iterator[list[Any]]:
    """Take the input's own columns straight from its file, which keeps every type exactly."""
    width = len(table.columns)
    for batch in table.batches():
        added = [row[width:] for row in islice(rows, len(batch))]
        yield [*batch.columns, *_arrays(added, new)]
    if next(rows, None) is not None:
        raise ValueError("there must be one row for each of the table's")


def _column_types(table: Table) -> list[Any]:
    """Give a column the type that all its values share, or else text."""
    seen: list[set[object]] = [set() for _ in table.columns]
    for row in table.rows(with_items=False):
        for kinds, value in zip(seen, row.cells, strict=True):
            if type(value) is int and abs(value) > 2**53:
                kinds.add(_LONG if abs(value) < 2**63 else _TOO_LONG)
            elif value is not None:
                kinds.add(type(value))
    known = {frozenset[object]({kind}): arrow for kind, arrow in _TYPES.items()} | _MIXTURES
    return [known.get(frozenset(kinds), pa.string()) for kinds in seen]


def _chunks(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    chunk: list[Sequence[Any]] = []
    size = 0
    for row in rows:
        # Nested values are written as text, and as text they can be measured.
        cells = [as_text(value) if type(value) in (list, dict) else value for value in row]
        chunk.append(cells)
        size += sum(map(getsizeof, cells))
        if size >= _BATCH_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _arrays(rows: Sequence[Sequence[Any]], kinds: Sequence[Any]) -> list[Any]:
    arrays = []
    for values, kind in zip(zip(*rows, strict=True), kinds, strict=True):
        cells: Sequence[Any] = values
        if pa.types.is_string(kind):
            cells = [value if value is None else as_text(value) for value in values]
        elif pa.types.is_timestamp(kind):
            cells = [_as_moment(value) for value in values]
        elif pa.types.is_list(kind):
            cells = [json.loads(value) if isinstance(value, str) else value for value in values]
        arrays.append(pa.array(cells, kind))
    return arrays


def _as_moment(value: Any) -> Any:
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value
