"""A `Report` as text for a terminal, or as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from aggregator._audit import Estimate, in_points
from aggregator._display import as_json, as_text, percent, printable
from aggregator._results import ESTIMATES_NOTE, Scorecard
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.frontier import Frontier
from aggregator.report.data import Report
from aggregator.report.findings import (
    about_providers,
    findings_of,
    ranking_basis,
)
from aggregator.report.frugal import FrugalReport
from aggregator.report.method import prompts_of
from aggregator.report.text import amount
from aggregator.routing.planner import WARM_UP

_ROOM_FOR_NAMES = 10


def report_as_json(report: Report) -> dict[str, Any]:
    figures = {"method": report.method, "weights": report.weights, "audit": as_json(report.audit)}
    figures["summary"] = list(map(str, findings_of(report)))
    if report.frontier:
        figures["frontier"] = as_json(report.frontier)
    if report.sentences:
        figures["record"] = _record(report)
    if report.questions:
        return {"questions": {n: report_as_json(x) for n, x in report.questions.items()}, **figures}
    content = {
        "items": report.items,
        "labelled": report.labelled + report.not_random,
        "labelled_at_random": report.labelled,
        "unanswered": report.unanswered,
        "local": report.local or None,
        "providers": list(report.weights),
        "classes": list(report.classes),
        **figures,
        "methods": as_json(report.methods),
        "by_provider": as_json(report.by_provider),
        "scorecard": as_json(report.scorecard),
        "agreement": {
            name: {other: share and share.value for other, share in row.items()}
            for name, row in report.agreement.items()
        },
        "frugal": as_json(report.frugal),
    }
    return {key: value for key, value in content.items() if value is not None}


def _record(report: Report) -> dict[str, Any]:
    def moment(time: float | None) -> str | None:
        return datetime.fromtimestamp(int(time), UTC).isoformat() if time else None

    providers = {
        name: [
            vars(group)
            | {"setup": group.setup and group.setup.model_dump()}
            | {"first": moment(group.first), "last": moment(group.last)}
            for group in groups
        ]
        for name, groups in report.records.items()
    }
    return {"sentences": report.sentences, "providers": providers}


def show_summary(report: Report, console: Console) -> None:
    """Print the page's scorecard and its findings. Those come last, and so stay on the screen."""
    if report.job_method:
        console.print(f"This is what {report.method} would give in place of {report.job_method}.")
    for name, own in report.questions.items():
        console.print(f"Question {name!r}", soft_wrap=True)
        show_summary(replace(own, caveats=[], job_method=None), console)
        console.print()
    if report.questions:
        console.print("All the questions")
    if report.scorecard:
        console.print(_scorecard(report, report.scorecard), end="\n\n", soft_wrap=True)
    for line in (*report.caveats, *map(str, findings_of(report))):
        console.print(line, soft_wrap=True)


def _scorecard(report: Report, card: Scorecard) -> str:
    heading = "accuracy" if report.measured else "est. accuracy"
    rows = [["rank", "provider", "weight", heading, "agreement", "availability"]]
    for name, score in card.providers.items():
        accuracy = "" if (value := score.estimated_accuracy) is None else f"~{value:.0%}"
        if name in report.measured and value is not None and score.accuracy_interval:
            accuracy = str(Estimate(value, *score.accuracy_interval))
        agreement = "" if score.agreement is None else percent(score.agreement)
        figures = f"{score.weight:.3f}", accuracy, agreement, percent(report.coverage(name), 1)
        rows.append([str(score.rank or ""), printable(name), *figures])
    note = "" if report.measured or card.cannot_tell else ESTIMATES_NOTE
    warnings = [f"Warning: {warning}" for warning in card.warnings]
    return as_text(rows, ranking_basis(report), note, *warnings)


def show_report(report: Report, console: Console) -> None:
    _show_figures(report, console)
    if report.sentences:
        console.print("\n".join(["\nHow the labels were made", *report.sentences]), soft_wrap=True)
    for prompt, names in prompts_of(report).items():
        lines = [f"  {printable(line)}" for line in prompt.splitlines()]
        title = f"\nThe prompt of {', '.join(map(repr, names))}"
        console.print("\n".join([title, *lines]), soft_wrap=True)


def _show_figures(report: Report, console: Console) -> None:
    for name, own in report.questions.items():
        console.print(printable(f"Question {name!r}"))
        _show_figures(own, console)
        console.print()
    if report.questions:
        _show_audits(report, "All the questions", console)
        return
    if not report.methods:
        console.print("No provider has answered.")
        return
    _show_counts(report, console)
    _show_audits(report, "\nAudit", console)
    _show_comparison(report, console)
    if report.frugal:
        _show_replay(report.frugal, console)


def _show_audits(report: Report, title: str, console: Console) -> None:
    what = f"{title} of {report.method}" if report.classes else title
    if report.is_as_served:
        what += ", as served"
    elif report.n_taught:
        what += ", taught by the true labels"
    if report.job_method:
        own = f"{title}: the job's own labels, by {report.job_method}\n{report.job_audit}"
        console.print(own, soft_wrap=True)
        what = f"\nWhat {report.method} would give instead"
    console.print(f"{what}\n{report.audit}", soft_wrap=True)
    if advice := list(map(str, about_providers(report))):
        console.print("\n".join(["\nProviders, in short", *advice]), soft_wrap=True)
    if report.frontier:
        console.print(f"\n{_levels(report.frontier)}", soft_wrap=True)


