"""Tell a cell that has several lines from rows that stray quotation marks have joined.

Both are valid CSV. But joined rows would be lost, and their other columns sent as part of an item.
"""

import re
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

_LINE_END = re.compile(r"\r\n?|\n")
_NUMBER = re.compile(r"[-+]?[\d.,:/-]*\d[\d.,:/TZ+-]*")
_ID = re.compile(r"[0-9]{1,18}")
_SPACED = "after a space"  # As the words after a comma in a sentence are.
_MOST_SAMPLED, _MOST_SUSPECTS = 1000, 2000
_FEWEST_LINES_OF_ONE_COLUMN, _LINES_PAST_CHANCE = 4, 4
_SHARE_OF_ROWS, _SHARE_BY_CHANCE = 0.75, 0.25


class _Suspect(NamedTuple):
    number: int
    place: int
    """The position of its cell that has several lines."""
    width: int
    lines: list[str]


class JoinedRows:
    """Give it every record, and then ask for the `first` that is probably several rows."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._shapes: defaultdict[int, set[str]] = defaultdict(set)
        self._suspects: list[_Suspect] = []
        self._n_simple = self._n_long = 0

    def add(self, number: int, cells: list[str]) -> None:
        text = self._delimiter.join(cells)
        if number <= _MOST_SAMPLED:
            for position, cell in enumerate(cells):
                self._shapes[position].add(_shape(cell))
        if "\n" not in text and "\r" not in text:
            self._n_simple += 1
            return
        self._n_long += 1
        lines = _LINE_END.split(text.strip("\r\n"))
        filled = [line for line in lines if line.strip()]
        n_wide = sum(line.count(self._delimiter) >= len(cells) - 1 for line in filled)
        if len(cells) == 1:  # Every line has the width of a row, but blank lines part paragraphs.
            is_suspect = len(lines) == len(filled) >= _FEWEST_LINES_OF_ONE_COLUMN
        else:
            is_suspect = n_wide > max(1, len(filled) / 2)
        if is_suspect and len(self._suspects) < _MOST_SUSPECTS:
            place = next(n for n, cell in enumerate(cells) if _LINE_END.search(cell))
            suspect = _Suspect(number, place, len(cells), filled[:50])
            if number <= _MOST_SAMPLED or len(cells) == 1 or self._are_rows(suspect):
                self._suspects.append(suspect)

    def first(self) -> int | None:
        """Return the record's number."""
        joined = [each for each in self._suspects if self._are_rows(each)]
        # Where many other cells have several lines, a few will look like rows by chance.
        is_common = len(joined) > _SHARE_BY_CHANCE * min(self._n_long, _MOST_SUSPECTS)
        for each in joined:
            if is_common or self._is_past_chance(each):
                return each.number
        return None

    def _is_past_chance(self, suspect: _Suspect) -> bool:
        if suspect.width != 2:
            return suspect.width > 2
        # Of two columns, only one can show that a line is a row, so it must show that clearly.
        ends = [
            line.split(self._delimiter)[0 if suspect.place else -1].strip()
            for line in suspect.lines
        ]
        steps = {
            int(b) - int(a) for a, b in pairwise(ends) if _ID.fullmatch(a) and _ID.fullmatch(b)
        }
        is_clear = steps in ({1}, {-1}) or {*map(_shape, ends)} == {"address"}
        return is_clear or len(suspect.lines) >= _LINES_PAST_CHANCE

    def _are_rows(self, suspect: _Suspect) -> bool:
        if suspect.width == 1:
            return self._n_long == len(self._suspects) < self._n_simple
        n_rows = sum(self._is_row(x, suspect.place, suspect.width) for x in suspect.lines)
        return n_rows >= _SHARE_OF_ROWS * len(suspect.lines)

    def _is_row(self, line: str, place: int, width: int) -> bool:
        """Any surplus delimiters are taken to belong to the cell at `place`."""
        cells = line.split(self._delimiter)
        if len(cells) <= place:
            return False
        is_short = len(cells) < width  # Some programs leave out the empty cells at the end.
        n_after = 0 if is_short else width - place - 1
        others = [*enumerate(cells[:place]), *enumerate(cells[len(cells) - n_after :], place + 1)]
        # A number or an address where the other rows have one is proof enough.
        if any(self._shapes[n] == {_shape(x)} <= {"number", "address"} for n, x in others):
            return True
        is_prose = _shape(cells[place]) == _SPACED and _SPACED not in self._shapes[place]
        return not (is_short or is_prose) and all(_shape(x) in self._shapes[n] for n, x in others)


def _shape(cell: str) -> str:
    if cell.startswith(" ") and cell.strip():
        return _SPACED
    text = cell.strip().strip('"')
    if not text:
        return "empty"
    if _NUMBER.fullmatch(text):
        return "number"
    if " " in text:
        return "words"
    return "address" if "@" in text else "word"
