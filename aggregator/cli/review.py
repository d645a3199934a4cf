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

from aggregator._errors import AggregatorError, ConfigError
from aggregator.cli.encoder import look_in_current_folder
from aggregator.cli.job_display import JobDisplay, summary
from aggregator.cli.output import printable
from aggregator.cli.reading import Columns, with_reading_flags
from aggregator.cli.samples import DEFAULT_CONFIG, MaxError
from aggregator.cli.serve import require_service_extra
from aggregator.config.learning import LearningSettings
from aggregator.config.settings import load_settings
from aggregator.config.task import Task
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.fit.finding import Search
from aggregator.job.combine.run import CombineJob
from aggregator.job.description import JobDescription
from aggregator.job.features import FeatureSource
from aggregator.job.files import FileJob
from aggregator.job.journal import is_of_combine, journal_beside
from aggregator.job.run import Job
from aggregator.review.edited_output import import_corrections, is_output
from aggregator.review.importing import Imported, Sheets
from aggregator.review.project import Project, Request, open_project
from aggregator.review.search import Finder, read_goal
from aggregator.review.session import Session
from aggregator.review.spreadsheet import (
    columns_to_fill,
    export_rows,
    export_search,
    import_sheet,
    sheet_target,
)
from aggregator.storage.answer_store import AnswerStore, is_store
from aggregator.tables import ReadOptions
from aggregator.tables.class_reader import NO_CLASS
from aggregator.tables.names import fold

_DISPLAYS = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}
_AFTERWARDS = "Run the same `aggregator {}` command again to use the labels."


