"""The local model's answers in a journal, where they stand under a provider's name of their own."""

import json
from collections.abc import Iterable

import numpy as np

from aggregator._results import LOCAL_MODEL
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.job.journal import Journal
from aggregator.storage.answer_store import CallRecord
from aggregator.storage.schema import UNSURE
from aggregator.storage.sqlite import get_property, read_columns, set_property, value_of

_OWN = "provider = (SELECT id FROM providers WHERE name = ?)"
_DRIFT = "local model drift"


class LocalJournal:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._store = journal, journal.store
        first = next(iter(journal.store.questions.values()))
        self.is_local, self.is_unsure = first.local(journal.ids)

    def add(self, rows: Ints, probabilities: Floats, is_unsure: Bools) -> None:
        """These answers replace any that the rows had."""
        if not len(rows):
            return
        store, ids = self._store, self._journal.holders[rows].tolist()
        store.describe_local_model()
        last = self._journal.last_outcome()
        store.add_calls(
            (item, LOCAL_MODEL, CallRecord(vector, status=UNSURE if unsure else None))
            for item, vector, unsure in zip(ids, probabilities, is_unsure, strict=True)
        )
        store.flush()
        # The old answers go second, so that a kill in between leaves no row without one.
        self._delete("id <= ? AND item IN (SELECT value FROM json_each(?))", last, str(ids))
        self.is_local[rows], self.is_unsure[rows] = True, is_unsure

    def forget(self, *, only_unsure: bool = False) -> None:
        """Open the rows again, so that the providers are asked about them."""
        self._delete(f"status IS {UNSURE}" if only_unsure else "true")
        self.is_local &= only_unsure & ~self.is_unsure
        self.is_unsure[:] = False

    def remove(self, rows: Ints) -> None:
        self._delete(
            "item IN (SELECT value FROM json_each(?))", str(self._journal.holders[rows].tolist())
        )
        self.is_local[rows] = False

    def note_drift(self, last_outcome: int) -> None:
        """The answers up to this one no longer show what the providers would say."""
        with self._store.transaction("write") as database:
            set_property(database, _DRIFT, last_outcome)

    def is_from_before_drift(self) -> Bools:
        query = f"SELECT item FROM outcomes WHERE id <= ? AND NOT {_OWN}"
        with self._store.transaction() as database:
            last = int(get_property(database, _DRIFT) or 0)
            (found,) = read_columns(database, query, [np.int64], last, LOCAL_MODEL)
        return np.isin(self._journal.holders, found)

    def last_from_providers(self) -> int:
        others = "SELECT id FROM providers WHERE name IS NOT ?"
        query = f"SELECT max(id) FROM outcomes WHERE provider IN ({others})"
        with self._store.transaction() as database:
            return int(value_of(database, query, LOCAL_MODEL) or 0)

    def has_noted(self, name: str, facts: Iterable[object]) -> bool:
        with self._store.transaction() as database:
            return bool(get_property(database, f"local model {name}") == self._digest(facts))

    def note(self, name: str, facts: Iterable[object]) -> None:
        with self._store.transaction("write") as database:
            set_property(database, f"local model {name}", self._digest(facts))

    def _digest(self, facts: Iterable[object]) -> bytes:
        parts = (
            x.tobytes() if isinstance(x, np.ndarray) else json.dumps(x).encode() for x in facts
        )
        return self._journal.key.hash(b"".join(map(self._journal.key.hash, parts)))

    def _delete(self, condition: str, *values: object) -> None:
        with self._store.transaction("write") as database:
            database.execute(
                f"DELETE FROM outcomes WHERE {_OWN} AND {condition}", [LOCAL_MODEL, *values]
            )
