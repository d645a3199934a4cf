"""Answers to requests that were made before, so that they need not be made again."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from aggregator._errors import StateError
from aggregator._items import as_bytes
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings
from aggregator.config.versions import CODE, digest, spell_classes, version_of
from aggregator.ensemble.answers import Floats
from aggregator.storage.hashed_store import HashedStore
from aggregator.storage.old_versions import is_first_code, spell_for_cache
from aggregator.storage.sqlite import VECTOR_TYPE, Format, insert_many

FORMAT = Format(
    "cache",
    application_id=b"SmeC",
    statements=[
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY,
            request BLOB NOT NULL UNIQUE,  -- a keyed hash
            vector BLOB NOT NULL,  -- a little-endian float64 for each class
            time REAL NOT NULL
        )""",
        "CREATE INDEX answers_by_time ON answers (time)",
    ],
)
_LOOKUPS_AT_ONCE = 900

_log = logging.getLogger("aggregator")
_Row = tuple[bytes, bytes | None]
"""A request's hash, and the answer to store, or None to look one up."""


@dataclass
class _Spellings:
    """What is hashed together with an item, to name its request to one provider."""

    provider: Provider
    current: list[bytes]
    """The first is for new answers. Any other has the classes' old names."""
    old: list[bytes]
    """Those of earlier releases, which left out a function's code."""
    code: str | None
    has_first_code: bool | None = None
    """Whether the code is the first that this cache saw, which the old answers then count for."""


class AnswerCache:
    """A cache that fails is logged, and treated as empty."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._task = settings.task
        self._size, self._max_age = settings.cache_size, settings.cache_max_age
        self._store = HashedStore(FORMAT, path, settings.key_file, self._store_and_find)
        self._claims: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self.key = self._store.key
        self._spelt = {each.name: self._spell(each) for each in settings.providers}
        self._has_failed = False
        if any(each.code for each in self._spelt.values()):
            self._store.submit([])  # Note the code now, since it may change before any look-up.

    @asynccontextmanager
    async def claim(
        self, requests: Iterable[tuple[Provider, Any]], seconds: float | None
    ) -> AsyncIterator[dict[str, Floats]]:
        """Yield the cached answers. Any answers that the caller adds to them are stored.

        Meanwhile an identical request waits up to `seconds`, and then finds the stored answer.
        """
        hashes = {provider.name: self._hashes(provider, data) for provider, data in requests}
        hits, answers = await self._find(hashes), dict[str, Floats]()
        held: dict[str, asyncio.Lock] = {}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    for name in sorted(hashes.keys() - hits):
                        lock = self._claims.setdefault(hashes[name][0], asyncio.Lock())
                        await lock.acquire()
                        held[name] = lock
            hits |= await self._find({n: each for n, each in hashes.items() if n not in hits})
            for name in held.keys() & hits:
                held.pop(name).release()
            yield (answers := dict(hits))
        finally:
            for name in answers.keys() & hashes.keys() - hits.keys():
                self._store.submit([(hashes[name][0], answers[name].astype(VECTOR_TYPE).tobytes())])
            for lock in held.values():
                lock.release()

    def close(self) -> None:
        self._store.close()

    def _spell(self, provider: Provider) -> _Spellings:
        version = version_of(provider, self._task, None)
        current = [digest([provider.name, x, version]).encode() for x in spell_classes(self._task)]
        old = spell_for_cache(provider, self._task)
        return _Spellings(provider, list(dict.fromkeys(current)), old, version.get(CODE))

    def _hashes(self, provider: Provider, data: Any) -> list[bytes]:
        """Return the hash for new answers, and then any others under which an answer may stand."""
        spelt = self._spelt.get(provider.name)
        if spelt is None or spelt.provider is not provider:
            spelt = self._spelt[provider.name] = self._spell(provider)
        item, spellings = as_bytes(data, exact=True), spelt.current + spelt.old
        return [self.key.hash(b"\0".join([settings, item])) for settings in spellings]

    def _compare_code(self, database: sqlite3.Connection) -> None:
        for spelt in list(self._spelt.values()):
            if spelt.code and spelt.has_first_code is None:
                spelt.has_first_code = is_first_code(database, self.key, spelt.old[0], spelt.code)

    async def _find(self, requests: Mapping[str, list[bytes]]) -> dict[str, Floats]:
        if not requests:
            return {}
        lookup = self._store.submit([(one, None) for each in requests.values() for one in each])
        found = await asyncio.shield(asyncio.wrap_future(lookup))
        if isinstance(found, StateError) and not self._has_failed:
            _log.error("Providers will be asked again: %s", found)
        self._has_failed = isinstance(found, StateError)
        if isinstance(found, StateError):
            return {}
        hits = {}
        for name, hashes in requests.items():
            spelt = self._spelt[name]
            has_new_code = spelt.code and not spelt.has_first_code
            for one in reversed(hashes[: len(spelt.current)] if has_new_code else hashes):
                if one in found:
                    hits[name] = found[one]
        return hits

    def _store_and_find(
        self, database: sqlite3.Connection, rows: list[_Row]
    ) -> dict[bytes, Floats]:
        self._compare_code(database)
        now = time.time()
        new = [(request, vector, now) for request, vector in rows if vector is not None]
        insert_many(database, "INSERT OR REPLACE INTO answers (request, vector, time) {}", new)
        database.execute(
            "DELETE FROM answers WHERE time < ? OR id <= (SELECT max(id) FROM answers) - ?",
            [now - self._max_age, self._size],
        )
        wanted, found = [request for request, vector in rows if vector is None], {}
        for start in range(0, len(wanted), _LOOKUPS_AT_ONCE):
            some = wanted[start : start + _LOOKUPS_AT_ONCE]
            marks = ",".join("?" * len(some))
            query = f"SELECT request, vector FROM answers WHERE request IN ({marks})"
            for request, vector in database.execute(query, some):
                if isinstance(vector, bytes) and len(vector) == 8 * self._task.width:
                    found[request] = np.frombuffer(vector, VECTOR_TYPE)
        return found
