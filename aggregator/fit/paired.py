"""Compare two labellings of the same reviewed items, one item against itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from aggregator._audit import Estimate
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.intervals import Weighting, mean_difference, quantile, with_unknown

Labelling = Mapping[str, Ints]
"""By question, each item's class or `GAP`."""
SMALLEST_WORTH_TELLING = 0.02
_POWER = 0.8


@dataclass(frozen=True, kw_only=True)
class Difference:
    """How the second labelling differs from the first."""

    labels: int
    """How many random labels judge both."""
    accuracy: tuple[float, float] | None = None
    """It is None, as is the `change`, if the labels are too few."""
    change: Estimate | None = None
    verdict: Literal["better", "worse"] | None = None
    more_labels: int | None = None
    """Without a verdict, about how many more would give one, if any number would."""
    recall: dict[str, tuple[float, float, int]]
    """For each class, both recalls and the number of labels behind them."""
    better: list[int]
    worse: list[int]


@dataclass(frozen=True)
class Judge:
    """The reviewed items. Each array has an entry for each."""

    task: Task
    truth: Labelling
    weights: Floats
    """How many items each stands for. It is 0 for one that was not drawn."""
    skipped: float
    """The same for all the drawn items that have no label, added up."""

    def accuracy(self, labels: Labelling, is_unasked: Bools) -> float:
        """It is -1 if too few drawn items can judge it."""
        scores = self._scores(labels, self._valid([labels], is_unasked))
        is_used = ~np.isnan(scores) & (self.weights > 0)
        if is_used.sum() < FEWEST_LABELS:
            return -1
        return Weighting.of_sample(self.weights[is_used]).mean(scores[is_used])

    def compare(
        self, before: Labelling, after: Labelling, risk: float, is_unasked: Bools
    ) -> Difference:
        """`risk` is how often the interval may miss.

        An item `is_unasked` if it isn't known what `after` would make of it. On any other item, no
        label counts as a wrong one.
        """
        valid = self._valid([before, after], is_unasked)
        old, new = self._scores(before, valid), self._scores(after, valid)
        is_used = ~np.isnan(old) & (self.weights > 0)
        found = Difference(
            labels=int(is_used.sum()),
            recall=self._recalls(before, after, valid),
            better=np.flatnonzero(new > old).tolist(),
            worse=np.flatnonzero(new < old).tolist(),
        )
        if found.labels < FEWEST_LABELS:
            return found
        weighting, gains = Weighting.of_sample(self.weights[is_used]), (new - old)[is_used]
        # A skipped item, or one that the candidate has yet to answer, may have gone either way.
        missing = self.skipped + self.weights[is_unasked].sum()
        unknown, z = missing / (missing + weighting.total), quantile(1 - risk)
        change = with_unknown(mean_difference(gains, weighting, z), unknown, least=-1)
        assert change is not None
        accuracy = weighting.mean(old[is_used]), weighting.mean(new[is_used])
        found = replace(found, accuracy=accuracy, change=change)
        if change.low <= 0 <= change.high:
            return replace(found, more_labels=_more_labels(gains, weighting, z, unknown))
        return replace(found, verdict="better" if change.low > 0 else "worse")

    def without(self, is_left_out: Bools) -> "Judge":
        truth = {name: np.where(is_left_out, GAP, each) for name, each in self.truth.items()}
        return replace(self, truth=truth, weights=self.weights * ~is_left_out)

    def _valid(self, sides: list[Labelling], is_unasked: Bools) -> dict[str, Bools]:
        """Mark, for each question that all the sides answer, the items on which it counts."""
        shared = (name for name in self.truth if all(name in side for side in sides))
        return {name: (self.truth[name] != GAP) & ~is_unasked for name in shared}

    def _scores(self, labels: Labelling, valid: Mapping[str, Bools]) -> Floats:
        """Return how right each item is, as the audit counts it, or NaN if it can't be judged."""
        n_valid, n_right = np.zeros((2, len(self.weights)))
        for name, is_valid in valid.items():
            n_valid += is_valid
            n_right += is_valid & (labels[name] == self.truth[name])
        if self.task.is_multi_label:
            return np.where(n_valid == max(len(valid), 1), n_right == n_valid, np.nan)
        return np.where(n_valid > 0, n_right / n_valid.clip(1), np.nan)

    def _recalls(
        self, before: Labelling, after: Labelling, valid: Mapping[str, Bools]
    ) -> dict[str, tuple[float, float, int]]:
        recalls = {}
        for question, is_valid in valid.items():
            for k, name in enumerate(self.task.by_name[question].classes):
                own = is_valid & (self.truth[question] == k) & (self.weights > 0)
                if not own.any() or (self.task.is_multi_label and name != YES):
                    continue
                mean = Weighting.of_sample(self.weights[own]).mean
                old, new = (mean(side[question][own] == k) for side in (before, after))
                title = f"{question}: {name}" if question else name
                recalls[question if self.task.is_multi_label else title] = old, new, int(own.sum())
        return recalls


def _more_labels(gains: Floats, weighting: Weighting, z: float, unknown: float) -> int | None:
    """Return how many would show the difference four times in five, if it is as it seems."""
    gain = max(abs(weighting.mean(gains)), SMALLEST_WORTH_TELLING)
    if (size := gain - unknown / (1 - unknown)) <= 0:
        return None
    # To differ by that much, the two sides must disagree on at least as large a share.
    variance = max(weighting.variance_of_mean(gains), gain * (1 - gain) * weighting.step)
    # With `times` as many labels, the squared width is a / times + b / times².
    a = (z + quantile(2 * _POWER - 1)) ** 2 * variance
    b = z**4 * weighting.step**2 / 2
    times = (a + np.sqrt(a**2 + 4 * b * size**2)) / (2 * size**2)
    return max(int(float(f"{(times - 1) * len(gains):.2g}")), 10)
