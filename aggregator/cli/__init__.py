"""The `aggregator` command."""

import gc
import sys

import typer

from aggregator._errors import AggregatorError
from aggregator.cli.check import check
from aggregator.cli.classify import classify
from aggregator.cli.evaluate import evaluate
from aggregator.cli.export import export
from aggregator.cli.init import init
from aggregator.cli.ledger import ledger
from aggregator.cli.output import BAD_USAGE
from aggregator.cli.preview import preview
from aggregator.cli.rank import rank, statistics
from aggregator.cli.report import report
from aggregator.cli.serve import serve

# Typer's own tracebacks can print local variables, and so items and keys.
app = typer.Typer(
    help="Ask several classification APIs at once and learn, without labels, whom to trust.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    init,
    check,
    preview,
    classify,
    serve,
    ledger,
    evaluate,
    report,
    export,
    rank,
    statistics,
):
    app.command()(command)


def main() -> None:
    # With thousands of calls under way, the usual threshold spends a third of the time collecting.
    gc.set_threshold(50_000)
    try:
        app()
    except AggregatorError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_USAGE)
