"""The record of how each provider's answers came about.

A provider's row holds each setup that it has had, and an outcome names the one behind it. So the
record follows a version that is put aside, and stays right when a service reloads under load.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aggregator.config.setup import Setup
from aggregator.storage.database import Database

_ADD_SETUP = """UPDATE providers SET setups = json_set(coalesce(setups, '{}'), ?2, json(?3))
    WHERE name = ?1 AND json_type(setups, ?2) IS NULL"""
# Only each item's last answer counts, and only while the item is there.
_ANSWERS = """SELECT provider, setup, CAST(reported AS TEXT), cached > 0, count(*),
        min(time), max(time)
    FROM (SELECT provider, setup, reported, cached, time, max(id) FROM outcomes
        WHERE coalesce(vote, vector) NOT NULL
        AND item IN (SELECT coalesce(same_as, id) FROM items WHERE position IS NOT -1)
        GROUP BY item, provider)
    GROUP BY 1, 2, 3, 4 ORDER BY min(time)"""
_YEAR_3000 = 32_503_680_000


@dataclass(frozen=True, kw_only=True)
class AnswerGroup:
    """Those of a provider's answers that came about in one way."""

    setup: Setup | None
    """It is None if they came from a table, or from a release that kept no record."""
    version: str | None
    """What the vendor reported."""
    answers: int
    is_reused: bool
    """They came from a cache or an earlier job, so they have no times."""
    first: float | None
    last: float | None


@dataclass(frozen=True)
class StoredRecords:
    _database: Database

    def add_setups(self, setups: Iterable[tuple[str, Setup | None]]) -> None:
        """Each comes with its provider's name. One that the provider has had changes nothing."""
        distinct = {(name, id(setup)): setup for name, setup in setups if setup is not None}
        rows = [(name, f'$."{setup.key}"', setup.text) for (name, _), setup in distinct.items()]
        if rows:
            self._database.write_each(_ADD_SETUP, rows)

    def have_versions_varied(self) -> bool:
        """This is far quicker than `read`."""
        query = (
            "SELECT 1 FROM outcomes WHERE reported NOT NULL "
            "GROUP BY provider HAVING min(reported) != max(reported)"
        )
        return bool(self._database.value(query))

    def read(self, names: Sequence[str]) -> dict[str, list[AnswerGroup]]:
        """Return each provider's answers, the oldest first."""
        database, found = self._database, {name: list[AnswerGroup]() for name in names}
        with database.reading():
            providers = {
                id_: (name, {int(k): Setup(**x) for k, x in dict(json.loads(text or "{}")).items()})
                for id_, name, text in database.rows("SELECT id, name, setups FROM providers")
                if name in found
            }
            for provider, key, version, is_reused, count, *times in database.rows(_ANSWERS):
                if provider not in providers:
                    continue
                name, setups = providers[provider]
                is_timed = (
                    not is_reused and None not in times and 0 < times[0] <= times[1] < _YEAR_3000
                )
                first, last = times if is_timed else (None, None)
                group = AnswerGroup(
                    setup=setups.get(key),
                    version=version,
                    answers=count,
                    is_reused=bool(is_reused),
                    first=first,
                    last=last,
                )
                found[name].append(group)
        return found
