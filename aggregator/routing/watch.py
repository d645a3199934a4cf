"""Notice when frugal mode, or the local model, changes more labels than it may.

A random item that went to everyone is a check: it shows whether saving would have changed its
label. A CUSUM (Page, 1954) adds up the log-likelihood ratio of "the odds of a change have tripled"
against "they are as allowed". While the rate is kept, it reaches h once in e^h checks at most.

Checks are few, so that sum has two levels. Above the lower one, every item is checked, which soon
either clears the doubt or confirms it (Banerjee and Veeravalli, 2012).

The other items give only signs: which class an item first seems to be, and whether it proves hard.
A sign that surges shows that the items have changed, but the change may be harmless. So a surge
raises a doubt, and leaves the rest to the checks.
"""

import math

import numpy as np

from aggregator.ensemble.answers import Floats

_RISE_IN_ODDS = 3.0
# At a change rate of 2%, a raised doubt takes about 30 clean checks to clear.
_DOUBT, _RAISED_DOUBT, _ALARM = 1.6, 2.8, 6.5
_SURGE, _FEWEST_ITEMS, _ITEMS_REMEMBERED = 9.0, 50, 2000
# Overstates the rate of a sign that has hardly been met, so that luck is no surge.
_PRESUMED_SIGNS = 3.0
_HARDLY_ANY = 0.05


class ChangeWatch:
    """Watches one of `n_questions`, each of which adds to the chance of a false alarm."""

    def __init__(self, allowed: float, n_classes: int, n_questions: int) -> None:
        self._allowed, self._margin = allowed, math.log(n_questions)
        self._evidence = 0.0
        # Each has an entry for each class, and a last one for hard items.
        self._n_chances, self._n_signs, self._surges = np.zeros((3, n_classes + 1))

    @property
    def is_in_doubt(self) -> bool:
        return self._evidence > _DOUBT + self._margin

    @property
    def is_alarmed(self) -> bool:
        return self._evidence > _ALARM + self._margin

    @property
    def is_blind(self) -> bool:
        """Hardly any item shows whether it is hard."""
        return bool(self._n_chances[-1] < _HARDLY_ANY * self._n_chances[0])

    def raise_doubt(self) -> None:
        self._evidence = max(self._evidence, _RAISED_DOUBT + self._margin)

    def note_check(self, harm: float) -> None:
        """`harm` is 0 if the label would have stayed, and 1 or more if it would have changed."""
        self._evidence = max(self._evidence + float(_log_ratio(harm, self._allowed)), 0)

    def note_signs(self, label: int, is_hard: bool | None) -> None:
        """`is_hard` is None if the item had no chance to show it."""
        signs, chances = np.zeros_like(self._surges), np.ones_like(self._surges)
        signs[label] = 1
        signs[-1], chances[-1] = bool(is_hard), is_hard is not None
        usual = (self._n_signs + _PRESUMED_SIGNS) / np.maximum(self._n_chances, 1)
        is_judged = chances * (self._n_chances >= _FEWEST_ITEMS)
        self._surges = np.maximum(self._surges + is_judged * _log_ratio(signs, usual), 0)
        kept = 1 - chances / _ITEMS_REMEMBERED
        self._n_chances = kept * self._n_chances + chances
        self._n_signs = kept * self._n_signs + signs
        if self._surges.max() > _SURGE + self._margin:
            self.raise_doubt()
            # The new rates become the usual ones, so a harmless change raises only one doubt.
            self._n_chances[:] = self._n_signs[:] = self._surges[:] = 0


def _log_ratio(seen: float | Floats, usual: float | Floats) -> Floats:
    """Return the evidence that the odds of an event have risen from its `usual` rate."""
    extra = _RISE_IN_ODDS - 1
    return np.asarray(np.log1p(extra * seen) - np.log1p(extra * usual))
