"""A store's providers.

A version that is replaced keeps its row and its answers, but loses its name. It gets the name back
if the provider returns to those settings.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from aggregator.config.versions import Version, differences
from aggregator.storage.database import Database

CONFIGURED = "configured providers"


@dataclass(frozen=True)
class StoredProviders:
    _database: Database

    def every_name(self) -> list[str]:
        """Return the names of the replaced versions too."""
        rows = self._database.rows("SELECT DISTINCT coalesce(name, former_name) FROM providers")
        return [name for (name,) in rows]

    def removed(self) -> frozenset[str]:
        """Return those that the latest stream to record here no longer had."""
        configured = self._database.properties.get(CONFIGURED, lambda text: set(json.loads(text)))
        return frozenset(() if configured is None else set(self.every_name()) - configured)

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
