"""The one store of answers and true labels, for a live recording and a job's journal alike."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator._results import LOCAL_MODEL
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import Bools, Floats
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.classes import StoredTask
from aggregator.storage.database import Database
from aggregator.storage.hashed_store import KEY_CHECK
from aggregator.storage.items import StoredItems
from aggregator.storage.labels import StoredLabels
from aggregator.storage.properties import StoredProperties
from aggregator.storage.question import StoredQuestion
from aggregator.storage.schema import FORMAT
from aggregator.storage.sqlite import (
    CLOSED_BEFORE_FORK,
    VECTOR_TYPE,
    NotSQLiteError,
    insert_many,
    value_of,
)

_log = logging.getLogger("aggregator")
_GATHER_SECONDS, _RETRY_SECONDS = 0.05, 1.0
# Another process that shares the file may not yet have written a label's item.
_WAIT_FOR_ITEM_SECONDS = 1.0
_MOST_WAITING_BYTES, _BYTES_A_ROW = 8 << 20, 250

_DESCRIBE = """INSERT INTO providers (name, covers, family, price) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (name) DO UPDATE SET covers = ?2, family = ?3, price = ?4"""
_ADD_ITEMS = "INSERT OR IGNORE INTO items (ticket, given_id, fingerprint, selective) {}"
_CALL = "vote, vector, failure, status, seconds, cost, cached, sent, time"
_ADD_CALL = f"""INSERT INTO outcomes (item, provider, {_CALL}) VALUES (
    CASE typeof(?1) WHEN 'text' THEN (SELECT id FROM items WHERE ticket = ?1) ELSE ?1 END,
    (SELECT id FROM providers WHERE name = ?2), ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)"""
_ADD_CALLS = f"""WITH new (item, name, {_CALL}) AS ({{}})
    INSERT INTO outcomes (item, provider, {_CALL}) SELECT
        CASE typeof(item) WHEN 'text' THEN (SELECT id FROM items WHERE ticket = item) ELSE item END,
        providers.id, {_CALL}
    FROM new CROSS JOIN providers USING (name)"""


class CallRecord(NamedTuple):
    """What came of asking one provider. With no vector and no failure, it was not waited for."""

    vector: Floats | None = None
    failure: str | None = None
    """The failure's kind, never its message. With a vector, it is why a question has no answer."""
    status: int | None = None
    seconds: float | None = None
    cost: float | None = None
    cached: bool = False
    sent: bool = True
    """False only if the provider has certainly never had the item."""


@dataclass
class _Batch:
    items: list[tuple[Any, ...]] = field(default_factory=list)
    calls: list[tuple[Any, ...]] = field(default_factory=list)
    selective: list[tuple[bool, int]] = field(default_factory=list)
    labels: list[tuple[TrueLabel, str, float]] = field(default_factory=list)
    """Each label, with its question and the time at which to stop waiting for its item."""
    size: int = 0

    def extend(self, later: "_Batch") -> None:
        self.items += later.items
        self.calls += later.calls
        self.selective += later.selective
        self.labels += later.labels
        self.size += later.size


