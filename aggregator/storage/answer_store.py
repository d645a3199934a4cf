"""The one store of answers and true labels, for a live recording and a job's journal alike."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import Bools, Floats
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.atomic import replacing
from aggregator.storage.classes import StoredTask
from aggregator.storage.database import Database
from aggregator.storage.hashed_store import KEY_CHECK, Key, load_key
from aggregator.storage.items import StoredItems
from aggregator.storage.labels import StoredLabels
from aggregator.storage.local_answers import StoredLocalAnswers
from aggregator.storage.outcomes import StoredOutcomes
from aggregator.storage.predictions import StoredPredictions
from aggregator.storage.properties import StoredProperties
from aggregator.storage.providers import StoredProviders
from aggregator.storage.question import StoredQuestion
from aggregator.storage.schema import FORMAT
from aggregator.storage.sqlite import CLOSED_BEFORE_FORK, NotSQLiteError, insert_many, value_of
from aggregator.storage.write_queue import WaitingRows, WriteQueue

# Another process that shares the file may not yet have written a label's item.
_WAIT_FOR_ITEM_SECONDS = 1.0
_BYTES_A_ROW = 250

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
_ADD_LOCAL_ANSWERS = """WITH new (ticket, vote, vector, time) AS ({})
    INSERT OR REPLACE INTO local_answers (item, vote, vector, unsure, time)
    SELECT id, vote, vector, false, time FROM new CROSS JOIN items USING (ticket)"""
_STREAM_TASK = "stream task"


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


class AnswerStore:
    """A recording or a journal. Each of its tables is reached through a part, such as `labels`.

    Vectors and `covers` are in the order of the `task`, whatever the file's own order is. The parts
    write at once. What `describe`, `mark_selective` and the `add_` methods are given waits until
    `flush`, or for a thread in the `background`. Use after `close` opens the file again.

    A store that `is_trial` works on a temporary copy, and leaves the file as it is. One that is
    given no `task` only reads, and has the questions and classes of the file.
    """

    _stored: StoredTask

    def __init__(
        self, path: Path, task: Task | None, *, background: bool = True, is_trial: bool = False
    ) -> None:
        self.path = path if task is None else path.absolute()
        self.is_trial, self._background = is_trial, background
        self.has_changed_classes = self._was_opened = False
        self._descriptions: dict[str, tuple[Any, ...]] = {}
        self._written_descriptions: dict[str, tuple[Any, ...]] = {}
        self._database = database = Database(FORMAT, self.path, partial(self._connect, task))
        self._queue = WriteQueue(database, self._write, background=background)
        database.open()
        CLOSED_BEFORE_FORK.add(self)
        self.task = self._stored.task
        self.properties = StoredProperties(database)
        self.items = StoredItems(database)
        self.providers = StoredProviders(database)
        self.outcomes = StoredOutcomes(database, self.providers)
        self.local_answers = StoredLocalAnswers(database, self._stored)
        self.predictions = StoredPredictions(database)
        self.labels = StoredLabels(database, self._stored.classes)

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

    @property
    def questions(self) -> dict[str, StoredQuestion]:
        classes = self._stored.classes
        return {name: StoredQuestion(self, name, each) for name, each in classes.items()}

    @property
    def is_journal(self) -> bool:
        return self.properties.get(KEY_CHECK) is not None

    def stream_task(self) -> Task | None:
        """Return the task, with its settings, of the latest stream that recorded here."""
        task: Task | None = self.properties.get(_STREAM_TASK, Task.model_validate_json)
        return task

    def set_stream_task(self, task: Task) -> None:
        self.properties.set(_STREAM_TASK, task.model_dump_json())

    def journal_key(self, key_file: Path | None) -> Key:
        """Return the key of the journal's fingerprints. An empty store becomes a journal."""
        with self._database.writing() as connection:
            is_new = not self.is_journal
            if is_new and self.items.first_ticket() is not None:
                raise StateError(f"{self.path} is a recording, but no job's journal; name another")
            if is_new and self.is_trial:
                return Key()
            return load_key(connection, self.path, key_file, is_new)

    def check_classes(self) -> None:
        with self._database.reading() as connection:
            now = StoredTask.read(connection, self.path)
        if (now.rows, now.summary) != (self._stored.rows, self._stored.summary):
            raise StateError(
                f"the classes of {self.path} have changed since it was opened; "
                "run the command again"
            )

    def find_new_questions(self, task: Task) -> list[str]:
        """Return the task's questions that the file has never had. Refuse a task that can't fit."""
        changed = self._stored.changed_to(task, 0, self.path)
        return [name for name in task.by_name if changed.ids[name] not in self._stored.ids.values()]

    def drop_classes(self, positions: Iterable[int]) -> None:
        """Take classes out of their question, with their labels. Open the file again afterwards."""
        with self._database.writing():
            for position in positions:
                self._database.write("DELETE FROM truths WHERE class = ?", position)
                # Positions are stored all over, so the class moves to a question that nobody asks.
                move = "UPDATE classes SET question = -1 - position WHERE position = ?"
                self._database.write(move, position)

    def copy_to(self, path: Path) -> None:
        with self._database.lock, FORMAT.errors(path, "write"), replacing(path) as file:
            # The draft is locked already, and on some systems that would shut SQLite out.
            address = f"{Path(file.name).as_uri()}?nolock=1"
            with closing(sqlite3.connect(address, uri=True)) as draft:
                self._database.open().backup(draft)

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """Keep all that the parts write in the block, or none of it."""
        with self._database.writing():
            yield

    def describe(self, name: str, covers: Bools, family: str | None, price: float | None) -> None:
        """Describe a provider before adding its calls. A later description replaces this one."""
        self._descriptions[name] = (name, self._stored.by_position(covers).tobytes(), family, price)

    def add_item(
        self,
        ticket: str,
        item_id: object,
        fingerprint: bytes | None,
        calls: Mapping[str, CallRecord],
        *,
        selective: bool = False,
        local: Floats | None = None,
    ) -> None:
        """Add an item of a stream, with the `local` model's answer if that gave one."""
        rows = self._rows_of((ticket, name, call) for name, call in calls.items())
        given_id = _storable(item_id)
        rows.items.append((ticket, given_id, fingerprint, selective))
        rows.size += _BYTES_A_ROW + len(str(given_id))
        if local is not None:
            rows.local_answers.append((ticket, *self._stored.encode(local), time.time()))
            rows.size += _BYTES_A_ROW + local.nbytes
        self._queue.add(rows)

    def add_calls(self, calls: Iterable[tuple[int, str, CallRecord]]) -> None:
        """Add to items that the file holds. Each call comes with its item's id and provider."""
        self._queue.add(self._rows_of(calls))

    def mark_selective(self, item: int, is_selective: bool) -> None:
        self._queue.add(WaitingRows(selective=[(is_selective, item)], size=_BYTES_A_ROW))

    def add_label(self, label: TrueLabel, question: str = UNNAMED) -> None:
        """It replaces any earlier label of its item. If the item is not here, it is not stored."""
        waits_until = time.monotonic() + _WAIT_FOR_ITEM_SECONDS
        self._queue.add(WaitingRows(labels=[(label, question, waits_until)], size=_BYTES_A_ROW))

    def flush(self) -> None:
        """Write everything now. Raise if that fails, or if items were lost since the last flush."""
        self._queue.flush()

    def close(self) -> None:
        """Flush, and let go of the file even if that fails."""
        with self._database.lock, closing(self._database):
            self._queue.drain()

    def _rows_of(self, calls: Iterable[tuple[int | str, str, CallRecord]]) -> WaitingRows:
        rows, now = WaitingRows(), time.time()
        for item, name, (answer, failure, status, seconds, cost, cached, sent) in calls:
            vote, vector = self._stored.encode(answer)
            why = failure and str(failure)
            rows.calls.append(
                (item, name, vote, vector, why, status, seconds, cost, int(cached), int(sent), now)
            )
            rows.size += _BYTES_A_ROW + len(vector or b"")
        return rows

    def _write(self, rows: WaitingRows) -> WaitingRows:
        """Write the rows. Return the labels whose items are not in the file yet."""
        descriptions, left = self._descriptions.copy(), []
        if not rows.size and descriptions == self._written_descriptions:
            return rows
        with self._database.writing() as connection:
            if descriptions != self._written_descriptions:
                connection.executemany(_DESCRIBE, descriptions.values())
            insert_many(connection, _ADD_ITEMS, rows.items)
            insert_many(connection, _ADD_LOCAL_ANSWERS, rows.local_answers)
            if self._background:
                insert_many(connection, _ADD_CALLS, rows.calls)
            else:  # With no other thread to wait for, this takes half the time.
                connection.executemany(_ADD_CALL, rows.calls)
            connection.executemany("UPDATE items SET selective = ? WHERE id = ?", rows.selective)
            for label, question, waits_until in rows.labels:
                if self.items.find(label.ticket) is not None:
                    self.labels.write_taught(label, question)
                elif time.monotonic() < waits_until:
                    left.append((label, question, waits_until))
        self._written_descriptions = descriptions
        return WaitingRows(labels=left, size=len(left))

    def _connect(self, task: Task | None) -> sqlite3.Connection:
        self._written_descriptions = {}
        if task is not None:
            opener = FORMAT.open_copy if self.is_trial else FORMAT.open
            return opener(self.path, partial(self._adopt, task))
        with FORMAT.errors(self.path, "read"), ExitStack() as on_error:
            connection = on_error.enter_context(closing(FORMAT.open_to_read(self.path)))
            self._stored = StoredTask.read(connection, self.path)
            on_error.pop_all()
        return connection

    def _adopt(self, task: Task, connection: sqlite3.Connection, is_new: bool) -> None:
        """Check the file, and change its questions and classes to those of the task."""
        if is_new:
            StoredTask.of(task).write(connection)
        before = StoredTask.read(connection, self.path)
        last = value_of(connection, "SELECT coalesce(max(id), 0) FROM outcomes")
        stored = before.changed_to(task, last, self.path)
        if self._was_opened and stored != self._stored:
            raise StateError(f"{self.path} was replaced by another recording; start again")
        if not self._was_opened and value_of(connection, "PRAGMA quick_check(1)") != "ok":
            raise FORMAT.damaged(self.path)
        has_changed = (stored.rows, stored.ids) != (before.rows, before.ids)
        if has_changed or stored.summary != before.summary:
            stored.write(connection)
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
