"""Cost against accuracy: the sets of providers that no cheaper set matches.

Twenty labels can't rank sets by themselves: some cheap set would always win by luck. But the items
without labels show how many labels a set changes, and how sure all the providers were of those. So
a set's estimate starts from that, and moves to what the true labels say as they grow in number. Its
interval rests on the true labels alone, and allows for every set that was tried.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

import numpy as np

from aggregator._audit import Alternative, Audit, CostBasis, Estimate
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.repeats import find_among
from aggregator.fit.alternatives import (
    LIKELY_LOSS,
    Labelling,
    SubsetSearch,
    accuracy_change,
    quantile_among,
)
from aggregator.fit.costs import Costs, prices_by_name
from aggregator.fit.fit import Fit
from aggregator.fit.intervals import Weighting, quantile, weighted_share
from aggregator.fit.measurement import item_keys
from aggregator.fit.overview import first_problem, mean_of

MOST_LEVELS = 8
_MOST_TO_TRY_ALL, _MOST_PRICE_CAPS, _SIZES = 5, 6, (2, 3, 4, 5, 7, 10, 15, 22, 33, 50)
# What the providers' own confidence says counts for as much as so many checks of changed labels.
_PRIOR_LABELS = 25
Names = frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Level(Alternative):
    """One set of providers. Its field names are stored, and are keys in the JSON of `evaluate`."""

    accuracy: Estimate
    cost_per_thousand: float
    is_as_good: bool
    """It is the audit's `cheapest`."""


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


class _Outcome(NamedTuple):
    """How a set does on one question, or on all the classes of a multi-label row."""

    is_changed: Bools
    """For each sampled item."""
    chances: Floats
    """For each sampled item, how likely all the providers think it that its label is right."""
    is_right: Bools
    """For each labelled item."""


class QuestionSearch:
    """What it takes to try sets on one question. It holds only a sample, and not the fit."""

    def __init__(self, fit: Fit) -> None:
        data = fit.data
        self.search, self.prices = SubsetSearch(fit, data.level), prices_by_name(fit)
        self.costs, self.level, self.removed = Costs.of_fit(fit), data.level, data.panel.removed
        self.keys = item_keys(fit, self.search.rows)
        self.share_unchecked = max(1 - len(self.keys) / fit.roles.is_measured.sum(), 0)
        positions, self._probabilities = self.search.sampled()
        self.positions = np.arange(len(self._probabilities)) if positions is None else positions
        is_served = (data.labels.served >= 0).any()
        is_thinned = (data.is_selective | data.is_local)[data.is_own].any()
        self.is_as_audited = not (is_served or is_thinned or self.removed)
        self._labellings: dict[bytes, Labelling] = {}

    @classmethod
    def of(cls, fit: Fit) -> "QuestionSearch | None":
        """Return None without random labels or providers, or for a pooled crowd."""
        if fit.evidence.panel.names == (POOLED,) or len(fit.roles.random) < FEWEST_LABELS:
            return None
        return cls(fit) if prices_by_name(fit) else None

    def outcome(self, names: Names) -> _Outcome:
        found, search = self._labelling(names)[1], self.search
        chances = self._probabilities[np.arange(len(found.labels)), found.labels.clip(0)]
        is_changed = found.labels != search.of_all.labels
        return _Outcome(is_changed, chances * (found.labels >= 0), found.given == search.truth)

    def compared(self, names: Names, n_tried: int) -> Alternative:
        return self.search.compared(*self._labelling(names), n_tried)

    def _labelling(self, names: Names) -> tuple[Bools, Labelling]:
        is_kept = np.array([name in names for name in self.search.names])
        if (key := is_kept.tobytes()) not in self._labellings:
            self._labellings[key] = self.search.labelling(is_kept)
        return is_kept, self._labellings[key]


