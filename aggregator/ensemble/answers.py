"""Providers' answers as arrays, and the checks that they pass on the way in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aggregator._errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

GAP = -1
# The top classes tie. Picking one would make the weights depend on the order of classes,
# so this counts as an answer that votes for no class.
UNDECIDED = -2
# Vendors round their scores, so a sum of 0.99 is normal. Logits and percentages are far off.
SUM_TOLERANCE = 0.05
CELLS_PER_CHUNK = 1 << 20
# A larger vote is more likely an identifier than a position, and would exhaust memory.
MOST_INFERRED_CLASSES = 10_000


@dataclass(frozen=True)
class Answers:
    """What M providers said about N items."""

    votes: Ints
    """(N, M): a class, `GAP` or `UNDECIDED`."""
    probabilities: Floats | None
    """(N, M, K), zero in a gap; None when there are only votes."""
    n_classes: int

    @classmethod
    def of_probabilities(cls, probabilities: Floats) -> Self:
        top = probabilities.max(axis=2, keepdims=True)
        votes = probabilities.argmax(axis=2)
        votes[(probabilities == top).sum(axis=2) > 1] = UNDECIDED
        votes[top[..., 0] == 0] = GAP
        return cls(votes, probabilities, probabilities.shape[2])

    @property
    def answered(self) -> Bools:
        answered: Bools = self.votes != GAP
        return answered

    def weighted_sum(self, weights: Floats) -> Floats:
        """Return Σⱼ w[j] · p[n, j] as (N, K), for weights of shape (M,) or (N, M)."""
        if self.probabilities is not None:
            return (weights[..., None, :] @ self.probabilities)[:, 0]
        n_items = len(self.votes)
        cells = np.arange(n_items)[:, None] * self.n_classes + np.maximum(self.votes, 0)
        totals = np.bincount(
            cells.ravel(), (weights * self.answered).ravel(), n_items * self.n_classes
        )
        return totals.reshape(n_items, self.n_classes).astype(np.float64, copy=False)

    def hardened(self) -> "Answers":
        """Put each answer's whole probability on its top class, shared where classes tie."""
        if self.probabilities is None:
            return self
        is_top = self.probabilities == self.probabilities.max(axis=2, keepdims=True)
        shares = is_top / is_top.sum(axis=2, keepdims=True) * self.answered[..., None]
        return Answers(self.votes, shares, self.n_classes)


def probability_problem(row: Floats) -> str | None:
    """Say why `row` is not a probability vector, if it isn't."""
    # Python's own sum is quicker on short rows, and silent on overflow and infinities.
    total = sum(row.tolist())
    if not abs(total) < np.inf:
        return "holds NaN or infinity"
    if row.min() < 0:
        return "holds a negative number"
    if abs(total - 1) > SUM_TOLERANCE:
        return f"sums to {total:.3g}, not 1"
    return None


class AnswerTable:
    """A caller's array of answers, checked and read a chunk at a time, never copied whole."""

    def __init__(self, answers: ArrayLike, n_classes: int | None) -> None:
        self._array = _as_array(answers)
        self.n_items, self.n_providers = self._array.shape[:2]
        self.n_classes = _count_classes(self._array, n_classes)

    def chunks(self) -> Iterator[tuple[slice, Answers]]:
        is_votes = self._array.ndim == 2
        cells = self.n_providers + self.n_classes if is_votes else self._array[0].size
        step = max(1, CELLS_PER_CHUNK // cells)
        for start in range(0, self.n_items, step):
            rows = slice(start, start + step)
            if is_votes:
                yield rows, Answers(self._array[rows].astype(np.int64), None, self.n_classes)
            else:
                yield rows, Answers.of_probabilities(_normalised(self._array[rows], start))


def _as_array(answers: ArrayLike) -> NDArray[Any]:
    expected = (
        "answers must be floats shaped (items, providers, classes), "
        "or integer votes shaped (items, providers)"
    )
    if np.ma.is_masked(answers):
        raise InputError("answers is a masked array; fill its gaps with NaN, or -1 for votes")
    try:
        array = np.asarray(answers)
    except ValueError:
        raise InputError(f"{expected}, but its rows differ in length") from None
    if array.dtype.kind not in {2: "iu", 3: "iuf"}.get(array.ndim, ""):
        raise InputError(f"{expected}, not {array.dtype} shaped {array.shape}")
    if array.size == 0:
        raise InputError(f"answers is empty (shape {array.shape}); give at least one item")
    return array


def _count_classes(array: NDArray[Any], n_classes: int | None) -> int:
    if n_classes is not None and not (isinstance(n_classes, int | np.integer) and n_classes >= 2):
        raise InputError(f"n_classes must be a whole number, at least 2, not {n_classes!r}")
    if array.ndim == 3:
        found: int = array.shape[2]
        if found < 2 or n_classes not in (None, found):
            raise InputError(
                f"the last axis of answers has length {found}, but needs one entry for each of "
                f"{n_classes or 'at least 2'} classes"
            )
        return found
    highest = int(array.max())
    if n_classes is None and highest >= MOST_INFERRED_CLASSES:
        item, provider = np.argwhere(array == highest)[0]
        raise InputError(
            f"answers[{item}, {provider}] is {highest}; number the classes from 0, "
            "or give n_classes if there are that many"
        )
    count = int(n_classes or max(highest + 1, 2))
    if array.min() < GAP or highest >= count:
        item, provider = np.argwhere((array < GAP) | (array >= count))[0]
        raise InputError(
            f"answers[{item}, {provider}] is {array[item, provider]}; "
            f"a vote is a class from 0 to {count - 1}, or -1 for no answer"
        )
    return count


def _normalised(chunk: NDArray[Any], first_item: int) -> Floats:
    rows = chunk.astype(np.float64)
    gaps = np.isnan(rows).all(axis=2)
    with np.errstate(invalid="ignore", over="ignore"):
        totals = rows.sum(axis=2)
    valid = (np.abs(totals - 1) <= SUM_TOLERANCE) & (rows.min(axis=2) >= 0)
    if not (valid | gaps).all():
        item, provider = np.argwhere(~(valid | gaps))[0]
        problem = probability_problem(rows[item, provider])
        raise InputError(
            f"answers[{first_item + item}, {provider}] {problem}; "
            "give probabilities, or a whole row of NaN for no answer"
        )
    rows /= totals[..., None]
    rows[gaps] = 0
    return rows
