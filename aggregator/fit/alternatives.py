"""What asking fewer providers would change."""

from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Alternative, Audit, Estimate
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.fit_data import Sample
from aggregator.ensemble.fitting import fit_model, left_out
from aggregator.ensemble.grades import grades_of, usual_step
from aggregator.fit.costs import Costs
from aggregator.fit.intervals import Weighting, mean_difference, mean_error, proportion, quantile

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_MOST_ITEMS, _MOST_LABELS, _MOST_TO_REFIT, _MOST_CELLS_TO_REFIT = 2000, 500, 35, 500
# A subset is as good as all the providers if its likely and its worst loss are within these.
# With ordered classes, the same limits hold for its mean error, in steps of the scale.
LIKELY_LOSS, _WORST_LOSS = 0.005, 0.025
_MOST_SKIPPED = 0.1
# A class keeps its recall if it loses no more than this. It takes a few rows to show that.
_RECALL_LOSS, _FEWEST_OF_A_CLASS = 0.05, 5


def with_alternatives(audit: Audit, fit: "Fit") -> Audit:
    if (stored := fit.data.predictions) is not None:
        with_saving = Costs.of_fit(fit).with_saving
        without = {name: with_saving(each) for name, each in stored.without.items()}
        return replace(
            audit, without=without, cheapest=stored.cheapest and with_saving(stored.cheapest)
        )
    if fit.data.panel.removed.issuperset(fit.data.panel.names):
        return audit
    search = SubsetSearch(fit, audit.level)
    without = search.without_each()
    cheapest = None if search.cannot_tell else search.cheapest(without)
    return replace(audit, without=without, cheapest=cheapest)


def _fair_rows(fit: "Fit") -> Ints:
    """An item that frugal mode thinned out can't show what the other providers would have said."""
    data, random = fit.data, fit.roles.random
    fair = random[~(data.is_selective | data.is_local)[random]]
    if data.panel.removed and len(fair):
        is_current = [name not in data.panel.removed for name in data.panel.names]
        fair = fair[data.answers.rows(fair).answered[:, is_current].any(axis=1)]
    return fair


def _why_not_compared(fit: "Fit", n_fair: int) -> str | None:
    if n_fair < FEWEST_LABELS:
        return (
            f"comparing sets of providers takes {FEWEST_LABELS} random labels of items that went "
            f"to every provider, and there are {n_fair}"
        )
    # The skipped items may be just those on which a provider is needed.
    if fit.roles.n_skipped > _MOST_SKIPPED * len(fit.roles.random):
        return "too many drawn rows were skipped to compare sets of providers; label those rows"
    return None


def accuracy_change(changes: Bools, gains: Floats, weighting: Weighting, z: float) -> Estimate:
    """`changes` marks the sampled items whose labels change. `gains` are of the labelled items."""
    # Accuracy can move no more than the labels do, which is known from far more items.
    changed = proportion(changes.sum(), len(changes), z) or Estimate(1, 1, 1)
    measured = astuple(mean_difference(gains, weighting, z))
    value, low, high = np.clip(measured, -changed.high, changed.high).tolist()
    value = float(np.clip(value, -changed.value, changed.value))
    return Estimate(value, min(low, value), max(high, value))


@dataclass(frozen=True)
class Labelling:
    """The labels that one set of providers gives, with `GAP` where none of them answered."""

    labels: Ints
    """Those of the sampled items."""
    given: Ints
    """Those of the items that have a random true label."""