def _levels(frontier: Frontier) -> str:
    if frontier.cannot_tell:
        return f"Cost against accuracy: {frontier.cannot_tell}."
    basis = frontier.cost_basis
    headings = "accuracy", "points against all", "unanswered", "", "providers"
    rows = [[f"{basis} for 1,000 rows", *headings]]
    for each in frontier.sets:
        cost, change = each.cost_per_thousand, each.accuracy_change
        rows.append(
            [
                f"{cost:,.0f}" if basis == "calls" else amount(cost),
                str(each.accuracy),
                in_points(change) if change and each is not frontier.sets[-1] else "",
                percent(each.unanswered) if each.unanswered else "",
                "advised" if each is frontier.advised else "",
                ", ".join(map(printable, each.providers)),
            ]
        )
    notes = [f"The intervals are widened, since {frontier.sets_tried:,} sets were tried."]
    if names := ", ".join(map(repr, frontier.unpriced)):
        notes.append(f"No price is known for {names}. Every set keeps those, and no cost has them.")
    if names := ", ".join(map(repr, frontier.removed)):
        notes.append(f"No set has the providers that are no longer configured: {names}.")
    if not frontier.is_as_audited:
        notes.append("These figures are for asking every member, with the model as it is now.")
    return as_text("The sets of providers that are worth having", rows, *notes)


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


def _show_counts(report: Report, console: Console) -> None:
    n_labels = report.labelled + report.not_random
    truth = f"{n_labels:,} with a true label" if n_labels else "no true labels"
    console.print(
        f"{report.items:,} items, {len(report.weights)} providers, "
        f"{len(report.classes)} classes; {truth}."
    )
    if report.unanswered:
        console.print(f"No provider answered {report.unanswered:,} of the items.")
    if report.local:
        console.print(
            f"The local model answered {report.local:,} items. The audit covers them, but "
            "the count of true labels and the tables describe only the other items, "
            "which are mostly harder."
        )
    if report.not_random:
        console.print(
            f"{report.not_random:,} labels were not chosen at random, and speak for no other item."
        )


def _show_comparison(report: Report, console: Console) -> None:
    console.print("\nThe tables show what each method would give from the answers alone.")
    is_scored = report.labelled >= min(FEWEST_LABELS, report.items)
    for table in (_scored if is_scored else _unscored)(report):
        # Too narrow a terminal must wrap the lines, or rich would cut the figures.
        headings = sum(max(len(str(column.header)), len("100.0%")) + 1 for column in table.columns)
        console.width = max(console.width, headings + _ROOM_FOR_NAMES)
        console.print()
        console.print(table)
    for name, each in report.methods.items():
        if each.fallback:
            console.print(printable(f"{name} fell back to averaging: {each.fallback}"))
    if not is_scored:
        console.print("\nAgreement is not accuracy: providers can be wrong together.")
        console.print(f"Comparing accuracies takes {FEWEST_LABELS} random true labels.")


def _scored(report: Report) -> Iterable[Table]:
    assert report.scorecard is not None
    by_provider = {name: report.by_provider[name] for name in report.scorecard.providers}
    for name, own in by_provider.items():
        if name not in report.measured and report.labelled >= FEWEST_LABELS:
            by_provider[name] = replace(own, accuracy=None, balanced_accuracy=None)
    yield _table(
        "Methods",
        ["accuracy", "balanced accuracy", "calibration error", "interval of the accuracy"],
        {
            name: [
                _percent(r.accuracy),
                _percent(r.balanced_accuracy),
                f"{r.calibration_error:.3f}",
                " to ".join(map(_percent, r.accuracy_interval or ())),
            ]
            for name, r in report.methods.items()
        },
    )
    yield _table(
        "Providers, each on the items it answered",
        ["answered", "accuracy", "balanced accuracy"],
        {
            name: map(_percent, [report.coverage(name), r.accuracy, r.balanced_accuracy])
            for name, r in by_provider.items()
        },
    )
    name, first = report.method, report.methods[report.method]
    if first.mean_absolute_error is not None:
        rows = {f"method {name}": each for name, each in report.methods.items()}
        yield _table(
            "Grades",
            ["mean absolute error", "rank correlation"],
            {
                name: [_number(each.mean_absolute_error), _number(each.rank_correlation)]
                for name, each in (rows | report.by_provider).items()
            },
        )
    kinds = first.precision, first.recall, first.f1
    yield _table(
        f"Classes, with {name}",
        ["precision", "recall", "F1"],
        {label: [_percent(kind[label]) for kind in kinds] for label in report.classes},
    )
    yield _weights(report)


def _unscored(report: Report) -> Iterable[Table]:
    methods = report.methods
    if len(methods) > 1:
        yield _table(
            "Agreement between methods",
            list(methods),
            {
                name: [_percent(each.agreement_with_methods.get(other)) for other in methods]
                for name, each in methods.items()
            },
        )
    yield _table(
        "Agreement with each provider",
        list(methods),
        {
            name: [_percent(each.agreement_with_providers[name]) for each in methods.values()]
            for name in report.weights
        },
    )
    yield _weights(report)


def _weights(report: Report) -> Table:
    return _table(
        "Weights",
        list(report.methods),
        {
            name: [f"{each.weights[name]:.3f}" for each in report.methods.values()]
            for name in report.weights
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
    return "-" if share is None else percent(share, 1)


def _number(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}"
