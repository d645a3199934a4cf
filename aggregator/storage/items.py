"""A store's items. It has their tickets and fingerprints, and never their content."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Ints
from aggregator.storage.database import Database

FINGERPRINT = np.dtype("S16")
GONE = -1
"""The position of an item that its input file no longer holds."""
STREAMED = -2
"""The position of an item that came from no input file."""
_LARGEST_ID = 2**63 - 1


class ItemColumns(NamedTuple):
    ids: Ints
    holders: Ints
    """The ids under which their outcomes stand. In a journal, equal items share theirs."""
    positions: Ints
    """Their rows in the job's input, or `GONE`, or `STREAMED`."""
    fingerprints: NDArray[np.bytes_]
    """One is empty where the file has none."""

    @property
    def identities(self) -> NDArray[np.bytes_]:
        """The fingerprints, where a row that has none stands for an item of its own."""
        return np.where(self.fingerprints == b"", self.ids.astype(FINGERPRINT), self.fingerprints)


class ItemNames(NamedTuple):
    ticket: str
    given_id: str | int | None


@dataclass(frozen=True)
class StoredItems:
    _database: Database

    def read(self) -> ItemColumns:
        """Return every item, in the order of their ids."""
        query = (
            f"SELECT id, coalesce(same_as, id), coalesce(position, {STREAMED}), "
            "coalesce(fingerprint, x'') FROM items ORDER BY id"
        )
        dtypes = [np.int64, np.int64, np.int64, FINGERPRINT]
        return ItemColumns(*self._database.columns(query, dtypes))

    def given_ids(self) -> NDArray[Any]:
        """Return the user's own id, or None, for each item that `read` returns."""
        return self._database.columns("SELECT given_id FROM items ORDER BY id", [object])[0]

    def are_selective(self, items: Ints) -> Bools:
        (found,) = self._database.columns("SELECT id FROM items WHERE selective", [np.int64])
        return np.isin(items, found)

    def holders(self, items: Ints) -> Ints:
        """Return the ids under which these items' outcomes stand."""
        query = "SELECT key, same_as FROM json_each(?) JOIN items ON items.id = value WHERE same_as"
        places, others = self._database.columns(query, [np.int64, np.int64], str(items.tolist()))
        holders = items.copy()
        holders[places] = others
        return holders

    def find(self, ticket: str) -> int | None:
        """Return the id of the ticket's item."""
        item: int | None = self._database.value("SELECT id FROM items WHERE ticket = ?", ticket)
        return item

    def names(self, item: int) -> ItemNames | None:
        if item > _LARGEST_ID:
            return None
        rows = self._database.rows("SELECT ticket, given_id FROM items WHERE id = ?", item)
        return ItemNames(*rows[0]) if rows else None

    def first_ticket(self) -> str | None:
        """Return the oldest item's ticket, which is random and never changes."""
        ticket: str | None = self._database.value("SELECT ticket FROM items ORDER BY id LIMIT 1")
        return ticket
