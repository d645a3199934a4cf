"""Read whole columns with the `ClassReader`, each distinct cell once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.ensemble.answers import GAP, Ints
from aggregator.tables.answers.cells import ColumnAnswers
from aggregator.tables.answers.columns import ArgumentNames, Coded
from aggregator.tables.class_reader import NO_CLASS, ClassReader, spelling_key
from aggregator.tables.names import is_short, listed
from aggregator.tables.values import name_of

Place = Callable[[int], str]
"""It takes a row, and says where its cell is."""
_MANY = 20


class ColumnReader:
    """It keeps `notes` on the labels that it took for gaps."""

    def __init__(
        self, classes: Sequence[str], arguments: ArgumentNames, *, are_given: bool
    ) -> None:
        self.classes, self.arguments, self.are_given = tuple(classes), arguments, are_given
        self._reader = ClassReader(classes)
        self._gaps: Counter[str] = Counter()

    def read(self, labels: Coded, what: str, place: Place) -> Ints:
        """Return each row's class, or `GAP`."""
        found = []
        for code, (value, count) in enumerate(zip(labels.values, labels.counts, strict=True)):
            k = self._reader.find(value)
            if k is None:
                raise self._refusal(labels, code, f"{what} in {place(labels.first_row(code))}")
            if k == GAP:
                self._note_gap(name_of(value), count)
            found.append(k)
        return labels.mapped(found)

    def read_lists(self, lists: Coded, place: Place) -> Iterator[Ints]:
        """For each class, give whether each row lists it: 1, 0 or `GAP`."""
        holds = np.zeros((len(self.classes), len(lists.values)), np.int8)
        distinct = zip(lists.values, lists.first_rows.tolist(), lists.counts, strict=True)
        for code, (value, row, count) in enumerate(distinct):
            found = self._reader.read_list(value, f"a label in {place(row)}")
            if found is None:
                holds[:, code] = GAP
                self._note_gap(name_of(value), count)
            else:
                holds[list(found), code] = 1
        return map(lists.mapped, holds)

    def read_keys(self, answers: ColumnAnswers) -> list[int]:
        """Return the class that each of a provider's probabilities is for."""
        found = []
        for key in answers.keys:
            k = self._reader.find(key)
            if k is None or k == GAP:
                shown = listed([name_of(key)]) if is_short(name_of(key)) else "a long name"
                raise InputError(
                    f"{answers.name!r} gives a probability to {shown}, which is not a class; "
                    f"{suggest(key, self.classes)}"
                )
            found.append(k)
        return found

    @property
    def notes(self) -> list[str]:
        return [
            f"{name!r} was read as a gap (no answer), in {count:,} "
            f"{'cell' if count == 1 else 'cells'}; if it is a class, name it in "
            f"{self.arguments.classes}"
            for name, count in self._gaps.items()
        ]

    def _note_gap(self, name: str, count: int) -> None:
        # Given classes settle what "NA" means, but "none" is too often a class left out.
        if not self.are_given or spelling_key(name) == NO_CLASS:
            self._gaps[name.strip()] += int(count)

    def _refusal(self, labels: Coded, code: int, subject: str) -> InputError:
        n_values = len(labels.values)
        advice = "" if self.are_given else f" (to add a class, give {self.arguments.classes})"
        if n_values > max(_MANY, 2 * len(self.classes)):
            return InputError(
                f"{subject} is not a class; the column looks like an id or a text, so check that "
                f"it is the right one{advice}"
            )
        # A column whose values seldom repeat may hold the items.
        may_quote = n_values <= _MANY and 2 * n_values <= labels.counts.sum()
        value = labels.values[code]
        return self._reader.refusal(subject, value, may_quote=may_quote, advice=advice)
