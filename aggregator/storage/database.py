"""One connection to a SQLite file, which threads take turns to use."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator.ensemble.answers import Ints
from aggregator.storage.sqlite import Format, connect, connect_to_read, use_write_ahead_log

Access = Literal["write", "trial", "read", "peek"]
_ROWS_IN_A_STATEMENT, _ROWS_AT_ONCE = 32, 2048


class Database:
    """It connects when it is first used, and again after `close`.

    Each query is a transaction of its own, unless it is made inside `reading` or `writing`.

    Args:
        access: To "write" is to create or upgrade the file. A "trial" does so in a temporary copy.
            To "read" is to have one unchanging view, even while the file is written, and an old
            file is upgraded in a copy. A "peek" reads an old file as it is, which is much quicker.
        prepare: Called on connecting, and told whether the file is new. If it raises, or the
            process is killed, the file is as it was.
    """

    def __init__(
        self,
        form: Format,
        path: Path,
        access: Access,
        prepare: Callable[[bool], None] = lambda _: None,
    ) -> None:
        self.path, self._form, self._access, self._prepare = path, form, access, prepare
        self.lock = threading.RLock()
        self.properties = Properties(self)
        self._connection: sqlite3.Connection | None = None

    def open(self) -> sqlite3.Connection:
        with self.lock:
            return self._connection or self._connect()

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Read cells and decode them. Since a damaged cell may hold any type, any error in the
        block is blamed on the file. So the block must never look up or check a caller's values.
        """
        try:
            with self._transaction("read") as connection:
                yield connection
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise self._form.damaged(self.path) from None

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("write")

    @contextmanager
    def durably(self) -> Iterator[None]:
        """Write in a way that outlasts a power cut. An outer block decides for an inner one."""
        with self.lock:
            connection = self.open()
            if connection.in_transaction:
                yield
                return
            connection.execute("PRAGMA synchronous = FULL")
            try:
                with self.writing():
                    yield
            finally:
                connection.execute(f"PRAGMA synchronous = {self._form.synchronous}")

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first cell of the first row, or None if there is no row."""
        with self._transaction("read") as connection:
            row = connection.execute(query, parameters).fetchone()
        return row and row[0]

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._transaction("read") as connection:
            return connection.execute(query, parameters).fetchall()

    def columns(self, query: str, dtypes: Sequence[Any], *parameters: object) -> list[NDArray[Any]]:
        fields = [(str(n), dtype) for n, dtype in enumerate(dtypes)]
        with self.reading() as connection:
            rows = np.fromiter(connection.execute(query, parameters), fields)
        return [np.ascontiguousarray(rows[name]) for name, _ in fields]

    def ids(self, query: str, *parameters: object) -> Ints:
        return self.columns(query, [np.int64], *parameters)[0]

    def write(self, statement: str, *parameters: object) -> None:
        self.write_each(statement, [parameters])

    def write_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.writing() as connection:
            connection.executemany(statement, rows)

    def insert(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Like `write_each`, for a statement that ends with its `VALUES`.

        Beginning a statement takes SQLite longer than adding a row, so each adds several.
        """
        size, rows = _ROWS_IN_A_STATEMENT, iter(rows)
        several = statement + f",{statement.partition('VALUES')[2]}" * (size - 1)
        with self.writing() as connection:
            while some := list(islice(rows, _ROWS_AT_ONCE)):
                if end := len(some) // size * size:
                    groups = (some[start : start + size] for start in range(0, end, size))
                    connection.executemany(several, ([*chain(*group)] for group in groups))
                if some[end:]:
                    connection.executemany(statement, some[end:])

    def with_values(self, statement: str, rows: Sequence[Sequence[object]]) -> list[Any]:
        """Run the statement with the rows as `VALUES` in place of `{}`. Return what it selects.

        Call it while `writing`. It is for a thread, where `write_each` would wait for the GIL after
        each row, 5 ms when that is busy.
        """
        if not rows:
            return []
        connection, found = self.open(), list[Any]()
        marks = f"({','.join('?' * len(rows[0]))})"
        step = min(connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 32_000) // len(
            rows[0]
        )
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            values = "VALUES " + ",".join([marks] * len(some))
            found += connection.execute(statement.format(values), [*chain.from_iterable(some)])
        return found

    @contextmanager
    def _transaction(self, verb: str) -> Iterator[sqlite3.Connection]:
        with self.lock, self._form.errors(self.path, verb):
            connection = self.open()
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN" if verb == "read" else "BEGIN IMMEDIATE")
                yield connection

    def _connect(self) -> sqlite3.Connection:
        try:
            with self._form.errors(self.path, "write" if self._access == "write" else "read"):
                if self._access == "write":
                    return self._connect_to_write()
                return self._copy() if self._access == "trial" else self._connect_to_read()
        except BaseException:
            self.close()
            raise

    def _connect_to_write(self) -> sqlite3.Connection:
        path, name = self.path, self._form.name
        if not path.parent.is_dir():
            raise StateError(f"the folder for the {name} {path} doesn't exist; create it")
        with suppress(FileExistsError):
            path.resolve().touch(0o600, exist_ok=False)
        if not path.is_file():
            raise StateError(f"the {name} {path} must be a file; choose another path")
        self._connection = connect(path, "mode=rw")
        with self.writing():
            if is_new := path.stat().st_size == 0:
                with suppress(OSError):  # FAT and exFAT have no permissions.
                    path.chmod(0o600)  # SQLite gives its -wal and -shm files the same ones.
            self._make_latest(is_new)
        use_write_ahead_log(self._connection)
        self._connection.execute(f"PRAGMA synchronous = {self._form.synchronous}")
        return self._connection

    def _copy(self) -> sqlite3.Connection:
        """The copy goes with its connection or its process."""
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        is_new = not self.path.exists() or not self.path.stat().st_size
        if not is_new:
            with closing(connect_to_read(self.path)) as original:
                original.backup(self._connection)
        self._make_latest(is_new)
        return self._connection

    def _connect_to_read(self) -> sqlite3.Connection:
        self._connection = connect_to_read(self.path)
        self._connection.execute("BEGIN")
        if self._version() < self._form.version and self._access == "read":
            self.close()
            self._copy().execute("PRAGMA query_only = ON")
        else:
            self._prepare(False)
        return self._connection

    def _make_latest(self, is_new: bool) -> None:
        with self.writing() as connection:
            for statement in self._form.statements_from(0 if is_new else self._version()):
                connection.execute(statement)
            self._prepare(is_new)

    def _version(self) -> int:
        version: int = self.value("PRAGMA user_version")
        self._form.check(self.value("PRAGMA application_id"), version, self.path)
        return version


@dataclass(frozen=True)
class Properties:
    """Facts about the whole file, by key."""

    _database: Database

    def get(self, key: str, decode: Callable[[Any], Any] | None = None) -> Any:
        """Return None if there is no such key. If `decode` fails, the file counts as damaged."""
        with self._database.reading():
            value = self._database.value("SELECT value FROM properties WHERE key = ?", key)
            return value if value is None or decode is None else decode(value)

    def set(self, key: str, value: object) -> None:
        self._database.write("INSERT OR REPLACE INTO properties VALUES (?, ?)", key, value)


def in_columns(cursor: sqlite3.Cursor, n_rows: int) -> Iterator[list[tuple[Any, ...]]]:
    while rows := cursor.fetchmany(n_rows):
        yield list(zip(*rows, strict=True))


def int_rows(*columns: Ints) -> Iterator[tuple[int, ...]]:
    """Turn arrays into rows of Python's own integers, since SQLite would store NumPy's as blobs."""
    return zip(*(np.ascontiguousarray(column, np.int64).data for column in columns), strict=True)
