"""The local model's answers. An item has at most one, which stands under its holder's id."""

import time
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.storage.classes import StoredTask
from aggregator.storage.database import Database, int_rows


@dataclass(frozen=True)
class StoredLocalAnswers:
    _database: Database
    _task: StoredTask

    def exist(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM local_answers"))

    def mark(self, holders: Ints) -> tuple[Bools, Bools]:
        """Mark the items that it answered, and those of which it was not sure."""
        query = "SELECT item, unsure FROM local_answers"
        found, is_unsure = self._database.columns(query, [np.int64, bool])
        return np.isin(holders, found), np.isin(holders, found[is_unsure])

    def write(self, holders: Ints, vectors: Floats, is_unsure: Bools) -> None:
        """Replace these items' answers. An unsure one stands since no provider may see its item."""
        now = time.time()
        self._database.write_each(
            "INSERT OR REPLACE INTO local_answers (item, vote, vector, unsure, time) "
            "VALUES (?, ?, ?, ?, ?)",
            (
                (int(item), *self._task.encode(vector), bool(unsure), now)
                for item, vector, unsure in zip(holders, vectors, is_unsure, strict=True)
            ),
        )

    def delete(self, holders: Ints) -> None:
        self._database.write_each("DELETE FROM local_answers WHERE item = ?", int_rows(holders))

    def delete_all(self, *, only_unsure: bool = False) -> None:
        self._database.write("DELETE FROM local_answers WHERE unsure OR NOT ?", only_unsure)
