"""Decide a table's items by a saved state, and lay decisions out as a frame's columns."""

import copy
import logging

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.grades import grades_of
from aggregator.ensemble.table import AnswerSource, AnswerTable, LazyAnswers
from aggregator.fit.decisions import Decisions
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.names import listed

_log = logging.getLogger("aggregator")


def result_columns(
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


def decide_by_state(state: ModelState, table: TableAnswers) -> Decisions:
    """Decide new rows as a stream that has this state would, and learn nothing from them."""
    _check_newcomers(state, table)
    stream, names = Stream(copy.deepcopy(state)), list(table.providers)
    given: AnswerSource = table.answers
    if state.crowd:
        places = {name: j for j, name in enumerate(state.workers)}
        workers = np.array([places.get(name, -1) for name in names])
        given = AnswerTable(state.crowd.pool(table.answers, workers)[:, None], given.n_classes)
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
