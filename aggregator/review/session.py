"""One sitting at the review page: give each tab its next row, and store what its reviewer says.

The journal is the only record of the labels, so every tab and process sees the same ones.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from aggregator._errors import InputError
from aggregator.review.cards import Card, Cards, Kind, Label, own_entries, version_of
from aggregator.review.planner import Outlook, Planner
from aggregator.review.project import Project
from aggregator.review.search import Finder
from aggregator.review.team import Pick, Team, overlap_of, sheets_out
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.reviews import Action, Records, Reviewer
from aggregator.storage.verdicts import labels_given

_MOST_IN_HISTORY = 1000


class Session:
    def __init__(
        self,
        project: Project,
        store: AnswerStore,
        retrain: Callable[[], None] | None = None,
        finder: Finder | None = None,
    ) -> None:
        """`store` is a connection of its own, so that a label never waits for a refit's reading."""
        self.project, self.store, self.finder = project, store, finder
        self.cards, self._team = Cards(project, store), Team(project, store)
        self.planner = Planner(project, store, self.cards.items, retrain, finder)
        self._ids = project.worklist.ids
        self._tabs = set[str | None]()
        self._n_passes = Counter[int]()
        """How often this sitting has dealt with each row."""

    def close(self) -> None:
        self.planner.close()
        for tab in self._tabs:
            self.store.holds.release(Reviewer(tab=tab))

    def next_card(self, reviewer: Reviewer, *, doubtful: bool) -> Card | None:
        self._check(reviewer)
        kind = Kind.SEARCH if self.finder else Kind.DOUBTFUL if doubtful else Kind.DRAWN
        pick = self._take_next(reviewer, kind, self.planner.outlook)
        if (pick := pick or self._take_next(reviewer, kind, self.planner.current())) is None:
            return None
        card = self.cards.blind(pick.row, reviewer, Kind.SECOND if pick.is_second else kind)
        return card | {"is_done": False}  # It may once have been skipped.

    def own_card(self, row: int, reviewer: Reviewer) -> Card:
        """Show a row of the reviewer's history. If a colleague has overruled them, show all."""
        own = own_entries(self.cards.records(row), reviewer.name)
        if not own or any(entry.overrules for entry in own.values()):
            return self.lookup(row)
        return self.cards.blind(row, reviewer, self._kind_of(row))

    def lookup(self, row: int) -> Card:
        card = self.cards.lookup(self._row_with_review(row), self.planner.outlook.plan.fits)
        return card | {"number": int(self.project.positions[row]) + 1}

    def give(self, row: int, reviewer: Reviewer, label: Label, kind: Kind, version: int) -> bool:
        """Store a label, or a skip. Refuse if it would replace one that came after `version`."""
        self._check(reviewer)
        task, item = self.project.task, int(self._ids[row])
        try:
            given = {} if label is None else task.read_label(label)
        except InputError:
            raise InputError("that label is not a class; reload the page") from None
        is_lookup = kind is Kind.LOOKUP
        with self.store.atomically():
            records = self.cards.records(row)
            if version_of(records, reviewer, kind) != version and _differs(records, given):
                return False
            # Skipping a row that came up for a new question must not withdraw the earlier answers.
            own = own_entries(records, reviewer.name)
            kept = own if label is None and len(own) < len(records) else {}
            asked = given if is_lookup else [name for name in records if name not in kept]
            labels = {name: given.get(name) for name in asked}
            if labels and kind not in (Kind.DRAWN, Kind.SECOND):
                self.store.labels.withdraw_offers([item])
            self.store.reviews.give(reviewer, {item: labels}, overrules=is_lookup)
        self._n_passes[row] += not is_lookup
        self.planner.replan_soon()
        return True

    def undo(self, reviewer: Reviewer) -> dict[str, Any] | None:
        return self._replay(self.store.reviews.undo, reviewer)

    def redo(self, reviewer: Reviewer) -> dict[str, Any] | None:
        return self._replay(self.store.reviews.redo, reviewer)

    def history(self, reviewer: Reviewer) -> list[dict[str, Any]]:
        actions = self.store.reviews.history(reviewer)[:_MOST_IN_HISTORY]
        rows = self.project.rows_to_show([action.item for action in actions])
        labels = [self.cards.as_label(x.labels) for x in actions if x.item in rows]
        return self.cards.listed(list(rows.values()), labels, [""] * len(rows))

    def progress(self, reviewer: Reviewer) -> dict[str, Any]:
        if is_stale := self.planner.is_stale():
            self.planner.replan_soon()
        outlook, held = self.planner.outlook, self._team.held_by_others(reviewer)
        by_item, disputed = self.store.labels.reviews(), self.store.reviews.disputed()
        items = self.project.rows_of([item for item, review in by_item.items() if review.labels])
        reviews = [by_item[item] for item in items.keys() - disputed]
        own = [x for x in self.store.reviews.history(reviewer) if any(x.labels.values())]
        return outlook.figures | {
            "random": sum(r.is_drawn and bool(r.given) for r in reviews),
            "picked": sum(not r.is_drawn and bool(r.given) for r in reviews),
            "skipped": sum(r.is_drawn and not r.given for r in reviews),
            "own": sum(action.item in items for action in own),
            "disputed": len(items.keys() & disputed),
            "team": [*outlook.figures["team"], *sheets_out(held)],
            "held": len(held),
            "is_stale": is_stale,
        }

    def _check(self, reviewer: Reviewer) -> None:
        self.store.check_classes()
        if not reviewer.name and overlap_of(self.store):
            raise InputError("this review gives some rows to two people, so type your name first")

    def _take_next(self, reviewer: Reviewer, kind: Kind, outlook: Outlook) -> Pick | None:
        """It is one transaction, so that no other process takes the same row."""
        store = self.store
        with store.atomically():
            pick = next(self._team.pick(reviewer, self._open_rows(outlook, kind)), None)
            self._hold(reviewer, [pick.row] if pick else [])
            if pick is None or pick.is_second:
                return pick
            if self.finder and outlook.queue:
                dealt_with = [item for item, x in store.labels.reviews().items() if x.labels]
                seen = self.project.rows_of(dealt_with).values()
                self.finder.offer(store, outlook.queue, [pick.row], seen)
            elif kind is Kind.DRAWN:
                outlook.plan.offer(store, [pick.row])
        return pick

    def _open_rows(self, outlook: Outlook, kind: Kind) -> Iterator[int]:
        """Yield the plan's rows, but for those that have been dealt with since it was made."""
        reviews, disputed = self.store.labels.reviews(), set(self.store.reviews.disputed())
        plan, queue = outlook.plan, outlook.queue
        rows = queue.rows if queue else plan.doubtful if kind is Kind.DOUBTFUL else plan.drawn
        for row in map(int, rows):
            item = int(self._ids[row])
            if (review := reviews.get(item)) is None:
                is_done = False
            elif self.finder and queue:
                # A skipped row comes up once more, if only it keeps the reader from stopping.
                is_passed = self._n_passes[row] >= (2 if queue.needs_only_passed_rows else 1)
                is_done = self.finder.question in review.given or item in disputed or is_passed
            else:
                # A row comes up again for a new question, or if it was skipped only as doubtful.
                is_done = len(review.labels) == len(self.project.task.questions)
                if kind is Kind.DRAWN:
                    is_done &= bool(review.given) or review.is_drawn or item in disputed
            if not is_done:
                yield row

    def _hold(self, reviewer: Reviewer, rows: list[int]) -> None:
        self._tabs.add(reviewer.tab)
        self._team.hold(reviewer, rows)

    def _replay(
        self, change: Callable[[Reviewer], Action | None], reviewer: Reviewer
    ) -> dict[str, Any] | None:
        with self.store.atomically():
            self.store.check_classes()
            if (action := change(reviewer)) is None:
                return None
            if (row := self.project.rows_to_show([action.item]).get(action.item)) is None:
                raise InputError("that label is for a row that this review can't show, so it stays")
            if not action.overrules:
                self._hold(reviewer, [row])
        del self._n_passes[row]
        self.planner.replan_soon()
        if action.overrules:
            card = self.lookup(row)
        else:
            card = self.cards.blind(row, reviewer, self._kind_of(row))
        return {"card": card, "label": self.cards.as_label(action.labels)}

    def _kind_of(self, row: int) -> Kind:
        review = self.store.labels.reviews().get(int(self._ids[row]))
        if review and review.is_drawn:
            return Kind.DRAWN
        return Kind.SEARCH if self.finder else Kind.DOUBTFUL

    def _row_with_review(self, row: int) -> int:
        """Of the rows that hold one item, the one with a review speaks for all."""
        fingerprints = self.project.worklist.fingerprints
        reviews = self.store.labels.reviews()
        reviewed = self.project.rows_to_show([item for item, x in reviews.items() if x.labels])
        if row in reviewed.values():
            return row
        return next((x for x in reviewed.values() if fingerprints[x] == fingerprints[row]), row)


def _differs(records: Records, given: dict[str, str]) -> bool:
    """Say whether any label that stands is not among those given."""
    return any(
        label != given.get(name)
        for name, record in records.items()
        for label in labels_given(record).values()
    )
