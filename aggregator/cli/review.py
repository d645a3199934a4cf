"""`aggregator review`."""

import os
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import ConfigError
from aggregator.cli.encoder import look_in_current_folder
from aggregator.cli.job_display import JobDisplay, summary
from aggregator.cli.output import printable
from aggregator.cli.reading import Columns, with_reading_flags
from aggregator.cli.review_sheets import export_sheet, import_file, report_standing
from aggregator.cli.samples import DEFAULT_CONFIG, MaxError
from aggregator.cli.serve import require_service_extra
from aggregator.config.learning import LearningSettings
from aggregator.config.settings import load_settings
from aggregator.config.task import Task
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.job.combine.run import CombineJob
from aggregator.job.description import JobDescription
from aggregator.job.features import FeatureSource
from aggregator.job.files import FileJob
from aggregator.job.journal import find_store, is_of_combine
from aggregator.job.run import Job
from aggregator.review.project import Project, Request, open_project
from aggregator.review.search import Finder, read_goal
from aggregator.review.session import Session
from aggregator.review.team import check_overlap, keep_overlap, read_name
from aggregator.storage.answer_store import AnswerStore
from aggregator.tables import ReadOptions

_DISPLAYS = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
_AFTERWARDS = "Run the same `aggregator {}` command again to use the labels."
_AFTER_A_PILOT = (
    "Run the same `aggregator classify` command again to see the figures, or run it without "
    "--pilot to classify the whole file."
)


@with_reading_flags
def review(
    output: Annotated[Path, typer.Argument(help="A job's output, or a service's recording.")],
    journal: Annotated[
        Path | None, typer.Option(help="The job's journal. By default, OUTPUT.journal.db.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write rows to label to this .xlsx or .csv file.")
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=MOST_LABELS, help="How many rows to export.")
    ] = 100,
    sheet_to_import: Annotated[
        Path | None,
        typer.Option("--import", help="Read the labels in an exported file, or an edited output."),
    ] = None,
    reviewer: Annotated[
        str, typer.Option(metavar="NAME", show_default=False, help="Who gives the labels.")
    ] = "",
    overlap: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Give this share of the rows to two reviewers."),
    ] = None,
    find: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Show the rows most likely to be of this class."),
    ] = None,
    min_recall: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="With --find: say when this share has been found."),
    ] = None,
    max_error: MaxError = None,
    config: Annotated[
        Path | None, typer.Option(help="A configuration to use in place of the job's.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="For a copied journal: the encoder that `combine` used."),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The page's port. By default, a free one.")
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    source: Annotated[
        Path | None, typer.Option("--input", help="The items. By default, the job's input.")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(help="For a recording: the column of --input that has the ids.")
    ] = None,
    column: Columns = None,
    *,
    reading: ReadOptions,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace the file to export, or the labels that an import disputes."
        ),
    ] = False,
) -> None:
    """Give true labels for a few rows, on a page or in a spreadsheet."""
    store = find_store(output, journal)
    if config and is_of_combine(store):
        raise ConfigError(f"{store} has no configuration; give settings to `aggregator combine`")
    if settings := load_settings(config) if config else None:
        _change_classes(store, settings.task)
    LearningSettings(max_error=max_error)  # Refuse a bad limit before an import stores labels.
    _check_goal(store, find, min_recall)
    check_overlap(overlap)
    look_in_current_folder()
    request = Request(
        journal=store,
        output=None if output == store else output,
        source=source,
        reading=replace(reading, columns=column or ()),
        id_column=id_column,
        settings=settings,
        max_error=max_error,
        encoder=encoder,
    )
    if sheet_to_import is not None:
        if export is not None:
            raise ConfigError("give only one of --import and --export")
        imported = import_file(request, sheet_to_import, reviewer, overwrite=overwrite)
        _keep_settings(request, overlap)
        report_standing(request, imported, find, min_recall)
        _say_what_next(JobDescription.read(store))
        return
    if export is None:
        require_service_extra("the review page", "or review in a spreadsheet, with --export")
    with open_project(request, with_features=export is None or find is not None) as project:
        name = read_name(project.store, reviewer)
        _keep_settings(request, overlap)
        for note in project.notes:
            typer.echo(printable(note), err=True)
        finder = None if find is None else Finder(project, find, min_recall)
        if export is None:
            again = _job_again(project, request, config)
            _serve(project, again, finder, name, port, opens_browser=not no_browser)
        else:
            export_sheet(project, export, count, finder, name, overwrite=overwrite)


