"""`aggregator report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from aggregator.cli.evaluate import JobOrRecording, Level, QuestionName
from aggregator.cli.output import Overwrite, plain_console, printable
from aggregator.cli.samples import MaxError
from aggregator.job.description import files_of
from aggregator.report.data import Report
from aggregator.report.figures import for_page, in_short, overall_report
from aggregator.report.page import render
from aggregator.report.source import Subject, find_recording, open_subjects
from aggregator.report.terminal import show_summary
from aggregator.storage.guard import Target


def report(
    recording: JobOrRecording,
    output: Annotated[
        Path | None, typer.Option(help="Write the whole report to this HTML file.")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Show what this method would give. By default, the job's."
        ),
    ] = None,
    max_error: MaxError = None,
    level: Level = None,
    question: QuestionName = None,
    overwrite: Overwrite = False,
) -> None:
    """Print a job's findings and its scorecard, or write a page that works offline."""
    recording = find_recording(recording)
    if output is None:
        found = _report_on(recording, in_short, method, max_error, question, level)
        show_summary(found, plain_console())
        return
    written = write_report(
        recording, output, method, max_error, question, level=level, overwrite=overwrite
    )
    typer.echo(printable(f"Wrote {output}."))
    for caveat in written.caveats:
        typer.echo(caveat)
    if not any(each.scorecard for each in [written, *written.questions.values()]):
        typer.echo("The recording holds no answers, so the page can show only failures.")


def write_report(
    recording: Path,
    output: Path,
    method: str | None = None,
    max_error: float | None = None,
    question: str | None = None,
    *,
    level: float | None = None,
    overwrite: bool = False,
) -> Report:
    needed = files_of(recording.expanduser())
    target = Target(path=output.expanduser(), kind="report", overwrite=overwrite, needed=needed)
    target.check()
    summary = _report_on(recording, for_page, method, max_error, question, level)
    with target.writing() as file:
        file.write(render(summary).encode())
    return summary


def _report_on(
    recording: Path,
    reduce: Callable[[Subject, str], Report],
    method: str | None,
    max_error: float | None,
    question: str | None,
    level: float | None,
) -> Report:
    methods = None if method is None else [method]
    with open_subjects(recording, question, methods=methods, max_error=max_error, level=level) as (
        task,
        subjects,
    ):
        reports = [reduce(subject, recording.name) for subject in subjects]
    return overall_report(task, dict(zip(task.by_name, reports, strict=True)))
