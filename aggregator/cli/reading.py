"""The options that say how to read a user's file."""

from typing import Annotated

import typer

_PANEL = "Reading"

Columns = Annotated[
    list[str] | None, typer.Option(help="The column of the items. Repeat it for several fields.")
]
InputFormat = Annotated[
    str | None,
    typer.Option(help="The input's format. By default, its suffix says.", rich_help_panel=_PANEL),
]
Delimiter = Annotated[
    str | None, typer.Option(help="The character between a row's cells.", rich_help_panel=_PANEL)
]
Encoding = Annotated[
    str | None,
    typer.Option(
        help="The input's encoding if it isn't UTF-8, such as cp1252.", rich_help_panel=_PANEL
    ),
]
Sheet = Annotated[
    str | None, typer.Option(help="The workbook's sheet to read.", rich_help_panel=_PANEL)
]
HeaderRow = Annotated[
    int | None,
    typer.Option(
        help="The number of the header's row, or 0 for no header.", rich_help_panel=_PANEL
    ),
]
NoQuotes = Annotated[
    bool,
    typer.Option("--no-quotes", help="Read quotation marks as plain text.", rich_help_panel=_PANEL),
]
Multiline = Annotated[
    bool,
    typer.Option(
        "--multiline",
        help="Lines inside quotation marks are one cell, even if they look like rows.",
        rich_help_panel=_PANEL,
    ),
]
