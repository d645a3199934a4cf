"""Turn the columns that hold a table's items into features."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import InputError
from aggregator.encoders import Encoder
from aggregator.encoders.batches import in_batches, with_gaps
from aggregator.ensemble.answers import GAP, Bools, Floats
from aggregator.tables.answers.cells import as_number
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.answers.shapes import probability_columns
from aggregator.tables.names import listed, matches
from aggregator.tables.values import as_field, as_text

_ITEMS_AT_ONCE = 256
_ANY_NUMBER = re.compile(r"[(+\-\u2212]?\d[\d\s.,']*[)%-]?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_LARGEST = float(np.finfo(np.float32).max)


def check_feature_columns(
    columns: Columns, names: Sequence[str], table: TableAnswers, truths: Sequence[str]
) -> None:
    """True labels among the features would make every measure of accuracy worthless."""
    given = table.long[1:] if table.long else table.providers
    taken = {position for name in (*given, *truths) for position in matches(name, columns.names)}
    for name in given:
        if not matches(name, columns.names):
            taken.update(probability_columns(columns.names, name, given))
    for name in names:
        if columns.position_of(name) in taken:
            raise InputError(
                f"{columns.arguments.features} names the column {name!r}, which holds answers or "
                "true labels; name the items' own columns, such as their text"
            )


class ItemFeatures:
    """It takes each column's cells, one for each item. An item whose cells are all empty gets NaN.

    Columns of numbers are used as they are. Otherwise the encoder gets the one cell, or a dict.
    """

    def __init__(self, cells: Mapping[str, Sequence[Any]], encoder: Encoder) -> None:
        coded = {name: Coded.of(each) for name, each in cells.items()}
        self._coded = {n: x.where([v != [] for v in x.values]) for n, x in coded.items()}
        self._encoder = encoder
        numbers = [_numbers(name, coded) for name, coded in self._coded.items()]
        numeric = [each for each in numbers if each is not None]
        self._numbers = None
        if len(numeric) == len(numbers):
            self._numbers = np.column_stack([_filled(each) for each in numeric])
            is_filled = [~np.isnan(each) for each in numeric]
        else:
            is_filled = [each.codes != GAP for each in self._coded.values()]
        self._has_item: Bools = np.any(is_filled, axis=0)
        if not self._has_item.any():
            raise InputError(f"the columns of features are all empty: {listed(list(cells))}")

    def chunks(self) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """Yield every item's features in order, some at a time."""
        rows = np.flatnonzero(self._has_item)
        batches = in_batches(
            map(self._item, rows.tolist()), self._encoder, _ITEMS_AT_ONCE, "the table"
        )
        batch_rows = np.split(rows, range(_ITEMS_AT_ONCE, len(rows), _ITEMS_AT_ONCE))
        return with_gaps(zip(batch_rows, batches, strict=True), len(self._has_item))

    def array(self) -> NDArray[np.float32]:
        for rows, chunk in self.chunks():
            if not rows.start:  # Joining the chunks would take twice the memory.
                features = np.empty((len(self._has_item), chunk.shape[1]), np.float32)
            features[rows] = chunk
        return features

    def _item(self, row: int) -> Any:
        if self._numbers is not None:
            return self._numbers[row]
        fields = {name: as_field(coded.at(row)) for name, coded in self._coded.items()}
        if len(fields) > 1:
            return fields
        (cell,) = fields.values()
        return cell if isinstance(cell, list | dict) else as_text(cell)


def _numbers(name: str, coded: Coded) -> Floats | None:
    """Return None unless every cell is a number or a gap. In a CSV file, numbers are text."""
    texts = [value.strip() for value in coded.values if isinstance(value, str)]
    try:
        numbers = np.array([*map(as_number, coded.values), np.nan])[coded.codes]
    except (TypeError, ValueError, OverflowError):
        # Encoded as text, such a column would quietly lose the order of its numbers.
        if 2 * sum(bool(_ANY_NUMBER.fullmatch(text)) for text in texts) > len(coded.values):
            raise InputError(
                f"the column {name!r} holds mostly numbers, but some cells are written in another "
                "way; write each like -1234.5, with no unit or thousands separator, or empty it"
            ) from None
        return None
    with_comma = [text for text in texts if "," in text]
    if with_comma and all(map(_THOUSANDS.fullmatch, with_comma)):
        raise InputError(
            f"the commas in the column {name!r} may mark either thousands or decimals; "
            "write each number like -1234.5"
        )
    if (np.abs(numbers) >= _LARGEST).any():
        raise InputError(
            f"the column {name!r} holds infinity or too large a number; "
            "correct or empty those cells"
        )
    return numbers


def _filled(numbers: Floats) -> Floats:
    """Fill gaps with the column's mean, which pulls an item towards no neighbour in particular."""
    is_gap = np.isnan(numbers)
    return np.where(is_gap, 0 if is_gap.all() else numbers[~is_gap].mean(), numbers)
