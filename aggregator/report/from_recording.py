"""Reduce a recording to a `Report`. Outside the audit, the truth only scores."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._audit import Audit
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP, Floats, Ints, top_class
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.grades import topped_by_median
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.ensemble.near_copies import agreements
from aggregator.fit.arrays import Fit
from aggregator.fit.scorecard import FEWEST_ANSWERS
from aggregator.live.overview import overall_audit
from aggregator.report.audit import audit_recording
from aggregator.report.comparison import (
    count_unanswered,
    evaluate_recording,
    fit_recording,
    grades_in,
    random_truth,
    score,
)
from aggregator.report.data import Band, Grid, HitRate, Report, Service
from aggregator.report.history import replay
from aggregator.storage.recording import ABSURD, UNKNOWN, Recording

MOST_CLASSES = 20
MOST_COMPARED, FEWEST_COMPARED, _CELLS_TO_COMPARE = 100_000, 2_000, 20_000_000
_CELLS_TO_REFINE = 1_000_000
_BANDS = 10
_FEWEST_OF_A_CLASS = 5


def summarise(
    recording: Recording,
    source: str,
    method: str = "sml",
    max_error: float | None = None,
    served: Audit | None = None,
) -> Report:
    """A running service gives its own audit of what it `served`."""
    find_method(method)
    n_items = len(recording.votes)
    is_learnt = recording.learn_from
    report = Report(
        source=source,
        method=method,
        items=n_items,
        classes=len(recording.classes),
        services={name: _service(recording, j) for j, name in enumerate(recording.providers)},
        unanswered=count_unanswered(recording),
        local=int(recording.is_local.sum()),
        selective=0 if recording.selective is None else int(recording.selective.sum()),
        knows_failures=recording.failures is not None,
        is_cost_estimated=recording.cost is None,
        audit=served,
        is_as_served=served is not None or recording.served is not None,
    )
    if (recording.votes == GAP).all():
        return report
    counted = evaluate_recording(recording, [])  # This also refuses a recording that is too large.
    report = replace(report, audit=served or audit_recording(recording, method, max_error))
    n_random, recording = (
        counted.labelled_at_random,
        replace(recording, truth=random_truth(recording)),
    )
    report = replace(report, labelled=n_random, not_random=counted.labelled - n_random)
    report = _with_decisions(report, recording)
    history, counts = replay(recording, is_learnt)
    report = replace(report, history=history, agreement=_agreement(recording, counts))
    return report if recording.truth is None else _with_methods(report, recording, recording.truth)


def overall_report(task: Task, reports: dict[str, Report], served: Audit | None = None) -> Report:
    """A call answers several questions, so its cost and its time are counted only once."""
    if task.is_single:
        return reports[UNNAMED]
    first, services = next(iter(reports.values())), dict[str, Service]()
    for report in reports.values():
        for name, own in report.services.items():
            services[name] = max(services.get(name, own), own, key=lambda service: service.failed)
    prices = {name: each.cost for name, each in services.items()}
    audits = {name: report.audit for name, report in reports.items() if report.audit}
    audit = served or (overall_audit(task, audits, prices) if audits else None)
    return Report(
        source=first.source,
        method=first.method,
        items=first.items,
        classes=sum(report.classes for report in reports.values()),
        services=services,
        local=first.local,
        knows_failures=first.knows_failures,
        is_cost_estimated=first.is_cost_estimated,
        audit=audit,
        questions={
            name: replace(report, audit=audit.questions.get(name) if audit else None)
            for name, report in reports.items()
        },
    )


def _service(recording: Recording, j: int) -> Service:
    answered = recording.votes[:, j] != GAP
    service = Service(answers=int(answered.sum()))
    if recording.failures is not None:
        kinds = recording.failures[~answered, j]
        failures: dict[str, int] = {}
        for kind, count in zip(*np.unique(kinds[kinds >= 0], return_counts=True), strict=True):
            name = recording.failure_kinds[kind]
            failures[name] = failures.get(name, 0) + int(count)
        service = replace(service, failures=failures)
    if recording.seconds is not None and len(seconds := _usable(recording.seconds[answered, j])):
        median, slow = np.percentile(seconds, [50, 95]).tolist()
        service = replace(service, latency=median, latency_p95=slow)
    costs = np.empty(0)
    if recording.cost is not None:
        costs = _usable(recording.cost[:, j])
    elif recording.prices is not None:
        costs = _usable(recording.prices[j : j + 1]) * service.answers
    return replace(service, cost=float(costs.sum())) if len(costs) else service


def _usable(amounts: NDArray[Any]) -> Floats:
    floats = amounts.astype(np.float64)
    return floats[(floats >= 0) & (floats < ABSURD)]


def _with_decisions(report: Report, recording: Recording) -> Report:
    fit = fit_recording(recording, report.method)
    scorecard = fit.scorecard(recording.providers, recording.classes)
    truth = np.full(report.items, UNKNOWN) if recording.truth is None else recording.truth
    # Frugal mode asks some providers only about hard items, which would be held against them.
    is_selective = False if recording.selective is None else recording.selective
    fair = np.flatnonzero(np.where(is_selective, False, truth != UNKNOWN))
    hits = {
        name: _by_class(votes[fair], truth[fair], report.classes)
        for name, votes in zip(recording.providers, recording.votes.T, strict=True)
    }
    is_measured = len(fair) >= FEWEST_ANSWERS * max(len(np.unique(truth[fair])), report.classes / 2)
    strengths: Grid = {}
    shown = _commonest(truth[fair] if is_measured else fit.labels, recording.classes)
    for name, (right, out_of) in hits.items():
        if is_measured:
            shares = np.where(out_of >= _FEWEST_OF_A_CLASS, right / np.maximum(out_of, 1), np.nan)
            strengths[name] = {label: _known(shares[k]) for label, k in shown.items()}
        else:
            estimates = scorecard.providers[name].estimated_accuracy_by_class
            strengths[name] = {label: estimates[label] for label in shown}
    return replace(
        report,
        scorecard=scorecard,
        fallback=fit.fallback,
        strengths=strengths,
        are_strengths_measured=is_measured,
        confidence=_bands(fit, truth, recording.ordinal),
        accuracy=score(fit.probabilities, truth, grades_in(recording)).accuracy,
        measured={
            name: HitRate(int(right.sum()), int(out_of.sum()))
            for name, (right, out_of) in hits.items()
            if out_of.any()
        },
    )


def _by_class(votes: NDArray[Any], truth: Ints, n_classes: int) -> tuple[Ints, Ints]:
    """Return how many of each true class were voted for, and how many were answered."""
    return (
        np.bincount(truth[votes == truth], minlength=n_classes),
        np.bincount(truth[votes != GAP], minlength=n_classes),
    )


def _commonest(labels: Ints, classes: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(labels[labels != GAP], minlength=len(classes))
    return {classes[k]: k for k in sorted(np.argsort(-counts, kind="stable")[:MOST_CLASSES])}


def _bands(fit: Fit, truth: Ints, is_ordinal: bool) -> list[Band]:
    is_decided = fit.labels != GAP
    # Three votes of five must not fall into two bands according to how their sum was rounded.
    bands = np.minimum((fit.confidence * _BANDS + 1e-9).astype(int), _BANDS - 1)
    known = np.flatnonzero(is_decided & (truth != UNKNOWN))
    is_top = top_class(topped_by_median(fit.probabilities) if is_ordinal else fit.probabilities)
    credit = is_top[known, truth[known]] / is_top.sum(axis=1)[known]
    columns = (
        np.bincount(bands[is_decided], minlength=_BANDS).tolist(),
        np.bincount(bands[known], credit, _BANDS).tolist(),
        np.bincount(bands[known], minlength=_BANDS).tolist(),
    )
    return [Band(n, HitRate(right, out_of)) for n, right, out_of in zip(*columns, strict=True)]


def _agreement(recording: Recording, counts: PairCounts) -> Grid:
    shares = np.where(counts.shared >= FEWEST_ANSWERS, agreements(counts)[0], np.nan)
    np.fill_diagonal(shares, np.nan)
    names = recording.providers
    return {
        name: dict(zip(names, map(_known, row), strict=True))
        for name, row in zip(names, shares.tolist(), strict=True)
    }


def _with_methods(report: Report, recording: Recording, truth: Ints) -> Report:
    """Every method costs a pass over the answers, so a long recording is sampled."""
    cells_an_item = len(recording.providers) * report.classes
    most = min(max(_CELLS_TO_COMPARE // cells_an_item, FEWEST_COMPARED), MOST_COMPARED)
    if report.items > most:
        shuffled = np.random.default_rng(0).permutation(report.items)
        labelled_first = shuffled[np.argsort(truth[shuffled] == UNKNOWN, kind="stable")]
        recording = _of_items(recording, np.sort(labelled_first[:most]))
    # Refining fills a table of classes by classes for each provider, however few the items.
    can_refine = cells_an_item * report.classes <= _CELLS_TO_REFINE
    methods = {
        name: score(
            fit_recording(recording, name).probabilities, recording.truth, grades_in(recording)
        )
        for name, method in METHODS.items()
        if can_refine or not method.needs_items or name == report.method
    }
    return replace(report, methods=methods, compared_on=len(recording.votes))


def _of_items(recording: Recording, rows: Ints) -> Recording:
    """Keep what the methods and their scoring read."""
    whole = vars(recording)
    by_item = ("votes", "probabilities", "truth", "selective", "repeated", "local")
    return Recording(
        **{key: whole[key] for key in ("providers", "classes", "covers", "families", "ordinal")},
        **{key: whole[key][rows] for key in by_item if whole[key] is not None},
    )


def _known(share: float) -> float | None:
    return None if np.isnan(share) else float(share)
