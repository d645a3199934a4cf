"""Reduce a fit, and the recording of its calls, to a `Report`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._audit import Audit
from aggregator._results import Scorecard
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods import METHODS
from aggregator.ensemble.near_copies import agreements
from aggregator.fit.agreement import FEWEST_ANSWERS, ratio
from aggregator.fit.costs import prices_by_name
from aggregator.fit.fit import Fit
from aggregator.fit.frontier import QuestionSearch, frontier_of
from aggregator.fit.measurement import Measurement
from aggregator.fit.overview import overall_audit, overall_weights, weights_by_name
from aggregator.fit.scorecard import FEWEST_OF_A_CLASS, known
from aggregator.report.comparison import compare_methods, score_providers
from aggregator.report.data import Band, Calls, Grid, HitRate, Report
from aggregator.report.history import weight_history
from aggregator.report.method import changes_of, method_sentences
from aggregator.report.source import Subject
from aggregator.storage.recording import ABSURD, Recording

MOST_CLASSES = 20
MOST_COMPARED, FEWEST_COMPARED, _CELLS_TO_COMPARE = 100_000, 2_000, 20_000_000
_CELLS_TO_REFINE = 1_000_000
_BANDS = 10
_NO_ANSWERS = "the accuracy is unchecked, since no provider has answered"


def for_text(subject: Subject, source: str, methods: Sequence[str]) -> Report:
    """Compare these methods on all the items."""
    report = _summary(subject, source)
    if subject.fit is None:
        return report
    return replace(report, methods=compare_methods(subject.fit, methods), compared_on=report.items)


def for_page(
    subject: Subject, source: str, audit: Audit | None = None, scorecard: Scorecard | None = None
) -> Report:
    """Add the scorecard and the charts. A running service gives its own audit and scorecard."""
    report, fit = _summary(subject, source, audit), subject.fit
    if fit is None:
        return report
    scorecard = scorecard or fit.scorecard()
    report = replace(report, scorecard=scorecard, confidence=_bands(fit))
    report = _with_strengths(report, fit, scorecard)
    if fit.evidence.crowd is None:
        grid = _agreement(fit.data.panel.names, fit.evidence.unlabelled.counts)
        report = replace(report, history=weight_history(fit), agreement=grid)
    return _with_methods(report, fit) if report.labelled and subject.recording else report


def _summary(subject: Subject, source: str, audit: Audit | None = None) -> Report:
    recording, fit = subject.recording, subject.fit
    report = Report(
        source=source,
        method=fit.settings.method if fit else "",
        items=0,
        classes=(),
        calls={},
        caveats=subject.caveats,
        records=subject.records,
        comparisons=subject.comparisons,
        audit=audit,
        is_as_served=audit is not None,
        is_job=subject.is_job,
    )
    if recording is not None:
        report = replace(
            report,
            items=len(recording.votes),
            classes=recording.classes,
            calls={name: _calls(recording, j) for j, name in enumerate(recording.providers)},
            knows_failures=recording.failures is not None,
            is_cost_estimated=recording.cost is None,
        )
    if fit is None:
        return report
    if (of_job := subject.of_job) is not None:
        report = replace(report, job_method=of_job.settings.method, job_audit=of_job.own_audit)
        report = replace(report, job_measurement=of_job.measurement)

    data, rows = fit.data, _shown_rows(fit)
    parts = data.answers.split(rows)
    n_answers = np.sum([data.answers.rows(part).answered.sum(axis=0) for part in parts], axis=0)
    answered = {
        name: Calls(answers=int(n)) for name, n in zip(data.panel.names, n_answers, strict=True)
    }
    tally = fit.tally
    n_random = int(np.sum(~data.is_local[fit.roles.random_or_past]))
    is_labelled = (data.labels.classes != GAP) & data.is_own & ~data.is_local
    n_unasked = 0 if data.is_unasked is None else int(data.is_unasked.sum())
    return replace(
        report,
        items=len(rows),
        classes=data.classes,
        calls=answered | report.calls,
        unanswered=int(np.sum((~fit.evidence.is_answered & ~data.is_local)[rows])) - n_unasked,
        unasked=n_unasked,
        is_draw_uniform=data.labels.draws is not None and data.labels.draws.are_uniform,
        local=int(data.is_local[rows].sum()),
        selective=int(data.is_selective[rows].sum()),
        audit=audit or fit.own_audit,
        measurement=None if audit else fit.measurement,
        is_as_served=audit is not None or bool((data.labels.served != GAP).any()),
        search=QuestionSearch.of(fit) if data.predictions is None else None,
        frontier=subject.frontier,
        weights=weights_by_name(fit),
        prices=prices_by_name(fit),
        n_taught=len(fit.roles.taught) if fit.model.correction else 0,
        fallback=fit.fallback,
        uses_features=(of_job or fit).data.uses_items,
        drawn=data.labels.n_offered,
        labelled=n_random,
        not_random=int(is_labelled.sum()) - n_random,
        measured={
            name: HitRate(float(hits), int(trials))
            for name, hits, trials in zip(data.panel.names, tally.hits, tally.trials, strict=True)
            if trials
        },
        by_provider=score_providers(fit, tally, n_answers),
    )


def _shown_rows(fit: Fit) -> Ints:
    """A stream's dataset holds its labelled items a second time."""
    data = fit.data
    return np.flatnonzero(data.is_own & ~data.is_repeat if data.history else data.is_own)