class _Score:
    """Scores sets on the items that these questions share. An item is right if all of them are."""

    def __init__(self, questions: list[QuestionSearch], everyone: Names) -> None:
        self._questions = questions
        self._sampled = _shared([each.positions for each in questions])
        self._labelled = _shared([each.keys for each in questions])
        self.weighting: Weighting = questions[0].search.weighting.of(self._labelled[0])
        self.of_all = self._outcome(everyone)

    def change(self, names: Names, z: float) -> tuple[Estimate, float, float]:
        """Return the measured change in accuracy, the likely one, and the share of new labels."""
        own, of_all = self._outcome(names), self.of_all
        gains = own.is_right.astype(float) - of_all.is_right
        measured = accuracy_change(own.is_changed, gains, self.weighting, z)
        n_items = max(len(own.is_changed), 1)
        changed = float(own.is_changed.sum() / n_items)
        expected = float((own.chances - of_all.chances).sum() / n_items)
        n_checks = changed / self.weighting.step
        lean = self._questions[0].share_unchecked * _PRIOR_LABELS / (n_checks + _PRIOR_LABELS)
        likely = float(measured.value + lean * (expected - measured.value))
        return measured, min(max(likely, measured.low), measured.high), changed

    def _outcome(self, names: Names) -> _Outcome:
        outcomes = [each.outcome(names) for each in self._questions]
        parts = list(zip(outcomes, self._sampled, self._labelled, strict=True))
        return _Outcome(
            np.any([own.is_changed[rows] for own, rows, _ in parts], axis=0),
            np.prod([own.chances[rows] for own, rows, _ in parts], axis=0),
            np.all([own.is_right[rows] for own, _, rows in parts], axis=0),
        )


def _shared(keys: list[Ints]) -> list[Ints]:
    """Return where each list has the keys that are in all of them."""
    if len(keys) == 1:
        return [np.arange(len(keys[0]))]
    common = reduce(np.intersect1d, keys)
    return [find_among(common, own) for own in keys]


def frontier_of(
    task: Task,
    searches: Mapping[str, QuestionSearch | None],
    audit: Audit,
    *,
    is_audited: bool = True,
) -> Frontier | None:
    """Unless the searches' fits are those that were audited, the audit lends no accuracy."""
    questions = {name: each for name, each in searches.items() if each}
    prices = {name: x for each in questions.values() for name, x in each.prices.items()}
    if audit.accuracy is None or len(questions) < len(searches) or len(prices) < 2:
        return None
    first = next(iter(questions.values()))
    costs = first.costs if task.is_single else Costs.of(prices)
    frontier = Frontier(
        level=first.level,
        cost_basis=costs.basis,
        unpriced=costs.unpriced,
        removed=sorted({name for each in questions.values() for name in each.removed}),
        sets=[],
        is_as_audited=is_audited and all(each.is_as_audited for each in questions.values()),
        cannot_tell=first_problem(task, {n: x.search.cannot_tell for n, x in questions.items()}),
    )
    if frontier.cannot_tell:
        return frontier
    finder = _Finder(task, questions, costs, list(prices), audit)
    if not all(len(score.weighting.counts) for score in finder.scores):
        return replace(frontier, cannot_tell="no random row has a true label for every class")
    accuracy = audit.accuracy if frontier.is_as_audited else finder.own_accuracy(first.level)
    return replace(
        frontier, sets=finder.levels(accuracy, first.level), sets_tried=len(finder.tried)
    )


