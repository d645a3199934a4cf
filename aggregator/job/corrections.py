"""Find the labels that people gave in a job's output.

A row's probabilities show which label the job wrote, so a different label is a correction.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import GAP, Bools, Ints, top_class
from aggregator.ensemble.grades import topped_by_median
from aggregator.job.label_columns import listing_column, named_column
from aggregator.tables import Table
from aggregator.tables.names import fold, matches
from aggregator.tables.values import as_text

# A spreadsheet writes "true" in its user's language.
_TRUE = {"true", "1", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "prawda"}


@dataclass(frozen=True)
class GivenLabels:
    """One question's labels from people, with `GAP` in the other rows."""

    classes: Ints
    is_correction: Bools
    """The others are labels that the job itself marked as `reviewed`."""


def read_given_labels(table: Table, task: Task) -> dict[str, GivenLabels]:
    """A question is left out if the table lacks its label or its probabilities."""
    readers = {each.name: _Reader(table.columns, task, each) for each in task.questions}
    readers = {name: reader for name, reader in readers.items() if reader.is_usable}
    found = {name: (array("h"), array("b")) for name in readers}
    for number, row in enumerate(table.rows(with_items=False) if readers else (), 1):
        for name, reader in readers.items():
            label, is_correction = reader.read(row.cells, f"data row {number}")
            found[name][0].append(label)
            found[name][1].append(is_correction)
    return {
        name: GivenLabels(np.array(classes, np.int64), np.array(marks, bool))
        for name, (classes, marks) in found.items()
    }


def label_column_of(task: Task, question: Question) -> str:
    if task.is_multi_label:
        return "labels"
    return f"{question.name}_label" if question.name else "label"


class _Reader:
    def __init__(self, columns: Sequence[str], task: Task, question: Question) -> None:
        name = label_column_of(task, question)
        start = name.removesuffix("s").removesuffix("label")
        self._label, self._reviewed = matches(name, columns), matches(f"{start}reviewed", columns)
        self._is_multi_label, self._is_ordinal = task.is_multi_label, question.learning.ordinal
        if task.is_multi_label:
            self._read = {x.question: x.read for x in listing_column(task, name)}[question.name]
            wanted = {f"p_{each}": 1 for each in (question.earlier_name, question.name) if each}
        else:
            self._read = named_column(task, question.name, name).read
            classes = {each: each for each in question.classes} | question.renamed_classes
            wanted = {f"{start}p_{old}": question.classes.index(x) for old, x in classes.items()}
        self._shares = {place: wanted[x] for place, x in enumerate(columns) if x in wanted}
        """The places of the probabilities, each with its class."""
        n_needed = 1 if task.is_multi_label else 2
        others = [x for x in columns if x.startswith(f"{start}p_") and x not in wanted]
        is_whole = task.is_multi_label or not others or len(self._shares) >= len(question.classes)
        self.is_usable = bool(self._label) and len(self._shares) >= n_needed and is_whole

    def read(self, cells: Sequence[Any], place: str) -> tuple[int, bool]:
        """Return the class that a person gave, or `GAP`, and whether that is a correction."""
        label = self._read(cells[self._label[-1]], place)
        if label != GAP and label != self._written(cells, place):
            return label, True
        is_reviewed = self._reviewed and fold(as_text(cells[self._reviewed[-1]])) in _TRUE
        return label if is_reviewed else GAP, False

    def _written(self, cells: Sequence[Any], place: str) -> int:
        texts = [as_text(cells[each]).strip() for each in self._shares]
        if not any(texts):
            return GAP
        try:
            shares = np.array([_number(text) for text in texts])
        except ValueError:
            raise InputError(
                f"a probability in {place} is not a number, so it can't be told whether the label "
                "was corrected; restore the columns whose names have p_"
            ) from None
        if self._is_multi_label:
            return int(top_class(np.array([1 - shares[0], shares[0]])).argmax())
        shares = topped_by_median(shares) if self._is_ordinal else shares
        return list(self._shares.values())[top_class(shares).argmax()]


def _number(text: str) -> float:
    """A spreadsheet may have made it a percentage, or given it a decimal comma."""
    number = float(text.removesuffix("%").replace(",", "."))
    return number / 100 if text.endswith("%") else number
