"""`aggregator ledger`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from aggregator._errors import ConfigError
from aggregator._results import LOCAL_MODEL
from aggregator.cli.output import printable
from aggregator.cli.samples import (
    DEFAULT_CONFIG,
    ConfigFile,
    with_sample_flags,
)
from aggregator.config.settings import load_settings
from aggregator.storage.ledger import Disclosure, Exposure, count_kept, summarise, who_saw


@with_sample_flags
def ledger(
    path: Annotated[
        Path | None, typer.Argument(help="The ledger. By default, the configuration's.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    key_file: Annotated[
        Path | None, typer.Option(help="The ledger's key, if it isn't beside the ledger.")
    ] = None,
    sample: Any = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Summarise what went to whom. Given a sample, say who saw that item."""
    if path is None:
        settings = load_settings(config)
        if settings.ledger is None:
            raise ConfigError(f'{config} names no ledger; add ledger = "ledger.db" at its top')
        path, key_file = settings.ledger, key_file or settings.key_file
    if sample is None:
        summary = summarise(path)
        n_kept = count_kept(path)
        kept = {LOCAL_MODEL: {"items": n_kept, "sendings": 0}} if n_kept else {}
        report: object = {name: vars(exposure) for name, exposure in summary.items()} | kept
        lines = _summary_lines(summary, n_kept)
    else:
        disclosures = who_saw(path, key_file, sample)
        report, lines = list(map(vars, disclosures)), _disclosure_lines(disclosures)
    typer.echo(json.dumps(report, indent=2) if as_json else "\n".join(map(printable, lines)))


def _summary_lines(summary: Mapping[str, Exposure], n_kept: int) -> Iterator[str]:
    if n_kept:
        yield f"{n_kept:,} items stayed at home: the local model answered, and nobody saw them."
    if not summary:
        yield "Nothing has been sent."
    for name, seen in summary.items():
        yield f"{name}: {seen.items:,} items, sent {seen.sendings:,} times"
        yield f"  from {seen.first} to {seen.last}"
        for title in ("hosts", "fields", "redacted", "outcomes"):
            if counts := getattr(seen, title).most_common():
                yield f"  {title}: {', '.join(f'{key} ({count:,})' for key, count in counts)}"


def _disclosure_lines(disclosures: list[Disclosure]) -> Iterator[str]:
    if not disclosures:
        yield "No provider was sent this item. It must match exactly, before any redaction."
    for each in disclosures:
        fields = f"; fields: {', '.join(each.fields)}" if each.fields else ""
        redacted = f"; redacted: {', '.join(each.redacted)}" if each.redacted else ""
        place = each.host or "local"
        yield f"{each.time}  {each.provider} ({place}): {each.outcome}{fields}{redacted}"
