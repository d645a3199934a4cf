"""Sum up several questions' weights, scorecards and audits. A lone question stands as it is."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean

from aggregator._audit import Audit, Estimate, worst_first
from aggregator._results import ProviderScore, Scorecard
from aggregator.config.task import UNNAMED, YES, Task
from aggregator.fit.alternatives import Finder, mean_of
from aggregator.fit.audit import with_reviewers
from aggregator.fit.costs import Costs
from aggregator.fit.fit import Fit
from aggregator.fit.measurement import Measurement, with_wholly_right
from aggregator.fit.reviewers import reviewers_of
from aggregator.fit.subsets import QuestionSearch


def weights_by_name(fit: Fit) -> dict[str, float]:
    return dict(zip(fit.data.panel.names, fit.weights.tolist(), strict=True))


def audit_of(task: Task, fits: Mapping[str, Fit]) -> Audit:
    return overall_audit(task, {name: fit.measurement for name, fit in fits.items()})


def audit_of_reviewers(task: Task, fits: Mapping[str, Fit]) -> Audit:
    """Return an audit that has only `reviewers`, which is far quicker than a whole one."""
    measurements = {
        name: with_reviewers(Measurement(Audit(level=fit.data.level, labels=0)), fit)
        for name, fit in fits.items()
    }
    return overall_audit(task, measurements)


def overall_weights(by_question: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each question counts the same. Absolute values sum to 1."""
    totals: dict[str, float] = {}
    for weights in (listed := list(by_question)):
        totals |= {name: totals.get(name, 0) + weight for name, weight in weights.items()}
    scale = sum(map(abs, totals.values())) if len(listed) > 1 else 1
    return {name: total / (scale or 1) for name, total in totals.items()}


def overall_scorecard(task: Task, cards: dict[str, Scorecard]) -> Scorecard:
    if task.is_single:
        return cards[UNNAMED]
    weights = overall_weights(
        {name: score.weight for name, score in card.providers.items()} for card in cards.values()
    )
    scores = [_mean_score(name, weight, cards) for name, weight in weights.items()]
    scores.sort(key=lambda score: -(score.estimated_accuracy or 0))
    problem = first_problem(task, {name: card.cannot_tell for name, card in cards.items()})
    # Accuracies on different questions can't be compared.
    if not problem and all(len(card.providers) == len(scores) for card in cards.values()):
        scores = [replace(score, rank=n) for n, score in enumerate(scores, 1)]
    warned: dict[str, list[str]] = {}
    for name, card in cards.items():
        for warning in card.warnings:
            warned.setdefault(warning, []).append(repr(name))
    groups = dict.fromkeys(tuple(group) for card in cards.values() for group in card.near_copies)
    return Scorecard(
        providers={score.name: score for score in scores},
        cannot_tell=problem,
        warnings=[f"for {', '.join(names)}, {warning}" for warning, names in warned.items()],
        near_copies=list(map(list, groups)),
        items=max(card.items for card in cards.values()),
        labels=max(card.labels for card in cards.values()),
        questions=cards,
    )


def overall_audit(task: Task, measurements: Mapping[str, Measurement]) -> Audit:
    """A call answers all of a provider's questions, so it is saved only if none needs it."""
    audits = {name: each.audit for name, each in measurements.items()}
    if task.is_single:
        return audits[UNNAMED]
    every = list(audits.values())
    accepted = [audit.accepted for audit in every if audit.accepted is not None]
    measured = {name: audit for name, audit in audits.items() if audit.accuracy}
    holding = measured if task.is_multi_label else {}
    reviewed = [each.reviewed for each in measurements.values() if each.reviewed]
    audit = Audit(
        level=every[0].level,
        labels=min(audit.labels for audit in measured.values() or every),
        skipped=max(audit.skipped for audit in every),
        unmeasured=max(audit.unmeasured for audit in every),
        is_all_reviewed=all(audit.is_all_reviewed for audit in every),
        over_limit={
            f"{question}: {name}": error
            for question, audit in audits.items()
            for name, error in audit.over_limit.items()
        },
        missed=_missed(task, audits),
        class_shares={name: own.class_shares[YES] for name, own in holding.items()},
        precision={name: own.precision[YES] for name, own in holding.items()},
        recall={name: own.recall[YES] for name, own in holding.items()},
        labels_to_halve=max(audit.labels_to_halve or 0 for audit in every) or None,
        reviewers=reviewers_of(reviewed) if reviewed else None,
        groups={
            group: overall_audit(task, _of_group(measurements, group))
            for group in max((audit.groups for audit in every), key=len)
        },
        cannot_tell=first_problem(
            task, {name: audit.cannot_tell for name, audit in audits.items()}
        ),
        accepted=max(1 - sum(1 - share for share in accepted), 0) if accepted else None,
        cannot_accept=first_problem(
            task, {name: audit.cannot_accept for name, audit in audits.items()}
        ),
        questions={name: replace(audit, cheapest=None) for name, audit in audits.items()},
    )
    if len(measured) < len(every):
        return audit
    finder = finder_of(task, {name: each.search for name, each in measurements.items()})
    if finder and not any(audit.missed.values()):
        audit = replace(audit, cheapest=finder.cheapest())
    if task.is_multi_label:
        return with_wholly_right(audit, [x.items for x in measurements.values() if x.items])
    return replace(audit, accuracy=mean_of(each.accuracy for each in every))


def _of_group(measurements: Mapping[str, Measurement], group: str) -> dict[str, Measurement]:
    """A question that nobody answered has no groups, and is unchecked in each of them."""
    return {name: each.groups.get(group, each) for name, each in measurements.items()}


def _missed(task: Task, audits: Mapping[str, Audit]) -> dict[str, Estimate | None]:
    missed = {
        question if task.is_multi_label else f"{question}: {name}": recall
        for question, audit in audits.items()
        for name, recall in audit.missed.items()
        if name == YES or not task.is_multi_label
    }
    return worst_first(missed)


def first_problem(task: Task, problems: Mapping[str, str | None]) -> str | None:
    found = {name: problem for name, problem in problems.items() if problem}
    if len(found) == len(problems) and len(set(found.values())) == 1:
        return next(iter(found.values()))
    return next((task.by_name[name].about(problem) for name, problem in found.items()), None)


def finder_of(task: Task, searches: Mapping[str, QuestionSearch | None]) -> Finder | None:
    questions = {name: each for name, each in searches.items() if each}
    if len(questions) < len(searches):
        return None
    prices = {name: x for each in questions.values() for name, x in each.prices.items()}
    costs = questions[UNNAMED].costs if task.is_single else Costs.of(prices)
    return Finder(questions, costs, is_multi_label=task.is_multi_label)


def _mean_score(name: str, weight: float, cards: Mapping[str, Scorecard]) -> ProviderScore:
    own = [card.providers[name] for card in cards.values() if name in card.providers]

    def mean(figures: Iterable[float | None]) -> float | None:
        return fmean(known) if (known := [x for x in figures if x is not None]) else None

    return ProviderScore(
        name=name,
        rank=None,
        weight=weight,
        estimated_accuracy=mean(score.estimated_accuracy for score in own),
        estimated_accuracy_by_class={},
        accuracy_interval=None,
        agreement=mean(score.agreement for score in own),
        answers=max(score.answers for score in own),
        availability=mean(score.availability for score in own),
        state=own[0].state,
        latency=own[0].latency,
        latency_p95=own[0].latency_p95,
        drift=next((score.drift for score in own if score.drift), None),
    )
