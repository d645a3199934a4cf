"""One file that a job learns from: its excerpt, and how that reads under today's settings."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from aggregator._errors import ConfigError
from aggregator.config.task import Task
from aggregator.config.versions import Version, differences
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.class_changes import mismatch, new_positions, regrouped
from aggregator.ensemble.repeats import find_among
from aggregator.job.scan import Scan
from aggregator.storage.array_file import Arrays
from aggregator.storage.excerpts import Column, Excerpt, Names, names_of, unpacking
from aggregator.storage.hashed_store import Key

FileId = tuple[str, Path]
"""A file's ticket and its whole path. Copies share a ticket, and files may take turns at a path."""


class Reading(BaseModel):
    """What the jobs since have made of an excerpt. Its field names are stored.

    Each job updates it, so a later one need not know of old names and old settings.
    """

    asked: dict[str, list[str]]
    """The last job's questions with their classes, and any others that the file has."""
    questions: dict[str, str] = {}
    """The present names of the excerpt's questions."""
    classes: dict[str, dict[str, str]] = {}
    """The present names of their classes."""
    versions: dict[int, Version] = {}
    """The versions that its columns have come to count as, by their ids."""
    replaced: set[int] = set()
    """The columns whose providers have since changed."""


@dataclass(eq=False, kw_only=True)
class EarlierFile:
    path: Path
    stamp: str
    """It changes whenever the file does."""
    excerpt: Excerpt
    read: Callable[[str], bytes]
    """Returns a part of the excerpt, given its digest."""
    reading: Reading
    parents: list[FileId]
    """The files that its own job learnt from."""
    has_compared: bool
    """Its job noted which items it shared with those."""
    key_check: bytes | None
    key: Key | None
    sensitivity: int | None
    key_columns: list[str] | None
    """The columns by which `combine` recognised its items."""
    aliases: Names = field(default_factory=lambda: np.zeros((2, 0), np.uint64))
    """Some of its items, and under them the names that later jobs with other keys gave those."""
    is_copy: bool = False
    is_named: bool = False
    teaches: bool = False
    """False if the job no longer learns from it, and keeps it only for its calls."""
    usable: dict[str, list[int]] = field(default_factory=dict)
    """For each of today's providers, the places of the columns that count as its version."""

    @property
    def id(self) -> FileId:
        return self.excerpt.ticket, self.path.resolve()

    @property
    def has_lost_key(self) -> bool:
        return self.key_check is not None and self.key is None

    def part(self, digest: str) -> AbstractContextManager[Arrays]:
        return unpacking(self.path, self.read(digest))

    def identities(self, names: Names) -> Names:
        """Return the names under which these items are the same in every file."""
        places = find_among(names, self.aliases[0])
        return np.where(places < 0, names, np.append(self.aliases[1], np.uint64(0))[places])

    def place_of(self, question: str) -> int | None:
        """Find one of today's questions in the excerpt."""
        names = [self.reading.questions.get(name, name) for name in self.excerpt.questions]
        return names.index(question) if question in names else None

    def class_names(self, place: int) -> list[str]:
        """Return today's name for each class of the question at this place."""
        name, classes = list(self.excerpt.questions.items())[place]
        return [self.reading.classes.get(name, {}).get(each, each) for each in classes]

    def positions(self, place: int, classes: tuple[str, ...]) -> Ints:
        return np.array([classes.index(name) for name in self.class_names(place)], np.int64)

    def answers(self, part: Arrays, place: int, rows: Ints, classes: tuple[str, ...]) -> Floats:
        """Return (rows, columns, today's classes), with zeros for a gap."""
        given: Floats = part[f"answers {place}"][rows]
        return regrouped(given, self.positions(place, classes), len(classes))

    def knows(self, column: int, place: int, classes: tuple[str, ...]) -> Bools:
        """Mark those of today's classes that a column could name."""
        name, theirs = list(self.excerpt.questions.items())[place]
        known = np.isin(theirs, self.excerpt.columns[column].knows.get(name, []))
        return np.isin(np.arange(len(classes)), self.positions(place, classes)[known])

    def version_of(self, column: Column) -> Version | None:
        return self.reading.versions.get(column.id, column.version)

    def follow_classes(self, task: Task, found: Mapping[str, str]) -> bool:
        """Take on the task's names, and say whether it has classes or questions that are new.

        `found` has the last job's name for each of the task's questions that it had.
        """
        reading, new_names = self.reading, {old: new for new, old in found.items()}
        questions, classes = dict(reading.questions), dict(reading.classes)
        for place, (own, theirs) in enumerate(self.excerpt.questions.items()):
            if (name := new_names.get(questions.get(own, own))) is not None:
                question, before = task.by_name[name], self.class_names(place)
                positions = new_positions(before, question.classes, question.renamed_classes)
                if positions is None:
                    raise ConfigError(f"{self.path} is for {mismatch(before, question.classes)}")
                questions[own] = name
                classes[own] = {
                    x: question.classes[k] for x, k in zip(theirs, positions, strict=True)
                }
        asked = {name: x for name, x in reading.asked.items() if name not in new_names}
        asked |= {each.name: list(each.classes) for each in task.questions}
        changes = {"asked": asked, "questions": questions, "classes": classes}
        self.reading = reading.model_copy(update=changes, deep=True)
        return any(set(x.classes) != set(reading.asked.get(x.name, ())) for x in task.questions)

    def follow_versions(
        self, versions: Mapping[str, Version], *, have_classes_changed: bool, keep: bool
    ) -> list[str]:
        """Find the `usable` columns. Return the providers that have changed since the last job.

        A version that was replaced counts again only if its provider returns to just its settings.
        """
        reading, outdated = self.reading, []
        for place, column in enumerate(self.excerpt.columns):
            ours, theirs = versions.get(column.name), self.version_of(column)
            is_current = column.is_current and column.id not in reading.replaced
            if ours is None or theirs is None:
                is_same = is_current
            else:
                is_lenient = is_current and have_classes_changed
                is_same = not differences(theirs, ours, have_classes_changed=is_lenient)
                is_same |= is_current and keep
            if not is_same:
                outdated += [column.name] * is_current
                reading.replaced.add(column.id)
                continue
            self.usable.setdefault(column.name, []).append(place)
            reading.replaced.discard(column.id)
            if ours is not None and (theirs is not None or (keep and self.excerpt.viewers)):
                # A question that is not asked today keeps the settings that it was asked under.
                reading.versions[column.id] = ours | _dropped_questions(theirs or {}, ours)
        return outdated