class SubsetSearch:
    """Each set of providers is fitted afresh, on a part of the items and labels."""

    def __init__(self, fit: "Fit", level: float) -> None:
        roles, data, rng = fit.roles, fit.evidence.unlabelled, np.random.default_rng(0)
        fair = _fair_rows(fit)
        self.cannot_tell = _why_not_compared(fit, len(fair))
        self._method, self.names = fit.method, fit.data.panel.names
        self._level = None if self.cannot_tell else level
        self._costs, self._classes = Costs.of_fit(fit), fit.data.classes
        self._grades = grades_of(fit.data.classes) if fit.method.ordinal else None
        rows = np.sort(rng.permutation(len(data.sample.importance))[:_MOST_ITEMS])
        sample = Sample(data.sample.answers.of_items(rows), data.sample.importance[rows])
        if not len(rows):
            sample = Sample.of(roles.taught_data.labelled.answers)

        # With very many providers, one fit on half the labels serves for all the sets.
        self._refits = (
            len(self.names) <= _MOST_TO_REFIT and data.covers.size <= _MOST_CELLS_TO_REFIT
        )
        weights = np.zeros(len(roles.weights))
        weights[fair] = roles.weights[fair]
        taught = roles.since_drift(roles.taught)
        most = _MOST_LABELS if self._refits else min(_MOST_LABELS, len(taught) // 2)
        taught = taught[rng.permutation(len(taught)) < most]
        labelled = replace(roles.labelled_answers(taught), weights=weights[taught])
        self._data = replace(data, labelled=labelled, draw_sample=lambda: sample)
        if not self._refits:  # Similar items would bring back a dropped provider's answers.
            self._data = replace(self._data, graph=None)

        self._is_left_out = labelled.is_random & self._refits
        held_out = roles.as_many_as_fit(np.setdiff1d(fair, taught))
        self._scored = [labelled.of_items(self._is_left_out), roles.labelled_answers(held_out)]
        self.rows = np.append(taught[self._is_left_out], held_out)
        """Those whose true labels score a set."""
        self.weighting = Weighting.of_sample(weights[self.rows])
        self.truth = np.concatenate([part.truth for part in self._scored])
        self._model = fit_model(self._method, self._data)
        self._everyone = np.array([name not in fit.data.panel.removed for name in self.names])
        self.of_all = self.labelling(self._everyone)
        self._occurs = np.isin(np.arange(len(self._classes)), sample.answers.votes)
        self._occurs[self.truth] = True

    def sampled(self) -> tuple[Ints | None, Floats]:
        """Return the sampled items' rows, and the probabilities that all the providers give."""
        answers = self._data.sample.answers
        prediction = self._method.predict(self._model, answers, self._data.covers)
        return answers.positions, prediction.probabilities

    def without_each(self) -> dict[str, Alternative]:
        masks = self._everyone & ~np.eye(len(self.names), dtype=bool)
        return {
            self.names[j]: self.compared(masks[j], self.labelling(masks[j]))
            for j in np.flatnonzero(self._everyone & masks.any(axis=1))
        }

    def cheapest(self, without: dict[str, Alternative]) -> Alternative:
        """Drop providers while the rest are as good, the least missed for their cost first."""
        is_kept, best = self._everyone, self.compared(self._everyone, self.of_all)
        spent, unpriced = self._costs.spent, self._costs.unpriced

        def loss_for_cost(name: str) -> float:
            return (0.01 - _change(without[name])) / (spent[name] + 1e-12)

        for name in sorted((name for name in without if name in spent), key=loss_for_cost):
            fewer = is_kept & (np.arange(len(is_kept)) != self.names.index(name))
            if not fewer.any() or _change(without[name]) < -_WORST_LOSS:
                continue
            if trial := self._if_as_good(fewer, self.labelling(fewer)):
                is_kept, best = fewer, trial
        lone = [name for name in without if not set(unpriced) - {name}]
        found = [best, *filter(None, map(self._alone, lone))]
        return max(found, key=lambda each: (round(each.cost_saved or 0, 9), _change(each)))

    def _alone(self, name: str) -> Alternative | None:
        is_kept = np.arange(len(self.names)) == self.names.index(name)
        return self._if_as_good(is_kept, self.labelling(is_kept))

    def _if_as_good(self, is_kept: Bools, subset: Labelling) -> Alternative | None:
        """Return the subset if it is as good. The interval allows for the many subsets tried."""
        found = self.compared(is_kept, subset, n_tried=len(is_kept))
        change = found.accuracy_change
        if change is None or change.value < -LIKELY_LOSS or change.low < -_WORST_LOSS:
            return None
        if self._grades is not None and (rise := found.error_change):
            step = usual_step(self._grades)
            if rise.value > LIKELY_LOSS * step or rise.high > _WORST_LOSS * step:
                return None
        return None if found.recall_at_risk else found

    def _recall_at_risk(self, subset: Labelling, z: float | None) -> list[str]:
        """A class keeps its recall if the rows that have it keep it, or if its labels show that."""
        before, n_classes = self.of_all.labels, len(self._classes)
        n_rows = np.bincount(before[before != GAP], minlength=n_classes)
        n_kept = np.bincount(
            before[(before != GAP) & (before == subset.labels)], minlength=n_classes
        )
        is_safe = (n_rows >= _FEWEST_OF_A_CLASS) & (n_rows - n_kept <= _RECALL_LOSS * n_rows)
        gains = (subset.given == self.truth).astype(float) - (self.of_all.given == self.truth)
        at_risk = []
        for k in np.flatnonzero(self._occurs & ~is_safe).tolist():
            is_own = self.truth == k
            if z and is_own.any():
                change = mean_difference(gains[is_own], self.weighting.of(is_own), z)
                if change.low >= -_RECALL_LOSS:
                    continue
            at_risk.append(self._classes[k])
        return at_risk

    def compared(self, is_kept: Bools, subset: Labelling, n_tried: int = 1) -> Alternative:
        z = self._level and quantile_among(self._level, n_tried)
        changes = subset.labels != self.of_all.labels
        gains = (subset.given == self.truth).astype(float) - (self.of_all.given == self.truth)
        change = error = None
        if z and len(gains):
            change = accuracy_change(changes, gains, self.weighting, z)
            error = self._error_change(subset, z)
        is_everyone = (is_kept == self._everyone).all()
        found = Alternative(
            providers=[name for name, kept in zip(self.names, is_kept, strict=True) if kept],
            labels_changed=float(changes.mean()) if len(changes) else 0.0,
            accuracy_change=change,
            error_change=error,
            recall_at_risk=[] if is_everyone else self._recall_at_risk(subset, z),
        )
        return self._costs.with_saving(found)

    def _error_change(self, subset: Labelling, z: float) -> Estimate | None:
        if (grades := self._grades) is None:
            return None

        def distances(first: Ints, second: Ints) -> Floats:
            """Losing a label counts as missing by the whole scale."""
            apart = np.abs(grades[first] - grades[second])
            return np.where((first == GAP) != (second == GAP), np.ptp(grades), apart)

        truth, step = self.truth, usual_step(grades)
        rises = distances(subset.given, truth) - distances(self.of_all.given, truth)
        # The error can move no further than the labels do.
        moves = distances(subset.labels, self.of_all.labels)
        most = mean_error(moves, Weighting.of_sample(np.ones(len(moves))), z, step).high
        rise = mean_error(rises, self.weighting, z, step, least=-np.inf)
        bounded = np.clip(astuple(rise), -most, most)
        return Estimate(*bounded.tolist())

    def labelling(self, is_kept: Bools) -> Labelling:
        """If the sets aren't refitted, a lone provider's own votes are its labels."""
        if not self._refits and is_kept.sum() == 1:
            parts = [self._data.sample.answers, *(part.answers for part in self._scored)]
            sampled, *scored = (each.votes[:, is_kept.argmax()] for each in parts)
            return Labelling(sampled, np.concatenate(scored))
        method, data, model, columns = (
            self._method,
            self._data,
            self._model,
            np.flatnonzero(is_kept),
        )
        if self._refits and not is_kept.all():
            data = data.of_providers(columns)
            model = fit_model(method, data)

        def labels_of(answers: Answers, labels: Ints | None = None) -> Ints:
            fewer = answers.of_providers(columns) if self._refits else answers.masked(is_kept)
            if labels is None:
                labels = method.predict(model, fewer, data.covers).labels
            return np.where(fewer.answered.any(axis=1), labels, GAP)

        taught, held_out = self._scored
        of_taught = labels_of(
            taught.answers, left_out(method, model, data).labels[self._is_left_out]
        )
        given = np.concatenate([of_taught, labels_of(held_out.answers)])
        return Labelling(labels_of(self._data.sample.answers), given)


def quantile_among(level: float, n_tried: int) -> float:
    """Bonferroni's: with it, the intervals of all the sets that were tried hold together."""
    return quantile(1 - (1 - level) / n_tried)


def _change(alternative: Alternative) -> float:
    return alternative.accuracy_change.value if alternative.accuracy_change else 0.0
