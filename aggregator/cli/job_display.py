"""What a job shows while it runs, and afterwards."""

import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator

from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBar
from rich.table import Column

from aggregator._audit import (
    Audit,
    class_figures,
    details,
    headline,
    is_measured,
    is_multi_label,
    missed_classes,
    mostly_missed,
)
from aggregator._results import FailureKind
from aggregator.cli.output import plain_console, printable
from aggregator.client.budget import OVER_BUDGET
from aggregator.config.settings import Settings
from aggregator.config.task import YES
from aggregator.fit.audit import FEWEST_OF_A_GROUP
from aggregator.job.cost import MOST_ROUNDS, CostEstimate, money
from aggregator.job.files import FileJob
from aggregator.job.history import Gaps
from aggregator.job.journal import journal_beside
from aggregator.job.output import JobSummary
from aggregator.job.plan import PlannedJob
from aggregator.job.writer import Progress

_SECONDS_BETWEEN_NOTICES = 60
_REMEDIES: dict[str, str] = {
    FailureKind.AUTH: "Fix the key of {}.",
    FailureKind.QUOTA: "Raise the quota of {}, or wait until it is renewed.",
    FailureKind.WRONG_ENDPOINT: "Fix the `url` or `model` of {}.",
    FailureKind.CONNECTION: "Check that {} can be reached.",
    FailureKind.TIMEOUT: "If {} needs more time, raise its `timeout` and any `deadline`.",
    FailureKind.BAD_REPLY: "Run `aggregator check` to see why the replies of {} can't be read.",
    FailureKind.BUDGET: "The budget ran out before {} had answered.",
}
_WAIT_LONGER = "To wait longer for {}, raise --max-wait."
_OTHER_REMEDY = "See below why {} failed."
_MOST_LISTED, _MOST_GROUPS, _MOST_CLASSES, _MANY_PROVIDERS = 8, 12, 20, 50


class JobDisplay:
    def __init__(self) -> None:
        self.began_at = 0.0
        """When the calls began, or 0."""
        self.notices: list[str] = []
        self._console = plain_console(stderr=True)
        self._bar = ProgressBar(
            BarColumn(bar_width=12),
            MofNCompleteColumn(table_column=Column(no_wrap=True)),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self._console,
        )
        self._told_at: dict[tuple[str, str], float] = {}

    def close(self) -> None:
        if self._bar.task_ids:
            self._bar.stop()

    def notice(self, *texts: str) -> None:
        self.notices += texts
        for text in texts:
            self._console.print(printable(text), soft_wrap=True)

    def begin(self, n_rows: int) -> None:
        self.began_at = time.monotonic()
        if n_rows:
            self._bar.add_task("rows", total=n_rows)
            self._bar.start()

    def progress(self, progress: Progress) -> None:
        now = time.monotonic()
        rate = progress.rows_done / max(now - self.began_at, 1e-3)
        speed = f"{rate:.1f}" if rate < 100 else f"{rate:,.0f}"
        text = f"rows, {speed}/s, {progress.failures.total():,} failures, {_spent(progress)}"
        if progress.in_batches:
            text = f"rows, {_spent(progress)}, waiting for batches"
        elif progress.waiting_for:
            text += printable(f", waiting for {_listed(list(progress.waiting_for))}")
        for task in self._bar.task_ids:
            self._bar.update(task, completed=progress.rows_done, description=text)
        # A log file shows no bar, so these are lines too.
        for name, why in progress.waiting_for.items():
            if now > self._told_at.get((name, why), -math.inf) + _SECONDS_BETWEEN_NOTICES:
                self._told_at[name, why] = now
                self.notice(f"Waiting for {name}: {why}.")


def estimate_lines(
    estimate: CostEstimate, settings: Settings, *, uses_batches: bool = False
) -> Iterator[str]:
    may_be_less = (
        settings.frugal or settings.cache or settings.max_providers or settings.local_model
    )
    yield from (f"  {name}: {count:,} calls" for name, count in estimate.calls.items())
    total = f"{'At most' if may_be_less else 'In all,'} {estimate}"
    batched = estimate.in_batches
    yield f"{total}, not counting retries. Nothing was sent."
    if batched and batched.cost < estimate.cost:
        yield from _batch_prices(batched, settings.max_cost or math.inf)
    elif batched:
        yield "With --batch, the language models that have a batch API charge half."
    if estimate.outdated:
        yield f"{estimate.why_outdated} These figures are for --ask-again."
    if estimate.unpriced:
        yield f"There is no `price` for {', '.join(estimate.unpriced)}."
    if (batched if batched and uses_batches else estimate).is_over_budget(settings):
        yield "That is more than the budget, at which a run will stop."


