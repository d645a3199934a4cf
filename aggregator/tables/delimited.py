"""CSV and TSV. Every cell is text, as written."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO

from aggregator._errors import ConfigError, InputError
from aggregator.tables.header import SEARCHED_ROWS, HeaderRows, find_header, named_positions
from aggregator.tables.joined_rows import JoinedRows
from aggregator.tables.lines import encoding_like, read_lines
from aggregator.tables.names import fold, unused
from aggregator.tables.options import USUAL_DELIMITERS, ReadOptions, WriteOptions, parse_delimiter
from aggregator.tables.table import Problem, Row, Source, Table, elements_at
from aggregator.tables.values import as_text

_DELIMITERS = ",;\t|"
# Decoded text has no lone surrogate, so this keeps the commas of a one-column file in its cells.
_NO_DELIMITER = "\ud800"
_HEAD_CHARACTERS = 1 << 20

_FORMULA = re.compile(r"[\t\r]|[\s\0\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r" *[+-][.,]?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?%? *")


class DelimitedTable(Table):
    """Opening reads the file through, so that bad quoting or encoding is found before any call."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        # The limit is the process's, and passing it would end the file, not just the row.
        csv.field_size_limit(2**31 - 1)
        self._delimiter = USUAL_DELIMITERS[options.input_format or "csv"]
        if options.delimiter is not None:
            self._delimiter = parse_delimiter(options.delimiter, "--delimiter")
        self._spaced = False
        self._lines_above = self._n_lines = 0
        self._header_rows = HeaderRows([], 0)
        head = self._head()
        if not "".join(head).strip():
            raise InputError(f"{source.name} is empty")
        if options.header_row == 0:
            names = [""] * len(next(self._records(), []))
        else:
            names = self._read_header(head)
        self._measure(names)
        self.notes += self._header_rows.notes()
        delimiter = None if self._delimiter == _NO_DELIMITER else self._delimiter
        self.style = WriteOptions(options.input_format, delimiter, encoding_like(source))
        named = named_positions(names)
        self._choose_columns(named[0] if len(named) == 1 else None)

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        return self._rows_of(self._records(), with_items)

    def rows_at(self, positions: Iterable[int]) -> Iterator[Row]:
        if not self._has_line_per_row:
            return self._rows_of(elements_at(self._records(), positions), True)
        # Passing over lines is several times quicker than parsing them.
        lines = read_lines(self._source, self._options.encoding)
        body = islice(lines, self._lines_above + (self._options.header_row != 0), None)
        wanted = self._reader(elements_at(body, positions), self._delimiter, spaced=self._spaced)
        return self._rows_of(wanted, True)

    def sound_cells(self) -> Iterator[Sequence[Any]]:
        return self._records() if self._is_even else super().sound_cells()

    def _rows_of(self, records: Iterable[list[str]], with_items: bool) -> Iterator[Row]:
        width, total = self._width, len(self.columns)
        for cells in records:
            if len(cells) > width and (len(cells) > self._longest or _filled(cells[width:])):
                extra = [self._delimiter.join(cells[width:])]
                yield Row((cells[:width] + extra)[:total], None, Problem.TOO_WIDE)
            elif len(cells) == total:
                yield self._row(cells) if with_items else Row(cells, None, None)
            else:
                yield self._row((cells[:width] + [""] * total)[:total])

    def _head(self) -> list[str]:
        head, room = [], _HEAD_CHARACTERS
        with closing(read_lines(self._source, self._options.encoding)) as lines:
            while room > 0 and (line := next(lines, "")):
                head.append(line[:room])
                room -= len(line)
        return head

    def _read_header(self, head: list[str]) -> list[str]:
        count = (self._options.header_row or 0) + SEARCHED_ROWS
        delimiters = _DELIMITERS if self._options.delimiter is None else self._delimiter
        readings = {
            delimiter: list(islice(self._reader(head, delimiter, spaced=True), count))
            for delimiter in delimiters
        }
        header = find_header(readings, self._options, self._source, self._source.name)
        self._header_rows = HeaderRows(readings[header.reading], header.number)
        reader = self._reader(head, header.reading, spaced=True)
        list(islice(reader, header.number - 1))
        start = self._lines_above = reader.line_num
        self._delimiter = header.reading
        if len(header.names) == 1 and self._options.delimiter is None:
            self._delimiter = _NO_DELIMITER
        names: list[str] = next(self._reader(head[start:], header.reading, spaced=False))
        # Spaces after a delimiter belong to the text, unless the header has them throughout.
        self._spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        return list(header.names) if self._spaced or len(names) != len(header.names) else names

    def _measure(self, names: list[str]) -> None:
        """Drop nameless empty columns at the end, and add one for cells beyond the header's."""
        width = max(named_positions(names), default=0) + 1
        lengths, number = set(), 0
        spills, joined = False, JoinedRows(self._delimiter)
        for number, cells in enumerate(self._records(), 1):
            lengths.add(len(cells))
            joined.add(number, cells)
            while len(cells) > width and _filled(cells[width : len(names)]):
                width += 1
            if len(cells) > len(names) and _filled(cells[len(names) :]):
                spills = True
        if not self._options.multiline and (first := joined.first()):
            raise InputError(
                f"Data row {first:,} of {self._source.name} has several lines inside quotation "
                "marks, and they look like rows of their own. If they are, correct the stray "
                "quotation marks, or add --no-quotes. If they are one cell, add --multiline"
            )
        self._has_line_per_row = self._n_lines == number + (self._options.header_row != 0)
        self._width, self._is_even = width, lengths == {width} and not spills
        # Some programs end every row but the header with a delimiter.
        self._longest = max(len(names), min(lengths, default=0))
        self.columns = names[:width]
        if spills:
            self.columns.append(unused("extra_cells", set(map(fold, names))))

    def _records(self) -> Iterator[list[str]]:
        return self._header_rows.data(self._filled_records())

    def _filled_records(self) -> Iterator[list[str]]:
        with closing(read_lines(self._source, self._options.encoding)) as lines:
            body = islice(lines, self._lines_above, None)
            reader = self._reader(body, self._delimiter, spaced=self._spaced, strict=True)
            done = 0
            try:
                if self._options.header_row != 0:
                    next(reader)  # An unclosed quote in the header would swallow the rows below.
                    done = reader.line_num
                for cells in reader:
                    done = reader.line_num
                    if (cells and cells[0].strip()) or _filled(cells):
                        yield cells
                self._n_lines = done
            except csv.Error:
                raise InputError(
                    f"The row at line {self._lines_above + done + 1} of {self._source.name} has a "
                    "quotation mark that is not closed at the end of its cell. Correct it or, if "
                    "this file's quotation marks are plain text, add --no-quotes"
                ) from None

    def _reader(
        self, lines: Iterable[str], delimiter: str, *, spaced: bool, strict: bool = False
    ) -> Any:
        return csv.reader(
            lines,
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if self._options.no_quotes else csv.QUOTE_MINIMAL,
            skipinitialspace=spaced and delimiter != " ",
            strict=strict,
        )


