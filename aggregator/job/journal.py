"""A bulk job's recording, with one item for each row of its input.

Rows are recognised by keyed fingerprints of their items, never by position, so an edited or
reordered input keeps the answers that still apply and no others.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, StateError
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.repeats import find_among
from aggregator.job.scan import Scan
from aggregator.storage.answer_store import AnswerStore, is_store, read_property
from aggregator.storage.atomic import locked
from aggregator.storage.items import GONE, number_items
from aggregator.tables import Table

COMBINED = "combined"
"""The property that marks a journal of `aggregator combine`."""
_INPUT = "digest of the input"


@dataclass(frozen=True)
class Changes:
    """How the input differs from the last run's."""

    added: int
    removed: int
    is_reordered: bool
    n_reviews: int
    """How many of the last run's rows were reviewed."""
    n_reviews_gone: int

    def refuse_to_lose_reviews(self, journal: Path) -> None:
        """Rows that were deleted may take their reviews along. Rows that were altered may not."""
        if self.n_reviews < 2 * self.n_reviews_gone <= 2 * self.added:
            raise ConfigError(
                f"{self.n_reviews_gone:,} of the {self.n_reviews:,} reviewed rows in {journal} are "
                "not in this input, so the output would lose their labels. If the input should "
                "have those rows, check --column and --encoding, and whether a program has "
                "altered the items. For new items, name another --output and add --learn-from "
                f"{journal}. To go on without those labels, add --overwrite; the journal keeps them"
            )

    def notes(self, advice: str) -> Iterator[str]:
        if self.added or self.removed or self.is_reordered:
            order = ", and the order differs" if self.is_reordered else ""
            yield (
                f"The input has changed since the last run: {self.added:,} rows are new or "
                f"edited, {self.removed:,} are gone{order}. "
                "Only unchanged items keep what the journal has for them."
            )
        if self.n_reviews_gone:
            yield (
                f"{self.n_reviews_gone:,} of the rows that are gone were reviewed. Their labels "
                f"are set aside in the journal, and come back if their items do.{advice}"
            )


def journal_beside(output: Path) -> Path:
    return Path(f"{output}.journal.db")


def find_store(given: Path, journal: Path | None) -> Path:
    """Return the journal that a user means by a job's output. A store stands for itself."""
    if journal is None:
        is_itself = given.is_file() and not journal_beside(given).exists() and is_store(given)
        journal = given if is_itself else journal_beside(given)
    if not journal.is_file():
        raise ConfigError(f"there is no journal at {journal}; name it with --journal")
    return journal


def journals_in(folders: Iterable[Path]) -> list[Path]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    return [path for folder in distinct for path in sorted(folder.glob("*.journal.db"))]


def is_of_combine(path: Path) -> bool:
    """Say whether the file is a journal of answers that a table gave, and no provider."""
    return path.is_file() and read_property(path, COMBINED) is not None


@contextmanager
def open_journal(path: Path, settings: Settings, *, is_trial: bool) -> Iterator["Journal"]:
    """Only one run at a time gets it, unless that run `is_trial` and so changes only a copy."""
    with nullcontext() if is_trial else locked(path, 0):
        if is_of_combine(path):
            raise StateError(
                f"{path} is the journal of `aggregator combine`, and was left as it is; "
                "name another --output or --journal"
            )
        store = AnswerStore(path, settings.task, is_trial=is_trial)
        with closing(store):
            yield Journal(store, settings.key_file)


