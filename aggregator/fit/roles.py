"""Which true labels teach the method, and which measure it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import labels_are_not_random
from aggregator.ensemble.labels import FEWEST_TO_LEARN, LabelledAnswers, most_to_fit
from aggregator.fit.dataset import Dataset
from aggregator.fit.evidence import Evidence


class LabelRoles:
    """Its lists of rows are in order. With `only_random`, no other label teaches."""

    def __init__(self, data: Dataset, evidence: Evidence, *, only_random: bool = False) -> None:
        self._data, self._evidence, self.only_random = data, evidence, only_random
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
    def teachable(self) -> Ints:
        """The rows whose labels the method may learn from. There is room for only so many."""
        data, labels = self._data, self._data.labels
        teaches = (labels.classes != GAP) & labels.teaches
        return self.as_many_as_fit(
            np.flatnonzero(teaches & self._evidence.is_answered & ~data.is_local)
        )

    @cached_property
    def is_picked(self) -> Bools:
        """Mark those of `teachable` that a person picked from among the rows of a draw."""
        labels, rows = self._data.labels, self.teachable
        return ~labels.is_random[rows] & labels.is_covered[rows] & self._data.is_own[rows]

    @cached_property
    def taught(self) -> Ints:
        return self.teachable[~self.is_picked] if self.only_random else self.teachable

    @cached_property
    def taught_data(self) -> FitData:
        if not len(self.taught):
            return self._evidence.unlabelled
        return replace(self._evidence.unlabelled, labelled=self.labelled_answers(self.taught))

    @cached_property
    def look_like_corrections(self) -> bool:
        """Say whether the taught labels, though given as random, are plainly only mistakes."""
        method, data = self._evidence.method, self.taught_data
        if data.labelled.is_random.sum() < FEWEST_TO_LEARN or data.labelled.are_drawn:
            return False
        return labels_are_not_random(method, method.fit(data), data)

    @cached_property
    def weights(self) -> Floats:
        """Those of the labels, for the rows that can measure."""
        data, labels = self._data, self._data.labels
        # An earlier file's labels only teach, since that file may be easier than this one.
        can_measure = data.is_own & self.has_label
        is_labelled = (labels.classes[labels.holders] != GAP) & (labels.holders != GAP)
        if data.is_whole and (is_labelled | (labels.kept != GAP))[can_measure].all():
            return can_measure.astype(float)
        if self.look_like_corrections:
            can_measure &= ~labels.teaches | data.is_local
        return np.where(can_measure, labels.weights, 0)

    @cached_property
    def is_measured(self) -> Bools:
        """Mark the rows that the figures describe."""
        data, labels = self._data, self._data.labels
        is_spoken_for: Bools = labels.is_covered | (labels.holders != GAP)
        return data.is_own & self.has_label & is_spoken_for

    @cached_property
    def n_described(self) -> int:
        """How many rows the figures speak for. A pilot's also speak for those not yet asked."""
        n_measured, draws = int(self.is_measured.sum()), self._data.labels.draws
        if not (self._data.is_pilot and draws):
            return n_measured
        return max(int(np.count_nonzero(draws.sizes[-1])), n_measured)

    def piloted(self, rows: Ints) -> Ints:
        """Return those of these rows that a pilot picked, or all of them if it picked none."""
        draws = self._data.labels.draws
        assert draws is not None
        picked: Ints = rows[draws.is_asked[rows]]
        return picked if len(picked) else rows

    @cached_property
    def is_unmeasured(self) -> Bools:
        """Mark the rows that the random labels of a table don't speak for, if it has any."""
        if not (self._data.is_whole and len(self._ever_random)):
            return np.zeros(len(self.has_label), bool)
        return self._data.is_own & self.has_label & ~self.is_measured

    @cached_property
    def random(self) -> Ints:
        """The rows whose labels measure the decisions as they are now."""
        return self.since_drift(self._ever_random)

    @property
    def random_or_past(self) -> Ints:
        """The same, or with too few labels since a drift, those from before it too."""
        return self.random if len(self.random) >= FEWEST_LABELS else self._ever_random

    @cached_property
    def n_skipped(self) -> int:
        """How many items were drawn and have no label."""
        labels = self._data.labels
        is_open = (labels.classes == GAP) & (labels.kept == GAP) & (self.weights > 0)
        is_holder = labels.holders == np.arange(len(is_open))
        return labels.n_skipped + int(np.sum(is_open & is_holder))

    def since_drift(self, rows: Ints) -> Ints:
        if (history := self._data.history) is None:
            return rows
        return rows[self._data.labels.times[rows] > history.drifted_at]

    def labelled_answers(self, rows: Ints) -> LabelledAnswers:
        labels = self._data.labels
        return LabelledAnswers(
            self._evidence.answers.rows(rows),
            truth=labels.classes[rows],
            weights=labels.weights[rows],
            served=labels.served[rows],
            are_drawn=labels.are_drawn,
        )

    def as_many_as_fit(self, rows: Ints) -> Ints:
        most = most_to_fit(*self._evidence.panel.covers.shape)
        return self._evidence.answers.some_of(rows, most, fewest=most)

    @cached_property
    def _ever_random(self) -> Ints:
        return np.flatnonzero((self._data.labels.classes != GAP) & (self.weights > 0))
