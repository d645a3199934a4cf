"""The `aggregator` command."""

import gc
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from aggregator._errors import AggregatorError
from aggregator.cli.output import BAD_USAGE

# Each command's module, and the first line of its docstring for `aggregator --help`.
COMMANDS = {
    "init": ("init", "Write a commented starter configuration."),
    "check": (
        "check",
        "Send one sample to each provider, and show how its answer is read or what to change.",
    ),
    "preview": (
        "preview",
        "Show what each provider would receive for one item, with keys masked. Send nothing.",
    ),
    "classify": (
        "classify",
        "Classify every row of a file. Run it again to carry on, or to retry what failed.",
    ),
    "combine": ("combine", "Combine the answers that a file already holds, with no configuration."),
    "review": ("review", "Give true labels for a few rows, on a page or in a spreadsheet."),
    "compare": (
        "compare",
        "Try a new prompt or provider on the reviewed rows, and say whether it is better.",
    ),
    "serve": (
        "serve",
        "Run the aggregator as an HTTP service. "
        "SIGHUP reloads its providers, and SIGTERM stops it.",
    ),
    "ledger": ("ledger", "Summarise what went to whom. Given a sample, say who saw that item."),
    "evaluate": (
        "evaluate",
        "Audit a job or a recording, and compare the methods and the providers, with no calls.",
    ),
    "report": (
        "report",
        "Print a job's findings and its scorecard, or write a page that works offline.",
    ),
    "export": ("export", "Write a recording as NumPy arrays, to share or to analyse."),
    "rank": (
        "rank",
        "Predict which provider or source domain suits your items best, without labelling them.",
    ),
    "statistics": (
        "rank",
        "Summarise a domain as a mean and a covariance, to publish in place of samples.",
    ),
}


class _ImportingGroup(TyperGroup):
    """Lists stand-ins, and imports only the command that is run: most need numpy and httpx."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, command_named(str(name)), rest


# Typer's own tracebacks can print local variables, and so items and keys.
app = typer.Typer(
    cls=_ImportingGroup,
    help="Ask several classification APIs at once and learn, without labels, whom to trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _name, (_, _summary) in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version  # It is slow to import.

        typer.echo(f"smee-aggregator {version('smee-aggregator')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    # With thousands of calls under way, the usual threshold spends much of the time collecting.
    gc.set_threshold(100_000)


def command_named(name: str) -> Any:
    alone = typer.Typer(add_completion=False)
    alone.command()(getattr(import_module(f"aggregator.cli.{COMMANDS[name][0]}"), name))
    return typer.main.get_command(alone)


def main() -> None:
    try:
        app()
    except AggregatorError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_USAGE)
