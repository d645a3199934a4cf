"""Lay a job's decisions out as the columns of its output."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from aggregator._errors import ConfigError
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.grades import grades_of
from aggregator.fit.fit import Fit
from aggregator.job.details import DetailColumns
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan

_CELLS_AT_ONCE = 100_000


class _Cells(NamedTuple):
    """What the output says of one row, for one question or for them all."""

    label: str | list[str] | None
    confidence: float | None
    score: float | None
    shares: Sequence[float | None]
    needs_review: bool
    is_reviewed: bool
    error: str | None
    failures: list[str]


def added_columns(
    task: Task,
    *,
    has_reviews: bool = True,
    has_local: bool = False,
    has_unsure: bool = False,
    details: Mapping[str, type] | None = None,
) -> dict[str, type]:
    """With named questions, each has its own columns, and the last few are for them all."""
    pairs: list[tuple[str, type]] = []
    for question in task.questions[:1] if task.is_multi_label else task.questions:
        learning, start = question.learning, f"{question.name}_" if question.name else ""
        own: dict[str, type] = {"label": str, "confidence": float}
        if task.is_multi_label:
            own, start = {"labels": list, "confidence": float}, ""
        elif learning.ordinal:
            own["score"] = float
        if learning.has_review_limit or has_unsure:
            own["needs_review"] = bool
        if has_reviews:
            own["reviewed"] = bool
        classes = task.by_name if task.is_multi_label else question.classes
        own |= {f"p_{name}": float for name in classes}
        pairs += [(start + name, kind) for name, kind in own.items()]
    pairs += (details or {}).items()
    if len(dict(pairs)) < len(pairs):
        raise ConfigError("two questions would write a column of the same name; rename one")
    return dict(pairs) | ({"local": bool} if has_local else {}) | {"error": str, "failures": str}


class OutputColumns:
    """The columns that a job adds to its input. Its counts fill as the rows are read."""

    def __init__(
        self,
        task: Task,
        rows: Mapping[str, Rows],
        fits: Mapping[str, Fit],
        scanned: Scan,
        *,
        has_local: bool = False,
        has_details: bool = False,
        is_written: Bools | None = None,
    ) -> None:
        self._task, self.by_question, self.fits, self._scanned = task, rows, fits, scanned
        n_rows, first = len(scanned.problems), next(iter(fits.values())).data
        is_kept = [fit.data.labels.kept[:n_rows] != GAP for fit in fits.values()]
        self.is_reviewed: Bools = np.any(is_kept, axis=0)
        is_disputed = np.any([x.data.labels.is_disputed[:n_rows] for x in fits.values()], axis=0)
        if task.is_multi_label:  # Its classes make one label.
            self.is_reviewed &= ~is_disputed
        self.is_local = first.is_local[:n_rows]
        n_cells = sum(fit.evidence.panel.covers.size for fit in fits.values())
        self.is_written = np.ones(n_rows, bool) if is_written is None else is_written
        written = np.flatnonzero(self.is_written)
        self._chunks = np.array_split(written, 1 + len(written) * n_cells // _CELLS_AT_ONCE)
        is_lacking = (
            fit.lacks_weight(each).any() for fit in fits.values() for each in self._chunks
        )
        is_unsure = bool(first.local and first.local.is_unsure.any())
        self._has_local = has_local or first.local is not None
        self._details = DetailColumns(task, fits) if has_details else None
        self.columns = added_columns(
            task,
            details=self._details.columns if self._details else None,
            has_reviews=bool(self.is_reviewed.any()),
            has_local=self._has_local,
            has_unsure=is_unsure or bool(is_disputed.any()) or any(is_lacking),
        )
        self.n_to_review = self.n_unlabelled = 0
        self.is_lacking = np.zeros(n_rows, bool)
        self.labels = {name: Counter[str | None]() for name in fits}
        """By question."""

    def rows(self, why_unasked: str) -> Iterator[list[Any]]:
        task, fits = self._task, self.fits
        starts = [f"{name}_" if name and not task.is_multi_label else "" for name in fits]
        optional = ("score", "needs_review", "reviewed")
        wanted = [[start + name in self.columns for name in optional] for start in starts]
        for rows in self._chunks:
            by_question = zip(*(self._cells(name, rows, why_unasked) for name in fits), strict=True)
            details = self._details.rows(rows) if self._details else [()] * len(rows)
            by_row = zip(self.is_local[rows].tolist(), by_question, details, strict=True)
            for is_local, parts, more in by_row:
                whole = parts[0] if task.is_single else self._summed_up(parts)
                self.n_to_review += whole.needs_review
                self.n_unlabelled += whole.error is not None
                cells: list[Any] = []
                for each, kept in zip([whole] if task.is_multi_label else parts, wanted):  # noqa: B905
                    marks = compress([each.score, each.needs_review, each.is_reviewed], kept)
                    cells += [each.label, each.confidence, *marks, *each.shares]
                cells += more
                if self._has_local:
                    cells.append(is_local)
                yield [*cells, whole.error, "; ".join(whole.failures) or None]

    def _summed_up(self, parts: tuple[_Cells, ...]) -> _Cells:
        """For `multi_label`, its label lists the classes that hold."""
        pairs = list(zip(self._task.questions, parts, strict=True))
        errors = [question.about(each.error) for question, each in pairs if each.error]
        if len({each.error for each in parts}) == 1:
            errors = list(filter(None, [parts[0].error]))
        known = [each.confidence for each in parts if each.confidence is not None]
        holding = [question.name for question, each in pairs if each.label == YES]
        return _Cells(
            label=holding if known else None,
            confidence=min(known, default=None),
            score=None,
            shares=[each.shares[-1] for each in parts],
            needs_review=any(each.needs_review for each in parts),
            is_reviewed=all(each.is_reviewed for each in parts),
            error="; ".join(errors) or None,
            failures=list(dict.fromkeys(why for each in parts for why in each.failures)),
        )

    def _cells(self, question: str, rows: Ints, why_unasked: str) -> Iterator[_Cells]:
        fit, classes = self.fits[question], self._task.by_name[question].classes
        answers = fit.evidence.answers.rows(rows)
        decisions, answered = fit.decide(rows, answers), answers.answered
        self.is_lacking[rows] |= fit.lacks_weight(rows, answers)
        failures = _failures(self.by_question[question], rows[~answered.all(axis=1)])
        for n, (row, k, confidence, score, shares, needs_review, is_reviewed, problem) in enumerate(
            zip(
                rows.tolist(),
                decisions.labels.tolist(),
                decisions.confidence.tolist(),
                decisions.scores(grades_of(classes)).tolist(),
                decisions.probabilities.tolist(),
                decisions.needs_review.tolist(),
                (fit.data.labels.kept[rows] != GAP).tolist(),
                self._scanned.problems[rows].tolist(),
                strict=True,
            )
        ):
            failed = failures.get(row, [])
            error = None if is_reviewed else self._scanned.reasons[problem]
            if error is None and k == GAP:
                error = f"{_shortfall(fit, answered[n])} ({'; '.join(failed) or why_unasked})"
            label = None if error else classes[k]
            self.labels[question][label] += 1
            if error:
                yield _Cells(None, None, None, [None] * len(shares), True, False, error, failed)
            else:
                yield _Cells(
                    label, confidence, score, shares, needs_review, is_reviewed, None, failed
                )


def _failures(rows: Rows, incomplete: Ints) -> dict[int, list[str]]:
    """Return, by row, why providers gave no answer. Answers that a table gave have no failures."""
    if rows.held_answers is not None or not len(incomplete):
        return {}
    outcomes = rows.stored.read(rows.ids[incomplete], rows.providers)
    failures: dict[int, list[str]] = {}
    for n, j in np.argwhere(outcomes["failures"] >= 0).tolist():
        kind, status = (
            outcomes["failure_kinds"][outcomes["failures"][n, j]],
            outcomes["statuses"][n, j],
        )
        cause = f"{kind} ({status})" if status else kind
        failures.setdefault(int(incomplete[n]), []).append(f"{rows.providers[j]}: {cause}")
    return failures


def _shortfall(fit: Fit, answered: Bools) -> str:
    panel = fit.evidence.panel
    for name in compress(panel.names, panel.is_required & ~answered):
        return f"the required provider {name!r} did not answer"
    return f"{answered.sum()} of {len(answered)} providers answered"
