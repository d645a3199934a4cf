"""Find a table's classes, and match its labels to them."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_classes, suggest
from aggregator.ensemble.answers import GAP, Ints
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.tables.answers.cells import MISSING, ColumnAnswers
from aggregator.tables.answers.columns import Coded, Columns, is_short, name_of, plain
from aggregator.tables.class_reader import class_reader
from aggregator.tables.names import fold, listed

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_RARE = 0.05
_AS_NUMBER = {"true": "1", "false": "0"}
_OTHER_FORM = _AS_NUMBER | {number: word for word, number in _AS_NUMBER.items()}


def given_classes(classes: Iterable[Any]) -> dict[str, Any]:
    """Return each class by its name."""
    if isinstance(classes, str | bytes | Set) or not isinstance(classes, Iterable):
        raise ConfigError(f"classes must be a list, not a {type(classes).__name__}")
    values = [plain(value) for value in classes]
    if any(value is None or value != value for value in values):
        raise ConfigError("classes holds a missing value; leave it out")
    names = [value if isinstance(value, str) else name_of(value) for value in values]
    return dict(zip(check_classes(names), values, strict=True))


def find_classes(
    answers: Sequence[ColumnAnswers], columns: Columns, more: Iterable[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the classes in their natural order, and notes on those that may be gaps."""
    found: dict[str, tuple[str, ColumnAnswers, int | None]] = {}

    def place(each: ColumnAnswers, code: int | None) -> str:
        if code is None:
            return f"the probabilities of {each.name!r}"
        return columns.cell(each.name, each.labels.first_row(code))

    for each in answers:
        labels = [*enumerate(each.labels.values), *((None, key) for key in each.keys)]
        for code, value in labels:
            name = name_of(value)
            if code is not None and fold(name) in MISSING:
                continue
            first, source, at = found.setdefault(_identity(name), (name, each, code))
            if name != first:
                both = f"{first!a} and {name!a}" if is_short(name) else "there"
                raise InputError(
                    f"{both} are two spellings of one label, in {place(source, at)} and in "
                    f"{place(each, code)}; spell them alike, or give `classes` to match both"
                )
    _settle_minus_one(found)
    names = [name.strip() for name, _, _ in found.values()]
    names = sorted([*names, *(x for x in more if _identity(x) not in found)], key=_natural)
    if len(names) < 2:
        what = "only one label" if names else "no answers"
        raise InputError(f"the table holds {what}; check the columns, or give `classes`")
    note = "'None' was read as a class; if it means no answer, give `classes` without it"
    return names, [note] * ("None" in names)


def stray_notes(answers: SparseAnswers, classes: Sequence[str]) -> list[str]:
    """A typing slip or a refusal becomes a class that only one provider names, and seldom."""
    if answers.n_providers < 3:
        return []
    votes, k = answers.votes, answers.n_classes
    pairs = np.unique((answers.providers * k + votes)[votes >= 0])
    is_lone = np.bincount(pairs % k, minlength=k) == 1
    is_rare = np.bincount(votes[votes >= 0], minlength=k) < _RARE * answers.n_items
    strays = [classes[j] for j in np.flatnonzero(is_lone & is_rare).tolist()]
    shown = listed([name for name in strays if is_short(name)][:5]) or "a long text"
    note = (
        f"some labels are rare and come from one provider only, such as {shown}; they were taken "
        "for classes, so if they are mistakes, correct them or leave those cells empty"
    )
    return [note] if strays else []


def caller_values(names: Sequence[str], answers: Sequence[ColumnAnswers]) -> tuple[Any, ...]:
    """Return the classes in the type that the table's labels have."""
    cells = [value for each in answers for value in each.labels.values]
    cells = cells or [key for each in answers for key in each.keys]
    kinds = {type(x) for x in cells if not (isinstance(x, str) and fold(x) in MISSING)}
    if kinds == {bool} and set(names) == set(_AS_NUMBER):
        return tuple(name == "true" for name in names)
    for kind in (int, float) if kinds and kinds <= {int, float} else ():
        with suppress(ValueError):
            if [*map(name_of, values := tuple(map(kind, names)))] == list(names):
                return values
    return tuple(names)


