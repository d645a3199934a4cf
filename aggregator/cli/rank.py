"""`aggregator rank` and `aggregator statistics`."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column, Table

from aggregator._errors import ConfigError, InputError
from aggregator._validation import suggest
from aggregator.cli.domain_files import DomainFiles
from aggregator.cli.encoder import EncoderPath, load_encoder
from aggregator.cli.output import SOME_FAILED, Overwrite, plain_console, printable
from aggregator.cli.reading import with_reading_flags
from aggregator.config.provider import Provider
from aggregator.config.settings import load_settings
from aggregator.live.aggregator import Aggregator
from aggregator.storage.guard import Target
from aggregator.tables import ReadOptions
from aggregator.transfer.comparison import SAMPLE_SIZE, Ranking
from aggregator.transfer.domains import (
    STATISTICS_FILE,
    SUMMARY_SIZE,
    DomainStatistics,
    rank_domains,
    summarise_domain,
)
from aggregator.transfer.rank import check_one_question, rank_providers

# Every provider is to answer every item, and the user's state and recording are left alone.
_ONLY_ASK: dict[str, Any] = {
    "method": "average",
    "local_model": None,
    "min_answers": 1,
    "enough_answers": None,
    "frugal": None,
    "state": None,
    "record": None,
}

EncoderName = Annotated[
    str | None, typer.Option(help="The encoder's name in statistics, in place of its own.")
]
TextColumn = Annotated[
    str | None,
    typer.Option("--column", help="The table's column of text. By default, all are numbers."),
]
LabelColumnName = Annotated[
    str, typer.Option(help="The table's column of labels, which is no feature.")
]
SampleSeed = Annotated[int, typer.Option(help="The seed that picks the sampled items.")]


@with_reading_flags
def statistics(
    items: Annotated[Path, typer.Argument(help="A table, image folder, .npy or .npz.")],
    output: Annotated[Path, typer.Option(help="The .npz file to write.")],
    encoder: EncoderPath = None,
    encoder_name: EncoderName = None,
    column: TextColumn = None,
    label_column: LabelColumnName = "label",
    sample_size: Annotated[int, typer.Option(help="The most items to encode.")] = SUMMARY_SIZE,
    seed: SampleSeed = 0,
    *,
    reading: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Summarise a domain as a mean and a covariance, to publish in place of samples."""
    needed = {"the items": items}
    target = Target(path=output, kind="statistics file", overwrite=overwrite, needed=needed)
    target.check()
    with DomainFiles(column, label_column, reading) as files:
        summary = summarise_domain(
            files.items(items), str(items), load_encoder(encoder), encoder_name, sample_size, seed
        )
    with target.writing() as file:
        STATISTICS_FILE.dump(file, {}, asdict(summary))
    typer.echo(
        printable(
            f"Wrote {output}: {len(summary.mean):,} features of {summary.count:,} items, "
            f"with the encoder {summary.encoder_name!r}."
        )
    )
    if summary.count <= len(summary.mean):
        typer.echo("With no more items than features, it reveals much about each of them.")


