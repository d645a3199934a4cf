"""Reduce a fit, and the recording of its calls, to a `Report`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._audit import Alternative, Audit, Estimate
from aggregator._results import Scorecard
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.methods import METHODS
from aggregator.ensemble.near_copies import agreements
from aggregator.fit.agreement import FEWEST_ANSWERS
from aggregator.fit.costs import prices_by_name
from aggregator.fit.fit import Fit
from aggregator.fit.frontier import frontier_of
from aggregator.fit.intervals import Weighting, quantile, weighted_share
from aggregator.fit.measurement import Measurement
from aggregator.fit.overview import overall_audit, overall_weights, weights_by_name
from aggregator.fit.scorecard import FEWEST_OF_A_CLASS, known
from aggregator.report.comparison import compare_methods, score_providers
from aggregator.report.data import Band, Calls, Grid, Report
from aggregator.report.history import weight_history
from aggregator.report.method import changes_of, method_sentences
from aggregator.report.source import Subject
from aggregator.storage.recording import ABSURD, Recording

MOST_PROVIDERS, MOST_CLASSES = 30, 20
MOST_COMPARED, FEWEST_COMPARED, _CELLS_TO_COMPARE = 100_000, 2_000, 20_000_000
_CELLS_TO_REFINE = 1_000_000
_BANDS = 10
_NO_ANSWERS = "the accuracy is unchecked, since no provider has answered"


def for_text(subject: Subject, source: str, methods: Sequence[str]) -> Report:
    """Compare these methods on all the items."""
    report = in_short(subject, source)
    if subject.fit is None:
        return report
    return replace(report, methods=compare_methods(subject.fit, methods), compared_on=report.items)


def for_page(
    subject: Subject,
    source: str,
    served: Measurement | None = None,
    scorecard: Scorecard | None = None,
) -> Report:
    """Add the charts. A running service gives its own audit and scorecard."""
    report, fit = in_short(subject, source, served, scorecard), subject.fit
    if fit is None:
        return report
    report = replace(report, strengths=_strengths(report, fit))
    if fit.evidence.crowd is None:
        report = replace(report, history=weight_history(fit))
    can_compare = report.labelled >= FEWEST_LABELS and subject.recording
    return _with_methods(report, fit) if can_compare else report


def in_short(
    subject: Subject,
    source: str,
    served: Measurement | None = None,
    scorecard: Scorecard | None = None,
) -> Report:
    """Give all that the findings and the scorecard rest on."""
    report, fit = _summary(subject, source, served), subject.fit
    if fit is None:
        return report
    report = replace(report, scorecard=scorecard or fit.scorecard(), confidence=_bands(fit))
    if fit.evidence.crowd is not None:
        return report
    grid = _agreement(fit.data.panel.names, fit.evidence.unlabelled.counts)
    return replace(report, agreement=grid)


def _summary(subject: Subject, source: str, served: Measurement | None = None) -> Report:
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
        audit=served.audit if served else None,
        measurement=served,
        is_as_served=served is not None,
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
    is_labelled &= fit.evidence.is_answered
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
        audit=(served or fit.measurement).audit,
        measurement=served or fit.measurement,
        is_as_served=served is not None or bool((data.labels.served != GAP).any()),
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
            name: n
            for name, n in zip(data.panel.names, tally.trials.tolist(), strict=True)
            if n >= FEWEST_LABELS
        },
        by_provider=score_providers(fit, tally, n_answers),
    )


def _shown_rows(fit: Fit) -> Ints:
    """A stream's dataset holds its labelled items a second time."""
    data = fit.data
    return np.flatnonzero(data.is_own & ~data.is_repeat if data.history else data.is_own)


def overall_report(task: Task, reports: dict[str, Report]) -> Report:
    """Sum up the questions' reports, and add what only all of them together can say."""
    report = reports[UNNAMED] if task.is_single else _of_several(task, reports)
    frontier = next((each.frontier for each in reports.values() if each.frontier), None)
    if (audit := report.audit) and frontier is None:
        searches = {n: x.measurement.search if x.measurement else None for n, x in reports.items()}
        frontier = frontier_of(task, searches, audit)
    elif audit and frontier and report.questions:  # Only the job could try sets with its features.
        as_good = (each for each in frontier.sets if each.is_as_good)
        names = [each.name for each in fields(Alternative)]
        found = (Alternative(**{name: getattr(x, name) for name in names}) for x in as_good)
        audit = replace(audit, cheapest=next(found, None))
    return replace(
        report,
        audit=audit,
        frontier=frontier,
        caveats=[*report.caveats, *changes_of(report)],
        sentences=method_sentences(task, report),
    )


def _of_several(task: Task, reports: dict[str, Report]) -> Report:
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
        return overall_audit(task, {n: each or blank for n, each in measurements.items()})

    audit = overall({name: each.measurement for name, each in reports.items()})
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
        prices=prices,
        is_as_served=any(each.is_as_served for each in reports.values()),
        weights=overall_weights(report.weights for report in reports.values()),
        questions={
            name: replace(
                report,
                audit=audit.questions.get(name) if audit else None,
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


def _strengths(report: Report, fit: Fit) -> Grid:
    """Once true labels measure, an estimate never stands in for a class that has too few."""
    assert report.scorecard is not None
    data, tally, scores = fit.data, fit.tally, report.scorecard.providers
    if not (report.audit and report.audit.accuracy):
        shown = _commonest(fit.labels[_shown_rows(fit)], data.classes)
        return {
            name: {label: _bare(score.estimated_accuracy_by_class[label]) for label in shown}
            for name, score in scores.items()
        }
    shown, z, grid = _commonest(tally.checks.truth, data.classes), quantile(data.level), Grid()
    for name in [name for name in scores if name in report.measured][:MOST_PROVIDERS]:
        checks, votes, weighting = tally.of_provider(data.panel.names.index(name))
        grid[name] = {
            label: _share(votes == k, weighting, checks.truth == k, z) for label, k in shown.items()
        }
    return grid


def _share(hits: Bools, weighting: Weighting, is_own: Bools, z: float) -> Estimate | None:
    if is_own.sum() < FEWEST_OF_A_CLASS:
        return None
    return weighted_share(hits[is_own], weighting.of(is_own), z)


def _bare(share: float | None) -> Estimate | None:
    return None if share is None else Estimate(share, share, share)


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
    is_right, z = checks.labels == checks.truth, quantile(data.level)
    if len(checks.rows) < FEWEST_LABELS:
        return list(map(Band, n_items))
    return [
        Band(n, _share(is_right, checks.for_all_rows, bands[checks.rows] == band, z))
        for band, n in enumerate(n_items)
    ]


def _agreement(names: Sequence[str], counts: PairCounts) -> Grid:
    shares = np.where(counts.shared >= FEWEST_ANSWERS, agreements(counts)[0], np.nan)
    np.fill_diagonal(shares, np.nan)
    return {
        name: {other: _bare(known(share)) for other, share in zip(names, row, strict=True)}
        for name, row in zip(names, shares.tolist(), strict=True)
    }


def _with_methods(report: Report, fit: Fit) -> Report:
    """Every method costs a pass over the answers, so a long recording is sampled."""
    cells_an_item = fit.data.panel.covers.size
    most = min(max(_CELLS_TO_COMPARE // cells_an_item, FEWEST_COMPARED), MOST_COMPARED)
    # Refining fills a table of classes by classes for each provider, however few the items.
    if cells_an_item * len(report.classes) > _CELLS_TO_REFINE:
        return report
    methods = compare_methods(fit, METHODS, most)
    return replace(report, methods=methods, compared_on=min(report.items, most))
