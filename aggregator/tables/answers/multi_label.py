"""Read answers that may name several classes, as one table of yes or no for each class."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_classes
from aggregator.config.task import NO, YES, YES_OR_NO
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.table import LONG_COLUMNS
from aggregator.tables.answers.cells import ColumnAnswers, read_numbers
from aggregator.tables.answers.classes import find_classes
from aggregator.tables.answers.column_reader import ColumnReader
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.reader import TableAnswers, has_long_columns, read_table
from aggregator.tables.answers.shapes import check_labels, probability_columns
from aggregator.tables.class_reader import NO_CLASS, is_missing, spelling_key, ways_to_split
from aggregator.tables.names import matches
from aggregator.tables.values import as_text

Cells = dict[str, Sequence[Any]]
"""By column."""


def read_multi_label(
    columns: Columns,
    providers: Sequence[str] | None,
    *,
    long: Sequence[str] | None,
    classes: Sequence[str] | None,
    others: Sequence[str],
) -> dict[str, TableAnswers]:
    """Return a table for each class. The `others` are columns that hold no answers."""
    arguments = columns.arguments
    if providers is None and long is None:
        if not has_long_columns(columns):
            raise ConfigError(
                f"with --multi-label, name the columns with {arguments.providers} "
                f"or {arguments.long}"
            )
        long = LONG_COLUMNS
    left_out = set(map(columns.position_of, others))
    read: list[_Lists | _Scores] = []
    for name in long[2:] if long else providers or ():
        found = probability_columns(columns.names, name, providers or ())
        found = {j: key for j, key in found.items() if j not in left_out}
        if found and not matches(name, columns.names):
            read.append(_Scores(columns, name, found))
        else:
            read.append(_Lists(columns, name))
    names = classes or find_classes([each.mentions() for each in read], columns)[0]
    reader = ColumnReader(check_classes(names), arguments, are_given=bool(classes))
    by_class = zip(*(each.by_class(reader) for each in read), strict=True)
    ids = {name: columns.cells(name) for name in long[:2]} if long else {}
    tables = {}
    for name, answers in zip(names, by_class, strict=True):
        cells = dict(ChainMap(*answers, ids))
        own = replace(columns, names=list(cells), cells_at=list(cells.values()).__getitem__)
        table = read_table(own, providers, long=long, classes=YES_OR_NO)
        tables[name] = replace(table, doubts=table.doubts + reader.notes)
    return tables


class _Lists:
    """A column whose cells list the classes that hold."""

    def __init__(self, columns: Columns, name: str) -> None:
        self._name, self._arguments = name, columns.arguments
        self._lists, self._place = columns.coded_lists(name), partial(columns.cell, name)

    def mentions(self) -> ColumnAnswers:
        """While the classes are unknown, every separator splits a list."""
        labels = []
        for code, count in enumerate(self._lists.counts.tolist()):
            text = as_text(self._lists.values[code]).strip()
            if text.startswith("{") and ":" in text:
                raise InputError(
                    f"{self._place(self._lists.first_row(code))} holds a mapping; list the classes "
                    "that hold, or give the provider one column of scores for each class"
                )
            for part in ways_to_split(text)[-1]:
                if not is_missing(part) and spelling_key(part) != NO_CLASS:
                    labels += [part] * count
        coded = Coded.of(labels)
        advice = "name the columns of answers"
        check_labels(ColumnAnswers(self._name, coded), self._arguments, advice)
        return ColumnAnswers(self._name, Coded.of([]), coded.values)

    def by_class(self, reader: ColumnReader) -> Iterator[Cells]:
        for holds in reader.read_lists(self._lists, self._place):
            yield {self._name: [None if k == GAP else YES_OR_NO[k] for k in holds.tolist()]}


class _Scores:
    """A provider's columns of independent scores, one for each class that it knows."""

    def __init__(self, columns: Columns, name: str, found: dict[int, str]) -> None:
        self._name, self._keys = name, list(found.values())
        self._scores = [read_numbers(columns, position) for position in found]
        for position, scores in zip(found, self._scores, strict=True):
            if (is_wrong := (scores < 0) | (scores > 1)).any():
                place = columns.cell(columns.names[position], int(is_wrong.argmax()))
                raise InputError(f"the score in {place} is not from 0 to 1; scale it")

    def mentions(self) -> ColumnAnswers:
        return ColumnAnswers(self._name, Coded.of([]), self._keys)

    def by_class(self, reader: ColumnReader) -> Iterator[Cells]:
        known = dict(zip(reader.read_keys(self.mentions()), self._scores, strict=True))
        for k in range(len(reader.classes)):
            yes = known.get(k, np.full_like(self._scores[0], np.nan))
            yield {f"{self._name}_{NO}": (1 - yes).tolist(), f"{self._name}_{YES}": yes.tolist()}
