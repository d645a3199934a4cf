"""Read a recording's calls into arrays."""

import sqlite3
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.classes import StoredClasses
from aggregator.storage.schema import ANSWERED
from aggregator.storage.sqlite import VECTOR_TYPE, in_columns

_CELLS_AT_ONCE = 200_000


class Outcomes:
    """Items by providers. A later outcome replaces an earlier one, and their costs add up.

    An id that is given again gets the same outcomes, at no cost.
    """

    def __init__(
        self, items: Ints, providers: list[int], classes: StoredClasses, dense: bool
    ) -> None:
        self._keys = [(x, np.argsort(x, kind="stable")) for x in (items, np.array(providers))]
        shape = (len(items), len(providers))
        self._classes, self._n_classes = classes, (n_classes := len(classes.current))
        self._ids = np.zeros(shape, np.int64) if classes.known_after.any() else None
        self._is_answered = np.zeros(shape, bool)
        self._kinds: dict[str | None, int] = {None: -1}
        self._probs = np.full((*shape, n_classes), np.nan) if dense else None
        self._votes = np.full(shape, GAP, np.int16)
        self._failures = np.full(shape, -1, np.int16)
        self._statuses = np.zeros(shape, np.int16)
        self._seconds = np.full(shape, np.nan, np.float32)
        self._cost = np.full(shape, np.nan)

    def read(self, database: sqlite3.Connection, condition: str, *parameters: object) -> None:
        condition += f" AND provider IN ({','.join(map(str, self._keys[1][0].tolist()))})"
        # Answers go in last, so that their times stand.
        for kind in (f"NOT {ANSWERED}", ANSWERED):
            cursor = database.execute(
                "SELECT id, item, provider, vote, vector, failure, status, seconds, cost "
                f"FROM outcomes WHERE {kind} AND {condition} ORDER BY id",
                parameters,
            )
            for columns in in_columns(cursor, _CELLS_AT_ONCE // (8 + len(self._classes.rows)) + 1):
                self._add(*columns)
        self._fill_repeats()
        if self._probs is not None and self._ids is not None:
            masks = dict(database.execute("SELECT id, covers FROM providers").fetchall())
            covers = np.array([self._classes.covers(masks[id_]) for id_ in self._keys[1][0]])
            is_unknown = self._ids[..., None] <= self._classes.known_after
            self._probs = _completed(self._probs, covers & is_unknown, covers & ~is_unknown)

    def _fill_repeats(self) -> None:
        firsts = find_among(self._keys[0][0], self._keys[0][0])
        repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
        shared = self._ids, self._is_answered, self._probs, self._votes
        for array in (*shared, self._failures, self._statuses):
            if array is not None:
                array[repeats] = array[firsts[repeats]]
        self._cost[repeats] = 0 * self._cost[firsts[repeats]]  # An unknown cost stays unknown.

    def _add(self, *columns: tuple[Any, ...]) -> None:
        ids, items, providers, votes, vectors, failures, statuses, seconds, costs = columns
        cells = self._find(0, items), self._find(1, providers)
        voted = np.array([GAP if vote is None else vote for vote in votes], np.int16)
        if voted.min() < GAP:
            raise KeyError
        voted = np.where(voted == GAP, GAP, self._classes.to_current[voted])
        # A reply may lack this question's answer, and must then leave an earlier one in place.
        answers = None if self._probs is None else self._expand(voted, vectors)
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

    def arrays(self) -> dict[str, NDArray[Any]]:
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

    def _expand(self, votes: NDArray[Any], vectors: tuple[bytes | None, ...]) -> NDArray[Any]:
        rows = np.where(votes[:, None] == GAP, np.nan, votes[:, None] == np.arange(self._n_classes))
        sizes = np.array([-1 if vector is None else len(vector) // 8 for vector in vectors])
        for size in np.unique(sizes[sizes >= 0]).tolist():
            if size < sum(not row.added_after for row in self._classes.rows):
                raise KeyError
            joined = b"".join(vector for vector in vectors if vector and len(vector) // 8 == size)
            cells = np.frombuffer(joined, VECTOR_TYPE).reshape(-1, size)
            own = self._classes.regroup(cells)
            if len(self._classes.own) < len(self._classes.rows):
                own[~own.any(axis=1)] = np.nan
            rows[sizes == size] = own
        return rows


def _completed(answers: Floats, lacks: Bools, knows: Bools) -> Floats:
    """An answer that is older than a class says nothing of it, so it takes the others' share."""
    knows = knows & ~np.isnan(answers)
    shares = np.where(knows, answers, 0).sum(axis=1) / np.maximum(knows.sum(axis=1), 1)
    lent = shares[:, None] * lacks
    mass = lent.sum(axis=2, keepdims=True)
    whole: Floats = answers * np.maximum(1 - mass, 0) + lent / np.maximum(mass, 1)
    return whole
