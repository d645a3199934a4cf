"""A dict of fields as one vector. A field's name decides where it goes, so none need be declared.

No field adds a length of more than one, so a large number can't drown the text. Single numbers
have a block of their own, where text doesn't blur them.
"""

import math
from collections.abc import Iterator, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.encoders.base import as_numbers, unit_length
from aggregator.encoders.images import BYTES, image_features
from aggregator.encoders.text import checksum, text_features
from aggregator.ensemble.answers import Floats

_SHARED = 1536
# A prime, so that stepping through the block never returns to the same position early.
_NUMBERS = 509
# Two fields may meet at one position, but hardly at all three.
_COPIES = 3
_BOOLEANS = {"true": 1.0, "false": 0.0}


def field_features(fields: Mapping[str, Any]) -> Floats:
    shared, numbers = np.zeros(_SHARED), np.zeros(_NUMBERS)
    for name, value in flatten(fields):
        key = checksum(name)
        if (number := _number(value)) is not None:
            if math.isfinite(number):
                step = 1 + key // _NUMBERS % (_NUMBERS - 1)
                positions = [(key + copy * step) % _NUMBERS for copy in range(_COPIES)]
                numbers[positions] += _squash(number) / math.sqrt(_COPIES)
        elif isinstance(value, BYTES):
            shared += _place(image_features(bytes(value)), key)
        elif not isinstance(value, str) and (array := as_numbers(value)) is not None:
            if not np.isfinite(array).all():
                raise InputError("an array in a field holds NaN or infinity; fill those in")
            vector = _place(_squash(array.ravel()), key)
            shared += unit_length(vector) if vector @ vector > 1 else vector
        else:
            shared += text_features(str(value), _SHARED, key)
    return np.concatenate([shared, numbers])


def flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field that has a value, in order of name. A nested one is named as `a.b`."""
    if isinstance(value, Mapping):
        for name in sorted(value, key=str):
            yield from flatten(value[name], f"{path}.{name}" if path else str(name))
    elif isinstance(value, Set):  # A set's order differs between processes.
        yield from flatten(sorted(value, key=str), path)
    elif isinstance(value, list | tuple) and not all(isinstance(v, Real) for v in value):
        for element in value:
            yield from flatten(element, path)
    elif value is not None and not (isinstance(value, str | bytes) and not value.strip()):
        yield path, value


def _number(value: Any) -> float | None:
    """Every cell of a CSV file is text, so text that spells a number counts as one."""
    if not isinstance(value, str | Real | Decimal | np.bool_):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:
        return _BOOLEANS.get(str(value).strip().lower())


def _squash(numbers: Any) -> Any:
    """Map numbers into (-1, 1), keeping their order, and keeping large ones apart."""
    logarithms = np.arcsinh(numbers)
    return logarithms / (np.abs(logarithms) + 4)


def _place(vector: Floats, key: int) -> Floats:
    positions = (key + np.arange(len(vector))) % _SHARED
    return np.bincount(positions, vector, _SHARED).astype(np.float64)
