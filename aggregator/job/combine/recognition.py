"""Find a table's items in its journal, so that each keeps its review.

Every row is an item of its own, however like another it is. So a fingerprint has two halves. The
*name* is a keyed hash of the item's key columns, and is mostly random where rows share those. The
*mark* is a keyed hash of those columns together with the answers.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.job.combine.items import ItemRows
from aggregator.job.description import Layout
from aggregator.job.journal import Journal
from aggregator.job.scan import Hash, Scan, with_endings
from aggregator.storage.items import FINGERPRINT, GONE
from aggregator.tables.answers.columns import Coded
from aggregator.tables.names import fold
from aggregator.tables.values import name_of

Hashes = NDArray[np.uint64]
_HALF, _RANDOM_BITS = np.dtype(">u8"), 48
# With more of its rows changed than this, a table's order is no longer trusted.
_MOST_EDITED = 0.1
_MOST_RANKS = 3
_ENDINGS = "\n", "\r\n"


def recognise(
    items: ItemRows, layout: Layout, journal: Journal, before: Layout | None = None
) -> tuple[Scan, NDArray[np.bytes_]]:
    """Return a scan in which known items have their old fingerprints, and then the new ones.

    `before` is the layout under which the old ones were made.
    """
    stored = journal.store.items.read()
    # The rows that are gone come last.
    _, _, positions, known = stored.where(np.lexsort((stored.positions, stored.positions == GONE)))
    old_names, old_marks = known.view(_HALF).astype(np.uint64).reshape(-1, 2).T
    spellings = list(_hashes(items, layout, journal.key.hash))
    keys, marks = spellings[0]
    if before and before != layout and all(map(items.has, before.key)):
        spellings = [spellings[0], *_hashes(items, before, journal.key.hash)]
        layout = before
    spellings.reverse()
    # Where an item's rows differ, a spelling that is now a rarer one may have been stored.
    for rank in range(1, min(max(map(items.most_spellings, layout.key), default=1), _MOST_RANKS)):
        spellings += _hashes(items, layout, journal.key.hash, rank)
    present = old_marks[positions != GONE]
    found = _merged(_pair_up(*each, old_names, present) for each in spellings)
    is_known, is_single = found >= 0, _is_single(keys)
    old = np.append(old_names, np.uint64(0))[found]
    # A known item keeps its name, since a saved state files its labels under that name.
    is_lasting = is_known & _is_alike(old, keys) & (old != keys)
    names = np.where(is_single, keys, np.where(is_lasting, old, _scrambled(keys)))
    fingerprints = _joined(names, marks)
    matched = fingerprints.copy()
    matched[is_known] = known[found[is_known]]
    scanned = Scan(
        fingerprints=matched,
        problems=np.zeros(items.n_items, np.int32),
        reasons=[None],
        labels={},
        under_other_keys=[],
    )
    return scanned, fingerprints


def names_under(items: ItemRows, layout: Layout, hash_of: Hash) -> Iterator[NDArray[np.bytes_]]:
    """Yield the fingerprints by which another file may know the items that have unique keys."""
    for keys, marks in _hashes(items, layout, hash_of):
        yield _joined(np.where(_is_single(keys), keys, _scrambled(keys)), marks)


def _pair_up(keys: Hashes, marks: Hashes, old_names: Hashes, old_marks: Hashes) -> Ints:
    """Return each row's place among the old rows, or -1. Removed rows have no `old_marks`."""
    by_key = np.where(_is_single(keys), find_among(keys, old_names), -1)
    by_place = _by_place(marks, old_marks)
    (placed,) = np.nonzero(by_place >= 0)
    by_place[placed[~_is_alike(keys[placed], old_names[by_place[placed]])]] = -1
    # An edited row with a unique key is never matched by its position alone.
    is_edited = np.append(old_marks, np.uint64(0))[by_place] != marks
    by_place[is_edited & _is_single(keys)] = -1
    by_mark = find_among(marks, old_marks)
    by_mark[~(_is_single(marks) & np.append(_is_single(old_marks), False)[by_mark])] = -1
    return _merged([by_key, by_place, by_mark])