def overall_report(task: Task, reports: dict[str, Report], served: Audit | None = None) -> Report:
    """Sum up the questions' reports, and add what only all of them together can say."""
    report = reports[UNNAMED] if task.is_single else _of_several(task, reports, served)
    frontier = next((each.frontier for each in reports.values() if each.frontier), None)
    if frontier is None and report.audit:
        searches = {name: each.search for name, each in reports.items()}
        frontier = frontier_of(task, searches, report.audit, is_audited=served is None)
    return replace(
        report,
        search=None,
        frontier=frontier,
        caveats=[*report.caveats, *changes_of(report)],
        sentences=method_sentences(task, report),
    )


def _of_several(task: Task, reports: dict[str, Report], served: Audit | None) -> Report:
    """A call answers several questions, so its cost and its time are counted only once."""
    first = next((each for each in reports.values() if each.method), next(iter(reports.values())))
    calls: dict[str, Calls] = {}
    for report in reports.values():
        for name, own in report.calls.items():
            calls[name] = max(calls.get(name, own), own, key=lambda each: each.failed)
    prices = {name: x for report in reports.values() for name, x in report.prices.items()}

    def overall(measurements: dict[str, Measurement | None]) -> Audit | None:
        if (found := next(filter(None, measurements.values()), None)) is None:
            return None
        blank = Measurement(Audit(level=found.audit.level, labels=0, cannot_tell=_NO_ANSWERS))
        return overall_audit(task, {n: each or blank for n, each in measurements.items()}, prices)

    audit = served or overall({name: each.measurement for name, each in reports.items()})
    job_method = None
    if any(each.job_method for each in reports.values()):
        job_method = " and ".join({each.job_method or each.method: 0 for each in reports.values()})
    of_job = {name: each.job_measurement or each.measurement for name, each in reports.items()}
    return Report(
        source=first.source,
        method=first.method,
        items=first.items,
        classes=(),
        calls=calls,
        records=first.records,
        comparisons=first.comparisons,
        unasked=first.unasked,
        local=first.local,
        knows_failures=first.knows_failures,
        is_cost_estimated=first.is_cost_estimated,
        caveats=list(dict.fromkeys(each for report in reports.values() for each in report.caveats)),
        audit=audit,
        is_job=first.is_job,
        job_method=job_method,
        job_audit=overall(of_job) if job_method else None,
        weights=overall_weights(report.weights for report in reports.values()),
        questions={
            name: replace(
                report,
                audit=audit.questions.get(name) if audit else None,
                search=None,
                frontier=None,
            )
            for name, report in reports.items()
        },
    )


