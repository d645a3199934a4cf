"""The order in which a search offered its rows. Only that order can show that few are left."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Ints


@dataclass(frozen=True)
class Trail:
    """In its methods, `is_seen` marks the rows that have a label or a skip."""

    order: Ints
    """The rows that were offered. `GAP` stands for one that has since left the table."""
    is_covered: Bools
    """For each row, whether the queue could have picked it all along."""

    @classmethod
    def none(cls, n_rows: int) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(n_rows, bool))

    def moved(self, places: Ints, n_rows: int) -> "Trail":
        """Describe another table, given each row's place in it, or `GAP`."""
        is_covered = np.zeros(n_rows, bool)
        is_covered[places[self.is_covered & (places != GAP)]] = True
        return Trail(np.append(places, GAP)[self.order], is_covered)

    def reached(self, is_seen: Bools) -> Ints:
        """Return the order without its unread end. An unread row before that was passed over."""
        places = np.flatnonzero(np.append(is_seen, True)[self.order])
        return self.order[: places.max(initial=-1) + 1]

    def among(self, can_pick: Bools, is_seen: Bools) -> "Trail":
        """Earlier reading says nothing of new rows. Start again, unless they are fewer to read."""
        n_new = np.sum(can_pick & ~self.is_covered & ~is_seen)
        if n_new > len(self.reached(is_seen)):
            return Trail(self.order[:0], can_pick)
        return Trail(self.order, self.is_covered & can_pick)

    def followed_by(self, rows: Ints, is_seen: Bools) -> "Trail":
        """Offer these rows in place of the unread end. One that was passed over keeps its place."""
        reached = self.reached(is_seen)
        new = rows[self.is_covered[rows] & ~is_seen[rows] & ~np.isin(rows, reached)]
        order = np.append(reached, new)
        # A look at the page must not cut short a sheet that is still being filled in.
        is_same = np.array_equal(order, self.order[: len(order)])
        return self if is_same else Trail(order, self.is_covered)
