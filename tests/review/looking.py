"""Open a finished job as the review page does, and page through its rows."""

from pathlib import Path

from aggregator.review.lookup import Filter, find_rows
from aggregator.review.project import Request, open_project
from aggregator.tables import ReadOptions


def opened(journal="out.csv.journal.db", source=None, id_column=None, columns=()):
    request = Request(
        journal=Path(journal),
        output=None,
        source=source and Path(source),
        reading=ReadOptions(columns),
        id_column=id_column,
        settings=None,
        max_error=None,
    )
    return open_project(request)


def every_row(project, among=None, **wanted):
    fits, found, after = project.worklist.refit(), [], 0
    while after is not None:
        rows, after = find_rows(project, fits, Filter(**wanted), among, after)
        assert len(rows) <= 50
        found += rows
    return project.positions[found].tolist()
