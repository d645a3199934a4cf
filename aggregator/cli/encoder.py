"""`--encoder`, for the commands that turn items into features."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from aggregator.encoders import Encoder, make_encoder

EncoderPath = Annotated[
    str | None,
    typer.Option(
        "--encoder",
        metavar="SPEC",
        help="An ONNX model's hub id or folder, or module:function. The default needs no download.",
    ),
]


def load_encoder(spec: str | None) -> Encoder:
    if spec is not None:
        look_in_current_folder()
    return make_encoder(spec)


def look_in_current_folder() -> None:
    """An installed command doesn't import from there, though a user's module usually is there."""
    sys.path.append(str(Path.cwd()))
