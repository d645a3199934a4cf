"""One connection to a SQLite file, which threads take turns to use."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Ints
from aggregator.storage.sqlite import Format, in_columns, value_of

_ROWS_AT_ONCE = 20_000


class Database:
    """It connects when it is first used, and again after `close`.

    Each query is a transaction of its own, unless it is made inside `reading` or `writing`.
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
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Read cells and decode them. An error in the block means that the file is damaged."""
        with self._form.decoding(self.path), self._transaction("read") as connection:
            yield connection

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("write")

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first cell of the first row, or None if there is no row."""
        with self._transaction("read") as connection:
            return value_of(connection, query, *parameters)

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._transaction("read") as connection:
            return connection.execute(query, parameters).fetchall()

    def columns(self, query: str, dtypes: Sequence[Any], *parameters: object) -> list[NDArray[Any]]:
        parts: list[list[NDArray[Any]]] = [[np.zeros(0, dtype)] for dtype in dtypes]
        with self.reading() as connection:
            for columns in in_columns(connection.execute(query, parameters), _ROWS_AT_ONCE):
                for part, column, dtype in zip(parts, columns, dtypes, strict=True):
                    part.append(np.array(column, dtype))
        return [np.concatenate(part) for part in parts]

    def ids(self, query: str, *parameters: object) -> Ints:
        return self.columns(query, [np.int64], *parameters)[0]

    def write(self, statement: str, *parameters: object) -> None:
        self.write_each(statement, [parameters])

    def write_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.writing() as connection:
            connection.executemany(statement, rows)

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


def int_rows(*columns: Ints) -> Iterator[tuple[int, ...]]:
    """Turn arrays into rows of Python's own integers, since SQLite would store NumPy's as blobs."""
    return zip(*(map(int, column) for column in columns), strict=True)
