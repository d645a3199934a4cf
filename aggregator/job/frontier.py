"""Keep cost against accuracy for a job that used features, since a report has none to fit with."""

from collections.abc import Mapping

from pydantic import TypeAdapter

from aggregator.config.task import Task
from aggregator.fit.fit import Fit
from aggregator.fit.frontier import Frontier, frontier_of
from aggregator.fit.overview import audit_of
from aggregator.job.rows import Rows
from aggregator.storage.answer_store import AnswerStore

_PROPERTY = "frontier"


def store_frontier(store: AnswerStore, task: Task, fits: Mapping[str, Fit]) -> None:
    found = None
    if any(fit.data.features is not None for fit in fits.values()):
        searches = {name: fit.measurement.search for name, fit in fits.items()}
        found = frontier_of(task, searches, audit_of(task, fits))
    store.properties.set(_PROPERTY, found and TypeAdapter(Frontier).dump_json(found).decode())


def stored_frontier(store: AnswerStore, by_question: Mapping[str, Rows]) -> Frontier | None:
    """Like the audit's `without`, it holds only while the rows and their labels are the same."""
    if not all(rows.predictions and rows.predictions.without for rows in by_question.values()):
        return None
    found: Frontier | None = store.properties.get(_PROPERTY, TypeAdapter(Frontier).validate_json)
    return found
