"""Try sets of providers, and pick the one to advise. The audit and the report both ask this.

Twenty labels can't rank sets by themselves: some cheap set would always win by luck. But the items
without labels show how many labels a set changes, and how sure all the providers were of those. So
until the true labels pin a set's loss down, its estimate starts from that. Its interval rests on
the true labels alone, and is widened since many sets were tried.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, replace
from functools import cached_property, reduce
from itertools import combinations, groupby
from statistics import fmean
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from aggregator._audit import Alternative, Audit, Estimate
from aggregator.config.task import UNNAMED, YES
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.grades import usual_step
from aggregator.ensemble.repeats import find_among
from aggregator.fit.costs import Costs
from aggregator.fit.intervals import mean_difference, proportion, quantile, weighted_share
from aggregator.fit.subsets import Labelling, Names, QuestionSearch

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# A set is as good as all the providers if its likely and its worst loss are within these.
# With ordered classes, the same limits hold for its mean error, in steps of the scale.
LIKELY_LOSS, WORST_LOSS = 0.005, 0.025
_MOST_TO_TRY_ALL, _PRICE_CAPS, _SIZES = 5, (1 / 3, 2 / 3, 1), (2, 3, 5, 8, 13, 21, 34, 55)
# What the providers' own confidence says counts for as much as so many checks of changed labels.
_PRIOR_LABELS = 25
Shortfall = Literal["accuracy", "uncertain", "error", "recall", "ahead", "missed"]


def search_among(fit: "Fit") -> QuestionSearch | None:
    """Return None if a job has stored its own advice, or if no provider is left."""
    panel = fit.data.panel
    if fit.data.predictions is not None or panel.removed.issuperset(panel.names):
        return None
    return QuestionSearch(fit)


def with_alternatives(audit: Audit, fit: "Fit", search: QuestionSearch | None) -> Audit:
    # It takes every provider's answers to find a class that is mostly missed.
    can_advise = not any(audit.missed.values())
    if search is not None:
        finder = Finder({UNNAMED: search}, search.costs)
        cheapest = finder.cheapest() if can_advise else None
        return replace(audit, without=finder.without_each(), cheapest=cheapest)
    if (stored := fit.data.predictions) is None:
        return audit
    with_saving = Costs.of_fit(fit).with_saving
    without = {name: with_saving(each) for name, each in stored.without.items()}
    cheapest = with_saving(stored.cheapest) if stored.cheapest and can_advise else None
    return replace(audit, without=without, cheapest=cheapest)


def mean_of(estimates: Iterable[Estimate | None]) -> Estimate:
    """The mean of the intervals is wide enough even if the questions' errors go together."""
    return Estimate(*np.mean([astuple(each) for each in estimates if each], axis=0).tolist())


class _Outcome(NamedTuple):
    """How a set does on one question, or on all the classes of a multi-label row."""

    is_changed: Bools
    """For each sampled item."""
    is_right: Bools
    """For each labelled item."""


class _Score:
    """Scores sets on the items that these questions share. An item is right if all of them are."""

    def __init__(self, questions: Mapping[str, QuestionSearch]) -> None:
        self._questions, every = questions, list(questions.values())
        self._sampled = _shared([each.positions for each in every])
        self._labelled = _shared([each.keys for each in every])
        self._share_unchecked = every[0].share_unchecked
        self.weighting = every[0].weighting.of(self._labelled[0])
        self._all = {name: each.of_all for name, each in questions.items()}
        self.is_right = self._outcome(self._all).is_right

    def changed(self, labellings: Mapping[str, Labelling]) -> float:
        is_changed = self._outcome(labellings).is_changed
        return float(is_changed.sum() / max(len(is_changed), 1))

    def measured(self, labellings: Mapping[str, Labelling], z: float) -> Estimate:
        is_changed, is_right = self._outcome(labellings)
        gains = is_right.astype(float) - self.is_right
        # Accuracy can move no more than the labels do, which is known from far more items.
        most = proportion(is_changed.sum(), len(is_changed), z) or Estimate(1, 1, 1)
        change = astuple(mean_difference(gains, self.weighting, z))
        value, low, high = np.clip(change, -most.high, most.high).tolist()
        value = float(np.clip(value, -most.value, most.value))
        return Estimate(value, min(low, value), max(high, value))

    def likely(self, labellings: Mapping[str, Labelling], z: float) -> float:
        measured = self.measured(labellings, z)
        expected = self._mean_chance(labellings) - self._mean_chance(self._all)
        n_checks = self.changed(labellings) / self.weighting.step
        lean = self._share_unchecked * _PRIOR_LABELS / (n_checks + _PRIOR_LABELS)
        likely = measured.value + lean * (expected - measured.value)
        return float(np.clip(likely, measured.low, measured.high))

    def _mean_chance(self, labellings: Mapping[str, Labelling]) -> float:
        parts = zip(self._questions.items(), self._sampled, strict=True)
        by_question = [each.chances(labellings[name])[rows] for (name, each), rows in parts]
        chances: Floats = np.prod(by_question, axis=0)
        return float(chances.sum() / max(len(chances), 1))

    def _outcome(self, labellings: Mapping[str, Labelling]) -> _Outcome:
        changes, hits = [], []
        for n, (name, each) in enumerate(self._questions.items()):
            changes.append((labellings[name].labels != each.of_all.labels)[self._sampled[n]])
            hits.append((labellings[name].given == each.truth)[self._labelled[n]])
        return _Outcome(np.any(changes, axis=0), np.all(hits, axis=0))


