"""A store's true labels, by the ids of their items. `StoredQuestion` reads them as arrays."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aggregator._tickets import item_key
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database, int_rows

# A row's source. One that is only offered for review, is disputed or is taken back has no class.
TRUTH_COLUMN, LABELS_COLUMN = "truth column", "labels column"
TAUGHT, REVIEW = "teach", "review"
OFFERED, DISPUTED, TAKEN_BACK = "offered", "disputed", "taken back"

# Conditions on a row.
IS_DISPUTED = f"(source IS '{DISPUTED}')"
_PASSED_OVER = f"(class IS NULL AND source IS '{REVIEW}')"
SKIPPED = f"({_PASSED_OVER} OR {IS_DISPUTED})"
REVIEWED = f"(class NOT NULL AND source IS '{REVIEW}' OR {IS_DISPUTED})"
FROM_A_COLUMN = f"coalesce(source IN ('{TRUTH_COLUMN}', '{LABELS_COLUMN}'), false)"
TEACHES = f"(class IS NOT NULL AND source IS NOT '{TRUTH_COLUMN}')"
# What each column may replace. A person outranks a column.
_IS_OPEN = f"(class IS NULL AND NOT {IS_DISPUTED})"
_REPLACES = {
    TRUTH_COLUMN: f"{_IS_OPEN} OR source = '{TRUTH_COLUMN}'",
    LABELS_COLUMN: f"{_IS_OPEN} OR {FROM_A_COLUMN}",
}


class Review(NamedTuple):
    """What came of one item's review, or that it was only offered for one."""

    labels: dict[str, str | None]
    """For each question that was dealt with. None stands for a skip or a disagreement."""
    is_random: bool
    """The user says that it was picked at random, or an earlier release drew it."""
    draw_weight: float
    """It is above 0 if the item was offered as a drawn one."""

    @property
    def is_drawn(self) -> bool:
        return self.is_random or self.draw_weight > 0

    @property
    def given(self) -> dict[str, str]:
        return {question: label for question, label in self.labels.items() if label is not None}


