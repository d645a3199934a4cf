"""Cost against accuracy: of the sets that the audit tried, those that no cheaper set matches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from aggregator._audit import Alternative, Audit, CostBasis, Estimate
from aggregator.config.task import Task
from aggregator.fit.alternatives import LIKELY_LOSS, Finder, Shortfall
from aggregator.fit.overview import finder_of, first_problem
from aggregator.fit.subsets import Names, QuestionSearch

MOST_LEVELS = 8
_MOST_UNANSWERED = 0.75


@dataclass(frozen=True, kw_only=True)
class Level(Alternative):
    """One set of providers. Its field names are stored, and are keys in the JSON of `evaluate`."""

    accuracy: Estimate
    cost_per_thousand: float
    is_as_good: bool
    """It is the audit's `cheapest`, and saves something."""
    unanswered: float = 0.0
    """The share of the items that only other providers answered."""
    is_ahead: bool = False
    """It is one provider that measurably beats the combination."""
    shortfall: Shortfall | None = None
    """Why it is not shown to be as good as all the providers, if it is not."""


@dataclass(frozen=True, kw_only=True)
class Frontier:
    level: float
    cost_basis: CostBasis
    unpriced: list[str]
    removed: list[str]
    sets: list[Level]
    """The cheapest first. The last one has all the providers."""
    sets_tried: int = 0
    is_as_audited: bool = True
    """Asking all the providers gives the very labels that the audit describes."""
    cannot_tell: str | None = None

    @property
    def advised(self) -> Level | None:
        advised = (each for each in self.sets if each.is_as_good or each.is_ahead)
        return next(advised, self.sets[-1]) if self.sets else None


def frontier_of(
    task: Task, searches: Mapping[str, QuestionSearch | None], audit: Audit
) -> Frontier | None:
    finder = finder_of(task, searches)
    if audit.accuracy is None or finder is None or len(finder.everyone) < 2:
        return None
    questions = {name: each for name, each in searches.items() if each}
    frontier = Frontier(
        level=finder.level,
        cost_basis=finder.costs.basis,
        unpriced=finder.costs.unpriced,
        removed=sorted({name for each in questions.values() for name in each.removed}),
        sets=[],
        is_as_audited=all(each.is_as_audited for each in questions.values()),
    )
    if not finder.can_measure:
        problem = first_problem(task, {name: x.cannot_tell for name, x in questions.items()})
        problem = problem or "no random row has a true label for every class"
        return replace(frontier, cannot_tell=problem)

    accuracy = audit.accuracy if frontier.is_as_audited else finder.own_accuracy()
    cheapest = frozenset(audit.cheapest.providers) if audit.cheapest else finder.everyone
    is_missing = any(audit.missed.values())

    def level(names: Names) -> Level:
        is_all = names == finder.everyone
        shortfall = finder.shortfall(names) or ("missed" if is_missing and not is_all else None)
        return Level(
            **vars(finder.compared(names)),
            accuracy=_moved(accuracy, finder.change(names)),
            cost_per_thousand=finder.costs.for_a_thousand_rows(names),
            is_as_good=names == cheapest and not is_all,
            unanswered=finder.unanswered(names),
            is_ahead=names == finder.alone_ahead,
            shortfall=shortfall,
        )

    chosen = _worth_having(finder, finder.alone_ahead or cheapest)
    sets = [level(names) for names in (*chosen, finder.everyone)]
    return replace(frontier, sets=sets, sets_tried=len(finder.tried))


def _worth_having(finder: Finder, advised: Names) -> list[Names]:
    """A dearer set must gain something. The least gain grows until few enough sets are left."""
    # A set that leaves so many rows without a label is cheap only because it does little.
    useful = [names for names in finder.tried if finder.unanswered(names) <= _MOST_UNANSWERED]
    ordered = sorted({*useful, advised} - {finder.everyone}, key=finder.order)
    least, full_cost = LIKELY_LOSS, finder.cost(finder.everyone)
    while True:
        chosen: list[Names] = []
        best = -math.inf
        for names in ordered:
            saves, change = finder.cost(names) < full_cost, finder.change(names).value
            if names == advised or (change >= best + least and (saves or change >= least)):
                chosen.append(names)
                best = max(best, change)
        if len(chosen) < MOST_LEVELS:
            return chosen
        least *= 1.25


def _moved(accuracy: Estimate, change: Estimate) -> Estimate:
    """Adding the two errors as if unrelated is cautious, since they tend to cancel."""
    value = accuracy.value + change.value
    low = value - math.hypot(accuracy.value - accuracy.low, change.value - change.low)
    high = value + math.hypot(accuracy.high - accuracy.value, change.high - change.value)
    return Estimate(*np.clip([value, low, high], 0, 1).tolist())
