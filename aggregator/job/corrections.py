"""Find the labels that people gave in a job's output.

A row's probabilities and its confidence show which label the job wrote, so a different label is a
correction. The confidence is needed because a rare class may keep a row without being likeliest.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.config.task import YES, YES_OR_NO, Question, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints, top_class
from aggregator.ensemble.grades import with_median_on_top
from aggregator.tables import Table
from aggregator.tables.class_reader import is_missing
from aggregator.tables.label_columns import LabelColumn, ReadLabel, columns_of_labels
from aggregator.tables.names import fold, listed_rows, matches
from aggregator.tables.retyping import TRUE_WORDS
from aggregator.tables.saved_labels import AmbiguousLabelError
from aggregator.tables.values import as_text

_TRUE = TRUE_WORDS | {"1"}
_DIGITS_OF_A_ROUNDED_FILE = 8
_AS_WRITTEN, _UNCLEAR = -1, -2
_NOISE = 1e-8


@dataclass(frozen=True)
class GivenLabels:
    """One question's labels from people, with `GAP` in the other rows."""

    classes: Ints
    is_correction: Bools
    """The others are labels that are marked as `reviewed`."""
    is_confirmed: Bools
    """A person wrote the mark. The job marks only rows that are certain and need no review."""
    is_unclear: Bools
    """The row's numbers don't show whether the job itself wrote this label."""


def read_given_labels(
    table: Table, task: Task, notice: Callable[[str], None]
) -> dict[str, GivenLabels]:
    """A question is left out if the table lacks its label, confidence or probabilities."""
    readers = {}
    for each in columns_of_labels(table, task, partial(label_column_of, task)):
        if finder := _finder_for(table.columns, task, each):
            readers[each.question] = finder
    if not readers:
        return {}
    for number, row in enumerate(table.rows(with_items=False), 1):
        for reader in readers.values():
            reader.add(row.cells, f"data row {number}")
    given = {name: reader.given() for name, reader in readers.items()}
    is_unclear = np.any([each.is_unclear for each in given.values()], axis=0)
    if rows := np.flatnonzero(is_unclear).tolist():
        notice(
            f"In data rows {listed_rows(rows)}, the probabilities and the confidence don't show "
            "whether the label was corrected. To have those labels taken, write true in a column "
            "`reviewed`."
        )
    if rows := sorted({row for reader in readers.values() for row in reader.ambiguous_rows}):
        notice(
            f"In data rows {listed_rows(rows)}, a spreadsheet may have made the label from another "
            "class, so the job's label stands. To correct one, put its class in square brackets."
        )
    return given


def label_column_of(task: Task, question: Question) -> str:
    if task.is_multi_label:
        return "labels"
    return f"{question.name}_label" if question.name else "label"


def _finder_for(
    columns: Sequence[str], task: Task, labels: LabelColumn
) -> "_CorrectionFinder | None":
    """Find one question's results. The last of two like-named columns is the job's."""
    question = task.by_name[labels.question]
    if task.is_multi_label:
        prefix = ""
        names = filter(None, (question.earlier_name, question.name))
        wanted = {f"p_{name}": YES_OR_NO.index(YES) for name in names}
        n_needed = 1
    else:
        prefix = f"{question.name}_" if question.name else ""
        classes = {each: each for each in question.classes} | question.renamed_classes
        wanted = {f"{prefix}p_{old}": question.classes.index(new) for old, new in classes.items()}
        # An output lacks the classes that were added since it was written.
        n_written = sum(fold(each).startswith(fold(f"{prefix}p_")) for each in columns)
        n_needed = max(2, min(n_written, len(question.classes)))
    shares = {found[-1]: k for name, k in wanted.items() if (found := matches(name, columns))}
    label, confidence = matches(labels.column, columns), matches(f"{prefix}confidence", columns)
    if not label or not confidence or len(shares) < n_needed:
        return None
    return _CorrectionFinder(
        read=labels.read,
        label=label[-1],
        confidence=confidence[-1],
        reviewed=max(matches(f"{prefix}reviewed", columns), default=None),
        needs_review=max(matches(f"{prefix}needs_review", columns), default=None),
        shares=dict(sorted(shares.items())),
        others=[
            n
            for n, name in enumerate(columns)
            if fold(name).startswith(fold("p_")) and n not in shares
        ],
        is_multi_label=task.is_multi_label,
        is_ordinal=question.learning.ordinal,
    )


