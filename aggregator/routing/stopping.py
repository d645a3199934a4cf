"""Learn, from items that went to everyone, whom to ask first and when to stop.

No labels are needed: the thing to predict is the label that asking everyone gives. At each possible
stop, a logistic model gives the risk that the label so far differs from that one. An item stops
where its risk is small for the cost that stopping saves, and "small" is set as high as the allowed
share of changed labels permits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, Ints

Decide = Callable[[Answers], Floats]

MOST_STOPS = 3
_N_TOLERANCES = 60
_NEWTON_STEPS = 8
_CLASS_PRIOR = 2.0
_MOST_HARM, _LONGEST_WAIT = 25, 1250


@dataclass(frozen=True)
class Stop:
    n_answers: int
    slopes: Floats
    class_offsets: Floats
    highest_risk: float
    """The highest risk of a changed label at which an item may stop, as log-odds."""

    def is_safe(self, probabilities: Floats) -> bool:
        features, labels = _features(probabilities)
        return bool((features @ self.slopes + self.class_offsets[labels])[0] <= self.highest_risk)


def order_of_asking(answers: Answers, final: Ints, costs: Floats, is_early: Bools) -> Ints:
    """Rank by value for cost, the `is_early` ones first.

    A provider is worth the log-odds that it gives the final label, less the part of its mistakes
    that one ahead of it would make too.
    """
    answered, k = answers.answered, answers.n_classes
    is_off = answered & (answers.votes != final[:, None])
    n_answers, n_off = answered.sum(axis=0), is_off.sum(axis=0)
    odds = (n_answers - n_off + 1) / (n_off + k - 1) * (k - 1)
    worth = np.maximum(np.log(odds), 1e-3) * (n_answers + 1e-3) / len(final)
    repeats, order = np.zeros(len(costs)), []
    waiting = np.ones(len(costs), dtype=bool)
    while waiting.any():
        pool = np.flatnonzero(waiting & is_early if (waiting & is_early).any() else waiting)
        order.append(best := pool[(worth * (1 - repeats) / costs)[pool].argmax()])
        waiting[best] = False
        slips = answers.votes[is_off[:, best]]
        repeats = np.maximum(repeats, (slips == slips[:, [best]]).sum(axis=0) / (len(slips) + 2))
    return np.array(order)


def class_harms(final: Ints, n_classes: int) -> Floats:
    """Return what a change to or from each class counts for.

    A class with under half of an equal share counts for more than 1, or it could be traded away.
    """
    shares = np.bincount(final, minlength=n_classes) / len(final)
    return np.clip(1 / (n_classes * shares + 1e-9) - 1, 1, _MOST_HARM)


def learn_stops(
    answers: Answers,
    decide: Decide,
    order: Ints,
    costs: Floats,
    fewest: int,
    allowed: float,
    *,
    gaps_are_failures: bool,
) -> list[Stop]:
    """Return the stops that save most, while at most the `allowed` share of labels change."""
    final, n_providers = decide(answers).argmax(axis=1), len(order)
    sizes = {1, 2, 3, *(round(n_providers * share) for share in (1 / 3, 1 / 2, 2 / 3))}
    # As on a route, progress is answers less failures.
    steps = np.where(answers.answered[:, order], 1, -1 if gaps_are_failures else 0)
    n_before = np.empty_like(answers.votes)
    n_before[:, order] = np.maximum.accumulate(steps.cumsum(axis=1) - steps, axis=1)
    harms = class_harms(final, answers.n_classes)
    # A provider may get the first few items of a rare class right by luck, so wait for more.
    if len(final) < min(harms[final].max() / allowed, _LONGEST_WAIT):
        return []
    trials = [
        _Trial(
            size, decide(answers.masked(n_before < size)), final, harms, (n_before >= size) @ costs
        )
        for size in sorted({max(size, fewest) for size in sizes})
        if size < n_providers
    ]
    # The one extra change allows for what a sample of this size can't show.
    most_changes = allowed * (len(final) + 1) - harms.mean()
    best: tuple[float, list[Stop]] = (0.0, [])
    for count in range(1, min(MOST_STOPS, len(trials)) + 1):
        for chosen in combinations(trials, count):
            saving, tolerance = _best_tolerance(chosen, most_changes)
            # A further round costs time, so it has to earn its place.
            if saving > best[0] * (1.01 if count > len(best[1]) else 1):
                best = saving, [trial.as_stop(tolerance) for trial in chosen]
    return best[1]


class _Trial:
    """What stopping after `size` answers would have done to each item."""

    def __init__(
        self, size: int, probabilities: Floats, final: Ints, harms: Floats, savings: Floats
    ) -> None:
        features, labels = _features(probabilities)
        self.harms = (labels != final) * np.maximum(harms[labels], harms[final])
        self.size, self.savings, self.changes = size, savings, labels != final
        self._log_saving = float(np.log(max(savings.mean(), 1e-300)))
        n_classes = probabilities.shape[1]
        self._fit = _fit_risk(features, labels, self.changes, n_classes)
        # Each item is judged by a fit that hasn't seen it, or the risks would look too low.
        self.risk_for_saving = np.empty(len(final))
        folds = np.arange(len(final)) % 4
        for is_out in folds == np.arange(4)[:, None]:
            seen = features[~is_out], labels[~is_out], self.changes[~is_out]
            slopes, offsets = _fit_risk(*seen, n_classes)
            risks = features[is_out] @ slopes + offsets[labels[is_out]]
            self.risk_for_saving[is_out] = risks - self._log_saving

    def as_stop(self, tolerance: float) -> Stop:
        return Stop(self.size, *self._fit, tolerance + self._log_saving)


def _best_tolerance(trials: tuple[_Trial, ...], most_changes: float) -> tuple[float, float]:
    risk_for_saving = np.array([trial.risk_for_saving for trial in trials])
    tolerances = np.quantile(risk_for_saving, np.linspace(0, 1, _N_TOLERANCES)) + 1e-9
    is_open = np.ones((len(tolerances), risk_for_saving.shape[1]), dtype=bool)
    savings, changes = np.zeros(len(tolerances)), np.zeros(len(tolerances))
    for trial in trials:
        stops = is_open & (trial.risk_for_saving <= tolerances[:, None])
        savings += stops @ trial.savings
        changes += stops @ trial.harms
        is_open &= ~stops
    savings[np.maximum.accumulate(changes) > most_changes] = 0
    return float(savings.max()), float(tolerances[savings.argmax()])


def _features(probabilities: Floats) -> tuple[Floats, Ints]:
    runner_up, top = np.partition(probabilities, -2, axis=1)[:, -2:].T
    log_lead = np.log((top + 1e-4) / (runner_up + 1e-4))
    features = np.stack([np.ones_like(top), 4 * (top - runner_up), log_lead], axis=1)
    return features, probabilities.argmax(axis=1)


def _fit_risk(
    features: Floats, labels: Ints, changes: Bools, n_classes: int
) -> tuple[Floats, Floats]:
    """Logistic regression with a light ridge, then one Newton step for each class's offset."""
    slopes = np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        risks = (1 + np.tanh(features @ slopes / 2)) / 2
        variances = risks * (1 - risks)
        curvature = (features.T * variances) @ features + 0.3 * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, features.T @ (changes - risks) - 0.3 * slopes)
    surprise = np.bincount(labels, changes - risks, n_classes)
    return slopes, surprise / (np.bincount(labels, variances, n_classes) + _CLASS_PRIOR)
