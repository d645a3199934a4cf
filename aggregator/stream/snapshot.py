"""Copy a stream's state, so that another thread can refit from it while the stream goes on."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.stream.state import ModelState


class SnapshotBuffers:
    """Space for the large arrays.

    The first touch of fresh memory can cost ten times the copy itself, and needs nothing to stand
    still. So make the buffers on any thread, and `fill` them where the stream lives.
    """

    def __init__(self, state: ModelState, *, with_items: bool) -> None:
        large: list[NDArray[Any]] = [t for c in state.all_counts for t in (c.both, c.voted)]
        large += [state.recent.cells] if with_items else []
        self._pairs = [(array, np.ones_like(array)) for array in large]

    def fill(self, state: ModelState, *, with_items: bool) -> ModelState:
        """An array that was replaced after the buffers were made is copied in the usual way."""
        unread = [state.model, state.splits, state.seen, None if with_items else state.recent]
        copies = {id(shared): shared for shared in unread}
        for array, space in self._pairs:
            np.copyto(space, array)
            copies[id(array)] = space
        return copy.deepcopy(state, copies)
