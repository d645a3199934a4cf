"""`aggregator compare`."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from aggregator._errors import ConfigError
from aggregator.cli.comparison_display import as_json, changed_rows, comparison_lines
from aggregator.cli.evaluate import Level
from aggregator.cli.job_display import JobDisplay, estimate_lines
from aggregator.cli.job_flags import MaxWait
from aggregator.cli.output import INTERRUPTED, SOME_FAILED, Overwrite, print_lines
from aggregator.cli.reading import Columns, with_reading_flags
from aggregator.compare.run import open_comparison
from aggregator.fit.audit import check_level
from aggregator.job.description import files_of
from aggregator.job.journal import find_store
from aggregator.review.project import Request
from aggregator.storage.guard import Target
from aggregator.tables import ReadOptions, WriteOptions
from aggregator.tables.delimited import write_delimited
from aggregator.tables.writing import dialect


@with_reading_flags
def compare(
    output: Annotated[Path, typer.Argument(help="A job's output, or its journal.")],
    config: Annotated[
        Path, typer.Option(help="The new or changed providers, or a new `instruction`.")
    ],
    journal: Annotated[
        Path | None, typer.Option(help="The job's journal. By default, OUTPUT.journal.db.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Use only rows that no earlier comparison has used.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the calls and their price, and stop.")
    ] = False,
    export: Annotated[
        Path | None, typer.Option(help="Write the rows that got better or worse to this CSV file.")
    ] = None,
    wants_json: Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")] = False,
    level: Level = None,
    max_wait: MaxWait = None,
    source: Annotated[
        Path | None, typer.Option("--input", help="The items. By default, the job's input.")
    ] = None,
    column: Columns = None,
    *,
    reading: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Try a new prompt or provider on the reviewed rows, and say whether it is better."""
    store, display, target = find_store(output, journal), JobDisplay(), None
    if level is not None:
        check_level(level)
    if export is not None:
        if export.suffix.lower() != ".csv":
            raise ConfigError("--export writes a CSV file; end its name with .csv")
        needed = files_of(store) | ({"the input": source} if source else {})
        target = Target(
            path=export, kind="changes", overwrite=overwrite, needed=needed, journals=[store]
        )
        target.check()
    request = Request(
        journal=store,
        output=None if output == store else output,
        source=source,
        reading=replace(reading, columns=column or ()),
    )
    with open_comparison(request, config, display, is_fresh=fresh, is_trial=dry_run) as opened:
        if dry_run:
            print_lines(estimate_lines(opened.estimate(), opened.proposal.settings))
            return
        try:
            with closing(display):
                found = opened.run(level or opened.job.figures.level, max_wait)
        except KeyboardInterrupt:
            display.notice("Stopped. The answers so far are kept, and the same command carries on.")
            raise typer.Exit(INTERRUPTED) from None
        if target is not None:
            with target.writing(opened.journal.store) as file:
                like_input = dialect("csv", WriteOptions(), opened.table.style)
                write_delimited(file, *changed_rows(opened, found), *like_input)
        if wants_json:
            typer.echo(json.dumps(as_json(opened, found), indent=2, allow_nan=False))
        else:
            print_lines(comparison_lines(opened, found, config, export))
    if found.gaps.missing or found.progress.is_over_budget or not found.has_figures:
        raise typer.Exit(SOME_FAILED)
