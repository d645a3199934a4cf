"""What one journal gives to another: its calls, and the copies that it keeps of earlier files."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aggregator._errors import StateError
from aggregator.config.setup import Setup
from aggregator.config.versions import Version
from aggregator.ensemble.answers import Bools, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.storage.answer_store import AnswerStore, CallRecord, read_property

_REUSED = 2
"""The `cached` of an outcome that came from an earlier job."""
_PART = "earlier part "
Origin = tuple[Setup | None, str | None]
"""How a provider was asked, and the version that its vendor reported."""


class ProviderRow(NamedTuple):
    id: int
    name: str
    is_current: bool
    version: Version | None
    covers: bytes | None


class LastCalls(NamedTuple):
    """By item and provider. The first two hold the ids of outcomes, or 0."""

    answer: Ints
    abstention: Ints
    is_skipped: Bools
    """The job had no need of the provider's answer."""


def provider_rows(store: AnswerStore) -> list[ProviderRow]:
    """Return every version of every provider, each under its real name."""
    query = (
        "SELECT id, CAST(coalesce(former_name, name) AS TEXT), former_name IS NULL, version, "
        "covers FROM providers WHERE coalesce(name, version) NOT NULL ORDER BY id"
    )
    with store.database.reading() as connection:
        return [
            ProviderRow(id_, name, bool(is_current), version and json.loads(version), covers)
            for id_, name, is_current, version, covers in connection.execute(query)
        ]


def last_calls(store: AnswerStore, holders: Ints, providers: Ints) -> LastCalls:
    places, asked, *latest = store.outcomes.latest(holders)
    columns = find_among(asked, providers)
    found = np.full((len(latest), len(holders), len(providers) + 1), -1)
    found[:, places, columns] = latest
    found = found[..., :-1]  # That column took the versions that are not wanted.
    return LastCalls(found[0].clip(0), found[1].clip(0), (found == 0).all(axis=0))


def origins_of(store: AnswerStore, outcomes: Ints) -> tuple[list[Origin], Ints]:
    """Return the ways in which these outcomes came about, and each one's place there, or -1."""
    query = (
        "SELECT json_extract(setups, '$.\"' || setup || '\"'), CAST(reported AS TEXT), "
        "json_group_array(key) FROM json_each(?) CROSS JOIN outcomes ON outcomes.id = value "
        "CROSS JOIN providers ON providers.id = provider GROUP BY provider, setup, reported"
    )
    origins, places = list[Origin](), np.full(outcomes.size, -1)
    with store.database.reading() as connection:
        for setup, version, cells in connection.execute(query, [str(outcomes.ravel().tolist())]):
            places[json.loads(cells)] = len(origins)
            origins.append((setup and Setup(**json.loads(setup)), version))
    return origins, places.reshape(outcomes.shape)


def last_label(store: AnswerStore) -> float:
    """Return the time at which a true label last changed, or 0."""
    query = "SELECT max(max(coalesce(time, 0), coalesce(taken_back, 0))) FROM truths"
    return float(store.database.value(query) or 0)


def new_items(store: AnswerStore, *, or_reused: bool) -> Ints:
    """Return the items that have an outcome of this job's own."""
    query = f"SELECT DISTINCT item FROM outcomes WHERE ? OR cached != {_REUSED}"
    return store.database.ids(query, or_reused)


def add_reused(store: AnswerStore, calls: Iterable[tuple[int, str, CallRecord]]) -> None:
    with store.atomically():
        last = store.outcomes.last()
        store.add_calls(calls)
        store.database.write(f"UPDATE outcomes SET cached = {_REUSED} WHERE id > ?", last)


def add_viewer(store: AnswerStore, name: str, holders: Ints) -> None:
    """Note that an earlier job sent these items to a provider, whichever version it was."""
    database = store.database
    find = "SELECT id FROM providers WHERE former_name = ? AND coalesce(version, covers) IS NULL"
    with database.writing():
        if database.value(find, name) is None:
            database.write("INSERT INTO providers (former_name) VALUES (?)", name)
        database.write(
            f"INSERT INTO outcomes (item, provider, cached) SELECT value, ?, {_REUSED} "
            "FROM json_each(?)",
            database.value(find, name),
            str(holders.tolist()),
        )


def read_part(journal: Path, digest: str) -> bytes:
    content = read_property(journal, _PART + digest)
    if not isinstance(content, bytes):
        raise StateError(f"{journal} is damaged, or changed while it was being read")
    return content


def keep_parts(store: AnswerStore, parts: dict[str, Callable[[], bytes]]) -> None:
    """Hold just these parts. Each is given by its digest, with a function that reads it."""
    query = f"SELECT key FROM properties WHERE key GLOB '{_PART}*'"
    with store.atomically():
        held = {key.removeprefix(_PART) for (key,) in store.database.rows(query)}
        for digest, read in parts.items():
            if digest not in held:
                store.properties.set(_PART + digest, read())
        unused = ([_PART + digest] for digest in held if digest not in parts)
        store.database.write_each("DELETE FROM properties WHERE key = ?", unused)
