"""Read a recording of either form into arrays."""

import json
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator._results import LOCAL_MODEL
from aggregator._validation import suggest
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.repeats import find_among, find_repeats
from aggregator.storage.classes import StoredClasses, StoredTask
from aggregator.storage.items import FINGERPRINT, GONE
from aggregator.storage.outcomes import Outcomes
from aggregator.storage.recording import UNKNOWN, Recording, assemble, check_size, load_npz
from aggregator.storage.schema import ANSWERED, FORMAT, HOLDER, SKIPPED_AT_RANDOM
from aggregator.storage.sqlite import NotSQLiteError, read_columns

_BYTES_AN_OUTCOME = 18  # An outcome's vote, seconds, cost, failure and status.
_IS_CURRENT = f"item NOT IN (SELECT id FROM items WHERE position = {GONE})"


def read_recording(path: str | PathLike[str], question: str | None = None) -> Recording:
    """Read a SQLite or `.npz` recording, whatever its name. It may still be being written.

    If it holds several questions, name one. With `multi_label`, each class is a question.
    """
    return read_with_fingerprints(path, question)[0]


def read_questions(path: Path, question: str | None = None) -> tuple[Task, Iterator[Recording]]:
    """Return a recording's task, and each question's recording in turn, or only the one named."""
    task = read_task(path)
    if task is None or task.is_single or question is not None:
        recording = read_recording(path, question)
        return Task.of(recording.classes), iter([recording])
    return task, (read_recording(path, name) for name in task.by_name)


def read_task(path: str | PathLike[str]) -> Task | None:
    """Return what a SQLite recording is of. A `.npz` file holds one question, and gives None."""
    source = _checked(path)
    with suppress(NotSQLiteError), FORMAT.reading(source) as database:
        return StoredTask.read(database, source).task
    return None


def read_with_fingerprints(
    path: str | PathLike[str], question: str | None = None
) -> tuple[Recording, NDArray[np.bytes_]]:
    """A fingerprint is empty where the file has none."""
    source = _checked(path)
    with suppress(NotSQLiteError), FORMAT.reading(source) as database:
        stored = StoredTask.read(database, source)
        _check_question(question, list(stored.classes), source)
        recording, fingerprints = _read_tables(database, source, stored.classes[question or ""])
        is_ordinal = stored.task.by_name[question or ""].learning.ordinal
        return replace(recording, ordinal=is_ordinal), fingerprints
    _check_question(question, [""], source)
    recording = load_npz(source)
    return recording, np.zeros(len(recording.votes), FINGERPRINT)


def read_versions(path: Path) -> dict[str, dict[str, str]]:
    """Return the versions of a journal's providers. Other recordings have none."""
    with suppress(NotSQLiteError), FORMAT.reading(_checked(path)) as database:
        query = "SELECT name, version FROM providers WHERE name NOT NULL AND version NOT NULL"
        return {name: json.loads(version) for name, version in database.execute(query)}
    return {}


def _checked(path: str | PathLike[str]) -> Path:
    source = Path(path).expanduser()
    try:
        if not stat.S_ISREG(source.stat().st_mode):
            raise StateError(f"{source} is not a file; name one recording")
    except OSError as error:
        raise StateError(f"cannot read the recording {source}: {error.strerror}") from None
    return source


def _check_question(question: str | None, names: list[str], path: Path) -> None:
    if (question or "") in names:
        return
    if names == [""]:
        raise StateError(f"{path} holds only one question, so don't name one")
    problem = (
        f"has no question {question!r}" if question else "holds several questions, so name one"
    )
    raise StateError(f"{path} {problem}; {suggest(question or '', names)}")


