"""The encoder that needs no download. It keeps no state, so every process gets the same result."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.encoders.base import Encoder, as_numbers, data_of
from aggregator.encoders.fields import field_features
from aggregator.encoders.images import BYTES, image_features
from aggregator.encoders.text import text_features
from aggregator.ensemble.answers import Floats

# Raise this whenever any feature changes, or stored models and statistics will be misread.
VERSION = 1

# Costs are counted in characters of text, and this many take about a millisecond.
_QUICK = 4000
_COST_OF_A_FIELD = 200
_KINDS: list[tuple[Any, Callable[[Any], Floats]]] = [
    (str, text_features),
    (BYTES, image_features),
    (Mapping, field_features),
]


class DefaultEncoder(Encoder):
    name = f"default-{VERSION}"

    def is_quick(self, item: Any) -> bool:
        return _cost(data_of(item)) <= _QUICK

    def encode(self, items: list[Any]) -> Floats:
        for kind, features in _KINDS:
            if all(isinstance(item, kind) for item in items):
                return np.array([features(item) for item in items])
        if not all(map(is_numeric, items)) or (numbers := as_numbers(items)) is None:
            raise InputError(
                "the items are not all text, all images, all dicts or all numbers of one shape; "
                "give an encoder that turns a list of them into feature vectors"
            )
        return numbers


def is_numeric(item: Any) -> bool:
    """Whether the default encoder would use the item as it is."""
    return not any(isinstance(item, kind) for kind, _ in _KINDS)


def _cost(value: Any) -> float:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, BYTES):  # A small file may hold a huge picture.
        return np.inf
    if isinstance(value, Mapping):
        return sum(_COST_OF_A_FIELD + _cost(field) for field in value.values())
    if isinstance(value, list | tuple):
        if len(value) > _QUICK:
            return np.inf
        return sum(1 if isinstance(v, int | float) else _COST_OF_A_FIELD + _cost(v) for v in value)
    return value.size / 20 if isinstance(value, np.ndarray) else 0
