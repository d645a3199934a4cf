"""Fit a recording or a journal for a report, under the settings that it stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aggregator._errors import InputError
from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.audit import check_level
from aggregator.fit.dataset import USUAL_LEVEL
from aggregator.fit.fit import Fit, fit
from aggregator.fit.frontier import Frontier
from aggregator.job.description import JobDescription
from aggregator.job.frontier import stored_frontier
from aggregator.job.journal import journal_beside
from aggregator.job.rows import Rows
from aggregator.job.stored import StoredJob
from aggregator.storage.comparisons import read_trials
from aggregator.storage.dataset import dataset_of
from aggregator.storage.items import ItemColumns
from aggregator.storage.reader import check_question, open_recording, recording_of
from aggregator.storage.recording import Recording
from aggregator.storage.records import AnswerGroup

MOST_CELLS = 100_000_000
_WITHOUT_FEATURES = "A journal holds no features, so the figures for {} leave them out."


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What one question's report is about."""

    recording: Recording | None
    """How the calls went. A service that records nothing has only its fit."""
    fit: Fit | None
    """None if nothing was answered."""
    is_job: bool = False
    of_job: Fit | None = None
    """The fit behind the job's output, if a flag has asked for another method."""
    caveats: list[str] = field(default_factory=list)
    comparisons: int = 0
    records: dict[str, list[AnswerGroup]] = field(default_factory=dict)
    """By provider, for all the questions."""
    frontier: Frontier | None = None
    """What a job that used features worked out, for all its questions together."""

    @classmethod
    def of_recording(
        cls, recording: Recording, level: float | None = None, **flags: Any
    ) -> "Subject":
        """For one that stored no settings."""
        given = {name: value for name, value in flags.items() if value is not None}
        settings = LearningSettings(**given, ordinal=recording.ordinal)
        if not _has_answers(recording):
            return cls(recording=recording, fit=None)
        data = replace(dataset_of(recording), level=level or USUAL_LEVEL)
        return cls(recording=recording, fit=fit(data, settings))


def find_recording(given: Path) -> Path:
    """A job's output stands for the journal beside it."""
    journal = journal_beside(given.expanduser())
    return journal if journal.is_file() else given


@contextmanager
def open_subjects(
    path: Path,
    question: str | None = None,
    *,
    methods: list[str] | None = None,
    max_error: float | None = None,
    level: float | None = None,
    described: Task | None = None,
) -> Iterator[tuple[Task, Iterator[Subject]]]:
    """Yield the task, and each question's subject in turn, or only that of the one named.

    The stored method decides if it is among `methods`, and otherwise the first of those does.
    """
    if level is not None:
        check_level(level)
    with open_recording(path) as store:
        if isinstance(store, Recording):
            check_question(question, [UNNAMED], path)
            method = methods[0] if methods else None
            subject = Subject.of_recording(store, level, method=method, max_error=max_error)
            yield Task.of(store.classes), iter([subject])
            return
        stored = StoredJob(store, JobDescription.read(path))
        task, items = stored.task(described, max_error=max_error), store.items.current()
        rows = stored.rows(task, items.ids, items.identities)
        rows = {name: replace(each, level=level or each.level) for name, each in rows.items()}
        frontier = stored_frontier(store, rows) if question is None else None
        if question is not None:
            check_question(question, list(task.by_name), path)
            task, rows = Task.of(task.by_name[question].classes), {UNNAMED: rows[question]}
        names = list(dict.fromkeys(name for each in rows.values() for name in each.providers))
        # A table's answers were stored when it was read, which says nothing of their dates.
        records = {} if stored.job and stored.job.combined else store.records.read(names)
        subjects = (_subject(stored, each, items, methods, frontier) for each in rows.values())
        n_trials = len(read_trials(store))
        yield task, (replace(each, records=records, comparisons=n_trials) for each in subjects)


def _subject(
    stored: StoredJob,
    rows: Rows,
    items: ItemColumns,
    methods: list[str] | None,
    frontier: Frontier | None,
) -> Subject:
    recording, is_job = recording_of(rows.stored, items), stored.store.is_journal
    if not _has_answers(recording):
        return Subject(recording=recording, fit=None)
    # Each method reads the answers again, and that is far quicker in memory.
    answers = recording.answers
    if tuple(rows.providers) != recording.providers:
        answers = answers[:, [recording.providers.index(name) for name in rows.providers]]
    rows = replace(rows, held_answers=AnswerTable(answers, len(recording.classes)))
    data, caveats = rows.dataset(), stored.caveats({rows.question.name: rows})
    panel = replace(data.panel, removed=stored.store.providers.removed() & {*rows.providers})
    own = fit(replace(data, panel=panel), rows.question.learning)
    if not methods or own.settings.method in methods:
        return Subject(
            recording=recording, fit=own, is_job=is_job, caveats=caveats, frontier=frontier
        )
    settings = own.settings.changed(method=methods[0])
    if own.data.predictions is not None:
        caveats.append(_WITHOUT_FEATURES.format(methods[0]))
    other = fit(replace(own.data, predictions=None), settings)
    return Subject(recording=recording, fit=other, of_job=own if is_job else None, caveats=caveats)


def _has_answers(recording: Recording) -> bool:
    """Refuse a small file of votes that names enough classes or providers to exhaust memory."""
    (n, m), k = recording.votes.shape, len(recording.classes)
    if not (recording.votes != GAP).any():
        return False
    if k * max(n, m * m, m * k) > MOST_CELLS:
        raise InputError(
            f"{n} items, {m} providers and {k} classes are too many to evaluate at once; "
            "see the limits in docs/reference/formats.md"
        )
    return True