def _check_goal(path: Path, find: str | None, min_recall: float | None) -> None:
    if find is not None:
        with AnswerStore.reading(path) as store:
            read_goal(store.task, find, min_recall)
    elif min_recall is not None:
        raise ConfigError("--min-recall needs a class to search for; name it with --find")


def _change_classes(path: Path, task: Task) -> None:
    """A configuration may change the classes, but a review can't start a new question."""
    with AnswerStore.reading(path) as store:
        if new := store.find_new_questions(task):
            raise ConfigError(
                f"{path} has no answers to the question {new[0]!r}. Classify with this "
                "configuration first, or leave out --config"
            )
    AnswerStore(path, task).close()


def _job_again(project: Project, request: Request, config: Path | None) -> FileJob | None:
    """Return the job as its last run described it, if its input is still at hand."""
    if (described := project.job) is None or described.output is None:
        return None
    source, reading = described.source, described.reading
    if source is None or not source.exists():
        # The file that is under review may be only a part, and must not cut the output down.
        source, reading = request.source if project.is_whole else None, project.reading
    if source is None or source == request.output:
        return None
    features, overrides = FeatureSource.of(project.store), dict(described.overrides)
    if request.max_error is not None or described.from_review:
        overrides.pop("max_error", None)
    shared: dict[str, Any] = {
        "overrides": overrides,
        "source": str(source),
        "reading": reading,
        "output": request.output or described.output,
        "writing": described.writing,
        "journal": request.journal,
        "learn_from": described.learn_from,
        "watcher": JobDisplay(),
        "figures": described.figures,
    }
    if described.combined:
        return CombineJob.again(
            described.combined, features=features.columns, encoder=request.encoder, **shared
        )
    path = config or described.config or DEFAULT_CONFIG
    return Job(config=path, uses_features=features.is_used, pilot=described.pilot, **shared)


def _write_output(last: FileJob, store: AnswerStore) -> str:
    """Do what the page's button asks. A new job reads the configuration again."""
    display = JobDisplay()
    job = replace(last, watcher=display)
    if isinstance(job, CombineJob):
        encoder = job.encoder or FeatureSource.of(store).trusted_encoder(job.journal)
        outcome = replace(job, encoder=encoder).run()
    else:
        assert isinstance(job, Job)
        outcome = job.run(makes_calls=False)
    lines = [printable(line) for line in summary(outcome, job)]
    typer.echo("\n".join(lines))
    return " ".join([lines[0], *display.notices])


def _serve(
    project: Project,
    job: FileJob | None,
    finder: Finder | None,
    name: str,
    port: int,
    *,
    opens_browser: bool,
) -> None:
    from aggregator.review.app import ReviewApp
    from aggregator.service.server import http_server, listen

    retrain = None
    if isinstance(job, Job) and project.worklist.has_local_answers:
        retrain = job.retrain_local_model
    with (
        listen("127.0.0.1", port) as listener,
        closing(AnswerStore.for_review(project.store.path, is_checked=True)) as store,
        closing(Session(project, store, retrain, finder)) as session,
    ):
        page = ReviewApp(session, partial(_write_output, job, store) if job else None, name)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}{page.path}"
        typer.echo(f"Review at {link}\nEach label is saved as you give it. Press Ctrl-C to stop.")
        # Without a display, Python may start a browser inside this terminal.
        if opens_browser and (sys.platform != "linux" or os.environ.keys() & _DISPLAYS):
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        with suppress(KeyboardInterrupt):
            http_server(page.app, deadline=0).run([listener])
    _say_what_next(project.job)


def _keep_settings(request: Request, overlap: float | None) -> None:
    """Have later reviews, runs and reports use the settings that this review was given."""
    if request.max_error is None and overlap is None:
        return
    job = JobDescription.read(request.journal)
    with closing(AnswerStore.for_review(request.journal)) as store:
        keep_overlap(store, overlap)
        if request.max_error is not None and job:
            job.from_review["max_error"] = request.max_error
            job.write(store)


def _say_what_next(job: JobDescription | None) -> None:
    if job and job.output is None:
        typer.echo("Call `classify_table` again with this journal to use the labels.")
    elif job and job.pilot:
        typer.echo(_AFTER_A_PILOT)
    elif job:
        typer.echo(_AFTERWARDS.format("combine" if job.combined else "classify"))
