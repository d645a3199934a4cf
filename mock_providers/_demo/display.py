"""The demo's progress bars and tables."""

import asyncio
from collections.abc import Iterable
from functools import partial
from statistics import fmean

from rich import box
from rich.columns import Columns
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table

from aggregator import DomainStatistics
from mock_providers._demo import experiment, jobs
from mock_providers._demo.experiment import Churn, Run
from mock_providers._demo.gains import N_LABELS, Gains, measure_gains
from mock_providers._demo.report import report_on
from mock_providers._digits import DOMAINS, load_digits
from mock_providers._errors import require_extra
from mock_providers._experts import ensure_trained
from mock_providers._server import Server, serve

_CHURN_TARGET, _LATE_DOMAIN = DOMAINS[0], DOMAINS[-1]
_JOB_TARGET = DOMAINS[0]


def show_training(console: Console) -> None:
    with progress_bars(console) as progress:
        _train(progress)


def show_demo(console: Console, *, all_methods: bool = False) -> None:
    require_extra("torch", "starlette", "uvicorn")
    console.print(
        "Each of four handwriting domains is held out in turn. Experts trained on the other three "
        "classify it over HTTP, and SML learns whom to trust from their answers alone.\n"
    )
    with progress_bars(console) as progress:
        _train(progress)
        starting = progress.add_task("Start the server", total=1)
        with serve() as server:
            progress.advance(starting)
            runs, churn = asyncio.run(_run(server, progress))
            at_home, next_step = _run_jobs(server, runs[_JOB_TARGET], progress)
        gains = _measure_gains(runs, progress)

    console.print("\n[bold]Weights learnt without labels, beside true accuracy (%)")
    console.print(Columns([_weights_table(target, run) for target, run in runs.items()]))
    console.print(f"\n[bold]Providers come and go during one stream of {_CHURN_TARGET} (%)")
    console.print(_churn_table(churn))
    for name, kind in churn.runs[-1].failures.items():
        console.print(f"Results report {name} as failed ({kind}); the others carry on.")
    console.print(report_on(churn.recording), markup=False, emoji=False, soft_wrap=True)
    console.print("\n[bold]Accuracy on the held-out domain (%)")
    console.print(comparison_table(_compare(runs)) if all_methods else _accuracy_table(runs))
    _show_gains(console, gains)
    _show_at_home(console, at_home, runs[_JOB_TARGET])
    console.print("\n[bold]Your turn")
    console.print(next_step, markup=False, emoji=False, soft_wrap=True)


def comparison_table(accuracies: dict[str, dict[str, float]]) -> Table:
    """From {held-out domain: {method: accuracy}}, a row for each method."""
    table = _table("Method", *accuracies, "Mean")
    for method in next(iter(accuracies.values())):
        shares = [by_method[method] for by_method in accuracies.values()]
        table.add_row(method, *_percentages([*shares, fmean(shares)]))
    return table


def _compare(runs: dict[str, Run]) -> dict[str, dict[str, float]]:
    digits = load_digits()
    sources = {name: DomainStatistics.from_items(data.images) for name, data in digits.items()}
    return {target: run.comparison(digits[target].images, sources) for target, run in runs.items()}


def progress_bars(console: Console) -> Progress:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console)


def _train(progress: Progress) -> None:
    task = progress.add_task("Train or load ten experts a domain", total=len(DOMAINS))
    for domain in DOMAINS:
        ensure_trained(domain)
        progress.advance(task)


async def _run(server: Server, progress: Progress) -> tuple[dict[str, Run], Churn]:
    digits = load_digits()
    task = progress.add_task("Select five of ten per source", total=len(DOMAINS))
    selected = {}
    for target in DOMAINS:
        selected[target] = await experiment.select(server, digits, target)
        progress.advance(task)

    runs = {}
    for target, data in digits.items():
        task = progress.add_task(f"Classify {target}", total=len(data.labels))
        runs[target] = await experiment.classify(
            selected[target], data, partial(progress.advance, task)
        )

    data = digits[_CHURN_TARGET]
    task = progress.add_task("Classify while providers change", total=len(data.labels))
    churn = await experiment.churn(
        server, selected[_CHURN_TARGET], _LATE_DOMAIN, data, partial(progress.advance, task)
    )
    return runs, churn