def _merged(pairings: Iterable[Ints]) -> Ints:
    """Let each later pairing match only the rows, old and new, that are still unmatched."""
    return reduce(lambda a, b: np.where((a < 0) & ~np.isin(b, a), b, a), pairings)


def _by_place(marks: Hashes, old: Hashes) -> Ints:
    """Pair rows by their places, if one run of rows came or went, or a few were edited."""
    found, n = np.full(len(marks), -1), min(len(marks), len(old))
    differs = marks[:n] != old[:n]
    n_first = int(np.append(differs, True).argmax())
    n_last = n - n_first
    if (marks[len(marks) - n_last :] == old[len(old) - n_last :]).all():
        found[:n_first] = np.arange(n_first)
        found[len(marks) - n_last :] = np.arange(len(old) - n_last, len(old))
    elif len(marks) >= len(old) and differs.sum() <= max(1, _MOST_EDITED * n):
        is_reordered = np.array_equal(np.sort(marks[:n]), np.sort(old))
        found[:n] = -1 if is_reordered else np.arange(n)
    return found


def _hashes(
    items: ItemRows, layout: Layout, hash_of: Hash, rank: int = 0
) -> Iterator[tuple[Hashes, Hashes]]:
    """Yield the names and marks to store, and then those for any other line endings."""
    columns = [_texts(items.cells(name, rank)) for name in layout.key]
    spellings = [columns]
    if any("\n" in text or "\r" in text for column in columns for text in column):
        spellings[:0] = ([[with_endings(x, end) for x in y] for y in columns] for end in _ENDINGS)
    for n, texts in enumerate(spellings):
        if texts in spellings[:n]:
            continue
        hashes = _hashed(_keys(layout.key, texts, items.n_items), hash_of)
        if layout.item is not None:
            yield hashes, hashes
            continue
        given = (_answers(items.cells(name)) for name in layout.answers if items.has(name))
        parts = zip(_keys(layout.key, texts, items.n_items), *given, strict=True)
        yield hashes, _hashed((f"[{', '.join(each)}]" for each in parts), hash_of)


def _keys(names: Sequence[str], columns: Sequence[Sequence[str]], n_items: int) -> Iterator[str]:
    """Yield each item as JSON, as `classify` spells it, so that either can learn from the other.

    Putting it together from its fields is several times quicker than `json.dumps`.
    """
    if len(columns) < 2:
        return map(quoted, columns[0] if columns else repeat("", n_items))
    fields = (
        map(f"{quoted(name)}: ".__add__, map(quoted, texts))
        for name, texts in zip(names, columns, strict=True)
    )
    return (f"{{{', '.join(each)}}}" for each in zip(*fields, strict=True))


def _answers(cells: Sequence[Any]) -> Iterator[str]:
    """Yield each as JSON."""
    coded = Coded.of(cells)
    texts = [quoted(fold(text)) for text in [*_texts(coded.values), ""]]
    return map(texts.__getitem__, coded.codes.data)


def _texts(cells: Sequence[Any]) -> list[str]:
    if all(type(cell) is str for cell in cells):
        return [name_of(cell).strip() for cell in cells]
    coded = Coded.of(cells)
    texts = [*(name_of(value).strip() for value in coded.values), ""]
    return [texts[code] for code in coded.codes.tolist()]


def _hashed(texts: Iterable[str], hash_of: Hash) -> Hashes:
    digests = (hash_of(text.encode()) for text in texts)
    return np.fromiter(digests, f"S{_HALF.itemsize}").view(_HALF).astype(np.uint64)


def _joined(names: Hashes, marks: Hashes) -> NDArray[np.bytes_]:
    return np.column_stack([names, marks]).astype(_HALF).view(FINGERPRINT).ravel()


def _scrambled(keys: Hashes) -> Hashes:
    noise = np.random.default_rng().integers(1, 1 << _RANDOM_BITS, len(keys), np.uint64)
    names: Hashes = keys ^ noise
    return names


def _is_alike(ours: Hashes, theirs: Hashes) -> Bools:
    is_alike: Bools = (ours ^ theirs) >> np.uint64(_RANDOM_BITS) == 0
    return is_alike


def _is_single(hashes: Hashes) -> Bools:
    _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    is_single: Bools = counts[groups] == 1
    return is_single
