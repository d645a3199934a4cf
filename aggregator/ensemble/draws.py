"""Draw rows for true labels, each with a known chance.

Every row has a permanent random number, and a draw gives it a size. Rows are offered in the order
of number over size, so large ones tend to come first. Once the labels reach some point in that
order, a row's chance of lying before it is in proportion to its size. That holds wherever the
reviewer stops. This is sequential Poisson sampling (Ohlsson, 1998).

Since the numbers never change, a later draw starts with the labels of the earlier ones. A row's
chance is the highest that any draw gave it.

A pilot is a draw that gives all the rows one size, before the providers are asked. The rows at
the start of its order get their answers first, and stand for the whole table until it is finished.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Bools, Floats, Ints

FEWEST_LABELS = 20
"""It takes this many random labels to measure anything."""
_MOST_DRAWS, _FEWEST_OF_A_BATCH = 16, 5
# Rounding must not draw the very row at which a draw ended.
_JUST_UNDER = 1 - 1e-12
_FARTHEST = 1e6
"""No key is this large, so a draw that reaches it has taken every row."""


class Stage(IntEnum):
    """How far a row has got, as a draw sees it."""

    UNSEEN = 0
    LABELLED = 1
    """The draw offered it, and it has its label."""
    KNOWN = 2
    """It needs no offering, since it or its item was dealt with in some other way."""
    UNLABELLED = 3
    """The draw offered it, and it was passed over."""


Stages = NDArray[Any]
"""A `Stage` for each row."""


def count_reached(stages: Stages) -> int:
    """Return how many of these rows, in the order of a draw, the reviewer has worked through.

    The draw ends where labels most outnumber gaps. So the empty end of a sheet was never drawn,
    while an empty row among labelled ones was skipped.
    """
    n_seen = np.append(stages == Stage.UNSEEN, True).argmax()
    steps = np.select([stages == Stage.LABELLED, stages == Stage.UNLABELLED], [1, -1])[:n_seen]
    leads = np.append(0, steps.cumsum())
    return int(np.flatnonzero((leads == leads.max()) & np.append(True, steps == 1))[-1])


@dataclass(frozen=True)
class Draws:
    """All the draws that were made from a table. Each array has an entry for each row."""

    numbers: NDArray[np.float32]
    """The permanent random numbers, below 1. A row that no draw has covered has 1."""
    sizes: tuple[NDArray[np.float16], ...] = ()
    """For each draw, oldest first. A row that it could not pick has 0."""
    serials: tuple[int, ...] = ()
    """Each draw's number. They count from 1, and stay when an older draw is forgotten."""
    n_labels: int = 0
    """How many drawn labels there were when all the sizes were last worked out."""
    pilot: int = 0
    """While a pilot's table is unfinished, the serial of the pilot's first draw."""
    limit: float = 1
    """The providers have been asked about the rows whose numbers are below this."""

    @classmethod
    def none(cls, n_rows: int) -> Self:
        return cls(np.ones(n_rows, np.float32))

    def of_rows(self, rows: Ints) -> Self:
        """Describe these rows, where -1 stands for one that is new."""
        numbers = np.append(self.numbers, np.float32(1))[rows]
        sizes = tuple(np.append(each, np.float16(0))[rows] for each in self.sizes)
        return replace(self, numbers=numbers, sizes=sizes)

    def followed_by(self, new: Self, rows: Ints) -> Self:
        """Add the one draw of `new`, which describes these rows.

        To make room, forget a draw of middle age whose rows the new one has too.
        """
        numbers, sizes = self.numbers.copy(), np.zeros(len(self.numbers), np.float16)
        numbers[rows], sizes[rows] = new.numbers, new.sizes[0]
        draws, serials = list(self.sizes), [*self.serials, max(self.serials, default=0) + 1]
        outgrown = [n for n, each in enumerate(draws) if not each[sizes == 0].any()]
        if len(draws) >= _MOST_DRAWS and outgrown:
            forgotten = outgrown[len(outgrown) // 2]
            del draws[forgotten], serials[forgotten]
        return replace(new, numbers=numbers, sizes=(*draws, sizes), serials=tuple(serials))

    @property
    def is_asked(self) -> Bools:
        """In a pilot, mark the rows that stand for all those of its draw."""
        return (self.numbers < self.limit) & (self.sizes[-1] > 0)

    @property
    def are_uniform(self) -> bool:
        """Every row that could be drawn had the same chance, as in a pilot."""
        return bool(self.sizes) and all(np.isin(each, (0, 1)).all() for each in self.sizes)

    def without_pilot(self) -> Self:
        """Take back a pilot's draws, and the numbers that only they had given."""
        n_kept = self.serials.index(self.pilot) if self.pilot in self.serials else 0
        sizes, is_covered = self.sizes[:n_kept], np.zeros(len(self.numbers), bool)
        for each in sizes:
            is_covered |= each > 0
        numbers = np.where(is_covered, self.numbers, np.float32(1))
        return type(self)(numbers, sizes, self.serials[:n_kept])

    def order(self) -> Ints:
        """Return the latest draw's rows, in the order in which it picks them."""
        if not self.sizes:
            return np.zeros(0, np.int64)
        rows = np.flatnonzero(self.sizes[-1])
        return rows[np.argsort(self.keys(self.sizes[-1])[rows], kind="stable")]

    def stream_weights(self, rows: Ints) -> Floats:
        """Return the weights that the first rows of `order` will have once all have labels."""
        sizes = self.sizes[-1].astype(np.float64)
        reach = np.delete(self.keys(self.sizes[-1]), rows).min(initial=_FARTHEST)
        weights: Floats = 1 / np.minimum(reach * sizes[rows], 1)
        return weights

    def keys(self, sizes: NDArray[np.float16]) -> Floats:
        keys = np.full(len(sizes), np.inf)
        np.divide(self.numbers, sizes.astype(np.float64), out=keys, where=sizes > 0)
        return keys


@dataclass(frozen=True)
class Drawn:
    """Which rows are in the random sample, and each row's chance of that."""

    is_drawn: Bools
    chances: Floats

    @property
    def weights(self) -> Floats:
        weights = np.zeros(len(self.chances))
        np.divide(1, self.chances, out=weights, where=self.is_drawn)
        return weights

    def count_excess(self, rows: Ints) -> int:
        """Return how many more of these rows were drawn than luck would explain, or 0."""
        expected = self.chances[rows].sum()
        excess = self.is_drawn[rows].sum() - expected
        return round(excess) if excess > 3 * np.sqrt(expected) + 1 else 0


@dataclass(frozen=True, kw_only=True)
class Choice:
    """How a table's rows were chosen for true labels. Each array has an entry for each row."""

    draws: Draws
    offers: Ints
    """The serial of the draw in which a reviewer labelled the row or passed it over, or 0."""
    is_random: Bools
    """The user picked the row at random."""
    uniform: Floats
    """The chance that the row had of that."""

    @classmethod
    def of_user(cls, is_random: Bools) -> Self:
        return cls(
            draws=Draws.none(len(is_random)),
            offers=np.zeros(len(is_random), np.int64),
            is_random=is_random,
            uniform=uniform_chances(is_random),
        )

    def of_rows(self, rows: Ints) -> Self:
        """Describe these rows, where -1 stands for one that is new."""
        return replace(
            self,
            draws=self.draws.of_rows(rows),
            offers=np.append(self.offers, 0)[rows],
            is_random=np.append(self.is_random, False)[rows],
            uniform=np.append(self.uniform, 0)[rows],
        )

    def sample(self, is_labelled: Bools, is_known: Bools, items: Ints | None = None) -> "Drawn":
        """A row `is_known` if a reviewer need not be shown it.

        `items` numbers the rows so that equal items share a number. An item is drawn if any of its
        rows is.
        """
        chances = self._chances(is_labelled, is_known | (self.offers > 0))
        is_random, uniform = self.is_random, self.uniform
        if self.draws.pilot:  # A label measures only if the pilot has asked about its row.
            limit, is_asked = self.draws.limit, self.draws.is_asked
            chances = np.minimum(chances, limit)
            is_random, uniform = is_random & is_asked, uniform * limit
        is_drawn = is_random | (self.draws.numbers < chances)
        missed = (1 - chances) * (1 - uniform)
        if items is not None:
            is_drawn = np.bincount(items, is_drawn)[items] > 0
            missed = np.exp(np.bincount(items, np.log(missed.clip(1e-300)))[items])
        return Drawn(is_drawn & (missed < 1), 1 - missed)

    def _chances(self, is_labelled: Bools, is_known: Bools) -> Floats:
        """Return each row's chance of having been drawn so far. It was if its number is lower.

        New rows become covered once a draw has enough labels among them, or has got as far as an
        earlier draw. A covered row gets the highest chance that any draw gave it.
        """
        chances, is_covered, level = np.zeros(len(is_known)), self.uniform > 0, _FARTHEST
        for serial, sizes in zip(self.draws.serials, self.draws.sizes, strict=True):
            is_offered = self.offers == serial
            stages = np.select(
                [is_offered & is_labelled, is_offered, is_known],
                [Stage.LABELLED, Stage.UNLABELLED, Stage.KNOWN],
            )
            reached, last_key, reach = _reached(self.draws.keys(sizes), stages)
            if not len(reached):
                continue
            chances = np.maximum(chances, np.minimum(reach * sizes.astype(np.float64), 1))
            is_new = (sizes > 0) & ~is_covered
            n_new_labels = np.sum((is_new & is_labelled & (self.offers > 0))[reached])
            if n_new_labels >= FEWEST_LABELS or reach >= level or not is_new.any():
                is_covered, level = is_covered | is_new, min(level, last_key)
        return np.where(is_covered, chances, 0) if is_covered.any() else chances


def _reached(keys: Floats, stages: Stages) -> tuple[Ints, float, float]:
    """Return the rows that a draw has reached, the last one's key, and the next key."""
    # Only the rows before the first unseen one need sorting, and those are few.
    first_unseen = keys[stages == Stage.UNSEEN].min(initial=_FARTHEST)
    rows = np.flatnonzero(keys < first_unseen)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    reached, rest = np.split(rows, [count_reached(stages[rows])])
    reach = np.append(keys[rest], first_unseen)[0] * _JUST_UNDER
    if first_unseen == _FARTHEST and Stage.UNLABELLED not in stages[rest]:
        reach = _FARTHEST
    return reached, float(keys[reached].max(initial=0)), float(reach)


def weights_in_stream(draw_weights: Floats, is_random: Bools) -> Floats:
    """A label that a user picked at random counts as much as a drawn one does on average."""
    is_drawn = draw_weights > 0
    usual = draw_weights[is_drawn].mean() if is_drawn.any() else 1.0
    return np.where(is_drawn, draw_weights, usual * is_random)


def uniform_chances(is_random: Bools, batches: Ints | None = None) -> Floats:
    """Return each row's chance, where a user says that the marked rows were picked at random.

    `batches` numbers the rows by when they joined the table. Labels say nothing of a batch that
    came after them, and a later batch may have been sampled more thinly than the first.
    """
    if not is_random.any():
        return np.zeros(len(is_random))
    if batches is None:
        return np.full(len(is_random), is_random.mean())
    n_rows, n_labels = np.bincount(batches), np.bincount(batches, is_random)
    expected = n_rows * n_labels.sum() / n_rows[n_labels > 0].sum()
    is_early = np.arange(len(n_rows)) < np.flatnonzero(n_labels)[-1]
    # A small batch may have no label by luck alone.
    is_sampled = (n_labels > 0) | (is_early & (expected < _FEWEST_OF_A_BATCH))
    is_small = is_sampled & (n_labels < _FEWEST_OF_A_BATCH)
    is_pooled = is_small if n_labels[is_small].any() else is_sampled & is_small.any()
    shares = n_labels / n_rows.clip(1)
    shares[is_pooled] = n_labels[is_pooled].sum() / max(n_rows[is_pooled].sum(), 1)
    chances: Floats = shares[batches]
    return chances