class Journal:
    """Call `match`, then `adopt`. After that, `ids` holds the store's id for each input row.

    `holders` has the ids under which the rows' outcomes stand, which equal items share.
    """

    def __init__(self, store: AnswerStore, key_file: Path | None) -> None:
        self.store, self.key = store, store.journal_key(key_file)
        self.ids = self.holders = self._old_positions = self._gone = np.zeros(0, np.int64)

    def match(self, scanned: Scan) -> Changes | None:
        """Pair the input's rows with the journal's, and change nothing. None if it has none."""
        ids, holders, positions, known = self.store.items.of_inputs()
        labelled = self.store.items.reviewed()
        reviewed = np.unique(labelled.fingerprints[labelled.positions >= 0])
        scanned.recognise(known)
        found = _pair_up(scanned.fingerprints, known)
        self.ids, self.holders = np.append(ids, 0)[found], np.append(holders, 0)[found]
        self._old_positions = before = np.append(positions, GONE)[found]
        kept = before[before != GONE]
        n_added, n_removed = len(before) - len(kept), int(np.sum(positions != GONE)) - len(kept)
        self._gone = ids[(positions != GONE) & ~np.isin(ids, self.ids)]
        n_reviews_gone = int(np.sum(find_among(reviewed, scanned.fingerprints) < 0))
        is_reordered = bool((np.diff(kept) < 0).any())
        changes = Changes(n_added, n_removed, is_reordered, len(reviewed), n_reviews_gone)
        return changes if len(ids) else None

    def adopt(self, fingerprints: NDArray[np.bytes_]) -> None:
        """Make the journal's rows those of the input. Those that went are kept, set aside."""
        items, is_new = self.store.items, self.ids == 0
        moved = np.flatnonzero(~is_new & (self._old_positions != np.arange(len(is_new))))
        self._old_positions = np.zeros(0, np.int64)  # It would take memory for the whole job.
        with self.store.atomically():
            self.ids[is_new] = items.add_rows(np.flatnonzero(is_new), fingerprints[is_new])
            items.set_positions(self.ids[moved], moved)
            items.set_positions(self._gone, np.full(len(self._gone), GONE))
            self.store.properties.set(_INPUT, None)
            self._pass_on_reviews(fingerprints)
            self._share_outcomes(fingerprints)

    def note_input(self, table: Table) -> None:
        """Remember the file whose rows were adopted, so that a review need not scan it."""
        self.store.properties.set(_INPUT, self._digest_of(table))

    def has_rows_of(self, table: Table) -> bool:
        """Say whether the journal's rows are known to be just those of this table."""
        noted = self.store.properties.get(_INPUT)
        return noted is not None and noted == self._digest_of(table)

    def _digest_of(self, table: Table) -> bytes | None:
        digest = table.digest()
        return digest and self.key.hash(digest)

    def _pass_on_reviews(self, fingerprints: NDArray[np.bytes_]) -> None:
        """Give the review of a row that went to another row that holds the same item."""
        reviewed = self.store.items.reviewed()
        gone = reviewed.where(reviewed.positions == GONE)
        if len(gone.ids):
            heirs = find_among(gone.fingerprints, fingerprints)
            has_heir = heirs >= 0
            self.store.labels.move(gone.ids[has_heir], self.ids[heirs[has_heir]])

    def _share_outcomes(self, fingerprints: NDArray[np.bytes_]) -> None:
        """Let the oldest of the rows that hold one item keep the outcomes of them all."""
        groups = number_items(fingerprints)
        oldest = np.full(len(groups), self.ids.max(initial=0))
        np.minimum.at(oldest, groups, self.ids)
        before, self.holders = self.holders, oldest[groups]
        rows = np.flatnonzero(np.where(before == 0, self.ids, before) != self.holders)
        self.store.items.set_holders(self.ids[rows], before[rows], self.holders[rows])

    def first_rows(self) -> Ints:
        """Return, for each row, the first row that holds the same item."""
        return find_among(self.holders, self.holders)


def _pair_up(wanted: NDArray[np.bytes_], known: NDArray[np.bytes_]) -> Ints:
    """Return each wanted value's place in `known`, or -1. Repeated values pair off in order."""
    if np.array_equal(wanted, known):
        return np.arange(len(known))
    found = np.full(len(wanted), -1)
    if not len(known):
        return found
    ours, theirs = np.argsort(wanted, kind="stable"), np.argsort(known, kind="stable")
    wanted, known = wanted[ours], known[theirs]
    repeats = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
    places = np.searchsorted(known, wanted) + repeats
    is_found = places < np.searchsorted(known, wanted, side="right")
    found[ours[is_found]] = theirs[places[is_found]]
    return found
