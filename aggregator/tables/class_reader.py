"""The one reader from a cell to a class, for answers and true labels alike."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.class_changes import Renames
from aggregator.tables.delimited import unescaped
from aggregator.tables.names import fold, is_short
from aggregator.tables.values import as_text, is_empty, name_of

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
NO_CLASS, MINUS_ONE = "none", "-1.0"
# How R, pandas, Excel and databases write that a cell is empty.
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "[]"}
_EXACT_DIGITS = 15
# A list of one label, Label Studio's choices, or fastText's prefix.
_WRAPPED = re.compile(
    r"""(?:\{\s*["']choices["']:\s*)?\[\s*(["']?)(?P<listed>.*?)\1\s*\]\s*\}?|__label__(?P<bare>.+)"""
)
_SEPARATORS = (r"[;\n]", r"[;,|\n]")
# The other names of two classes, in their order. Under (yes, no), a 0 may be a position.
_SYNONYMS: dict[tuple[str, ...], list[tuple[str, str]]] = {
    ("0", "1"): [("false", "true")],
    ("1", "0"): [("true", "false")],
    ("false", "true"): [("0", "1")],
    ("true", "false"): [("1", "0")],
    ("no", "yes"): [("false", "true"), ("0", "1")],
    ("yes", "no"): [("true", "false")],
}


def spelling_key(name: str) -> str:
    """Return what all the spellings of one label share."""
    folded = fold(name).removesuffix(".")  # A language model may end a label as a sentence.
    if NUMBER.fullmatch(folded) and len(folded) <= _EXACT_DIGITS:
        return repr(float(folded))
    return folded


def is_missing(name: str) -> bool:
    """Say whether this is a way to write an empty cell. "none" and -1 are too often classes."""
    return spelling_key(name) in _MISSING


class ClassReader:
    """The closest spelling decides. A cell that fits two classes equally is no class."""

    def __init__(self, classes: Sequence[str], renames: Renames | None = None) -> None:
        self.classes = tuple(classes)
        positions = {name: k for k, name in enumerate(classes)}
        positions |= {old: positions[new] for old, new in (renames or {}).items()}
        for synonyms in _SYNONYMS.get(tuple(name_of(fold(name)) for name in classes), ()):
            for k, name in enumerate(synonyms):
                positions.setdefault(name, k)
        self._indexes = {key: _index(positions, key) for key in (str, fold, spelling_key)}
        self._find_text = lru_cache(maxsize=4096)(self._look_up)
        self._find_parts = lru_cache(maxsize=4096)(self._look_up_parts)

    def find(self, cell: Any) -> int | None:
        """Return the class, `GAP` for a way of writing that there is no label, or None."""
        return GAP if is_empty(cell) else self._find_text(_text_of(cell))

    def read(self, cell: Any, place: str) -> int:
        """Return a true label's class, or `GAP`. `place` says where the cell is."""
        k = self.find(cell)
        if k is None:
            raise self.refusal(f"the true label in {place}", cell)
        return k

    def read_list(self, cell: Any, subject: str) -> frozenset[int] | None:
        """Return the classes that a cell lists, as in "hate; spam", or None for a gap."""
        if is_empty(cell) and cell != []:
            return None
        text = _text_of(cell).strip()
        found = self._find_parts(text)
        for part, k in found.items():
            if k is None:
                raise self.refusal(subject, part, may_quote=is_short(text))
        listed = frozenset(k for k in found.values() if k is not None)
        return None if GAP in listed else listed

    def refusal(
        self, subject: str, cell: Any, *, may_quote: bool = True, advice: str = ""
    ) -> InputError:
        """A long text is never quoted, since it may be an item from a column named by mistake."""
        text = _text_of(cell).strip()
        quoted = f" (it is {text!r})" if may_quote and is_short(text) else ""
        return InputError(
            f"{subject} is not a class{quoted}; {suggest(text, self.classes)}{advice}"
        )

    def _look_up(self, text: str) -> int | None:
        stripped = text.strip()
        spellings = [text, unescaped(stripped), name_of(stripped)]
        if wrapped := _WRAPPED.fullmatch(stripped):
            spellings.append(wrapped["listed"] or wrapped["bare"] or "")
        for key, index in self._indexes.items():
            for spelling in spellings:
                if key(spelling) in index:
                    return index[key(spelling)]
        if is_missing(text) or spelling_key(text) in (NO_CLASS, MINUS_ONE):
            return GAP
        return None

    def _look_up_parts(self, text: str) -> dict[str, int | None]:
        for parts in ways_to_split(text):
            found = {part: self.find(part) for part in parts}
            if None not in found.values():
                break
        says_none = [spelling_key(part) for part in found] == [NO_CLASS]
        return {} if says_none and GAP in found.values() else found


def ways_to_split(text: str) -> list[list[str]]:
    """Return the ways to read a list, the safest first, since a name may hold a separator."""
    inner = text.strip("[]{}()")
    ways = [[text]]
    for separator in _SEPARATORS:
        ways.append([part.strip(" '\"") for part in re.split(separator, inner)])
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(text), list):
            ways = [[as_text(part) for part in listed]]
    return [[part for part in parts if part.strip()] for parts in ways]


def _text_of(cell: Any) -> str:
    if isinstance(cell, list | dict):  # Unlike `as_text`, this takes half of a character.
        return json.dumps(cell, ensure_ascii=False, skipkeys=True, default=as_text)
    return cell if isinstance(cell, str) else name_of(cell)


def _index(positions: Mapping[str, int], key: Callable[[str], str]) -> dict[str, int | None]:
    """Return the class for each key, or None where two classes share it."""
    index: dict[str, int | None] = {}
    for name, k in positions.items():
        if index.setdefault(key(name), k) != k:
            index[key(name)] = None
    return index
