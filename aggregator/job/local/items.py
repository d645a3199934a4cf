"""A file's distinct items in random order, and which of them have been sent."""

import numpy as np

from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.journal import Journal
from aggregator.job.passes import Passes
from aggregator.job.scan import Scan


class DistinctItems:
    """The first row that holds an item stands for the others, so that they all fare alike."""

    def __init__(self, journal: Journal, scanned: Scan) -> None:
        self.has_item, self.first = scanned.has_item, journal.first_rows()
        rows, n_rows = np.unique(self.first[self.has_item]), len(self.first)
        self.order: Ints = rows[np.argsort(scanned.fingerprints[rows])]
        """A fingerprint is a keyed hash, so its order is random, and is the same in every run."""
        self.is_open = np.zeros(n_rows, bool)
        """These rows have not been sent or answered, so the local model may yet answer them."""
        self.is_sent = np.zeros(n_rows, bool)
        """This run has put these rows to the providers."""

    def with_repeats(self, rows: Ints) -> Bools:
        is_marked = np.zeros(len(self.first), bool)
        is_marked[self.first[rows]] = True
        return is_marked[self.first]

    async def send(self, sender: Passes, is_wanted: Bools, *, is_random: bool | None) -> None:
        is_wanted = is_wanted & ~self.is_sent
        self.is_sent |= is_wanted
        self.is_open &= ~is_wanted
        await sender.send(is_wanted, is_random)