def _calls(recording: Recording, j: int) -> Calls:
    answered = recording.votes[:, j] != GAP
    calls = Calls(answers=int(answered.sum()))
    if recording.failures is not None:
        kinds = recording.failures[~answered, j]
        failures: dict[str, int] = {}
        for kind, count in zip(*np.unique(kinds[kinds >= 0], return_counts=True), strict=True):
            name = recording.failure_kinds[kind]
            failures[name] = failures.get(name, 0) + int(count)
        calls = replace(calls, failures=failures)
    if recording.seconds is not None and len(seconds := _usable(recording.seconds[answered, j])):
        median, slow = np.percentile(seconds, [50, 95]).tolist()
        calls = replace(calls, latency=median, latency_p95=slow)
    costs = np.empty(0)
    if recording.cost is not None:
        costs = _usable(recording.cost[:, j])
    elif recording.prices is not None:
        costs = _usable(recording.prices[j : j + 1]) * calls.answers
    return replace(calls, cost=float(costs.sum())) if len(costs) else calls


def _usable(amounts: NDArray[Any]) -> Floats:
    floats = amounts.astype(np.float64)
    return floats[(floats >= 0) & (floats < ABSURD)]


def _with_strengths(report: Report, fit: Fit, scorecard: Scorecard) -> Report:
    data, tally = fit.data, fit.tally
    truth = tally.checks.truth
    n_classes = max(len(np.unique(truth)), len(data.classes) / 2)
    is_measured = len(truth) >= FEWEST_ANSWERS * n_classes
    shown = _commonest(truth if is_measured else fit.labels[_shown_rows(fit)], data.classes)
    recalls = ratio(tally.n_right, tally.n_true, FEWEST_OF_A_CLASS)
    strengths: Grid = {}
    for name, score in scorecard.providers.items():
        by_class = score.estimated_accuracy_by_class
        if is_measured:
            own = recalls[data.panel.names.index(name)]
            by_class = {label: known(own[k]) for label, k in shown.items()}
        strengths[name] = {label: by_class[label] for label in shown}
    return replace(report, strengths=strengths, are_strengths_measured=is_measured)


def _commonest(labels: Ints, classes: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(labels[labels != GAP], minlength=len(classes))
    return {classes[k]: k for k in sorted(np.argsort(-counts, kind="stable")[:MOST_CLASSES])}


def _bands(fit: Fit) -> list[Band]:
    """A row that keeps its true label counts at the confidence that it would have had."""
    data, confidence = fit.data, fit.confidence.copy()
    kept = np.flatnonzero(data.labels.kept != GAP)
    confidence[kept] = fit.labels_without_truth(kept)[1]
    # Three votes of five must not fall into two bands according to how their sum was rounded.
    bands = np.minimum((confidence * _BANDS + 1e-9).astype(int), _BANDS - 1)
    rows = _shown_rows(fit)
    n_items = np.bincount(bands[rows[fit.roles.has_label[rows]]], minlength=_BANDS).tolist()
    checks = fit.checks.of(fit.checks.is_labelled & (fit.checks.weights > 0))
    counts, checked = checks.for_all_rows.counts, bands[checks.rows]
    n_labels = np.bincount(checked, minlength=_BANDS)
    right, total = (
        np.bincount(checked, x, _BANDS) for x in (counts * (checks.labels == checks.truth), counts)
    )
    n_right = np.nan_to_num(ratio(right, total, 1e-9)) * n_labels
    return [
        Band(n, HitRate(right, out_of))
        for n, right, out_of in zip(n_items, n_right.tolist(), n_labels.tolist(), strict=True)
    ]


def _agreement(names: Sequence[str], counts: PairCounts) -> Grid:
    shares = np.where(counts.shared >= FEWEST_ANSWERS, agreements(counts)[0], np.nan)
    np.fill_diagonal(shares, np.nan)
    return {
        name: dict(zip(names, map(known, row), strict=True))
        for name, row in zip(names, shares.tolist(), strict=True)
    }


def _with_methods(report: Report, fit: Fit) -> Report:
    """Every method costs a pass over the answers, so a long recording is sampled."""
    cells_an_item = fit.data.panel.covers.size
    most = min(max(_CELLS_TO_COMPARE // cells_an_item, FEWEST_COMPARED), MOST_COMPARED)
    # Refining fills a table of classes by classes for each provider, however few the items.
    can_refine = cells_an_item * len(report.classes) <= _CELLS_TO_REFINE
    names = [
        name
        for name, method in METHODS.items()
        if can_refine or not method.needs_items or name == report.method
    ]
    methods = compare_methods(fit, names, most)
    return replace(report, methods=methods, compared_on=min(report.items, most))
