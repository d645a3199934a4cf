"""Find the header of a CSV file or a sheet: the first row that holds the columns the user named.

Guessing from the rows' shapes instead would take a ragged file's first rows for a title.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from aggregator._errors import InputError
from aggregator.tables.names import distinct, fold, listed
from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Source
from aggregator.tables.values import as_text

SEARCHED_ROWS = 50
_MOST_TITLE_ROWS = 3
_FEWEST_ROWS_TO_JUDGE = 6
_PHRASE = re.compile(r"\?|\S+ \S+ \S")
_STARTS_AS_DATA = re.compile(r"\d(?!\d?[.)] \D)")  # A question may be numbered.
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']\s*:""")
# What only a survey tool's second row has, written as name=cell for each column.
_SURVEY_LABELS = re.compile(
    r"\b(v1|\w*id)=responseid\b|\b(startdate|recordeddate|durationinseconds)=\2\b"  # Qualtrics
    r"|\brespondent_?id= (collector_?id= |.* =\w)|^\w*= .*=openendedresponse\b"  # SurveyMonkey
)

Head = Sequence[Sequence[str]]


class Header(NamedTuple):
    """A row's number, from 1, and its cells under one reading of the file."""

    reading: str
    number: int
    names: Sequence[str]

    @property
    def filled(self) -> int:
        return len(named_positions(self.names))


def named_positions(names: Sequence[str]) -> list[int]:
    return [position for position, name in enumerate(names) if name.strip()]


def holds(names: Sequence[str], wanted: Sequence[str]) -> bool:
    return set(map(fold, wanted)) <= set(map(fold, [*names, *distinct(names)]))


def find_header(
    readings: Mapping[str, Head], options: ReadOptions, source: Source, place: str
) -> Header:
    """Choose a row and a reading. `readings` has the first rows under each possible delimiter."""
    rows = [
        Header(reading, number, names)
        for reading, head in readings.items()
        for number, names in enumerate(head, 1)
        if options.header_row in (None, number) and named_positions(names)
    ]
    rows.sort(key=lambda row: (row.number, -row.filled, -len(row.names)))
    if not rows:
        where = f"row {options.header_row}" if options.header_row else "its first rows"
        raise InputError(f"{place} is empty in {where}. Name the header's row with --header-row")
    found = [row for row in rows if holds(row.names, options.columns)]
    if not found:
        first = f"Row {rows[0].number} has {listed(distinct(rows[0].names))}"
        cure = "or use --header-row"
        if source.format_is_assumed:  # The first row may well be an item.
            first = "It was read as CSV"
            cure = "leave it out for plain lines, or name the format with --input-format"
        raise InputError(
            f"{place} has no header with {listed(options.columns)}. {first}. "
            f"Correct --column, {cure}"
        )
    header = next((row for row in found if _fits(row.names, source.hints)), found[0])
    if options.header_row is None:
        if options.columns:
            _check_named(header, found, readings[header.reading], place)
        elif header.filled == 1:
            _check_only_column(header, readings, place)
        _check_first_data(header, readings[header.reading], place)
    return header


class HeaderRows:
    """A header, with the rows that a survey tool puts below it. Joined files repeat them all."""

    def __init__(self, head: Head, number: int) -> None:
        """The header is row `number` of `head`. With 0, there is none."""
        self._above, self._n_left_out, rows = head[:number][:-1], 0, []
        if number:
            names, below = head[number - 1], list(filter(named_positions, head[number:]))
            rows = below[: count_survey_rows(names, below)]
            # A lone name may be an item too, and a column's name may be one of its answers.
            data = [row for row in below[len(rows) :] if _filled_cells(row) != _filled_cells(names)]
            recurs = any(_filled_cells(names).items() & _filled_cells(row).items() for row in data)
            is_wordy = re.search(r"[^\W\d]\w", " ".join(names))
            if len(named_positions(names)) > 1 and is_wordy and not recurs:
                rows.append(names)
        self._rows = [_filled_cells(row) for row in rows]
        self._starts = {_bare(row[0]) for row in rows}

    def data(self, rows: Iterable[list[Any]]) -> Iterator[list[Any]]:
        """Yield the rows that are not header rows. After that, `notes` tells of the others."""
        self._n_left_out = 0
        for row in rows:
            if _bare(row[0]) in self._starts and _filled_cells(row) in self._rows:
                self._n_left_out += 1
            else:
                yield row

    def notes(self) -> Iterator[str]:
        if any(map(named_positions, self._above)):
            yield f"The header is row {len(self._above) + 1}; what is above it was left out."
        if count := self._n_left_out:
            yield (
                f"Left out {count:,} more header row{'s' * (count > 1)}, as a survey tool writes "
                "them or joined files repeat them."
            )


