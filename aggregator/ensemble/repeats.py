"""The rule for what is learnt from: each distinct item once, unless it was asked selectively.

Items are known by fingerprints, which are keyed hashes. `find_repeats` applies the rule to items
that are all in hand, and `SeenAnswers` applies it to a stream.
"""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Ints

MARK_BYTES, _BUCKET_BYTES, _N_BUCKETS = 8, 64, 1 << 16


def find_repeats(fingerprints: NDArray[Any], n_answers: NDArray[Any], selective: Bools) -> Bools:
    """Mark the answered rows of each item, but for the one that is best to learn from."""
    order = np.lexsort((-n_answers, selective, fingerprints))
    is_repeat = np.zeros(len(order), bool)
    is_repeat[order[1:]] = fingerprints[order[1:]] == fingerprints[order[:-1]]
    return is_repeat & (n_answers > 0)


def first_of_each(keys: NDArray[Any], prefer: Sequence[NDArray[Any]]) -> Ints:
    """Return one place for each distinct key, in order.

    It is the one that is highest in the first array of `prefer`, then in the second, and so on.
    """
    order = np.lexsort((*(-values.astype(np.int64) for values in reversed(prefer)), keys))
    _, firsts = np.unique(keys[order], return_index=True)
    return np.sort(order[firsts])


def find_among(wanted: NDArray[Any], known: NDArray[Any]) -> Ints:
    """Return each wanted value's first place in `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    places = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return np.where(known[places] == wanted, places, -1)


def answer_hashes(items: Iterable[NDArray[Any]]) -> list[bytes]:
    """Identify items by their answers, for files whose fingerprints have different keys.

    A hash is empty where it would prove nothing: the answers are bare votes, or another item has
    the same.
    """
    hashes = [
        hashlib.sha256(rounded.tobytes()).hexdigest()[:16].encode() if (rounded % 1).any() else b""
        for rounded in (np.nan_to_num(item).astype(np.float32).round(4) for item in items)
    ]
    counts = Counter(hashes)
    return [each if counts[each] == 1 else b"" for each in hashes]


class SeenAnswers:
    """Remembers which provider's answer to which item was counted, in a hash table of fixed size.

    It holds about half a million marks. An answer whose mark was pushed out counts once more.
    """

    def __init__(self, marks: bytes = b"") -> None:
        self.is_lasting = bool(marks)
        """The fingerprints' key outlasts this process, so the marks are worth saving."""
        self.newest: deque[bytes] = deque(maxlen=0)
        self._table = bytearray()
        self.add_marks(marks)

    def note(self, fingerprint: bytes, providers: Iterable[str]) -> list[str]:
        """Remember these providers' answers to an item. Return those that were known already."""
        item, known = int.from_bytes(fingerprint[:6]) << 16, []
        for name in providers:
            if self._add(mark := (item ^ _hash_of(name)).to_bytes(MARK_BYTES)):
                self.newest.append(mark)
            else:
                known.append(name)
        return known

    def add_marks(self, marks: bytes) -> None:
        for end in range(len(marks), 0, -MARK_BYTES):
            self._add(marks[end - MARK_BYTES : end])

    def marks(self) -> bytes:
        marks = np.frombuffer(self._table, ">u8")
        return marks[marks > 0].tobytes()

    def forget(self, provider: str) -> None:
        """A mark's last 16 bits come from the provider's name alone."""
        marks = np.frombuffer(self._table, ">u8")
        marks[marks & 0xFFFF == _hash_of(provider) & 0xFFFF] = 0

    def _add(self, mark: bytes) -> bool:
        table = self._table = self._table or bytearray(_BUCKET_BYTES * _N_BUCKETS)
        start = (mark[0] << 8 | mark[1]) * _BUCKET_BYTES
        bucket = table[start : start + _BUCKET_BYTES]
        if is_new := mark not in bucket:
            table[start : start + _BUCKET_BYTES] = mark + bucket[:-MARK_BYTES]
        return is_new


@lru_cache(maxsize=4096)
def _hash_of(provider: str) -> int:
    return int.from_bytes(hashlib.sha256(provider.encode(errors="replace")).digest()[:MARK_BYTES])
