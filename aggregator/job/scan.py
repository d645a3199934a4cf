"""Read the whole input once before anything is spent on it."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import InputError
from aggregator._items import as_bytes, snapshot
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.live.concurrency import as_async
from aggregator.storage.items import FINGERPRINT
from aggregator.tables import Row, Table
from aggregator.tables.delimited import unescaped
from aggregator.tables.label_columns import LabelColumn

Hash = Callable[[bytes], bytes]
_LINE_END = re.compile(r"\r*\n|\r")
_N_ENDINGS = 3
_MOST_SPELLINGS = 3 * _N_ENDINGS


@dataclass(frozen=True)
class Scan:
    fingerprints: NDArray[np.bytes_]
    problems: NDArray[np.int32]
    """For each row, a position in `reasons`."""
    reasons: list[str | None]
    """Why a row has nothing to send. The first is None."""
    labels: dict[tuple[str, str], Ints]
    """For each column of true labels and its question, each row's class or `GAP`."""
    under_other_keys: list[NDArray[np.bytes_]]
    """The fingerprints by which earlier files would know the items."""
    respelt: Sequence[tuple[Ints, NDArray[np.bytes_]]] = ()
    """Rows whose items may once have been spelt another way, with those fingerprints."""
    mean_size: float = 0
    """Of an item, in bytes."""

    @property
    def has_item(self) -> Bools:
        has_item: Bools = self.problems == 0
        return has_item

    @property
    def random_numbers(self) -> Floats:
        """One for each item, below 1. A fingerprint is a keyed hash, so they follow its order."""
        words = np.frombuffer(self.fingerprints.tobytes(), ">u4")
        numbers: Floats = words[:: FINGERPRINT.itemsize // 4] / 2**32
        return numbers

    def fingerprint_of(self, row: int) -> bytes:
        known: bytes = self.fingerprints.item(row)
        return known.ljust(FINGERPRINT.itemsize, b"\0")  # numpy drops final zeros.

    def recognise(self, known: NDArray[np.bytes_]) -> None:
        """Use another spelling wherever that makes an item a known one."""
        for n, (rows, fingerprints) in enumerate(self.respelt):
            is_ours = np.isin(fingerprints, known)
            if n:  # The first is the item as it is written, which no other spelling outranks.
                is_ours &= ~np.isin(self.fingerprints[rows], known)
            self.fingerprints[rows[is_ours]] = fingerprints[is_ours]

    def count_reasons(self, among: Bools) -> Counter[str]:
        counts = np.bincount(self.problems[among], minlength=len(self.reasons)).tolist()
        return Counter({why: n for why, n in zip(self.reasons, counts, strict=True) if why and n})


class _Hashed:
    """The fingerprints of some rows, under each of the keys."""

    def __init__(self, hashes: Sequence[Hash]) -> None:
        self._hashes, self._rows = hashes, array("q")
        self._by_key = [bytearray() for _ in hashes]

    def add(self, row: int, item: Any) -> None:
        self._rows.append(row)
        for hash_of, fingerprints in zip(self._hashes, self._by_key, strict=True):
            fingerprints.extend(fingerprint(item, hash_of))

    @property
    def rows(self) -> Ints:
        return np.array(self._rows, np.int64)

    def by_key(self) -> list[NDArray[np.bytes_]]:
        return [np.frombuffer(each, FINGERPRINT) for each in self._by_key]


def scan(
    table: Table,
    hash_of: Hash,
    other_hashes: Sequence[Hash] = (),
    label_columns: Sequence[LabelColumn] = (),
) -> Scan:
    reasons: dict[str | None, int] = {None: 0}
    problems, size = array("i"), 0
    # Every row has a first spelling, and a few have a second, a third and so on.
    by_spelling = [_Hashed([hash_of, *other_hashes]) for _ in range(_MOST_SPELLINGS)]
    columns = [(each, table.position_of(each.column), array("h")) for each in label_columns]
    for number, row in enumerate(table.rows()):
        item, problem = item_of(row)
        for spelling, hashed in zip(_spellings(item), by_spelling, strict=False):
            hashed.add(number, spelling)
        problems.append(reasons.setdefault(problem, len(reasons)))
        size += len(item) if isinstance(item, str | bytes) else len(str(item))
        for column, position, labels in columns:
            labels.append(column.read(row.cells[position], f"data row {number + 1}"))
    ours, *usual = by_spelling[0].by_key()
    respelt, under_other_keys = [], list(usual)
    for hashed in by_spelling[1:]:
        if not len(rows := hashed.rows):
            continue
        own, *theirs = hashed.by_key()
        respelt.append((rows, own))
        for every, changed in zip(usual, theirs, strict=True):
            under_other_keys.append(every.copy())
            under_other_keys[-1][rows] = changed
    return Scan(
        fingerprints=ours,
        problems=np.array(problems, np.int32),
        reasons=list(reasons),
        labels={(x.column, x.question): np.array(labels) for x, _, labels in columns},
        under_other_keys=under_other_keys,
        respelt=respelt,
        mean_size=size / max(len(problems), 1),
    )


def _spellings(item: Any) -> list[Any]:
    """The first is the one to store."""
    if type(item) is str and item.isascii() and item.isprintable() and item[:1] != "'":
        return [item]
    *earlier, last = map(_with_any_endings, _forms(item))
    # Each kind of spelling has the same place in every row's list.
    return [x for each in earlier for x in (each * _N_ENDINGS)[:_N_ENDINGS]] + last


def _forms(item: Any) -> list[Any]:
    """Our own CSV output may have added an apostrophe, and a Mac may have split the accents off."""
    plain = unescaped(item)
    if (composed := _composed(plain)) != plain:
        return [item, plain, composed]
    return [item] if plain == item else [item, plain]


def _composed(item: Any) -> Any:
    if isinstance(item, dict):
        return {name: _composed(value) for name, value in item.items()}
    return unicodedata.normalize("NFC", item) if isinstance(item, str) else item


def _with_any_endings(item: Any) -> list[Any]:
    """Programs change line endings as they save a file, and earlier releases stored them as is."""
    unix, windows = with_endings(item, "\n"), with_endings(item, "\r\n")
    return [item] if unix == windows else [unix, item, windows]


def with_endings(item: Any, ending: str) -> Any:
    if isinstance(item, dict):
        return {name: with_endings(value, ending) for name, value in item.items()}
    if isinstance(item, str) and ("\n" in item or "\r" in item):
        return _LINE_END.sub(ending, item)
    return item


def item_of(row: Row) -> tuple[Any, str | None]:
    """Return the row's item, or else why it has none."""
    if row.problem is not None:
        return None, row.problem.value
    try:
        return snapshot(row.item), None
    except InputError as error:
        return None, str(error)


def fingerprint(item: Any, hash_of: Hash) -> bytes:
    return hash_of(as_bytes(item, exact=True))[: FINGERPRINT.itemsize]


async def items_at(
    table: Table, scanned: Scan, hash_of: Hash, rows: Ints
) -> AsyncIterator[tuple[int, Any]]:
    """Read the input again, and yield each of these rows with its item, in the file's order."""
    is_wanted = np.zeros(rows.max(initial=-1) + 1, bool)
    is_wanted[rows] = True
    async for position, row in as_async(enumerate(islice(table.rows(), len(is_wanted)))):
        if is_wanted[position]:
            yield position, _as_scanned(row, scanned.fingerprint_of(position), hash_of)


def _as_scanned(row: Row, expected: bytes, hash_of: Hash) -> Any:
    item, _ = item_of(row)
    if fingerprint(item, hash_of) == expected:
        return item
    for each in _forms(item):
        if any(fingerprint(x, hash_of) == expected for x in _with_any_endings(each)):
            return each
    raise InputError("the input changed while it was being read; run this again")
