"""What the commands share: exit codes, and printing that treats names as plain text."""

from rich.console import Console

SOME_FAILED = 1
BAD_USAGE = 2


def plain_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)
