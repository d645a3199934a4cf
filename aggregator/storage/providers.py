"""A store's providers.

A version that is replaced keeps its row and its answers, but loses its name. It gets the name back
if the provider returns to those settings. A candidate is such a version from the start, and goes by
an alias, so that answers can be added to it.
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
        rows = self._database.rows("SELECT DISTINCT coalesce(former_name, name) FROM providers")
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
        database, (same, _) = self._database, self._find(name, version)
        if not differences(self.versions().get(name, {}), version):
            return
        with database.writing():
            statement = "UPDATE providers SET former_name = name, name = NULL WHERE name = ?"
            database.write(statement, name)
            if same:
                statement = "UPDATE providers SET name = ?, former_name = NULL WHERE id = ?"
                database.write(statement, name, same)

    def candidate(self, name: str, version: Version) -> str:
        """Return the name under which to keep this version's answers, apart from the job's."""
        if not differences(self.versions().get(name, {}), version):
            return name  # It has left the job, and comes back as it was.
        with self._database.writing():
            if not self._find(name, version)[0]:
                statement = "INSERT INTO providers (former_name, version) VALUES (?, ?)"
                self._database.write(statement, name, json.dumps(version))
            id_, _ = self._find(name, version)
            alias = f"{name} (candidate {id_})"
            self._database.write("UPDATE providers SET name = ? WHERE id = ?", alias, id_)
        return alias

    def alias(self, name: str, version: Version) -> str | None:
        """Return the name of this version's answers, if it is a candidate."""
        return self._find(name, version)[1]

    def _find(self, name: str, version: Version) -> tuple[int, str | None]:
        """Return the id and any alias of this version, if it has been put aside. 0 is no id."""
        query = (
            "SELECT id, name, version FROM providers WHERE former_name = ? AND version NOT NULL "
            "ORDER BY id DESC"
        )
        with self._database.reading():
            for id_, alias, text in self._database.rows(query, name):
                if not differences(dict(json.loads(text)), version):
                    return id_, alias
        return 0, None

    def keep_only(self, names: Iterable[str]) -> None:
        statement = "DELETE FROM providers WHERE name NOT IN (SELECT value FROM json_each(?))"
        self._database.write(statement, json.dumps(list(names)))
