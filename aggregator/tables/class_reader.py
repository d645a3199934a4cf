"""The one reader from a cell to a class, for answers and true labels alike."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from aggregator._errors import InputError
from aggregator._text import visible
from aggregator._validation import suggest
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.class_changes import Renames
from aggregator.protocols.grades import graded_label
from aggregator.tables.delimited import unescaped
from aggregator.tables.names import fold, is_short
from aggregator.tables.printed import parsed
from aggregator.tables.values import as_text, is_empty, name_of

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
NO_CLASS = "none"
TICKS = {"0.0": False, "1.0": True, "false": False, "true": True}
# How R, pandas, Excel and databases write that a cell is empty.
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "[]")
_EXACT_DIGITS, _MOST_GRADES = 15, 101
_VERDICT = re.compile(r":|\[\[|\[RESULT\]|</")
# As JSON, [2.10] would name the class 2.1.
_NUMBERS = re.compile(r"\[[-\d.,\s]+\]")
_BRACKETED = re.compile(r"[\[{]([^\[\]{}]+)[\]}]")
# In a list, some marks always end a label. Others do so only between two, and so not in "C++".
_ENDS = r"\s;,|\uff1b\uff0c\u3001"
_MARKS = "#/+&:~^\u2022\u00b7"
_JOINT = rf"(?:#+|(?<=[^{_ENDS}])(?::+|[{_MARKS}]))(?=[^{_ENDS}{_MARKS}])"
_IN_A_WORD = rf"""(?:(?!{_JOINT})[^{_ENDS}\[\]{{}}()'"])"""
_FILLERS = {"and", "-", *_MARKS}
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
    folded = _folded(name).removesuffix(".")  # A language model may end a label as a sentence.
    if NUMBER.fullmatch(folded) and len(folded) <= _EXACT_DIGITS:
        return repr(float(folded))
    return folded


def is_missing(name: str) -> bool:
    """Say whether this is a way to write an empty cell. "none" and -1 are too often classes."""
    return spelling_key(name) in _MISSING


class ClassReader:
    """The closest spelling decides. A cell that fits two classes equally is no class.

    `missing` are further ways to write that there is no label.
    """

    def __init__(
        self, classes: Sequence[str], renames: Renames | None = None, missing: Sequence[str] = ()
    ) -> None:
        self.classes, self.missing = tuple(classes), tuple(missing)
        self._missing_keys = set(map(spelling_key, missing)) - set(map(spelling_key, classes))
        self._positions = dict.fromkeys(missing, GAP) | {x: k for k, x in enumerate(classes)}
        self._positions |= {old: self._positions[new] for old, new in (renames or {}).items()}
        for synonyms in _SYNONYMS.get(tuple(name_of(_folded(name)) for name in classes), ()):
            self._positions = {name: k for k, name in enumerate(synonyms)} | self._positions
        keys = (str, visible, _folded, spelling_key)
        self._indexes = {key: _index(self._positions, key) for key in keys}
        self._are_numbers = all(map(NUMBER.fullmatch, classes))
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
        parts = self._find_parts(text := _text_of(cell))
        found = {k for _, k in parts if k is not None}
        ticks = [TICKS.get(spelling_key(part)) for part, _ in parts]
        if len(ticks) == len(self.classes) and None not in ticks:
            if len(found) == len(ticks):
                raise InputError(f"{subject} may list the classes or tick them; rename the classes")
            return frozenset(k for k, is_ticked in enumerate(ticks) if is_ticked)
        for part, k in parts:
            if k is None:
                raise self.refusal(subject, part, may_quote=is_short(text))
        return None if GAP in found else frozenset(found)

    def refusal(
        self, subject: str, cell: Any, *, may_quote: bool = True, advice: str = ""
    ) -> InputError:
        """A long text is never quoted, since it may be an item from a column named by mistake."""
        text = _text_of(cell).strip()
        quoted = f" (it is {text!r})" if may_quote and is_short(text) else ""
        return InputError(
            f"{subject} is not a class{quoted}; {suggest(text, self.classes)}{advice}"
        )

    def is_stated_gap(self, cell: Any) -> bool:
        return bool(self.missing) and spelling_key(only_label(cell)) in self._missing_keys

    def is_list(self, cell: Any) -> bool:
        """Say whether the cell names several classes, and nothing else."""
        found = {k for _, k in self._find_parts(_text_of(cell))}
        return len(found) > 1 and None not in found

    def _look_up(self, text: str) -> int | None:
        if (k := self._spelt(text)) is not None or not 0 < len(self.classes) <= _MOST_GRADES:
            return k
        is_reply = (self._are_numbers or _VERDICT.search(text)) and not _NUMBERS.fullmatch(text)
        # We don't know what the judge was asked, so "Fluency: 4" may be a part's grade.
        grade = graded_label(text, self.classes, "overall") if is_reply else None
        return None if grade is None else self._positions.get(grade)

    def _spelt(self, text: str) -> int | None:
        stripped = text.strip()
        spellings = [text, unescaped(stripped), name_of(stripped), only_label(stripped)]
        for key, index in self._indexes.items():
            for spelling in spellings:
                if key(spelling) in index:
                    return index[key(spelling)]
        return GAP if spelling_key(only_label(text)) in (*_MISSING, NO_CLASS, "-1.0", "") else None

    def _look_up_parts(self, text: str) -> list[tuple[str, int | None]]:
        """Names are matched, and the text is not split, since a name may hold a separator."""
        is_exact = text.strip() in self._positions or _NUMBERS.fullmatch(text.strip())
        if not is_exact and isinstance(listed := parsed(text), list):
            parts = [*map(_text_of, listed)]
        elif self._spelt(text) is None:
            parts = [x for x in self._names_and_words.findall(visible(text)) if x not in _FILLERS]
        else:
            parts = [text]
        found = [(part, self._spelt(part)) for part in parts]
        says_none = [(spelling_key(part), k) for part, k in found] == [(NO_CLASS, GAP)]
        return [] if says_none and not self.is_stated_gap(parts[0]) else found

    @cached_property
    def _names_and_words(self) -> re.Pattern[str]:
        names = sorted(filter(None, map(visible, [*self._positions, *_MISSING])), key=len)
        longest_first = "|".join(map(re.escape, reversed(names)))
        return re.compile(f"(?:{longest_first})(?!{_IN_A_WORD})|{_IN_A_WORD}+", re.IGNORECASE)


def only_label(cell: Any) -> str:
    """Take a label out of a list of one, and drop the prefix that fastText gives it."""
    text = _text_of(cell).strip()
    if not _NUMBERS.fullmatch(text) and isinstance(one := parsed(text), list) and len(one) == 1:
        text = _text_of(one[0])
    elif bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[1].strip()
    return text.removeprefix("__label__")


def _folded(name: str) -> str:
    return fold(visible(name))


def _text_of(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):  # Unlike `as_text`, this takes half of a character.
        return json.dumps(cell, ensure_ascii=False, skipkeys=True, default=as_text)
    return cell if isinstance(cell, str) else name_of(cell)


def _index(positions: Mapping[str, int], key: Callable[[str], str]) -> dict[str, int | None]:
    """Return the class for each key, or None where two classes share it."""
    index: dict[str, int | None] = {}
    for name, k in positions.items():
        if index.setdefault(key(name), k) != k:
            index[key(name)] = None
    return index
