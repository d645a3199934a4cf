"""A recording's questions and classes. It keeps all that it ever had, and never rewrites an answer.

A renamed or merged class points to its successor, and answers are regrouped as they are read. A
vector has one entry for each class that the file had when the vector was written, of any question.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.class_changes import mismatch, new_positions, regrouped
from aggregator.storage.atomic import LEFT_ALONE
from aggregator.storage.database import Database
from aggregator.storage.sqlite import VECTOR_TYPE

_PROPERTY = "task"
_CELLS_AT_ONCE = 200_000


class _Class(NamedTuple):
    question: int
    name: str
    successor: str
    """The current class that it counts as."""
    added_after: int
    """The last outcome that was written before it existed."""


@dataclass(frozen=True)
class StoredClasses:
    """One question's classes. A position counts those of the other questions too."""

    question: int
    rows: tuple[_Class, ...]
    current: tuple[str, ...]

    @cached_property
    def own(self) -> dict[int, _Class]:
        return {n: row for n, row in enumerate(self.rows) if row.question == self.question}

    @cached_property
    def renames(self) -> dict[str, str]:
        """The current name of every class that the question has had."""
        return {row.name: row.successor for row in self.own.values()}

    @cached_property
    def to_current(self) -> Ints:
        """It is `GAP` at another question's positions."""
        places = {name: k for k, name in enumerate(self.current)}
        found = np.full(len(self.rows), GAP)
        found[list(self.own)] = [places[row.successor] for row in self.own.values()]
        return found

    @cached_property
    def positions(self) -> dict[str, int]:
        return {row.name: position for position, row in self.own.items()}

    def position(self, name: str | None) -> int | None:
        return None if name is None else self.positions[name]

    def name_at(self, position: int | None) -> str | None:
        """Return the current class that a stored position counts as."""
        return None if position is None else self.own[position].successor

    @cached_property
    def asked_after(self) -> int:
        """The last outcome that was written before the question existed."""
        return min(row.added_after for row in self.own.values())

    @cached_property
    def known_after(self) -> Ints:
        """For each class that the question has gained, the last outcome that could not name it."""
        added = [row.added_after for row in self.own.values()]
        earliest = np.full(len(self.current), max(added))
        np.minimum.at(earliest, self.to_current[list(self.own)], added)
        return np.where(earliest > self.asked_after, earliest, 0)

    @property
    def rows_at_once(self) -> int:
        """How many stored answers to decode in one step."""
        return 1 + _CELLS_AT_ONCE // (8 + len(self.rows))

    def covers(self, stored: bytes | None) -> Bools:
        """A provider that doesn't answer this question knows none of its classes."""
        mask = np.frombuffer(stored or b"\1" * len(self.rows), np.uint8) > 0
        if mask.sum() < 2:
            raise ValueError("a provider knows at least two classes")
        covers: Bools = self.regroup(mask)
        covers |= covers.sum() == 1  # Merging classes may leave a provider only one.
        return covers

    def decode(self, votes: Ints, vectors: Sequence[bytes | None]) -> Floats:
        """Return (answers, current classes), with a row of NaN where this question has none.

        The `votes` are those that `decode_votes` returns.
        """
        voted = votes[:, None]
        rows = np.where(voted == GAP, np.nan, voted == np.arange(len(self.current)))
        sizes = np.array([-1 if vector is None else len(vector) for vector in vectors])
        for size in set(sizes.tolist()) - {-1}:
            if size < 8 * sum(not row.added_after for row in self.rows):
                raise ValueError("a vector has an entry for each of the file's first classes")
            joined = b"".join(vector for vector in vectors if vector and len(vector) == size)
            own = self.regroup(np.frombuffer(joined, VECTOR_TYPE).reshape(-1, size // 8))
            if len(self.own) < len(self.rows):
                own[~own.any(axis=1)] = np.nan
            rows[sizes == size] = own
        return rows

    def decode_votes(self, votes: Sequence[int | None]) -> Ints:
        """Return each position's current class, or `GAP` if it is none of this question's."""
        positions = np.array([GAP if vote is None else vote for vote in votes], np.int16)
        if positions.min(initial=0) < GAP:
            raise ValueError("a position is never negative")
        return np.where(positions == GAP, GAP, self.to_current[positions])

    def regroup(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn values by position, along the last axis, into values by current class."""
        places = self.to_current[np.arange(values.shape[-1])]
        if len(self.own) < len(self.rows):
            values, places = values[..., places != GAP], places[places != GAP]
        return regrouped(values, places, len(self.current))


@dataclass(frozen=True)
class StoredTask:
    task: Task
    """The questions that are asked now. The file may hold others, which were dropped."""
    ids: dict[str, int]
    rows: tuple[_Class, ...]

    @classmethod
    def of(cls, task: Task) -> Self:
        rows = ((n, x, x, 0) for n, each in enumerate(task.questions) for x in each.classes)
        ids = {name: n for n, name in enumerate(task.by_name)}
        return cls(task, ids, tuple(_Class(*row) for row in rows))

    @classmethod
    def read(cls, database: Database) -> Self:
        with database.reading():
            database.rows("SELECT 1 FROM properties, providers, items, outcomes, truths LIMIT 0")
            found = database.rows(
                "SELECT position, name, question, merged_into, added_after "
                "FROM classes ORDER BY position"
            )
            if not found or [row[0] for row in found] != list(range(len(found))):
                raise ValueError("the classes are numbered from 0")
            rows = tuple(
                _Class(question, name, name if into is None else found[into][1], int(added_after))
                for _, name, question, into, added_after in found
            )
            ids = dict(database.rows("SELECT coalesce(name, ''), id FROM questions"))
            about = json.loads(database.properties.get(_PROPERTY) or "{}")
            questions = []
            for name in about.get("questions", [UNNAMED]):
                classes = _successors(rows, ids[name])
                if not classes:
                    raise ValueError("a question has classes")
                if grades := about.get("grades", {}).get(name):
                    classes = tuple(sorted(classes, key=grades.index))
                learning = LearningSettings(ordinal=bool(grades))
                questions.append(Question(name=name, classes=classes, learning=learning))
            task = Task(questions=tuple(questions), is_multi_label=about.get("multi_label", False))
            return cls(task, ids, rows)

    @cached_property
    def classes(self) -> dict[str, StoredClasses]:
        return {
            each.name: StoredClasses(self.ids[each.name], self.rows, each.classes)
            for each in self.task.questions
        }

    @cached_property
    def to_stored(self) -> Ints:
        """The position of each entry of a provider's vector."""
        return np.array([each.position(x) for each in self.classes.values() for x in each.current])

    @cached_property
    def _is_in_order(self) -> bool:
        return bool(self.to_stored.tolist() == list(range(len(self.rows))))

    def encode(self, vector: Floats | None) -> tuple[int | None, bytearray | None]:
        """Return a `vote` and a `vector`. Keep every bit: rounding would make and break ties."""
        if vector is None:
            return None, None
        if 1 in (values := vector.tolist()) and values.count(0) == len(values) - 1:
            return int(self.to_stored[values.index(1)]), None
        # `sqlite3` binds a bytearray at once, but first looks for an adapter for bytes.
        return None, bytearray(self.by_position(vector).astype(VECTOR_TYPE, copy=False).tobytes())

    def by_position(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn values in the order of the task into values by stored position."""
        if self._is_in_order:
            return values
        stored = np.zeros(len(self.rows), values.dtype)
        stored[self.to_stored] = values
        return stored

    def changed_to(self, task: Task, last: int, path: Path) -> "StoredTask":
        """Add new classes after the `last` outcome. One that is listed again gets its answers."""
        found = task.find_in({name: _successors(self.rows, n) for name, n in self.ids.items()})
        if not found:
            problem = f"{self.task.describe()}, not {task.describe()}"
            raise StateError(f"{path} was recorded for {problem}. {LEFT_ALONE}")
        ids = {name: n for name, n in self.ids.items() if name not in found.values()}
        rows = list(self.rows)
        for question in task.questions:
            unused = 1 + max(row.question for row in rows)
            ids[question.name] = n = (
                self.ids[found[question.name]] if question.name in found else unused
            )
            own = StoredClasses(n, tuple(rows), ()).own
            for position, successor in _moved(own, question, path):
                rows[position] = rows[position]._replace(successor=successor)
            known = {row.name for row in own.values()}
            rows += [_Class(n, name, name, last) for name in question.classes if name not in known]
        return StoredTask(task, ids, tuple(rows))

    def write(self, database: Database) -> None:
        names = [(n, name or None) for name, n in self.ids.items()]
        database.write_each("INSERT OR REPLACE INTO questions VALUES (?, ?)", names)
        positions = {row[:2]: position for position, row in enumerate(self.rows)}
        database.write_each(
            "INSERT OR REPLACE INTO classes (position, question, name, merged_into, added_after) "
            "VALUES (?1, ?2, ?3, nullif(?4, ?1), ?5)",
            (
                (position, question, name, positions[question, successor], added_after)
                for position, (question, name, successor, added_after) in enumerate(self.rows)
            ),
        )
        database.properties.set(_PROPERTY, self.summary)

    @property
    def summary(self) -> str:
        """What readers must know besides the classes. Only grades have an order of their own."""
        questions, is_multi_label = self.task.questions, self.task.is_multi_label
        grades = {each.name: each.classes for each in questions if each.learning.ordinal}
        names = list(self.task.by_name)
        return json.dumps({"questions": names, "multi_label": is_multi_label, "grades": grades})


def _successors(rows: tuple[_Class, ...], question: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.successor for row in rows if row.question == question))


def _moved(own: dict[int, _Class], question: Question, path: Path) -> Iterator[tuple[int, str]]:
    """Yield each stored class's position, with the class that it now counts as."""
    classes = question.classes
    kept = [row.name if row.name in classes else row.successor for row in own.values()]
    if (places := new_positions(kept, classes, question.renamed_classes)) is None:
        problem = mismatch(list(dict.fromkeys(row.successor for row in own.values())), classes)
        raise StateError(question.about(f"{path} was recorded for {problem}. {LEFT_ALONE}"))
    return zip(own, (classes[k] for k in places), strict=True)
