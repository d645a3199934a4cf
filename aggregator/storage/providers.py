"""A store's providers.

A version that is replaced keeps its row and its answers, but loses its name. It gets the name back
if the provider returns to those settings.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aggregator.config.versions import Version, differences
from aggregator.ensemble.answers import Bools, Floats
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database


class ProviderColumns(NamedTuple):
    covers: Bools
    """(providers, classes): the classes that each knows."""
    families: list[str | None]
    prices: Floats
    """The price of a call, or NaN."""


@dataclass(frozen=True)
class StoredProviders:
    _database: Database

    def ids(self) -> dict[str, int]:
        """Return them by name, oldest first."""
        query = "SELECT CAST(name AS TEXT), id FROM providers WHERE name NOT NULL ORDER BY id"
        return dict(self._database.rows(query))

    def every_name(self) -> list[str]:
        """Return the names of the replaced versions too."""
        rows = self._database.rows("SELECT DISTINCT coalesce(name, former_name) FROM providers")
        return [name for (name,) in rows]

    def describe(self, names: Sequence[str], classes: StoredClasses) -> ProviderColumns:
        """Describe these providers. One that the store doesn't have knows every class."""
        query = "SELECT name, covers, CAST(family AS TEXT), price FROM providers"
        with self._database.reading() as connection:
            found = {name: rest for name, *rest in connection.execute(query)}
            rows = [found.get(name, [None, None, None]) for name in names]
            covers = np.array([classes.covers(row[0]) for row in rows], bool)
            return ProviderColumns(
                covers=covers.reshape(len(names), len(classes.current)),
                families=[row[1] for row in rows],
                prices=np.array([row[2] for row in rows], float),
            )

    def versions(self) -> dict[str, Version]:
        """Return them by name. Only a journal has any."""
        query = "SELECT name, version FROM providers WHERE name NOT NULL AND version NOT NULL"
        with self._database.reading() as connection:
            return {name: dict(json.loads(version)) for name, version in connection.execute(query)}

    def set_version(self, name: str, version: Version) -> None:
        """Let the provider's answers so far count as this version's."""
        statement = "UPDATE providers SET version = ? WHERE name = ?"
        self._database.write(statement, json.dumps(version), name)

    def switch_version(self, name: str, version: Version) -> None:
        """Put the provider's answers aside, and bring back any that this version gave before."""
        database = self._database
        query = "SELECT id, version FROM providers WHERE former_name = ? AND version NOT NULL"
        with database.reading():
            earlier = {id_: dict(json.loads(text)) for id_, text in database.rows(query, name)}
        same = [id_ for id_, old in earlier.items() if not differences(old, version)]
        with database.writing():
            statement = "UPDATE providers SET former_name = name, name = NULL WHERE name = ?"
            database.write(statement, name)
            if same:
                statement = "UPDATE providers SET name = ?, former_name = NULL WHERE id = ?"
                database.write(statement, name, same[-1])

    def keep_only(self, names: Iterable[str]) -> None:
        statement = "DELETE FROM providers WHERE name NOT IN (SELECT value FROM json_each(?))"
        self._database.write(statement, json.dumps(list(names)))
