"""Find a table's classes."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_classes, check_list
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.tables.answers.cells import ColumnAnswers
from aggregator.tables.answers.columns import Columns
from aggregator.tables.class_reader import MINUS_ONE, NUMBER, is_missing, spelling_key
from aggregator.tables.names import fold, is_short, listed
from aggregator.tables.values import name_of, plain

_RARE = 0.05
_AS_NUMBER = {"true": "1.0", "false": "0.0"}


class _Mention(NamedTuple):
    """A class's name, where a provider first used it."""

    name: str
    answers: ColumnAnswers
    code: int | None
    """Its position among the provider's labels, or None if it names a probability."""

    def place(self, columns: Columns) -> str:
        if self.code is None:
            return f"the answers of {self.answers.name!r}"
        return columns.cell(self.answers.name, self.answers.labels.first_row(self.code))


def given_classes(classes: Iterable[Any]) -> dict[str, Any]:
    """Return each class by its name."""
    values = [plain(value) for value in check_list(classes, "classes")]
    if any(value is None or value != value for value in values):
        raise ConfigError("classes holds a missing value; leave it out")
    names = [value if isinstance(value, str) else name_of(value) for value in values]
    return dict(zip(check_classes(names), values, strict=True))


def find_classes(
    answers: Sequence[ColumnAnswers], columns: Columns, more: Iterable[str] = ()
) -> tuple[list[str], list[str]]:
    """Return the classes in their natural order, and notes on those that may be gaps."""
    found: dict[str, _Mention] = {}
    argument = columns.arguments.classes
    for mention in _mentions(answers):
        first = found.setdefault(_identity(mention.name), mention)
        if mention.name != first.name:
            both = f"{first.name!a} and {mention.name!a}" if is_short(mention.name) else "there"
            raise InputError(
                f"{both} are two spellings of one label, in {first.place(columns)} and in "
                f"{mention.place(columns)}; spell them alike, or give {argument} to match both"
            )
    _settle_minus_one(found, argument)
    names = [mention.name.strip() for mention in found.values()]
    names += [name for name in more if _identity(name) not in found]
    if len(names) < 2:
        what = "only one label" if names else "no answers"
        raise InputError(f"the table holds {what}; check the columns, or give {argument}")
    notes = []
    if "None" in names:
        notes = [f"'None' was read as a class; if it means no answer, give {argument} without it"]
    return sorted(names, key=_natural), notes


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


def caller_values(
    names: Sequence[str], given: Sequence[Any], answers: Sequence[ColumnAnswers]
) -> tuple[Any, ...]:
    """Return the classes in the type that they were `given` in, or that the table's labels have."""
    if not all(isinstance(value, str) for value in given):
        kinds = set(map(type, given))
        if kinds == {int, float}:
            return tuple(map(float, given))
        # A column of labels can't hold numbers beside text.
        return tuple(given if len(kinds) == 1 else names)
    cells = [value for each in answers for value in each.labels.values]
    cells = cells or [key for each in answers for key in each.keys]
    kinds = {type(cell) for cell in cells if not is_missing(name_of(cell))}
    if kinds == {bool} and set(names) == set(_AS_NUMBER):
        return tuple(name == "true" for name in names)
    if kinds and kinds <= {int, float}:
        for kind in (int, float):
            with suppress(ValueError):
                values = tuple(map(kind, names))
                if list(map(name_of, values)) == list(names):
                    return values
    return tuple(names)


def is_number(name: str) -> bool:
    return bool(NUMBER.fullmatch(_AS_NUMBER.get(name, name)))


def _mentions(answers: Sequence[ColumnAnswers]) -> Iterable[_Mention]:
    for each in answers:
        for code, name in enumerate(map(name_of, each.labels.values)):
            if not is_missing(name):
                yield _Mention(name, each, code)
        for key in each.keys:
            yield _Mention(name_of(key), each, None)


def _identity(name: str) -> str:
    """To a data frame, true and 1 are one value."""
    key = spelling_key(name)
    return _AS_NUMBER.get(key, key)


def _settle_minus_one(found: dict[str, _Mention], argument: str) -> None:
    """Many tools write -1 for no answer, but it is also a class in -1, 0, 1."""
    mention = found.get(MINUS_ONE)
    numbers = sorted(float(key) for key in found if NUMBER.fullmatch(key))
    if mention is None or mention.code is None or numbers[0] < -1:
        return
    if numbers == [-1]:
        del found[MINUS_ONE]
    elif numbers != [-1, 1]:
        raise InputError(
            f"-1 in column {mention.answers.name!r} may be a class, or may mean no answer; "
            f"give {argument}, with -1 among them only if it is a class"
        )


def _natural(name: str) -> tuple[float, list[Any]]:
    """Sort numbers by value, and put "grade 2" before "grade 10"."""
    parts = re.split(r"(\d+)", fold(name))
    words = [int(part) if n % 2 else part for n, part in enumerate(parts)]
    return float(name) if NUMBER.fullmatch(name) else float("inf"), words
