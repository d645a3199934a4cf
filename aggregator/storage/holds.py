"""The items that reviewers are working on, so that nobody else is given them meanwhile."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from aggregator.storage.database import Database
from aggregator.storage.reviews import Reviewer

_SECONDS_IN_A_TAB, _SECONDS_ON_A_SHEET = 5 * 60, 7 * 24 * 60 * 60
_OWN = "tab IS ?2 AND (tab NOT NULL OR reviewer = ?1)"


@dataclass(frozen=True)
class StoredHolds:
    _database: Database

    def current(self) -> dict[int, list[Reviewer]]:
        """Return who holds each item."""
        holders: dict[int, list[Reviewer]] = {}
        query = "SELECT item, reviewer, tab FROM holds WHERE until > ?"
        for item, name, tab in self._database.rows(query, time.time()):
            holders.setdefault(item, []).append(Reviewer(name, tab))
        return holders

    def take(self, reviewer: Reviewer, items: Iterable[int]) -> None:
        """These replace what the tab, or the reviewer's last sheet, has held."""
        until = time.time() + (_SECONDS_ON_A_SHEET if reviewer.tab is None else _SECONDS_IN_A_TAB)
        with self._database.writing():
            self._database.write(f"DELETE FROM holds WHERE {_OWN}", *reviewer)
            self._database.write_each(
                "INSERT INTO holds (reviewer, tab, item, until) VALUES (?, ?, ?, ?)",
                ((*reviewer, item, until) for item in items),
            )

    def release(self, reviewer: Reviewer) -> None:
        """The holds stay on record, since a draw must know which rows a tab has shown."""
        self._database.write(f"UPDATE holds SET until = 0 WHERE {_OWN}", *reviewer)
