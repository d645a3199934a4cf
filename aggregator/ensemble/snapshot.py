"""Copy a stream's memory, so that another thread can refit from it while the stream goes on."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.memory import Memory


class Room:
    """Space for the large arrays.

    The first touch of fresh memory can cost ten times the copy itself, and needs nothing to stand
    still. So make the room on any thread, and `fill` it where the stream lives.
    """

    def __init__(self, memory: Memory, *, with_items: bool) -> None:
        large: list[NDArray[Any]] = [t for c in memory.all_counts for t in (c.both, c.voted)]
        if with_items:
            large += [window.cells for window in (memory.recent, memory.lessons) if len(window)]
        self._pairs = [(array, np.ones_like(array)) for array in large]

    def fill(self, memory: Memory, *, with_items: bool) -> Memory:
        """An array that has been replaced since the room was made is copied in the usual way."""
        unread = [w.cells for w in (memory.recent, memory.lessons) if not (with_items and len(w))]
        copies = {id(shared): shared for shared in (memory.model, memory.splits, *unread)}
        for array, space in self._pairs:
            np.copyto(space, array)
            copies[id(array)] = space
        return copy.deepcopy(memory, copies)
