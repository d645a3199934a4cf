"""What recordings, ledgers and caches share in their use of SQLite."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

VECTOR_TYPE = "<f8"
_LOCK_SECONDS = 10


@contextmanager
def snapshot_of(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield one unchanging view of the file, even while it is written."""
    with closing(connect(path, _gentlest_mode(path.resolve()))) as database:
        database.execute("PRAGMA query_only = ON")
        database.execute("BEGIN")
        yield database


def insert_many(
    database: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]
) -> None:
    """Many rows to a statement: `executemany` waits for the GIL after each, 5 ms when it's busy."""
    if not rows:
        return
    marks = f"({','.join('?' * len(rows[0]))})"
    step = min(database.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 32_000) // len(rows[0])
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        values = "VALUES " + ",".join([marks] * len(some))
        database.execute(statement.format(values), [cell for row in some for cell in row])


def error_code(error: BaseException) -> int | None:
    extended: int | None = getattr(error, "sqlite_errorcode", None)
    return None if extended is None else extended & 0xFF


# SQLite doesn't wait for the lock that this change needs.
@retry(
    retry=retry_if_exception(lambda error: error_code(error) == sqlite3.SQLITE_BUSY),
    stop=stop_after_delay(_LOCK_SECONDS),
    wait=wait_random(0, 0.05),
    reraise=True,
)
def use_write_ahead_log(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")


def _gentlest_mode(path: Path) -> str:
    """How to see every committed row, while changing nothing and leaving no file behind."""
    if Path(f"{path}-wal").exists():
        return "mode=ro"
    # Readers make a -wal too. Only one that may write removes it, and an immutable one needs none.
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        return "mode=rw"
    return "mode=ro&immutable=1"


def connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.resolve().as_uri()}?{mode}",
        uri=True,
        timeout=_LOCK_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=0,  # A batch's statement is large, and seldom the same twice.
    )
