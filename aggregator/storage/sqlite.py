"""How recordings, ledgers and caches are created, checked, upgraded and read.

Only SQLite may open an existing file. On POSIX, closing any other descriptor of the file drops the
locks of a writer in the same process, and another process could then delete its log.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakSet

from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from aggregator._errors import StateError
from aggregator.storage.atomic import LEFT_ALONE

Prepare = Callable[[sqlite3.Connection, bool], None]
VECTOR_TYPE = "<f8"
_LOCK_SECONDS, _SMALLEST_PAGE = 10, 512


CLOSED_BEFORE_FORK: WeakSet[Any] = WeakSet()
"""Stores that reopen when used. A child would inherit their connections without their locks."""


def _close_stores() -> None:
    for store in list(CLOSED_BEFORE_FORK):
        with suppress(StateError):  # Already logged. Unwritten rows wait for the next flush.
            store.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_stores)


class NotSQLiteError(StateError):
    """The file is of some other format."""


@dataclass(frozen=True)
class Format:
    name: str
    application_id: bytes
    statements: Sequence[str]
    """The statements that create the latest version, apart from the shared `properties` table."""
    upgrades: Sequence[Sequence[str]] = ()
    """The statements that lead from version 1 to 2, and so on."""
    synchronous: str = "NORMAL"

    def check(self, database: sqlite3.Connection, path: Path) -> int:
        """Return the file's version, if it is one that we can read."""
        if not self._is_ours(database):
            raise StateError(f"{path} is not a {self.name}. {LEFT_ALONE}")
        version: int = value_of(database, "PRAGMA user_version")
        if version < 1:
            raise self.damaged(path)
        if version > (latest := len(self.upgrades) + 1):
            raise StateError(
                f"{path} has format version {version}, and this release reads up to {latest}; "
                "upgrade smee-aggregator"
            )
        return version

    def open(self, path: Path, prepare: Prepare) -> sqlite3.Connection:
        """Create or upgrade the file in one transaction, so that a kill leaves it as it was.

        `prepare` is told whether the file is new. If it raises, nothing has changed.
        """
        if not path.parent.is_dir():
            raise StateError(f"the folder for the {self.name} {path} doesn't exist; create it")
        with self.errors(path, "write"), ExitStack() as on_error:
            with suppress(FileExistsError):
                path.resolve().touch(0o600, exist_ok=False)
            if not path.is_file():
                raise StateError(f"the {self.name} {path} must be a file; choose another path")
            database = on_error.enter_context(closing(_connect(path, "mode=rw")))
            with database:
                database.execute("BEGIN IMMEDIATE")
                if is_new := path.stat().st_size == 0:
                    path.chmod(0o600)  # SQLite gives its -wal and -shm files the same permissions.
                self._make_latest(database, path, is_new)
                prepare(database, is_new)
            _use_write_ahead_log(database)
            database.execute(f"PRAGMA synchronous = {self.synchronous}")
            on_error.pop_all()
        return database

    def open_copy(self, path: Path, prepare: Prepare) -> sqlite3.Connection:
        """Like `open`, but on a temporary copy that goes with its connection or its process."""
        with self.errors(path, "read"), ExitStack() as on_error:
            copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            on_error.enter_context(closing(copy))
            if not (is_new := not path.exists() or not path.stat().st_size):
                with closing(connect_to_read(path)) as original:
                    original.backup(copy)
            with copy:
                copy.execute("BEGIN")
                self._make_latest(copy, path, is_new)
                prepare(copy, is_new)
            on_error.pop_all()
        return copy

    def open_to_read(self, path: Path, *, as_stored: bool = False) -> sqlite3.Connection:
        """Return one unchanging view of the file, even while it is written.

        An old file is copied and upgraded, unless it is wanted `as_stored`, which is much quicker.
        """
        with self.errors(path, "read"), ExitStack() as stack:
            database = stack.enter_context(closing(connect_to_read(path)))
            database.execute("BEGIN")
            is_old = self._is_ours(database) and self.check(database, path) <= len(self.upgrades)
            if is_old and not as_stored:
                copy = self.open_copy(path, lambda *_: None)
                copy.execute("PRAGMA query_only = ON")
                return copy
            stack.pop_all()
        return database

    @contextmanager
    def errors(self, path: Path, verb: str) -> Iterator[None]:
        """Turn what SQLite or the system raises into a `StateError`."""
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot {verb} the {self.name} {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise self.damaged(path) from None
        except (sqlite3.Error, UnicodeEncodeError) as error:
            if _code_of(error) == sqlite3.SQLITE_NOTADB:
                raise NotSQLiteError(f"{path} is not a SQLite {self.name}. {LEFT_ALONE}") from None
            if _code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise self.damaged(path) from None
            raise StateError(f"cannot {verb} the {self.name} {path}: {error}") from None

    @contextmanager
    def decoding(self, path: Path) -> Iterator[None]:
        """Blame the file for any error in the block, since a damaged cell may hold any type.

        So the block must only work on cells. It must never look up or check a caller's values.
        """
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise self.damaged(path) from None

    def damaged(self, path: Path) -> StateError:
        return StateError(f"{path} is damaged, or is not a {self.name}. {LEFT_ALONE}")

    def _is_ours(self, database: sqlite3.Connection) -> bool:
        stored: int = value_of(database, "PRAGMA application_id")
        return stored == int.from_bytes(self.application_id)

    def _make_latest(self, database: sqlite3.Connection, path: Path, is_new: bool) -> None:
        for statement in self._creation() if is_new else self._upgrade(database, path):
            database.execute(statement)

    def _creation(self) -> Iterator[str]:
        yield f"PRAGMA application_id = {int.from_bytes(self.application_id)}"
        yield f"PRAGMA user_version = {len(self.upgrades) + 1}"
        yield "CREATE TABLE properties (key TEXT PRIMARY KEY, value)"
        yield from self.statements

    def _upgrade(self, database: sqlite3.Connection, path: Path) -> Iterator[str]:
        for version in range(self.check(database, path), len(self.upgrades) + 1):
            yield from self.upgrades[version - 1]
            yield f"PRAGMA user_version = {version + 1}"


def value_of(database: sqlite3.Connection, query: str, *parameters: object) -> Any:
    """Return the first cell of the first row, or None if there is no row."""
    row = database.execute(query, parameters).fetchone()
    return row and row[0]


def get_property(database: sqlite3.Connection, key: str) -> Any:
    return value_of(database, "SELECT value FROM properties WHERE key = ?", key)


def set_property(database: sqlite3.Connection, key: str, value: object) -> None:
    database.execute("INSERT OR REPLACE INTO properties VALUES (?, ?)", [key, value])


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
        database.execute(statement.format(values), [*chain.from_iterable(some)])


def connect_to_read(path: Path) -> sqlite3.Connection:
    """See every committed row, while changing nothing and leaving no file behind."""
    real = path.resolve()
    # A reader makes a -wal file too, and needs write access to remove it. `immutable` makes none.
    may_write = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    mode = "mode=rw" if may_write else "mode=ro&immutable=1"
    database = _connect(real, "mode=ro" if Path(f"{real}-wal").exists() else mode)
    database.execute("PRAGMA query_only = ON")
    return database


def is_database(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < _SMALLEST_PAGE:
        return False
    try:
        with closing(connect_to_read(path)) as database:
            database.execute("SELECT 1 FROM sqlite_master")
    except OSError:
        return False
    except sqlite3.Error as error:
        return _code_of(error) not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)
    return True


def _code_of(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


# SQLite doesn't wait for the lock that this change needs.
@retry(
    retry=retry_if_exception(lambda error: _code_of(error) == sqlite3.SQLITE_BUSY),
    stop=stop_after_delay(_LOCK_SECONDS),
    wait=wait_random(0, 0.05),
    reraise=True,
)
def _use_write_ahead_log(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA journal_mode = WAL")


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    try:
        return sqlite3.connect(
            f"{path.resolve().as_uri()}?{mode}",
            uri=True,
            timeout=_LOCK_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=0,  # A batch's statement is large, and seldom the same twice.
        )
    except sqlite3.Error as error:  # Nothing has been read yet, so the trouble is with the path.
        raise OSError(None, str(error)) from None


def in_columns(cursor: sqlite3.Cursor, n_rows: int) -> Iterator[list[tuple[Any, ...]]]:
    while rows := cursor.fetchmany(n_rows):
        yield list(zip(*rows, strict=True))
