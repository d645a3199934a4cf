"""Read the answers in one column, or in one provider's columns of probabilities."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Floats
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.class_reader import NO_CLASS, TICKS, ClassReader, is_missing, spelling_key
from aggregator.tables.printed import parsed
from aggregator.tables.values import is_empty, plain

# A comma is read as a decimal comma, since no probability reaches a thousand.
_IN_A_SHEET = re.compile(r"(?P<number>-?\d+([.,]\d+)?([eE]-\d+)?)\s*(?P<percent>%)?")
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, NO_CLASS: np.nan}
_NOT_A_NUMBER = (TypeError, ValueError, OverflowError)


@dataclass(frozen=True)
class ColumnAnswers:
    """Answers that have yet to be matched to classes. A row has a label, shares or neither."""

    name: str
    labels: Coded
    """A list of labels is a tuple."""
    keys: list[Any] = field(default_factory=list)
    """The classes that the probabilities are for. None stands for the positive one of two."""
    shares: Floats | None = None
    """(rows, keys), with NaN where there is no number."""


@dataclass(frozen=True)
class Given:
    """What the user said of the answers."""

    reader: ClassReader
    """It has no classes if the user gave none."""
    is_multi_label: bool = False
    positive: str | None = None
    is_for_learning: bool = True
    """False for new rows, which are only decided. Nothing is assumed about those."""


def read_column(columns: Columns, name: str, given: Given) -> ColumnAnswers:
    """A cell holds a label, a list of labels, a probability, or one for each class."""
    coded, reader = columns.coded(name), given.reader
    coded = coded.where([not reader.is_stated_gap(value) for value in coded.values])
    if (scores := _scores(coded, given)) is not None:
        no_labels = Coded([], np.full(columns.n_rows, GAP))
        return ColumnAnswers(name, no_labels, [given.positive], scores[:, None])
    forms = Coded([x if x in reader.classes else parsed(x) for x in coded.values], coded.codes)
    is_vector = [_is_vector(form, given) for form in forms.values]
    labels = forms.where([not each for each in is_vector])
    values = [tuple(x) if isinstance(x, list) else x for x in labels.values]
    labels = Coded(values, labels.codes).merged([*map(repr, values)])
    if not any(is_vector):
        return ColumnAnswers(name, labels)
    return ColumnAnswers(name, labels, *_shares(forms.where(is_vector), columns, name, reader))


def read_probabilities(
    columns: Columns, provider: str, found: Mapping[int, str], reader: ClassReader
) -> ColumnAnswers:
    """`found` gives the class of each column, by the column's position."""
    shares = np.column_stack([read_numbers(columns, position, reader) for position in found])
    no_labels = Coded([], np.full(columns.n_rows, GAP))
    return ColumnAnswers(provider, no_labels, [*found.values()], shares)


def read_numbers(columns: Columns, position: int, reader: ClassReader) -> Floats:
    cells: Sequence[Any] = columns.cells_at(position)
    if reader.missing:
        cells = [None if reader.is_stated_gap(cell) else cell for cell in cells]
    with suppress(*_NOT_A_NUMBER):
        if (numbers := np.array(cells, np.float64)).ndim == 1:
            return numbers
    numbers, arguments = np.empty(len(cells)), columns.arguments
    for row, cell in enumerate(cells):
        try:
            numbers[row] = as_number(cell)
        except _NOT_A_NUMBER:
            raise InputError(
                f"{columns.cell(columns.names[position], row)} is not a number; give a "
                f"probability from 0 to 1. If this column is for no class, give {arguments.classes}"
                f", or if it holds the labels, give its whole name in {arguments.providers}"
            ) from None
    return numbers


def as_number(cell: Any) -> float:
    """Read a number as a sheet may have written it. A gap is NaN."""
    if isinstance(cell, str):
        if written := _IN_A_SHEET.fullmatch(cell.strip()):
            number = float(written["number"].replace(",", "."))
            return number / 100 if written["percent"] else number
        return np.nan if is_missing(cell) or is_empty(cell) else _word_or_number(cell)
    return np.nan if is_empty(cell) else float(cell)


def _word_or_number(text: str) -> float:
    key = spelling_key(text)
    return _WORDS[key] if key in _WORDS else float(text)


def _scores(coded: Coded, given: Given) -> Floats | None:
    """Return each row's number, if the column holds the probability of one class of two."""
    try:
        numbers = np.array([*map(as_number, coded.values), np.nan])
    except _NOT_A_NUMBER:
        return None
    is_code = np.isin(numbers, (-1, -9, -99, -999, 99, 999))  # It is refused later, by its row.
    if given.is_multi_label or (((numbers < 0) | (numbers > 1)) & ~is_code).any():
        return None
    # Judges often give 0.5 for a tie, so that alone doesn't make a column one of probabilities.
    usual = () if given.positive else (0, 1) if given.reader.classes else (0, 0.5, 1)
    pairs = [(cell, x) for cell, x in zip(coded.values, numbers, strict=False) if 0 <= x <= 1]
    if any(x not in usual and given.reader.find(cell) is None for cell, x in pairs):
        return numbers[coded.codes]
    if pairs and TICKS.get(spelling_key(given.positive or "")) is False:
        raise InputError(
            "a column holds only 0 and 1, which may be labels or probabilities of the class 0; "
            "end the name of each column of probabilities with its class, as in a_0"
        )
    return None


def _is_vector(form: Any, given: Given) -> bool:
    """Say whether this gives a number to each class, and is no list of labels or judge's reply."""
    if isinstance(form, dict):
        return not given.reader.classes or any(given.reader.find(x) is not None for x in form)
    if not isinstance(form, list) or len(form) < 2:
        return False
    is_shares = all(isinstance(x, int | float) and 0 <= x <= 1 for x in form)
    return is_shares and not (given.is_multi_label and set(form) <= {0, 1})


def _shares(
    vectors: Coded, columns: Columns, name: str, reader: ClassReader
) -> tuple[list[Any], Floats]:
    def place(code: int) -> str:
        return f"the answer in {columns.cell(name, vectors.first_row(code))}"

    keys: dict[Any, int] = {}
    classes, arguments = reader.classes, columns.arguments
    for code, value in enumerate(vectors.values):
        if isinstance(value, list):
            if len(value) != len(classes):
                raise InputError(
                    f"{place(code)} is a list of {len(value)} numbers; if there is one for each "
                    f"class, give {arguments.classes} in the same order. If several classes may "
                    f"hold, give {arguments.multi_label}"
                )
            value = vectors.values[code] = dict(zip(classes, value, strict=True))
        for key in value:
            keys.setdefault(key, len(keys))
    if len(keys) > max(1000, len(classes)):
        raise InputError(f"the mappings in column {name!r} have too many keys to be classes")
    # A class that a mapping leaves out has no share. The last row is for the gaps.
    shares = np.zeros((len(vectors.values) + 1, len(keys)))
    shares[GAP] = np.nan
    for code, value in enumerate(vectors.values):
        try:
            shares[code, [keys[key] for key in value]] = [*map(as_number, value.values())]
        except _NOT_A_NUMBER:
            raise InputError(
                f"{place(code)} holds something other than a number; give each class's "
                f"probability, or just the label. For a judge's grades, give {arguments.classes}"
            ) from None
    return [plain("None" if key is None else key) for key in keys], shares[vectors.codes]
