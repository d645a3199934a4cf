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
from aggregator.fit.intervals import Weighting, mean_difference, mean_error, proportion, quantile
from aggregator.fit.measures import votes_in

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
    data = fit.data
    if (stored := data.predictions) is not None:
        return replace(audit, without=dict(stored.without), cheapest=stored.cheapest)
    # An item that frugal mode thinned out can't show what the other providers would have said.
    random = fit.roles.random
    fair = random[~(data.is_selective | data.is_local)[random]]
    # The skipped items may be just those on which a provider is needed.
    can_tell = len(fair) >= FEWEST_LABELS and fit.roles.n_skipped <= _MOST_SKIPPED * len(random)
    search = _SubsetSearch(fit, fair, audit.level if can_tell else None)
    without = search.without_each()
    return replace(audit, without=without, cheapest=search.cheapest(without) if can_tell else None)


def _costs(fit: "Fit") -> Floats:
    """Return what each provider's calls cost in all, in some unit. An unknown price is the mean."""
    data, prices = fit.data, fit.data.panel.prices
    known = prices[np.isfinite(prices)]
    prices = np.nan_to_num(prices, nan=known.mean()) if known.any() else np.ones(len(prices))
    n_calls = fit.evidence.unlabelled.counts.answers_given
    random = fit.roles.random[~data.is_local[fit.roles.random]]
    if data.is_selective[random].any():  # The counts are only of the items that went to everyone.
        n_calls = np.bincount(votes_in(data, random).providers, minlength=len(prices)).astype(float)
    costs: Floats = prices / prices.max() * (n_calls if n_calls.any() else 1)
    return costs


@dataclass(frozen=True)
class _Labelling:
    """The labels that one set of providers gives, with `GAP` where none of them answered."""

    labels: Ints
    """Those of the sampled items."""
    given: Ints
    """Those of the items that have a random true label."""


