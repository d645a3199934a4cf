"""A store's true labels, by the ids of their items."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from aggregator._tickets import item_key
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.labels import MOST_LABELS, TrueLabel
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database
from aggregator.storage.schema import (
    LABELS_COLUMN,
    OFFERED,
    REVIEW,
    SKIPPED_AT_RANDOM,
    TAKEN_BACK,
    TAUGHT,
    TRUTH_COLUMN,
)

_FROM_A_COLUMN = f"coalesce(source IN ('{TRUTH_COLUMN}', '{LABELS_COLUMN}'), false)"
_TEACHES = f"(class IS NOT NULL AND source IS NOT '{TRUTH_COLUMN}')"
# What each source may replace, besides an item that has no label. A person outranks a column.
_REPLACES = {
    OFFERED: f"source IN ('{OFFERED}', '{TAKEN_BACK}')",
    TRUTH_COLUMN: f"class IS NULL OR source = '{TRUTH_COLUMN}'",
    LABELS_COLUMN: f"class IS NULL OR {_FROM_A_COLUMN}",
    REVIEW: "true",
}


@dataclass(frozen=True)
class ItemLabels:
    """One question's true labels, with an entry for each of some items."""

    classes: Ints
    """A class, or `GAP`."""
    is_random: Bools
    teaches: Bools
    """A label from `--truth-column` only measures."""
    is_skipped: Bools
    is_reviewed: Bools
    """A person gave the label, and not a column."""


class Review(NamedTuple):
    """What a reviewer said of one item, or that it was only offered to one."""

    labels: dict[str, str | None]
    """By question. None stands for a skip, and a question that was added since is missing."""
    is_random: bool
    source: str

    @property
    def given(self) -> dict[str, str]:
        return {question: label for question, label in self.labels.items() if label is not None}


class LabelChanges(NamedTuple):
    """What has happened to one question's labels since some time. Each part is oldest first."""

    labels: list[TrueLabel]
    """The labels that may teach. One replaces any earlier label or skip of its item."""
    taken_back: dict[str, float]
    """By ticket, when a label or a skip was withdrawn. A skip may have taken its place since."""
    skipped: dict[str, float]
    """By ticket, when a reviewer skipped an item that was chosen at random."""


