"""Facts about a whole recording or journal: values by key, and the files that its job wrote."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from aggregator._errors import StateError
from aggregator.storage.database import Database
from aggregator.storage.schema import FORMAT
from aggregator.storage.sqlite import get_property, set_property

Decode = Callable[[Any], Any]


@dataclass(frozen=True)
class StoredProperties:
    _database: Database

    def get(self, key: str, decode: Decode | None = None) -> Any:
        """Return None if there is no such key. If `decode` fails, the file counts as damaged."""
        with self._database.reading() as connection:
            value = get_property(connection, key)
            return value if value is None or decode is None else decode(value)

    def set(self, key: str, value: object) -> None:
        with self._database.writing() as connection:
            set_property(connection, key, value)

    def note_written(self, digest: bytes, kind: str) -> None:
        """Remember a file that the job wrote."""
        self._database.write("INSERT OR IGNORE INTO written VALUES (?, ?)", digest, kind)


def read_property(path: Path, key: str, decode: Decode | None = None) -> Any:
    """Look into any file, without upgrading it. Return None if it has no such sound property."""
    with suppress(StateError), _as_stored(path) as database:
        return StoredProperties(database).get(key, decode)
    return None


def has_written(path: Path, digest: bytes, kind: str) -> bool:
    """Say whether the file is the journal of a job that wrote a file with this digest."""
    query = "SELECT 1 FROM written WHERE digest = ? AND kind = ?"
    with suppress(StateError), _as_stored(path) as database:
        return bool(database.value(query, digest, kind))
    return False


def _as_stored(path: Path) -> closing[Database]:
    return closing(Database(FORMAT, path, partial(FORMAT.open_to_read, path, as_stored=True)))