class AnswerStore:
    """Vectors and `covers` are in the order of the `task`, whatever the file's own order is.

    What is added waits in memory until `flush`. In the `background`, a thread flushes too. It lives
    only while there is work and is no daemon, so the interpreter waits for it at exit. Adding then
    waits only if the disk has fallen far behind. Use after `close` opens the file again.

    A store that `is_trial` works on a temporary copy, and leaves the file as it is. One that is
    given no `task` only reads, and has the questions and classes of the file.
    """

    def __init__(
        self, path: Path, task: Task | None, *, background: bool = True, is_trial: bool = False
    ) -> None:
        self.path = path if task is None else path.absolute()
        self.is_trial, self._background = is_trial, background
        self.has_changed_classes = self._was_opened = False
        self._database = Database(FORMAT, self.path, partial(self._connect, task))
        self._lock = threading.Lock()  # Guards the next three, and is never held over a write.
        self._waiting = _Batch()
        self._providers: dict[str, tuple[Any, ...]] = {}
        self._writer: threading.Thread | None = None
        # The database's lock guards the next three.
        self._written_providers: dict[str, tuple[Any, ...]] = {}
        self._problem: str | None = None
        self._n_lost = 0
        self._database.open()
        CLOSED_BEFORE_FORK.add(self)
        self._is_in_order = self._stored.to_stored.tolist() == list(range(len(self._stored.rows)))
        self.task = self._stored.task
        self.properties = StoredProperties(self._database)
        self.items = StoredItems(self._database)
        self.labels = StoredLabels(self._database, self._stored.classes)
        self.transaction = self._database.transaction

    @property
    def questions(self) -> dict[str, StoredQuestion]:
        classes = self._stored.classes
        return {name: StoredQuestion(self, name, each) for name, each in classes.items()}

    @property
    def is_journal(self) -> bool:
        return self.properties.get(KEY_CHECK) is not None

    @classmethod
    def reading(cls, path: Path) -> "closing[AnswerStore]":
        """Open one unchanging view of a file, for a `with` block. An old file is read in a copy.

        If the file is not SQLite at all, this raises `NotSQLiteError`.
        """
        return closing(cls(path, None, background=False))

    @classmethod
    def for_review(cls, path: Path) -> "AnswerStore":
        """Open a file with the classes that it has. Each write is on the disk when it returns."""
        with cls.reading(path) as found:
            task = found.task
        store = cls(path, task, background=False)
        store._database.open().execute("PRAGMA synchronous = FULL")
        return store

    def check_classes(self) -> None:
        with self.transaction() as database:
            now = StoredTask.read(database, self.path)
            if (now.rows, now.summary) != (self._stored.rows, self._stored.summary):
                raise StateError(
                    f"the classes of {self.path} have changed since it was opened; "
                    "run the command again"
                )

    def describe(self, name: str, covers: Bools, family: str | None, price: float | None) -> None:
        """Describe a provider before adding its calls. A later description replaces this one."""
        with self._lock:
            self._providers[name] = (name, self._as_stored(covers).tobytes(), family, price)

    def describe_local_model(self) -> None:
        self.describe(LOCAL_MODEL, np.ones(self.task.width, bool), None, None)

    def add_item(
        self,
        ticket: str,
        item_id: object,
        fingerprint: bytes | None,
        calls: Mapping[str, CallRecord],
        *,
        selective: bool = False,
    ) -> None:
        row = (ticket, _storable(item_id), fingerprint, selective)
        self._submit(
            _Batch(items=[row], size=_BYTES_A_ROW + len(str(row[1]))),
            ((ticket, name, call) for name, call in calls.items()),
        )

    def add_calls(self, calls: Iterable[tuple[int, str, CallRecord]]) -> None:
        """Add to items that the file holds. Each call comes with its item's id and provider."""
        self._submit(_Batch(), calls)

    def mark_selective(self, item: int, is_selective: bool) -> None:
        self._submit(_Batch(selective=[(is_selective, item)], size=_BYTES_A_ROW))

    def add_label(self, label: TrueLabel, question: str = UNNAMED) -> None:
        """It replaces any earlier label of its item. If the item is not here, it is not stored."""
        waits_until = time.monotonic() + _WAIT_FOR_ITEM_SECONDS
        self._submit(_Batch(labels=[(label, question, waits_until)], size=_BYTES_A_ROW))

    def flush(self) -> None:
        """Write everything now. Raise if that fails, or if items were lost since the last flush."""
        with self._database.lock:
            self._write_waiting()
            problem, n_lost, self._n_lost = self._problem, self._n_lost, 0
        loss = n_lost and f"{n_lost} items are missing from {self.path} after writes failed"
        if problem or loss:
            raise StateError(". ".join(filter(None, [problem, loss or None])))

    def close(self) -> None:
        """Flush, and let go of the file even if that fails."""
        with self._database.lock:
            try:
                self.flush()
                while self._waiting.labels:
                    time.sleep(_GATHER_SECONDS)
                    self.flush()
            finally:
                self._database.close()

    def _submit(
        self, batch: _Batch, calls: Iterable[tuple[int | str, str, CallRecord]] = ()
    ) -> None:
        now = time.time()
        for item, name, (answer, failure, status, seconds, cost, cached, sent) in calls:
            vote, vector = self._encode(answer)
            why = failure and str(failure)
            batch.calls.append(
                (item, name, vote, vector, why, status, seconds, cost, int(cached), int(sent), now)
            )
            batch.size += _BYTES_A_ROW + len(vector or b"")
        with self._lock:
            self._waiting.extend(batch)
            if not self._background:
                return
            if self._writer is None or not self._writer.is_alive():  # A fork takes no thread along.
                self._writer = threading.Thread(target=self._work, name="recorder", daemon=False)
                with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
                    self._writer.start()
            must_wait = not self._writer.is_alive() or self._waiting.size > _MOST_WAITING_BYTES
        if must_wait:
            self._write_waiting()

    def _encode(self, vector: Floats | None) -> tuple[int | None, bytes | None]:
        """Return a `vote` and a `vector`. Keep every bit: rounding would make and break ties."""
        if vector is None:
            return None, None
        if 1 in (values := vector.tolist()) and values.count(0) == len(values) - 1:
            return int(self._stored.to_stored[values.index(1)]), None
        stored = vector if self._is_in_order else self._as_stored(vector)
        return None, stored.astype(VECTOR_TYPE, copy=False).tobytes()

    def _as_stored(self, values: NDArray[Any]) -> NDArray[Any]:
        stored = np.zeros(len(self._stored.rows), values.dtype)
        stored[self._stored.to_stored] = values
        return stored

    def _work(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS if self._problem else _GATHER_SECONDS)
            self._write_waiting()
            with self._lock:
                # After a failure the next call tries again, so a full disk can't stop an exit.
                if self._problem or not self._waiting.size:
                    self._writer = None
                    return

    def _write_waiting(self) -> None:
        with self._database.lock:
            with self._lock:
                batch, self._waiting, providers = self._waiting, _Batch(), dict(self._providers)
            try:
                if batch.size or providers != self._written_providers:
                    batch = self._write(batch, providers)
                self._problem = None
            except StateError as error:
                if self._problem is None and self._background:
                    _log.error(
                        "%s. Answers will be lost from the recording if this continues", error
                    )
                self._problem = str(error)
                # Answers were paid for, so hold them for another try while they fit.
                if batch.size > _MOST_WAITING_BYTES:
                    self._n_lost, batch = self._n_lost + len(batch.items), _Batch()
            finally:
                with self._lock:
                    batch.extend(self._waiting)
                    self._waiting = batch

    def _write(self, batch: _Batch, providers: dict[str, tuple[Any, ...]]) -> _Batch:
        """Write the batch. Return the labels whose items are not in the file yet."""
        with self.transaction("write") as database:
            if providers != self._written_providers:
                database.executemany(_DESCRIBE, providers.values())
            insert_many(database, _ADD_ITEMS, batch.items)
            if self._background:
                insert_many(database, _ADD_CALLS, batch.calls)
            else:  # With no other thread to wait for, this takes half the time.
                database.executemany(_ADD_CALL, batch.calls)
            database.executemany("UPDATE items SET selective = ? WHERE id = ?", batch.selective)
            left = []
            for label, question, waits_until in batch.labels:
                if self.items.find(label.ticket) is not None:
                    self.labels.write_taught(label, question)
                elif time.monotonic() < waits_until:
                    left.append((label, question, waits_until))
        self._written_providers = providers
        return _Batch(labels=left, size=len(left))

    def _connect(self, task: Task | None) -> sqlite3.Connection:
        self._written_providers = {}
        if task is not None:
            opener = FORMAT.open_copy if self.is_trial else FORMAT.open
            return opener(self.path, partial(self._adopt, task))[0]
        with FORMAT.errors(self.path, "read"), ExitStack() as on_error:
            database = on_error.enter_context(closing(FORMAT.open_to_read(self.path)))
            self._stored = StoredTask.read(database, self.path)
            on_error.pop_all()
        return database

    def _adopt(self, task: Task, database: sqlite3.Connection, is_new: bool) -> None:
        """Check the file, and change its questions and classes to those of the task."""
        if is_new:
            StoredTask.of(task).write(database)
        before = StoredTask.read(database, self.path)
        stored = before.changed_to(task, database, self.path)
        if self._was_opened and stored != self._stored:
            raise StateError(f"{self.path} was replaced by another recording; start again")
        if not self._was_opened and value_of(database, "PRAGMA quick_check(1)") != "ok":
            raise FORMAT.damaged(self.path)
        has_changed = (stored.rows, stored.ids) != (before.rows, before.ids)
        if has_changed or stored.summary != before.summary:
            stored.write(database)
            self.has_changed_classes |= has_changed
        self._stored, self._was_opened = stored, True


def _storable(value: object) -> str | int | None:
    """An id that SQLite refuses would take its whole batch with it, so such ids become text."""
    if value is None:
        return None
    if isinstance(value, int | np.integer) and abs(int(value)) < 1 << 63:
        return int(value)
    return str(value).encode(errors="backslashreplace").decode()


def is_store(path: Path) -> bool:
    """Say whether the file is a SQLite recording or journal. Refuse any other SQLite file."""
    with suppress(NotSQLiteError), closing(FORMAT.open_to_read(path, as_stored=True)) as database:
        FORMAT.check(database, path)
        return True
    return False
