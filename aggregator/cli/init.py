"""`aggregator init`."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from aggregator._errors import ConfigError


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("providers.toml"),
) -> None:
    """Write a commented starter configuration."""
    try:
        path.touch(0o600, exist_ok=False)  # It may come to hold a key.
        path.write_bytes(files("aggregator.cli").joinpath("starter.toml").read_bytes())
    except FileExistsError:
        raise ConfigError(f"{path} already exists; name another file") from None
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    typer.echo(
        f"Wrote {path}. Edit it, then run: aggregator check --config {shlex.quote(str(path))}"
    )
