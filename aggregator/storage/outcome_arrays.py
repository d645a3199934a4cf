"""Gather rows of outcomes into arrays of the exchange layout."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.classes import StoredClasses


class OutcomeArrays:
    """Items by providers. A later outcome replaces an earlier one, and their costs add up.

    An id that is given again gets the same outcomes, at no cost.
    """

    def __init__(
        self, items: Ints, providers: list[int], classes: StoredClasses, dense: bool
    ) -> None:
        self._keys = [(x, np.argsort(x, kind="stable")) for x in (items, np.array(providers))]
        shape = (len(items), len(providers))
        self._classes = classes
        self._fewest_bytes = 8 * sum(not row.added_after for row in classes.rows)
        self._ids = np.zeros(shape, np.int64) if classes.known_after.any() else None
        self._is_answered = np.zeros(shape, bool)
        self._kinds: dict[str | None, int] = {None: -1}
        self._probs = np.full((*shape, len(classes.current)), np.nan) if dense else None
        self._votes = np.full(shape, GAP, np.int16)
        self._failures = np.full(shape, -1, np.int16)
        self._statuses = np.zeros(shape, np.int16)
        self._seconds = np.full(shape, np.nan, np.float32)
        self._cost = np.full(shape, np.nan)

    def _fill_repeats(self) -> None:
        firsts = find_among(self._keys[0][0], self._keys[0][0])
        repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
        shared = self._ids, self._is_answered, self._probs, self._votes
        for array in (*shared, self._failures, self._statuses):
            if array is not None:
                array[repeats] = array[firsts[repeats]]
        self._cost[repeats] = 0 * self._cost[firsts[repeats]]  # An unknown cost stays unknown.

    def add(self, *columns: tuple[Any, ...]) -> None:
        ids, items, providers, votes, vectors, failures, statuses, seconds, costs = columns
        cells = self._find(0, items), self._find(1, providers)
        if min(map(len, filter(None, vectors)), default=math.inf) < self._fewest_bytes:
            raise ValueError("a vector has an entry for each of the file's first classes")
        voted = self._classes.decode_votes(votes)
        # A reply may lack this question's answer, and must then leave an earlier one in place.
        answers = None if self._probs is None else self._classes.decode(voted, vectors)
        has_answer = voted != GAP if answers is None else ~np.isnan(answers[:, 0])
        answered = cells[0][has_answer], cells[1][has_answer]
        self._votes[answered], self._is_answered[answered] = voted[has_answer], True
        if self._ids is not None:
            self._ids[answered] = np.array(ids)[has_answer]
        if self._probs is not None and answers is not None:
            self._probs[answered] = answers[has_answer]
        kinds = self._kinds
        self._failures[cells] = [kinds.setdefault(kind, len(kinds) - 1) for kind in failures]
        self._statuses[cells] = [status or 0 for status in statuses]
        self._seconds[cells] = np.array(seconds, float)
        cost = np.array(costs, float)
        is_known = ~np.isnan(cost)
        paid = cells[0][is_known], cells[1][is_known]
        self._cost[paid] = np.nan_to_num(self._cost[paid])
        np.add.at(self._cost, paid, cost[is_known])

    def finish(self, covers: Bools) -> dict[str, NDArray[Any]]:
        """Return the arrays. `covers` has the classes that each provider knows."""
        self._fill_repeats()
        if self._probs is not None and self._ids is not None:
            is_unknown = self._ids[..., None] <= self._classes.known_after
            self._probs = _completed(self._probs, covers & is_unknown, covers & ~is_unknown)
        self._failures[self._is_answered], self._statuses[self._is_answered] = -1, 0
        arrays: dict[str, NDArray[Any]] = {
            "votes": self._votes,
            "failures": self._failures,
            "failure_kinds": np.array(list(self._kinds)[1:], str),
            "statuses": self._statuses,
        }
        for key, array in {"seconds": self._seconds, "cost": self._cost}.items():
            if not np.isnan(array).all():
                arrays[key] = array
        return arrays if self._probs is None else arrays | {"probs": self._probs}

    def _find(self, axis: int, wanted: tuple[int, ...]) -> Ints:
        keys, order = self._keys[axis]
        sought = np.array(wanted, np.int64)
        found: Ints = order[np.searchsorted(keys, sought, sorter=order)]
        if (keys[found] != sought).any():
            raise KeyError
        return found


def _completed(answers: Floats, lacks: Bools, knows: Bools) -> Floats:
    """An answer that is older than a class says nothing of it, so it takes the others' share."""
    knows = knows & ~np.isnan(answers)
    shares = np.where(knows, answers, 0).sum(axis=1) / np.maximum(knows.sum(axis=1), 1)
    lent = shares[:, None] * lacks
    mass = lent.sum(axis=2, keepdims=True)
    whole: Floats = answers * np.maximum(1 - mass, 0) + lent / np.maximum(mass, 1)
    return whole
