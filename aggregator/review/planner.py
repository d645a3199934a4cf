"""Keep a sitting's plan and figures in step with the labels, on a thread of its own."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from aggregator._audit import (
    Audit,
    class_figures,
    details,
    headline,
    is_measured,
    missed_classes,
    reviewer_agreement,
)
from aggregator._display import percent
from aggregator._errors import AggregatorError
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.audit import measure
from aggregator.fit.finding import Queue
from aggregator.fit.overview import overall_audit
from aggregator.job.stored import StoredJob
from aggregator.job.worklist import Plan
from aggregator.review.items import ShownItems
from aggregator.review.project import Project
from aggregator.review.search import Finder
from aggregator.storage.answer_store import AnswerStore

_PLANNED, _READ_AHEAD = 30, 10_000

_log = logging.getLogger("aggregator")


@dataclass(frozen=True)
class Outlook:
    """What followed from the labels at one moment."""

    labels: object
    """It tells whether they have changed since."""
    plan: Plan
    queue: Queue | None
    figures: dict[str, Any]


class Planner:
    def __init__(
        self,
        project: Project,
        store: AnswerStore,
        items: ShownItems,
        retrain: Callable[[], None] | None,
        finder: Finder | None,
    ) -> None:
        """`retrain` lets the job's local model learn the latest labels, and answer its rows again.

        With a `finder`, the sitting is a search, and makes no draw.
        """
        self._project, self._store, self._items = project, store, items
        self._retrain, self._finder = retrain, finder
        self._lock, self._is_due, self._is_closed = threading.RLock(), threading.Event(), False
        self.replan()
        self._thread = threading.Thread(target=self._keep_planning, name="review", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._is_due.set()
        self._thread.join()

    def is_stale(self) -> bool:
        """Another process or an import may have added labels, too."""
        return self._labels() != self.outlook.labels

    def current(self) -> Outlook:
        """Wait for an outlook that knows the latest labels."""
        with self._lock:
            if self.is_stale():
                self.replan()
            return self.outlook

    def replan_soon(self) -> None:
        self._is_due.set()

    def write_output(self, write: Callable[[], str]) -> str:
        """The job needs its journal to itself, and may change the answers in it."""
        with self._lock:
            message = write()
            self._project.worklist.start_again(self._project.after_a_run())
            self.replan()
        return message

    def replan(self) -> None:
        with self._lock:
            labels, project, queue = self._labels(), self._project, None
            if self._retrain is not None:
                try:
                    self._retrain()
                except AggregatorError as error:
                    _log.error("The local model has not learnt the latest labels: %s", error)
                project.worklist.start_again(project.worklist.by_question)
            count = _PLANNED + len(self._store.holds.current())
            plan = project.worklist.plan(count, will_draw=self._finder is None)
            if self._finder:
                queue = self._finder.queue(plan.fits)
                soon, later = queue.rows[:count].tolist(), queue.rows[:_READ_AHEAD]
            else:
                soon, later = [*plan.drawn[:count], *plan.doubtful[:_PLANNED]], plan.later
            # Reviewed rows may be shown again, to go back or for a second opinion.
            reviewed = project.rows_to_show([*self._store.labels.reviews()]).values()
            self._items.load(soon, [*later, *reviewed])
            audits = {name: measure(fit, tries_fewer=False) for name, fit in plan.fits.items()}
            audit = overall_audit(project.task, audits)
            self.outlook = Outlook(labels, plan, queue, self._figures(plan, queue, audit))

    def _labels(self) -> object:
        self._store.check_classes()
        reviews = self._store.labels.reviews()
        given = {item: review for item, review in reviews.items() if review.labels}
        return given, self._store.reviews.revision()

    def _keep_planning(self) -> None:
        while self._is_due.wait() and not self._is_closed:
            self._is_due.clear()
            try:
                self.current()
            except AggregatorError as error:
                _log.error("The figures on the page are out of date: %s", error)

    def _figures(self, plan: Plan, queue: Queue | None, audit: Audit) -> dict[str, Any]:
        project = self._project
        caveats = StoredJob(project.store, project.job).caveats(project.worklist.by_question)
        return {
            "doubtful": plan.n_doubtful,
            "missed": missed_classes(audit),
            "accuracy": audit.accuracy and asdict(audit.accuracy),
            "findings": [*_findings(audit), *caveats],
            "shares": [[name, str(share)] for name, share in audit.class_shares.items()],
            "recalls": [[name, "\n".join(x)] for name, x in class_figures(audit).items()],
            "questions": [
                [name, str(own.accuracy or "unchecked")]
                for name, own in audit.questions.items()
                if not project.task.is_multi_label
            ],
            "promise": _promise(plan, audit),
            "search": queue and _search_figures(queue),
            "team": [*reviewer_agreement(audit), *_waiting(plan)],
        }


def _findings(audit: Audit) -> list[str]:
    if audit.labels < FEWEST_LABELS:
        return [f"The accuracy appears after {FEWEST_LABELS} drawn rows."]
    lines = [_sentence(audit.cannot_tell)] if audit.cannot_tell else headline(audit)
    return [*lines, *details(audit)] if is_measured(audit) else lines


def _waiting(plan: Plan) -> list[str]:
    """Explain why the figures rest on fewer labels than were given for drawn rows."""
    if not plan.n_waiting:
        return []
    return [f"{plan.n_waiting:,} labels will measure once more of the drawn rows have theirs."]


def _search_figures(queue: Queue) -> dict[str, Any]:
    search = queue.search
    return {
        "found": search.found,
        "least_recall": search.least_recall,
        "may_stop": search.may_stop,
        "lines": str(search).splitlines(),
    }


def _promise(plan: Plan, audit: Audit) -> str | None:
    if not (limits := {fit.settings.max_error or 0 for fit in plan.fits.values()} - {0}):
        return None
    if audit.cannot_accept:
        return _sentence(audit.cannot_accept)
    accepted = 1 if audit.accepted is None else audit.accepted
    return (
        f"There are enough labels for max_error = {' and '.join(f'{x:g}' for x in limits)}. "
        f"{percent(accepted)} of the other rows need no review."
    )


def _sentence(message: str) -> str:
    return f"{message[0].upper()}{message[1:]}."
