"""`aggregator combine`."""

import csv
from dataclasses import replace
from typing import Annotated

import typer

from aggregator._errors import ConfigError
from aggregator.cli.classify import (
    ChosenAtRandom,
    JournalFile,
    LearnFrom,
    OutputDelimiter,
    OutputEncoding,
    OutputFile,
    OutputFormat,
    SaveState,
)
from aggregator.cli.encoder import EncoderPath, look_in_current_folder
from aggregator.cli.job_display import JobDisplay
from aggregator.cli.output import Overwrite
from aggregator.cli.reading import with_reading_flags
from aggregator.cli.samples import MaxError
from aggregator.job.combine.run import CombineJob
from aggregator.job.description import AnswerOptions
from aggregator.job.journal import journal_beside
from aggregator.tables import ReadOptions, WriteOptions

_PER_CLASS = "With --multi-label, it may be repeated as CLASS=COLUMN."


@with_reading_flags
def combine(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A file, or - for stdin.")],
    output: OutputFile,
    providers: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C", help="The columns of answers, or what their names start with."
        ),
    ] = None,
    long: Annotated[
        str | None,
        typer.Option(
            metavar="ITEM,PROVIDER,ANSWER", help="The columns, if each row is one answer."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="The classes. By default, those in the answers."),
    ] = None,
    ordinal: Annotated[
        bool, typer.Option("--ordinal", help="The classes are grades, from the lowest up.")
    ] = False,
    multi_label: Annotated[
        bool, typer.Option("--multi-label", help="Any number of the classes may hold.")
    ] = False,
    column: Annotated[
        list[str] | None, typer.Option(help="A column to show to reviewers. May be repeated.")
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="The method that decides.")] = "sml",
    features: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="The items' own text or numbers. Similar items then lend each other evidence.",
        ),
    ] = None,
    encoder: EncoderPath = None,
    max_error: MaxError = None,
    review_below: Annotated[
        float | None, typer.Option(help="Mark the rows whose confidence is below this.")
    ] = None,
    journal: JournalFile = None,
    truth_column: Annotated[
        list[str] | None,
        typer.Option(help=f"A column of true labels that only measure. {_PER_CLASS}"),
    ] = None,
    labels_column: Annotated[
        list[str] | None,
        typer.Option(
            help=f"A column of true labels that teach and are kept. {_PER_CLASS}",
            rich_help_panel="Learning",
        ),
    ] = None,
    chosen_at_random: ChosenAtRandom = False,
    learn_from: LearnFrom = None,
    save_state: SaveState = None,
    *,
    reading: ReadOptions,
    output_format: OutputFormat = None,
    output_delimiter: OutputDelimiter = None,
    output_encoding: OutputEncoding = None,
    overwrite: Overwrite = False,
) -> None:
    """Combine the answers that a file already holds, with no configuration."""
    if encoder is not None and features is None:
        raise ConfigError("--encoder reads the columns that --features names; name those too")
    if encoder is not None:
        look_in_current_folder()
    display = JobDisplay()
    job = CombineJob(
        options=AnswerOptions(
            providers=_names(providers, "--providers"),
            long=_names(long, "--long"),
            classes=_names(classes, "--classes"),
            multi_label=multi_label,
        ),
        features=_names(features, "--features") or (),
        encoder=encoder,
        overrides={
            "method": method,
            "max_error": max_error,
            "review_below": review_below,
            "ordinal": ordinal,
        },
        source=source,
        reading=replace(reading, columns=column or ()),
        output=output,
        writing=WriteOptions(output_format, output_delimiter, output_encoding),
        journal=journal or journal_beside(output),
        truth_columns=truth_column or (),
        labels_columns=labels_column or (),
        chosen_at_random=chosen_at_random,
        learn_from=learn_from or (),
        save_state=save_state,
        overwrite=overwrite,
        watcher=display,
    )
    display.show_outcome(job.run(), job)


def _names(text: str | None, flag: str) -> list[str] | None:
    """As in CSV, a name that holds a comma stands between quotation marks."""
    if text is None:
        return None
    names = [
        name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row
    ]
    if not names or not all(names):
        raise ConfigError(f"{flag} has an empty name; list the names with commas between them")
    return names