def _run_jobs(server: Server, run: Run, progress: Progress) -> tuple[jobs.AtHome, str]:
    digits, names = load_digits()[_JOB_TARGET], list(run.weights)
    task = progress.add_task("Classify with a local model", total=1)
    at_home = jobs.keep_at_home(server, names, digits)
    progress.advance(task)
    task = progress.add_task("Classify a folder to review", total=1)
    next_step = jobs.prepare_review(server, names, digits)
    progress.advance(task)
    return at_home, next_step


def _measure_gains(runs: dict[str, Run], progress: Progress) -> dict[str, Gains]:
    digits = load_digits()
    targets = progress.track(runs, description="Add features and true labels")
    return {target: measure_gains(runs[target], digits[target]) for target in targets}


def _show_gains(console: Console, gains: dict[str, Gains]) -> None:
    console.print(f"\n[bold]What the items' features and {N_LABELS} true labels add (%)")
    console.print(
        "With the pixels as features, similar digits lend each other evidence. Every column is "
        "SML on the same answers, scored on the digits that got no true label."
    )
    table = _table("Held out", "Answers alone", "With features", f"With {N_LABELS} labels", "Both")
    rows = [(x.answers_alone, x.with_features, x.with_labels, x.with_both) for x in gains.values()]
    for target, row in zip(gains, rows, strict=True):
        table.add_row(target, *_percentages(row))
    table.add_section()
    table.add_row("Mean", *_percentages(map(fmean, zip(*rows, strict=True))), style="bold")
    console.print(table)

    console.print("\n[bold]The audit beside the real accuracy")
    console.print(
        f"The audit sees only those {N_LABELS} labels. Its interval should hold the real accuracy "
        "nine times in ten."
    )
    table = _table("Held out", "The audit says", "Real accuracy")
    for target, each in gains.items():
        table.add_row(target, str(each.audit), f"{each.with_both:.1%}")
    console.print(table)


def _show_at_home(console: Console, at_home: jobs.AtHome, run: Run) -> None:
    console.print("\n[bold]Items that stayed at home")
    console.print(
        f"A local model learnt from the providers' answers, with no true labels. It answered "
        f"{at_home.n_kept:,} of the {at_home.n_items:,} {_JOB_TARGET} digits, and no provider saw "
        f"those. The labels were {at_home.accuracy:.1%} right, against "
        f"{run.combined('refined'):.1%} when every digit was sent. Both use the default method."
    )


def _table(first: str, *figures: str) -> Table:
    columns = (Column(header, justify="right", overflow="fold") for header in figures)
    return Table(first, *columns, box=box.ROUNDED)


def _percentages(shares: Iterable[float]) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def _accuracy_table(runs: dict[str, Run]) -> Table:
    means = experiment.mean_accuracies(list(runs.values()))
    table = _table("Held out", *means)
    for target, run in runs.items():
        table.add_row(target, *_percentages(run.accuracies().values()))
    table.add_section()
    table.add_row("Mean", *_percentages(means.values()), style="bold")
    return table


def _weights_table(target: str, run: Run) -> Table:
    table = _table(f"On {target}", "Weight", "Accuracy")
    accuracies = run.expert_accuracies()
    for name, weight in sorted(run.weights.items(), key=lambda pair: -pair[1]):
        table.add_row(name, *_percentages([weight, accuracies[name]]))
    return table


def _churn_table(churn: Churn) -> Table:
    table = _table("Stage", "Items", "Answering", "Joiners' weight", "Average", "SML")
    stages = ("Two domains", f"{_LATE_DOMAIN} joins", f"{churn.down} is down")
    for stage, run in zip(stages, churn.runs, strict=True):
        accuracies = run.accuracies()
        joiners = sum(run.weights.get(name, 0.0) for name in churn.joined)
        table.add_row(
            stage,
            str(len(run.truth)),
            f"{run.answered().any(axis=0).sum()} of {len(run.weights)}",
            *_percentages([joiners, accuracies["Average"], accuracies["SML"]]),
        )
    return table
