"""All that each reviewer has said. The table of true labels holds the verdicts that follow."""

import json
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import Database
from aggregator.storage.labels import DISPUTED, REVIEW, TAKEN_BACK
from aggregator.storage.verdicts import Entry, Verdict, caught_up, verdict

Records = dict[str, list[Entry]]
"""An item's record for each question."""
ByQuestion = Mapping[str, str | None]
"""An item's labels. None stands for a skip."""

_AMONG = "items.id IN (SELECT value FROM json_each(?))"
_IN_ACTIONS = "action IN (SELECT value FROM json_each(?))"
# Without a name, only the tab tells whose an action is.
_OWN = "tab NOT NULL AND (reviewer = ?1 AND ?1 != '' OR reviewer = '' AND tab = ?2)"
_ADD = """INSERT INTO reviews
    (ticket, question, class, time, action, reviewer, tab, source, overrules)
    SELECT ticket, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9 FROM items WHERE id = ?1"""
_SET_VERDICT = f"""INSERT INTO truths (ticket, question, class, chosen_at_random, source, time)
    SELECT ticket, ?2, ?3, 0, ?4, ?5 FROM items WHERE id = ?1
    ON CONFLICT (ticket, question) DO UPDATE SET class = ?3, source = ?4, time = ?5,
    taken_back = iif(?3 IS NULL AND (class NOT NULL OR ?4 IS '{TAKEN_BACK}'), ?5, taken_back)
    WHERE (class, source) IS NOT (?3, ?4)"""


class Reviewer(NamedTuple):
    name: str = ""
    tab: str | None = None
    """The id of a tab of the review page, or None for someone who works in a file."""


class Action(NamedTuple):
    """What a reviewer said of an item at one time."""

    item: int
    labels: ByQuestion
    overrules: bool