def count_survey_rows(names: Sequence[str], below: Head) -> int:
    for count, row in enumerate(below[:2], 1):
        if all(_IMPORT_ID.match(row[position]) for position in named_positions(row)):
            return count
    if not below:
        return 0
    pairs = (fold(f"{name}={cell}") for name, cell in zip(names, below[0], strict=False))
    return int(bool(_SURVEY_LABELS.search(" ".join(re.sub(r"[^\w=]", "", x) for x in pairs))))


def _bare(cell: Any) -> str:
    """A joined file's byte-order mark keeps the quotation marks in its first name."""
    return (cell if type(cell) is str else as_text(cell)).strip('\ufeff" ')


def _filled_cells(row: Sequence[Any]) -> dict[int, str]:
    return {position: text for position, text in enumerate(map(_bare, row)) if text}


def _fits(names: Sequence[str], hints: Sequence[str]) -> bool:
    patterns = (re.compile(f"{re.escape(fold(hint))}($|[_.:])") for hint in hints)
    return all(any(pattern.match(fold(name)) for name in names) for pattern in patterns)


def _check_named(header: Header, found: Sequence[Header], head: Head, place: str) -> None:
    """Refuse a title or a row of data that only happens to hold the column's name."""
    wider = next((row for row in found if row.filled > 1), None)
    if header.filled == 1 and wider:
        raise InputError(
            f"The header of {place} could be row {header.number} or row {wider.number}. "
            "Say which with --header-row"
        )
    above = [row for row in head[: header.number - 1] if named_positions(row)]
    if not above or not named_positions(head[header.number - 2]):
        return
    most_filled = max(1, header.filled // 2)
    if (header.filled == 1 and len(above) > _MOST_TITLE_ROWS) or any(
        len(row) >= len(header.names) and len(named_positions(row)) > most_filled for row in above
    ):
        raise InputError(
            f"Row {header.number} of {place} has the column's name, but the rows above it look "
            f"like data. Correct --column or, if that is the header, add --header-row "
            f"{header.number}"
        )


def _check_only_column(header: Header, readings: Mapping[str, Head], place: str) -> None:
    """Refuse a lone cell that may be a title, not the name of the only column."""
    for head in readings.values():
        below = [len(named_positions(row)) for row in head[header.number :]]
        filled = [count for count in below if count]
        if filled and (not below[0] or 2 * sum(count > 1 for count in filled) > len(filled)):
            raise InputError(
                f"Row {header.number} of {place} could be a title or the name of its only column. "
                "Name the column to classify with --column, or the header with --header-row"
            )


def _check_first_data(header: Header, head: Head, place: str) -> None:
    """Refuse a second header that bears no tool's mark, and is unlike the rows below it."""
    below = list(filter(named_positions, head[header.number :]))
    if len(below) < _FEWEST_ROWS_TO_JUDGE or count_survey_rows(header.names, below):
        return
    n_questions, n_new_labels, lacks_a_number = 0, 0, False
    for cell, *others in zip_longest(*below, fillvalue=""):
        if not any(others):
            continue
        if cell in others or _STARTS_AS_DATA.match(cell):
            return
        n_questions += bool(_PHRASE.search(cell)) and not any(map(_PHRASE.search, others))
        n_new_labels += bool(cell) and 2 * len(set(others)) < len(others)
        lacks_a_number |= all(map(str.isdecimal, others))
    if n_questions > 1 or (n_new_labels > 1 and lacks_a_number):
        raise InputError(
            f"The row below the header of {place} looks like a second header row, as a survey "
            f"tool writes. Delete that row or, if it is data, add --header-row {header.number}"
        )
