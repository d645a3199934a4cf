"""Read a table in which each row is one answer: an item, a provider and what it said."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.answers import shapes
from aggregator.tables.answers.cells import read_column
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.names import is_short, listed
from aggregator.tables.values import name_of

_FEWEST_ITEMS_TO_JUDGE, _FEWEST_PROVIDERS_TO_JUDGE = 3, 21


class LongForm:
    """`names` are the columns of items, providers and answers."""

    def __init__(
        self,
        columns: Columns,
        names: Sequence[str],
        classes: Sequence[str] | None,
        *,
        is_for_learning: bool,
    ) -> None:
        self._columns, self._names, arguments = columns, names, columns.arguments
        self._advice = (
            f"check that {arguments.long} names the item, provider and answer, in that order. "
            f"If each provider has a column of its own, give {arguments.providers} in place of it"
        )
        self.items = self._ids(names[0], "item")
        written = self._ids(names[1], "provider")
        renamed = Coded.of([name_of(value) for value in written.values])
        self.providers = Coded(renamed.values, written.mapped(renamed.codes))
        if is_for_learning:
            self._check_ids_repeat()
        self.answers = read_column(columns, columns.position_of(names[2]), classes)
        if classes is None:
            shapes.check_labels(self.answers, arguments, self._advice)

    @property
    def notes(self) -> list[str]:
        items, providers = self._names[:2]
        return [
            *self._look_alikes(self.items, items),
            *self._look_alikes(self.providers, providers),
        ]

    def check_answered_once(self, rows: Ints) -> None:
        """Only `rows` hold answers. An empty answer beside a real one is no repeat."""
        items, providers, place = self.items, self.providers, self._columns.place
        pairs = items.codes[rows] * len(providers.values) + providers.codes[rows]
        order = np.argsort(pairs, kind="stable")
        (repeats,) = np.nonzero(np.diff(pairs[order]) == 0)
        if not len(repeats):
            return
        earliest = repeats[order[repeats + 1].argmin()]
        first, second = rows[order[earliest : earliest + 2]].tolist()
        name = providers.values[providers.codes[first]]
        # If the columns were named in the wrong order, this one may hold the items.
        is_safe = is_short(name) and len(providers.values) <= len(items.values)
        who = f"the provider {listed([name])}" if is_safe else "one provider"
        more = f", and there are {len(repeats):,} such repeats" if len(repeats) > 1 else ""
        advice = "keep one answer for each item and provider"
        if 4 * len(repeats) > len(rows):
            advice += f", and {self._advice}"
        raise InputError(
            f"{who} answers the same item twice, in {place(first)} and {place(second)}{more}; "
            f"{advice}"
        )

    def _ids(self, name: str, what: str) -> Coded:
        ids = self._columns.coded(name)
        if (ids.codes == GAP).any():
            raise InputError(
                f"{self._columns.place(ids.first_row(GAP))} has no {what} in column {name!r}; "
                f"fill it in or drop the row, or {self._advice}"
            )
        return ids

    def _check_ids_repeat(self) -> None:
        n_rows = self._columns.n_rows
        if len(self.items.values) == n_rows >= _FEWEST_ITEMS_TO_JUDGE:
            raise InputError(
                f"no item in column {self._names[0]!r} comes twice, so there is nothing to "
                f"combine; {self._advice}"
            )
        if len(self.providers.values) == n_rows >= _FEWEST_PROVIDERS_TO_JUDGE:
            raise InputError(
                f"no provider in column {self._names[1]!r} comes twice, so it looks like an id or "
                f"a text; {self._advice}"
            )

    def _look_alikes(self, ids: Coded, name: str) -> list[str]:
        """Return a note if two ids differ in a way that nobody sees. Case may tell ids apart."""
        seen: dict[str, int] = {}
        for code, value in enumerate(ids.values):
            spelling = name_of(unicodedata.normalize("NFKC", str(value)).strip())
            if (first := seen.setdefault(spelling, code)) != code:
                places = " and ".join(self._columns.place(ids.first_row(x)) for x in (first, code))
                return [
                    f"in column {name!r}, {places} look alike but are spelt differently, so they "
                    "count as two; if they are one, spell them alike"
                ]
        return []
