"""Write a review sheet as an Excel workbook, in which every cell is text."""

import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range_abs

from aggregator.review.guide import Guide
from aggregator.tables.values import as_text

_ROWS, _GUIDE = "Review", "Guide"
_NARROWEST, _WIDEST, _MARGIN = 10, 80, 3
_LINE_HEIGHT, _MOST_LINES = 15, 27  # Excel's rows have at most 409 points.
# Excel counts in UTF-16, where an emoji takes two units.
_MOST_UNITS = 32_767
_CUT = " [The rest does not fit in a cell.]"
_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# Under the format for text, which labels need, older versions of Excel show a long item as ####.
_PLAIN = {"text_wrap": True, "valign": "top", "quote_prefix": True}
_LABEL = {"num_format": "@", "valign": "top", "bg_color": "#FFF9DB", "border": 4}
_HEADING = _PLAIN | {"bold": True, "bottom": 1}


def write_workbook(
    file: BinaryIO, names: Sequence[str], rows: Sequence[Sequence[Any]], guide: Guide
) -> None:
    """The guide's columns are the last of `names`."""
    # In memory, since the library's own temporary files would hold the items.
    with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        sheet, first = book.add_worksheet(_ROWS), len(names) - len(guide.columns)
        plain, label, heading = map(book.add_format, (_PLAIN, _LABEL, _HEADING))
        grid = [names, *rows]
        _fill(sheet, grid, lambda row, n: heading if not row else plain if n < first else label)
        sheet.freeze_panes(1, 0)
        ranges = _add_guide(book, guide)
        for n, column in enumerate(guide.columns, first):
            rule = {
                "validate": "list",
                "source": ranges[column.name],
                "error_message": f"Pick a class from the list. The tab {_GUIDE} describes them.",
                # A list offers one class at a time, so several must be typed.
                "show_error": guide.no_class is None,
            }
            sheet.data_validation(1, n, max(len(rows), 1), n, rule)
            sheet.set_column(n, n, _width([column.name, *column.choices]) + _MARGIN)
    file.write(content.getvalue())


def _add_guide(book: Workbook, guide: Guide) -> dict[str, str]:
    """Return the range of each column's classes. A list inside a rule has only 255 characters."""
    lines = [("", text) for text in (guide.instruction, *guide.advice) if text]
    ranges, headings = {}, set()
    for column in guide.columns:
        lines += [("", ""), ("Classes", "\n".join(filter(None, [column.instruction, column.how])))]
        first = len(lines)
        headings.add(first - 1)
        if guide.no_class:
            lines.append((guide.no_class, "No class holds."))
        lines += column.choices.items()
        ranges[column.name] = f"={_GUIDE}!{xl_range_abs(first, 0, len(lines) - 1, 0)}"
    plain, heading = map(book.add_format, (_PLAIN, _HEADING))
    _fill(book.add_worksheet(_GUIDE), lines, lambda row, _: heading if row in headings else plain)
    return ranges


def _fill(sheet: Any, rows: Sequence[Sequence[Any]], style_at: Callable[[int, int], Any]) -> None:
    """Size the rows too, since not every spreadsheet fits them to their text."""
    grid = [[_fit_for_a_cell(as_text(cell)) for cell in row] for row in rows]
    widths = [_width(column) for column in zip(*grid, strict=True)]
    for n, width in enumerate(widths):
        sheet.set_column(n, n, width + _MARGIN)
    for number, row in enumerate(grid):
        n_lines = min(max(map(_count_lines, row, widths)), _MOST_LINES)
        sheet.set_row(number, n_lines * _LINE_HEIGHT + _MARGIN)
        for n, text in enumerate(row):
            write = sheet.write_string if text else sheet.write_blank
            write(number, n, text, style_at(number, n))


def _fit_for_a_cell(text: str) -> str:
    text = _CONTROL.sub("\ufffd", re.sub(r"\r\n?", "\n", text))
    if len(units := text.encode("utf-16-le")) > 2 * _MOST_UNITS:
        return units[: 2 * (_MOST_UNITS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    return text


def _width(texts: Iterable[str]) -> int:
    return min(max(_NARROWEST, *(_length(text[:_WIDEST]) for text in texts)), _WIDEST)


def _count_lines(text: str, width: int) -> int:
    lines = text[: _MOST_LINES * width].split("\n")
    return sum(math.ceil(_length(line) / width) or 1 for line in lines)


def _length(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(x) in "WF" for x in text)
