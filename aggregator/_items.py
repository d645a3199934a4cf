"""What can be classified."""

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aggregator._errors import InputError

MAX_NESTING = 32
MAX_CHARACTERS = 4_000_000
MAX_BYTES = 64 << 20
# Pillow reads many more, some of them by running other programs.
IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_ENCODER = json.JSONEncoder()


@dataclass(frozen=True, slots=True)
class Item:
    """An item, with an id or a sensitivity.

    >>> Item("Great fun", id=7, sensitivity=1).id
    7
    """

    data: Any = field(repr=False)
    """Text, bytes, a numeric array, a list or a dict of fields. It may hold 4 million characters of
    text and 64 MiB of anything else, nested at most 32 deep, with no NaN.
    """
    id: str | int | None = field(default=None, kw_only=True)
    """A name that the result carries. No provider sees it."""
    sensitivity: int = field(default=0, kw_only=True)
    """The item goes only to providers whose `trust` is at least this."""

    def __post_init__(self) -> None:
        if not isinstance(self.sensitivity, int | np.integer) or self.sensitivity < 0:
            raise InputError("sensitivity must be a whole number, 0 or more")


def checked(item: object) -> Item:
    if isinstance(item, Item):
        return replace(item, data=snapshot(item.data))
    return Item(snapshot(item))


def snapshot(data: object) -> Any:
    """Check an item's data and copy it, so that the caller may reuse a buffer while it waits."""
    if type(data) is str and len(data) <= MAX_CHARACTERS:
        return data
    if data is None or isinstance(data, int | float | np.number):
        raise InputError(
            f"an item must be text, bytes, a numeric array or a dict, not {type(data).__name__}"
        )
    return _copy(data, 0, _Allowance())


def as_bytes(data: Any, *, exact: bool) -> bytes:
    """Spell out an item for hashing. Ledgers hold such hashes, so this must never change.

    Unless `exact`, the order of fields and an array's type don't matter.
    """
    if type(data) is str:
        return _ENCODER.encode(data).encode()

    def spell(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if exact:  # Far quicker than a list, and done for each provider.
                return {"\0array": [str(value.dtype), value.shape, value.tobytes()]}
            return value.tolist()
        return {"\0bytes": hashlib.sha256(value).hexdigest()}

    return json.dumps(data, sort_keys=not exact, default=spell).encode()


@dataclass(slots=True)
class _Allowance:
    characters: int = MAX_CHARACTERS
    size: int = MAX_BYTES

    def take(self, *, characters: int = 0, size: int = 0) -> None:
        self.characters -= characters
        self.size -= size
        if self.characters < 0:
            raise InputError(f"the item has over {MAX_CHARACTERS:,} characters; shorten it")
        if self.size < 0:
            raise InputError(f"the item is over {MAX_BYTES >> 20} MiB; make it smaller")


def _copy(value: object, depth: int, allowance: _Allowance) -> Any:
    if depth > MAX_NESTING:
        raise InputError(f"the item is nested more than {MAX_NESTING} levels deep; flatten it")
    match value:
        case str():
            allowance.take(characters=len(value))
            return value
        case None:
            return None
        case int() | float() | np.bool_() | np.integer() | np.floating():
            return _copy_number(value)
        case bytes() | bytearray() | memoryview():
            allowance.take(size=memoryview(value).nbytes)
            return bytes(value)
        case list() | tuple():
            allowance.take(size=8 * len(value))
            return [_copy(element, depth + 1, allowance) for element in value]
        case Mapping():
            if not all(isinstance(name, str) for name in value):
                raise InputError("the names of an item's fields must be strings")
            allowance.take(characters=sum(map(len, value)), size=8 * len(value))
            return {name: _copy(element, depth + 1, allowance) for name, element in value.items()}
    return _copy_array(value, allowance)


def _copy_number(number: Any) -> Any:
    if isinstance(number, float | np.floating):
        _require_finite(math.isfinite(number))
        return float(number)
    if isinstance(number, int) and number.bit_length() > 10_000:
        raise InputError("the item holds a number that is too long to send; make it text")
    return number if isinstance(number, int) else number.item()


def _copy_array(value: object, allowance: _Allowance) -> Any:
    array = None
    if hasattr(value, "__array__"):
        with suppress(Exception):  # A tensor on a GPU, or one that tracks gradients, refuses.
            array = np.asarray(value)
    if array is None or array.dtype.kind not in "biuf":
        raise InputError(
            f"the item is or holds a {type(value).__name__} that cannot be sent; "
            "convert it to text, bytes, numbers, a numeric array or a dict"
        )
    allowance.take(size=array.nbytes)
    _require_finite(array.dtype.kind != "f" or bool(np.isfinite(array).all()))
    return array.copy()


def _require_finite(is_finite: bool) -> None:
    if not is_finite:
        raise InputError(
            "the item holds NaN or infinity; fill it in, or use None for an empty field"
        )
