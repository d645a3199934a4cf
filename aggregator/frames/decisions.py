"""Decide a table's items by a saved state, and lay decisions out as a frame's columns."""

import copy
import logging
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.grades import grades_of
from aggregator.ensemble.table import AnswerSource, AnswerTable, LazyAnswers
from aggregator.fit.decisions import Decisions
from aggregator.fit.details import DetailReader
from aggregator.fit.fit import Fit
from aggregator.frames.native import Frame
from aggregator.job.details import DetailColumns
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream
from aggregator.tables.answers.reader import TableAnswers, has_long_columns, read_table
from aggregator.tables.names import listed

_log = logging.getLogger("aggregator")


def result_frame(
    source: Frame,
    table: TableAnswers,
    values: Sequence[Any],
    decisions: Sequence[Decisions],
    learning: LearningSettings,
    details: dict[str, Any],
) -> Any:
    """`decisions` has an entry for each question, and `values` are the classes to write."""
    if table.is_multi_label:
        cells = _multi_label_columns(decisions, table, values, learning.has_review_limit)
        return source.of_cells(cells | details, table)
    columns = _result_columns(decisions[0], table.classes, learning)
    return source.output(table, values, decisions[0].labels, columns | details)


def detail_columns(task: Task, fits: Mapping[str, Fit], values: Sequence[Any]) -> dict[str, Any]:
    rows = np.arange(next(iter(fits.values())).data.answers.n_items)
    if task.is_multi_label:
        typed, columns = dict(zip(fits, values, strict=True)), {}
        for name, kind, cells in DetailColumns(task, fits).read(rows):
            columns[name] = (
                kind,
                [x and [typed[k] for k in x] for x in cells] if kind is list else cells,
            )
        return columns
    reader = DetailReader(fits[UNNAMED])
    details = reader.read(rows)
    answers = zip(reader.providers, details.votes.T, strict=True)
    corrected = zip(task.questions[0].classes, details.corrected.T, strict=True)
    return {
        **{f"answer_{name}": votes for name, votes in answers},
        "draw": details.draws,
        "draw_weight": details.weights,
        **{f"corrected_{name}": shares for name, shares in corrected},
    }


def predict(
    states: Mapping[str, ModelState], source: Frame, values: Sequence[Any] | None, **reading: Any
) -> Any:
    """`reading` is for `read_table`. Several `states` are the classes of a multi-label task."""
    state, is_multi_label = next(iter(states.values())), UNNAMED not in states
    is_named = reading["providers"] is not None or reading["long"] is not None
    if not is_named and not has_long_columns(source.columns):
        # A stream's file also names the providers that have left it.
        reading["providers"] = state.workers or list(compress(state.providers, state.active))
    classes = list(states) if is_multi_label else state.classes
    table = read_table(
        source.columns,
        classes=classes,
        multi_label=is_multi_label,
        is_for_learning=False,
        **reading,
    )
    log_notes(table)
    _check_newcomers(state, table)
    decisions = [_decide_by_state(each, table, name) for name, each in states.items()]
    return result_frame(source, table, values or table.values, decisions, state.learning, {})


def log_notes(table: TableAnswers) -> None:
    for note in table.notes:
        _log.warning("%s", note)


def _result_columns(
    decisions: Decisions, classes: tuple[str, ...], learning: LearningSettings
) -> dict[str, Floats | Bools]:
    """Return the columns that follow the label, with NaN where there is no label."""
    has_label = decisions.labels != GAP
    columns: dict[str, Floats | Bools] = {}
    columns["confidence"] = np.where(has_label, decisions.confidence, np.nan)
    if learning.ordinal:
        columns["score"] = decisions.scores(grades_of(classes))
    if learning.has_review_limit or decisions.needs_review[has_label].any():
        columns["needs_review"] = decisions.needs_review
    shares = np.where(has_label[:, None], decisions.probabilities, np.nan)
    return columns | {f"p_{name}": shares[:, k] for k, name in enumerate(classes)}


def _multi_label_columns(
    by_class: Sequence[Decisions], table: TableAnswers, values: Sequence[Any], has_limit: bool
) -> dict[str, tuple[type, list[Any]]]:
    """Return the type and the cells of each column, as a job's output has them."""
    labels = np.column_stack([each.labels for each in by_class])
    confidence = np.column_stack([each.confidence for each in by_class])
    lowest = np.where(labels == GAP, np.inf, confidence).min(axis=1)
    has_label = (labels != GAP).any(axis=1)
    lists = [list(compress(values, row == 1)) for row in labels]
    columns: dict[str, tuple[type, list[Any]]] = {
        "labels": (list, _where(has_label, lists)),
        "confidence": (float, _where(has_label, lowest.tolist())),
    }
    needs_review = np.any([each.needs_review for each in by_class], axis=0)
    if has_limit or needs_review[has_label].any():
        columns["needs_review"] = bool, needs_review.tolist()
    for name, each in zip(table.classes, by_class, strict=True):
        columns[f"p_{name}"] = float, _where(each.labels != GAP, each.probabilities[:, 1].tolist())
    return columns


def _where(is_known: Bools, cells: Sequence[Any]) -> list[Any]:
    return [cell if known else None for cell, known in zip(cells, is_known, strict=True)]


def _decide_by_state(state: ModelState, table: TableAnswers, question: str) -> Decisions:
    """Decide new rows as a stream that has this state would, and learn nothing from them."""
    stream, names = Stream(copy.deepcopy(state)), list(table.providers)
    answers = table.by_question[question]
    given: AnswerSource = answers
    if state.crowd:
        places = {name: j for j, name in enumerate(state.workers)}
        workers = np.array([places.get(name, -1) for name in names])
        given = AnswerTable(state.crowd.pool(answers, workers)[:, None], given.n_classes)
        names = state.providers
    stream.enrol(names)
    stream.refit_if_due()
    rule, slots = stream.rule, [stream.slot_of(name) for name in names]

    def in_slots(rows: Ints) -> Floats:
        cells = np.full((len(rows), *rule.covers.shape), np.nan)
        cells[:, slots] = given.probabilities(rows)
        return cells

    decisions = Decisions.empty(given.n_items, given.n_classes)
    for rows, chunk in LazyAnswers(in_slots, (given.n_items, *rule.covers.shape)).chunks(
        dense=True
    ):
        is_unanswered = chunk.answered.sum(axis=1) == 0
        decisions.fill(rows, rule.decide_new(chunk, rule.lacks_weight(chunk), is_unanswered))
    return decisions


def _check_newcomers(state: ModelState, table: TableAnswers) -> None:
    """A new worker is usual in a long table, but a new column is more likely a slip."""
    known = dict.fromkeys(state.workers or state.providers)
    new = [name for name in table.providers if name not in known]
    if new and table.long is None:
        raise InputError(
            f"nothing was learnt about the provider {listed(new[:1])}; {suggest(new[0], known)}"
        )
    if new:
        fate = "count as typical workers" if state.crowd else "have earned no weight yet"
        _log.warning("%d of the %d providers are new, and %s", len(new), len(table.providers), fate)
