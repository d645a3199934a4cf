"""Search a store's rows for one class. The store keeps the trail, so any sitting carries it on."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.repeats import find_among, first_of_each
from aggregator.fit.finding import Candidates, Goal, Queue
from aggregator.fit.fit import Fit
from aggregator.fit.trail import Trail
from aggregator.review.project import Project
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.trails import read_trail, write_trail
from aggregator.tables.names import fold


def read_goal(task: Task, given: str, min_recall: float | None) -> tuple[str, Goal]:
    """Return the question that has the class, and the goal."""
    names = [given] if given in task.outputs else _names_like(task, given)
    if not names:
        raise ConfigError(f"--find: {given!r} is not a class; {suggest(given, task.outputs)}")
    if len(names) > 1:
        raise ConfigError(f"--find: {given!r} may be {' or '.join(map(repr, names))}; give one")
    question, label = task.outputs[names[0]]
    return question, Goal(names[0], task.by_name[question].classes.index(label), min_recall)


def _names_like(task: Task, given: str) -> list[str]:
    return [
        name
        for name, (_, label) in task.outputs.items()
        if fold(given) == fold(name) or (fold(given) == fold(label) and not task.is_multi_label)
    ]


class Finder:
    def __init__(self, project: Project, name: str, min_recall: float | None) -> None:
        self.question, self.goal = read_goal(project.task, name, min_recall)
        self._rows = rows = project.worklist.by_question[self.question]
        self._can_show = project.positions >= 0
        firsts = first_of_each(rows.fingerprints, prefer=[self._can_show, ~rows.is_repeat])
        self._is_item = np.isin(np.arange(len(rows)), firsts)
        self._rows_by_id = np.full(rows.ids.max() + 1, GAP)
        """The row that stands for each id's item."""
        places = find_among(rows.fingerprints, rows.fingerprints[firsts])
        self._rows_by_id[rows.ids] = firsts[places]

    def queue(self, fits: Mapping[str, Fit]) -> Queue:
        rows = self._rows
        is_skipped = np.zeros(len(rows), bool)
        is_skipped[self._rows_by_id[rows.ids[rows.stored.true_labels(rows.ids).is_skipped]]] = True
        candidates = Candidates(
            is_item=self._is_item, can_show=self._can_show, is_skipped=is_skipped
        )
        return Queue(fits[self.question], self.goal, candidates, self._read(rows.stored.store))

    def offer(
        self, store: AnswerStore, queue: Queue, rows: Sequence[int], seen: Collection[int] = ()
    ) -> None:
        """Note that a reader is given these rows. Those `seen` may be news to the queue."""
        is_seen, ids = queue.is_seen.copy(), self._rows.ids
        is_seen[list(seen)] = True
        with store.atomically():
            trail = self._read(store).among(queue.can_pick, is_seen)
            trail = trail.followed_by(np.array(rows, np.int64), is_seen)
            by_id = trail.moved(ids, ids.max() + 1)
            write_trail(store, self.goal.name, self._rows.question.classes, by_id)

    def _read(self, store: AnswerStore) -> Trail:
        by_id = read_trail(store, self.goal.name, self._rows.question.classes)
        n_ids = len(by_id.is_covered)
        places = np.append(self._rows_by_id, np.full(n_ids, GAP))[:n_ids]
        return by_id.moved(places, len(self._rows))
