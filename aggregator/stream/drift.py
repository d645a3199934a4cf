"""Notice when one provider stops agreeing with the rest.

Where most of the other providers vote alike, a provider agrees with them or doesn't. Its usual
rate is kept for each class, so that a new mix of classes is no surprise. A CUSUM (Page, 1954) adds
up the log-likelihood ratio of "its odds of agreeing have fallen fourfold" against "as usual". On
steady data, a provider's sum reaches h about once in e^h items or more.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator.ensemble.answers import GAP, UNDECIDED, Answers, Bools, Floats, Ints

THRESHOLD = 14.0
_FALL_IN_ODDS = 4.0
_LOG_FALL = np.log(_FALL_IN_ODDS)
# Understates a rate that rests on few items, so that a class just met raises no alarm.
_PRESUMED_MISSES = 3.0


@dataclass(frozen=True)
class Fall:
    provider: int
    agreement_before: float
    agreement_now: float
    n_items: int
    """How many of the latest items show it."""

    def shows_in_pairs(self, recent: Answers) -> bool:
        """Confirm the fall against each other provider, in case only the majority has changed."""
        votes, answered, j = recent.votes, recent.answered, self.provider
        shared = answered & answered[:, [j]]
        shared[:, j] = False
        same = shared & (votes == votes[:, [j]]) & (votes >= 0)
        (n_before, n_now), (before, now) = (
            [part.sum(axis=0) for part in np.split(table, [-self.n_items])]
            for table in (shared, same)
        )
        rates_before = before / np.maximum(n_before, 1)
        is_present = n_now > self.n_items / 2
        if is_present[rates_before.argmax()] or not is_present.any():
            return True
        drops = (rates_before - now / np.maximum(n_now, 1))[is_present]
        return bool(drops.mean() > 0.6 * (self.agreement_before - self.agreement_now))


@dataclass
class DriftWatch:
    usual: Floats
    """(2, M, K): how often a provider was judged, and agreed, when the others chose k."""
    runs: Floats
    """(4, M): its CUSUM and, since that was last zero, its trials, hits and expected hits."""

    @classmethod
    def empty(cls, n_classes: int) -> Self:
        return cls(np.zeros((2, 0, n_classes)), np.zeros((4, 0)))

    def observe(self, votes: Ints, covers: Bools) -> list[Fall]:
        """Take one item's (M,) votes, and return the providers that have now fallen."""
        listed = votes.tolist()
        counted = {vote: listed.count(vote) for vote in set(listed)}
        n_answers = len(votes) - counted.pop(GAP, 0)
        n_chosen = n_answers - counted.pop(UNDECIDED, 0)
        half_of_others = max(n_chosen - 1, 2) / 2
        leaders = sorted(k for k, count in counted.items() if count > half_of_others)
        if n_answers < 3 or not leaders:
            return []
        for k in leaders:
            agrees, is_judged = votes == k, (votes != GAP) & covers[:, k]
            if counted[k] - 1 <= half_of_others:  # Without its own vote, there is no majority.
                is_judged &= ~agrees
            # An undecided answer is judged too, since a broken model may give nothing else.
            if counted[k] <= n_chosen / 2:
                is_judged &= votes != UNDECIDED
            self._judge(is_judged, k, agrees & is_judged)
        return self._falls(votes != GAP) if max(self.runs[0].tolist()) > THRESHOLD else []

    def add_providers(self, count: int) -> None:
        self.usual = np.pad(self.usual, [(0, 0), (0, count), (0, 0)])
        self.runs = np.pad(self.runs, [(0, 0), (0, count)])

    def clear(self, providers: int | Ints) -> None:
        self.usual[:, providers] = self.runs[:, providers] = 0

    def _judge(self, is_judged: Bools, k: int, agrees: Bools) -> None:
        usual, steps = self.usual[..., k], np.empty_like(self.runs)
        steps[1], steps[2] = is_judged, agrees
        steps[3] = rate = usual[1] * steps[1] / (usual[0] + _PRESUMED_MISSES)
        steps[0] = steps[2] * -_LOG_FALL - np.log1p(rate * (1 / _FALL_IN_ODDS - 1))
        usual += steps[1:3]
        self.runs += steps
        self.runs *= self.runs[0] > 0

    def _falls(self, has_answered: Bools) -> list[Fall]:
        sums, trials, hits, expected = self.runs.copy()
        # If most have fallen together, the items have become harder and nobody is to blame.
        if np.count_nonzero(sums > THRESHOLD / 3) > has_answered.sum() / 2:
            self.runs[:] = 0
            self.clear(np.flatnonzero(has_answered))  # An absent provider may come back changed.
            return []
        fallen = np.flatnonzero(sums > THRESHOLD)
        self.clear(fallen)
        # The others were judged against a majority that held the fallen one's mistakes.
        self.runs[0] /= 2
        return [
            Fall(j, expected[j] / trials[j], hits[j] / trials[j], int(trials[j]))
            for j in fallen.tolist()
        ]
