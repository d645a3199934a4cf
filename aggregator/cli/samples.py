"""The options by which a command takes one item."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import InputError
from aggregator._items import snapshot
from aggregator.cli.flags import with_flags

ConfigFile = Annotated[Path, typer.Option(help="The configuration file.")]
Sensitivity = Annotated[int, typer.Option(min=0, help="The item's sensitivity.")]
MaxError = Annotated[
    float | None, typer.Option(help="The share of accepted rows that may be wrong, such as 0.05.")
]
DEFAULT_CONFIG = Path("providers.toml")
DEFAULT_SAMPLE = "This is a test."


def _read_sample(
    text: Annotated[str | None, typer.Option("--sample", help="The item, as text.")] = None,
    sample_json: Annotated[
        str | None, typer.Option(help="The item, as a JSON array or object.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--sample-file", help="The item, as a file's bytes.", exists=True, dir_okay=False
        ),
    ] = None,
) -> Any:
    """Return None if no item is given."""
    if [text, sample_json, file].count(None) < 2:
        raise InputError("give only one of --sample, --sample-json and --sample-file")
    if sample_json is None:
        return text if file is None else file.read_bytes()
    try:
        parsed = json.loads(sample_json)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--sample-json is not valid JSON: {error}") from None
    return snapshot(parsed)


with_sample_flags = partial(with_flags, "sample", _read_sample)
