"""A copy of a long job's answers as blocks of numbers, which are far quicker to read than outcomes.

A block's key has a digest of all that its content depends on, so an outdated one is never read.
Where there is no block, the outcomes are read instead.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from aggregator.ensemble.answers import Floats, Ints
from aggregator.storage.question import StoredQuestion
from aggregator.storage.sqlite import VECTOR_TYPE

_CELLS_IN_A_BLOCK = 1 << 15
# An outcome holds a bare vote as one number, so with many classes the copy would dwarf the journal.
_MOST_CLASSES = 16
_STATE = """SELECT (SELECT max(id) FROM outcomes), (SELECT count(*) FROM outcomes),
    (SELECT max(id) FROM items), (SELECT total(id + same_as) FROM items WHERE same_as),
    (SELECT group_concat(id || quote(name) || hex(covers)) FROM providers)"""


class PackedAnswers:
    """These providers' answers to one question, as they were when it was made."""

    def __init__(self, stored: StoredQuestion, names: Sequence[str]) -> None:
        self._stored, self._names, self._database = stored, names, stored.store.database
        self._shape = len(names), len(stored.classes.current)
        self._size = 1 + _CELLS_IN_A_BLOCK // max(len(names) * self._shape[1], 1)
        state = repr([self._database.rows(_STATE), stored.classes, list(names), self._size])
        self._of_question = f"packed answers {stored.classes.question} "
        self._start = f"{self._of_question}{hashlib.sha256(state.encode()).hexdigest()[:32]} "

    def read(self, items: Ints) -> Floats:
        """Return (items, providers, classes), with NaN for a gap."""
        answers = np.empty((len(items), *self._shape))
        for number, places in self._by_block(items):
            block = self._database.properties.get(f"{self._start}{number}", self._decode)
            if block is None:
                return self._stored.read_answers(items, self._names)
            answers[places] = block[items[places] % self._size]
        return answers

    def write(self, items: Ints) -> None:
        """Pack these items, in place of any outdated copy."""
        properties = self._database.properties
        outdated = "DELETE FROM properties WHERE key GLOB ? || '*' AND NOT key GLOB ? || '*'"
        self._database.write(outdated, self._of_question, self._start)
        if self._shape[1] > _MOST_CLASSES:
            return
        for number in np.flatnonzero(np.bincount(items // self._size)).tolist():
            if properties.get(key := f"{self._start}{number}") is None:
                ids = number * self._size + np.arange(self._size)
                block = self._stored.read_answers(ids, self._names)
                properties.set(key, block.astype(VECTOR_TYPE).tobytes())

    def _by_block(self, items: Ints) -> list[tuple[int, Ints]]:
        """Return each block's number, with the places of its items among these."""
        order = np.argsort(items, kind="stable")
        numbers, starts = np.unique(items[order] // self._size, return_index=True)
        return list(zip(numbers.tolist(), np.split(order, starts)[1:], strict=True))

    def _decode(self, content: bytes) -> Floats:
        return np.frombuffer(content, VECTOR_TYPE).reshape(self._size, *self._shape)