def _batch_prices(batched: CostEstimate, max_cost: float) -> Iterator[str]:
    lead = "Those prices are for live calls. With --batch, the calls cost"
    if batched.most_cost <= batched.cost:
        yield f"{lead} {money(batched.cost)}."
        return
    yield f"{lead} about {money(batched.cost)}, and at most {money(batched.most_cost)}."
    if batched.most_cost > MOST_ROUNDS * max_cost:
        yield "`max_cost` is so far below that upper bound that --batch would stop early."
    elif (n_rounds := batched.rounds_within(max_cost)) > 1:
        yield (
            "`max_cost` is below that upper bound, so the batches would go in about "
            f"{n_rounds:,} rounds, each of which may take up to 24 hours."
        )


def summary(outcome: JobSummary, job: FileJob) -> Iterator[str]:
    n_rows, n_labelled = outcome.n_rows, outcome.n_labelled
    what = "a label" if outcome.task.is_single else "every question answered"
    wrote = f"Wrote {job.output}: {n_labelled:,} of {n_rows:,} rows have {what}."
    if outcome.forecast is not None:
        wrote += f" They are a pilot for the file's {outcome.forecast.n_rows:,} rows."
    flag = "--cancel-batches" if isinstance(job, PlannedJob) and job.cancels_batches else None
    yield " ".join([wrote, *missing_answers(outcome.gaps, outcome.progress, flag)])
    yield from _labels(outcome)
    yield from _review(outcome)
    yield from _audit(outcome)
    yield from (f"  {line}" for line in (*outcome.agreement, *outcome.version_changes))
    yield from _gaps(outcome)
    for old, new in outcome.renamed.items():
        yield f"  Your column {old!r} is now {new!r}."
    if outcome.progress is not None:
        yield from this_run(outcome.progress)
    if outcome.forecast is not None:
        yield from outcome.forecast.lines()
    yield from _next_steps(outcome, job)
    if outcome.forecast is not None:
        yield "To classify the whole file, run the same command without --pilot."


def _labels(outcome: JobSummary) -> Iterator[str]:
    """Say which labels were given, and by whom."""
    labels, n_local = outcome.columns.labels, outcome.columns.is_local.sum()
    if outcome.task.is_multi_label and outcome.n_labelled:
        labels = {"": Counter({name: counts[YES] for name, counts in labels.items()})}
    for question, counts in labels.items():
        if listed := [f"{name} {n:,}" for name, n in counts.most_common() if name is not None]:
            yield f"  Labels{f' for {question}' if question else ''}: {_listed(listed)}"
    if n_local < outcome.n_labelled:
        weights = sorted(outcome.weights.items(), key=lambda pair: -pair[1])
        form = ".2f" if len(weights) < _MANY_PROVIDERS else ".4f"
        yield f"  Weights: {_listed([f'{name} {weight:{form}}' for name, weight in weights])}"
        if outcome.fallback:
            yield f"  The answers were averaged: {outcome.fallback}"
    if n_local:
        yield f"  At home: the local model answered {n_local:,} rows."
    if outcome.local_problem:
        yield f"  At home: {outcome.local_problem}."


def _gaps(outcome: JobSummary) -> Iterator[str]:
    for reason, count in outcome.unsent.most_common(_MOST_LISTED):
        yield f"  {count:,} not sent: {reason}"
    for name, count in outcome.gaps.turned_down.items():
        yield f"  {name} has no answer for {count:,} items that it rejected or may not see."
    for name, count in outcome.gaps.unreadable.items():
        yield (
            f"  {name}'s reply was unreadable twice for {count:,} items, so it is not asked about "
            "them again. To try again, change its settings or add --ask-again."
        )


def this_run(progress: Progress) -> Iterator[str]:
    yield f"This run made {_spent(progress)}."
    for key, count in progress.failures.most_common(_MOST_LISTED):
        yield f"  {key[0]} failed {count:,} times with {progress.examples[key]}"
    if progress.budget_refusal not in (None, OVER_BUDGET):
        yield f"The run stopped: {progress.budget_refusal}. The same command carries on."
    elif progress.is_over_budget and progress.budget.is_shared:
        yield "The budget in Redis is spent. Raise it, and the same command carries on."
    elif progress.is_over_budget:
        yield "The budget is spent. The same command carries on, with a fresh one."


def missing_answers(
    gaps: Gaps, progress: Progress | None, flag: str | None = None
) -> Iterator[str]:
    if not (missing := gaps.missing):
        return
    counts = [f"{n:,} from {name}" for name, n in missing.items()]
    yield f"But answers are missing: {_listed(counts)}."
    if flag or progress is None:
        yield f"To get them, run `aggregator classify` without {flag or '--no-calls'}."
        return
    causes = {
        name: kind
        for (name, kind), _ in reversed(progress.failures.most_common())
        if name in missing and kind != FailureKind.UNAVAILABLE
    }
    for name, kind in list(causes.items())[:_MOST_LISTED]:
        yield _REMEDIES.get(
            kind, _WAIT_LONGER if name in progress.outlasted_wait else _OTHER_REMEDY
        ).format(name)
    yield "The same command asks again only for those."


