"""Read the answers in one column, or in one provider's columns of probabilities."""

import ast
import json
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, SUM_TOLERANCE, Floats, probability_problem
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.class_reader import NO_CLASS, is_missing
from aggregator.tables.names import fold
from aggregator.tables.values import is_empty, plain

# A comma is read as a decimal comma, since no probability reaches a thousand.
_IN_A_SHEET = re.compile(r"(?P<number>-?\d+([.,]\d+)?([eE]-\d+)?)\s*(?P<percent>%)?")


@dataclass(frozen=True)
class ColumnAnswers:
    """Answers that have yet to be matched to classes. A row has a label, shares or neither."""

    name: str
    labels: Coded
    keys: list[Any] = field(default_factory=list)
    """The classes that the probabilities are for."""
    shares: Floats | None = None
    """(rows, keys): each row sums to 1, or is all zeros."""


def read_column(columns: Columns, position: int, classes: Sequence[str] | None) -> ColumnAnswers:
    """A cell holds a label, a mapping of probabilities, or a list of them in class order."""
    name, coded = columns.names[position], Coded.of(columns.cells_at(position))
    parsed = Coded([_parsed(value) for value in coded.values], coded.codes)
    is_label = [not isinstance(value, Mapping | list) for value in parsed.values]
    if all(is_label):
        return ColumnAnswers(name, parsed)
    vectors = parsed.where([not each for each in is_label])

    def place(code: int) -> str:
        return f"the answer in {columns.cell(name, vectors.first_row(code))}"

    keys: dict[Any, int] = {}
    for code, value in enumerate(vectors.values):
        if isinstance(value, list):
            if classes is None or len(value) != len(classes):
                raise InputError(
                    f"{place(code)} is a list of length {len(value)}; give one label, or one "
                    f"probability for each class and give {columns.arguments.classes} "
                    "in the same order"
                )
            value = vectors.values[code] = dict(zip(classes, value, strict=True))
        for key in value:
            keys.setdefault(key, len(keys))
    if len(keys) > max(1000, len(classes or ())):
        raise InputError(f"the mappings in column {name!r} have too many keys to be classes")
    shares = np.full((len(vectors.values) + 1, len(keys)), np.nan)
    for code, value in enumerate(vectors.values):
        try:
            shares[code, [keys[key] for key in value]] = [*map(as_number, value.values())]
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"{place(code)} holds something other than a number; "
                "give each class's probability, or just the label"
            ) from None
    shares = _checked(shares[vectors.codes], columns, name)
    return ColumnAnswers(name, parsed.where(is_label), [*map(plain, keys)], shares)


def read_probabilities(columns: Columns, provider: str, found: Mapping[int, str]) -> ColumnAnswers:
    """`found` gives the class of each column, by the column's position."""
    shares = np.column_stack([read_numbers(columns, position) for position in found])
    no_labels = Coded([], np.full(columns.n_rows, GAP))
    return ColumnAnswers(
        provider, no_labels, [*found.values()], _checked(shares, columns, provider)
    )


def read_numbers(columns: Columns, position: int) -> Floats:
    cells = columns.cells_at(position)
    with suppress(TypeError, ValueError, OverflowError):
        if (numbers := np.array(cells, np.float64)).ndim == 1:
            return numbers
    numbers = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            numbers[row] = as_number(cell)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"{columns.cell(columns.names[position], row)} is not a number; "
                "give a probability from 0 to 1. If this column is for no class, give "
                f"{columns.arguments.classes}, or if it holds the labels, give its whole name in "
                f"{columns.arguments.providers}"
            ) from None
    return numbers


def as_number(cell: Any) -> float:
    """Read a number as a sheet may have written it. A gap is NaN."""
    if isinstance(cell, str):
        if written := _IN_A_SHEET.fullmatch(cell.strip()):
            number = float(written["number"].replace(",", "."))
            return number / 100 if written["percent"] else number
        if is_missing(cell) or fold(cell) == NO_CLASS:
            return np.nan
    return np.nan if is_empty(cell) else float(cell)


def _parsed(cell: Any) -> Any:
    """A file holds a mapping or a list as JSON, or as Python prints it."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(found := parse(cell.strip()), dict | list):
                    cell = found
                    break
    match cell:
        case {"choices": list(choices)}:  # As Label Studio writes a label.
            cell = choices
    if not isinstance(cell, list | tuple | Set):
        return cell
    cell = list(cell)
    # Arrow gives a map as a list of pairs.
    if all(isinstance(each, tuple) and len(each) == 2 for each in cell):
        with suppress(TypeError):
            return dict(cell)
    return plain(cell[0]) if len(cell) == 1 and isinstance(cell[0], str | int) else cell


def _checked(shares: Floats, columns: Columns, name: str) -> Floats:
    """A row with no number is a gap. In any other, a class that was left out has no share."""
    is_gap = np.isnan(shares).all(axis=1)
    shares[np.isnan(shares)] = 0
    with np.errstate(invalid="ignore", over="ignore"):
        totals = shares.sum(axis=1)
    is_valid = (np.abs(totals - 1) <= SUM_TOLERANCE) & (shares >= 0).all(axis=1)
    if (is_wrong := ~is_valid & ~is_gap).any():
        row = int(is_wrong.argmax())
        raise InputError(
            f"the answer from {name!r} in {columns.place(row)} "
            f"{probability_problem(shares[row]) or 'does not sum to 1'}; give a probability from "
            "0 to 1 for every class, or leave them all empty for no answer"
        )
    shares /= np.where(is_gap, 1, totals)[:, None]
    return shares
