"""A store's items. It has their tickets and fingerprints, and never their content."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.database import Database, int_rows
from aggregator.storage.labels import REVIEWED

FINGERPRINT = np.dtype("S16")
GONE = -1
"""The position of an item that its input file no longer holds."""
STREAMED = -2
"""The position of an item that came from no input file."""
NARROW: Any = np.int32
"""It holds a class or the number of a row, and halves the memory that a long job's arrays take."""
_LARGEST_ID = 2**63 - 1
_SELECT = (
    f"SELECT id, coalesce(same_as, id), coalesce(position, {STREAMED}), "
    "coalesce(fingerprint, x'') FROM items"
)
_TYPES = [np.int64, np.int64, np.int64, FINGERPRINT]


def number_items(fingerprints: NDArray[np.bytes_]) -> Ints:
    """Number the distinct items from 0, and return each row's number."""
    starts = np.sort(fingerprints.astype("S8").view(np.uint64))  # Far quicker to sort than bytes.
    if (starts[1:] != starts[:-1]).all():
        return np.arange(len(fingerprints), dtype=NARROW)
    return np.unique(fingerprints, return_inverse=True)[1].astype(NARROW)


def has_repeats(numbers: Ints) -> bool:
    """Take what `number_items` returns."""
    return bool(numbers.max(initial=-1) + 1 < len(numbers))


class ItemColumns(NamedTuple):
    ids: Ints
    holders: Ints
    """The ids under which their outcomes stand. In a journal, equal items share theirs."""
    positions: Ints
    """Their rows in the job's input, or `GONE`, or `STREAMED`."""
    fingerprints: NDArray[np.bytes_]
    """One is empty where the file has none."""

    def where(self, is_kept: Bools | Ints) -> "ItemColumns":
        return ItemColumns._make(column[is_kept] for column in self)

    @property
    def identities(self) -> NDArray[np.bytes_]:
        """The fingerprints, where a row that has none stands for an item of its own."""
        identities, is_lacking = self.fingerprints.copy(), self.fingerprints == b""
        identities[is_lacking] = self.ids[is_lacking].astype(FINGERPRINT)
        return identities


class ItemNames(NamedTuple):
    ticket: str
    given_id: str | int | None


@dataclass(frozen=True)
class StoredItems:
    _database: Database

    def read(self) -> ItemColumns:
        """Return every item, in the order of their ids."""
        return ItemColumns(*self._database.columns(f"{_SELECT} ORDER BY id", _TYPES))

    def of_inputs(self) -> ItemColumns:
        """The same, for the items that an input file holds or once held."""
        query = f"{_SELECT} WHERE position NOT NULL ORDER BY id"
        return ItemColumns(*self._database.columns(query, _TYPES))

    def current(self) -> ItemColumns:
        """Return a journal's items in the order of its input, or all of a stream's."""
        every = self.read()
        if np.array_equal(every.positions, np.arange(len(every.ids))):
            return every
        order = np.argsort(every.positions, kind="stable")
        return every.where(order[every.positions[order] != GONE])

    def reviewed(self) -> ItemColumns:
        """Return the items that a reviewer has labelled."""
        tickets = f"SELECT ticket FROM truths WHERE {REVIEWED}"
        return ItemColumns(
            *self._database.columns(f"{_SELECT} WHERE ticket IN ({tickets})", _TYPES)
        )

    def gone(self) -> Ints:
        """Return the ids of the items that a journal's input no longer holds."""
        return self._database.ids(f"SELECT id FROM items WHERE position = {GONE}")

    def given_ids(self, items: Ints) -> NDArray[Any]:
        """Return the user's own id, or None, for each of these items."""
        query = "SELECT id, given_id FROM items WHERE given_id NOT NULL"
        ids, given = self._database.columns(query, [np.int64, object])
        return np.append(given, np.array([None]))[find_among(items, ids)]

    def are_selective(self, items: Ints) -> Bools:
        return np.isin(items, self._database.ids("SELECT id FROM items WHERE selective"))

    def holders(self, items: Ints) -> Ints:
        """Return the ids under which these items' outcomes stand."""
        query = "SELECT id, same_as FROM items WHERE same_as AND id BETWEEN ? AND ?"
        bounds = int(items.min(initial=_LARGEST_ID)), int(items.max(initial=0))
        ids, others = self._database.columns(query, [np.int64, np.int64], *bounds)
        if not len(ids):
            return items
        places = find_among(items, ids)
        return np.where(places < 0, items, np.append(others, 0)[places])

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

    def batches(self, items: Ints) -> Ints:
        """Number a journal's items by the run that added them. A run's tickets start alike."""
        query = "SELECT min(id) AS first FROM items GROUP BY substr(ticket, 1, 16) ORDER BY first"
        return np.searchsorted(self._database.ids(query), items, "right") - 1

    def add_rows(self, positions: Ints, fingerprints: NDArray[np.bytes_]) -> Ints:
        """Add an item for each of these rows of a job's input. Return their ids."""
        run = secrets.token_hex(8)
        with self._database.writing():
            last: int = self._database.value("SELECT coalesce(max(id), 0) FROM items")
            ids = last + 1 + np.arange(len(positions))
            self._database.insert(
                "INSERT INTO items (id, ticket, position, fingerprint) VALUES (?, ?, ?, ?)",
                (
                    (id_, f"{run}{row:08x}", row, bytearray(fingerprint))
                    for (id_, row), fingerprint in zip(
                        int_rows(ids, positions), fingerprints, strict=True
                    )
                ),
            )
        return ids

    def set_positions(self, items: Ints, positions: Ints) -> None:
        statement = "UPDATE items SET position = ? WHERE id = ?"
        self._database.write_each(statement, int_rows(positions, items))

    def set_selective(self, items: Mapping[int, bool]) -> None:
        self._database.write_each("UPDATE items SET selective = ?2 WHERE id = ?1", items.items())

    def set_fingerprints(self, items: Ints, fingerprints: NDArray[np.bytes_]) -> None:
        rows = zip(map(bytes, fingerprints), map(int, items), strict=True)
        self._database.write_each("UPDATE items SET fingerprint = ? WHERE id = ?", rows)

    def set_holders(self, items: Ints, old: Ints, new: Ints) -> None:
        """Give these items new holders, which take over what the old ones had. 0 is none."""
        had_one = old != 0
        with self._database.writing():
            statement = "UPDATE items SET same_as = nullif(?, id) WHERE id = ?"
            self._database.write_each(statement, int_rows(new, items))
            for table in ("outcomes", "local_answers"):
                statement = f"UPDATE OR REPLACE {table} SET item = ? WHERE item = ?"
                self._database.write_each(statement, int_rows(new[had_one], old[had_one]))
