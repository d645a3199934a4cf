"""A domain's items and labels, from a table, a folder of images, or a `.npy` or `.npz` file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from aggregator._errors import InputError
from aggregator.cli.output import printable
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.class_changes import Renames
from aggregator.tables import Problem, ReadOptions, Row, Table, open_table
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.names import NAMELESS, fold, matches


class DomainFiles(ExitStack):
    """Most tables are read a row at a time, and a `.npy` file is mapped, so either may be huge."""

    def __init__(
        self,
        text_column: str | None,
        label_column: str,
        reading: ReadOptions,
    ) -> None:
        super().__init__()
        self._text_column, self._label_column = text_column, label_column
        self._reading = replace(reading, columns=[] if text_column is None else [text_column])
        self._tables: dict[Path, Table] = {}

    def items(self, path: Path) -> Iterable[Any]:
        if _is_array(path):
            return _array(path, "items")
        rows = _checked_rows(self._table(path), path)
        if self._has_items(path):
            return ("" if row.item is None else row.item for row in rows)
        return self._numbers(rows, path)

    def labelled(
        self, path: Path, classes: Sequence[str], renames: Renames
    ) -> tuple[Iterable[Any], Iterable[Any]]:
        if _is_array(path):
            return self.items(path), _array(path, "labels")
        table, read = self._table(path), ClassReader(classes, renames).read
        is_folder = path.is_dir()
        place = 0 if is_folder else table.position_of(self._label_column)

        def labels() -> Iterator[str]:
            for number, row in enumerate(table.rows(with_items=False), 1):
                where = f"data row {number} of {path}"
                label, remedy = row.cells[place], "give it one, or remove the row"
                if is_folder:
                    label, remedy = Path(label).parent.name, "put it in its class's subfolder"
                if (k := read(label, where)) == GAP:
                    raise InputError(f"{where} has no label; {remedy}")
                yield classes[k]

        return self.items(path), labels()

    def check_same_columns(self, paths: Iterable[Path]) -> None:
        """Features are compared by position, so numeric tables must agree on the order."""
        tables = [path for path in paths if not _is_array(path) and not self._has_items(path)]
        headers = [[*map(fold, self._features(path).values())] for path in tables]
        for path, header in zip(tables, headers, strict=True):
            if header != headers[0]:
                raise InputError(
                    f"{path} and {tables[0]} have different columns; give both a first row with "
                    f"the same names in the same order, apart from {self._label_column!r}"
                )

    def _has_items(self, path: Path) -> bool:
        """Otherwise every column of the table is a number."""
        return self._text_column is not None or path.is_dir()

    def _table(self, path: Path) -> Table:
        if path not in self._tables:
            has_items = self._has_items(path)
            table = self.enter_context(open_table(path, self._reading, has_items=has_items))
            self._tables[path] = table
            if not has_items and any(map(self._is_index, table.columns)):
                table.notes.append("A column with no name is taken for an index, and left out.")
            for note in table.notes:
                typer.echo(printable(f"{path}: {note}"), err=True)
        return self._tables[path]

    def _is_index(self, name: str) -> bool:
        return self._reading.header_row != 0 and bool(NAMELESS.fullmatch(name))

    def _features(self, path: Path) -> dict[int, str]:
        columns = self._table(path).columns
        labels = matches(self._label_column, columns)
        return {
            place: name
            for place, name in enumerate(columns)
            if place not in labels and not self._is_index(name)
        }

    def _numbers(self, rows: Iterator[Row], path: Path) -> Iterator[list[float]]:
        places = list(self._features(path))
        for number, row in enumerate(rows, 1):
            numbers = [_number(row.cells[place]) for place in places]
            if not all(map(math.isfinite, numbers)):
                place = places[[*map(math.isfinite, numbers)].index(False)]
                raise InputError(
                    f"{path}, data row {number}, column {place + 1} is not a number, such as 1.5; "
                    "correct it, or name a column of text with --column"
                )
            yield numbers


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (OverflowError, TypeError, ValueError):
        return math.nan


def _checked_rows(table: Table, path: Path) -> Iterator[Row]:
    for number, row in enumerate(table.rows(), 1):
        if row.problem not in (None, Problem.EMPTY):
            raise InputError(f"{path}, data row {number}: {row.problem}")
        yield row


def _array(path: Path, key: str) -> Iterable[Any]:
    array: Iterable[Any] | None
    try:
        if path.suffix.lower() == ".npy":
            array = np.lib.format.open_memmap(path, mode="r") if key == "items" else None
        else:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                array = archive.get(key)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # Damage surfaces from zipfile, zlib or numpy, as many types.
        raise InputError(
            f"{path} is damaged or holds pickled objects; save numbers or text with NumPy"
        ) from None
    if array is None:
        raise InputError(
            f"{path} has no array named {key}; write it with np.savez(path, items=..., labels=...)"
        )
    return array
