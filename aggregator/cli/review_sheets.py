"""What `aggregator review` does, and prints, with `--export` and `--import`."""

from contextlib import closing
from pathlib import Path

import typer

from aggregator._audit import reviewer_agreement
from aggregator._errors import AggregatorError, ConfigError
from aggregator.cli.job_display import JobDisplay
from aggregator.cli.output import printable
from aggregator.fit.finding import Search
from aggregator.fit.overview import audit_of_reviewers
from aggregator.job.description import JobDescription
from aggregator.review.edited_output import import_corrections, is_output
from aggregator.review.guide import guide_for, write_guide
from aggregator.review.importing import Imported, Sheets
from aggregator.review.project import Project, Request, open_project
from aggregator.review.search import Finder
from aggregator.review.spreadsheet import (
    export_rows,
    export_search,
    import_sheet,
    is_workbook,
    sheet_target,
)
from aggregator.review.team import Team, overlap_of, sheets_out
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.reviews import Reviewer


def export_sheet(
    project: Project, path: Path, count: int, finder: Finder | None, name: str, *, overwrite: bool
) -> None:
    store, reviewer = project.store, Reviewer(name)
    if not name and overlap_of(store):
        raise ConfigError(
            "this review gives some rows to two people, so say whose sheet this is with "
            "--reviewer NAME. To end that, give --overlap 0"
        )
    target = sheet_target(
        store,
        path,
        overwrite=overwrite,
        on_copy=lambda copy: _say(f"The earlier file is kept as {copy}."),
    )
    guide = guide_for(project.task, is_search=finder is not None, is_workbook=is_workbook(path))
    if finder is None:
        n_rows = export_rows(project, target, guide, count, reviewer)
    else:
        n_rows, search = export_search(project, target, guide, count, reviewer, finder)
        _show_search(search, finder)
    _say(f"Wrote {path}: {n_rows:,} rows to label.")
    _say(*sheets_out(Team(project, store).held_by_others(reviewer)))
    if not n_rows:
        return
    _say(*guide.lines())
    if is_workbook(path):
        _say("The same text is in the workbook's second tab.")
    elif guide.is_needed:
        _say(f"The same text is in {write_guide(store, target, guide)}. Send it with the sheet.")
        _say("A sheet whose name ends with .xlsx holds that text, and lists the classes to pick.")
    if project.job and project.job.combined:
        _say("To add a class, run `aggregator combine` again with --classes.")
    _say(f"Then run this command with --import {path} in place of --export.")


def import_file(request: Request, path: Path, name: str, *, overwrite: bool) -> Imported:
    job, reading = JobDescription.read(request.journal), request.reading
    if job and is_output(path, job.task, reading):
        notice = JobDisplay().notice
        done = import_corrections(path, job, request, notice, reviewer=name, overwrite=overwrite)
    else:
        with closing(AnswerStore.for_review(request.journal)) as store:
            done = import_sheet(store, path, reading, reviewer=name, overwrite=overwrite)
    whose = f" by {done.reviewer!r}" if done.reviewer else ""
    _say(f"Read {done.n_labels:,} labels{whose}, of which {done.n_changed:,} are new or changed.")
    if done.repeated:
        _say(_repeats(done, has_moved=overwrite))
    if done.n_outdated:
        _say(f"{done.n_outdated:,} were corrected since the last import, and stay so.")
    if done.n_disputed:
        _say(f"{done.n_disputed:,} of them disagree with another reviewer's, and both are kept.")
    if done.n_skipped:
        _say(
            f"{done.n_skipped:,} rows among the labelled ones have no label, and count as "
            "skipped. They widen the intervals until you fill them in."
        )
    if done.n_awaited:
        _say(
            f"The last {done.n_awaited:,} rows have no label, and come first on the next sheet or "
            "page. Any labels for rows after them measure only once these have labels too."
        )
    return done


def report_standing(
    request: Request, imported: Imported, find: str | None, min_recall: float | None
) -> None:
    """Give the reviewers' agreement, and how far any search has got.

    Without flags, describe the search that the latest sheet was for.
    """
    with AnswerStore.reading(request.journal) as store:
        if find is None and imported.is_of_search and (latest := Sheets.read(store).search):
            find, min_recall = latest
        if find is None and len(store.reviews.names()) < 2:
            return
    try:
        with open_project(request) as project:
            fits = project.worklist.refit()
            _say(*reviewer_agreement(audit_of_reviewers(project.task, fits)))
            if find is not None:
                finder = Finder(project, find, min_recall)
                _show_search(finder.queue(fits).search, finder)
    except AggregatorError as error:
        message = f"The labels are saved, but their figures can't be given: {error}"
        typer.echo(printable(message), err=True)


def _repeats(done: Imported, *, has_moved: bool) -> str:
    n_rows = len({item for each in done.repeated for item in each.labels})
    others = " and ".join(sorted({repr(each.reviewer) for each in done.repeated}))
    earlier = f"{n_rows:,} rows of this sheet had been imported as labelled by {others}."
    if has_moved:
        return f"{earlier} Those labels have moved to {done.reviewer!r}."
    return (
        f"{earlier} They stay so, since one sheet never counts for two people. If that name was "
        "wrong, add --overwrite to move them."
    )


def _show_search(search: Search, finder: Finder) -> None:
    _say(str(search))
    if finder.goal.min_recall is None:
        _say("To learn when you may stop, add a goal such as --min-recall 0.95.")


def _say(*texts: str) -> None:
    for text in texts:
        for line in text.splitlines():
            typer.echo(printable(line))
