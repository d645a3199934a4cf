"""One connection to a SQLite file, which threads take turns to use."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from aggregator.storage.sqlite import Format, read_columns, value_of


class Database:
    """It connects when it is first used, and again after `close`.

    Each query is a transaction of its own, unless it is made inside `transaction`.
    """

    def __init__(self, form: Format, path: Path, connect: Callable[[], sqlite3.Connection]) -> None:
        self.path, self._form, self._connect = path, form, connect
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def open(self) -> sqlite3.Connection:
        with self.lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    @contextmanager
    def transaction(self, verb: str = "read") -> Iterator[sqlite3.Connection]:
        """Begin a transaction, or join the one that is under way."""
        with self.lock, self._form.errors(self.path, verb):
            connection = self.open()
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN" if verb == "read" else "BEGIN IMMEDIATE")
                yield connection

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first cell of the first row, or None if there is no row."""
        with self.transaction() as connection:
            return value_of(connection, query, *parameters)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self.transaction() as connection:
            return connection.execute(query, parameters).fetchall()

    def columns(self, query: str, dtypes: Sequence[Any], *parameters: object) -> list[NDArray[Any]]:
        with self.transaction() as connection:
            return read_columns(connection, query, dtypes, *parameters)

    def write(self, statement: str, *parameters: object) -> None:
        self.write_each(statement, [parameters])

    def write_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.transaction("write") as connection:
            connection.executemany(statement, rows)
