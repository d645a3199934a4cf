"""Store the labels of an imported file, unless they would replace others unasked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from aggregator._errors import ConfigError, InputError
from aggregator.config.task import Task
from aggregator.ensemble.draws import Stage, count_reached
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.reviews import Records, Reviewer
from aggregator.storage.verdicts import labels_given, verdict

_PROPERTY = "sheets"
MOST_EXPORTS, _MOST_LISTED = 20, 100
_ByItem = dict[int, dict[str, str]]
"""Labels by item, and then by question."""


class _Conflict(NamedTuple):
    item: int
    question: str
    old: str
    new: str


class EarlierImport(NamedTuple):
    action: int
    reviewer: str
    labels: _ByItem


@dataclass
class FileLabels:
    """The labels in a file, and where each item's are. An item with empty cells is listed too."""

    by_item: _ByItem = field(default_factory=dict)
    places: dict[int, str] = field(default_factory=dict)
    searched: set[int] = field(default_factory=set)
    """The items that a search put on their sheet, and not a draw."""

    def add(self, item: int, labels: Mapping[str, str], place: str) -> None:
        own = self.by_item.setdefault(item, {})
        for question, label in labels.items():
            first = self.places.setdefault(item, place)
            if own.setdefault(question, label) != label:
                raise InputError(f"{first} and {place} give one item two labels; keep one")

    def has_all(self, labels: _ByItem) -> bool:
        return all(own.items() <= self.by_item.get(x, {}).items() for x, own in labels.items())

    def leave_out(self, imports: Iterable[EarlierImport]) -> None:
        for each in imports:
            for item, own in each.labels.items():
                self.by_item[item] = {q: x for q, x in self.by_item[item].items() if q not in own}


@dataclass(frozen=True)
class Imported:
    reviewer: str
    n_labels: int
    n_changed: int
    n_outdated: int
    n_skipped: int
    """Rows that came back empty or not at all, although later rows of their sheet have labels."""
    n_disputed: int
    """Rows on which the file disagrees with another reviewer."""
    n_awaited: int
    """Rows that the reviewer held and left without a label. They hold up other people's labels."""
    is_of_search: bool
    action: int | None
    """The number under which a sheet's new labels were stored, if it had any."""
    repeated: Sequence[EarlierImport] = ()
    """Other people's imports whose labels the sheet has too."""


class Sheets(BaseModel):
    """What a journal remembers of its spreadsheets. Its field names are stored."""

    exports: list[list[int]] = []
    """The items of each sheet of a draw, from the top."""
    owners: list[tuple[str, set[int]]] = []
    """For whom each sheet was made, if for anyone, and its items."""
    imports: dict[int, str] = {}
    """Where each named sheet was imported from, by the action that stored its labels."""
    search: tuple[str, float | None] | None = None
    """The class and the recall that the latest sheet of a search was after."""

    @classmethod
    def read(cls, store: AnswerStore) -> Self:
        return store.properties.get(_PROPERTY, cls.model_validate_json) or cls()

    def write(self, store: AnswerStore) -> None:
        store.properties.set(_PROPERTY, self.model_dump_json())

    def note_export(self, items: list[int]) -> None:
        self.exports = [*self.exports, items][-MOST_EXPORTS:]

    def owner_of(self, items: set[int]) -> str:
        """Return the reviewer whose sheet had just these items, or else had them among others."""
        names = {name for name, sheet in self.owners if items == sheet}
        names = names or {name for name, sheet in self.owners if items < sheet}
        if len(names) > 1:
            raise ConfigError(
                "these rows are on several people's sheets; say whose labels they are with "
                "--reviewer"
            )
        return names.pop() if names else ""

    def were_given(self, name: str, items: Iterable[int]) -> bool:
        """Say whether all these items were on sheets that were made for this person."""
        return not set(items).difference(*(sheet for each, sheet in self.owners if each == name))

    def exported_with(self, items: set[int]) -> list[list[int]]:
        """Exports overlap, so prefer the smallest one that these items could have come from."""
        if whole := [export for export in self.exports if items and items <= set(export)]:
            return [min(whole, key=len)]
        return [export for export in self.exports if items.intersection(export)]


def import_labels(
    store: AnswerStore, found: FileLabels, name: str, *, is_sheet: bool, overwrite: bool
) -> Imported:
    """Unless they come from a sheet, the labels are corrections, which overrule the reviewers."""
    given = {item: labels for item, labels in found.by_item.items() if labels}
    reviewer, is_blind = Reviewer(name), is_sheet and bool(name)
    with store.atomically():
        records = store.reviews.records(given)
        differing, fresh = _differences(given, records, name if is_blind else "")
        if not is_sheet:  # A correction settles a disagreement, even if it takes one side.
            disputed = given.keys() & store.reviews.disputed()
            fresh |= {item: given[item] for item in disputed}
        conflicts = _conflicts(fresh, records, name if is_sheet else None)
        if not overwrite:
            _refuse(conflicts, found.places, advises_name=is_sheet and not name)
        skipped, action = set[int](), None
        if is_sheet:
            skipped = _skipped(store, found)
            store.labels.withdraw_offers(found.searched & fresh.keys())
            said = {item: _gaps(records[item], name) | labels for item, labels in fresh.items()}
            said |= {item: dict.fromkeys(store.task.by_name) for item in skipped}
            overruling = {} if is_blind else {item: fresh[item] for item, *_ in conflicts}
            action = store.reviews.give(reviewer, said) if said else None
        else:
            store.labels.withdraw_offers(overruling := fresh)
        store.reviews.give(reviewer, overruling, overrules=True)
        return Imported(
            reviewer=name,
            n_labels=len(given),
            n_changed=len(fresh),
            n_outdated=len(differing.keys() - fresh),
            n_skipped=len(skipped),
            n_disputed=len(fresh.keys() & store.reviews.disputed()),
            n_awaited=_end_holds(store, reviewer, found) if is_blind else 0,
            is_of_search=bool(found.searched),
            action=action,
        )