@dataclass(frozen=True)
class StoredLabels:
    _database: Database
    _classes: Mapping[str, StoredClasses]

    def given_by(self, source: str, question: str) -> Ints:
        """Return the items whose labels are from this source."""
        query = "SELECT id FROM truths JOIN items USING (ticket) WHERE source = ? AND question = ?"
        return self._database.ids(query, source, self._classes[question].question)

    def reviewed_classes(self) -> list[tuple[str | None, str]]:
        """Return each question and class that a reviewer has given, even if it is asked no more."""
        return self._database.rows(
            "SELECT DISTINCT questions.name, classes.name FROM reviews "
            "JOIN truths USING (ticket, question) JOIN classes ON position = reviews.class "
            "JOIN questions ON questions.id = truths.question WHERE undone IS NULL "
            "AND reviewer NOT NULL "
            f"AND (reviews.class = truths.class OR truths.source = '{DISPUTED}')"
        )

    def reviews(self) -> dict[int, Review]:
        """Return them by item."""
        query = (
            "SELECT id, question, class, chosen_at_random, source, draw_weight FROM truths "
            "JOIN items USING (ticket) "
            f"WHERE source IN ('{OFFERED}', '{REVIEW}', '{DISPUTED}', '{TAUGHT}') "
            f"OR source = '{TAKEN_BACK}' AND (chosen_at_random OR draw_weight) "
            "ORDER BY class NOT NULL, time"
        )
        names = {classes.question: name for name, classes in self._classes.items()}
        reviews: dict[int, Review] = {}
        with self._database.reading() as connection:
            for item, question, k, is_random, source, weight in connection.execute(query):
                if (name := names.get(question)) is not None:
                    labels = reviews[item].labels if item in reviews else {}
                    if source not in (OFFERED, TAKEN_BACK):
                        labels[name] = self._classes[name].name_at(k)
                    reviews[item] = Review(labels, bool(is_random), weight)
        return reviews

    def write_column(
        self, source: str, question: str, labels: Iterable[tuple[int, str]], *, is_random: bool
    ) -> None:
        """Write what a column of the input says of these items."""
        now, classes = time.time(), self._classes[question]
        self._database.write_each(
            "INSERT INTO truths (ticket, question, class, chosen_at_random, source, time) "
            "SELECT ticket, ?2, ?3, ?4, ?5, ?6 FROM items WHERE id = ?1 "
            "ON CONFLICT (ticket, question) DO UPDATE "
            "SET class = ?3, chosen_at_random = ?4, source = ?5, time = ?6 "
            f"WHERE ({_REPLACES[source]}) "
            "AND (class, chosen_at_random, source) IS NOT (?3, ?4, ?5)",
            (
                (item, classes.question, classes.position(label), is_random, source, now)
                for item, label in labels
            ),
        )

    def write_taught(self, label: TrueLabel, question: str) -> None:
        """Replace what is stored under any ticket of the label's item, unless that is newer."""
        classes, database = self._classes[question], self._database
        same_item = "FROM truths WHERE ticket BETWEEN ?1 AND ?1 || 'g' AND question = ?2"
        item = item_key(label.ticket), classes.question
        with database.writing():
            latest = "coalesce(max(iif(class IS NULL, taken_back, time)), 0)"
            if database.value(f"SELECT {latest} >= ?3 {same_item}", *item, label.time):
                return
            database.write(f"DELETE {same_item}", *item)
            database.write(
                "INSERT INTO truths (ticket, question, class, chosen_at_random, source, time, "
                f"draw_weight) VALUES (?, ?, ?, ?, '{TAUGHT}', ?, ?)",
                label.ticket,
                classes.question,
                classes.position(label.label),
                label.is_random,
                label.time,
                label.draw_weight,
            )

    def offer(self, weights: Mapping[int, float], draw: int) -> None:
        """Mark these items as drawn, with these weights.

        An item's chance only grows, so a label takes its new weight only if it had none, or a
        clearly higher one. It is then dated anew, so that any stream follows.
        """
        now = time.time()
        was_picked = "NOT (chosen_at_random OR draw_weight)"
        is_open = f"(source IS '{TAKEN_BACK}' OR {_PASSED_OVER} AND {was_picked})"
        self._database.write_each(
            "INSERT INTO truths (ticket, question, chosen_at_random, source, time, draw_weight, "
            f"draw) SELECT ticket, ?2, 0, '{OFFERED}', ?3, ?4, ?5 FROM items WHERE id = ?1 "
            "ON CONFLICT (ticket, question) DO UPDATE SET draw_weight = ?4, "
            "draw = iif(class IS NULL, ?5, draw), time = iif(class IS NULL, time, ?3), "
            f"source = iif({is_open}, '{OFFERED}', source) "
            "WHERE class IS NULL OR draw_weight = 0 OR draw_weight > 1.03 * ?4",
            (
                (item, classes.question, now, weight, draw)
                for item, weight in weights.items()
                for classes in self._classes.values()
            ),
        )

    def withdraw_offers(self, items: Iterable[int]) -> None:
        """Call this before labelling picked items, which may once have been offered."""
        self._database.write_each(
            "UPDATE truths SET chosen_at_random = 0, draw_weight = 0, draw = 0 "
            "WHERE ticket = (SELECT ticket FROM items WHERE id = ?) "
            f"AND source IN ('{OFFERED}', '{TAKEN_BACK}')",
            ((item,) for item in items),
        )

    def mark_random(self, items: Iterable[int]) -> None:
        """Note that the user picked these labelled items at random."""
        self._database.write_each(
            "UPDATE truths SET chosen_at_random = 1 WHERE class NOT NULL AND NOT draw_weight "
            "AND ticket = (SELECT ticket FROM items WHERE id = ?)",
            ((item,) for item in items),
        )

    def forget_draws(self, first: int) -> None:
        """Count the labels of this draw, and of later ones, as picked."""
        self._database.write("UPDATE truths SET draw_weight = 0, draw = 0 WHERE draw >= ?", first)

    def write_skip(self, ticket: str, question: str) -> None:
        """Note that a stream's drawn item was passed over, unless it has a label."""
        self._database.write(
            "INSERT INTO truths (ticket, question, chosen_at_random, source, time, draw_weight) "
            f"SELECT ticket, ?2, 0, '{REVIEW}', ?3, 1 FROM items WHERE ticket = ?1 "
            f"ON CONFLICT (ticket, question) DO UPDATE SET source = '{REVIEW}', time = ?3 "
            f"WHERE {_IS_OPEN}",
            ticket,
            self._classes[question].question,
            time.time(),
        )

    def take_back(self, question: str, items: Iterable[int]) -> None:
        """Withdraw what a column said of these items."""
        now, number = time.time(), self._classes[question].question
        self._database.write_each(
            f"UPDATE truths SET class = NULL, chosen_at_random = 0, source = '{TAKEN_BACK}', "
            "time = ?3, taken_back = ?3 "
            "WHERE ticket = (SELECT ticket FROM items WHERE id = ?1) AND question = ?2",
            ((item, number, now) for item in items),
        )

    def delete_truth_column(self) -> None:
        """Those labels only measure, so nothing has learnt from them."""
        self._database.write("DELETE FROM truths WHERE source = ?", TRUTH_COLUMN)

    def move(self, items: Ints, heirs: Ints) -> None:
        """Give each item's review to its heir, unless a person has labelled that."""
        old, new = (f"(SELECT ticket FROM items WHERE id = ?{n})" for n in (1, 2))
        moves = (
            f"SET ticket = {new} WHERE ticket = {old} AND question NOT IN (SELECT question "
            f"FROM truths WHERE ticket = {new} AND NOT {_IS_OPEN} AND NOT {FROM_A_COLUMN})"
        )
        self._database.write_each(f"UPDATE reviews {moves}", int_rows(items, heirs))
        self._database.write_each(
            f"UPDATE OR REPLACE truths {moves} AND source IS NOT '{TAKEN_BACK}'",
            int_rows(items, heirs),
        )