def _dropped_questions(old: Version, new: Version) -> Version:
    """These are the only settings that a version can lose without becoming another."""
    return {
        name: value
        for name, value in old.items()
        if name not in new and not differences({name: value}, {})
    }


class ScannedItems:
    """Finds the rows of a job's input by any name that an earlier file may have for their items."""

    def __init__(self, scanned: Scan) -> None:
        self.own = names_of(scanned.fingerprints)
        spellings = [self.own]
        for names in map(names_of, scanned.under_other_keys):
            if not np.array_equal(names, self.own):
                spellings.append(names)
        names = np.concatenate(spellings)
        places = np.flatnonzero(np.tile(scanned.has_item, len(spellings)))
        self._places = places[np.argsort(names[places], kind="stable")]
        self._names = names[self._places]

    def pairs(self, names: Names) -> tuple[Ints, Ints]:
        """Return our rows, and the places of their items in `names`. Exact spellings come first."""
        first = np.searchsorted(self._names, names)
        counts = np.searchsorted(self._names, names, side="right") - first
        theirs = np.repeat(np.arange(len(names)), counts)
        steps = np.arange(len(theirs)) - (np.cumsum(counts) - counts)[theirs]
        places = self._places[first[theirs] + steps]
        order = np.argsort(places, kind="stable")
        return places[order] % max(len(self.own), 1), theirs[order]

    def find(self, names: Names) -> tuple[Ints, Ints]:
        """The same, with each of our rows only once."""
        ours, theirs = self.pairs(names)
        rows, firsts = np.unique(ours, return_index=True)
        return rows, theirs[firsts]
