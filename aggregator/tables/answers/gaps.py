"""Tell the labels that mean "no answer" from the classes, or else ask."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Floats
from aggregator.tables.answers.forms import Form
from aggregator.tables.class_reader import NUMBER, ClassReader, is_missing, only_label, spelling_key

_CODE = re.compile(
    r"[-\u2013\u2014?._]*|(-\d+|9+[7-9])\.0|#[a-z/0]+[!?]|[<\[(_]*("
    r"not?[ _-]?(label+ed|label|answer|answered|response|vote|data|applicable|available|rated)"
    r"|un(label+ed|answered|rated|defined|known|k)|n\.a|nil|missing|blank|empty|abstain(ed)?"
    r"|skip(ped)?|refus(ed|al)|invalid|(parse[ _]|api[ _])?error|failed|timeout)[>\])_]*"
)
_ALSO_A_CLASS = re.compile(
    "unknown|missing|blank|empty|skip|refus|invalid|error|failed|timeout", re.IGNORECASE
)
_BY_PROGRAMS = ("NA", "<NA>", "#N/A", "nan", "NaN", "null", "NULL", "None", "\\N", "-1")
_MOST_CODES, _FEWEST_PAIRS = 3, 300


def words_for_gaps(names: Collection[str]) -> list[str]:
    """Return the labels that may mean no answer. In "ok" and "error", both are classes."""
    blanks = [name for name in names if is_missing(name) or not name]
    others = [name for name in names if name not in blanks]
    codes = [name for name in others if name == "None" or _CODE.fullmatch(spelling_key(name))]
    if all(NUMBER.fullmatch(name) for name in others if name not in codes):
        codes = [name for name in codes if not NUMBER.fullmatch(name)]
    return blanks + (codes if len(others) - len(codes) >= 2 else [])


def numbers_off_the_scale(names: Collection[str]) -> list[str]:
    """Return the numbers that may be codes, such as -99 or 9 beside the grades 1 to 5."""
    if not names or not all(map(NUMBER.fullmatch, names)):
        return []
    names = sorted(names, key=float)
    scale = list(map(float, names))
    # Many tools write -1 for no answer, but it is also a class in -1, 0, 1.
    if scale[0] < 0 and (scale != [-x for x in reversed(scale)] or scale == [-1, 0, 1]):
        negative = [name for name in names if float(name) < 0]
        return ([x for x in negative if -float(x) not in scale] or negative)[:_MOST_CODES]
    for n in range(max(2, len(scale) - _MOST_CODES), len(scale)):
        span, leap = scale[n - 1] - scale[0], scale[n] - scale[n - 1]
        is_survey_code = span == n - 1 >= 2 and leap > 1 and scale[-1] in (7, 8, 9, 99)
        if is_survey_code or leap >= max(span, 4 * span / (n - 1)):
            return names[n:]
    return []


def like_classes(words: Sequence[str], form: Form) -> list[str]:
    """Return those of the words that it would be unsafe to take for gaps."""
    if not any(words):
        return []
    keys, by_column = [spelling_key(word) for word in words], []
    for each in form.answers:
        own = [spelling_key(only_label(value)) for value in each.labels.values]
        by_column.append(
            each.labels.mapped([keys.index(x) if x in keys else len(keys) for x in own])
        )

    def is_unsafe(word: str) -> bool:
        # A real class may be rare, and a word inside a list of labels is not counted below.
        if _ALSO_A_CLASS.search(word) or (form.given.is_multi_label and not is_missing(word)):
            return True
        code = keys.index(spelling_key(word))
        marks = [np.select([x == code, x == len(keys)], [1, 0], GAP) for x in by_column]
        return _could_win(marks, form, is_by_program=word in _BY_PROGRAMS)

    return [word for word in words if word and is_unsafe(word)]


def check_empty_cells(form: Form, reader: ClassReader) -> None:
    """Joining an empty list gives an empty cell, which can't be told from a gap."""
    cells = (value for each in form.answers for value in each.labels.values)
    if "" in reader.missing or any(reader.read_list(x, "a label") == frozenset() for x in cells):
        return
    marks = [
        np.full(form.columns.n_rows, GAP) if x.keys else form.columns.coded(x.name).codes == GAP
        for x in form.answers
    ]
    if _could_win(marks, form, is_by_program=True):
        raise InputError(
            "an empty cell may mean that no class holds, or that there is no answer. Write none "
            "wherever no class holds. If every empty cell means no answer, name the empty text, "
            f"'', in {form.columns.arguments.missing}"
        )


def _could_win(marks: Sequence[NDArray[Any]], form: Form, *, is_by_program: bool) -> bool:
    """For each column, `marks` says which answers are the value: 1, 0, or `GAP` for no answer.

    Providers agree on a class more often than chance would have it. A program's way to write a
    gap is harmless if they plainly give it independently.
    """
    rows = [np.flatnonzero(each != GAP) for each in marks]
    is_it, items, providers = np.hstack(
        [[marks[j][own], *form.owners(j, own)] for j, own in enumerate(rows)]
    )
    n_votes = np.bincount(items, is_it)
    most_votes = n_votes[3 * n_votes > np.bincount(items)].max(initial=0)
    if not is_by_program or most_votes < 2:
        return not is_by_program and most_votes > 0

    def over_pairs(values: Floats) -> float:
        """Sum the products of the values, over the pairs of answers to one item."""
        return float(np.square(np.bincount(items, values)).sum() - np.square(values).sum()) / 2

    rates = (np.bincount(providers, is_it) / np.bincount(providers).clip(1))[providers]
    excess, variance = over_pairs(is_it - rates), over_pairs(rates * (1 - rates))
    return over_pairs(np.ones(len(items))) < _FEWEST_PAIRS or excess >= 3 * abs(variance) ** 0.5
