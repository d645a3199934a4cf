"""A stream's latest answers, in memory that is set aside once and then reused."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Answers, Bools, Floats, Ints

MOST_ITEMS, FEWEST_ITEMS, MOST_CELLS = 4000, 100, 1 << 21


@dataclass
class Window:
    cells: NDArray[np.float32]
    """(capacity, M, K), zero in a gap. Item n is in row n modulo the capacity."""
    notes: Ints
    """(capacity,): each item's number in the stream."""
    n_added: int = 0

    @classmethod
    def holding(cls, cells: NDArray[np.float32], notes: Ints) -> Self:
        """Start with these items, oldest first, or with as many of the latest as fit."""
        width = max(cells.shape[1] * cells.shape[2], 1)
        capacity = min(MOST_ITEMS, max(MOST_CELLS // width, FEWEST_ITEMS))
        room = np.zeros((capacity, *cells.shape[1:]), np.float32)
        window = cls(room, np.zeros(capacity, np.int64), min(len(cells), capacity))
        window.cells[: len(window)] = cells[-capacity:]
        window.notes[: len(window)] = notes[-capacity:]
        return window

    def __len__(self) -> int:
        return min(self.n_added, len(self.cells))

    def add(self, answers: Floats, note: int) -> None:
        row = self.n_added % len(self.cells)
        self.cells[row], self.notes[row] = answers, note
        self.n_added += 1

    def complete(self, answers: Floats, known: Bools) -> bool:
        """Find an item that has only the `known` of these answers, and give it the rest."""
        before = (answers * known[:, None]).astype(np.float32)
        column = int(known.argmax())
        rows = np.flatnonzero((self.cells[:, column] == before[column]).all(axis=1))
        is_given = answers.any(axis=1)
        rows = rows[(self.cells[rows][:, is_given] == before[is_given]).all(axis=(1, 2))]
        self.cells[rows[-1:]] += answers * ~known[:, None]
        return len(rows) > 0

    def contents(
        self, providers: Ints | slice = slice(None), most: int | None = None
    ) -> tuple[NDArray[np.float32], Ints]:
        """Return a copy of the latest items, oldest first, and their notes."""
        count = len(self) if most is None else min(most, len(self))
        rows = np.arange(self.n_added - count, self.n_added) % len(self.cells)
        columns = np.arange(self.cells.shape[1])[providers]
        return self.cells[rows[:, None], columns], self.notes[rows]

    def widened(self, n_new_providers: int) -> "Window":
        cells, notes = self.contents()
        wider = np.pad(cells, [(0, 0), (0, n_new_providers), (0, 0)])
        return Window.holding(wider, notes)


def as_answers(cells: NDArray[np.float32], positions: Ints | None = None) -> Answers:
    rows = cells.astype(np.float64)
    rows /= np.maximum(rows.sum(axis=2, keepdims=True), 1e-9)
    return Answers.of_probabilities(rows, positions)
