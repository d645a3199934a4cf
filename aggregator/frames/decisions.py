"""The labels of a table's items, as `combine` or a saved state decides them."""

import copy
import logging
from dataclasses import dataclass

import numpy as np

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints, top_class
from aggregator.ensemble.grades import grades_of
from aggregator.ensemble.missing_weight import lacks_weight
from aggregator.ensemble.table import CELLS_PER_CHUNK
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.names import listed

_log = logging.getLogger("aggregator")


@dataclass(frozen=True)
class Decisions:
    labels: Ints
    """Each item's class, or `GAP` where it has no label."""
    probabilities: Floats
    needs_review: Bools

    def columns(
        self, classes: tuple[str, ...], learning: LearningSettings
    ) -> dict[str, Floats | Bools]:
        """Return the columns that follow the label, with NaN where there is no label."""
        shares = np.where((self.labels == GAP)[:, None], np.nan, self.probabilities)
        found: dict[str, Floats | Bools] = {"confidence": shares[range(len(shares)), self.labels]}
        if learning.ordinal:
            found["score"] = shares @ grades_of(classes)
        has_limit = (learning.review_below, learning.max_error) != (None, None)
        if has_limit or self.needs_review[self.labels != GAP].any():
            found["needs_review"] = self.needs_review
        return found | {f"p_{name}": shares[:, k] for k, name in enumerate(classes)}


def decide(learnt: ModelState, table: TableAnswers) -> Decisions:
    """Decide new rows as a stream that has this state would, and learn nothing from them."""
    answers, online = table.answers, Stream(copy.deepcopy(learnt))
    names, pooled = list(table.providers), None
    _check_newcomers(learnt, table)
    if learnt.crowd:
        places = {name: j for j, name in enumerate(learnt.workers)}
        pooled = learnt.crowd.pool(answers, np.array([places.get(name, -1) for name in names]))
        names = online.state.providers
    online.enrol(names)
    online.refit_if_due()
    model, slots = online.state.model, [online.slot_of(name) for name in names]
    probabilities = np.empty((answers.n_items, answers.n_classes))
    is_unmeasured = np.empty(answers.n_items, bool)
    step = max(1, CELLS_PER_CHUNK // online.state.covers.size)
    for start in range(0, answers.n_items, step):
        rows = slice(start, start + step)
        given = answers.dense(start, rows.stop) if pooled is None else pooled[rows, None]
        cells = np.zeros((len(given), *online.state.covers.shape))
        is_votes = given.ndim == 2
        cells[:, slots] = given[..., None] == np.arange(answers.n_classes) if is_votes else given
        chunk = Answers.of_probabilities(np.nan_to_num(cells, copy=False))
        probabilities[rows] = online.probabilities(chunk)[0]
        is_unmeasured[rows] = model.is_unmeasured(chunk)
        is_unmeasured[rows] |= lacks_weight(model.weights, online.state.counts, chunk.answered)
    topped = online.method.topped(probabilities)
    labels = np.where(answers.is_answered, top_class(topped).argmax(axis=1), GAP)
    is_low = topped.max(axis=1) < model.least_confidence(online.state.learning.review_below)
    return Decisions(labels, probabilities, is_low | is_unmeasured | (labels == GAP))


def _check_newcomers(learnt: ModelState, table: TableAnswers) -> None:
    """A new worker is usual in a long table, but a new column is more likely a slip."""
    known = dict.fromkeys(learnt.workers or learnt.providers)
    new = [name for name in table.providers if name not in known]
    if new and table.long is None:
        raise InputError(
            f"nothing was learnt about the provider {listed(new[:1])}; {suggest(new[0], known)}"
        )
    if new:
        fate = "count as typical workers" if learnt.crowd else "have earned no weight yet"
        _log.warning("%d of the %d providers are new, and %s", len(new), len(table.providers), fate)
