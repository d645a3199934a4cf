"""`aggregator init`."""

import json
import re
import shlex
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import ConfigError
from aggregator.cli.output import Overwrite
from aggregator.config.presets import find_preset, presets, takes_model
from aggregator.storage.atomic import replacing
from aggregator.storage.guard import Target
from aggregator.tables.names import unused


def init(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("providers.toml"),
    preset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=MODEL]",
            help=f"A vendor to include. May be repeated. One of {', '.join(presets())}.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented starter configuration."""
    starter = files("aggregator.cli").joinpath("starter.toml").read_text("utf-8")
    text = _with_presets(starter, preset) if preset else starter
    # It is written to be edited, so it gets no seal, and only --overwrite replaces it.
    Target(path=path, kind="configuration", overwrite=overwrite).check()
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    typer.echo(
        f"Wrote {path}. Edit it, then run: aggregator check --config {shlex.quote(str(path))}"
    )


def _with_presets(starter: str, choices: list[str]) -> str:
    """Keep the starter's own settings, and list these providers in place of its examples."""
    head, tables, taken = starter.partition("\n# List three or more")[0], [], set[str]()
    # The user may change the classes and overlook these lines, so they say nothing of sentiment.
    head = re.sub(r"(?m)^instruction = .*", '# instruction = "Say here what the task is."', head)
    head = re.sub(r"descriptions\.\w+ = .*", 'descriptions.CLASS = "Say here what it means."', head)
    label_sets = []
    for choice in choices:
        name, _, model = choice.partition("=")
        try:
            preset = find_preset(name)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        label_sets.append(labels := preset.get("labels", ()))
        if "unsafe" in labels:
            head = re.sub(r"(?m)^classes = .*", 'classes = ["safe", "unsafe"]', head)
        own = f'name = "{unused(name, taken)}"\npreset = "{name}"'
        tables.append("\n".join(["[[providers]]", own, *_to_fill_in(preset, model), ""]))
    if len({"unsafe" in labels for labels in label_sets if labels}) > 1:
        raise ConfigError("these presets answer different questions; put them in separate files")
    return "\n".join([head, *tables])


def _to_fill_in(preset: dict[str, Any], model: str) -> Iterator[str]:
    if model or takes_model(preset):
        advice = "" if model else "   # a name from the vendor's list of models"
        yield f"model = {json.dumps(model or 'your-model', ensure_ascii=False)}{advice}"
    if "{resource}" in preset["url"]:
        yield f'url = "https://{preset["url"].split("/")[2].format(resource="your-resource")}"'
    if "aws" in preset:
        yield 'aws = { region = "us-east-1" }'
    if "api_key_env" in preset:
        yield f"# Its key is read from the environment variable {preset['api_key_env']}."
