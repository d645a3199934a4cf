"""Notice when one provider stops agreeing with the rest.

Where most of the other providers vote alike, a provider agrees with them or doesn't. Its usual
rate is kept for each class, so that a new mix of classes is no surprise. A CUSUM (Page, 1954) adds
up the log-likelihood ratio of "its odds of agreeing have fallen fourfold" against "as usual". On
steady data, a provider's sum reaches h about once in e^h items or more.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints

THRESHOLD = 14.0
_FALL_IN_ODDS = 4.0
# Understates a rate that rests on few items, so that a class just met raises no alarm.
_PRESUMED_MISSES = 3.0


@dataclass(frozen=True)
class Fall:
    provider: int
    agreement_before: float
    agreement_now: float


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
        # An undecided answer is judged too, since a broken model may give nothing else.
        voters = np.flatnonzero(votes != GAP)
        if len(voters) < 3:
            return []
        choices = votes[voters]
        has_chosen = choices >= 0
        tally, half = np.bincount(choices[has_chosen]), (has_chosen.sum() - has_chosen) / 2
        for k in np.flatnonzero(tally > max(half.min(), 1)).tolist():
            agrees = choices == k
            is_judged = (tally[k] - agrees > np.maximum(half, 1)) & covers[voters, k]
            self._judge(voters[is_judged], k, agrees[is_judged])
        return self._falls(len(voters)) if self.runs[0].max() > THRESHOLD else []

    def add_providers(self, count: int) -> None:
        self.usual = np.pad(self.usual, [(0, 0), (0, count), (0, 0)])
        self.runs = np.pad(self.runs, [(0, 0), (0, count)])

    def clear(self, providers: int | Ints | slice) -> None:
        self.usual[:, providers] = self.runs[:, providers] = 0

    def _judge(self, providers: Ints, k: int, agrees: Bools) -> None:
        trials, hits = self.usual[:, providers, k]
        rate = hits / (trials + _PRESUMED_MISSES)
        runs = self.runs[:, providers]
        runs[0] -= np.log1p(rate * (1 / _FALL_IN_ODDS - 1)) + agrees * np.log(_FALL_IN_ODDS)
        runs[1:] += np.ones_like(rate), agrees, rate
        self.runs[:, providers] = runs * (runs[0] > 0)
        self.usual[:, providers, k] = trials + 1, hits + agrees

    def _falls(self, n_voters: int) -> list[Fall]:
        sums, trials, hits, expected = self.runs.copy()
        # If most have fallen together, the items have become harder and nobody is to blame.
        if np.count_nonzero(sums > THRESHOLD / 3) > n_voters / 2:
            self.clear(slice(None))
            return []
        fallen = np.flatnonzero(sums > THRESHOLD)
        self.clear(fallen)
        # The others were judged against a majority that held the fallen one's mistakes.
        self.runs[0] /= 2
        return [Fall(j, expected[j] / trials[j], hits[j] / trials[j]) for j in fallen.tolist()]
