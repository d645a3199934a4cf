"""One question's answers and true labels, in a store that may hold several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL
from aggregator._tickets import served_label
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.labels import MOST_LABELS, LabelSet, TrueLabel
from aggregator.ensemble.repeats import find_among
from aggregator.storage.classes import StoredClasses
from aggregator.storage.database import in_columns
from aggregator.storage.items import NARROW
from aggregator.storage.labels import FROM_A_COLUMN, IS_DISPUTED, SKIPPED, TEACHES
from aggregator.storage.outcome_arrays import read_answers, read_outcomes

if TYPE_CHECKING:
    from aggregator.storage.answer_store import AnswerStore

_NO_PROVIDER = -1
_IN_A_TAB = "id IN (SELECT item FROM holds WHERE tab NOT NULL)"


@dataclass(frozen=True)
class ItemLabels:
    """One question's true labels, with an entry for each of some items."""

    classes: Ints
    """A class, or `GAP`."""
    is_random: Bools
    teaches: Bools
    """A label from `--truth-column` only measures."""
    is_skipped: Bools
    """A review left the item without a label, because it was passed over or is disputed."""
    is_disputed: Bools
    was_shown: Bools
    """The item has no label, although a page has shown it, or it once had one."""
    is_reviewed: Bools
    """A person gave the label, and not a column."""
    draw_weights: Floats
    """They are above 0 where the item was offered as a drawn one."""
    draws: Ints
    """The serial of the draw that offered it, or 0."""

    @property
    def is_drawn(self) -> Bools:
        """The item was offered as a drawn one, or the user picked it at random."""
        return self.is_random | (self.draw_weights > 0)

    @property
    def n_offered(self) -> int:
        return int(np.sum((self.draw_weights > 0) & (self.classes != GAP)))


class ProviderColumns(NamedTuple):
    covers: Bools
    """(providers, classes): the classes that each knows."""
    families: list[str | None]
    prices: Floats
    """The price of a call, or NaN."""