def _read_tables(
    database: sqlite3.Connection, path: Path, stored: StoredClasses
) -> tuple[Recording, NDArray[np.bytes_]]:
    classes = stored.current
    truths = (
        f"(SELECT * FROM truths WHERE question = {stored.question} AND source IS NOT 'taken back')"
    )
    query = "SELECT id, name, covers, family, price FROM providers WHERE name NOT NULL ORDER BY id"
    providers = [row for row in database.execute(query) if stored.covers(row[2]).any()]
    local = [row[0] for row in providers if row[1] == LOCAL_MODEL]
    providers = [row for row in providers if row[1] != LOCAL_MODEL]
    n_items, has_vectors = database.execute(
        "SELECT count(*), EXISTS (SELECT 1 FROM outcomes WHERE vector IS NOT NULL "
        f"AND provider IS NOT ?) FROM items WHERE position IS NOT {GONE}",
        local or [None],
    ).fetchone()
    has_vectors |= bool(stored.known_after.any())
    shape = (n_items, len(providers), len(classes))
    check_size(n_items * shape[1] * (_BYTES_AN_OUTCOME + 8 * shape[2] * has_vectors), path)

    keys, holders, truth, is_random, selective, fingerprints, ids = read_columns(
        database,
        f"SELECT id, {HOLDER}, coalesce(class, {UNKNOWN}), coalesce(chosen_at_random, 1), "
        "selective, coalesce(fingerprint, x''), given_id "
        f"FROM items LEFT JOIN {truths} USING (ticket) "
        f"WHERE position IS NOT {GONE} ORDER BY position, id",
        [np.int64, np.int64, np.int64, bool, bool, FINGERPRINT, object],
    )
    selective = selective[find_among(holders, keys)]
    table = Outcomes(holders, [row[0] for row in providers], stored, has_vectors)
    table.read(database, _IS_CURRENT)

    if truth.min(initial=0) < UNKNOWN:
        raise FORMAT.damaged(path)
    truth = np.where(truth == UNKNOWN, UNKNOWN, stored.to_current[truth])
    arrays = table.arrays() | _provider_arrays(providers, stored)
    if local:
        (own := Outcomes(holders, local, stored, dense=True)).read(database, _IS_CURRENT)
        arrays["local"] = own.arrays()["probs"][:, 0]
    recording = assemble(arrays | {"classes": np.array(classes), "truth": truth}, path)
    repeated = find_repeats(fingerprints, (recording.votes != GAP).sum(axis=1), selective)
    if (is_old := fingerprints == b"").any():
        repeated[is_old] = _cached_copies(database, keys, recording)[is_old]
    # An item's label is one random draw, however many rows hold it.
    is_random &= is_old | ~find_repeats(fingerprints, is_random * (truth != UNKNOWN) * 1, repeated)
    positions = {name: k for k, name in enumerate(classes)}
    query = f"SELECT id, ticket FROM items JOIN {truths} USING (ticket) WHERE position IS NULL"
    given = {key: stored.served(ticket) for key, ticket in database.execute(query)}
    served = np.full(n_items, UNKNOWN)
    for row in np.flatnonzero(np.isin(keys, list(given))):
        served[row] = positions.get(given[keys[row]] or "", UNKNOWN)
    query = f"SELECT id FROM items JOIN {truths} USING (ticket) WHERE {SKIPPED_AT_RANDOM}"
    skipped = np.isin(keys, read_columns(database, query, [np.int64])[0])
    recording = replace(
        recording,
        skipped=skipped if skipped.any() else None,
        served=served if (served != UNKNOWN).any() else None,
        chosen_at_random=None if is_random.all() else is_random,
        selective=selective if selective.any() else None,
        repeated=repeated if repeated.any() else None,
        ids=tuple(ids) if any(i is not None for i in ids) else None,
    )
    return recording, fingerprints


def _cached_copies(database: sqlite3.Connection, keys: Ints, recording: Recording) -> Bools:
    """Version 1 kept no fingerprint, but a repeat got the answers of an earlier, fresh row."""
    query = f"SELECT item FROM outcomes WHERE {ANSWERED} GROUP BY item HAVING min(cached)"
    is_copy: Bools = np.isin(keys, read_columns(database, query, [np.int64])[0])
    if is_copy.any():
        rows = np.nan_to_num(recording.answers).reshape(len(keys), -1)
        _, firsts, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        is_copy &= ~is_copy[firsts][groups.ravel()]
    return is_copy


def _provider_arrays(rows: list[Any], classes: StoredClasses) -> dict[str, NDArray[Any]]:
    _, names, masks, families, prices = zip(*rows, strict=True) if rows else [()] * 5
    arrays: dict[str, NDArray[Any]] = {"providers": np.array(names, str)}
    covers = np.array([classes.covers(mask) for mask in masks])
    if not covers.all():
        arrays["covers"] = covers
    if any(families):
        arrays["families"] = np.array([family or "" for family in families])
    if any(price is not None for price in prices):
        arrays["prices"] = np.array(prices, float)
    return arrays
