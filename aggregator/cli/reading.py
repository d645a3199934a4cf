"""The options that say how to read a user's file."""

from functools import partial
from typing import Annotated, Any

import typer

from aggregator.cli.flags import with_flags
from aggregator.tables import ReadOptions

Columns = Annotated[
    list[str] | None, typer.Option(help="The column of the items. Repeat it for several fields.")
]


def _flag(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading")


def _read_options(
    *,
    input_format: Annotated[
        str | None, _flag(help="The input's format. By default, its suffix says.")
    ] = None,
    delimiter: Annotated[str | None, _flag(help="The character between a row's cells.")] = None,
    encoding: Annotated[
        str | None, _flag(help="The input's encoding if it isn't UTF-8, such as cp1252.")
    ] = None,
    sheet: Annotated[str | None, _flag(help="The workbook's sheet to read.")] = None,
    header_row: Annotated[
        int | None, _flag(help="The number of the header's row, or 0 for no header.")
    ] = None,
    no_quotes: Annotated[
        bool, _flag("--no-quotes", help="Read quotation marks as plain text.")
    ] = False,
    multiline: Annotated[
        bool,
        _flag(
            "--multiline",
            help="Lines inside quotation marks are one cell, even if they look like rows.",
        ),
    ] = False,
) -> ReadOptions:
    return ReadOptions(
        (), input_format, delimiter, encoding, sheet, header_row, no_quotes, multiline
    )


with_reading_flags = partial(with_flags, "reading", _read_options)
