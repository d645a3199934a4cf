"""Redact every part of an item, and remove its images' metadata, as one provider's policy asks."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from aggregator._errors import AggregatorError, InputError
from aggregator.config.provider import Provider
from aggregator.privacy.encoded import encoded_in, file_in_numbers, is_plain_text, may_hold_files
from aggregator.privacy.field_names import kind_of_field
from aggregator.privacy.images import is_cleanable, without_metadata
from aggregator.privacy.redaction import FieldRedactor

T = TypeVar("T")
_Path = tuple[str, ...]
_Array = np.ndarray[Any, Any]

# In a list or an array, smaller numbers are counts, pixels or tokens, and too many to search.
_LONG_NUMBER = 100_000
_NUMBERS_AT_ONCE = 1000


def may_hold_images(data: Any) -> bool:
    if isinstance(data, str):
        return may_hold_files(data)
    if isinstance(data, dict):
        return any(map(may_hold_images, data.values()))
    if isinstance(data, list | np.ndarray) and file_in_numbers(data):
        return True
    if isinstance(data, list):
        return any(map(may_hold_images, data))
    return isinstance(data, bytes)


class Cleaner:
    """Cleans one item for one provider. It raises AggregatorError for what must be withheld.

    The cleaners of one item share `done`, so that each text and image is worked on once.
    """

    def __init__(
        self, provider: Provider, redactor: FieldRedactor | None, done: dict[Any, Any]
    ) -> None:
        if provider.redact and redactor is None:
            raise LookupError("the redactor was not loaded")
        self._provider = provider
        self._redactor = redactor if provider.redact else None
        self._done = done
        self.kinds: set[str] = set()

    def clean(self, data: Any, path: _Path = ()) -> Any:
        """`path` names the fields that `data` is in, from the outermost."""
        match data:
            case str():
                return self._text(data, path)
            case bytes():
                return self._file(data)
            case dict():
                values = [self.clean(value, (*path, name)) for name, value in data.items()]
                return dict(zip(self._names(list(data), path), values, strict=True))
            case list():
                return self._list(data, path)
            case np.ndarray():
                return self._array(data, path)
            case None | bool():
                return data
        return self._number(data, path)

    def _text(self, text: str, path: _Path) -> str:
        pieces, unredacted, done = [], "", 0
        for part in encoded_in(text):
            is_text = is_plain_text(part.data)
            cleaned = self._text_in(part.data) if is_text else self._file(part.data)
            written = text[part.start : part.end] if cleaned == part.data else part.encode(cleaned)
            unredacted += text[done : part.start]
            done = part.end
            if is_text:
                unredacted += written  # It may be a token that one of the user's patterns matches.
            else:
                # Redaction would damage the file's letters, so it gets only the text around them.
                pieces += [self._redact(unredacted, path), written]
                unredacted = ""
        return "".join(pieces) + self._redact(unredacted + text[done:], path)

    def _text_in(self, data: bytes) -> bytes:
        return self._text(data.decode(), ()).encode()

    def _file(self, data: bytes) -> bytes:
        if self._provider.redact and data and not is_cleanable(data):
            raise InputError(
                "the item holds bytes or a file that redaction can't inspect; "
                "if it is text, decode it first, and otherwise leave it out with `fields`"
            )
        if self._provider.keep_image_metadata:
            return data
        if is_plain_text(data):  # `b64encode` gives an image as bytes of this kind.
            return self._text_in(data)
        return self._once(without_metadata, data) or data

    def _names(self, names: list[str], path: _Path) -> list[str]:
        """Redact the names of fields. Those that come out alike are numbered, so none is lost."""
        # The user wrote the names in `fields` for this provider, which may depend on them.
        if self._redactor is None or (self._provider.fields and not path):
            return names
        taken, uses, new_names = set(names), Counter[str](), []
        for name in names:
            redacted, kinds = self._once(self._redactor.redact_name, name)
            self.kinds.update(kinds)
            new_name = redacted
            while redacted != name and new_name in taken:
                uses[redacted] += 1
                new_name = f"{redacted} {uses[redacted] + 1}"
            taken.add(new_name)
            new_names.append(new_name)
        return new_names

    def _list(self, values: list[Any], path: _Path) -> list[Any]:
        if file := file_in_numbers(values):
            return list(self._file(file))
        is_personal = self._redactor is not None and kind_of_field(path) is not None
        return [
            value if _is_short_number(value) and not is_personal else self.clean(value, path)
            for value in values
        ]

    def _array(self, array: _Array, path: _Path) -> _Array:
        if file := file_in_numbers(array):
            shape = [-1 if length == array.size else 1 for length in array.shape]
            return np.frombuffer(self._file(file), np.uint8).astype(array.dtype).reshape(shape)
        if self._redactor is None:
            return array
        numbers = np.unique(array) if kind_of_field(path) else _long_whole_numbers(array)
        for first in range(0, len(numbers), _NUMBERS_AT_ONCE):
            text = "; ".join(str(int(n)) for n in numbers[first : first + _NUMBERS_AT_ONCE])
            if self._redact(text, path) != text:
                raise InputError(
                    "an array holds a number that looks like personal data, and it has no room "
                    "for a replacement; give it as a list, or leave it out with `fields`"
                )
        return array

    def _number(self, number: float, path: _Path) -> float | str:
        # A spreadsheet gives whole numbers as floats. A fraction is a measurement.
        if self._redactor is None or (number % 1 and not kind_of_field(path)):
            return number
        digits = str(int(number))
        redacted = self._redact(digits, path)
        return number if redacted == digits else redacted

    def _redact(self, text: str, path: _Path) -> str:
        if self._redactor is None or not text:
            return text
        redacted, kinds = self._once(self._redactor.redact, text, path)
        self.kinds.update(kinds)
        return redacted

    def _once(self, work: Callable[..., T], *arguments: Any) -> T:
        key = work, arguments
        if key not in self._done:
            try:
                self._done[key] = work(*arguments)
            except AggregatorError as error:
                self._done[key] = error
        if isinstance(outcome := self._done[key], AggregatorError):
            raise outcome
        return outcome  # type: ignore[no-any-return]


def _is_short_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _LONG_NUMBER


def _long_whole_numbers(array: _Array) -> _Array:
    numbers = array.ravel()
    sizes = np.abs(numbers, dtype=np.float64)
    is_wanted = (sizes >= _LONG_NUMBER) & (sizes == np.floor(sizes))
    if array.dtype.kind == "f":
        # Past its precision every float is whole, and its last digits are noise.
        is_wanted &= sizes <= 2.0 ** (np.finfo(array.dtype).nmant + 1)
    return np.unique(numbers[is_wanted])
