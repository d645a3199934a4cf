"""What people said of one item and question, and the true label that follows from it."""

from collections.abc import Sequence
from typing import NamedTuple

from aggregator.storage.labels import DISPUTED, REVIEW, TAKEN_BACK


class Entry(NamedTuple):
    """One line of an item's record. A record lists them oldest first, without undone ones."""

    action: int
    reviewer: str | None
    """Empty if no name was given. None stands for what the item had from elsewhere."""
    tab: str | None
    """None if it came from a file."""
    label: str | None
    """None stands for a skip."""
    source: str | None
    overrules: bool
    """It takes the place of all that was said before, which its reviewer could see."""


class Verdict(NamedTuple):
    label: str | None
    source: str | None


def standing(record: Sequence[Entry]) -> dict[str | None, Entry]:
    """Return each reviewer's latest entry, unless it has been overruled."""
    said: dict[str | None, Entry] = {}
    for entry in record:
        if entry.overrules:
            said.clear()
        # A sheet that is imported again under a name must not count as two people's.
        if "" in said and said[""].label == entry.label:
            del said[""]
        said[entry.reviewer] = entry
    if any(entry.label is not None for name, entry in said.items() if name is not None):
        said.pop(None, None)  # A reviewer outranks a column.
    return said


def labels_given(record: Sequence[Entry]) -> dict[str | None, str]:
    """Return the labels that stand, by reviewer."""
    return {name: x.label for name, x in standing(record).items() if x.label is not None}


def verdict(record: Sequence[Entry]) -> Verdict:
    said = list(standing(record).values())
    given = [entry for entry in said if entry.label is not None]
    if len({entry.label for entry in given}) > 1:
        return Verdict(None, DISPUTED)
    if not said:
        return Verdict(None, TAKEN_BACK)
    last = (given or said)[-1]
    return Verdict(last.label, last.source)


def independent(record: Sequence[Entry]) -> dict[str, str]:
    """Return the labels that named reviewers gave before anybody overruled.

    Once there are two, their reviewers may learn that they disagree, so no change counts.
    """
    said: dict[str, str] = {}
    for entry in record:
        if entry.overrules and entry.reviewer is not None:
            break
        if not entry.reviewer or (entry.reviewer in said and len(said) > 1):
            continue
        if entry.label is None:
            said.pop(entry.reviewer, None)
        else:
            said[entry.reviewer] = entry.label
    return said


def caught_up(record: list[Entry], stored: Verdict) -> list[Entry]:
    """Add any change that came from elsewhere, such as a column, so that an undo restores it."""
    if stored.label is None and stored.source not in (REVIEW, DISPUTED):
        stored = Verdict(None, TAKEN_BACK)
    if stored == verdict(record) or stored.source == DISPUTED:
        return record
    return [*record, Entry(0, None, None, stored.label, stored.source, overrules=True)]
