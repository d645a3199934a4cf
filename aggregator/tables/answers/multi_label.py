"""Read answers that may name several classes, as one table of yes or no for each class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_classes
from aggregator.config.task import NO, YES, YES_OR_NO
from aggregator.ensemble.answers import GAP, Floats
from aggregator.ensemble.table import LONG_COLUMNS
from aggregator.tables.answers.cells import MISSING, ColumnAnswers, read_numbers
from aggregator.tables.answers.classes import Matcher, find_classes
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.reader import TableAnswers, has_long_columns, read_table
from aggregator.tables.answers.shapes import check_labels, probability_columns
from aggregator.tables.label_columns import NO_CLASS, splits
from aggregator.tables.names import fold, matches
from aggregator.tables.values import as_text


def read_multi_label(
    columns: Columns,
    providers: Sequence[str] | None,
    *,
    long: Sequence[str] | None,
    classes: Sequence[str] | None,
    others: Sequence[str],
) -> dict[str, TableAnswers]:
    if providers is None and long is None:
        if not has_long_columns(columns):
            raise ConfigError("with --multi-label, name the columns with `providers` or `long`")
        long = list(LONG_COLUMNS)
    known = list(check_classes(classes)) if classes else None
    left_out = set(map(columns.position_of, others))
    read: list[_Lists | _Scores] = []
    for name in long[2:] if long else providers or ():
        found = probability_columns(columns.names, name, providers or ())
        found = {j: key for j, key in found.items() if j not in left_out}
        if found and not matches(name, columns.names):
            read.append(_Scores(columns, name, found))
        else:
            read.append(_Lists(columns, name, known))
    classes = known or find_classes([each.mentions for each in read], columns)[0]
    matcher = Matcher(classes, are_given=known is not None)
    ids = {name: columns.cells_at(columns.position_of(name)) for name in (long or ())[:2]}
    tables = {}
    for k, name in enumerate(classes):
        cells = ids | {n: x for each in read for n, x in each.answers(matcher, k).items()}
        own = replace(Columns.of(cells), place=columns.place)
        tables[name] = read_table(own, providers, long=long, classes=YES_OR_NO)
    return tables


class _Lists:
    """A column whose cells list the classes that hold."""

    def __init__(self, columns: Columns, name: str, classes: list[str] | None) -> None:
        self._columns, self._name = columns, name
        cells = columns.cells_at(columns.position_of(name))
        # An empty list says that no class holds, where an empty cell says nothing.
        coded = Coded.of([as_text(x) if isinstance(x, list | dict) else x for x in cells])
        texts = [as_text(value).strip() for value in coded.values]
        is_answer = [text == "[]" or fold(text) not in MISSING for text in texts]
        self._coded = Coded(texts, coded.codes).where(is_answer)
        self._parts = [self._split(code, classes) for code in range(len(self._coded.values))]
        self._mentions = Coded.of([part for parts in self._parts for part in parts])
        owners = [code for code, parts in enumerate(self._parts) for _ in parts]
        self._owners = np.array(owners, np.int64)

    @property
    def mentions(self) -> ColumnAnswers:
        every = Coded.of([x for k in self._coded.codes if k != GAP for x in self._parts[k]])
        check_labels(ColumnAnswers(self._name, every), "name the columns of answers")
        return ColumnAnswers(self._name, Coded([], self._coded.codes), every.values)

    def answers(self, matcher: Matcher, k: int) -> dict[str, Sequence[Any]]:
        found = matcher.match(self._mentions, "a label", lambda n: self._place(self._owners[n]))
        holds = np.isin(np.arange(len(self._parts)), self._owners[found == k])
        codes = self._coded.mapped(holds.astype(np.int64)).tolist()
        return {self._name: [None if code == GAP else YES_OR_NO[code] for code in codes]}

    def _split(self, code: int, classes: list[str] | None) -> list[str]:
        text, names = self._coded.values[code], set(map(fold, classes or ()))
        if text.startswith("{") and ":" in text:
            raise InputError(
                f"{self._place(code)} holds a mapping; list the classes that hold, or give the "
                "provider one column of scores for each class"
            )
        if fold(text) == NO_CLASS and NO_CLASS not in names:
            return []
        ways = [[part for part in parts if part.strip()] for parts in splits(text)]
        return next((parts for parts in ways if set(map(fold, parts)) <= names), ways[-1])

    def _place(self, code: int) -> str:
        return self._columns.cell(self._name, self._coded.first_row(code))


class _Scores:
    """A provider's columns of independent scores, one for each class that it knows."""

    def __init__(self, columns: Columns, name: str, found: dict[int, str]) -> None:
        self._scores: list[Floats] = [read_numbers(columns, position) for position in found]
        self.mentions = ColumnAnswers(name, Coded.of([]), [*found.values()])
        for position, scores in zip(found, self._scores, strict=True):
            for row in np.flatnonzero((scores < 0) | (scores > 1))[:1].tolist():
                place = columns.cell(columns.names[position], row)
                raise InputError(f"the score in {place} is not from 0 to 1; scale it")

    def answers(self, matcher: Matcher, k: int) -> dict[str, Sequence[Any]]:
        by_class = dict(zip(matcher.match_keys(self.mentions), self._scores, strict=True))
        scores, name = by_class.get(k, self._scores[0] * np.nan), self.mentions.name
        return {f"{name}_{NO}": (1 - scores).tolist(), f"{name}_{YES}": scores.tolist()}
