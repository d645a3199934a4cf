"""Which true labels teach the method, and which measure it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import labels_are_not_random
from aggregator.ensemble.labels import FEWEST_TO_LEARN, LabelledAnswers, most_to_fit
from aggregator.fit.dataset import Dataset
from aggregator.fit.evidence import Evidence

FEWEST_LABELS = 20
"""It takes this many random labels to measure anything."""
_MOST_CELLS, _ALWAYS_ROOM_FOR = 1 << 23, 1000


class LabelRoles:
    """Its lists of rows are in order."""

    def __init__(self, data: Dataset, evidence: Evidence) -> None:
        self._data, self._evidence = data, evidence
        self.has_drifted = data.history is not None and data.history.drifted_at >= 0

    @cached_property
    def has_label(self) -> Bools:
        """Mark the rows to which the providers or the local model give a label."""
        data, has_enough = self._data, self._evidence.has_enough
        if data.local is None:
            return has_enough
        is_vetoed = np.zeros(len(has_enough), bool)
        if data.gaps is not None:
            is_vetoed |= data.gaps.has_failed[:, data.panel.is_required].any(axis=1)
        return has_enough | (data.local.is_local & ~is_vetoed) | data.local.is_unsure

    @cached_property
    def taught(self) -> Ints:
        """The rows whose labels the method learns from. There is room for only so many."""
        data, labels = self._data, self._data.labels
        teaches = (labels.classes != GAP) & labels.teaches
        return self.as_many_as_fit(
            np.flatnonzero(teaches & self._evidence.is_answered & ~data.is_local)
        )

    @cached_property
    def taught_data(self) -> FitData:
        if not len(self.taught):
            return self._evidence.unlabelled
        return replace(self._evidence.unlabelled, labelled=self.labelled_answers(self.taught))

    @cached_property
    def look_like_corrections(self) -> bool:
        """Say whether the taught labels, though given as random, are plainly only mistakes."""
        method, data = self._evidence.method, self.taught_data
        if data.labelled.is_random.sum() < FEWEST_TO_LEARN:
            return False
        return labels_are_not_random(method, method.fit(data), data)

    @cached_property
    def random(self) -> Ints:
        """The rows whose labels measure the decisions as they are now."""
        return self.since_drift(self._ever_random)

    @property
    def random_or_past(self) -> Ints:
        """The same, or with too few labels since a drift, those from before it too."""
        return self.random if len(self.random) >= FEWEST_LABELS else self._ever_random

    def since_drift(self, rows: Ints) -> Ints:
        if (history := self._data.history) is None:
            return rows
        return rows[self._data.labels.times[rows] > history.drifted_at]

    def labelled_answers(self, rows: Ints) -> LabelledAnswers:
        labels = self._data.labels
        return LabelledAnswers(
            self._evidence.answers.rows(rows),
            truth=labels.classes[rows],
            is_random=labels.is_random[rows],
            served=labels.served[rows],
        )

    def as_many_as_fit(self, rows: Ints) -> Ints:
        most = most_to_fit(*self._evidence.panel.covers.shape)
        return self._evidence.answers.some_of(rows, most, fewest=most)

    @cached_property
    def _ever_random(self) -> Ints:
        data, labels = self._data, self._data.labels
        # An earlier file's labels only teach, since that file may be easier than this one.
        is_random = (labels.classes != GAP) & labels.is_random & data.is_own & self.has_label
        if self.look_like_corrections:
            is_random &= ~labels.teaches | data.is_local
        most = max(_MOST_CELLS // sum(self._evidence.panel.covers.shape), _ALWAYS_ROOM_FOR)
        return self._evidence.answers.some_of(np.flatnonzero(is_random), most, fewest=most)
