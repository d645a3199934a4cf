"""`aggregator export`."""

from pathlib import Path
from typing import Annotated

import typer

from aggregator.cli.evaluate import QuestionName, RecordingFile
from aggregator.cli.output import Overwrite, printable
from aggregator.job.description import files_of
from aggregator.storage.guard import Target
from aggregator.storage.reader import read_recording
from aggregator.storage.recording import EXCHANGE, arrays_to_save


def export(
    recording: RecordingFile,
    output: Annotated[Path, typer.Option(help="The .npz file to write.")],
    question: QuestionName = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recording as NumPy arrays, to share or to analyse."""
    target = Target(path=output, kind="export", overwrite=overwrite, needed=files_of(recording))
    target.check()
    recorded = read_recording(recording, question)
    with target.writing() as file:
        EXCHANGE.dump(file, {}, arrays_to_save(recorded, output))
    typer.echo(printable(f"Wrote {len(recorded.votes):,} items to {output}."))