@dataclass(frozen=True)
class StoredLabels:
    _database: Database
    _classes: Mapping[str, StoredClasses]

    def read(self, question: str, items: Ints) -> ItemLabels:
        stored = self._classes[question]
        query = (
            f"SELECT id, coalesce(class, {GAP}), chosen_at_random, {_TEACHES}, "
            f"class IS NULL AND source IS '{REVIEW}', class IS NOT NULL AND NOT {_FROM_A_COLUMN} "
            "FROM truths JOIN items USING (ticket) WHERE question = ?"
        )
        dtypes = [np.int64, np.int64, bool, bool, bool, bool]
        with self._database.transaction():
            found, classes, *flags = self._database.columns(query, dtypes, stored.question)
            classes = np.where(classes == GAP, GAP, stored.to_current[classes])
        places = np.full(1 + max(found.max(initial=0), items.max(initial=0)), -1)
        places[found] = np.arange(len(found))
        places = places[items]
        flags = [np.append(each, False)[places] for each in flags]
        return ItemLabels(np.append(classes, GAP)[places], *flags)

    def changes(
        self, question: str, after: float, answers_of: Callable[[Ints], list[dict[str, Floats]]]
    ) -> LabelChanges:
        """`answers_of` gives each item's answers by provider. A label with no time has 0."""
        classes = self._classes[question]

        def latest(when: str, condition: str) -> list[Any]:
            query = (
                f"SELECT ticket, coalesce({when}, 0) AS at, id, class, chosen_at_random "
                f"FROM truths JOIN items USING (ticket) WHERE {condition} AND question = ? "
                "AND at > ? ORDER BY at DESC, truths.rowid DESC LIMIT ?"
            )
            return self._database.rows(query, classes.question, after, MOST_LABELS)[::-1]

        with self._database.transaction():
            given = latest("time", _TEACHES)
            taken_back = latest("taken_back", f"taken_back NOT NULL AND NOT {_TEACHES}")
            skipped = latest("time", SKIPPED_AT_RANDOM)
            names = [classes.own[row[3]].successor for row in given]
        answers = answers_of(np.array([row[2] for row in given], np.int64))
        labels = []
        for (ticket, when, *_, is_random), name, own in zip(given, names, answers, strict=True):
            label = TrueLabel.of(ticket, when, name, is_random, own)
            labels.append(replace(label, served=classes.served(ticket)))
        return LabelChanges(
            labels,
            taken_back={ticket: when for ticket, when, *_ in taken_back},
            skipped={ticket: when for ticket, when, *_ in skipped},
        )

    def reviews(self) -> dict[int, Review]:
        """Return them by item, oldest first."""
        query = (
            "SELECT id, question, class, chosen_at_random, source FROM truths JOIN items "
            f"USING (ticket) WHERE source IN ('{REVIEW}', '{OFFERED}', '{TAUGHT}') ORDER BY time"
        )
        names = {classes.question: name for name, classes in self._classes.items()}
        reviews: dict[int, Review] = {}
        with self._database.transaction() as connection:
            for item, question, k, is_random, source in connection.execute(query):
                earlier = reviews.get(item)
                if question in names and not (source == OFFERED and earlier and earlier.given):
                    name = names[question]
                    labels = reviews.pop(item).labels if earlier else {}
                    labels[name] = None if k is None else self._classes[name].own[k].successor
                    reviews[item] = Review(labels, bool(is_random), source)
        return reviews

    def write(
        self, source: str, labels: Iterable[tuple[int, Mapping[str, str | None], bool]]
    ) -> None:
        """Write each item's id, its labels by question, and whether it was random, in one step."""
        now, classes = time.time(), self._classes
        self._database.write_each(
            "INSERT INTO truths (ticket, question, class, chosen_at_random, source, time) "
            "SELECT ticket, ?2, ?3, ?4, ?5, ?6 FROM items WHERE id = ?1 "
            "ON CONFLICT (ticket, question) DO UPDATE "
            "SET class = ?3, chosen_at_random = ?4, source = ?5, time = ?6, "
            "taken_back = iif(?3 IS NULL AND class IS NOT NULL, ?6, taken_back) "
            f"WHERE ({_REPLACES[source]}) "
            "AND (class, chosen_at_random, source) IS NOT (?3, ?4, ?5)",
            (
                (item, classes[name].question, classes[name].position(x), is_random, source, now)
                for item, by_question, is_random in labels
                for name, x in by_question.items()
            ),
        )

    def write_taught(self, label: TrueLabel, question: str) -> None:
        """Replace what is stored under any ticket of the label's item, unless that is newer."""
        classes, database = self._classes[question], self._database
        same_item = "FROM truths WHERE ticket BETWEEN ?1 AND ?1 || 'g' AND question = ?2"
        item = item_key(label.ticket), classes.question
        with database.transaction("write"):
            query = f"SELECT max(iif(class IS NULL, taken_back, time)) {same_item}"
            latest = database.value(query, *item)
            if label.time <= (latest or 0):
                return
            database.write(f"DELETE {same_item}", *item)
            database.write(
                "INSERT INTO truths (ticket, question, class, chosen_at_random, source, time) "
                f"VALUES (?, ?, ?, ?, '{TAUGHT}', ?)",
                label.ticket,
                classes.question,
                classes.position(label.label),
                label.is_random,
                label.time,
            )

    def offer(self, items: Iterable[tuple[int, bool]]) -> None:
        """Remember whether each of these items was chosen at random, until its label comes."""
        blank = dict.fromkeys(self._classes)
        self.write(OFFERED, ((item, blank, is_random) for item, is_random in items))

    def take_back(self, question: str, items: Iterable[int]) -> None:
        """Withdraw these items' labels or skips. The rows stay, so that a stream learns of it."""
        now, number = time.time(), self._classes[question].question
        self._database.write_each(
            f"UPDATE truths SET class = NULL, chosen_at_random = 0, source = '{TAKEN_BACK}', "
            "time = ?3, taken_back = ?3 "
            "WHERE ticket = (SELECT ticket FROM items WHERE id = ?1) AND question = ?2",
            ((item, number, now) for item in items),
        )

    def move(self, moves: Iterable[tuple[int, int]]) -> None:
        """Give each first item's review to the second item, unless a person has labelled that."""
        old, new = (f"(SELECT ticket FROM items WHERE id = ?{n})" for n in (1, 2))
        self._database.write_each(
            f"UPDATE OR REPLACE truths SET ticket = {new} WHERE ticket = {old} AND question NOT IN "
            f"(SELECT question FROM truths WHERE ticket = {new} AND class IS NOT NULL "
            f"AND NOT {_FROM_A_COLUMN}) AND source IS NOT '{TAKEN_BACK}'",
            moves,
        )
