"""The probabilities that a job found with the help of its items, which a journal doesn't hold."""

from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.storage.database import Database
from aggregator.storage.sqlite import VECTOR_TYPE


@dataclass(frozen=True)
class StoredPredictions:
    """The vectors are in the order that the classes had when they were added."""

    _database: Database

    def clear(self) -> None:
        self._database.write("DELETE FROM predictions")

    def add(self, question: str, items: Ints, probabilities: Floats, keepers: Ints) -> None:
        """`keepers` has the rare class that keeps each item, or `GAP`."""
        vectors = (row.tobytes() for row in probabilities.astype(VECTOR_TYPE))
        self._database.write_each(
            "INSERT OR REPLACE INTO predictions (question, item, vector, kept_by) "
            "VALUES (?, ?, ?, ?)",
            (
                (question, *row)
                for row in zip(items.tolist(), vectors, keepers.tolist(), strict=True)
            ),
        )

    def read(self, question: str, items: Ints, n_classes: int) -> tuple[Floats, Ints]:
        """An item that has none gets equal probabilities."""
        query = (
            "SELECT key, vector, kept_by FROM json_each(?) CROSS JOIN predictions "
            "ON item = value AND question = ?"
        )
        probabilities = np.full((len(items), n_classes), 1 / n_classes)
        keepers = np.full(len(items), GAP)
        with self._database.reading():
            for place, vector, k in self._database.rows(query, str(items.tolist()), question):
                probabilities[place] = np.frombuffer(vector, VECTOR_TYPE)
                keepers[place] = k
        return probabilities, keepers
