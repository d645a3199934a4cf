"""What asking fewer providers would change."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from aggregator._audit import Alternative, Estimate
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints, credit
from aggregator.ensemble.fit_data import FitData, Sample
from aggregator.ensemble.fitting import fit_model, left_out
from aggregator.ensemble.grades import usual_step
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.methods.base import Method
from aggregator.fit.audit.intervals import mean_difference, mean_error, proportion, quantile

_MOST_ITEMS, _MOST_LABELS, _MOST_TO_REFIT, _MOST_CELLS_TO_REFIT = 2000, 500, 35, 500
# A subset is as good as all the providers if its likely and its worst loss are within these.
# With ordered classes, the same limits hold for its mean error, in steps of the scale.
_LIKELY_LOSS, _WORST_LOSS = 0.005, 0.025
_RARE, _FEWEST_OF_A_CLASS, _LEAST_F1 = 0.25, 5, 0.8


@dataclass(frozen=True)
class _Outcome:
    labels: Ints
    """The labels of the sampled items."""
    credit: Floats
    """For each random label, whether it was matched."""
    given: Ints
    """For each random label, the class that its item got, or `GAP`."""


class Alternatives:
    """Each set of providers is fitted afresh, on a part of the items and labels."""

    def __init__(
        self,
        method: Method,
        data: FitData,
        names: Sequence[str],
        costs: Floats,
        level: float | None,
        grades: Floats | None = None,
    ) -> None:
        """`level` is None if there are too few random labels to compare accuracies."""
        self._method, self._names, self._costs, self._level = method, names, costs, level
        self._grades = grades
        # An item that frugal mode thinned out can't show what the other providers would have said.
        rng, labelled = np.random.default_rng(0), data.labelled
        labelled = replace(labelled, is_random=labelled.is_random & ~labelled.is_selective)
        rows = np.sort(rng.permutation(len(data.sample.importance))[:_MOST_ITEMS])
        sample = Sample(data.sample.answers.of_items(rows), data.sample.importance[rows])
        sample = sample if len(rows) else Sample.of(labelled.answers)
        # With very many providers, one fit on half the labels serves for all the sets.
        self._refits = len(names) <= _MOST_TO_REFIT and data.covers.size <= _MOST_CELLS_TO_REFIT
        most = _MOST_LABELS if self._refits else min(_MOST_LABELS, len(labelled.truth) // 2)
        teaches = rng.permutation(len(labelled.truth)) < most
        self._data = replace(
            data, labelled=labelled.of_items(teaches), draw_sample=lambda: sample, max_error=None
        )
        if not self._refits:  # Similar items would bring back a dropped provider's answers.
            self._data = replace(self._data, graph=None)
        self._held_out = labelled.of_items(~teaches & labelled.is_random)
        self._model = fit_model(method, self._data)
        self._everyone = np.ones(len(names), bool)
        self._all = self._outcome(self._everyone)

    def without_each(self) -> dict[str, Alternative]:
        masks = ~np.eye(len(self._names), dtype=bool)
        pairs = zip(self._names, masks, strict=True)
        return {
            name: self._compared(mask, self._outcome(mask)) for name, mask in pairs if mask.any()
        }

    def cheapest(self, without: dict[str, Alternative]) -> Alternative:
        """Drop providers while the rest are as good, the least missed for their cost first."""
        is_kept, best = self._everyone, self._compared(self._everyone, self._all)
        losses = [0.01 - _change(without[name]) for name in self._names if name in without]
        for j in np.argsort(np.array(losses) / (self._costs[: len(losses)] + 1e-12), kind="stable"):
            fewer = is_kept & (np.arange(len(is_kept)) != j)
            if not fewer.any() or _change(without[self._names[j]]) < -_WORST_LOSS:
                continue
            if trial := self._if_as_good(fewer, self._outcome(fewer)):
                is_kept, best = fewer, trial
        singles = filter(None, map(self._alone, range(len(is_kept))))
        return max([best, *singles], key=lambda each: (round(each.cost_saved, 9), _change(each)))

    def _alone(self, provider: int) -> Alternative | None:
        """Judge one provider alone. If subsets aren't refitted, its own votes are the labels."""
        is_kept, taught = np.arange(len(self._names)) == provider, self._taught()
        if self._refits:
            return self._if_as_good(is_kept, self._outcome(is_kept))
        votes = np.concatenate([part.answers.votes[:, provider] for part in taught])
        truth = np.concatenate([part.truth for part in taught])
        outcome = _Outcome(
            self._data.sample.answers.votes[:, provider], (votes == truth).astype(float), votes
        )
        return self._if_as_good(is_kept, outcome)

    def _if_as_good(self, is_kept: Bools, outcome: _Outcome) -> Alternative | None:
        """Return the subset if it is as good. The interval allows for the many subsets tried."""
        found = self._compared(is_kept, outcome, n_tried=len(is_kept))
        change = found.accuracy_change
        if change is None or change.value < -_LIKELY_LOSS or change.low < -_WORST_LOSS:
            return None
        if self._grades is not None and (rise := found.error_change):
            step = usual_step(self._grades)
            if rise.value > _LIKELY_LOSS * step or rise.high > _WORST_LOSS * step:
                return None
        # A rare class hardly shows in the accuracy, so its items must keep their labels.
        before, after, k = self._all.labels, outcome.labels, self._data.covers.shape[1]
        counted = before, after, before[before == after]
        n_before, n_after, n_same = (np.bincount(x[x != GAP], minlength=k) for x in counted)
        is_rare = (n_before >= _FEWEST_OF_A_CLASS) & (n_before < _RARE * len(before) / k)
        return None if (2 * n_same < _LEAST_F1 * (n_before + n_after))[is_rare].any() else found

    def _taught(self) -> list[LabelledAnswers]:
        labelled = self._data.labelled
        return [labelled.of_items(labelled.is_random & self._refits), self._held_out]

    def _compared(self, is_kept: Bools, outcome: _Outcome, n_tried: int = 1) -> Alternative:
        z = self._level and quantile(1 - (1 - self._level) / n_tried)
        changes, differences = outcome.labels != self._all.labels, outcome.credit - self._all.credit
        changed, change = proportion(changes.sum(), len(changes), z or 1), None
        if z and len(differences):
            # Accuracy can move no more than the labels do, which is known from far more items.
            most = changed.high if changed else 1
            value, low, high = np.clip(
                astuple(mean_difference(differences, z)), -most, most
            ).tolist()
            value = float(np.clip(value, -changed.value, changed.value)) if changed else value
            change = Estimate(value, min(low, value), max(high, value))
        return Alternative(
            providers=[name for name, kept in zip(self._names, is_kept, strict=True) if kept],
            labels_changed=changed.value if changed else 0.0,
            cost_saved=float(self._costs[~is_kept].sum() / (self._costs.sum() or 1)),
            accuracy_change=change,
            error_change=self._error_change(outcome, z) if z and len(differences) else None,
        )

    def _error_change(self, outcome: _Outcome, z: float) -> Estimate | None:
        if (grades := self._grades) is None:
            return None

        def distances(first: Ints, second: Ints) -> Floats:
            """Losing a label counts as missing by the whole scale."""
            apart = np.abs(grades[first] - grades[second])
            return np.where((first == GAP) != (second == GAP), np.ptp(grades), apart)

        truth, step = np.concatenate([part.truth for part in self._taught()]), usual_step(grades)
        rises = distances(outcome.given, truth) - distances(self._all.given, truth)
        # The error can move no further than the labels do.
        most = mean_error(distances(outcome.labels, self._all.labels), z, step).high
        bounded = np.clip(astuple(mean_error(rises, z, step, least=-np.inf)), -most, most)
        return Estimate(*bounded.tolist())

    def _outcome(self, is_kept: Bools) -> _Outcome:
        data, model, columns = self._data, self._model, np.flatnonzero(is_kept)
        if self._refits and not is_kept.all():
            data = data.of_providers(columns)
            model = fit_model(self._method, data)

        def decide(answers: Answers) -> Floats:
            """An item that nobody answers any more gets no class."""
            fewer = answers.of_providers(columns) if self._refits else answers.masked(is_kept)
            decided = self._method.topped(self._method.predict(model, fewer, data.covers)[0])
            decided[fewer.answered.sum(axis=1) == 0] = 0
            return decided

        own, held_out = self._taught()
        is_scored = self._data.labelled.is_random & self._refits
        scored = self._method.topped(left_out(self._method, model, data)[is_scored])
        scored *= own.answers.answered[:, columns].sum(axis=1, keepdims=True) > 0
        scored = np.concatenate([scored, decide(held_out.answers)])
        return _Outcome(
            _labels(decide(self._data.sample.answers)),
            credit(scored, np.concatenate([own.truth, held_out.truth])),
            _labels(scored),
        )


def _labels(decided: Floats) -> Ints:
    return np.where(decided.any(axis=1), decided.argmax(axis=1), GAP)


def _change(alternative: Alternative) -> float:
    return alternative.accuracy_change.value if alternative.accuracy_change else 0.0
