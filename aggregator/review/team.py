"""Share a store's rows among reviewers, who may work in tabs, in sheets or in other processes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator.review.project import Project
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.reviews import Records, Reviewer
from aggregator.storage.verdicts import independent
from aggregator.tables.names import fold

_OVERLAP, _LONGEST_NAME = "overlap", 80


class Pick(NamedTuple):
    row: int
    is_second: bool
    """Another reviewer has labelled it already."""


def read_name(store: AnswerStore, given: str) -> str:
    """Return the name as the store first had it, so that a change of case makes no new person."""
    name = " ".join(given.split())
    if len(name) > _LONGEST_NAME or not name.replace("\u200c", "").isprintable():
        raise InputError(f"a reviewer's name must be plain text of up to {_LONGEST_NAME} letters")
    known = store.reviews.names() if name else []
    return next((each for each in known if fold(each) == fold(name)), name)


def check_overlap(share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        raise ConfigError(f"--overlap must be a share from 0 to 1, such as 0.2, not {share:g}")


def keep_overlap(store: AnswerStore, share: float | None) -> None:
    """The share holds for every reviewer of the store, until another is given."""
    if share is not None:
        store.properties.set(_OVERLAP, share)


def overlap_of(store: AnswerStore) -> float:
    return store.properties.get(_OVERLAP, float) or 0.0


class Team:
    def __init__(self, project: Project, store: AnswerStore) -> None:
        self._project, self._store, self._ids = project, store, project.worklist.ids
        rng = np.random.default_rng([project.worklist.seed, 0, 1])
        self._numbers = rng.random(self._ids.max() + 1, np.float32)
        """By id. An item is for two people if its number is below the share."""

    def pick(self, reviewer: Reviewer, rows: Iterable[int]) -> Iterator[Pick]:
        """Yield the rows that await this reviewer's second opinion, and then the free `rows`."""
        share, holders = overlap_of(self._store), self._other_holders(reviewer)
        if share:
            for row in self._second_opinions(reviewer, share, holders):
                yield Pick(row, is_second=True)
        for row in rows:
            item = int(self._ids[row])
            names = [each.name for each in holders.get(item, [])]
            has_room = len(names) == 1 and names[0] not in ("", reviewer.name)
            if not names or (has_room and self._numbers[item] < share):
                yield Pick(row, is_second=False)

    def hold(self, reviewer: Reviewer, rows: list[int]) -> None:
        """A sheet without a name holds nothing, so the next sheet repeats its rows."""
        if reviewer.name or reviewer.tab is not None:
            self._store.holds.take(reviewer, self._ids[rows].tolist())

    def held_by_others(self, reviewer: Reviewer) -> dict[int, list[Reviewer]]:
        """Return who holds each item that has not been reviewed yet."""
        reviews = self._store.labels.reviews()
        return {
            item: holders
            for item, holders in self._other_holders(reviewer).items()
            if item not in reviews or not reviews[item].labels
        }

    def _other_holders(self, reviewer: Reviewer) -> dict[int, list[Reviewer]]:
        def is_other(holder: Reviewer) -> bool:
            if holder.tab is None or reviewer.tab is None:
                return holder.name != reviewer.name
            return holder.tab != reviewer.tab

        current = self._store.holds.current().items()
        others = {item: list(filter(is_other, holders)) for item, holders in current}
        return {item: holders for item, holders in others.items() if holders}

    def _second_opinions(
        self, reviewer: Reviewer, share: float, holders: Mapping[int, list[Reviewer]]
    ) -> list[int]:
        items = []
        for item, records in self._store.reviews.every_record().items():
            if item < len(self._numbers) and self._numbers[item] < share:
                first = _only_reviewer(records, besides=reviewer.name)
                if first and all(each.name == first for each in holders.get(item, [])):
                    items.append(item)
        return list(self._project.rows_to_show(items).values())


def sheets_out(held: Mapping[int, list[Reviewer]]) -> list[str]:
    """Say whose sheets have rows that are not back yet."""
    counts = Counter(each.name for holders in held.values() for each in holders if each.tab is None)
    return [
        f"{count:,} rows are out on the sheet of {name!r}. Labels for the rows that follow them "
        "teach at once, and measure when that sheet has been imported. To free its rows, "
        "import it empty."
        for name, count in counts.items()
    ]


def _only_reviewer(records: Records, besides: str) -> str | None:
    """Return the one other person who has labelled the item, if a second opinion would count."""
    entries = [x for record in records.values() for x in record if x.reviewer is not None]
    if any(entry.overrules or entry.reviewer == besides for entry in entries):
        return None
    names = {name for record in records.values() for name in independent(record)}
    return names.pop() if len(names) == 1 else None
