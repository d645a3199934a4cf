"""A bulk job's recording, with one item for each row of its input.

Rows are recognised by keyed fingerprints of their items, never by position, so an edited or
reordered input keeps the answers that still apply and no others.
"""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, StateError
from aggregator.config.settings import Settings
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.job.scan import Scan
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.atomic import locked
from aggregator.storage.hashed_store import KEY_CHECK, Key, load_key
from aggregator.storage.items import FINGERPRINT, GONE
from aggregator.storage.schema import ANSWERED, FORMAT, HOLDER, REVIEW
from aggregator.storage.sqlite import get_property, read_columns, value_of

COMBINED = "combined"
"""The property that marks a journal of `aggregator combine`."""
OUTCOMES_OF = "FROM outcomes JOIN providers ON providers.id = provider WHERE name = ?"
_REVIEWED = f"FROM truths JOIN items USING (ticket) WHERE source = '{REVIEW}' AND class NOT NULL"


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


def journal_beside(output: Path) -> Path:
    return Path(f"{output}.journal.db")


def journals_in(folders: Iterable[Path]) -> list[Path]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    return [path for folder in distinct for path in sorted(folder.glob("*.journal.db"))]


def is_of_combine(path: Path) -> bool:
    """Say whether the file is a journal of answers that a table gave, and no provider."""
    if path.is_file() and path.stat().st_size:
        with suppress(StateError), FORMAT.reading(path, as_stored=True) as database:
            return get_property(database, COMBINED) is not None
    return False


@contextmanager
def open_journal(path: Path, settings: Settings, *, is_trial: bool) -> Iterator["Journal"]:
    """Only one run at a time gets it, unless that run `is_trial` and so changes only a copy."""
    with nullcontext() if is_trial else locked(path, 0):
        if is_of_combine(path):
            raise StateError(
                f"{path} is the journal of `aggregator combine`, and was left as it is; "
                "name another --output or --journal"
            )
        store = AnswerStore(path, settings.task, background=False, is_trial=is_trial)
        with closing(store):
            yield Journal(store, settings.key_file)


