"""Encode a file's rows, a batch at a time."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aggregator.encoders.batches import with_gaps
from aggregator.ensemble.answers import Ints
from aggregator.job.scan import Hash, Scan, items_at
from aggregator.local.encoding import BATCH_SIZE, Encoding
from aggregator.local.regression import Features
from aggregator.tables import Table

_ROWS_AT_ONCE = 1024


@dataclass
class RowEncoder:
    table: Table
    scanned: Scan
    hash_of: Hash
    encoding: Encoding
    width: int | None = None

    async def batches(self, rows: Ints, size: int) -> AsyncIterator[tuple[Ints, Features]]:
        """Yield about `size` rows at a time, with their features. `rows` must be in order.

        A row is left out if it can't be encoded, or not to as many features as the first.
        """
        waiting, found = dict[int, Any](), dict[int, Features]()
        async for row, item in items_at(self.table, self.scanned, self.hash_of, rows):
            waiting[row] = item
            is_last = row == rows[-1]
            if len(waiting) == BATCH_SIZE or is_last:
                found |= await asyncio.to_thread(self._encode, waiting)
                waiting = {}
            if found and (len(found) >= size or is_last):
                yield np.array([*found]), np.array([*found.values()])
                found = {}

    def every_row(self) -> Iterator[Features]:
        """Yield the whole file's features in order, with NaN for a row that has none."""
        batches = self.batches(np.flatnonzero(self.scanned.has_item), _ROWS_AT_ONCE)
        with asyncio.Runner() as runner:
            found = iter(lambda: runner.run(_next(batches)), None)
            for _, chunk in with_gaps(found, len(self.scanned.has_item)):
                yield chunk

    def _encode(self, items: dict[int, Any]) -> dict[int, Features]:
        found = {}
        for row, features in zip(items, self.encoding.of_batch([*items.values()]), strict=True):
            if features is not None and self.width in (None, len(features)):
                self.width = len(features)
                found[row] = features
        return found


async def _next(batches: AsyncIterator[tuple[Ints, Features]]) -> tuple[Ints, Features] | None:
    return await anext(batches, None)