@dataclass(frozen=True)
class StoredReviews:
    _database: Database
    _classes: Mapping[str, StoredClasses]

    def names(self) -> list[str]:
        """Return the named reviewers who have said something or hold rows."""
        query = "SELECT reviewer FROM reviews UNION SELECT reviewer FROM holds"
        return [name for (name,) in self._database.rows(query) if name]

    def every_record(self) -> dict[int, Records]:
        """Return the records of the items that reviewers have dealt with."""
        return self._read("true")

    def records(self, items: Collection[int]) -> dict[int, Records]:
        """Return these items' records for every question, with any labels from elsewhere."""
        query = (
            "SELECT id, question, class, source FROM truths JOIN items USING (ticket) "
            f"WHERE {_AMONG}"
        )
        with self._database.reading():
            found = self._read(_AMONG, listed := json.dumps(list(items)))
            stored = {(item, n): rest for item, n, *rest in self._database.rows(query, listed)}
            records: dict[int, Records] = {item: {} for item in items}
            for item, own in records.items():
                for name, classes in self._classes.items():
                    k, source = stored.get((item, classes.question), (None, None))
                    record = found.get(item, {}).get(name, [])
                    own[name] = caught_up(record, Verdict(classes.name_at(k), source))
        return records

    def give(
        self, reviewer: Reviewer, labels: Mapping[int, ByQuestion], *, overrules: bool = False
    ) -> int:
        """Store each item's labels as one action, and return its number."""
        with self._database.writing():
            self._catch_up(labels)
            action: int = 1 + self._database.value("SELECT coalesce(max(action), 0) FROM reviews")
            self._add(
                (item, name, Entry(action, reviewer.name, reviewer.tab, label, REVIEW, overrules))
                for item, own in labels.items()
                for name, label in own.items()
            )
            self._decide(labels)
        return action

    def labels_of(self, action: int) -> tuple[str, dict[int, dict[str, str]]]:
        """Return whose action it is, and the labels that it gave, by item and question."""
        name, labels = "", dict[int, dict[str, str]]()
        for item, records in self._read("action = ?", action).items():
            for question, (*_, entry) in records.items():
                if entry.reviewer and entry.label is not None:
                    name = entry.reviewer
                    labels.setdefault(item, {})[question] = entry.label
        return name, labels

    def actions_in_tab(self, reviewer: Reviewer) -> list[int]:
        query = "SELECT DISTINCT action FROM reviews WHERE reviewer = ? AND tab = ?"
        return [action for (action,) in self._database.rows(query, *reviewer)]

    def reassign(self, actions: Collection[int], name: str) -> None:
        """Make these actions another reviewer's."""
        listed = json.dumps(list(actions))
        with self._database.writing():
            self._catch_up(items := self._read(_IN_ACTIONS, listed))
            query = f"UPDATE reviews SET reviewer = ? WHERE {_IN_ACTIONS}"
            self._database.write(query, name, listed)
            self._decide(items)

    def undo(self, reviewer: Reviewer) -> Action | None:
        """Take back the reviewer's last action in this tab, or else in another."""
        last = (
            f"SELECT action FROM reviews WHERE {_OWN} AND undone IS NULL "
            "ORDER BY tab = ?2 DESC, action DESC"
        )
        return self._mark(last, reviewer, undone=time.time())

    def redo(self, reviewer: Reviewer) -> Action | None:
        """Bring back the action that was undone last, unless the reviewer has acted since."""
        last = (
            f"SELECT action FROM reviews WHERE {_OWN} AND undone > "
            f"(SELECT max(time) FROM reviews WHERE {_OWN}) ORDER BY undone DESC"
        )
        return self._mark(last, reviewer, undone=None)

    def history(self, reviewer: Reviewer) -> list[Action]:
        """Return the reviewer's latest action on each item, newest first, and this tab's first.

        Without a name, those are all the actions that have none.
        """
        condition = "reviewer = ?1 OR reviewer = '' AND tab = ?2"
        ranked = []
        for item, records in self._read(f"({condition})", *reviewer).items():
            last = {name: record[-1] for name, record in records.items()}
            newest = max(last.values(), key=lambda entry: entry.action)
            labels = {name: entry.label for name, entry in last.items()}
            rank = newest.tab == reviewer.tab, newest.action, item
            ranked.append((rank, Action(item, labels, newest.overrules)))
        return [action for _, action in sorted(ranked, reverse=True)]

    def revision(self) -> object:
        """Return a value that changes whenever anyone gives, undoes or reassigns a label."""
        return self._database.rows(
            "SELECT reviewer, count(*), max(id), total(undone) FROM reviews GROUP BY reviewer"
        )

    def disputed(self) -> list[int]:
        """Return the items on which reviewers disagree, the oldest disagreement first."""
        query = (
            f"SELECT id FROM truths JOIN items USING (ticket) WHERE source = '{DISPUTED}' "
            "AND question IN (SELECT value FROM json_each(?)) GROUP BY id ORDER BY min(time), id"
        )
        asked = json.dumps([classes.question for classes in self._classes.values()])
        items: list[int] = self._database.ids(query, asked).tolist()
        return items

    def follow_classes(self) -> None:
        """Call this once classes have been merged or dropped, which may end disagreements."""
        self._decide(self.disputed())

    def _mark(self, query: str, reviewer: Reviewer, *, undone: float | None) -> Action | None:
        database = self._database
        with database.writing():
            if (action := database.value(query, *reviewer)) is None:
                return None
            rows = database.rows(
                "SELECT items.id, question, class, overrules FROM reviews "
                "JOIN items USING (ticket) WHERE action = ?",
                action,
            )
            item, _, _, overrules = rows[0]
            self._catch_up([item])
            database.write("UPDATE reviews SET undone = ? WHERE action = ?", undone, action)
            self._decide([item])
        given = {question: k for _, question, k, _ in rows}
        labels = {
            name: classes.name_at(given[classes.question])
            for name, classes in self._classes.items()
            if classes.question in given
        }
        return Action(item, labels, bool(overrules))

    def _catch_up(self, items: Collection[int]) -> None:
        stored = self._read(_AMONG, json.dumps(list(items)))
        self._add(
            (item, name, entry)
            for item, records in self.records(items).items()
            for name, record in records.items()
            for entry in record[len(stored.get(item, {}).get(name, [])) :]
        )

    def _add(self, entries: Iterable[tuple[int, str, Entry]]) -> None:
        now, rows = time.time(), []
        for item, name, (action, reviewer, tab, label, source, overrules) in entries:
            where = item, self._classes[name].question, self._classes[name].position(label)
            rows.append((*where, now, action, reviewer, tab, source, overrules))
        self._database.write_each(_ADD, rows)

    def _decide(self, items: Collection[int]) -> None:
        """Write the verdict for each of the items' questions that has ever had an entry."""
        listed, now, rows = json.dumps(list(items)), time.time(), []
        records = self._read(_AMONG, listed)
        ever = f"SELECT items.id, question FROM reviews JOIN items USING (ticket) WHERE {_AMONG}"
        touched = set(self._database.rows(ever, listed))
        for item in items:
            for name, classes in self._classes.items():
                if (item, classes.question) in touched:
                    label, source = verdict(records.get(item, {}).get(name, []))
                    rows.append((item, classes.question, classes.position(label), source, now))
        self._database.write_each(_SET_VERDICT, rows)

    def _read(self, condition: str, *parameters: object) -> dict[int, Records]:
        query = (
            "SELECT items.id, question, action, reviewer, tab, class, source, overrules "
            f"FROM reviews JOIN items USING (ticket) WHERE undone IS NULL AND {condition} "
            "ORDER BY reviews.id"
        )
        names = {classes.question: name for name, classes in self._classes.items()}
        found: dict[int, Records] = {}
        with self._database.reading() as connection:
            for row in connection.execute(query, parameters):
                item, question, action, reviewer, tab, k, source, overrules = row
                if (name := names.get(question)) is not None:
                    label = self._classes[name].name_at(k)
                    entry = Entry(action, reviewer, tab, label, source, bool(overrules))
                    found.setdefault(item, {}).setdefault(name, []).append(entry)
        return found
