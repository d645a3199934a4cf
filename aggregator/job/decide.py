"""Give each row its columns."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError
from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import GAP, Answers, Bools, top_class
from aggregator.ensemble.grades import grades_of
from aggregator.job.fit import JobFit
from aggregator.job.scan import Scan

_CELLS_AT_ONCE = 100_000


class _Decision(NamedTuple):
    label: str | None
    confidence: float | None
    score: float | None
    shares: list[float] | list[None]
    needs_review: bool
    is_reviewed: bool
    error: str | None
    failures: list[str]


def added_columns(
    task: Task, *, has_reviews: bool = True, has_local: bool = False, has_unsure: bool = False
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
        if (learning.review_below, learning.max_error) != (None, None) or has_unsure:
            own["needs_review"] = bool
        if has_reviews:
            own["reviewed"] = bool
        classes = task.by_name if task.is_multi_label else question.classes
        own |= {f"p_{name}": float for name in classes}
        pairs += [(start + name, kind) for name, kind in own.items()]
    if len(dict(pairs)) < len(pairs):
        raise ConfigError("two questions would write a column of the same name; rename one")
    return dict(pairs) | ({"local": bool} if has_local else {}) | {"error": str, "failures": str}


class Decider:
    def __init__(
        self,
        task: Task,
        fits: Mapping[str, JobFit],
        scanned: Scan,
        required: Collection[str],
        *,
        has_local: bool = False,
    ) -> None:
        self._task, self._fits, self._scanned, self._required = task, fits, scanned, required
        self.is_reviewed: Bools = np.any([fit.reviewed != GAP for fit in fits.values()], axis=0)
        first = next(iter(fits.values()))
        self.is_local = first.is_local
        self._has_local = has_local or bool(self.is_local.any())
        self.columns = added_columns(
            task,
            has_reviews=bool(self.is_reviewed.any()),
            has_local=self._has_local,
            has_unsure=bool(first.is_unsure.any())
            or any(fit.has_rows_that_lack_weight() for fit in fits.values()),
        )
        self.n_to_review = self.n_unlabelled = 0
        self.is_lacking = np.zeros(len(self.is_local), bool)
        self.labels = {name: Counter[str | None]() for name in fits}
        """By question. These counts fill as the rows are read."""

    def rows(self, why_unasked: str) -> Iterator[list[Any]]:
        task, fits = self._task, self._fits
        step = max(1, _CELLS_AT_ONCE // sum(fit.source.covers.size for fit in fits.values()))
        starts = [f"{name}_" if name and not task.is_multi_label else "" for name in fits]
        optional = ("score", "needs_review", "reviewed")
        wanted = [[start + name in self.columns for name in optional] for start in starts]
        for start in range(0, len(self._scanned.problems), step):
            rows = slice(start, start + step)
            chunks = [self._chunk(fit, rows, why_unasked) for fit in fits.values()]
            for is_local, *each_one in zip(self.is_local[rows].tolist(), *chunks, strict=True):
                decisions = tuple(each_one)
                whole = decisions[0] if task.is_single else self._summed_up(decisions)
                self.n_to_review += whole.needs_review
                self.n_unlabelled += whole.error is not None
                cells: list[Any] = []
                for each, kept in zip([whole] if task.is_multi_label else decisions, wanted):  # noqa: B905
                    marks = compress([each.score, each.needs_review, each.is_reviewed], kept)
                    cells += [each.label, each.confidence, *marks, *each.shares]
                if self._has_local:
                    cells.append(is_local)
                yield [*cells, whole.error, "; ".join(whole.failures) or None]

    def _summed_up(self, decisions: tuple[_Decision, ...]) -> _Decision:
        """For `multi_label`, its label lists the classes that hold."""
        pairs = list(zip(self._task.questions, decisions, strict=True))
        errors = [question.about(each.error) for question, each in pairs if each.error]
        if len({each.error for each in decisions}) == 1:
            errors = list(filter(None, [decisions[0].error]))
        known = [each.confidence for each in decisions if each.confidence is not None]
        holding: Any = [question.name for question, each in pairs if each.label == YES]
        shares: Any = [each.shares[-1] for each in decisions]
        return _Decision(
            label=holding if known else None,
            confidence=min(known, default=None),
            score=None,
            shares=shares,
            needs_review=any(each.needs_review for each in decisions),
            is_reviewed=all(each.is_reviewed for each in decisions),
            error="; ".join(errors) or None,
            failures=list(dict.fromkeys(why for each in decisions for why in each.failures)),
        )

    def _chunk(self, fit: JobFit, rows: slice, why_unasked: str) -> Iterator[_Decision]:
        question, names, counts = fit.rows.question, fit.rows.providers, self.labels
        outcomes = fit.rows.stored.read(fit.rows.ids[rows], names)
        positions = np.arange(*rows.indices(len(fit.rows)))
        answers = Answers.of_probabilities(np.nan_to_num(outcomes["probs"]), positions)
        probabilities, least = fit.decide(positions, answers)
        is_reviewed = fit.reviewed[rows] != GAP
        probabilities[is_reviewed] = fit.reviewed[rows][is_reviewed, None] == range(
            answers.n_classes
        )
        labels = top_class(fit.method.topped(probabilities)).argmax(axis=1).tolist()
        scores = (probabilities @ grades_of(question.classes)).tolist()
        answered, has_failure = answers.answered, outcomes["failures"].max(axis=1) >= 0
        is_missed = np.array([name in self._required for name in names]) & ~answered
        is_enough = question.has_enough(answered.sum(axis=1), is_missed.sum(axis=1))
        is_local = fit.is_local[rows]
        has_lost_required = (is_missed & (outcomes["failures"] >= 0)).any(axis=1)
        is_enough |= is_local & (~has_lost_required | fit.is_unsure[rows])
        self.is_lacking[rows] |= fit.lacks_weight(positions, answers) & is_enough
        is_unmeasured = fit.model.is_unmeasured(answers) & fit.is_measured_by_earlier & ~is_local
        problems = self._scanned.problems[rows].tolist()
        for n, (shares, reviewed) in enumerate(
            zip(probabilities.tolist(), is_reviewed.tolist(), strict=True)
        ):
            error = None if reviewed else self._scanned.reasons[problems[n]]
            failures = _failures(names, outcomes, n) if has_failure[n] else []
            if error is None and not reviewed and not is_enough[n]:
                cause = "; ".join(failures) or why_unasked
                error = f"{_shortfall(names, answered[n], is_missed[n])} ({cause})"
            label = None if error else question.classes[labels[n]]
            counts[question.name][label] += 1
            if error:
                yield _Decision(
                    None, None, None, [None] * len(shares), True, False, error, failures
                )
                continue
            is_doubtful = not reviewed and (shares[labels[n]] < least[n] or is_unmeasured[n])
            yield _Decision(
                label,
                shares[labels[n]],
                scores[n],
                shares,
                bool(is_doubtful),
                reviewed,
                None,
                failures,
            )


def _failures(names: Collection[str], outcomes: dict[str, NDArray[Any]], row: int) -> list[str]:
    kinds, statuses = outcomes["failures"][row], outcomes["statuses"][row]
    return [
        f"{name}: {outcomes['failure_kinds'][kind]}{f' ({status})' if status else ''}"
        for name, kind, status in zip(names, kinds, statuses, strict=True)
        if kind >= 0
    ]


def _shortfall(names: Collection[str], answered: Bools, is_missed: Bools) -> str:
    for name in compress(names, is_missed):
        return f"the required provider {name!r} did not answer"
    return f"{answered.sum()} of {len(answered)} providers answered"
