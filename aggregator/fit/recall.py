"""How many items of a class a search may have missed, and what it takes to show that few are left.

The test is that of Callaghan and Müller-Hansen (2020), in its binomial form. It assumes only that
the queue is no worse than a random order. If m items of the class were left, then the latest
stretch of reading should have held its share of them. A stretch with too few hits rules m out.

A reader looks after every label, and has more chances of a lucky stretch the more items are left.
So m is ruled out only at the level `RISK / (m + 1)`. A fixed level fails in a large class.
`benchmarks/find.py` measures the rule in its worst case, which is a random order.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Bools, Floats

RISK = 0.1
_HITS_IN_A_STRETCH = np.append(0, 2 ** np.arange(20))


@dataclass(frozen=True, kw_only=True)
class Tally:
    """What a search has read, and what it has not."""

    hits: Bools
    """For each item that the queue served, in order, whether it was or may be of the class."""
    n_found: int
    """However they were found."""
    n_queued: int
    """The unread items that the `hits` speak for."""
    n_unknown: int
    """The other unread items. Any of them may be of the class."""

    @property
    def most_missed(self) -> int:
        return self.n_unknown + most_left(self.hits, self.n_queued)

    @property
    def least_recall(self) -> float:
        n_missed = self.most_missed
        return self.n_found / (self.n_found + n_missed) if n_missed else 1.0

    def reading_for(self, recall: float, chances: Floats, is_queued: Bools) -> int | None:
        """Forecast how many more items it takes to show this recall. None if all are too few.

        The arrays describe the items that can still be read, in the order of reading.
        """
        coming = np.diff(chances.cumsum().round(), prepend=0) > 0

        def is_enough(count: int) -> bool:
            hits = coming[:count][is_queued[:count]]
            later = Tally(
                hits=np.append(self.hits, hits),
                n_found=self.n_found + int(coming[:count].sum()),
                n_queued=self.n_queued - len(hits),
                n_unknown=self.n_unknown - (count - len(hits)),
            )
            return later.least_recall >= recall

        if not is_enough(len(chances)):
            return None
        return bisect_left(range(len(chances)), True, key=is_enough)


def most_left(hits: Bools, n_unread: int) -> int:
    """Return the most items of the class that the unread ones may hold."""
    from scipy.special import bdtr  # Importing scipy takes longer than most fits.

    # A stretch starts with the search or just after a hit, and runs up to now.
    starts = np.append(0, np.flatnonzero(hits) + 1)[::-1]
    n_hits = np.unique(_HITS_IN_A_STRETCH.clip(max=len(starts) - 1))
    lengths = len(hits) - starts[n_hits]
    shares = lengths / np.maximum(lengths + n_unread, 1)

    def is_ruled_out(n_left: int) -> bool:
        return bool(bdtr(n_hits, n_hits + n_left, shares).min() <= RISK / (n_left + 1))

    return bisect_left(range(1, n_unread + 1), True, key=is_ruled_out)
