"""What the commands share: exit codes, and printing that treats names as plain text."""

from collections.abc import Iterable
from typing import Annotated

import typer
from rich.console import Console

SOME_FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace a file that was edited, or that is someone else's."),
]


def plain_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Spell out the characters that would move the cursor, recolour or reorder a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_lines(lines: Iterable[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))
