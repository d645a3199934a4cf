"""A domain's items and labels, from a `.csv`, `.npy` or `.npz` file."""

import csv
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest


@dataclass(frozen=True)
class DomainFiles:
    """A CSV file is read a row at a time, and a `.npy` file is mapped, so either may be huge."""

    text_column: str | None
    label_column: str

    def items(self, path: Path) -> Iterable[Any]:
        if not _is_csv(path):
            return _array(path, "items")
        if self.text_column is not None:
            return _column(path, self.text_column, "--column")
        return self._numbers(path)

    def labelled(self, path: Path) -> tuple[Iterable[Any], Iterable[Any]]:
        if _is_csv(path):
            labels = _column(path, self.label_column, "--label-column")
            return self.items(path), map(str.strip, labels)
        return self.items(path), _array(path, "labels")

    def check_same_columns(self, paths: Iterable[Path]) -> None:
        """Features are compared by position, so numeric tables must agree on the order."""
        tables = [path for path in paths if _is_csv(path) and self.text_column is None]
        headers = [[n for n in _header(path) if n != self.label_column] for path in tables]
        for path, header in zip(tables, headers, strict=True):
            if header != headers[0]:
                raise InputError(
                    f"{path} and {tables[0]} have different columns; give both a first row with "
                    f"the same names in the same order, apart from {self.label_column!r}"
                )

    def _numbers(self, path: Path) -> Iterator[list[float]]:
        header = _header(path)
        columns = [at for at, name in enumerate(header) if name != self.label_column]
        for line, row in _body(path):
            numbers = [_number(row[at]) for at in columns]
            if not all(map(math.isfinite, numbers)):
                at = columns[[*map(math.isfinite, numbers)].index(False)]
                raise InputError(
                    f"{path}, line {line}, column {at + 1} is not a number; correct it, "
                    "or name a column of text with --column and give an --encoder"
                )
            yield numbers


def _is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".npy", ".npz"):
        raise InputError(f"{path} must be a .csv, .npy or .npz file")
    return path.suffix.lower() == ".csv"


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            yield from ((reader.line_num, row) for row in reader if row)
        return
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    except (UnicodeDecodeError, csv.Error):
        problem = f"{path} is not CSV in UTF-8, or has a cell over 128 KiB; save it again"
    # Raised outside the handlers: a decoding error holds the file's text.
    raise InputError(problem)


def _header(path: Path) -> list[str]:
    for _, row in _rows(path):
        return [name.strip() for name in row]
    raise InputError(f"{path} is empty; give it a row of column names, and a row for each item")


def _body(path: Path) -> Iterator[tuple[int, list[str]]]:
    width, rows = len(_header(path)), _rows(path)
    next(rows)
    for line, row in rows:
        if len(row) != width:
            raise InputError(f"{path}, line {line} has {len(row)} cells; give it {width}")
        yield line, row


def _column(path: Path, name: str, option: str) -> Iterator[str]:
    header = _header(path)
    if name not in header:
        raise InputError(
            f"{path} has no column {name!r}; name one with {option} ({suggest(name, header)})"
        )
    at = header.index(name)
    return (row[at] for _, row in _body(path))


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
