"""Facts about a whole recording or journal, each under a key."""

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
        with self._database.transaction() as connection:
            value = get_property(connection, key)
            return value if value is None or decode is None else decode(value)

    def set(self, key: str, value: object) -> None:
        with self._database.transaction("write") as connection:
            set_property(connection, key, value)


def read_property(path: Path, key: str, decode: Decode | None = None) -> Any:
    """Look into any file, without upgrading it. Return None if it has no such sound property."""
    database = Database(FORMAT, path, partial(FORMAT.open_to_read, path, as_stored=True))
    with suppress(StateError), closing(database):
        return StoredProperties(database).get(key, decode)
    return None