class _SubsetSearch:
    """Each set of providers is fitted afresh, on a part of the items and labels."""

    def __init__(self, fit: "Fit", fair: Ints, level: float | None) -> None:
        """The `fair` rows measure. `level` is None if they are too few to compare accuracies."""
        roles, data, rng = fit.roles, fit.evidence.unlabelled, np.random.default_rng(0)
        self._method, self._names, self._level = fit.method, fit.data.panel.names, level
        self._costs, self._classes = _costs(fit), fit.data.classes
        self._grades = grades_of(fit.data.classes) if fit.method.ordinal else None
        rows = np.sort(rng.permutation(len(data.sample.importance))[:_MOST_ITEMS])
        sample = Sample(data.sample.answers.of_items(rows), data.sample.importance[rows])
        if not len(rows):
            sample = Sample.of(roles.taught_data.labelled.answers)

        # With very many providers, one fit on half the labels serves for all the sets.
        self._refits = (
            len(self._names) <= _MOST_TO_REFIT and data.covers.size <= _MOST_CELLS_TO_REFIT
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
        scored = np.append(taught[self._is_left_out], held_out)
        self._weighting = Weighting.of_sample(weights[scored])
        self._truth = np.concatenate([part.truth for part in self._scored])
        self._model = fit_model(self._method, self._data)
        self._everyone = np.ones(len(self._names), bool)
        self._all = self._labelling(self._everyone)
        self._occurs = np.isin(np.arange(len(self._classes)), sample.answers.votes)
        self._occurs[self._truth] = True

    def without_each(self) -> dict[str, Alternative]:
        masks = ~np.eye(len(self._names), dtype=bool)
        pairs = zip(self._names, masks, strict=True)
        return {
            name: self._compared(mask, self._labelling(mask)) for name, mask in pairs if mask.any()
        }

    def cheapest(self, without: dict[str, Alternative]) -> Alternative:
        """Drop providers while the rest are as good, the least missed for their cost first."""
        is_kept, best = self._everyone, self._compared(self._everyone, self._all)
        losses = [0.01 - _change(without[name]) for name in self._names if name in without]
        for j in np.argsort(np.array(losses) / (self._costs[: len(losses)] + 1e-12), kind="stable"):
            fewer = is_kept & (np.arange(len(is_kept)) != j)
            if not fewer.any() or _change(without[self._names[j]]) < -_WORST_LOSS:
                continue
            if trial := self._if_as_good(fewer, self._labelling(fewer)):
                is_kept, best = fewer, trial
        singles = filter(None, map(self._alone, range(len(is_kept))))
        return max([best, *singles], key=lambda each: (round(each.cost_saved, 9), _change(each)))

    def _alone(self, provider: int) -> Alternative | None:
        """Judge one provider alone. If subsets aren't refitted, its own votes are the labels."""
        is_kept = np.arange(len(self._names)) == provider
        if self._refits:
            return self._if_as_good(is_kept, self._labelling(is_kept))
        votes = np.concatenate([part.answers.votes[:, provider] for part in self._scored])
        sampled = self._data.sample.answers.votes[:, provider]
        return self._if_as_good(is_kept, _Labelling(sampled, votes))

    def _if_as_good(self, is_kept: Bools, subset: _Labelling) -> Alternative | None:
        """Return the subset if it is as good. The interval allows for the many subsets tried."""
        found = self._compared(is_kept, subset, n_tried=len(is_kept))
        change = found.accuracy_change
        if change is None or change.value < -LIKELY_LOSS or change.low < -_WORST_LOSS:
            return None
        if self._grades is not None and (rise := found.error_change):
            step = usual_step(self._grades)
            if rise.value > LIKELY_LOSS * step or rise.high > _WORST_LOSS * step:
                return None
        return None if found.recall_at_risk else found

    def _recall_at_risk(self, subset: _Labelling, z: float | None) -> list[str]:
        """A class keeps its recall if the rows that have it keep it, or if its labels show that."""
        before, n_classes = self._all.labels, len(self._classes)
        n_rows = np.bincount(before[before != GAP], minlength=n_classes)
        n_kept = np.bincount(
            before[(before != GAP) & (before == subset.labels)], minlength=n_classes
        )
        is_safe = (n_rows >= _FEWEST_OF_A_CLASS) & (n_rows - n_kept <= _RECALL_LOSS * n_rows)
        gains = (subset.given == self._truth).astype(float) - (self._all.given == self._truth)
        at_risk = []
        for k in np.flatnonzero(self._occurs & ~is_safe).tolist():
            is_own = self._truth == k
            if z and is_own.any():
                change = mean_difference(gains[is_own], self._weighting.of(is_own), z)
                if change.low >= -_RECALL_LOSS:
                    continue
            at_risk.append(self._classes[k])
        return at_risk

    def _compared(self, is_kept: Bools, subset: _Labelling, n_tried: int = 1) -> Alternative:
        z = self._level and quantile(1 - (1 - self._level) / n_tried)
        changes = subset.labels != self._all.labels
        is_right, was_right = subset.given == self._truth, self._all.given == self._truth
        differences = is_right.astype(float) - was_right
        changed, change = proportion(changes.sum(), len(changes), z or 1), None
        if z and len(differences):
            # Accuracy can move no more than the labels do, which is known from far more items.
            most = changed.high if changed else 1
            value, low, high = np.clip(
                astuple(mean_difference(differences, self._weighting, z)), -most, most
            ).tolist()
            value = float(np.clip(value, -changed.value, changed.value)) if changed else value
            change = Estimate(value, min(low, value), max(high, value))
        return Alternative(
            providers=[name for name, kept in zip(self._names, is_kept, strict=True) if kept],
            labels_changed=changed.value if changed else 0.0,
            cost_saved=float(self._costs[~is_kept].sum() / (self._costs.sum() or 1)),
            accuracy_change=change,
            error_change=self._error_change(subset, z) if z and len(differences) else None,
            recall_at_risk=[] if is_kept.all() else self._recall_at_risk(subset, z),
        )

    def _error_change(self, subset: _Labelling, z: float) -> Estimate | None:
        if (grades := self._grades) is None:
            return None

        def distances(first: Ints, second: Ints) -> Floats:
            """Losing a label counts as missing by the whole scale."""
            apart = np.abs(grades[first] - grades[second])
            return np.where((first == GAP) != (second == GAP), np.ptp(grades), apart)

        truth, step = self._truth, usual_step(grades)
        rises = distances(subset.given, truth) - distances(self._all.given, truth)
        # The error can move no further than the labels do.
        moves = distances(subset.labels, self._all.labels)
        most = mean_error(moves, Weighting.of_sample(np.ones(len(moves))), z, step).high
        rise = mean_error(rises, self._weighting, z, step, least=-np.inf)
        bounded = np.clip(astuple(rise), -most, most)
        return Estimate(*bounded.tolist())

    def _labelling(self, is_kept: Bools) -> _Labelling:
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
        return _Labelling(labels_of(self._data.sample.answers), given)


def _change(alternative: Alternative) -> float:
    return alternative.accuracy_change.value if alternative.accuracy_change else 0.0
