"""One question's answers and true labels, in a store that may hold several."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.labels import MOST_LABELS, TrueLabel
from aggregator.storage.classes import StoredClasses
from aggregator.storage.outcomes import Outcomes
from aggregator.storage.schema import ABSTAINED, ANSWERED, INTERRUPTED, TRUTH_COLUMN, UNSURE
from aggregator.storage.sqlite import read_columns, value_of


@dataclass(frozen=True)
class StoredQuestion:
    classes: StoredClasses
    transaction: Callable[..., AbstractContextManager[sqlite3.Connection]]

    def providers(self) -> list[str]:
        """Return those that answer it, or once did."""
        with self.transaction() as database:
            found = database.execute("SELECT name, covers FROM providers ORDER BY id")
            return [name for name, covers in found if name and self.classes.covers(covers).any()]

    def local(self, items: Ints) -> tuple[Bools, Bools]:
        """Mark the items that the local model answered, and those of which it was not sure."""
        query = (
            f"SELECT item, status IS {UNSURE} FROM outcomes "
            "WHERE provider = (SELECT id FROM providers WHERE name = ?)"
        )
        with self.transaction() as database:
            if not database.execute(
                "SELECT 1 FROM providers WHERE name = ?", [LOCAL_MODEL]
            ).fetchone():
                return np.zeros(len(items), bool), np.zeros(len(items), bool)
            found, is_unsure = read_columns(database, query, [np.int64, bool], LOCAL_MODEL)
            holders = _holders(database, items)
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
        with self.transaction() as database:
            if value_of(
                database, f"SELECT 1 FROM outcomes WHERE failure NOT NULL OR NOT {ANSWERED}"
            ):
                holders = _holders(database, items)
                for j, name in enumerate(names):
                    found, by_choice = read_columns(database, query, [int, bool], name)
                    is_lost[:, j] = np.isin(holders, found[~by_choice])
                    is_unwanted[:, j] = np.isin(holders, found[by_choice])
        return is_lost, is_unwanted

    def answers(self, items: Ints) -> list[dict[str, Floats]]:
        names = self.providers()
        return [
            {name: row for name, row in zip(names, item, strict=True) if not np.isnan(row[0])}
            for item in self.read(items, names)["probs"]
        ]

    def labels(self, after: float) -> list[TrueLabel]:
        """Return the latest labels that may teach, oldest first. Version 1's have the time 0."""
        with self.transaction() as database:
            rows = database.execute(
                "SELECT id, ticket, coalesce(time, 0), class, chosen_at_random "
                "FROM truths JOIN items USING (ticket) WHERE class IS NOT NULL AND source IS NOT ? "
                "AND question = ? AND coalesce(time, 0) > ? "
                "ORDER BY time DESC, truths.rowid DESC LIMIT ?",
                [TRUTH_COLUMN, self.classes.question, after, MOST_LABELS],
            ).fetchall()[::-1]
            classes = [self.classes.own[row[3]].successor for row in rows]
        items = self.answers(np.array([row[0] for row in rows], np.int64))
        return [
            replace(
                TrueLabel.of(ticket, when, label, is_random, item),
                served=self.classes.served(ticket),
            )
            for (_, ticket, when, _, is_random), label, item in zip(
                rows, classes, items, strict=True
            )
        ]

    def read(self, items: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return these providers' outcomes for these ids, as arrays of the exchange layout."""
        with self.transaction() as database:
            ids = dict(database.execute("SELECT name, id FROM providers").fetchall())
            holders = _holders(database, items)
            outcomes = Outcomes(holders, [ids[name] for name in names], self.classes, dense=True)
            among = "item IN (SELECT value FROM json_each(?))"
            outcomes.read(database, among, str(holders.tolist()))
        return outcomes.arrays()


def _holders(database: sqlite3.Connection, items: Ints) -> Ints:
    query = "SELECT key, same_as FROM json_each(?) JOIN items ON items.id = value WHERE same_as"
    places, others = read_columns(database, query, [np.int64, np.int64], str(items.tolist()))
    holders = items.copy()
    holders[places] = others
    return holders
