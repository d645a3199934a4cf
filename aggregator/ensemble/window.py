"""A stream's latest answers, in memory that is set aside once and then reused."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Answers, Floats, Ints

MOST_CELLS = 1 << 21
FEWEST_ITEMS = 100


@dataclass
class Window:
    most_items: int
    cells: NDArray[np.float32]
    """(capacity, M, K), zero in a gap. Item n is in row n modulo the capacity."""
    notes: Ints
    """(capacity,): one number that the owner keeps with each item."""
    n_added: int = 0

    @classmethod
    def holding(cls, most_items: int, cells: NDArray[np.float32], notes: Ints) -> Self:
        """Start with these items, oldest first, or with as many of the latest as fit."""
        width = max(cells.shape[1] * cells.shape[2], 1)
        capacity = min(most_items, max(MOST_CELLS // width, FEWEST_ITEMS))
        room = np.zeros((capacity, *cells.shape[1:]), np.float32)
        window = cls(most_items, room, np.zeros(capacity, np.int64), min(len(cells), capacity))
        window.cells[: len(window)] = cells[-capacity:]
        window.notes[: len(window)] = notes[-capacity:]
        return window

    @classmethod
    def empty(cls, most_items: int, n_classes: int) -> Self:
        return cls.holding(most_items, np.zeros((0, 0, n_classes), np.float32), np.zeros(0, int))

    def __len__(self) -> int:
        return min(self.n_added, len(self.cells))

    def add(self, answers: Floats, note: int) -> None:
        row = self.n_added % len(self.cells)
        self.cells[row], self.notes[row] = answers, note
        self.n_added += 1

    def contents(self, providers: Ints | slice = slice(None)) -> tuple[NDArray[np.float32], Ints]:
        """Return a copy of the items, oldest first, and their notes."""
        rows = np.arange(self.n_added - len(self), self.n_added) % len(self.cells)
        columns = np.arange(self.cells.shape[1])[providers]
        return self.cells[rows[:, None], columns], self.notes[rows]

    def widened(self, n_new_providers: int) -> "Window":
        cells, notes = self.contents()
        wider = np.pad(cells, [(0, 0), (0, n_new_providers), (0, 0)])
        return Window.holding(self.most_items, wider, notes)


def as_answers(cells: NDArray[np.float32]) -> Answers:
    rows = cells.astype(np.float64)
    rows /= np.maximum(rows.sum(axis=2, keepdims=True), 1e-9)
    return Answers.of_probabilities(rows)