@dataclass(frozen=True)
class StoredQuestion:
    """Items are named by their ids. A provider that the store doesn't have gave no answers."""

    store: "AnswerStore"
    name: str
    classes: StoredClasses

    def providers(self) -> list[str]:
        """Return those that answer it, or once did. A candidate is none of them."""
        query = "SELECT name FROM providers WHERE name NOT NULL AND former_name NOT NULL"
        candidates = {name for (name,) in self.store.database.rows(query)}
        names = [name for name in self._provider_ids() if name not in candidates]
        covers = self.describe(names).covers
        return [name for name, known in zip(names, covers, strict=True) if known.any()]

    def describe(self, names: Sequence[str]) -> ProviderColumns:
        """One that the store doesn't have knows every class."""
        query = "SELECT name, covers, CAST(family AS TEXT), price FROM providers"
        with self.store.database.reading() as connection:
            found = {name: rest for name, *rest in connection.execute(query)}
            rows = [found.get(name, [None, None, None]) for name in names]
            covers = np.array([self.classes.covers(row[0]) for row in rows], bool)
            return ProviderColumns(
                covers=covers.reshape(len(names), len(self.classes.current)),
                families=[row[1] for row in rows],
                prices=np.array([row[2] for row in rows], float),
            )

    def prices(self, names: Sequence[str]) -> Floats:
        """Return the price of a call, or NaN. One by the token is known only from what was paid."""
        prices = self.describe(names).prices
        if not np.isnan(prices).any():
            return prices
        return np.where(np.isnan(prices), self.store.outcomes.mean_costs(names), prices)

    def read(
        self, items: Ints, names: Sequence[str], *, votes_only: bool = False
    ) -> dict[str, NDArray[Any]]:
        """Return these providers' outcomes, as arrays of the exchange layout."""
        database, providers = self.store.database, self._columns(names)
        return read_outcomes(database, items, *providers, self.classes, votes_only=votes_only)

    def read_answers(self, items: Ints, names: Sequence[str]) -> Floats:
        """Return (items, providers, classes), with NaN for a gap."""
        return read_answers(self.store.database, items, *self._columns(names), self.classes)

    def gaps(self, items: Ints, names: Sequence[str]) -> tuple[Bools, Bools]:
        """Mark, by item and provider, where the last call failed and where none was wanted."""
        return self.store.outcomes.gaps(self.store.items.holders(items), names)

    def local(self, items: Ints) -> tuple[Bools, Bools]:
        """Mark the items that the local model answered, and those of which it was not sure."""
        if not self.store.local_answers.exist():
            return np.zeros(len(items), bool), np.zeros(len(items), bool)
        return self.store.local_answers.mark(self.store.items.holders(items))

    def local_answers(self, items: Ints) -> Floats:
        """Return (items, classes), with a row of NaN where the local model gave no answer."""
        classes = self.classes
        answers = np.full((len(items), len(classes.current)), np.nan)
        query = "SELECT key, vote, vector FROM json_each(?) JOIN local_answers ON item = value"
        with self.store.database.reading() as connection:
            cursor = connection.execute(query, [str(self.store.items.holders(items).tolist())])
            for places, votes, vectors in in_columns(cursor, classes.rows_at_once):
                answers[list(places)] = classes.decode(classes.decode_votes(votes), vectors)
        return answers

    def answers(self, items: Ints) -> list[dict[str, Floats]]:
        """Return each item's answers by name, as a result has them."""
        providers = self.providers()
        parts = self.read_answers(items, providers), self.local_answers(items)[:, None]
        names = [*providers, LOCAL_MODEL]
        return [
            {name: row for name, row in zip(names, item, strict=True) if not np.isnan(row[0])}
            for item in np.concatenate(parts, axis=1)
        ]

    def true_labels(self, items: Ints) -> ItemLabels:
        query = (
            f"SELECT id, coalesce(class, {GAP}), chosen_at_random, {TEACHES}, "
            f"{SKIPPED}, {IS_DISPUTED}, class IS NULL AND (taken_back NOT NULL OR {_IN_A_TAB}), "
            f"class IS NOT NULL AND NOT {FROM_A_COLUMN}, draw_weight, draw "
            "FROM truths JOIN items USING (ticket) WHERE question = ?"
        )
        dtypes = [np.int64, np.int64, bool, bool, bool, bool, bool, bool, np.float64, NARROW]
        with self.store.database.reading():
            found, classes, *flags = self.store.database.columns(
                query, dtypes, self.classes.question
            )
            classes = self.classes.decode_votes(classes.tolist())
        places = find_among(items, found)
        flags = [np.append(each, False)[places] for each in flags]
        return ItemLabels(np.append(classes, GAP).astype(NARROW)[places], *flags)

    def label_changes(self, after: float) -> LabelSet:
        """Return the labels, withdrawals and skips that are later than this Unix time.

        A label with no time has 0. One whose item has no answers can't teach, and is left out.
        """
        classes, database = self.classes, self.store.database

        def latest(when: str, condition: str) -> list[Any]:
            query = (
                f"SELECT ticket, coalesce({when}, 0) AS at, id, class, chosen_at_random, "
                "draw_weight "
                f"FROM truths JOIN items USING (ticket) WHERE {condition} AND question = ? "
                "AND at > ? ORDER BY at DESC, truths.rowid DESC LIMIT ?"
            )
            return database.rows(query, classes.question, after, MOST_LABELS)[::-1]

        with database.reading():
            given = latest("time", TEACHES)
            taken_back = latest("taken_back", f"taken_back NOT NULL AND NOT {TEACHES}")
            skipped = latest("time", f"{SKIPPED} AND (chosen_at_random OR draw_weight)")
            names = [classes.own[row[3]].successor for row in given]
        answers = self.answers(np.array([row[2] for row in given], np.int64))
        labels = []
        for (ticket, when, *_, is_random, weight), name, own in zip(
            given, names, answers, strict=True
        ):
            label = TrueLabel.of(ticket, when, name, is_random, own)
            labels.append(replace(label, served=self._served_label(ticket), draw_weight=weight))
        return LabelSet(
            [label for label in labels if label.providers],
            taken_back={ticket: when for ticket, when, *_ in taken_back},
            skipped={ticket: when for ticket, when, *_ in skipped},
        )

    def served(self, items: Ints) -> Ints:
        """Return the class that a stream had given each item that has a label, or else `GAP`."""
        classes, database = self.classes, self.store.database
        places = {name: k for k, name in enumerate(classes.current)}
        query = (
            "SELECT id, ticket FROM truths JOIN items USING (ticket) "
            "WHERE question = ? AND class NOT NULL AND position IS NULL"
        )
        with database.reading() as connection:
            rows = connection.execute(query, [classes.question])
            found = {item: self._served_label(ticket) for item, ticket in rows}
        labels = np.array([*(places.get(x or "", GAP) for x in found.values()), GAP], NARROW)
        served: Ints = labels[find_among(items, np.array(list(found)))]
        return served

    def _served_label(self, ticket: str) -> str | None:
        renames, questions = self.classes.renames, self.store.task.by_name
        return renames.get(served_label(ticket, self.name, list(renames), questions) or "")

    def _columns(self, names: Sequence[str]) -> tuple[Ints, Bools]:
        """Return these providers' ids, and the classes that each knows."""
        ids = self._provider_ids()
        return np.array([ids.get(name, _NO_PROVIDER) for name in names]), self.describe(
            names
        ).covers

    def _provider_ids(self) -> dict[str, int]:
        """Return them by name, oldest first."""
        query = "SELECT CAST(name AS TEXT), id FROM providers WHERE name NOT NULL ORDER BY id"
        return dict(self.store.database.rows(query))
