"""`aggregator report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from aggregator.cli.evaluate import QuestionName, RecordingFile
from aggregator.cli.output import Overwrite, printable
from aggregator.cli.samples import MaxError
from aggregator.job.description import files_of
from aggregator.job.features import WITHOUT_FEATURES, FeatureSource
from aggregator.report.data import Report
from aggregator.report.from_recording import overall_report, summarise
from aggregator.report.page import render
from aggregator.storage.guard import Target
from aggregator.storage.reader import read_questions


def report(
    recording: RecordingFile,
    output: Annotated[Path, typer.Option(help="The HTML file to write.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="The method that decides.")] = "sml",
    max_error: MaxError = None,
    question: QuestionName = None,
    overwrite: Overwrite = False,
) -> None:
    """Show what happened in a recording, on one page that works offline."""
    written = write_report(recording, output, method, max_error, question, overwrite=overwrite)
    typer.echo(printable(f"Wrote {output}."))
    if written.caveat:
        typer.echo(written.caveat)
    if not any(each.scorecard for each in [written, *written.questions.values()]):
        typer.echo("The recording holds no answers, so the page can show only failures.")


def write_report(
    recording: Path,
    output: Path,
    method: str = "sml",
    max_error: float | None = None,
    question: str | None = None,
    *,
    overwrite: bool = False,
) -> Report:
    needed = files_of(recording.expanduser())
    target = Target(path=output.expanduser(), kind="report", overwrite=overwrite, needed=needed)
    target.check()
    task, recordings = read_questions(recording, question)
    reports = [summarise(each, recording.name, method, max_error) for each in recordings]
    summary = overall_report(task, dict(zip(task.by_name, reports, strict=True)))
    if FeatureSource.read(recording).is_used:
        summary = replace(summary, caveat=WITHOUT_FEATURES)
    with target.writing() as file:
        file.write(render(summary).encode())
    return summary
