"""Find a table's classes, or ask for them where its labels leave a doubt."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._text import visible
from aggregator._validation import check_classes, check_list
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.protocols.grades import written_grade
from aggregator.tables.answers import gaps
from aggregator.tables.answers.cells import ColumnAnswers
from aggregator.tables.answers.columns import ArgumentNames
from aggregator.tables.answers.forms import Form
from aggregator.tables.answers.lists import LabelCounts
from aggregator.tables.class_reader import NUMBER, TICKS, ClassReader, only_label, spelling_key
from aggregator.tables.names import fold, is_short, listed
from aggregator.tables.values import name_of, plain

_RARE = 0.05


def given_classes(
    classes: Iterable[Any], missing: Sequence[str], arguments: ArgumentNames
) -> dict[str, Any]:
    """Return each class by its name."""
    values = [plain(value) for value in check_list(classes, "classes")]
    if any(value is None or value != value for value in values):
        raise ConfigError("classes holds a missing value; leave it out")
    names = [value if isinstance(value, str) else name_of(value) for value in values]
    if both := [name for name in names if name in missing]:
        raise ConfigError(
            f"{both[0]!r} is in {arguments.classes} and {arguments.missing}; drop one"
        )
    return dict(zip(check_classes(names), values, strict=True))


def find_classes(form: Form, certain: Iterable[str]) -> ClassReader:
    """The `certain` classes count, even if no answer names them."""
    read, arguments = form.answers, form.columns.arguments
    labels = LabelCounts([each.labels for each in read], arguments)
    counts = labels.listed() if form.given.is_multi_label else labels.whole()
    form.check_labels(counts)
    certain = [*certain, *(name_of(key) for each in read for key in each.keys if key is not None)]
    spellings: dict[str, str] = {}
    for name in [*certain, *(name for name, _ in sum(counts, Counter[str]()).most_common())]:
        spellings.setdefault(visible(name), name if name in certain else name.strip())
    names = [name if key else "" for key, name in spellings.items()]
    words = [name for name in gaps.words_for_gaps(names) if name not in certain]
    names = [name for name in names if name not in words]
    doubts = [name for name in gaps.numbers_off_the_scale(names) if name not in certain]
    if doubts := doubts + gaps.like_classes(words, form):
        raise InputError(
            f"{listed(doubts)} may mean no answer, or may be a class. If it means no answer, name "
            f"it in {arguments.missing}. Otherwise, give {arguments.classes} with it among them. "
            f"The other labels are {listed([x for x in names if x not in doubts and is_short(x)])}"
        )
    _check_spellings(names, read, counts, arguments)
    if set(names) < {"0", "1"} and any(each.keys for each in read):
        names = ["0", "1"]
    if len(names) < 2:
        what = "only one label" if names else "no answers"
        raise InputError(f"the table holds {what}; check the columns, or give {arguments.classes}")
    return ClassReader(sorted(names, key=_natural), missing=[*form.given.reader.missing, *words])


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
    reader: ClassReader, given: Sequence[Any], read: Sequence[ColumnAnswers]
) -> tuple[Any, ...]:
    """Return the classes in the type that they were `given` in, or that the table's labels have."""
    names = reader.classes
    if not all(isinstance(value, str) for value in given):
        kinds = set(map(type, given))
        if kinds == {int, float}:
            return tuple(map(float, given))
        # A column of labels can't hold numbers beside text.
        return tuple(given if len(kinds) == 1 else names)
    lists = [x if isinstance(x, tuple) else [x] for each in read for x in each.labels.values]
    cells = [cell for each in lists for cell in each] or [x for each in read for x in each.keys]
    kinds = {type(cell) for cell in cells if reader.find(cell) not in (None, GAP)}
    if kinds == {bool} and set(names) == {"true", "false"}:
        return tuple(name == "true" for name in names)
    if kinds <= {int, float} and (kinds or not given):
        for kind in (int, float):
            with suppress(ValueError):
                values = tuple(map(kind, names))
                if tuple(map(name_of, values)) == names:
                    return values
    return names


def _check_spellings(
    names: Sequence[str],
    read: Sequence[ColumnAnswers],
    counts: Sequence[Counter[str]],
    arguments: ArgumentNames,
) -> None:
    def column(name: str) -> str:
        users = (x.name for x, own in zip(read, counts, strict=True) if name in map(str.strip, own))
        return next((f" in column {user!r}" for user in users), "")

    seen: dict[str | bool, str] = {}
    for name in names:
        key = spelling_key(written_grade(name) or only_label(name))
        # To a data frame, true and 1 are one value.
        if (first := seen.setdefault(TICKS.get(key, key), name)) != name:
            one, other = (f"{x!r}{column(x)}" if is_short(x) else "a text" for x in (first, name))
            raise InputError(
                f"{one} and {other} are two spellings of one label; spell them alike, or give "
                f"{arguments.classes} to match both"
            )


def _natural(name: str) -> tuple[float, list[Any]]:
    """Sort numbers by value, and put "grade 2" before "grade 10"."""
    parts = re.split(r"(\d+)", fold(name))
    words = [int(part) if n % 2 else part for n, part in enumerate(parts)]
    return float(name) if NUMBER.fullmatch(name) else float("inf"), words
