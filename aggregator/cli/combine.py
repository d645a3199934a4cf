"""`aggregator combine`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import ConfigError
from aggregator.cli.encoder import EncoderPath, look_in_current_folder
from aggregator.cli.job_display import JobDisplay, summary
from aggregator.cli.job_flags import names_in, with_job_flags
from aggregator.cli.output import print_lines
from aggregator.cli.samples import MaxError
from aggregator.job.combine.run import CombineJob
from aggregator.job.description import AnswerOptions


@with_job_flags
def combine(
    job_fields: dict[str, Any],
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
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class that a lone column of probabilities is for."),
    ] = None,
    instruction: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="What the task is, for reviewers. The job keeps it."),
    ] = None,
    descriptions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table with the columns class and description, for reviewers. The job keeps it.",
        ),
    ] = None,
    ordinal: Annotated[
        bool, typer.Option("--ordinal", help="The classes are grades, from the lowest up.")
    ] = False,
    multi_label: Annotated[
        bool, typer.Option("--multi-label", help="Any number of the classes may hold.")
    ] = False,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The method that decides. By default, the job's own, or refined."
        ),
    ] = None,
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
) -> None:
    """Combine the answers that a file already holds, with no configuration."""
    if encoder is not None:
        if features is None:
            raise ConfigError("--encoder reads the columns that --features names; name those too")
        look_in_current_folder()
    job = CombineJob(
        options=AnswerOptions(
            providers=names_in(providers, "--providers"),
            long=names_in(long, "--long"),
            classes=names_in(classes, "--classes"),
            multi_label=multi_label,
            missing=job_fields["missing"],
            positive=positive,
        ),
        features=names_in(features, "--features") or (),
        encoder=encoder,
        instruction=instruction,
        descriptions=descriptions,
        overrides={
            "method": method,
            "max_error": max_error,
            "review_below": review_below,
            "ordinal": ordinal,
        },
        watcher=JobDisplay(),
        **job_fields,
    )
    print_lines(summary(job.run(), job))
