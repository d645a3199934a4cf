"""The options that say how to read a user's file."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import Signature, signature
from typing import Annotated, Any

import typer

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


def with_flags(
    name: str, build: Callable[..., Any], command: Callable[..., Any]
) -> Callable[..., Any]:
    """Show Typer the flags of `build` in place of the parameter `name`, which gets its result."""
    flags = signature(build).parameters

    @wraps(command)
    def run(**given: Any) -> Any:
        given[name] = build(**{flag: given.pop(flag) for flag in flags})
        return command(**given)

    parameters = list(signature(command).parameters.values())
    place = [each.name for each in parameters].index(name)
    parameters[place : place + 1] = flags.values()
    by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    run.__signature__ = Signature(by_keyword)  # type: ignore[attr-defined]
    return run


with_reading_flags = partial(with_flags, "reading", _read_options)
