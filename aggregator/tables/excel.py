"""Excel and OpenDocument workbooks. A sheet is held in memory whole."""

from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from aggregator._errors import InputError
from aggregator.tables.header import SEARCHED_ROWS, HeaderRows, find_header, holds, named_positions
from aggregator.tables.names import listed, matches
from aggregator.tables.options import ReadOptions
from aggregator.tables.table import Row, Source, Table
from aggregator.tables.values import as_text, is_empty

MAX_CELLS = 20_000_000
_DIGITS_SHOWN = 15

Grid = list[list[Any]]


class ExcelTable(Table):
    """Numbers and dates keep their types, and a formula gives its saved value."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__(source, options)
        sheet, grid = self._load()
        names, above, head = [""] * len(grid[0]), 0, self._head(grid)
        if options.header_row != 0:
            place = f"{source.name} (sheet {sheet!r})"
            header = find_header({"": head}, options, source, place)
            names, above = list(header.names), header.number
        header_rows = HeaderRows(head, above)
        filled = (row for row in grid[above:] if not all(map(is_empty, row)))
        self._grid = list(header_rows.data(filled))
        self.notes += header_rows.notes()
        used = [
            position
            for position, name in enumerate(names)
            if name.strip() or not all(is_empty(row[position]) for row in self._grid)
        ]
        self._span = slice(used[0], used[-1] + 1)
        self.columns = names[self._span]
        named = named_positions(self.columns)
        self._choose_columns(named[0] if len(named) == 1 else None)

    def rows(self, *, with_items: bool = True) -> Iterator[Row]:
        for row in self._grid:
            yield self._row(row[self._span])

    def _head(self, grid: Grid) -> list[list[str]]:
        rows = grid[: (self._options.header_row or 0) + SEARCHED_ROWS]
        return [list(map(as_text, row)) for row in rows]

    def _load(self) -> tuple[str, Grid]:
        try:
            with self._source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                return self._choose_sheet(book)
        except CalamineError:
            pass  # The error may quote a cell, so ours must not chain to it.
        except OSError as error:
            raise self._source.unreadable(error) from None
        except BaseException as error:  # A panic in Rust is no `Exception`, and can't be imported.
            if type(error).__name__ != "PanicException":
                raise
        raise InputError(
            f"{self._source.name} is damaged, too large, has a password, holds an impossible date "
            "or is not a workbook. Save it as CSV, or name its format with --input-format"
        )

    def _choose_sheet(self, book: CalamineWorkbook) -> tuple[str, Grid]:
        """Take the named sheet, or else the only visible one that has data and the columns."""
        names = self._sheets_to_try(book)
        chosen: tuple[str, Grid] | None = None
        filled, fitting = [], []
        for name in names:
            grid = self._grid_of(book, name)
            if all(is_empty(value) for row in grid for value in row):
                continue
            filled.append(name)
            if any(holds(row, self._options.columns) for row in self._head(grid)):
                fitting.append(name)
            if chosen is None or fitting == [name]:
                chosen = name, grid
        if chosen is None:
            raise InputError(f"{self._source.name} has nothing in {listed(names)}")
        if len(filled) > 1:
            if len(fitting) != 1:
                raise InputError(
                    f"{self._source.name} has several sheets, and "
                    f"{len(fitting) or 'none'} could be the one to classify. "
                    f"Choose with --sheet: {listed(fitting or filled)}"
                )
            self.notes.append(f"Only sheet {chosen[0]!r} has the named columns, so it was read.")
        return chosen

    def _grid_of(self, book: CalamineWorkbook, name: str) -> Grid:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows, columns = (index + 1 for index in sheet.end or (0, 0))
        if rows * columns > MAX_CELLS:
            raise InputError(
                f"Sheet {name!r} of {self._source.name} spans {rows:,} rows and {columns:,} "
                f"columns, over {MAX_CELLS:,} cells. Delete any stray cell, save it as CSV or "
                "choose another with --sheet"
            )
        grid: Grid = sheet.to_python(skip_empty_area=False)
        for row in grid:
            row[:] = map(_as_shown, row)
        return grid

    def _sheets_to_try(self, book: CalamineWorkbook) -> list[str]:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if self._options.sheet is None:
            return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        names = [sheet.name for sheet in sheets]
        if found := matches(self._options.sheet, names):
            return [names[position] for position in found]
        raise InputError(
            f"{self._source.name} has no sheet {self._options.sheet!r}. "
            f"Give --sheet one of {listed(names)}"
        )


def _as_shown(value: Any) -> Any:
    """Excel stores every number as a float, and shows 7 and 0.3, not 7.0 and 0.300...04."""
    if isinstance(value, float):
        if value.is_integer() and abs(value) <= 2**53:
            return int(value)
        return float(f"{value:.{_DIGITS_SHOWN}g}")
    return None if value == "" else value
