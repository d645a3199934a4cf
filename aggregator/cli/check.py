"""`aggregator check`."""

import asyncio
from typing import Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from aggregator._checkup import Checkup, check_config
from aggregator.cli.output import SOME_FAILED, plain_console, printable
from aggregator.cli.samples import (
    DEFAULT_CONFIG,
    ConfigFile,
    SampleFile,
    SampleJson,
    SampleText,
    Sensitivity,
    read_sample,
)

_MOST_LABELS_SHOWN = 20


def check(
    config: ConfigFile = DEFAULT_CONFIG,
    text: SampleText = None,
    as_json: SampleJson = None,
    file: SampleFile = None,
    sensitivity: Sensitivity = 0,
    not_private: Annotated[
        bool, typer.Option("--not-private", help="Let this sample exceed max_providers.")
    ] = False,
) -> None:
    """Send one sample to each provider, and show how its answer is read or what to change."""
    sample = read_sample(text, as_json, file, sensitivity)
    is_real = (text, as_json, file) != (None, None, None) and not not_private
    checkups = asyncio.run(check_config(config, sample, is_real=is_real))
    console = plain_console()
    for checkup in checkups:
        _show(checkup, console)
    n_working = sum(checkup.problem is None for checkup in checkups)
    console.print(f"{n_working} of {len(checkups)} providers work.")
    if n_working < 3:
        console.print("With fewer than three, answers are averaged and no weights are learnt.")
    if n_working < max(len(checkups), 1):
        raise typer.Exit(SOME_FAILED)


def _show(checkup: Checkup, console: Console) -> None:
    verdict, colour = ("FAILED", "red") if checkup.problem else ("ok", "green")
    latency = "" if checkup.seconds is None else f" in {checkup.seconds * 1000:.0f} ms"
    console.print(f"{printable(checkup.provider)}: {verdict}{latency}", style=f"bold {colour}")
    if checkup.readings:
        table = Table("its label", checkup.kind or "", "your class", box=None)
        readings = sorted(checkup.readings, key=lambda reading: reading.becomes != "(unmapped)")
        for reading in readings[:_MOST_LABELS_SHOWN]:
            table.add_row(reading.label, reading.value, reading.becomes)
        if len(readings) > _MOST_LABELS_SHOWN:
            table.add_row(f"and {len(readings) - _MOST_LABELS_SHOWN} more")
        console.print(Padding(table, (0, 1), expand=False))
    likeliest = sorted(checkup.answer.items(), key=lambda pair: -pair[1])[:5]
    read_as = "read as " + ", ".join(f"{name} {p:.3f}" for name, p in likeliest)
    console.print(f"  {checkup.problem or read_as}\n", soft_wrap=True)
