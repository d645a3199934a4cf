"""The draws that were made from a store's items, and what those make of its labels."""

import io
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import Choice, Draws, uniform_chances
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.array_file import ArrayFormat, read_array, require
from aggregator.storage.question import ItemLabels

_PROPERTY = "draws"
_FORMAT = ArrayFormat(name="smee-aggregator draws", what="journal")


@dataclass(frozen=True)
class StoredSample:
    """How one question's labelled rows were chosen. The arrays are as in `Labels`."""

    weights: Floats
    is_covered: Bools
    draws: Draws


def read_sample(
    store: AnswerStore, ids: Ints, fingerprints: NDArray[np.bytes_], own: ItemLabels, known: Bools
) -> StoredSample:
    """`known` marks the rows that have a label from elsewhere, such as an earlier file."""
    draws, is_labelled = _read(store, ids.max(initial=0)).of_rows(ids), own.classes != GAP
    is_offered = own.draw_weights > 0
    if not store.is_journal:  # A stream has no end, so each label carries its own weight.
        weights = np.where(is_offered, own.draw_weights, own.is_random) * is_labelled
        return StoredSample(weights, np.ones(len(ids), bool), draws)
    # A row that is still out on a sheet is as good as unseen.
    is_offered &= is_labelled | own.is_skipped | own.is_undone
    is_random = own.is_random & (is_labelled | own.is_skipped)
    if not (is_random.any() or is_offered.any()):
        return StoredSample(np.zeros(len(ids)), np.zeros(len(ids), bool), draws)
    _, items = np.unique(fingerprints, return_inverse=True)
    is_seen = np.bincount(items, is_labelled | own.is_skipped | is_offered | known)[items] > 0
    uniform = uniform_chances(is_random, store.items.batches(ids) if is_random.any() else None)
    choice = Choice(
        draws=draws, offers=own.draws * is_offered, is_random=is_random, uniform=uniform
    )
    return StoredSample(*choice.weights(is_labelled, is_seen, items), draws)


def add_draw(store: AnswerStore, ids: Ints, new: Draws) -> Draws:
    """Store a draw that describes these items. Return all the draws, as they describe them."""
    with store.atomically():
        draws, content = _read(store, ids.max(initial=0)).followed_by(new, ids), io.BytesIO()
        if not store.is_journal:
            draws = replace(draws, sizes=draws.sizes[-1:], serials=draws.serials[-1:])
        arrays = {"numbers": draws.numbers, "sizes": np.array(draws.sizes)}
        _FORMAT.dump(content, {"serials": draws.serials, "labels": draws.n_labels}, arrays)
        store.properties.set(_PROPERTY, content.getvalue())
    return draws.of_rows(ids)


def _read(store: AnswerStore, last_id: int) -> Draws:
    """Its arrays have an entry for each id, up to at least this one."""
    if not (content := store.properties.get(_PROPERTY)):
        return Draws.none(last_id + 1)
    with _FORMAT.reading(store.path, content) as (header, arrays):
        numbers = read_array(arrays, "numbers", None, dtype=np.float32)
        sizes = read_array(arrays, "sizes", None, len(numbers), dtype=np.float16)
        draws = Draws(numbers, tuple(sizes), tuple(header["serials"]), int(header["labels"]))
        require(len(draws.serials) == len(sizes))
    ids = np.arange(max(last_id + 1, len(numbers)))
    return draws.of_rows(np.where(ids < len(numbers), ids, -1))