def _shared(keys: list[Ints]) -> list[Ints]:
    """Return where each list has the keys that are in all of them."""
    if len(keys) == 1:
        return [np.arange(len(keys[0]))]
    common = reduce(np.intersect1d, keys)
    return [find_among(common, own) for own in keys]


class Finder:
    """One set serves all the questions, since a call is saved only if none of them needs it."""

    def __init__(
        self, questions: Mapping[str, QuestionSearch], costs: Costs, *, is_multi_label: bool = False
    ) -> None:
        self._questions, self.costs, self._is_multi_label = questions, costs, is_multi_label
        self._names = list(dict.fromkeys(x for each in questions.values() for x in each.prices))
        self.everyone = frozenset(self._names)
        groups = [questions] if is_multi_label else [{n: x} for n, x in questions.items()]
        self._scores = [_Score(group) for group in groups]
        self.can_measure = all(len(score.is_right) for score in self._scores) and not any(
            each.cannot_tell for each in questions.values()
        )
        self.ahead = self.everyone & {each.ahead for each in questions.values()}
        """The providers that measurably beat the combination. No advice drops them."""
        self.level = next(iter(questions.values())).level
        # Bonferroni's, for each provider that might be dropped by luck.
        self._wide = quantile(1 - (1 - self.level) / len(self._names))
        self._compared: dict[Names, Alternative] = {}

    def without_each(self) -> dict[str, Alternative]:
        fewer = {name: self.everyone - {name} for name in self._names}
        z = quantile(self.level)
        return {name: self._measured(names, z) for name, names in fewer.items() if names}

    def cheapest(self) -> Alternative | None:
        """Return None if there is no telling, or if one provider beats every set that is safe."""
        if not self.can_measure:
            return None
        advised = self.alone_ahead or self._cheapest_of(self.tried)
        return None if self.shortfall(advised) else self.compared(advised)

    @cached_property
    def alone_ahead(self) -> Names | None:
        """The provider that beats the combination, if it still does with its gaps counted wrong."""
        if len(self.ahead) != 1 or not self._serves(self.ahead) or self.ahead == self.everyone:
            return None
        change = self.change(self.ahead)
        is_always_ahead = all(each.ahead for each in self._questions.values())
        return self.ahead if (change.value if is_always_ahead else change.low) > 0 else None

    @cached_property
    def tried(self) -> list[Names]:
        """Try the candidates, and then thin out the cheapest that is as good."""
        tried = [names for names in self._candidates() if self._serves(names)]
        if (best := self._cheapest_of(tried)) != self.everyone:
            thinner = self._thinned(best)
            while thinner:  # A binary search, since each set takes a fit.
                middle = len(thinner) // 2
                tried.append(thinner[middle])
                thinner = thinner[:middle] if self.shortfall(tried[-1]) else thinner[middle + 1 :]
        return [names for names in dict.fromkeys(tried) if names != self.everyone]

    def _thinned(self, names: Names) -> list[Names]:
        """Drop one more provider at each step, the least missed for its cost first."""
        spent, found = self.costs.spent, [names]
        drops = {name: self.everyone - {name} for name in self._names if name in spent}
        losses = {n: -self.change(x).value for n, x in drops.items() if self._serves(x)}
        for name in sorted(losses, key=lambda x: (0.01 + losses[x]) / (spent[x] + 1e-12)):
            if name in names and losses[name] <= WORST_LOSS and self._serves(found[-1] - {name}):
                found.append(found[-1] - {name})
        return found[1:]

    def shortfall(self, names: Names) -> Shortfall | None:
        """Say why the set is not shown to be as good as all the providers."""
        found, change = self.compared(names), self.change(names)
        if change.value < -LIKELY_LOSS:
            return "accuracy"
        if change.low < -WORST_LOSS:
            return "uncertain"
        for each in self._questions.values():
            if len(self._questions) > 1 and not self._is_multi_label:  # A mean would hide a loss.
                own = _Score({UNNAMED: each}).measured({UNNAMED: each.labelling(names)}, self._wide)
                if own.value < -WORST_LOSS:
                    return "accuracy"
            if each.grades is not None and names != self.everyone:
                rise = each.error_change(each.labelling(names), self._wide)
                assert rise is not None
                step = usual_step(each.grades)
                if rise.value > LIKELY_LOSS * step or rise.high > WORST_LOSS * step:
                    return "error"
        if found.recall_at_risk:
            return "recall"
        return None if names >= self.ahead else "ahead"

    def compared(self, names: Names) -> Alternative:
        if names not in self._compared:
            found = self._measured(names, self._wide)
            change = found.accuracy_change
            assert change is not None
            if names == self.everyone:
                change = Estimate(0.0, 0.0, 0.0)
            # One that lacks a single provider keeps the figure that the audit's `without` has.
            elif change.low < -WORST_LOSS and len(self.everyone - names) > 1:
                change = replace(change, value=self._likely(self._labellings(names)))
            self._compared[names] = replace(found, accuracy_change=change)
        return self._compared[names]

    def change(self, names: Names) -> Estimate:
        change = self.compared(names).accuracy_change
        assert change is not None
        return change

    def order(self, names: Names) -> tuple[float, float, int, list[str]]:
        """Put the cheapest first, and of equally cheap sets the most accurate."""
        return self.cost(names), -self.change(names).value, len(names), sorted(names)

    def cost(self, names: Names) -> float:
        return float(f"{self.costs.for_a_thousand_rows(names):.9g}")

    def unanswered(self, names: Names) -> float:
        """Return the share of the items that would lose their label, in the worst question."""
        return max(
            float(np.mean((each.labelling(names).labels == GAP) & (each.of_all.labels != GAP)))
            for each in self._questions.values()
        )

    def own_accuracy(self) -> Estimate:
        z = quantile(self.level)
        return mean_of(weighted_share(x.is_right, x.weighting, z) for x in self._scores)

    def _cheapest_of(self, sets: list[Names]) -> Names:
        """Dearer sets than the first that is as good are not even fitted."""
        cheaper = [names for names in sets if self.cost(names) < self.cost(self.everyone)]
        for _, alike in groupby(sorted(cheaper, key=self.cost), key=self.cost):
            if as_good := [names for names in alike if not self.shortfall(names)]:
                return min(as_good, key=self.order)
        return self.everyone

    def _candidates(self) -> Iterator[Names]:
        """Among many providers, try the best few under each of some prices."""
        prices, unpriced = self.costs.prices, frozenset(self.costs.unpriced)
        if len(prices) <= _MOST_TO_TRY_ALL:
            for size in range(len(prices)):
                yield from map(unpriced.union, combinations(prices, size))
            return
        yield unpriced
        yield from (self.everyone - {name} for name in prices)
        ranked = sorted(prices, key=lambda name: -self._merit(name))
        for place, name in enumerate(ranked):
            if place < 2 or all(prices[name] < prices[better] for better in ranked[:place]):
                yield unpriced | {name}
        for cap in np.unique(np.quantile(list(prices.values()), _PRICE_CAPS, method="higher")):
            affordable = [name for name in ranked if prices[name] <= cap]
            yield from (unpriced.union(affordable[:size]) for size in (*_SIZES, None))

    def _merit(self, name: str) -> float:
        """Judge a provider by its own votes, on the questions that it answers."""
        own = [each for each in self._questions.values() if name in each.prices]
        votes = [{UNNAMED: each.votes(frozenset([name]))} for each in own]
        return fmean(_Score({UNNAMED: x}).likely(v, 2) for x, v in zip(own, votes, strict=True))

    def _serves(self, names: Names) -> bool:
        return all(names & each.prices.keys() for each in self._questions.values())

    def _labellings(self, names: Names) -> dict[str, Labelling]:
        return {name: each.labelling(names) for name, each in self._questions.items()}

    def _likely(self, labellings: Mapping[str, Labelling]) -> float:
        return fmean(score.likely(labellings, self._wide) for score in self._scores)

    def _measured(self, names: Names, z: float) -> Alternative:
        labellings, change, error = self._labellings(names), None, None
        if self.can_measure:
            change = mean_of(score.measured(labellings, z) for score in self._scores)
            if UNNAMED in self._questions:
                error = self._questions[UNNAMED].error_change(labellings[UNNAMED], z)
        found = Alternative(
            providers=[name for name in self._names if name in names],
            labels_changed=fmean(score.changed(labellings) for score in self._scores),
            accuracy_change=change,
            error_change=error,
            recall_at_risk=[] if names == self.everyone else self._at_risk(labellings, z),
        )
        return self.costs.with_saving(found)

    def _at_risk(self, labellings: Mapping[str, Labelling], z: float) -> list[str]:
        pairs = [
            (name, label)
            for name, each in self._questions.items()
            for label in each.recall_at_risk(labellings[name], z if self.can_measure else None)
        ]
        if self._is_multi_label:
            return [name for name, label in pairs if label == YES]
        return [f"{name}: {label}" if name else label for name, label in pairs]
