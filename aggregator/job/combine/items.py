"""A table's items: which columns tell them apart, and which a reviewer or the output gets."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from aggregator._errors import ConfigError, InputError
from aggregator.config.task import Task
from aggregator.job.combine.long_column import LongColumn
from aggregator.job.description import Layout
from aggregator.job.fed_back import own_columns
from aggregator.tables import Table
from aggregator.tables.answers.columns import Coded, Columns
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.answers.shapes import TRUTH_NAME, probability_columns
from aggregator.tables.held import HeldTable
from aggregator.tables.label_columns import label_columns
from aggregator.tables.names import NAMELESS, input_name, listed, matches
from aggregator.tables.values import as_text

_DIGITS = re.compile(r"\d+")
_SAMPLED_CELLS = 500
_NEARLY_ALL = 0.75


def results_in(columns: Columns) -> list[str]:
    """Return the columns that an earlier run added, if the table is its output."""
    own = set(own_columns(columns.names))
    return [name for position, name in enumerate(columns.names) if position not in own]


class ItemRows:
    """One row for each item. In long form, `item` is the column of their ids."""

    def __init__(self, table: Table, columns: Columns, item: str | None) -> None:
        self._table, self._columns, self._results = table, columns, results_in(columns)
        self._ids = None if item is None else columns.ids(self.name_of(item))
        self.n_items = columns.n_rows if self._ids is None else len(self._ids.values)
        self._long: dict[str, LongColumn] = {}

    def has(self, name: str) -> bool:
        return any(matches(each, self._columns.names) for each in (name, input_name(name)))

    def name_of(self, name: str) -> str:
        """Find an input column, which an earlier output may have renamed."""
        names = self._columns.names
        is_displaced = name in self._results or not matches(name, names)
        if is_displaced and matches(input_name(name), names):
            name = input_name(name)
        return names[self._columns.position_of(name)]

    def cells(self, name: str, rank: int = 0) -> Sequence[Any]:
        """In long form, an item takes its commonest cell, or with a `rank` a rarer one."""
        if self._ids is None:
            return self._columns.cells(self.name_of(name))
        return self._by_item(name).by_item(rank)

    def most_spellings(self, name: str) -> int:
        return 1 if self._ids is None else self._by_item(name).most_spellings

    def groups(self, name: str) -> Iterator[str]:
        """Return the name of each item's group."""
        if self._ids is not None and len(self._by_item(name).differing):
            raise InputError(
                f"column {name!r} has different values in the rows of one item, so it can't put "
                "the items into groups"
            )
        return map(as_text, self.cells(name))

    def is_text(self, name: str) -> bool:
        """Say whether the column looks like the items themselves, and not like their ids."""
        # Names such as "Image 17.jpg" differ only in their digits.
        texts = set[str]()
        for n_read, cell in enumerate(self.cells(name), 1):
            text = as_text(cell)
            if _is_wordy(text) and _is_wordy(words := _DIGITS.sub("", text).strip()):
                texts.add(words)
            if 2 * max(len(texts), n_read - len(texts)) > self.n_items:
                break  # The other cells can't change the outcome.
        return 2 * len(texts) > self.n_items

    def layout(
        self, answers: TableAnswers, task: Task, truths: Sequence[str], shown: Sequence[str]
    ) -> Layout:
        """`shown` is what the user named with --column, if anything."""
        names, item = self._columns.names, answers.long[0] if answers.long else None
        given = list(answers.long[1:]) if answers.long else self._columns_of(answers.providers)
        truths = [names[self._columns.position_of(name)] for name in truths]
        layout = Layout(item=item, key=[], answers=given, truths=truths, shown=[])
        chosen = self._chosen(layout, shown)
        own = chosen or self._without_remarks(self._describing(layout, task), item)
        layout.shown = chosen or [
            name for name in own if name == item or not self._may_sway(name, answers, task)
        ]
        if item is None:
            layout.key = list(dict.fromkeys(own))
        elif self.is_text(item):
            layout.key = [item]
        else:  # An id alone won't do, since the next table may give it to another item.
            layout.key = list(dict.fromkeys([item, *(chosen or self._telling_apart(own))]))
        return layout

    def for_review(self, layout: Layout, shown: Sequence[str]) -> Table:
        names = self._chosen(layout, shown) or filter(self.has, layout.shown)
        cells = {name: self.cells(name) for name in names}
        return HeldTable(
            self._table, cells or {"row": [f"row {n + 1}" for n in range(self.n_items)]}
        )

    def for_output(self, layout: Layout) -> Table:
        if layout.item is None:
            return self._table
        return HeldTable(self._table, {name: self.cells(name) for name in self._kept(layout)})

    def notes(self, layout: Layout) -> Iterator[str]:
        """Say what the output of a long table lacks."""
        if layout.item is None:
            return
        kept = self._kept(layout)
        # `listed` would withhold long names, and cut a long list short.
        left_out = ", ".join(repr(name) for name in self._columns.names if name not in kept)
        yield (
            f"The output has one row for each item, so it leaves out {left_out}, "
            "which vary among an item's rows. If one holds the items, name it in --column."
        )
        for name in kept:
            if count := len(self._by_item(name).differing):
                yield (
                    f"In column {listed([name])}, the rows of {count:,} item{'s' * (count > 1)} "
                    "differ. The output has each item's commonest value."
                )

    def _kept(self, layout: Layout) -> list[str]:
        names = [name for name in self._columns.names if name not in layout.answers]
        kept = [name for name in names if name in layout.shown or self._is_about_items(name)]
        return sorted(kept, key=lambda name: name != layout.item)

    def _columns_of(self, providers: Sequence[str]) -> list[str]:
        """Return the providers' columns, including any such as gpt_reason that reveal an answer."""
        names, found = self._columns.names, list[int]()
        for name in providers:
            found += [*matches(name, names), *probability_columns(names, name, providers)]
        return [names[position] for position in found]

    def _chosen(self, layout: Layout, shown: Sequence[str]) -> list[str]:
        names = [self._columns.names[self._columns.position_of(name)] for name in shown]
        for name in names:
            if name in (*layout.answers, *layout.truths):
                raise ConfigError(
                    f"--column {name!r} would show the reviewer an answer or a true label; "
                    "name the items' own columns, such as their text"
                )
        return names

    def _describing(self, layout: Layout, task: Task) -> list[str]:
        """Return the columns that describe an item, and not its answers."""
        taken, names = {*layout.answers, *layout.truths, *self._results}, []
        for name, written in zip(self._columns.names, self._table.columns, strict=True):
            is_left_out = (
                name in taken or NAMELESS.fullmatch(written) or self._is_telling(name, task)
            )
            if (name == layout.item or not is_left_out) and self._is_about_items(name):
                names.append(name)
        return names

    def _without_remarks(self, names: list[str], item: str | None) -> list[str]:
        """A column with a value in only some of an item's rows holds the providers' remarks.

        But a table may instead give its text just once for each item.
        """
        if item is None:
            return names
        whole = [name for name in names if not self._by_item(name).is_patchy]
        if any(map(self.is_text, whole)):
            return whole
        return [x for x in names if x in whole or self._by_item(x).share_with_value >= _NEARLY_ALL]

    def _telling_apart(self, names: list[str]) -> list[str]:
        """Leave out bookkeeping, such as a status or a date, which may change between runs."""
        varied = [x for x in names if 2 * len(set(map(as_text, self.cells(x)))) > self.n_items]
        return list(filter(self.is_text, varied)) or varied

    def _is_about_items(self, name: str) -> bool:
        if self._ids is None or (column := self._by_item(name)).is_about_items:
            return True
        # One worker's tool may have cut or respaced every text.
        return 2 * column.n_repeated > self.n_items and self.is_text(name)

    def _by_item(self, name: str) -> LongColumn:
        assert self._ids is not None
        if (name := self.name_of(name)) not in self._long:
            columns = self._columns
            self._long[name] = LongColumn(columns.cells(name), columns.coded(name), self._ids)
        return self._long[name]

    def _is_telling(self, name: str, task: Task) -> bool:
        """A column of nothing but classes holds someone's answers."""
        cells = self._columns.cells(self.name_of(name))
        for some in (cells[:_SAMPLED_CELLS], cells):  # The first few mostly settle it.
            if not all(_are_classes(values := Coded.of(some).values, name, task)):
                return bool(TRUTH_NAME.fullmatch(name))
        return len(values) < self._columns.n_rows

    def _may_sway(self, name: str, answers: TableAnswers, task: Task) -> bool:
        """Say whether a column may give an answer away, although it helps to tell items apart."""
        # A provider called "a" says nothing about a column "text_a".
        providers = [_words(each) for each in answers.providers if len(each) > 2]
        if not answers.long and any(provider in _words(name) for provider in providers):
            return True
        cells = [cell for cell in self.cells(name)[:_SAMPLED_CELLS] if as_text(cell).strip()]
        if 2 * len(set(map(as_text, cells))) > len(cells):  # Answers repeat, and items don't.
            return False
        if answers.long and self._restates(name, answers.long[2]):
            return True
        is_named_so = _words(name).endswith((" label ", " labels "))
        return is_named_so or 2 * sum(_are_classes(cells, name, task)) > len(cells)

    def _restates(self, name: str, answer: str) -> bool:
        """Say whether the column has one value for each answer, as a class's number does."""
        ours, theirs = (self._columns.coded(each).codes.tolist() for each in (name, answer))
        return len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


def _are_classes(cells: Iterable[Any], column: str, task: Task) -> Iterator[bool]:
    read = label_columns(task, [column], "")[0].read
    for cell in cells:
        try:
            read(cell, "")
        except InputError:
            yield False
        else:
            yield True


def _is_wordy(text: str) -> bool:
    return " " in text or not text.isascii()


def _words(name: str) -> str:
    """Return the name's words, as in "gptReason" or "raw_gpt", each with a space on both sides."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name)
    return f" {' '.join(parted.casefold().split())} "
