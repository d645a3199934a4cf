"""`aggregator evaluate`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from aggregator._evaluation import Evaluation, evaluate_recording
from aggregator.cli.output import plain_console, printable
from aggregator.storage.playback import read_recording

_ROOM_FOR_NAMES = 10

RecordingFile = Annotated[Path, typer.Argument(help="A SQLite or .npz recording.")]


def evaluate(
    recording: RecordingFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")] = False,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this method. May be repeated."),
    ] = None,
) -> None:
    """Compare the methods and the providers on recorded answers, with no calls."""
    evaluation = evaluate_recording(read_recording(recording), method or None)
    if as_json:
        typer.echo(json.dumps(asdict(evaluation), indent=2, allow_nan=False))
    else:
        _show(evaluation, plain_console())


def _show(evaluation: Evaluation, console: Console) -> None:
    truth = (
        f"{evaluation.labelled:,} with a true label" if evaluation.labelled else "no true labels"
    )
    console.print(
        f"{evaluation.items:,} items, {len(evaluation.providers)} providers, "
        f"{len(evaluation.classes)} classes; {truth}."
    )
    if evaluation.unanswered:
        console.print(f"No provider answered {evaluation.unanswered:,} of the items.")
    for table in (_scored if evaluation.labelled else _unscored)(evaluation):
        # Too narrow a terminal must wrap the lines, or rich would cut the figures.
        headings = sum(max(len(str(column.header)), len("100.0%")) + 1 for column in table.columns)
        console.width = max(console.width, headings + _ROOM_FOR_NAMES)
        console.print()
        console.print(table)
    for name, report in evaluation.methods.items():
        if report.fallback:
            console.print(printable(f"{name} fell back to averaging: {report.fallback}"))
    if not evaluation.labelled:
        console.print("\nAgreement is not accuracy: providers can be wrong together.")


def _scored(evaluation: Evaluation) -> Iterable[Table]:
    yield _table(
        "Methods",
        ["accuracy", "balanced accuracy", "calibration error"],
        {
            name: [
                _percent(r.accuracy),
                _percent(r.balanced_accuracy),
                f"{r.calibration_error:.3f}",
            ]
            for name, r in evaluation.methods.items()
        },
    )
    yield _table(
        "Providers, each on the items it answered",
        ["answered", "accuracy", "balanced accuracy"],
        {
            name: map(_percent, [r.answered, r.accuracy, r.balanced_accuracy])
            for name, r in evaluation.by_provider.items()
        },
    )
    yield _weights(evaluation)


def _unscored(evaluation: Evaluation) -> Iterable[Table]:
    methods = evaluation.methods
    if len(methods) > 1:
        yield _table(
            "Agreement between methods",
            list(methods),
            {
                name: [_percent(report.agreement_with_methods.get(other)) for other in methods]
                for name, report in methods.items()
            },
        )
    yield _table(
        "Agreement with each provider",
        list(methods),
        {
            name: [_percent(report.agreement_with_providers[name]) for report in methods.values()]
            for name in evaluation.providers
        },
    )
    yield _weights(evaluation)


def _weights(evaluation: Evaluation) -> Table:
    return _table(
        "Weights",
        list(evaluation.methods),
        {
            name: [f"{report.weights[name]:.3f}" for report in evaluation.methods.values()]
            for name in evaluation.providers
        },
    )


def _table(title: str, headings: Sequence[str], rows: Mapping[str, Iterable[str]]) -> Table:
    figures = [Column(heading, justify="right", no_wrap=True) for heading in headings]
    table = Table(
        Column("", overflow="fold"),
        *figures,
        title=title,
        title_justify="left",
        min_width=len(title),
        box=None,
        padding=(0, 1, 0, 0),
    )
    for name, cells in rows.items():
        table.add_row(printable(name), *cells)
    return table


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