class Journal:
    """Call `match`, then `adopt`. After that, `ids` holds the store's id for each input row.

    `holders` has the ids under which the rows' outcomes stand, which equal items share.
    """

    def __init__(self, store: AnswerStore, key_file: Path | None) -> None:
        self.store = store
        self.ids = self.holders = self._old_positions = self._gone = np.zeros(0, np.int64)
        with store.transaction("write") as database:
            is_new = get_property(database, KEY_CHECK) is None
            if is_new and value_of(database, "SELECT 1 FROM items"):
                raise StateError(f"{store.path} is a recording, but no job's journal; name another")
            is_unkeyed = is_new and store.is_trial
            self.key = Key() if is_unkeyed else load_key(database, store.path, key_file, is_new)

    def match(self, scanned: Scan) -> Changes | None:
        """Pair the input's rows with the journal's, and change nothing. None if it has none."""
        with self.store.transaction() as database:
            ids, holders, positions, known = read_columns(
                database,
                f"SELECT id, {HOLDER}, position, fingerprint FROM items WHERE position NOT NULL",
                [np.int64, np.int64, np.int64, FINGERPRINT],
            )
            query = f"SELECT DISTINCT fingerprint {_REVIEWED} AND position != {GONE}"
            (reviewed,) = read_columns(database, query, [FINGERPRINT])
        scanned.recognise(known)
        found = _pair_up(scanned.fingerprints, known)
        self.ids, self.holders = np.append(ids, 0)[found], np.append(holders, 0)[found]
        self._old_positions = before = np.append(positions, GONE)[found]
        kept = before[before != GONE]
        n_added, n_removed = len(before) - len(kept), int(np.sum(positions != GONE)) - len(kept)
        self._gone = np.setdiff1d(ids[positions != GONE], self.ids)
        n_reviews_gone = int(np.sum(find_among(reviewed, scanned.fingerprints) < 0))
        is_reordered = bool((np.diff(kept) < 0).any())
        changes = Changes(n_added, n_removed, is_reordered, len(reviewed), n_reviews_gone)
        return changes if len(ids) else None

    def adopt(self, fingerprints: NDArray[np.bytes_]) -> None:
        """Make the journal's rows those of the input. Those that went are kept, set aside."""
        run = secrets.token_hex(8)
        with self.store.transaction("write") as database:
            (last,) = database.execute("SELECT coalesce(max(id), 0) FROM items").fetchone()
            is_new = self.ids == 0
            self.ids[is_new] = last + 1 + np.arange(is_new.sum())
            database.executemany(
                "INSERT INTO items (id, ticket, position, fingerprint) VALUES (?, ?, ?, ?)",
                (
                    (id_, f"{run}{row:08x}", row, bytes(fingerprints[row]))
                    for id_, row in self.pairs(is_new)
                ),
            )
            has_moved = ~is_new & (self._old_positions != np.arange(len(is_new)))
            move = "UPDATE items SET position = ?2 WHERE id = ?1"
            database.executemany(move, self.pairs(has_moved))
            database.executemany(move, ((int(id_), GONE) for id_ in self._gone))
            query = f"SELECT id, fingerprint {_REVIEWED} AND position = {GONE}"
            reviewed, theirs = read_columns(database, query, [np.int64, FINGERPRINT])
        if len(reviewed):  # Another row may hold the same item as a reviewed one that went.
            heirs = find_among(theirs, fingerprints)
            moves = np.column_stack([reviewed, self.ids[heirs]])[heirs >= 0]
            self.store.labels.move(moves.tolist())
        self._share_outcomes(fingerprints)

    def _share_outcomes(self, fingerprints: NDArray[np.bytes_]) -> None:
        """Let the oldest of the rows that hold one item keep the outcomes of them all."""
        _, groups = np.unique(fingerprints, return_inverse=True)
        oldest = np.full(len(groups), self.ids.max(initial=0))
        np.minimum.at(oldest, groups, self.ids)
        before, self.holders = self.holders, oldest[groups]
        rows = np.flatnonzero(np.where(before == 0, self.ids, before) != self.holders)
        with self.store.transaction("write") as database:
            database.executemany(
                "UPDATE items SET same_as = nullif(?2, id) WHERE id = ?1",
                ((int(self.ids[row]), int(self.holders[row])) for row in rows),
            )
            database.executemany(
                "UPDATE outcomes SET item = ?2 WHERE item = ?1",
                ((int(before[row]), int(self.holders[row])) for row in rows if before[row]),
            )

    def first_rows(self) -> Ints:
        """Return, for each row, the first row that holds the same item."""
        return find_among(self.holders, self.holders)

    def is_first(self) -> Bools:
        """Mark the rows that are asked about. The others repeat one of them."""
        is_first: Bools = self.first_rows() == np.arange(len(self.holders))
        return is_first

    def count_answers(self) -> Ints:
        query = f"SELECT DISTINCT item, provider FROM outcomes WHERE {ANSWERED}"
        with self.store.transaction() as database:
            items, _ = read_columns(database, query, [np.int64, np.int64])
        return np.bincount(items, minlength=self.holders.max(initial=0) + 1)[self.holders]

    def last_outcome(self) -> int:
        with self.store.transaction() as database:
            return int(value_of(database, "SELECT max(id) FROM outcomes") or 0)

    def mean_cost(self, name: str) -> float | None:
        """Return what one of the provider's answers has cost, with the failed calls beside it."""
        query = f"SELECT sum(cost) / sum({ANSWERED} AND NOT cached) {OUTCOMES_OF}"
        with self.store.transaction() as database:
            cost: float | None = value_of(database, query, name)
        return cost

    def selective(self) -> Bools:
        with self.store.transaction() as database:
            (ids,) = read_columns(database, "SELECT id FROM items WHERE selective", [np.int64])
        return np.isin(self.holders, ids)

    def vectors(self, rows: Ints, names: Sequence[str]) -> Floats:
        """Return (rows, providers, classes of every question), with zeros for no answer."""
        parts = [
            each.read(self.ids[rows], names)["probs"] for each in self.store.questions.values()
        ]
        vectors: Floats = np.nan_to_num(np.concatenate(parts, axis=2))
        return vectors

    def pairs(self, is_wanted: Bools) -> Iterator[tuple[int, int]]:
        return ((int(self.ids[row]), int(row)) for row in np.flatnonzero(is_wanted))


def _pair_up(wanted: NDArray[np.bytes_], known: NDArray[np.bytes_]) -> Ints:
    """Return each wanted value's place in `known`, or -1. Repeated values pair off in order."""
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