def _review(outcome: JobSummary) -> Iterator[str]:
    columns = outcome.columns
    n_reviewed = columns.is_reviewed.sum()
    limit = max(question.learning.max_error or 0 for question in outcome.task.questions)
    if n_reviewed == 1:
        yield "  Reviewed: 1 row keeps the label that it was given."
    elif n_reviewed:
        yield f"  Reviewed: {n_reviewed:,} rows keep the labels that they were given."
    if n_lacking := columns.is_lacking.sum():
        yield (
            f"  Review: {n_lacking:,} rows need it, because the providers that answered "
            "them have at most half of the usual weight."
        )
    if outcome.cannot_accept:
        yield f"  Review: {outcome.cannot_accept}."
    elif limit and n_reviewed < outcome.n_labelled:
        promise = f"With 90% confidence, at most {100 * limit:g}% of the others are wrong."
        if not outcome.task.is_single:
            promise += " That holds for each question that has a `max_error`, taken by itself."
        yield f"  Review: {columns.n_to_review:,} rows need it. {promise}"


def _audit(outcome: JobSummary) -> Iterator[str]:
    audit = outcome.audit
    if audit is not None:
        yield from (f"  {line}" for line in (*missed_classes(audit), *headline(audit)))
    if problem := audit.cannot_tell if audit else outcome.cannot_measure:
        yield f"  {problem[0].upper()}{problem[1:]}."
    if audit is None or not is_measured(audit):
        return
    yield from _classes(audit)
    yield from (f"    {line}" for line in (*details(audit), *outcome.cautions))
    if audit.class_shares:
        yield f"  True shares: {_shares(audit)}"
    for name, own in () if audit.class_shares else audit.questions.items():
        figures = [*headline(own), *details(own, only_figures=True)]
        yield f"  For {name}: {' '.join(figures) or 'The accuracy is unchecked.'}"
    yield from _groups(audit)


def _classes(audit: Audit) -> Iterator[str]:
    classes = class_figures(audit)
    for name, figures in list(classes.items())[:_MOST_CLASSES]:
        yield f"    {name}: {', '.join(figures)}"
    if (n_more := len(classes) - _MOST_CLASSES) > 0:
        yield f"    The report has {n_more:,} more classes."


def _groups(audit: Audit) -> Iterator[str]:
    measured = {name: own for name, own in audit.groups.items() if is_measured(own)}
    right = "wholly right" if is_multi_label(audit) else "right"
    for name, own in list(measured.items())[:_MOST_GROUPS]:
        yield from (f"  Group {name!r}: {line}" for line in mostly_missed(own))
        accuracy = f"{own.accuracy} {right}" if own.accuracy else "partly checked"
        yield f"  Group {name!r}: {accuracy}, by {own.labels:,} random labels."
        yield from _classes(own)
        parts = {"": own} if own.class_shares else own.questions
        for question, each in parts.items():
            if each.class_shares:
                yield f"    True shares{f' for {question}' if question else ''}: {_shares(each)}"
    if (n_more := len(measured) - _MOST_GROUPS) > 0:
        yield f"  The report has {n_more:,} more groups."
    if few := [f"{n!r} ({x.labels})" for n, x in audit.groups.items() if n not in measured]:
        yield (
            f"  These groups have too few labels, since each needs {FEWEST_OF_A_GROUP} random "
            f"ones: {_listed(few)}"
        )


def _shares(audit: Audit) -> str:
    shares = sorted(audit.class_shares.items(), key=lambda pair: -pair[1].value)
    return _listed([f"{name} {share}" for name, share in shares])


def _next_steps(outcome: JobSummary, job: FileJob) -> Iterator[str]:
    if job.save_state is not None:
        yield f"Saved what was learnt in {job.save_state}."
    review = job.review_command()
    has_open_rows = outcome.n_labelled > outcome.columns.is_reviewed.sum()
    if outcome.audit is None and has_open_rows and not outcome.cannot_measure:
        yield f"The accuracy is unchecked. To measure and improve it, run: {review}"
    elif (
        outcome.cannot_accept
        or outcome.cannot_measure
        or (outcome.audit and outcome.audit.unmeasured)
    ):
        yield f"To give more labels, run: {review}"
    missed = [name for name, x in outcome.audit.missed.items() if x] if outcome.audit else []
    if missed and (outcome.task.is_single or outcome.task.is_multi_label):
        yield f"To find the rows that were missed, run: {job.review_command('--find', missed[0])}"
    source = job.output if job.journal == journal_beside(job.output) else job.journal
    report = ["aggregator", "report", str(source), "--output", "report.html"]
    yield f"See more with: {shlex.join(report)}"


def _listed(parts: list[str]) -> str:
    more = f", and {len(parts) - _MOST_LISTED} more" if len(parts) > _MOST_LISTED else ""
    return ", ".join(parts[:_MOST_LISTED]) + more


def _spent(progress: Progress) -> str:
    spent = progress.budget.spent
    return f"{spent.calls:,} calls" + (f" costing {money(spent.cost)}" if spent.cost else "")
