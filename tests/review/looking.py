"""Open a finished job as the review page does."""

from pathlib import Path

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
