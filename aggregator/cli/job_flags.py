"""The options that `classify` and `combine` share."""

import csv
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import ConfigError
from aggregator.cli.flags import with_flags
from aggregator.cli.output import Overwrite
from aggregator.cli.reading import with_reading_flags
from aggregator.fit.dataset import USUAL_LEVEL
from aggregator.job.description import FigureOptions
from aggregator.job.journal import journal_beside
from aggregator.tables import ReadOptions, WriteOptions

_BY_NAME = "Repeat it as QUESTION=COLUMN, or with multi_label as CLASS=COLUMN."
MaxWait = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="SECONDS",
        help="How long to wait for a provider that keeps failing. By default 180, "
        "or 30 if it has never answered.",
    ),
]


def names_in(text: str | None, flag: str) -> list[str] | None:
    """As in CSV, a name that holds a comma stands between quotation marks."""
    if text is None:
        return None
    names = [
        name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row
    ]
    if not names or not (all(names) or flag == "--missing"):
        raise ConfigError(f"{flag} has an empty name; list the names with commas between them")
    return names


def learning_flag(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Learning")


def _figures_flag(*names: str, **options: Any) -> Any:
    return typer.Option(*names, **options, rich_help_panel="Figures")


def _writing_flag(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Writing")


@with_reading_flags
def _job_fields(
    source: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A file, or - for stdin. `classify` also takes a folder of images.",
        ),
    ],
    output: Annotated[Path, typer.Option(help="The .csv, .jsonl or .parquet file to write.")],
    column: Annotated[
        list[str] | None,
        typer.Option(
            help="The column of the items, which reviewers are shown. Repeat it for several fields."
        ),
    ] = None,
    journal: Annotated[
        Path | None, typer.Option(help="Where answers are kept. By default, OUTPUT.journal.db.")
    ] = None,
    truth_column: Annotated[
        list[str] | None,
        typer.Option(help=f"A column of true labels that only measure. {_BY_NAME}"),
    ] = None,
    labels_column: Annotated[
        list[str] | None,
        learning_flag(help=f"A column of true labels that teach and are kept. {_BY_NAME}"),
    ] = None,
    missing: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="The values that mean that a cell has no label."),
    ] = None,
    chosen_at_random: Annotated[
        bool,
        learning_flag(
            "--chosen-at-random",
            help="The rows that have a label in a column were picked at random, so they measure.",
        ),
    ] = False,
    learn_from: Annotated[
        list[Path] | None,
        learning_flag(help="Also learn from this journal or recording. May be repeated."),
    ] = None,
    save_state: Annotated[
        Path | None, learning_flag(help="Save what was learnt, for the library or the service.")
    ] = None,
    by: Annotated[
        list[str] | None,
        _figures_flag(metavar="COLUMN", help="Also give the figures for each group of rows."),
    ] = None,
    level: Annotated[
        float, _figures_flag(help="How often the intervals should hold the truth.")
    ] = USUAL_LEVEL,
    details: Annotated[
        bool,
        _figures_flag("--details", help="Add columns for the answers, the draw and regressions."),
    ] = False,
    *,
    reading: ReadOptions,
    output_format: Annotated[
        str | None, _writing_flag("The output's format. By default, its suffix says.")
    ] = None,
    output_delimiter: Annotated[
        str | None, _writing_flag("The output's delimiter. By default, the input's.")
    ] = None,
    output_encoding: Annotated[
        str | None,
        _writing_flag(
            "The output's encoding. By default, UTF-8, with any byte-order mark of the input."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> dict[str, Any]:
    """Return the fields of a `FileJob` that these flags give."""
    if by and by[1:]:
        raise ConfigError("give --by only once; to cross two columns, join them into one")
    return {
        "source": source,
        "reading": replace(reading, columns=column or ()),
        "output": output,
        "writing": WriteOptions(output_format, output_delimiter, output_encoding),
        "journal": journal or journal_beside(output),
        "truth_columns": truth_column or (),
        "labels_columns": labels_column or (),
        "missing": [""] if missing == "" else names_in(missing, "--missing") or [],
        "chosen_at_random": chosen_at_random,
        "learn_from": learn_from or (),
        "save_state": save_state,
        "overwrite": overwrite,
        "figures": FigureOptions(by=by[0] if by else None, level=level, details=details),
    }


with_job_flags = partial(with_flags, "job_fields", _job_fields)
