"""One sitting at the review page: what to show next, and what the labels so far say.

The journal is the only record of the labels, so every tab and process sees the same ones.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from aggregator._audit import Audit, class_figures, details, headline, is_measured, missed_classes
from aggregator._display import percent
from aggregator._errors import AggregatorError, InputError
from aggregator.config.task import UNNAMED, YES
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
from aggregator.storage.labels import OFFERED, REVIEW, Review
from aggregator.tables.class_reader import NO_CLASS

Label = str | list[str] | dict[str, str] | None
"""A class, the classes that hold, or a class for each question. None stands for a skip."""
_PLANNED, _MOST_ANSWERS, _READ_AHEAD = 30, 30, 10_000

_log = logging.getLogger("aggregator")


class Session:
    def __init__(
        self,
        project: Project,
        store: AnswerStore,
        retrain: Callable[[], None] | None = None,
        finder: Finder | None = None,
    ) -> None:
        """`store` is a connection of its own, so that a label never waits for a refit's reading.

        `retrain` lets the job's local model learn the latest labels, and answer its rows again.
        With a `finder`, the sitting is a search, and shows no other rows.
        """
        self._retrain, self.finder = retrain, finder
        self._queue: Queue | None = None
        self._n_passes = Counter[int]()
        """How often this sitting has dealt with each row."""
        self.project, self.items = project, ShownItems(project.table, project.positions)
        self._store, self._task, self._ids = store, project.task, project.worklist.ids
        self._by_id = np.argsort(self._ids)
        self._is_drawn: dict[int, bool] = {}
        """How each row that has been shown was chosen."""
        self._was_random = set[int]()
        """Rows whose undone labels were part of a uniform sample."""
        self._lock, self._planning = threading.Lock(), threading.RLock()
        self._is_due, self._is_closed = threading.Event(), False
        self._replan()
        self._thread = threading.Thread(target=self._keep_planning, name="review", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._is_due.set()
        self._thread.join()

    def next_card(self, *, doubtful: bool) -> dict[str, Any] | None:
        reviews, plan = self._reviews(), self._plan
        choice = self._choose(plan, reviews, doubtful)
        if choice is None and reviews != self._planned_for:
            self._replan()
            choice = self._choose(plan := self._plan, reviews, doubtful)
        if choice is None:
            return None
        if self.finder and self._queue:
            self._is_drawn[choice] = False
            self.finder.offer(self._store, self._queue, [choice], seen=reviews)
            return self.card(choice) | {"is_done": False}  # It may once have been skipped.
        self._is_drawn[choice] = not doubtful
        if not doubtful:
            plan.offer(self._store, [choice])
        return self.card(choice)

    def card(self, row: int) -> dict[str, Any]:
        """In a draw or a search, the answers stay here until they can't sway the row's label."""
        review = self._reviews().get(row)
        is_random = self._kind_of(row, review)
        has_label = review and review.given and self._is_done(review)
        is_hidden = (is_random or self.finder) and not has_label
        return {
            "row": row,
            "number": int(self.project.positions[row]) + 1,
            "fields": self.items.shown(row),
            "is_random": is_random,
            "label": self._shown(review),
            "is_done": self._is_done(review),
            "answers": None if is_hidden else self._answers(row),
        }

    def give(self, row: int, label: Label, seen: Label) -> bool:
        """Store a label, or a skip. Refuse if another tab has given one that was not `seen`."""
        try:
            given = {} if label is None else self._task.read_label(label)
        except InputError:
            raise InputError("that label is not a class; reload the page") from None
        with self._lock:
            review = self._reviews().get(row)
            if self._shown(review) not in (None, seen, label):
                return False
            labels = {name: given.get(name) for name in self._task.by_name}
            is_drawn, item = self._kind_of(row, review), int(self._ids[row])
            if not is_drawn:
                self._store.labels.withdraw_offers([item])
            is_random = review.is_random if review else row in self._was_random
            self._store.labels.write(REVIEW, [(item, labels, is_random)])
            self._n_passes[row] += 1
        self._is_due.set()
        return True

    def take_back(self, row: int) -> None:
        with self._lock:
            self._is_drawn[row] = self._kind_of(row, review := self._reviews().get(row))
            if review and review.is_random:
                self._was_random.add(row)
            del self._n_passes[row]
            for question in self._store.questions:
                self._store.labels.take_back(question, [int(self._ids[row])])
        self._is_due.set()

    def history(self) -> list[dict[str, Any]]:
        """Return the rows that have been reviewed, the latest first."""
        self.items.load(reviews := self._reviews())
        return [
            {
                "row": row,
                "number": int(self.project.positions[row]) + 1,
                "label": self._shown(review),
                "start": self.items.start_of(row),
            }
            for row, review in reversed(reviews.items())
        ]

    def progress(self) -> dict[str, Any]:
        reviews, plan, audit = self._reviews(), self._plan, self._audit
        if is_stale := reviews != self._planned_for:  # An import may have added labels, too.
            self._is_due.set()
        return {
            "random": sum(r.is_drawn and bool(r.given) for r in reviews.values()),
            "picked": sum(not r.is_drawn and bool(r.given) for r in reviews.values()),
            "skipped": sum(r.is_drawn and not r.given for r in reviews.values()),
            "doubtful": plan.n_doubtful,
            "missed": missed_classes(audit),
            "accuracy": audit.accuracy and asdict(audit.accuracy),
            "findings": self._findings,
            "shares": [[name, str(share)] for name, share in audit.class_shares.items()],
            "recalls": [[name, "\n".join(x)] for name, x in class_figures(audit).items()],
            "questions": [
                [name, str(own.accuracy or "unchecked")]
                for name, own in audit.questions.items()
                if not self._task.is_multi_label
            ],
            "promise": _promise(plan, audit),
            "is_stale": is_stale,
            "search": self._queue and _search_figures(self._queue),
        }

    def write_output(self, write: Callable[[], str]) -> str:
        """The job needs its journal to itself, and may change the answers in it."""
        with self._planning:
            message = write()
            self.project.worklist.start_again(self.project.after_a_run())
            self._replan()
        return message

    def _choose(self, plan: Plan, reviews: dict[int, Review], doubtful: bool) -> int | None:
        if self.finder and (queue := self._queue):
            done = {row for row, review in reviews.items() if self.finder.question in review.given}
            # A skipped row comes up once more, when nothing else keeps the reader from stopping.
            most = 2 if queue.needs_only_passed_rows else 1
            done.update(row for row, count in list(self._n_passes.items()) if count >= most)
            return next((row for row in map(int, queue.rows) if row not in done), None)
        done = {row for row, review in reviews.items() if self._is_done(review)}
        if not doubtful:
            done = {row for row in done if reviews[row].given or reviews[row].is_drawn}
        rows = plan.doubtful if doubtful else plan.drawn
        return next((row for row in rows if row not in done), None)

    def _is_done(self, review: Review | None) -> bool:
        """A row that was reviewed before a question was added comes up again."""
        return review is not None and len(review.labels) == len(self._task.questions)

    def _shown(self, review: Review | None) -> Label:
        if not (given := review.given if review else {}) or self._task.is_single:
            return given.get(UNNAMED)
        in_order = {name: given[name] for name in self._task.by_name if name in given}
        return [n for n in in_order if given[n] == YES] if self._task.is_multi_label else in_order

    def _kind_of(self, row: int, review: Review | None) -> bool:
        if review is None and row not in self._is_drawn:
            raise InputError("that row was not offered for review; reload the page")
        return review.is_drawn if review else self._is_drawn[row]

    def _reviews(self) -> dict[int, Review]:
        """Return the labels and skips by row, oldest first."""
        self._store.check_classes()
        given = {item: r for item, r in self._store.labels.reviews().items() if r.source != OFFERED}
        ids = self._ids
        places = np.searchsorted(ids, list(given), sorter=self._by_id).clip(max=len(ids) - 1)
        rows = self._by_id[places].tolist()
        return {row: given[item] for row, item in zip(rows, given, strict=True) if ids[row] == item}

    def _answers(self, row: int) -> list[list[Any]]:
        """Return what each provider said, how sure it was, and to which question."""
        said: list[list[Any]] = []
        for question, stored in self._store.questions.items():
            (answers,), classes = stored.answers(self._ids[[row]]), stored.classes.current
            for name, each in islice(answers.items(), _MOST_ANSWERS):
                said.append([name, classes[each.argmax()], float(each.max()), question])
        if not self._task.is_multi_label:
            return said
        holding: dict[str, list[str]] = {name: [] for name, *_ in said}
        for name, label, _, question in said:
            if label == YES:
                holding[name].append(question)
        return [[name, ", ".join(held) or NO_CLASS, None, ""] for name, held in holding.items()]

    def _replan(self) -> None:
        with self._planning:
            reviews, worklist = self._reviews(), self.project.worklist
            if self._retrain is not None:
                try:
                    self._retrain()
                except AggregatorError as error:
                    _log.error("The local model has not learnt the latest labels: %s", error)
                worklist.start_again(worklist.by_question)
            plan = worklist.plan(_PLANNED, will_draw=self.finder is None)
            if self.finder:
                queue = self.finder.queue(plan.fits)
                self.items.load([*queue.rows[:_PLANNED], *reviews], queue.rows[:_READ_AHEAD])
                self._queue = queue
            else:
                soon = [*plan.drawn[:_PLANNED], *plan.doubtful[:_PLANNED], *reviews]
                self.items.load(soon, plan.later)
            audits = {name: measure(fit, tries_fewer=False) for name, fit in plan.fits.items()}
            audit = overall_audit(self._task, audits, {})
            caveats = StoredJob(self.project.store, self.project.job).caveats(worklist.by_question)
            self._findings = [*_findings(audit), *caveats]
            self._plan, self._audit, self._planned_for = plan, audit, reviews

    def _keep_planning(self) -> None:
        while self._is_due.wait() and not self._is_closed:
            self._is_due.clear()
            try:
                if self._reviews() != self._planned_for:
                    self._replan()
            except AggregatorError as error:
                _log.error("The figures on the page are out of date: %s", error)


def _findings(audit: Audit) -> list[str]:
    if audit.labels < FEWEST_LABELS:
        return [f"The accuracy appears after {FEWEST_LABELS} drawn rows."]
    lines = [_sentence(audit.cannot_tell)] if audit.cannot_tell else headline(audit)
    return [*lines, *details(audit)] if is_measured(audit) else lines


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
