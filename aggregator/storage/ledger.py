"""A ledger's file: how its entries are written, and what is read from them."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from aggregator._errors import StateError
from aggregator._items import as_bytes
from aggregator._results import LOCAL_MODEL
from aggregator.storage.database import Database
from aggregator.storage.hashed_store import load_key
from aggregator.storage.sqlite import Format

NOT_SENT = "not_sent"
FORMAT = Format(
    "ledger",
    application_id=b"SmeL",
    statements=[
        """CREATE TABLE disclosures (
            ticket TEXT PRIMARY KEY,
            time REAL NOT NULL,  -- Unix time
            provider TEXT NOT NULL,
            host TEXT,  -- NULL for a local function
            item BLOB NOT NULL,  -- a keyed hash
            fields TEXT,  -- a JSON list; NULL if the item has no fields
            redacted TEXT NOT NULL,  -- a JSON list of kinds
            outcome TEXT  -- NULL if the process ended first
        )""",
        "CREATE INDEX disclosures_by_item ON disclosures (item)",
    ],
    # An entry must outlast even a power cut, since its item may already have left.
    synchronous="FULL",
)
_OUTCOME = "coalesce(outcome, 'unknown')"


class Entry(NamedTuple):
    ticket: str
    time: float
    provider: str
    host: str | None
    item: bytes | None
    fields: str | None
    redacted: str
    outcome: str | None = None


@dataclass(frozen=True)
class Disclosure:
    time: str
    provider: str
    host: str | None
    fields: list[str] | None
    redacted: list[str]
    outcome: str


@dataclass
class Exposure:
    """All that one provider was sent."""

    items: int
    sendings: int
    first: str
    last: str
    hosts: Counter[str] = field(default_factory=Counter)
    fields: Counter[str] = field(default_factory=Counter)
    redacted: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)


def write_entries(database: Database, entries: list[Entry]) -> None:
    """An entry replaces any that has the same ticket."""
    database.with_values("INSERT OR REPLACE INTO disclosures {}", entries)


def summarise(path: Path) -> dict[str, Exposure]:
    """Sum up what each provider was sent. This doesn't need the ledger's key."""
    sent = f"FROM disclosures WHERE {_OUTCOME} != '{NOT_SENT}' GROUP BY provider"
    with _reading(path) as database:
        totals = f"SELECT provider, count(DISTINCT item), count(*), min(time), max(time) {sent}"
        summary = {
            name: Exposure(items, sendings, _moment(first), _moment(last))
            for name, items, sendings, first, last in database.rows(totals)
        }
        columns = f"host, fields, redacted, {_OUTCOME}"
        details = database.rows(f"SELECT provider, count(*), {columns} {sent}, {columns}")
        for name, count, host, fields, redacted, outcome in details:
            exposure = summary[name]
            exposure.hosts.update({host: count} if host else {})
            exposure.fields.update(dict.fromkeys(json.loads(fields or "[]"), count))
            exposure.redacted.update(dict.fromkeys(json.loads(redacted), count))
            exposure.outcomes[outcome] += count
    return summary


def count_kept(path: Path) -> int:
    """Return how many items the local model answered, and no provider was ever sent."""
    sent = f"SELECT item FROM disclosures WHERE {_OUTCOME} != '{NOT_SENT}'"
    query = (
        f"SELECT count(DISTINCT item) FROM disclosures WHERE provider = ? AND item NOT IN ({sent})"
    )
    with _reading(path) as database:
        return int(database.value(query, LOCAL_MODEL))


def who_saw(path: Path, key_file: Path | None, data: Any) -> list[Disclosure]:
    item = as_bytes(data, exact=False)
    with _reading(path) as database:
        key = load_key(database, key_file, is_new=False)
        rows = database.rows(
            f"SELECT time, provider, host, fields, redacted, {_OUTCOME} FROM disclosures "
            f"WHERE item = ? AND {_OUTCOME} != '{NOT_SENT}' ORDER BY time",
            key.hash(item),
        )
        return [
            Disclosure(
                _moment(time), name, host, json.loads(fields or "null"), json.loads(kinds), outcome
            )
            for time, name, host, fields, kinds, outcome in rows
        ]


@contextmanager
def _reading(path: Path) -> Iterator[Database]:
    if not path.is_file():
        raise StateError(f"there is no ledger at {path}; it is made when an aggregator first runs")
    with closing(Database(FORMAT, path, "read")) as database, database.reading():
        yield database


def _moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="seconds")
