"""Read whole columns with the `ClassReader`, each distinct cell once."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.ensemble.answers import GAP, SUM_TOLERANCE, Floats, Ints, probability_problem
from aggregator.tables.answers.cells import ColumnAnswers, Given
from aggregator.tables.answers.columns import ArgumentNames, Coded
from aggregator.tables.class_reader import NO_CLASS, ClassReader, only_label, spelling_key
from aggregator.tables.names import is_short, listed
from aggregator.tables.values import name_of

Place = Callable[[int], str]
"""It takes a row, and says where it is."""
ANSWER, _ANYTHING_ELSE = "the answer", "*"
_MANY = 20
_POSITIVE = ("1.0", "true", "yes", "positive", "pos")


class ColumnReader:
    """It keeps `notes` on what it assumed. `found` has the classes, if none were given.

    Its methods give an array for each question. With `multi_label`, each class is a question.
    """

    def __init__(
        self, given: Given, arguments: ArgumentNames, found: ClassReader | None = None
    ) -> None:
        self.given, self.arguments, self.cells = given, arguments, found or given.reader
        self._gaps: Counter[str] = Counter()
        self._n_unread = 0
        self.assumed: str | None = None
        """The class that a lone column of probabilities was taken to be for."""

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{name!r} was read as a gap (no answer), in {count:,} "
            f"{'cell' if count == 1 else 'cells'}; if it is a class, name it in "
            f"{self.arguments.classes}"
            for name, count in self._gaps.items()
        ]
        if self._n_unread:
            notes.append(f"answers that name no class were read as gaps: {self._n_unread:,} in all")
        if self.assumed:
            notes.append(f"each lone column of probabilities was read as that of {self.assumed!r}")
        return notes

    def read(self, labels: Coded, what: str, place: Place) -> Iterator[Ints]:
        """Give each row's class, or `GAP`."""
        is_multi_label = self.given.is_multi_label
        n_questions = len(self.cells.classes) if is_multi_label else 1
        found = np.zeros((n_questions, len(labels.values)), np.int32)
        first_rows = labels.first_rows.tolist() if is_multi_label else []
        for code, (value, count) in enumerate(zip(labels.values, labels.counts, strict=True)):
            if is_multi_label:
                held = self.cells.read_list(value, f"a label in {place(first_rows[code])}")
                found[:, code] = GAP if held is None else 0
                found[list(held or ()), code] = 1
            elif (k := self.cells.find(value)) is not None:
                found[0, code] = k
            elif what == ANSWER and _ANYTHING_ELSE in self.cells.missing:
                found[0, code] = GAP
                self._n_unread += int(count)
                continue
            else:
                raise self._refusal(labels, value, f"{what} in {place(labels.first_row(code))}")
            if found[0, code] == GAP:
                self._note_gap(value, int(count))
        return map(labels.mapped, found)

    def read_shares(self, answers: ColumnAnswers, place: Place) -> Iterator[Floats]:
        """Give each row's probabilities, which are all zero where it has none."""
        assert answers.shares is not None
        is_given, n_classes = ~np.isnan(answers.shares), len(self.cells.classes)
        shares = np.zeros((len(is_given), n_classes))
        has_share = np.zeros(shares.shape, bool)
        for j, key in enumerate(answers.keys):
            k = self._class_of(key, answers.name)
            shares[is_given[:, j], k] += answers.shares[is_given[:, j], j]
            has_share[:, k] |= is_given[:, j]
        if not self.given.is_multi_label:
            if len(answers.keys) == 1 and n_classes == 2 and (key is None or self.are_given):
                shares[:, 1 - k] = has_share[:, k] - shares[:, k]
            return iter([self._checked(shares, has_share.any(axis=1), answers.name, place)])
        if (shares[has_share] == 1).all() and (has_share.any(axis=1) > has_share.all(axis=1)).any():
            raise InputError(
                f"{answers.name!r} has only ticks and empty cells, and an empty cell may mean no "
                "or no answer; write 0 or False where it means no"
            )
        return (
            self._checked(np.column_stack([has - yes, yes]), has, answers.name, place)
            for yes, has in zip(shares.T, has_share.T, strict=True)
        )

    @property
    def are_given(self) -> bool:
        return bool(self.given.reader.classes)

    def _class_of(self, key: Any, name: str) -> int:
        if key is None:
            return self._assume_positive(name)
        if (k := self.cells.find(key)) is None or k == GAP:
            shown = listed([name_of(key)]) if is_short(name_of(key)) else "a long name"
            raise InputError(
                f"{name!r} gives a probability to {shown}, which is not a class; "
                f"{suggest(key, self.cells.classes)}"
            )
        return k

    def _assume_positive(self, name: str) -> int:
        """A lone probability is that of "yes", unless its column's name speaks of "no"."""
        classes, arguments = self.cells.classes, self.arguments
        positive = [k for k, each in enumerate(classes) if spelling_key(each) in _POSITIVE]
        named = set(map(self.cells.find, re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)))
        advice = "with more than two classes, give a column for each, such as a_cat"
        if len(classes) == 2:
            if len(positive) == 1 and 1 - positive[0] not in named and self.given.is_for_learning:
                self.assumed = classes[positive[0]]
                return positive[0]
            advice = f"name the class that they are for with {arguments.positive}"
        raise InputError(
            f"column {name!r} holds scores, and not labels; {advice}. If they are labels, name "
            f"them in {arguments.classes}"
        )

    def _checked(self, shares: Floats, is_answer: Any, name: str, place: Place) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            totals = shares.sum(axis=1)
        is_valid = (np.abs(totals - 1) <= SUM_TOLERANCE) & (shares >= 0).all(axis=1)
        if (is_wrong := ~is_valid & is_answer).any():
            row, arguments = int(is_wrong.argmax()), self.arguments
            advice = f"name any code for no answer in {arguments.missing}"
            if not self.given.is_multi_label and (shares[row] >= 0).all():
                advice = (
                    f"if several classes may hold, give {arguments.multi_label}. If there are two "
                    f"classes and one column, name both in {arguments.classes}"
                )
            raise InputError(
                f"the answer from {name!r} in {place(row)} {probability_problem(shares[row])}. "
                f"Give a probability from 0 to 1 for every class; {advice}"
            )
        shares /= np.where(is_answer, totals, 1)[:, None]
        return shares

    def _note_gap(self, value: Any, count: int) -> None:
        name = only_label(value)
        # Given classes settle what "NA" means, but "none" is too often a class left out.
        is_assumed = not self.are_given or spelling_key(name) == NO_CLASS
        if is_assumed and not self.given.reader.is_stated_gap(value):
            self._gaps[name] += count

    def _refusal(self, labels: Coded, value: Any, subject: str) -> InputError:
        n_values, arguments = len(labels.values), self.arguments
        if self.cells.is_list(value):
            return InputError(f"{subject} lists several classes; give {arguments.multi_label}")
        advice = f". To take it for no answer, name it in {arguments.missing}"
        if subject.startswith(ANSWER):
            advice += f", where {_ANYTHING_ELSE!r} stands for every answer that is no class"
        if not self.are_given:
            advice = f" (to add a class, give {arguments.classes}){advice}"
        if n_values > max(_MANY, 2 * len(self.cells.classes)):
            return InputError(
                f"{subject} is not a class; the column looks like an id or a text, so check that "
                f"it is the right one{advice}"
            )
        # A column whose values seldom repeat may hold the items.
        may_quote = n_values <= _MANY and 2 * n_values <= labels.counts.sum()
        return self.cells.refusal(subject, value, may_quote=may_quote, advice=advice)
