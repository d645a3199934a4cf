"""`aggregator preview`."""

import asyncio
import json
from base64 import b64encode
from dataclasses import asdict
from typing import Annotated, Any

import typer

from aggregator._items import Item
from aggregator.cli.output import printable
from aggregator.cli.request_preview import Preview, preview_config
from aggregator.cli.samples import (
    DEFAULT_CONFIG,
    DEFAULT_SAMPLE,
    ConfigFile,
    Sensitivity,
    with_sample_flags,
)


@with_sample_flags
def preview(
    config: ConfigFile = DEFAULT_CONFIG,
    sample: Any = None,
    sensitivity: Sensitivity = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what each provider would receive for one item, with keys masked. Send nothing."""
    item = Item(DEFAULT_SAMPLE if sample is None else sample, sensitivity=sensitivity)
    previews = asyncio.run(preview_config(config, item))
    if as_json:
        typer.echo(json.dumps([asdict(each) | _body(each) for each in previews], indent=2))
        return
    for each in previews:
        typer.echo("\n  ".join(map(printable, _lines(each))) + "\n")
    typer.echo("Nothing was sent.")


def _lines(shown: Preview) -> list[str]:
    if shown.withheld:
        return [f"{shown.provider} would get nothing", shown.withheld]
    redacted = f", with {', '.join(shown.redacted)} redacted" if shown.redacted else ""
    body = _body(shown)
    return [
        f"{shown.provider} would get this{redacted}",
        f"POST {shown.url}" if shown.url else "As the argument of a local function:",
        *(f"{name}: {value}" for name, value in shown.headers.items()),
        body["body"] or f"({len(shown.body):,} bytes; --json shows them)",
    ]


def _body(shown: Preview) -> dict[str, Any]:
    try:
        return {"body": shown.body.decode(), "body_base64": None}
    except UnicodeDecodeError:
        return {"body": None, "body_base64": b64encode(shown.body).decode()}
