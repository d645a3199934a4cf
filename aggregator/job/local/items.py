"""A file's distinct items in random order, and which of them have been sent."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.scan import Scan
from aggregator.job.writer import JournalWriter
from aggregator.privacy.ledger import Ledger


@dataclass(frozen=True)
class RowSender:
    """A job's way to the providers. A run that makes no calls has none."""

    send: Callable[[Bools, bool | None], Awaitable[None]]
    """It takes the rows, and whether they were drawn at random or picked."""
    writer: JournalWriter
    ledger: Ledger | None
    is_barred: bool
    """No provider may see any row of this file."""


class DistinctItems:
    """The first row that holds an item stands for the others, so that they all fare alike."""

    def __init__(self, scanned: Scan) -> None:
        self.has_item = scanned.has_item
        rows, n_rows = np.flatnonzero(self.has_item), len(self.has_item)
        _, firsts, places = np.unique(
            scanned.fingerprints[rows], return_index=True, return_inverse=True
        )
        self.order: Ints = rows[firsts]
        """A fingerprint is a keyed hash, so its order is random, and is the same in every run."""
        self.first: Ints = np.arange(n_rows)
        self.first[rows] = self.order[places]
        self.is_open = np.zeros(n_rows, bool)
        """These rows have not been sent or answered, so the local model may yet answer them."""
        self.is_sent = np.zeros(n_rows, bool)
        """This run has put these rows to the providers."""

    def leave_out(self, is_unwanted: Bools) -> None:
        self.order = self.order[~is_unwanted[self.order]]

    def with_repeats(self, rows: Ints) -> Bools:
        is_marked = np.zeros(len(self.first), bool)
        is_marked[self.first[rows]] = True
        return is_marked[self.first]

    async def send(self, sender: RowSender, is_wanted: Bools, *, is_random: bool | None) -> None:
        is_wanted = is_wanted & ~self.is_sent
        self.is_sent |= is_wanted
        self.is_open &= ~is_wanted
        await sender.send(is_wanted, is_random)
