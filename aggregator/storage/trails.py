"""What each search of a store has offered, by the ids of the items."""

import io
import json
from collections.abc import Sequence

import numpy as np

from aggregator.ensemble.answers import GAP
from aggregator.fit.trail import Trail
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.array_file import ArrayFormat, read_array, require

_PROPERTY = "search for {}"
_FORMAT = ArrayFormat(name="smee-aggregator search", what="journal", is_compressed=True)
_NO_ITEM = 0


def read_trail(store: AnswerStore, name: str, classes: Sequence[str]) -> Trail:
    """Once the `classes` have changed, the name may stand for other items, so the trail is lost."""
    if not (content := store.properties.get(_key(name))):
        return Trail.none(0)
    with _FORMAT.reading(store.path, content) as (header, arrays):
        if header["classes"] != sorted(classes):
            return Trail.none(0)
        order = read_array(arrays, "order", None, dtype=np.int64)
        is_covered = read_array(arrays, "covered", None, dtype=np.bool_)
        require((order < len(is_covered)).all())
    return Trail(np.where(order == _NO_ITEM, GAP, order), is_covered)


def write_trail(store: AnswerStore, name: str, classes: Sequence[str], trail: Trail) -> None:
    content = io.BytesIO()
    order = np.where(trail.order == GAP, _NO_ITEM, trail.order)
    arrays = {"order": order, "covered": trail.is_covered}
    _FORMAT.dump(content, {"classes": sorted(classes)}, arrays)
    store.properties.set(_key(name), content.getvalue())


def _key(name: str) -> str:
    return _PROPERTY.format(json.dumps(name))
