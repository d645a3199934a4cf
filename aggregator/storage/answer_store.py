"""The one store of answers and true labels, for a live recording and a job's journal alike."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aggregator._errors import StateError
from aggregator.config.setup import Setup
from aggregator.config.task import Task
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.storage.atomic import replacing
from aggregator.storage.classes import StoredTask
from aggregator.storage.database import Access, Database
from aggregator.storage.hashed_store import KEY_CHECK, Key, load_key
from aggregator.storage.holds import StoredHolds
from aggregator.storage.items import StoredItems
from aggregator.storage.labels import StoredLabels
from aggregator.storage.local_answers import StoredLocalAnswers
from aggregator.storage.outcomes import StoredOutcomes
from aggregator.storage.predictions import StoredPredictions
from aggregator.storage.providers import StoredProviders
from aggregator.storage.question import StoredQuestion
from aggregator.storage.records import StoredRecords
from aggregator.storage.reviews import StoredReviews
from aggregator.storage.schema import FORMAT
from aggregator.storage.sqlite import CLOSED_BEFORE_FORK, NotSQLiteError

CALL_COLUMNS = (
    "vote, vector, failure, status, seconds, cost, cached, sent, batched, setup, reported, time"
)
DESCRIBE = """INSERT INTO providers (name, covers, family, price) {} ON CONFLICT (name)
    DO UPDATE SET covers = excluded.covers, family = excluded.family, price = excluded.price"""
_ADD_CALL = f"""INSERT INTO outcomes (item, provider, {CALL_COLUMNS})
    VALUES (?, (SELECT id FROM providers WHERE name = ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_ADD_SCORES = "INSERT INTO outcomes (item, provider, vector, time) VALUES (?, ?, ?, ?)"
# Binding a row for each vote is slow, so one number packs its item, its provider and its class.
# ?2 is the number of providers, and ?3 that of classes.
_ADD_VOTES = """INSERT INTO outcomes (item, provider, vote, time)
    SELECT value / ?3 / ?2, value / ?3 % ?2, value % ?3, ?4 FROM json_each(?1)"""
_STREAM_TASK = "stream task"
_NULL = math.nan  # SQLite stores it as NULL, and `sqlite3` binds it far quicker than None.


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
    setup: Setup | None = None
    version: str | None = None
    """The version of the model, as the vendor reported it."""
    batched: bool = False


class AnswerStore:
    """A recording or a journal. Each of its tables is reached through a part, such as `labels`.

    Vectors and `covers` are in the order of the `task`, whatever the file's own order is. Use after
    `close` opens the file again.

    A store that `is_trial` works on a temporary copy, and leaves the file as it is. One that is
    given no `task` only reads, and has the questions and classes of the file. One that
    `is_checked` was just opened by another connection, which has searched it for damage.
    """

    _stored: StoredTask

    def __init__(
        self, path: Path, task: Task | None, *, is_trial: bool = False, is_checked: bool = False
    ) -> None:
        self.path, self.is_trial = path if task is None else path.absolute(), is_trial
        self.has_changed_classes = self._was_opened = False
        self._is_checked = is_checked
        access: Access = "read" if task is None else "trial" if is_trial else "write"
        self.database = database = Database(FORMAT, self.path, access, partial(self._adopt, task))
        database.open()
        CLOSED_BEFORE_FORK.add(self)
        self.task, self.properties = self._stored.task, database.properties
        self.items = StoredItems(database)
        self.providers = StoredProviders(database)
        self.records = StoredRecords(database)
        self.outcomes = StoredOutcomes(database)
        self.local_answers = StoredLocalAnswers(database, self._stored)
        self.predictions = StoredPredictions(database)
        self.labels = StoredLabels(database, self._stored.classes)
        self.reviews = StoredReviews(database, self._stored.classes)
        self.holds = StoredHolds(database)

    @classmethod
    def reading(cls, path: Path) -> "closing[AnswerStore]":
        """Open one unchanging view of a file, for a `with` block. An old file is read in a copy.

        If the file is not SQLite at all, this raises `NotSQLiteError`.
        """
        return closing(AnswerStore(path, None))

    @classmethod
    def for_review(cls, path: Path, *, is_checked: bool = False) -> "AnswerStore":
        """Open a file with the classes that it has. Each write is on the disk when it returns."""
        with cls.reading(path) as found:
            task = found.task
        # Only now, since a reader may hold up a writer.
        store = AnswerStore(path, task, is_checked=is_checked)
        store.database.open().execute("PRAGMA synchronous = FULL")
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
        with self.database.writing():
            is_new = not self.is_journal
            if is_new and self.items.first_ticket() is not None:
                raise StateError(f"{self.path} is a recording, but no job's journal; name another")
            if is_new and self.is_trial:
                return Key()
            return load_key(self.database, key_file, is_new)

    def check_classes(self) -> None:
        now = StoredTask.read(self.database)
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
        with self.database.writing():
            for position in positions:
                self.database.write("DELETE FROM truths WHERE class = ?", position)
                self.database.write("DELETE FROM reviews WHERE class = ?", position)
                # Positions are stored all over, so the class moves to a question that nobody asks.
                move = "UPDATE classes SET question = -1 - position WHERE position = ?"
                self.database.write(move, position)
            self.reviews.follow_classes()

    def copy_to(self, path: Path) -> None:
        with (
            self.database.lock,
            FORMAT.errors(path, "write"),
            replacing(path) as file,
            closing(sqlite3.connect(file.name)) as draft,
        ):
            draft.execute("PRAGMA journal_mode = OFF")  # A draft needs no rolling back.
            self.database.open().backup(draft)

    def atomically(self) -> AbstractContextManager[object]:
        """Keep all that is written in the block, or none of it."""
        return self.database.writing()

    def describe(self, name: str, covers: Bools, family: str | None, price: float | None) -> None:
        """Describe a provider before adding its calls. A later description replaces this one."""
        known = self._stored.by_position(covers).tobytes()
        self.database.write(DESCRIBE.format("VALUES (?, ?, ?, ?)"), name, known, family, price)

    def add_calls(self, calls: Iterable[tuple[int, str, CallRecord]]) -> None:
        """Add to items that the file holds. Each call comes with its item's id and provider."""
        listed = list(calls)
        with self.database.writing():
            self.records.add_setups((name, call.setup) for _, name, call in listed)
            self.database.insert(_ADD_CALL, self._rows_of(listed))

    def add_answers(
        self, items: Ints, providers: Ints, names: Sequence[str], vectors: Floats
    ) -> None:
        """Add answers that a table gave. `providers` are positions in `names`."""
        database, stored, now = self.database, self._stored, time.time()
        is_vote = (np.count_nonzero(vectors, axis=1) == 1) & (vectors.max(axis=1) == 1)
        votes = stored.to_stored[vectors[is_vote].argmax(axis=1)]
        scores = (stored.encode(vector)[1] for vector in vectors[~is_vote])
        with database.writing():
            ids = dict(database.rows("SELECT name, id FROM providers"))
            providers = np.array([ids[name] for name in names])[providers]
            m, k = max(ids.values()) + 1, len(stored.rows)
            places = (items[is_vote] * m + providers[is_vote]) * k + votes
            database.write(_ADD_VOTES, str(places.tolist()), m, k, now)
            others = items[~is_vote].tolist(), providers[~is_vote].tolist(), scores, repeat(now)
            database.insert(_ADD_SCORES, zip(*others, strict=False))

    def close(self) -> None:
        self.database.close()

    def _rows_of(
        self, calls: Iterable[tuple[object, str, CallRecord]]
    ) -> Iterator[tuple[Any, ...]]:
        now, encode = time.time(), self._stored.encode
        for item, name, call in calls:
            answer, failure, status, seconds, cost, cached, sent, setup, version, batched = call
            vote, vector = encode(answer)
            yield (
                item,
                name,
                _NULL if vote is None else vote,
                vector or _NULL,
                _NULL if failure is None else str(failure),
                _NULL if status is None else status,
                _NULL if seconds is None else seconds,
                _NULL if cost is None else cost,
                int(cached),
                int(sent),
                int(batched),
                _NULL if setup is None else setup.key,
                _NULL if version is None else version,
                now,
            )

    def _adopt(self, task: Task | None, is_new: bool) -> None:
        """Check the file, and change its questions and classes to those of the task."""
        database = self.database
        if task is None:
            self._stored = StoredTask.read(database)
            return
        if is_new:
            StoredTask.of(task).write(database)
        before = StoredTask.read(database)
        last = database.value("SELECT coalesce(max(id), 0) FROM outcomes")
        stored = before.changed_to(task, last, self.path)
        if self._was_opened and stored != self._stored:
            raise StateError(f"{self.path} was replaced by another recording; start again")
        if not self._is_checked and database.value("PRAGMA quick_check(1)") != "ok":
            raise FORMAT.damaged(self.path)
        has_changed = (stored.rows, stored.ids) != (before.rows, before.ids)
        if has_changed or stored.summary != before.summary:
            stored.write(database)
            StoredReviews(database, stored.classes).follow_classes()
            self.has_changed_classes |= has_changed
        self._stored, self._was_opened, self._is_checked = stored, True, True


def is_store(path: Path) -> bool:
    """Say whether the file is a SQLite recording or journal. Refuse any other SQLite file."""
    with suppress(NotSQLiteError), closing(Database(FORMAT, path, "peek")) as database:
        database.open()
        return True
    return False


def read_property(path: Path, key: str, decode: Callable[[Any], Any] | None = None) -> Any:
    """Look into any file, without upgrading it. Return None if it has no such sound property."""
    with suppress(StateError), closing(Database(FORMAT, path, "peek")) as database:
        return database.properties.get(key, decode)
    return None