class Matcher:
    """Matches cells to classes, forgiving case, spaces and the like."""

    def __init__(self, classes: Sequence[str], *, are_given: bool) -> None:
        self.classes, self.are_given = tuple(classes), are_given
        self._read = class_reader(classes, {})
        self._numbers = {_identity(x): k for k, x in enumerate(classes) if _NUMBER.fullmatch(x)}
        self._dropped: dict[str, int] = {}

    def find(self, value: Any) -> int | None:
        """Return the class, `GAP` for a way of writing that there is none, or None."""
        name = value if value in self.classes and isinstance(value, str) else name_of(value)
        if name in self.classes:
            return self.classes.index(name)
        for spelling in (name, _OTHER_FORM.get(fold(name), name), name.removesuffix(".") or name):
            with suppress(InputError):
                return self._read(spelling, "")
        return self._numbers.get(_identity(name))

    def match(self, labels: Coded, what: str, place: Callable[[int], str]) -> Ints:
        """Return each row's class. `place` takes a row, and says where its cell is."""
        found = []
        for code, (value, count) in enumerate(zip(labels.values, labels.counts, strict=True)):
            if (k := self.find(value)) is None:
                is_ids = len(labels.values) > max(20, 2 * len(self.classes))
                advice = "the column looks like an id or a text, so check that it is the right one"
                raise InputError(
                    f"{what} in {place(labels.first_row(code))} is not a class"
                    f"{labels.shown(code)}; "
                    + (advice if is_ids else suggest(name_of(value), self.classes))
                    + ("" if self.are_given else " (to add a class, give `classes`)")
                )
            # Given classes settle what "NA" means, but "none" is too often a class left out.
            if k == GAP and (not self.are_given or fold(name_of(value)) == "none"):
                name = name_of(value).strip()
                self._dropped[name] = self._dropped.get(name, 0) + int(count)
            found.append(k)
        return labels.mapped(found)

    def match_keys(self, answers: ColumnAnswers) -> list[int]:
        found = [self.find(key) for key in answers.keys]
        for key, k in zip(answers.keys, found, strict=True):
            if k is None or k == GAP:
                shown = listed([name_of(key)]) if is_short(name_of(key)) else "a long name"
                raise InputError(
                    f"{answers.name!r} gives a probability to {shown}, which is not a class; "
                    f"{suggest(key, self.classes)}"
                )
        return [k for k in found if k is not None]

    @property
    def notes(self) -> list[str]:
        return [
            f"{name!r} was read as a gap (no answer), in {count:,} "
            f"{'cell' if count == 1 else 'cells'}; if it is a class, name it in `classes`"
            for name, count in self._dropped.items()
        ]


def is_number(name: str) -> bool:
    return bool(_NUMBER.fullmatch(_AS_NUMBER.get(name, name)))


def _identity(name: str) -> str:
    """Return what all the spellings of one label share."""
    folded = fold(name).removesuffix(".")  # A language model may end a label as a sentence.
    folded = _AS_NUMBER.get(folded, folded)
    return repr(float(folded)) if _NUMBER.fullmatch(folded) and len(folded) < 16 else folded


def _settle_minus_one(found: dict[str, Any]) -> None:
    """Many tools write -1 for no answer, but it is also a class in -1, 0, 1."""
    numbers = [float(key) for key in found if _NUMBER.fullmatch(key)]
    if -1 not in numbers or found["-1.0"][2] is None or min(numbers) < -1:
        return
    if len(numbers) == 1:
        del found["-1.0"]
    elif sorted(numbers) != [-1, 1]:
        raise InputError(
            f"-1 in column {found['-1.0'][1].name!r} may be a class, or may mean no answer; "
            "give `classes`, with -1 among them only if it is a class"
        )


def _natural(name: str) -> tuple[float, list[Any]]:
    """Sort numbers by value, and put "grade 2" before "grade 10"."""
    parts = re.split(r"(\d+)", fold(name))
    words = [int(part) if n % 2 else part for n, part in enumerate(parts)]
    return float(name) if _NUMBER.fullmatch(name) else float("inf"), words
