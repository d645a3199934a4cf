"""`aggregator check`."""

import asyncio
import math
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from aggregator._errors import ConfigError, InputError
from aggregator._items import Item
from aggregator.cli.diagnostics import UNMAPPED, Diagnosis, diagnose
from aggregator.cli.output import SOME_FAILED, plain_console, printable
from aggregator.cli.samples import (
    DEFAULT_CONFIG,
    DEFAULT_SAMPLE,
    ConfigFile,
    Sensitivity,
    with_sample_flags,
)
from aggregator.config.settings import load_settings

_MOST_LABELS_SHOWN = 20


@with_sample_flags
def check(
    config: ConfigFile = DEFAULT_CONFIG,
    sample: Any = None,
    example: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=TEXT",
            help="A plain case of a class, in place of the sample. May be repeated.",
        ),
    ] = None,
    example_file: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=FILE", help="Like --example, but the item is a file's bytes."),
    ] = None,
    sensitivity: Sensitivity = 0,
    not_private: Annotated[
        bool, typer.Option("--not-private", help="Let this sample exceed max_providers.")
    ] = False,
) -> None:
    """Send one sample to each provider, and show how its answer is read or what to change."""
    examples = [_example(each, sensitivity, is_file=False) for each in example or ()]
    examples += [_example(each, sensitivity, is_file=True) for each in example_file or ()]
    if sample is not None and examples:
        raise InputError("give a sample or examples, but not both")
    settings = load_settings(config)
    is_real = (sample is not None or examples) and not not_private
    if is_real and (settings.max_providers or math.inf) < len(settings.providers):
        raise ConfigError(
            f"max_providers is {settings.max_providers}, and check sends its sample to every "
            "provider; add --not-private if this sample is made up"
        )
    item = Item(DEFAULT_SAMPLE if sample is None else sample, sensitivity=sensitivity)
    diagnoses = asyncio.run(diagnose(settings, item, examples))
    console = plain_console()
    for diagnosis in diagnoses:
        _show(diagnosis, console)
    n_working = sum(diagnosis.problem is None for diagnosis in diagnoses)
    console.print(f"{n_working} of {len(diagnoses)} providers work.")
    if n_working < 3:
        console.print("With fewer than three, answers are averaged and no weights are learnt.")
    if any(p.redact for p in settings.providers) and settings.redaction.model is False:
        gap = "Redaction leaves in people's names and places, because redaction.model is false."
        console.print(gap, style="yellow", soft_wrap=True)
    if n_working < max(len(diagnoses), 1):
        raise typer.Exit(SOME_FAILED)


def _example(given: str, sensitivity: int, *, is_file: bool) -> tuple[str, Item]:
    name, _, value = given.partition("=")
    if not value or (is_file and not Path(value).is_file()):
        form = "CLASS=FILE, of a file that exists" if is_file else "CLASS=TEXT"
        raise InputError(f"give each example as {form}")
    return name, Item(Path(value).read_bytes() if is_file else value, sensitivity=sensitivity)


def _show(diagnosis: Diagnosis, console: Console) -> None:
    if diagnosis.problem:
        verdict, colour = "FAILED", "red"
    elif diagnosis.doubts:
        verdict, colour = "DOUBTFUL", "yellow"
    else:
        verdict, colour = "ok", "green"
    latency = "" if diagnosis.seconds is None else f" in {diagnosis.seconds * 1000:.0f} ms"
    console.print(f"{printable(diagnosis.provider)}: {verdict}{latency}", style=f"bold {colour}")
    if diagnosis.readings:
        table = Table("its label", diagnosis.kind or "", "your class", box=None)
        readings = sorted(diagnosis.readings, key=lambda reading: reading.becomes != UNMAPPED)
        for reading in readings[:_MOST_LABELS_SHOWN]:
            table.add_row(*reading)
        if len(readings) > _MOST_LABELS_SHOWN:
            table.add_row(f"and {len(readings) - _MOST_LABELS_SHOWN} more")
        console.print(Padding(table, (0, 1), expand=False))
    likeliest = sorted(diagnosis.answer.items(), key=lambda pair: -pair[1])[:5]
    read_as = "read as " + ", ".join(f"{name} {p:.3f}" for name, p in likeliest)
    for line in (diagnosis.problem or read_as, *map(printable, diagnosis.doubts)):
        console.print(f"  {line}", soft_wrap=True)
    console.print()
