"""The two forms of table: a column for each provider, or a row for each answer."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.answers import shapes
from aggregator.tables.answers.cells import ColumnAnswers, Given, read_column, read_probabilities
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.names import is_short, listed, matches
from aggregator.tables.values import name_of

_FEWEST_ITEMS_TO_JUDGE, _FEWEST_PROVIDERS_TO_JUDGE = 3, 21


class Form(ABC):
    columns: Columns
    given: Given
    answers: list[ColumnAnswers]
    providers: Sequence[str]
    n_items: int
    items: Coded | None = None
    advice: str
    """What to try if a column doesn't hold what it should."""

    @abstractmethod
    def owners(self, j: int, rows: Ints) -> tuple[Ints, Ints]:
        """Return the item and the provider of these rows of the j-th column of answers."""

    def check_labels(self, counts: Sequence[Counter[str]]) -> None:
        for each, own in zip(self.answers, counts, strict=True):
            shapes.check_labels(each.name, own, self.columns.arguments, self.advice)

    def check_answered_once(self, rows: Ints) -> None:  # noqa: B027
        """Only a long table can have two answers from one provider about one item."""


class WideForm(Form):
    def __init__(
        self,
        columns: Columns,
        providers: Sequence[str],
        others: Sequence[int],
        given: Given,
        *,
        are_named: bool,
    ) -> None:
        self.columns, self.given, self.providers = columns, given, providers
        self.n_items, self.advice = columns.n_rows, shapes.if_not_answers(columns.arguments)
        self.answers, self._are_named, taken, reader = [], are_named, set(others), given.reader
        for name in providers:
            found = shapes.probability_columns(columns.names, name, providers)
            found = {j: key for j, key in found.items() if j not in others}
            if reader.classes:
                found = {j: key for j, key in found.items() if reader.find(key) not in (None, GAP)}
            if found and not matches(name, columns.names):
                self.answers.append(read_probabilities(columns, name, found, reader))
                continue
            if (position := columns.position_of(name)) in taken:
                raise InputError(f"column {name!r} is named twice; give each column one role")
            taken.add(position)
            self.answers.append(read_column(columns, name, given))

    def owners(self, j: int, rows: Ints) -> tuple[Ints, Ints]:
        return rows, np.full(len(rows), j)

    def check_labels(self, counts: Sequence[Counter[str]]) -> None:
        shapes.check_not_long(self.answers, self.columns.arguments)
        super().check_labels(counts)
        if not self.given.is_multi_label:
            shapes.check_wide(self.answers, counts, self.columns, are_named=self._are_named)


class LongForm(Form):
    """`names` are the columns of items, providers and answers. Each class may have its own."""

    items: Coded

    def __init__(self, columns: Columns, names: Sequence[str], given: Given) -> None:
        self.columns, self.given, self._names, arguments = columns, given, names, columns.arguments
        self.advice = (
            f"check that {arguments.long} names the item, provider and answer, in that order. "
            f"If each provider has a column of its own, give {arguments.providers} in place of it"
        )
        self.items, self._who = self._ids(names[0], "item"), self._ids(names[1], "provider")
        self.providers = [name_of(value).strip() for value in self._who.values]
        self.n_items = len(self.items.values)
        if given.is_for_learning:
            self._check_ids_repeat()
        if len(names) == 3:
            self.answers = [read_column(columns, names[2], given)]
        else:
            found = {columns.position_of(name): name for name in names[2:]}
            self.answers = [read_probabilities(columns, names[1], found, given.reader)]

    def owners(self, j: int, rows: Ints) -> tuple[Ints, Ints]:
        return self.items.codes[rows], self._who.codes[rows]

    def check_answered_once(self, rows: Ints) -> None:
        """Only `rows` hold answers. An empty answer beside a real one is no repeat."""
        items, providers, place = self.items, self._who, self.columns.place
        pairs = items.codes[rows] * len(providers.values) + providers.codes[rows]
        order = np.argsort(pairs, kind="stable")
        (repeats,) = np.nonzero(np.diff(pairs[order]) == 0)
        if not len(repeats):
            return
        earliest = repeats[order[repeats + 1].argmin()]
        first, second = rows[order[earliest : earliest + 2]].tolist()
        name = self.providers[providers.codes[first]]
        # If the columns were named in the wrong order, this one may hold the items.
        is_safe = is_short(name) and len(providers.values) <= len(items.values)
        who = f"the provider {listed([name])}" if is_safe else "one provider"
        more = f", and there are {len(repeats):,} such repeats" if len(repeats) > 1 else ""
        advice = "keep one answer for each item and provider"
        if 4 * len(repeats) > len(rows):
            advice += f", and {self.advice}"
        raise InputError(
            f"{who} answers the same item twice, in {place(first)} and {place(second)}{more}; "
            f"{advice}"
        )

    def _ids(self, name: str, what: str) -> Coded:
        ids = self.columns.ids(name)
        if (ids.codes == GAP).any():
            raise InputError(
                f"{self.columns.place(ids.first_row(GAP))} has no {what} in column {name!r}; "
                f"fill it in or drop the row, or {self.advice}"
            )
        return ids

    def _check_ids_repeat(self) -> None:
        n_rows = self.columns.n_rows
        if len(self.items.values) == n_rows >= _FEWEST_ITEMS_TO_JUDGE:
            raise InputError(
                f"no item in column {self._names[0]!r} comes twice, so there is nothing to "
                f"combine; {self.advice}"
            )
        if len(self.providers) == n_rows >= _FEWEST_PROVIDERS_TO_JUDGE:
            raise InputError(
                f"no provider in column {self._names[1]!r} comes twice, so it looks like an id or "
                f"a text; {self.advice}"
            )