class _CorrectionFinder:
    """Give it every row, and then ask for one question's `given` labels."""

    def __init__(
        self,
        *,
        read: ReadLabel,
        label: int,
        confidence: int,
        reviewed: int | None,
        needs_review: int | None,
        shares: dict[int, int],
        others: list[int],
        is_multi_label: bool,
        is_ordinal: bool,
    ) -> None:
        """The columns are given by position. `shares` has the class of each probability's.

        With `multi_label`, `others` are the probabilities of the other classes.
        """
        self._confidence, self._others = confidence, others
        self._read, self._label, self._reviewed, self._shares = read, label, reviewed, shares
        self._is_multi_label, self._is_ordinal = is_multi_label, is_ordinal
        self._labels, self._margins, self._marks = array("h"), array("d"), array("b")
        self._needs_review, self._confirmations = needs_review, array("b")
        self._n_digits = self._n_confidence_digits = 0
        self.ambiguous_rows = array("q")

    def add(self, cells: Sequence[Any], place: str) -> None:
        is_marked = _is_true(cells, self._reviewed)
        is_confirmed = is_marked and self._was_in_doubt(cells)
        try:
            label = self._read(cells[self._label], place)
        except AmbiguousLabelError as error:
            # It can pass only for the job's own label, and never for a person's.
            written = [k for k in error.classes if self._margin(cells, k, place) < 0]
            if self._is_multi_label or is_confirmed or not written:
                raise
            label = written[0]
            self.ambiguous_rows.append(len(self._labels))
        self._labels.append(label)
        self._margins.append(_AS_WRITTEN if label == GAP else self._margin(cells, label, place))
        self._marks.append(is_marked)
        self._confirmations.append(is_confirmed)

    def given(self) -> GivenLabels:
        margins, is_marked = np.array(self._margins), np.array(self._marks, bool)
        differs = margins != _AS_WRITTEN
        is_unclear = margins == _UNCLEAR
        if self._n_digits <= _DIGITS_OF_A_ROUNDED_FILE:
            # Rounding keeps the order of the probabilities, but it moves their sums.
            slack = len(self._shares) * 10.0**-self._n_digits / 2 if self._is_ordinal else 0
            is_unclear = differs & (margins <= slack)
        is_unclear &= ~is_marked
        is_correction = differs & ~is_unclear
        classes = np.where(is_correction | is_marked, np.array(self._labels, np.int64), GAP)
        return GivenLabels(classes, is_correction, np.array(self._confirmations, bool), is_unclear)

    def _was_in_doubt(self, cells: Sequence[Any]) -> bool:
        confidence = _number(as_text(cells[self._confidence]).strip())
        return _is_true(cells, self._needs_review) or (confidence is not None and confidence < 1)

    def _margin(self, cells: Sequence[Any], label: int, place: str) -> float:
        """Return how far the probabilities are from this label, `_AS_WRITTEN` or `_UNCLEAR`."""
        texts = [as_text(cells[each]).strip() for each in self._shares]
        if all(not text or is_missing(text) for text in texts):
            return 1
        numbers = [number for number in map(_number, texts) if number is not None]
        # With decimal commas, a spreadsheet takes 0.875 for 875.
        if len(numbers) < len(texts) or max(numbers) >= 2:
            raise InputError(
                f"a probability in {place} is not a number from 0 to 1, so it can't be told "
                "whether the label was corrected; restore the columns whose names have p_"
            )
        # A tiny number has many decimals even after rounding to a few significant digits.
        self._n_digits = max([self._n_digits, *(_digits(x) for x in numbers if not 0 < x < 0.1)])
        shares, classes = np.array(numbers, float), np.array([*self._shares.values()])
        if self._is_multi_label:
            shares, classes = np.array([1 - shares[0], shares[0]]), np.arange(2)
        if not self._is_ordinal:
            is_possible, is_near = self._by_confidence(cells, shares, max(map(_digits, numbers)))
            is_top, is_own = top_class(shares), classes == label
            if (is_possible & ~is_top).any():  # A rare class may have kept the row.
                if not (is_possible & is_own).any():
                    return 1
                is_plain = (is_near & is_top & is_own).any() or is_own[is_possible].all()
                return _AS_WRITTEN if is_plain else _UNCLEAR
        topped = with_median_on_top(shares) if self._is_ordinal else shares
        if classes[top_class(topped).argmax()] == label:
            return _AS_WRITTEN
        if not (is_own := classes == label).any():
            return 1
        if self._is_ordinal:
            ends = shares.cumsum()[is_own]
            return float(max(0.5 - ends[-1], ends[0] - shares[is_own][0] - 0.5, 0))
        return float(shares.max() - shares[is_own].max())

    def _by_confidence(
        self, cells: Sequence[Any], shares: Floats, n_digits: int
    ) -> tuple[Bools, Bools]:
        """Mark the classes that the job may have written, and those that match the confidence."""
        if (number := _number(as_text(cells[self._confidence]).strip())) is None:
            return np.ones(len(shares), bool), np.zeros(len(shares), bool)
        self._n_confidence_digits = max(self._n_confidence_digits, _digits(number))
        confidence, own_error = float(number), _error(_digits(number), self._n_confidence_digits)

        def match(probabilities: Floats, n_digits: int) -> Bools:
            # The columns may be rounded differently. If not, only equal numbers match.
            slack = (own_error + _error(n_digits, self._n_digits)) * (1 - _NOISE)
            is_near: Bools = np.abs(probabilities - confidence) < max(slack, _NOISE)
            return is_near

        is_near = match(shares, n_digits)
        if not self._is_multi_label:
            # A confidence that is below the top one and matches no class has been edited.
            is_edited = not is_near.any() and confidence < shares.max()
            return is_near | is_edited, is_near
        # The confidence is that of the least sure class, so it names a class only if no other fits.
        others = (_number(as_text(cells[each]).strip()) for each in self._others)
        pairs = ((np.array([1 - x, x], float), _digits(x)) for x in others if x is not None)
        if is_near[shares.argmin()] and not any(match(*pair).any() for pair in pairs):
            return is_near, is_near
        return is_near | (shares > confidence), is_near


def _is_true(cells: Sequence[Any], position: int | None) -> bool:
    return position is not None and fold(as_text(cells[position])) in _TRUE


def _number(text: str) -> Decimal | None:
    """A spreadsheet may have made it a percentage, or given it a decimal comma."""
    try:
        number = Decimal(text.removesuffix("%").replace(",", "."))
    except InvalidOperation:
        return None
    if not number.is_finite():
        return None
    return number.scaleb(-2) if text.endswith("%") else number


def _digits(number: Decimal) -> int:
    return -int(number.as_tuple().exponent)


def _error(n_digits: int, most_in_column: int) -> float:
    """Return how far rounding may have moved a number. A short one may only lack its zeros."""
    return 10.0 ** -max(n_digits, min(most_in_column, 2)) / 2
