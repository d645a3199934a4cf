"""Tell a cell that has several lines from rows that stray quotation marks have joined.

Both are valid CSV. But joined rows would be lost, and their other columns sent as part of an item.
"""

import re
from collections import Counter, defaultdict

_LINE_END = re.compile(r"\r\n?|\n")
_NUMBER = re.compile(r"[-+]?[\d.,:/-]*\d[\d.,:/TZ+-]*")
_MOST_SAMPLED, _MOST_SUSPECTS = 1000, 1000
_FEWEST_LINES_OF_ONE_COLUMN = 4


class JoinedRows:
    """Give it every record, and then ask for the `first` that is probably several rows."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._shapes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._suspects: list[tuple[int, int, int, list[str]]] = []
        self._n_simple = self._n_long = 0

    def add(self, number: int, cells: list[str]) -> None:
        text = self._delimiter.join(cells)
        if "\n" not in text and "\r" not in text:
            self._n_simple += 1
            if self._n_simple <= _MOST_SAMPLED:
                for position, cell in enumerate(cells):
                    self._shapes[position][_shape(cell)] += 1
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
            self._suspects.append((number, place, len(cells), filled[:50]))

    def first(self) -> int | None:
        """Return the record's number."""
        for number, place, width, lines in self._suspects:
            if width == 1:
                # In a file of long texts, many cells have several lines, and most have only a few.
                if self._n_long == len(self._suspects) < self._n_simple:
                    return number
            elif 2 * sum(self._is_row(x, place, width) for x in lines) > max(len(lines), 2):
                return number
        return None

    def _is_row(self, line: str, place: int, width: int) -> bool:
        """Any surplus delimiters are taken to belong to the cell at `place`."""
        cells = line.split(self._delimiter)
        if len(cells) < width:
            return False
        n_after = width - place - 1
        others = [*enumerate(cells[:place]), *enumerate(cells[len(cells) - n_after :], place + 1)]
        return all(not self._shapes[n] or _shape(x) in self._shapes[n] for n, x in others) or any(
            self._shapes[n].keys() == {_shape(x)} <= {"number", "address"} for n, x in others
        )


def _shape(cell: str) -> str:
    if cell.startswith(" ") and cell.strip():
        return "after a space"  # As the words after a comma in a sentence are.
    text = cell.strip().strip('"')
    if not text:
        return "empty"
    if _NUMBER.fullmatch(text):
        return "number"
    if " " in text:
        return "words"
    return "address" if "@" in text else "word"
