"""The draws that were made from a store's items, and what those make of its labels."""

import io
from dataclasses import dataclass, replace

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import Choice, Drawn, Draws, uniform_chances, weights_in_stream
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.array_file import ArrayFormat, read_array, require
from aggregator.storage.question import ItemLabels, StoredQuestion

_PROPERTY = "draws"
_FORMAT = ArrayFormat(name="smee-aggregator draws", what="journal")


@dataclass(frozen=True)
class StoredSample:
    """How one question's labelled rows were chosen. The arrays are as in `Labels`."""

    weights: Floats
    is_covered: Bools
    n_skipped: int
    draws: Draws


def read_sample(
    stored: StoredQuestion, ids: Ints, items: Ints, own: ItemLabels, known: Bools
) -> StoredSample:
    """Equal `items` share a number. `known` marks rows with a label from elsewhere."""
    store, is_labelled = stored.store, own.classes != GAP
    draws = read_draws(store, ids)
    if not store.is_journal:  # A stream has no end, so each label carries its own weight.
        weights = weights_in_stream(own.draw_weights * is_labelled, own.is_random & is_labelled)
        n_skipped = int(np.sum(own.is_skipped & own.is_drawn))
        return StoredSample(weights, np.ones(len(ids), bool), n_skipped, draws)
    if not own.is_drawn.any():
        return StoredSample(np.zeros(len(ids)), np.zeros(len(ids), bool), 0, draws)
    sample = _sample(store, ids, own, known, draws, items)
    is_covered = sample.chances > 0
    if draws.pilot:
        is_covered &= np.bincount(items, draws.is_asked)[items] > 0
    return StoredSample(sample.weights, is_covered, _count_removed(stored), draws)


def _sample(
    store: AnswerStore, ids: Ints, own: ItemLabels, known: Bools, draws: Draws, items: Ints
) -> Drawn:
    is_labelled = (own.classes != GAP) | own.is_disputed
    is_random = own.is_random & (is_labelled | own.is_skipped)
    # A row that is still out on a sheet is as good as unseen. One in an idle tab must not keep the
    # later labels from counting.
    is_settled = is_labelled | (own.is_drawn & (own.is_skipped | own.was_shown))
    is_known = np.bincount(items, is_settled | known)[items] > 0
    uniform = uniform_chances(is_random, store.items.batches(ids) if is_random.any() else None)
    choice = Choice(
        draws=draws, offers=own.draws * is_settled, is_random=is_random, uniform=uniform
    )
    return choice.sample(is_labelled, is_known, items)


def _count_removed(stored: StoredQuestion) -> int:
    """Count the drawn rows that were removed from the input for what their review showed.

    Rows like them are still among the others, and now have no label to speak for them.
    """
    store = stored.store
    if not len(gone := store.items.gone()) or not stored.true_labels(gone).is_drawn.any():
        return 0
    ids = store.items.read().ids
    draws, nothing = _read(store, ids.max()).of_rows(ids), np.zeros(len(ids), bool)
    sample = _sample(store, ids, stored.true_labels(ids), nothing, draws, np.arange(len(ids)))
    return sample.count_excess(np.flatnonzero(np.isin(ids, gone)))


def add_draw(store: AnswerStore, ids: Ints, new: Draws) -> Draws:
    """Store a draw that describes these items. Return all the draws, as they describe them."""
    with store.atomically():
        draws = _read(store, ids.max(initial=0)).followed_by(new, ids)
        if not store.is_journal:
            draws = replace(draws, sizes=draws.sizes[-1:], serials=draws.serials[-1:])
        _write(store, draws)
    return draws.of_rows(ids)


def read_draws(store: AnswerStore, ids: Ints) -> Draws:
    return _read(store, ids.max(initial=0)).of_rows(ids)


def is_in_pilot(store: AnswerStore) -> bool:
    return bool(_read(store, 0).pilot)


def set_pilot_limit(store: AnswerStore, limit: float) -> None:
    """Say how far the providers have been asked. At 1, the pilot is over."""
    with store.atomically():
        draws = _read(store, 0)
        _write(store, replace(draws, limit=limit, pilot=draws.pilot if limit < 1 else 0))


def take_back_pilot(store: AnswerStore) -> None:
    """The labels of its rows stay, but count as picked."""
    with store.atomically():
        draws = _read(store, 0)
        store.labels.forget_draws(draws.pilot)
        _write(store, draws.without_pilot())


def _write(store: AnswerStore, draws: Draws) -> None:
    header = {"serials": draws.serials, "labels": draws.n_labels}
    header |= {"pilot": draws.pilot, "limit": draws.limit}
    content = io.BytesIO()
    if draws.sizes:
        _FORMAT.dump(content, header, {"numbers": draws.numbers, "sizes": np.array(draws.sizes)})
    store.properties.set(_PROPERTY, content.getvalue() or None)


def _read(store: AnswerStore, last_id: int) -> Draws:
    """Its arrays have an entry for each id, up to at least this one."""
    if not (content := store.properties.get(_PROPERTY)):
        return Draws.none(last_id + 1)
    with _FORMAT.reading(store.path, content) as (header, arrays):
        numbers = read_array(arrays, "numbers", None, dtype=np.float32)
        sizes = read_array(arrays, "sizes", None, len(numbers), dtype=np.float16)
        draws = Draws(numbers, tuple(sizes), tuple(header["serials"]), int(header["labels"]))
        draws = replace(draws, pilot=int(header.get("pilot", 0)), limit=header.get("limit", 1))
        require(len(draws.serials) == len(sizes))
    ids = np.arange(max(last_id + 1, len(numbers)))
    return draws.of_rows(np.where(ids < len(numbers), ids, -1))
