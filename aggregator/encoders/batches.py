"""Encode more items than fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import InputError
from aggregator.ensemble.answers import Ints


def in_batches(
    items: Iterable[Any], encode: Callable[[list[Any]], NDArray[Any]], size: int, place: str
) -> Iterator[NDArray[Any]]:
    """Yield the features of `size` items at a time. Every item must have as many as the first."""
    remaining, width = iter(items), None
    while batch := list(islice(remaining, size)):
        features = encode(batch)
        if width not in (None, features.shape[1]):
            raise InputError(
                f"some items of {place} have {width} features and others {features.shape[1]}; "
                "give an encoder that returns the same number for all"
            )
        width = features.shape[1]
        yield features


def with_gaps(
    batches: Iterable[tuple[Ints, NDArray[np.float32]]], n_rows: int
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Take some rows' features, in order, and yield every row's, with NaN for the others."""
    done = width = 0
    for rows, features in batches:
        end, width = int(rows[-1]) + 1, features.shape[1]
        chunk = np.full((end - done, width), np.nan, np.float32)
        chunk[rows - done] = features
        yield slice(done, end), chunk
        done = end
    if not width:
        raise InputError("--features found no row that the encoder can read")
    yield slice(done, n_rows), np.full((n_rows - done, width), np.nan, np.float32)