def repeated_imports(
    store: AnswerStore, sheets: Sheets, found: FileLabels, name: str, place: str
) -> list[EarlierImport]:
    """Return other people's imports of this same sheet, which must not count as agreement.

    Two people who agree on every row have separate files, each made for its reviewer.
    """
    repeated = []
    for action, earlier_place in sheets.imports.items() if name else ():
        other, labels = store.reviews.labels_of(action)
        if labels and other != name and found.has_all(labels):
            is_shared = sheets.were_given(name, labels) and sheets.were_given(other, labels)
            if not is_shared or earlier_place == place:
                repeated.append(EarlierImport(action, other, labels))
    return repeated


def has_new_labels(store: AnswerStore, found: FileLabels) -> bool:
    _, fresh = _differences(found.by_item, store.reviews.records(found.by_item), "")
    return bool(fresh)


def _gaps(records: Records, name: str) -> dict[str, str | None]:
    """In a row that has labels, an empty cell is a skip, unless it was filled in before."""
    return {question: None for question, x in records.items() if name not in labels_given(x)}


def _skipped(store: AnswerStore, found: FileLabels) -> set[int]:
    """Return the drawn rows that have no label, although later rows of their sheet have."""
    reviews, skipped = store.labels.reviews(), set()
    open_rows = {item: review for item, review in reviews.items() if not review.given}
    drawn = found.by_item.keys() - found.searched
    for export in Sheets.read(store).exported_with(drawn):
        stages = np.full(len(export), Stage.KNOWN)
        stages[[item in open_rows for item in export]] = Stage.UNLABELLED
        stages[[bool(found.by_item.get(item)) for item in export]] = Stage.LABELLED
        n_reached = count_reached(stages)
        for place in np.flatnonzero(stages == Stage.UNLABELLED):
            review = open_rows[export[place]]
            # An earlier release shuffled its sheets, and didn't keep their order.
            if not review.labels and (review.is_random or (review.is_drawn and place < n_reached)):
                skipped.add(export[place])
    return skipped


def _end_holds(store: AnswerStore, reviewer: Reviewer, found: FileLabels) -> int:
    """Free the sheet's rows. Count those without a label, if a colleague has later rows."""
    holders, reviews = store.holds.current(), store.labels.reviews()
    held = [item for item, names in holders.items() if reviewer in names]
    if not found.by_item.keys() & held:  # It is an earlier sheet, and the latest is still out.
        return 0
    store.holds.release(reviewer)
    if store.reviews.names() == [reviewer.name] and any(found.by_item.values()):
        return 0
    return sum(item in reviews and not reviews[item].labels for item in held)


def _differences(
    given: _ByItem, records: Mapping[int, Records], name: str
) -> tuple[_ByItem, _ByItem]:
    """Return the labels that the reviewer doesn't have yet, and those of them that are news.

    A cell that is as it was at the last import must not undo a correction made since. A file
    without a name may be anybody's.
    """
    differing: _ByItem = {}
    fresh: _ByItem = {}
    for item, labels in given.items():
        for question, label in labels.items():
            record = records[item][question]
            stands = labels_given(record)
            imported = {x.reviewer: x.label for x in record if x.tab is None and x.label}
            # A reviewer's label teaches, and one from a column may not.
            own = [name] if name else [each for each in stands | imported if each is not None]
            if label not in map(stands.get, own):
                differing.setdefault(item, {})[question] = label
                if not stands or label not in map(imported.get, own):
                    fresh.setdefault(item, {})[question] = label
    return differing, fresh


def _conflicts(
    labels: _ByItem, records: Mapping[int, Records], name: str | None
) -> list[_Conflict]:
    """List the labels that would replace others. `name` is a sheet's, and None for corrections."""
    conflicts = []
    for item, own in labels.items():
        for question, new in own.items():
            stands = labels_given(records[item][question])
            old = stands.get(name) or stands.get(None)
            if not name:  # Only a named sheet's labels can stand beside a colleague's.
                old = old or verdict(records[item][question]).label
            if old not in (None, new):
                conflicts.append(_Conflict(item, question, str(old), new))
    return conflicts


def _refuse(conflicts: list[_Conflict], places: Mapping[int, str], *, advises_name: bool) -> None:
    if not conflicts:
        return
    lines = [
        f"{places[item]}: {f'for {question}, ' if question else ''}{old!r} is now {new!r}"
        for item, question, old, new in conflicts[:_MOST_LISTED]
    ]
    if n_more := len(conflicts) - len(lines):
        lines.append(f"and {n_more:,} more")
    advice = "Settle those rows, or add --overwrite to take the new labels"
    if advises_name:
        advice += ". If they are a second person's, add --reviewer NAME to keep both"
    raise ConfigError(
        f"{len(conflicts):,} labels disagree with labels that were given before:\n  "
        + "\n  ".join(lines)
        + f"\nNothing was imported. {advice}"
    )


def task_with_old_names(store: AnswerStore) -> Task:
    """A file may have been written before a class was renamed."""
    questions = tuple(
        each.model_copy(update={"renamed_classes": store.questions[each.name].classes.renames})
        for each in store.task.questions
    )
    return Task(questions=questions, is_multi_label=store.task.is_multi_label)
