"""Many items' answers, read in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aggregator._errors import InputError
from aggregator.ensemble.answers import (
    GAP,
    SUM_TOLERANCE,
    Answers,
    Floats,
    Ints,
    probability_problem,
)
from aggregator.ensemble.arguments import read_covers

CELLS_PER_CHUNK, CELLS_PER_SAMPLE = 1 << 20, 1 << 22
# A larger vote is more likely an identifier than a position, and would exhaust memory.
MOST_INFERRED_CLASSES = 10_000
LONG_COLUMNS = ("task", "worker", "label")
_USE_A_TABLE = "for a data frame, or labels that are text, use combine_table"
_IS_LONG = (
    "answers seems to have a row for each answer, with its task, worker and label; "
    "give it to combine_table as a data frame"
)


class BadAnswerError(InputError):
    """One answer is wrong. Whoever knows the array by another name can say so from the fields."""

    def __init__(self, item: int, provider: int, problem: str) -> None:
        super().__init__(item, provider, problem)
        self.item, self.provider, self.problem = item, provider, problem

    def __str__(self) -> str:
        return f"answers[{self.item}, {self.provider}] {self.problem}"


class AnswerSource(ABC):
    """Answers that are checked and read a chunk at a time, never held whole."""

    n_items: int
    n_providers: int
    n_classes: int
    has_probabilities = True

    @abstractmethod
    def cells(self, items: Ints) -> NDArray[Any]:
        """Return these items in either of the forms that `combine` takes."""

    def rows(self, items: Ints) -> Answers:
        cells = self.cells(items)
        if cells.ndim == 2:
            return Answers(cells.astype(np.int64), None, self.n_classes, items)
        return Answers.of_probabilities(_normalised(cells, items), items)

    def probabilities(self, items: Ints) -> Floats:
        """Return (N, M, K), in which a bare vote is one-hot and a gap is NaN."""
        cells = self.cells(items)
        if cells.ndim == 3:
            return cells
        votes = cells[..., None]
        return np.where(votes == GAP, np.nan, votes == np.arange(self.n_classes))

    def chunks(self, *, dense: bool, scored: bool = True) -> Iterator[tuple[Ints, Answers]]:
        """`dense` leaves room to expand bare votes, and `scored` room for each item's scores."""
        m, k = self.n_providers, self.n_classes
        width = m * k if dense or self.has_probabilities else m + (k if scored else k // 16)
        step = max(1, CELLS_PER_CHUNK // width)
        for start in range(0, self.n_items, step):
            rows = np.arange(start, min(start + step, self.n_items))
            yield rows, self.rows(rows)

    def split(self, items: Ints) -> list[Ints]:
        """Cut these items into one or more parts, each small enough to hold as probabilities."""
        n_parts = 1 + len(items) * self.n_providers * self.n_classes // CELLS_PER_CHUNK
        return np.array_split(items, n_parts)

    def some_of(self, items: Ints, most: int, fewest: int = 100) -> Ints:
        """Return a seeded sample, in order, that is small enough to work on as probabilities."""
        count = min(
            most, max(CELLS_PER_SAMPLE // (max(self.n_providers * self.n_classes, 1)), fewest)
        )
        if len(items) <= count:
            return items
        return np.sort(np.random.default_rng(0).choice(items, count, replace=False))


class LazyAnswers(AnswerSource):
    """Answers that a function reads as they are needed, as probabilities with NaN for a gap."""

    def __init__(self, read: Callable[[Ints], NDArray[Any]], shape: tuple[int, ...]) -> None:
        self._read = read
        self.n_items, self.n_providers, self.n_classes = shape

    def cells(self, items: Ints) -> NDArray[Any]:
        return self._read(items)


class AnswerTable(AnswerSource):
    """The array that a caller hands to `combine`."""

    def __init__(
        self, answers: ArrayLike, n_classes: int | None, covers: ArrayLike | None = None
    ) -> None:
        if set(LONG_COLUMNS) <= set(map(str, _column_names(answers))):
            raise InputError(_IS_LONG)
        self._array = _as_array(answers)
        if n_classes is None and covers is None and long_columns(self._array):
            raise InputError(f"{_IS_LONG}, or give n_classes if its columns really are providers")
        self.n_items, self.n_providers = self._array.shape[:2]
        self.n_classes = _count_classes(self._array, n_classes)
        self.covers = read_covers(covers, self.n_providers, self.n_classes)
        self.has_probabilities = self._array.ndim == 3
        if not self.has_probabilities:  # A copy in the narrowest type takes little memory.
            self._array = self._array.astype(np.min_scalar_type(-self.n_classes))

    def cells(self, items: Ints) -> NDArray[Any]:
        return self._array.take(items, axis=0)

    def chunks(self, *, dense: bool, scored: bool = True) -> Iterator[tuple[Ints, Answers]]:
        return super().chunks(dense=dense or not self.covers.all(), scored=scored)

    def rows(self, items: Ints) -> Answers:
        answers = super().rows(items)
        if not self.covers.all():
            for item, provider, k in np.argwhere((answers.dense() > 0) & ~self.covers):
                raise InputError(
                    f"answers[{items[item]}, {provider}] gives class {k} a share, but `covers` "
                    "says that this provider doesn't know it"
                )
        return answers


def long_columns(cells: NDArray[Any]) -> tuple[int, int, int] | None:
    """Return the columns of items, providers and labels, if that is what these numbers are.

    Providers often agree. An item's number and a worker's hardly ever do, no pair of them comes
    twice, and there are far more items than labels.
    """
    if cells.shape[1:] != (3,) or cells.max(initial=0) < 9:
        return None
    for first, second, label in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        pairs = cells[:, [first, second]]
        if pairs.min() < 0 or np.mean(pairs[:, 0] == pairs[:, 1]) > 0.15:
            continue
        sizes = [len(np.unique(column)) for column in cells.T]
        item, provider = sorted((first, second), key=lambda column: -sizes[column])
        has_shape = max(10, 3 * sizes[label]) <= sizes[item] < len(cells) and sizes[provider] > 1
        if has_shape and len(np.unique(pairs, axis=0)) >= 0.9 * len(cells):
            return item, provider, label
    return None


def _column_names(answers: object) -> Iterable[object]:
    """Arrow's `columns` are the data, where those of pandas and Polars are the names."""
    names = getattr(answers, "column_names", getattr(answers, "columns", ()))
    return names if isinstance(names, Iterable) else ()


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
    if array.ndim == 2 and array.dtype.kind in "fO":
        array = _with_gaps_marked(array)
    if array.dtype.kind not in {2: "iu", 3: "iuf"}.get(array.ndim, ""):
        is_table = array.dtype.kind in "OSUb" or hasattr(answers, "columns")
        advice = f"; {_USE_A_TABLE}" if is_table else ""
        raise InputError(f"{expected}, not {array.dtype} shaped {array.shape}{advice}")
    if array.size == 0:
        raise InputError(f"answers is empty (shape {array.shape}); give at least one item")
    return array


def _with_gaps_marked(votes: NDArray[Any]) -> NDArray[Any]:
    """A data frame turns whole numbers into floats or objects as soon as one is missing."""
    if votes.dtype.kind == "O" and not all(isinstance(x, Real | None) for x in votes.flat):
        return votes
    numbers = votes.astype(np.float64)
    filled = np.where(is_gap := np.isnan(numbers), GAP, numbers)
    are_votes = is_gap.any() and (np.abs(filled) < 2**31).all() and (filled % 1 == 0).all()
    return filled.astype(np.int64) if are_votes else votes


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
            f"or give n_classes if there are that many; {_USE_A_TABLE}"
        )
    count = int(n_classes or max(highest + 1, 2))
    if array.min() < GAP or highest >= count:
        item, provider = np.argwhere((array < GAP) | (array >= count))[0]
        advice = f"a vote is a class from 0 to {count - 1}, or -1 for no answer"
        raise BadAnswerError(item, provider, f"is {array[item, provider]}; {advice}")
    return count


def _normalised(chunk: NDArray[Any], items: Ints) -> Floats:
    rows = chunk.astype(np.float64, copy=False)  # Reading some items has already copied them.
    # Reducing a short axis is slow, so each row is looked at only where there is cause.
    totals = np.einsum("nmk->nm", rows)
    gaps, valid = np.isnan(totals), np.abs(totals - 1) <= SUM_TOLERANCE
    gaps[gaps] = np.isnan(rows[gaps]).all(axis=1)
    if (chunk < 0).any():
        valid &= rows.min(axis=2) >= 0
    if not (valid | gaps).all():
        item, provider = np.argwhere(~(valid | gaps))[0]
        problem = probability_problem(rows[item, provider])
        advice = "give probabilities, or a whole row of NaN for no answer"
        raise BadAnswerError(items[item], provider, f"{problem}; {advice}")
    rows /= totals[..., None]
    rows[gaps] = 0
    return rows