def _filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def write_delimited(
    file: BinaryIO,
    names: Sequence[str],
    rows: Iterable[Sequence[Any]],
    delimiter: str,
    encoding: str,
) -> None:
    text = io.TextIOWrapper(file, encoding, newline="")
    writer = csv.writer(text, delimiter=delimiter)
    # Spelling a number is slow, and votes lead to the same few probabilities again and again.
    # Zeros pass the cache by, since it would take -0.0 for 0.0.
    spelt, written = lru_cache(1 << 14)(_inert), 0
    try:
        writer.writerow(map(_inert, names))
        for row in rows:
            written += 1
            cells = map(_unlike_thousands, row) if delimiter == ";" else row
            writer.writerow([spelt(x) if type(x) is float and x else _inert(x) for x in cells])
        return
    except UnicodeEncodeError:
        pass  # The error holds the row, so ours must not chain to it.
    finally:
        text.detach()
    raise ConfigError(
        f"Row {written + 1} of the output has a character that {encoding} lacks. "
        "Choose another --output-encoding, such as utf-8-sig"
    )


def _unlike_thousands(value: Any) -> Any:
    """A spreadsheet that expects semicolons reads 0.875 as 875, but leaves 0.8750 alone."""
    return f"{value}0" if isinstance(value, float) and str(value)[-4:-3] == "." else value


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if value is None or (type(value) is str and value[:1].isalnum()):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return str(value)
    text = value if type(value) is str else as_text(value)
    return "'" + text if _is_formula(text) else text


def unescaped(item: Any) -> Any:
    """Undo the apostrophes that writing adds, in a text or in a dict's fields."""
    if isinstance(item, dict):
        return {name: unescaped(value) for name, value in item.items()}
    is_escaped = isinstance(item, str) and item.startswith("'") and _is_formula(item[1:])
    return item[1:] if is_escaped else item


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _SIGNED_NUMBER.fullmatch(text)