class _Finder:
    def __init__(
        self,
        task: Task,
        questions: Mapping[str, QuestionSearch],
        costs: Costs,
        names: list[str],
        audit: Audit,
    ) -> None:
        self._task, self._questions, self._costs, self._names = task, questions, costs, names
        self._everyone, every = frozenset(names), list(questions.values())
        groups = [every] if task.is_multi_label else [[each] for each in every]
        self.scores = [_Score(group, self._everyone) for group in groups]
        self._audited = {
            frozenset(each.providers): each.accuracy_change.value
            for each in (*audit.without.values(), audit.cheapest)
            if each and each.accuracy_change
        }
        cheapest = audit.cheapest
        is_advised = cheapest and cheapest.cost_saved and self._everyone > set(cheapest.providers)
        self._cheapest = cheapest if is_advised else None
        self.tried: dict[Names, float] = {}
        """Each smaller set's likely change in accuracy."""

    def own_accuracy(self, level: float) -> Estimate:
        z = quantile(level)
        return mean_of(weighted_share(x.of_all.is_right, x.weighting, z) for x in self.scores)

    def levels(self, accuracy: Estimate, level: float) -> list[Level]:
        for names in self._candidates():
            self._try(names)
        advised = [frozenset(self._cheapest.providers)] if self._cheapest else []
        for names in advised:
            self._try(names)
        chosen = sorted({*self._worth_having(advised), *advised}, key=self._order)
        return [self._level(names, accuracy, level) for names in (*chosen, self._everyone)]

    def _candidates(self) -> Iterator[Names]:
        """Among many providers, try each alone, and the best few under each of some prices."""
        prices, unpriced = self._costs.prices, frozenset(self._costs.unpriced)
        if len(prices) <= _MOST_TO_TRY_ALL:
            for size in range(len(prices)):
                yield from map(unpriced.union, combinations(prices, size))
            return
        yield unpriced
        alone = {name: unpriced | {name} for name in prices}
        yield from alone.values()
        ranked = sorted(prices, key=lambda name: -self._merit(name, alone[name]))
        shares = np.linspace(0, 1, _MOST_PRICE_CAPS + 1)[1:]
        for cap in np.unique(np.quantile(list(prices.values()), shares, method="higher")):
            affordable = [name for name in ranked if prices[name] <= cap]
            yield from (unpriced.union(affordable[:size]) for size in (*_SIZES, None))
        if not self._task.is_single:  # Providers may each answer only some of the questions.
            yield from (self._everyone - {name} for name in prices)

    def _merit(self, name: str, alone: Names) -> float:
        if alone in self.tried:
            return self.tried[alone]
        own = [each for each in self._questions.values() if name in each.prices]
        return fmean(_Score([x], self._everyone).change(alone, 1)[1] for x in own)

    def _try(self, names: Names) -> None:
        is_enough = all(names & each.prices.keys() for each in self._questions.values())
        if is_enough and names != self._everyone and names not in self.tried:
            likely = fmean(score.change(names, quantile(0.95))[1] for score in self.scores)
            self.tried[names] = likely

    def _shown(self, names: Names) -> float:
        """A set that the audit describes keeps the audit's figure, so that the two agree."""
        return self._audited.get(names, self.tried[names])

    def _order(self, names: Names) -> tuple[float, float, int, list[str]]:
        cost = float(f"{self._costs.for_a_thousand_rows(names):.9g}")
        return cost, -self.tried[names], len(names), sorted(names)

    def _worth_having(self, advised: list[Names]) -> list[Names]:
        """A dearer set must gain something. The least gain grows until few enough sets are left."""
        least, ordered = LIKELY_LOSS, sorted(self.tried, key=self._order)
        full_cost = self._costs.for_a_thousand_rows(self._everyone)
        while True:
            chosen: list[Names] = []
            best = -math.inf
            for names in ordered:
                saves = self._costs.for_a_thousand_rows(names) < full_cost
                low, high = sorted([self.tried[names], self._shown(names)])
                if names in advised or (low >= best + least and (saves or low >= least)):
                    chosen.append(names)
                    best = max(best, high)
            if len(chosen) < MOST_LEVELS:
                return chosen
            least *= 1.25

    def _level(self, names: Names, accuracy: Estimate, level: float) -> Level:
        is_as_good = self._cheapest is not None and names == set(self._cheapest.providers)
        found = self._cheapest if is_as_good else self._compared(names, level)
        assert found is not None
        assert found.accuracy_change is not None
        return Level(
            **vars(found),
            accuracy=_moved(accuracy, found.accuracy_change),
            cost_per_thousand=self._costs.for_a_thousand_rows(names),
            is_as_good=is_as_good,
        )

    def _compared(self, names: Names, level: float) -> Alternative:
        n_tried = max(len(self.tried), 1)
        found = Alternative(
            providers=[name for name in self._names if name in names],
            labels_changed=0.0,
            accuracy_change=Estimate(0.0, 0.0, 0.0),
        )
        if names == self._everyone:
            return self._costs.with_saving(found)
        changes = [score.change(names, quantile_among(level, n_tried)) for score in self.scores]
        measured, value = mean_of(each[0] for each in changes), self._shown(names)
        own = {name: each.compared(names, n_tried) for name, each in self._questions.items()}
        found = replace(
            found,
            labels_changed=fmean(each[2] for each in changes),
            accuracy_change=Estimate(value, min(measured.low, value), max(measured.high, value)),
            error_change=next(iter(own.values())).error_change if self._task.is_single else None,
            recall_at_risk=self._at_risk(own),
        )
        return self._costs.with_saving(found)

    def _at_risk(self, by_question: Mapping[str, Alternative]) -> list[str]:
        pairs = [(name, k) for name, own in by_question.items() for k in own.recall_at_risk]
        if self._task.is_multi_label:
            return [name for name, label in pairs if label == YES]
        return [f"{name}: {label}" if name else label for name, label in pairs]


def _moved(accuracy: Estimate, change: Estimate) -> Estimate:
    """Adding the two errors as if unrelated is cautious, since they tend to cancel."""
    value = accuracy.value + change.value
    low = value - math.hypot(accuracy.value - accuracy.low, change.value - change.low)
    high = value + math.hypot(accuracy.high - accuracy.value, change.high - change.value)
    return Estimate(*np.clip([value, low, high], 0, 1).tolist())
