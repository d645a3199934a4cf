"""`aggregator classify`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from aggregator._errors import StateError
from aggregator.cli.job_display import JobDisplay
from aggregator.cli.output import INTERRUPTED, SOME_FAILED, Overwrite
from aggregator.cli.reading import Columns, with_reading_flags
from aggregator.cli.samples import DEFAULT_CONFIG, ConfigFile, MaxError
from aggregator.job.journal import journal_beside
from aggregator.job.run import Job
from aggregator.job.writer import StoppedError
from aggregator.tables import ReadOptions, WriteOptions

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_PER_QUESTION = "With several questions, repeat it as QUESTION=COLUMN."
_LEARNING, _WRITING = "Learning", "Writing"


def _text(help: str, panel: str | None = None) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=help, rich_help_panel=panel)
    return option


OutputFile = Annotated[Path, typer.Option(help="The .csv, .jsonl or .parquet file to write.")]
JournalFile = Annotated[
    Path | None, typer.Option(help="Where answers are kept. By default, OUTPUT.journal.db.")
]
ChosenAtRandom = Annotated[
    bool,
    typer.Option(
        "--chosen-at-random",
        help="The rows of --labels-column were picked at random, so they can measure.",
        rich_help_panel=_LEARNING,
    ),
]
LearnFrom = Annotated[
    list[Path] | None,
    _text("Also learn from this journal or recording. May be repeated.", _LEARNING),
]
SaveState = Annotated[
    Path | None, _text("Save what was learnt, for the library or the service.", _LEARNING)
]
OutputFormat = Annotated[
    str | None, _text("The output's format. By default, its suffix says.", _WRITING)
]
OutputDelimiter = Annotated[
    str | None, _text("The output's delimiter. By default, a comma.", _WRITING)
]
OutputEncoding = Annotated[str | None, _text("The output's encoding. By default, UTF-8.", _WRITING)]


@with_reading_flags
def classify(
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A file, a folder of images, or - for stdin.")
    ],
    output: OutputFile,
    config: ConfigFile = DEFAULT_CONFIG,
    column: Columns = None,
    method: Annotated[
        str | None, _text("The method to use in place of the configuration's.")
    ] = None,
    max_error: MaxError = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the calls and their price, and stop.")
    ] = False,
    no_calls: Annotated[
        bool, typer.Option("--no-calls", help="Decide from the journal alone.")
    ] = False,
    journal: JournalFile = None,
    truth_column: Annotated[
        list[str] | None, _text(f"A column of true labels that only measure. {_PER_QUESTION}")
    ] = None,
    labels_column: Annotated[
        list[str] | None,
        _text(f"A column of true labels that teach and are kept. {_PER_QUESTION}", _LEARNING),
    ] = None,
    chosen_at_random: ChosenAtRandom = False,
    learn_from: LearnFrom = None,
    save_state: SaveState = None,
    features: Annotated[
        bool,
        typer.Option(
            "--features",
            help="Encode the items, so that similar ones lend each other evidence.",
            rich_help_panel=_LEARNING,
        ),
    ] = False,
    ask_again: Annotated[
        bool,
        typer.Option(
            "--ask-again",
            help="Replace the answers given before a provider changed or a class was added.",
        ),
    ] = False,
    keep_answers: Annotated[
        bool,
        typer.Option("--keep-answers", help="Use the answers given before a provider changed."),
    ] = False,
    max_wait: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long to wait for a provider that keeps failing. By default 180, "
            "or 30 if it has never answered.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict",
            help="Stop at a refused key or spent quota. Exit with 1 if any call gave no answer.",
        ),
    ] = False,
    sensitivity: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Send the rows only to providers with this much `trust`. The job remembers it.",
        ),
    ] = None,
    *,
    reading: ReadOptions,
    output_format: OutputFormat = None,
    output_delimiter: OutputDelimiter = None,
    output_encoding: OutputEncoding = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify every row of a file. Run it again to carry on, or to retry what failed."""
    overrides, display = {"method": method, "max_error": max_error}, JobDisplay()
    job = Job(
        config=config,
        overrides={name: value for name, value in overrides.items() if value is not None},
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
        ask_again=ask_again,
        keep_answers=keep_answers,
        sensitivity=sensitivity,
        max_wait=max_wait,
        is_strict=strict,
        uses_features=features,
        watcher=display,
    )
    display.show_unused(job)
    if dry_run:
        display.show_estimate(job.estimate(), job.settings)
        return
    try:
        with display, _seldom_collecting():
            outcome = job.run(makes_calls=not no_calls)
    except KeyboardInterrupt:
        display.stopped("Stopped.")
        raise typer.Exit(INTERRUPTED) from None
    except (StateError, StoppedError) as error:
        if not display.has_begun:
            raise
        display.stopped(f"Error: {error}.")
        raise typer.Exit(SOME_FAILED) from None
    display.show_outcome(outcome, job)
    gaps = outcome.gaps
    is_incomplete = gaps.missing or (strict and (gaps.turned_down or gaps.unreadable))
    if outcome.n_failed or outcome.is_over_budget or is_incomplete:
        raise typer.Exit(SOME_FAILED)


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Run the garbage collector less often, since each run visits every row under way."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