@with_reading_flags
def rank(
    source: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]FILE",
            help="Items like those a model was trained on; repeatable. With --config they need "
            "labels, and NAME picks providers, as in 'vendor-*'. Without, statistics will do.",
        ),
    ],
    target: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]FILE", help="Your own items, unlabelled. Repeat to compare targets."
        ),
    ],
    config: Annotated[
        Path | None,
        typer.Option(help="Ask these providers. Without it, rank the domains with no calls."),
    ] = None,
    encoder: EncoderPath = None,
    encoder_name: EncoderName = None,
    column: TextColumn = None,
    label_column: LabelColumnName = "label",
    label_weight: Annotated[
        float,
        typer.Option(
            "--label-weight",
            "--lambda",
            help="With --config: how much labels count beside features.",
        ),
    ] = 1.0,
    scaling: Annotated[
        str, typer.Option(help="With --config: scale features by standard, unit or none.")
    ] = "standard",
    sample_size: Annotated[
        int | None,
        typer.Option(
            help=f"Items taken from each file: {SAMPLE_SIZE} with --config, else {SUMMARY_SIZE}."
        ),
    ] = None,
    seed: SampleSeed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Predict which provider or source domain suits your items best, without labelling them.

    A file is a table that `classify` could read, a .npy, or a .npz with `items` and `labels`.
    A folder holds images, each in a subfolder named after its class if labels are needed.
    """
    sources, targets = [*map(_named, source)], _by_name([*map(_named, target)])
    settings: dict[str, Any] = {"encoder": load_encoder(encoder), "seed": seed}
    if sample_size is not None:
        settings["sample_size"] = sample_size
    with DomainFiles(column, label_column, reading) as files:
        files.check_same_columns([*(path for _, path in sources), *targets.values()])
        if config is not None:
            settings |= {"label_weight": label_weight, "scaling": scaling}
            ranking = asyncio.run(_through_providers(config, sources, targets, files, settings))
        elif (label_weight, scaling) != (1.0, "standard"):
            raise ConfigError("--label-weight and --scaling apply to providers; add --config")
        else:
            settings["encoder_name"] = encoder_name
            ranking = _from_statistics(_by_name(sources), targets, files, settings)
    if as_json:
        report = asdict(ranking) | {"weights": ranking.weights}
        typer.echo(json.dumps(report, indent=2, allow_nan=False))
    else:
        _show(ranking)
    if ranking.notes.keys() - ranking.scores.keys():
        raise typer.Exit(SOME_FAILED)


async def _through_providers(
    config: Path,
    sources: Sequence[tuple[str | None, Path]],
    targets: dict[str, Path],
    files: DomainFiles,
    settings: dict[str, Any],
) -> Ranking:
    for path in [*(path for _, path in sources), *targets.values()]:
        if STATISTICS_FILE.recognises(path):
            raise InputError(
                f"{path} holds statistics, and providers are scored on items; "
                "give those, or leave out --config to rank the domains"
            )
    loaded = load_settings(config)
    check_one_question(loaded.task)
    providers, classes, renames = loaded.providers, loaded.classes, loaded.renamed_classes
    source_of = _match(sources, providers)
    asked = [provider for provider in providers if provider.name in source_of]
    if left_out := len(providers) - len(asked):
        typer.echo(f"Not asked, for want of a --source: {left_out} of the providers.", err=True)
    if len(targets) > 1 and len(asked) > 1:
        raise ConfigError("targets are compared for one provider; pick it with --source NAME=FILE")
    labelled = {path: files.labelled(path, classes, renames) for path in source_of.values()}
    items = {name: files.items(path) for name, path in targets.items()}
    source: Any = {name: labelled[path] for name, path in source_of.items()}
    async with Aggregator.from_config(config, providers=asked, **_ONLY_ASK) as aggregator:
        return await rank_providers(
            aggregator,
            source=next(iter(labelled.values())) if len(labelled) == 1 else source,
            target=next(iter(items.values())) if len(items) == 1 else items,
            **settings,
        )


def _from_statistics(
    sources: dict[str, Path], targets: dict[str, Path], files: DomainFiles, settings: dict[str, Any]
) -> Ranking:
    def summary(path: Path) -> DomainStatistics:
        if STATISTICS_FILE.recognises(path):
            return DomainStatistics.load(path)
        return summarise_domain(files.items(path), str(path), **settings)

    if len(sources) > 1 and len(targets) > 1:
        raise ConfigError("give one --target to rank sources, or one --source to compare targets")
    ranked, others = (sources, targets) if len(targets) == 1 else (targets, sources)
    (reference,) = others.values()
    domains = {name: summary(path) for name, path in ranked.items()}
    return rank_domains(domains, against=summary(reference))


def _named(argument: str) -> tuple[str | None, Path]:
    name, _, path = argument.partition("=")
    if not path or Path(argument).exists():
        return None, Path(argument)
    return name, Path(path).expanduser()


def _by_name(files: Sequence[tuple[str | None, Path]]) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for given, path in files:
        if (name := given or path.stem) in named:
            raise ConfigError(f"two files are called {name!r}; tell them apart with NAME=FILE")
        named[name] = path
    return named


def _match(
    sources: Sequence[tuple[str | None, Path]], providers: Sequence[Provider]
) -> dict[str, Path]:
    """Return each provider's source. A file with no name serves whoever has no other."""
    names = [provider.name for provider in providers]
    source_of: dict[str, Path] = {}
    for pattern, path in sources:
        if pattern is None:
            continue
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ConfigError(f"--source: no provider is {pattern!r}; {suggest(pattern, names)}")
        for name in matches:
            if source_of.setdefault(name, path) != path:
                raise ConfigError(f"--source gives {name!r} two files; give it one")
    shared = [path for pattern, path in sources if pattern is None]
    if len(shared) > 1:
        raise ConfigError("say which providers each --source is for, as in --source vendor-a=FILE")
    if not shared:
        return source_of
    return {name: source_of.get(name, shared[0]) for name in names}


def _figure(value: float) -> str:
    return f"{value:#.4g}".removesuffix(".")


def _show(ranking: Ranking) -> None:
    console = plain_console()
    figures = {
        "score": ranking.scores,
        "mean entropy": ranking.entropies,
        "weight": ranking.weights,
    }
    shown = {heading: values for heading, values in figures.items() if values}
    columns = [Column(heading, justify="right", no_wrap=True) for heading in shown]
    table = Table(Column("", overflow="fold"), *columns, box=None, padding=(0, 2, 0, 0))
    for name in ranking.scores:
        table.add_row(printable(name), *(_figure(values[name]) for values in shown.values()))
    if ranking.scores:
        console.print(table)
        size = ranking.sample_size
        basis = "statistics alone" if size is None else f"{size:,} items of each domain"
        console.print(f"\nFrom {basis}. A lower score predicts higher accuracy.")
    for name, notes in ranking.notes.items():
        for note in notes:
            console.print(printable(f"{name}: {note}"), soft_wrap=True)