@with_reading_flags
def review(
    output: Annotated[Path, typer.Argument(help="A job's output, or a service's recording.")],
    journal: Annotated[
        Path | None, typer.Option(help="The job's journal. By default, OUTPUT.journal.db.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write rows to label to this CSV file.")
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=MOST_LABELS, help="How many rows to export.")
    ] = 100,
    sheet_to_import: Annotated[
        Path | None,
        typer.Option("--import", help="Read the labels in an exported file, or an edited output."),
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
    store = journal or _find_store(output)
    if not store.is_file():
        raise ConfigError(f"there is no journal at {store}; name it with --journal")
    if config and is_of_combine(store):
        raise ConfigError(f"{store} has no configuration; give settings to `aggregator combine`")
    if settings := load_settings(config) if config else None:
        _change_classes(store, settings.task)
    LearningSettings(max_error=max_error)  # Refuse a bad limit before an import stores labels.
    _check_goal(store, find, min_recall)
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
        imported = _import(request, sheet_to_import, overwrite=overwrite)
        _keep_setting(request)
        if imported.is_of_search or find is not None:
            _report_search(request, find, min_recall)
        _say_what_next(JobDescription.read(store))
        return
    if export is None:
        require_service_extra("the review page", "or review in a spreadsheet, with --export")
    with open_project(request, with_features=export is None or find is not None) as project:
        _keep_setting(request)
        for note in project.notes:
            typer.echo(printable(note), err=True)
        finder = None if find is None else Finder(project, find, min_recall)
        if export is None:
            again = _job_again(project, request, config)
            _serve(project, again, finder, port, opens_browser=not no_browser)
        else:
            _export(project, export, count, finder, overwrite=overwrite)


def _export(
    project: Project, export: Path, count: int, finder: Finder | None, *, overwrite: bool
) -> None:
    def tell(copy: Path) -> None:
        typer.echo(printable(f"The earlier sheet is kept as {copy}."))

    target = sheet_target(project.store, export, overwrite=overwrite, on_copy=tell)
    if finder is None:
        n_rows = export_rows(project, target, count)
    else:
        n_rows, search = export_search(project, target, count, finder)
        _show_search(search, finder)
    typer.echo(printable(f"Wrote {export}: {n_rows:,} rows to label."))
    if not n_rows:
        return
    how = "one of"
    if project.task.is_multi_label:
        nothing = "[]" if NO_CLASS in map(fold, project.task.by_name) else NO_CLASS
        how = f"{nothing} if no class holds, or with those that do, between semicolons"
    for name, classes in columns_to_fill(project.task).items():
        typer.echo(printable(f"Fill in {name} with {how}: {', '.join(classes)}"))
    if finder is None:
        typer.echo("Work from the top. You may stop at any row.")
    else:
        typer.echo("Work from the top, and label every row that you read, whatever its class.")
    if project.job and project.job.combined:
        typer.echo("To add a class, run `aggregator combine` again with --classes.")
    typer.echo(printable(f"Then run this command with --import {export} in place of --export."))


def _check_goal(path: Path, find: str | None, min_recall: float | None) -> None:
    if find is not None:
        with AnswerStore.reading(path) as store:
            read_goal(store.task, find, min_recall)
    elif min_recall is not None:
        raise ConfigError("--min-recall needs a class to search for; name it with --find")


def _report_search(request: Request, find: str | None, min_recall: float | None) -> None:
    """Without flags, describe the search that the latest sheet was for."""
    try:
        with open_project(request) as project:
            if find is None and (latest := Sheets.read(project.store).search):
                find, min_recall = latest
            if find is not None:
                finder = Finder(project, find, min_recall)
                _show_search(finder.queue(project.worklist.refit()).search, finder)
    except AggregatorError as error:
        message = f"The labels are saved, but the search can't be described: {error}"
        typer.echo(printable(message), err=True)


def _show_search(search: Search, finder: Finder) -> None:
    for line in str(search).splitlines():
        typer.echo(printable(line))
    if finder.goal.min_recall is None:
        typer.echo("To learn when you may stop, add a goal such as --min-recall 0.95.")


def _change_classes(path: Path, task: Task) -> None:
    """A configuration may change the classes, but a review can't start a new question."""
    with AnswerStore.reading(path) as store:
        if new := store.find_new_questions(task):
            raise ConfigError(
                f"{path} has no answers to the question {new[0]!r}. Classify with this "
                "configuration first, or leave out --config"
            )
    AnswerStore(path, task).close()


def _find_store(given: Path) -> Path:
    if given.is_file() and not journal_beside(given).exists() and is_store(given):
        return given
    return journal_beside(given)


def _import(request: Request, path: Path, *, overwrite: bool) -> Imported:
    job = JobDescription.read(request.journal)
    if job and is_output(path, job.task, request.reading):
        imported = import_corrections(path, job, request, JobDisplay().notice, overwrite=overwrite)
    else:
        with closing(AnswerStore.for_review(request.journal)) as store:
            imported = import_sheet(store, path, request.reading, overwrite=overwrite)
    typer.echo(
        f"Read {imported.n_labels:,} labels, of which {imported.n_changed:,} are new or changed."
    )
    if imported.n_outdated:
        typer.echo(f"{imported.n_outdated:,} were corrected since the last import, and stay so.")
    if imported.n_skipped:
        typer.echo(
            f"{imported.n_skipped:,} rows among the labelled ones have no label, and count as "
            "skipped. They widen the intervals until you fill them in."
        )
    return imported


def _job_again(project: Project, request: Request, config: Path | None) -> FileJob | None:
    """Return the job as its last run described it, if its input is still at hand."""
    if (described := project.job) is None:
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
    return Job(config=path, uses_features=features.is_used, **shared)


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
    project: Project, job: FileJob | None, finder: Finder | None, port: int, *, opens_browser: bool
) -> None:
    from aggregator.review.app import ReviewApp
    from aggregator.service.server import http_server, listen

    retrain = None
    if isinstance(job, Job) and project.worklist.has_local_answers:
        retrain = job.retrain_local_model
    with (
        listen("127.0.0.1", port) as listener,
        closing(AnswerStore.for_review(project.store.path)) as store,
        closing(Session(project, store, retrain, finder)) as session,
    ):
        page = ReviewApp(session, partial(_write_output, job, store) if job else None)
        link = f"http://127.0.0.1:{listener.getsockname()[1]}{page.path}"
        typer.echo(f"Review at {link}\nEach label is saved as you give it. Press Ctrl-C to stop.")
        # Without a display, Python may start a browser inside this terminal.
        if opens_browser and (sys.platform != "linux" or os.environ.keys() & _DISPLAYS):
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        with suppress(KeyboardInterrupt):
            http_server(page.app, deadline=0).run([listener])
    _say_what_next(project.job)


def _keep_setting(request: Request) -> None:
    """Have the job's later runs, and its report, use the limit that its review was given."""
    if request.max_error is not None and (job := JobDescription.read(request.journal)):
        job.from_review["max_error"] = request.max_error
        with closing(AnswerStore.for_review(request.journal)) as store:
            job.write(store)


def _say_what_next(job: JobDescription | None) -> None:
    if job:
        typer.echo(_AFTERWARDS.format("combine" if job.combined else "classify"))
