"""`aggregator evaluate`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from aggregator._display import as_json as json_of
from aggregator.cli.output import plain_console, printable
from aggregator.cli.samples import MaxError
from aggregator.job.features import WITHOUT_FEATURES, FeatureSource
from aggregator.live.overview import overall_audit
from aggregator.report.audit import audit_recording, prices_of
from aggregator.report.comparison import Evaluation, evaluate_recording
from aggregator.report.frugal import FrugalReport, replay_frugally
from aggregator.routing.planner import USUAL_CHANGE_RATE, WARM_UP
from aggregator.storage.reader import read_questions

_ROOM_FOR_NAMES = 10

RecordingFile = Annotated[Path, typer.Argument(help="A SQLite or .npz recording.")]
QuestionName = Annotated[
    str | None, typer.Option(help="Only this question, or with multi_label this class.")
]


def evaluate(
    recording: RecordingFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with fractions.")] = False,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this method. May be repeated."),
    ] = None,
    frugal: Annotated[
        bool, typer.Option("--frugal", help="Also replay it in frugal mode, with the first method.")
    ] = False,
    change_rate: Annotated[
        float | None,
        typer.Option(
            help=f"For --frugal: the share of labels that may change ({USUAL_CHANGE_RATE})."
        ),
    ] = None,
    max_error: MaxError = None,
    question: QuestionName = None,
) -> None:
    """Compare the methods and the providers on recorded answers, with no calls."""
    task, recordings = read_questions(recording, question)
    if FeatureSource.read(recording).is_used:
        typer.echo(WITHOUT_FEATURES, err=True)
    console, reports, audits, prices = plain_console(), {}, {}, dict[str, float | None]()
    for name, recorded in zip(task.by_name, recordings, strict=True):
        evaluation, replay = evaluate_recording(recorded, method or None), None
        first = next(iter(evaluation.methods))
        if frugal or change_rate is not None:
            rate = USUAL_CHANGE_RATE if change_rate is None else change_rate
            replay = replay_frugally(recorded, first, rate)
        audits[name] = audit = audit_recording(recorded, first, max_error)
        audit = audit if task.is_single else replace(audit, cheapest=None)
        prices |= zip(recorded.providers, prices_of(recorded).tolist(), strict=True)
        reports[name] = json_of(evaluation) | {"audit": json_of(audit)}
        reports[name] |= {"frugal": json_of(replay)} if replay else {}
        if not as_json:
            console.print(printable(f"Question {name!r}") + "\n" if name else "", end="")
            _show(evaluation, console)
            taught = "as served" if recorded.served is not None else "taught by the true labels"
            console.print(f"\nAudit of {first}{f', {taught}' * bool(audit.labels)}")
            console.print(str(audit), soft_wrap=True)
            if replay:
                _show_replay(replay, console)
            console.print("\n" * bool(name), end="")
    overall = overall_audit(task, audits, prices)
    if as_json:
        whole = reports.get("") or {"questions": reports, "audit": json_of(overall)}
        typer.echo(json.dumps(whole, indent=2, allow_nan=False))
    elif not task.is_single:
        console.print(f"All the questions\n{overall}", soft_wrap=True)


def _show_replay(replay: FrugalReport, console: Console) -> None:
    rows = {"calls": [_percent(replay.share_of_calls), _percent(1)]}
    if replay.cost is not None:
        rows["cost"] = [f"{cost:,.4f}" for cost in (replay.cost, replay.cost_asking_all)]
    if replay.accuracy is not None:
        rows["accuracy"] = [_percent(replay.accuracy), _percent(replay.accuracy_asking_all)]
    rows["labels changed"] = [_percent(replay.change_rate), ""]
    title = f"Frugal mode, with {replay.method}"
    console.print()
    console.print(_table(title, [f"frugal = {replay.allowed_change_rate:g}", "asking all"], rows))
    n_first = min(WARM_UP, replay.items)
    console.print(f"The first {n_first} of these {replay.items:,} items went to everyone.")


def _show(evaluation: Evaluation, console: Console) -> None:
    truth = (
        f"{evaluation.labelled:,} with a true label" if evaluation.labelled else "no true labels"
    )
    console.print(
        f"{evaluation.items:,} items, {len(evaluation.providers)} providers, "
        f"{len(evaluation.classes)} classes; {truth}."
    )
    if evaluation.unanswered:
        console.print(f"No provider answered {evaluation.unanswered:,} of the items.")
    if evaluation.local:
        console.print(
            f"The local model answered {evaluation.local:,} items. The audit covers them, but "
            "the count of true labels and the tables describe only the other items, "
            "which are mostly harder."
        )
    if picked := evaluation.labelled - evaluation.labelled_at_random:
        console.print(
            f"{picked:,} labels were not chosen at random, or repeat an item, and score nothing."
        )
    for table in (_scored if evaluation.labelled_at_random else _unscored)(evaluation):
        # Too narrow a terminal must wrap the lines, or rich would cut the figures.
        headings = sum(max(len(str(column.header)), len("100.0%")) + 1 for column in table.columns)
        console.width = max(console.width, headings + _ROOM_FOR_NAMES)
        console.print()
        console.print(table)
    for name, report in evaluation.methods.items():
        if report.fallback:
            console.print(printable(f"{name} fell back to averaging: {report.fallback}"))
    if not evaluation.labelled_at_random:
        console.print("\nAgreement is not accuracy: providers can be wrong together.")


def _scored(evaluation: Evaluation) -> Iterable[Table]:
    yield _table(
        "Methods",
        ["accuracy", "balanced accuracy", "calibration error"],
        {
            name: [
                _percent(r.accuracy),
                _percent(r.balanced_accuracy),
                f"{r.calibration_error:.3f}",
            ]
            for name, r in evaluation.methods.items()
        },
    )
    yield _table(
        "Providers, each on the items it answered",
        ["answered", "accuracy", "balanced accuracy"],
        {
            name: map(_percent, [r.answered, r.accuracy, r.balanced_accuracy])
            for name, r in evaluation.by_provider.items()
        },
    )
    name, report = next(iter(evaluation.methods.items()))
    if report.mean_absolute_error is not None:
        rows = {f"method {name}": each for name, each in evaluation.methods.items()}
        yield _table(
            "Grades",
            ["mean absolute error", "rank correlation"],
            {
                name: [_number(each.mean_absolute_error), _number(each.rank_correlation)]
                for name, each in (rows | evaluation.by_provider).items()
            },
        )
    kinds = report.precision, report.recall, report.f1
    yield _table(
        f"Classes, with {name}",
        ["precision", "recall", "F1"],
        {label: [_percent(kind[label]) for kind in kinds] for label in evaluation.classes},
    )
    yield _weights(evaluation)


def _unscored(evaluation: Evaluation) -> Iterable[Table]:
    methods = evaluation.methods
    if len(methods) > 1:
        yield _table(
            "Agreement between methods",
            list(methods),
            {
                name: [_percent(report.agreement_with_methods.get(other)) for other in methods]
                for name, report in methods.items()
            },
        )
    yield _table(
        "Agreement with each provider",
        list(methods),
        {
            name: [_percent(report.agreement_with_providers[name]) for report in methods.values()]
            for name in evaluation.providers
        },
    )
    yield _weights(evaluation)


def _weights(evaluation: Evaluation) -> Table:
    return _table(
        "Weights",
        list(evaluation.methods),
        {
            name: [f"{report.weights[name]:.3f}" for report in evaluation.methods.values()]
            for name in evaluation.providers
        },
    )


def _table(title: str, headings: Sequence[str], rows: Mapping[str, Iterable[str]]) -> Table:
    figures = [Column(heading, justify="right", no_wrap=True) for heading in headings]
    table = Table(
        Column("", overflow="fold"),
        *figures,
        title=title,
        title_justify="left",
        min_width=len(title),
        box=None,
        padding=(0, 1, 0, 0),
    )
    for name, cells in rows.items():
        table.add_row(printable(name), *cells)
    return table


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _number(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}"
