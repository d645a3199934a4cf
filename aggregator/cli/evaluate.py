"""`aggregator evaluate`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from aggregator._errors import InputError
from aggregator.cli.output import plain_console
from aggregator.cli.samples import MaxError
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.report.figures import for_text, overall_report
from aggregator.report.frugal import replay_frugally
from aggregator.report.source import find_recording, open_subjects
from aggregator.report.terminal import report_as_json, show_report
from aggregator.routing.planner import USUAL_CHANGE_RATE

RecordingFile = Annotated[Path, typer.Argument(help="A SQLite or .npz recording.")]
JobOrRecording = Annotated[
    Path, typer.Argument(help="A job's output or journal, or a SQLite or .npz recording.")
]
Level = Annotated[
    float | None,
    typer.Option(help="How often the intervals should hold the truth. By default, as in the job."),
]
QuestionName = Annotated[
    str | None, typer.Option(help="Only this question, or with multi_label this class.")
]


def evaluate(
    recording: JobOrRecording,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")] = False,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Compare only this method. May be repeated."),
    ] = None,
    frugal: Annotated[
        bool, typer.Option("--frugal", help="Also replay the answers in frugal mode.")
    ] = False,
    change_rate: Annotated[
        float | None,
        typer.Option(
            help=f"For --frugal: the share of labels that may change ({USUAL_CHANGE_RATE})."
        ),
    ] = None,
    max_error: MaxError = None,
    level: Level = None,
    question: QuestionName = None,
) -> None:
    """Audit a job or a recording, and compare the methods and the providers, with no calls."""
    recording = find_recording(recording)
    methods, reports = list(dict.fromkeys(method or ())), []
    for name in methods:
        find_method(name)
    rate = USUAL_CHANGE_RATE if change_rate is None else change_rate
    with open_subjects(recording, question, methods=methods, max_error=max_error, level=level) as (
        task,
        subjects,
    ):
        for subject in subjects:
            reports.append(for_text(subject, recording.name, methods or list(METHODS)))
            if subject.fit and (frugal or change_rate is not None):
                replay = replay_frugally(subject.fit, rate)
                reports[-1] = replace(reports[-1], frugal=replay)
    if not any(each.audit for each in reports):
        raise InputError("the recording holds no answers yet, so there is nothing to evaluate")
    report = overall_report(task, dict(zip(task.by_name, reports, strict=True)))
    for caveat in report.caveats:
        typer.echo(caveat, err=True)
    if as_json:
        typer.echo(json.dumps(report_as_json(report), indent=2, allow_nan=False))
    else:
        show_report(report, plain_console())
