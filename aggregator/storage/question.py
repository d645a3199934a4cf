"""One question's answers and true labels, in a store that may hold several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.storage.classes import StoredClasses
from aggregator.storage.labels import ItemLabels, LabelChanges
from aggregator.storage.outcomes import Outcomes
from aggregator.storage.schema import ABSTAINED, ANSWERED, INTERRUPTED, UNSURE
from aggregator.storage.sqlite import read_columns, value_of

if TYPE_CHECKING:
    from aggregator.storage.answer_store import AnswerStore


class ProviderColumns(NamedTuple):
    covers: Bools
    """(providers, classes): the classes that each knows."""
    families: list[str | None]
    prices: Floats
    """The price of a call, or NaN."""


@dataclass(frozen=True)
class StoredQuestion:
    store: "AnswerStore"
    name: str
    classes: StoredClasses

    def providers(self) -> list[str]:
        """Return those that answer it, or once did."""
        return [name for name in self._answering() if name != LOCAL_MODEL]

    def _answering(self) -> list[str]:
        with self.store.transaction() as database:
            found = database.execute("SELECT name, covers FROM providers ORDER BY id")
            return [name for name, covers in found if name and self.classes.covers(covers).any()]

    def describe(self, names: Sequence[str]) -> ProviderColumns:
        """Describe these providers. One that the store doesn't have knows every class."""
        with self.store.transaction() as database:
            query = "SELECT name, covers, family, price FROM providers WHERE name NOT NULL"
            found = {name: rest for name, *rest in database.execute(query)}
            rows = [found.get(name, [None, None, None]) for name in names]
            return ProviderColumns(
                np.array([self.classes.covers(row[0]) for row in rows]),
                [row[1] for row in rows],
                np.array([row[2] for row in rows], float),
            )

    def true_labels(self, items: Ints) -> ItemLabels:
        return self.store.labels.read(self.name, items)

    def local_answers(self, items: Ints) -> Floats:
        """Return (items, classes), with a row of NaN where the local model gave no answer."""
        answers: Floats = self.read(items, [LOCAL_MODEL])["probs"][:, 0]
        return answers

    def local(self, items: Ints) -> tuple[Bools, Bools]:
        """Mark the items that the local model answered, and those of which it was not sure."""
        query = (
            f"SELECT item, status IS {UNSURE} FROM outcomes "
            "WHERE provider = (SELECT id FROM providers WHERE name = ?)"
        )
        with self.store.transaction() as database:
            if not database.execute(
                "SELECT 1 FROM providers WHERE name = ?", [LOCAL_MODEL]
            ).fetchone():
                return np.zeros(len(items), bool), np.zeros(len(items), bool)
            found, is_unsure = read_columns(database, query, [np.int64, bool], LOCAL_MODEL)
            holders = self.store.items.holders(items)
        return np.isin(holders, found), np.isin(holders, found[is_unsure])

    def gaps(self, items: Ints, names: Sequence[str]) -> tuple[Bools, Bools]:
        """Mark, by item and provider, where the last call failed and where none was wanted."""
        query = (
            f"SELECT item, coalesce(failure, '{INTERRUPTED}') = '{INTERRUPTED}' FROM "
            "(SELECT *, max(id) FROM outcomes WHERE provider = "
            "(SELECT id FROM providers WHERE name = ?) GROUP BY item) "
            f"WHERE iif(failure IS NULL, NOT {ANSWERED}, NOT {ABSTAINED})"
        )
        is_lost, is_unwanted = np.zeros((2, len(items), len(names)), bool)
        with self.store.transaction() as database:
            if value_of(
                database, f"SELECT 1 FROM outcomes WHERE failure NOT NULL OR NOT {ANSWERED}"
            ):
                holders = self.store.items.holders(items)
                for j, name in enumerate(names):
                    found, by_choice = read_columns(database, query, [int, bool], name)
                    is_lost[:, j] = np.isin(holders, found[~by_choice])
                    is_unwanted[:, j] = np.isin(holders, found[by_choice])
        return is_lost, is_unwanted

    def answers(self, items: Ints) -> list[dict[str, Floats]]:
        names = self._answering()
        return [
            {name: row for name, row in zip(names, item, strict=True) if not np.isnan(row[0])}
            for item in self.read(items, names)["probs"]
        ]

    def label_changes(self, after: float) -> LabelChanges:
        """Return the labels, withdrawals and skips that are later than this Unix time."""
        return self.store.labels.changes(self.name, after, self.answers)

    def read(self, items: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return these providers' outcomes for these ids, as arrays of the exchange layout."""
        with self.store.transaction() as database:
            ids = dict(database.execute("SELECT name, id FROM providers").fetchall())
            holders = self.store.items.holders(items)
            outcomes = Outcomes(holders, [ids[name] for name in names], self.classes, dense=True)
            among = "item IN (SELECT value FROM json_each(?))"
            outcomes.read(database, among, str(holders.tolist()))
        return outcomes.arrays()
