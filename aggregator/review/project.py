"""Open a journal or a recording together with the user's own file, since a store holds no items."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator.config.learning import LearningSettings
from aggregator.config.settings import Settings
from aggregator.config.task import Task
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.crowd import POOLED
from aggregator.job.combine.items import ItemRows
from aggregator.job.combine.pooling import pool_rows
from aggregator.job.combine.reading import open_answers, read_columns
from aggregator.job.combine.recognition import recognise
from aggregator.job.combine.reused_ids import find_in_earlier
from aggregator.job.description import JobDescription
from aggregator.job.earlier import hashes_of, open_earlier, read_earlier
from aggregator.job.features import WITHOUT_FEATURES, FeatureSource
from aggregator.job.journal import Journal
from aggregator.job.rows import Rows
from aggregator.job.scan import item_of, scan
from aggregator.job.worklist import Worklist
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.reader import read_versions
from aggregator.tables import ReadOptions, Table, open_table
from aggregator.tables.delimited import unescaped
from aggregator.tables.values import as_text


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user said. The journal's description of its job fills in the rest."""

    journal: Path
    output: Path | None
    source: Path | None
    reading: ReadOptions
    id_column: str | None
    settings: Settings | None
    max_error: float | None


@dataclass(frozen=True, kw_only=True)
class Project:
    store: AnswerStore
    task: Task
    table: Table
    reading: ReadOptions
    positions: Ints
    """For each of the worklist's rows, its place in the table."""
    is_whole: bool
    """The table holds every row of the job."""
    worklist: Worklist
    job: JobDescription | None
    notes: list[str]


@contextmanager
def open_project(request: Request) -> Iterator[Project]:
    with ExitStack() as stack:
        store = stack.enter_context(closing(AnswerStore.for_review(request.journal)))
        job, settings = JobDescription.read(request.journal), request.settings
        job, notes = _as_it_stands(job, request.output) if job else (None, [])
        is_journal = store.is_journal
        source, reading = _source(request, job, is_journal)
        combined = job.combined if job else None
        if combined:
            with open_answers(source, reading, combined.options) as table:
                items = ItemRows(table, read_columns(table), combined.layout.item)
            table = items.for_review(combined.layout, request.reading.columns)
        else:
            table = stack.enter_context(open_table(source, reading))
        named = [p.name for p in settings.providers] if settings else job.providers if job else []
        task = _task(store.task, settings.task if settings else job.task if job else None, request)
        known = {name: stored.providers() for name, stored in store.questions.items()}
        providers = {
            q: [name for name in named if name in all_] or all_ for q, all_ in known.items()
        }
        if is_journal:
            key_file = described.key_file if (described := settings or job) else None
            versions = {} if job and job.keeps_answers else read_versions(request.journal)
            files = open_earlier(job.learn_from if job else [], task, versions, key_file)
            earlier, journal = read_earlier(files, task, providers), Journal(store, key_file)
            if combined:
                scanned, _ = recognise(items, combined.layout, journal)
                related = [x for x in files if job and x.path not in job.unrelated]
                scanned = find_in_earlier(scanned, items, combined.layout, related)
            else:
                scanned = scan(table, journal.key.hash, hashes_of(files))
            is_whole = not ((changes := journal.match(scanned)) and changes.removed)
            by_question = Rows.of_journal(journal, scanned, task, earlier)
            positions, n_wanted = np.arange(len(journal.ids)), int(scanned.has_item.sum())
        else:
            is_whole = False
            positions = _by_id(table, str(request.id_column), store)
            by_question, n_wanted = (
                Rows.of_recording(store, task, providers, positions),
                len(positions),
            )
        rows = next(iter(by_question.values()))
        if not len(found := np.flatnonzero(rows.has_item & (positions >= 0))):
            raise InputError(
                f"{source} holds none of the items of {request.journal}. "
                "Name their file with --input, and their column with --column"
            )
        left_out = (
            f"Only {len(found):,} of {n_wanted:,} items are in both {source} and {request.journal}."
        )
        by_question = {name: x.some(found, is_whole=True) for name, x in by_question.items()}
        if job and combined and combined.is_pooled:
            notes.append("The workers' answers were pooled, and the figures are for the pool.")
            if list(rows.providers) != [POOLED]:
                by_question, _ = pool_rows(by_question, job.overrides["method"])
        if FeatureSource.read(request.journal).is_used:
            notes.append(WITHOUT_FEATURES)
        yield Project(
            store=store,
            task=task,
            table=table,
            reading=reading,
            positions=positions[found],
            is_whole=is_whole,
            worklist=Worklist(by_question),
            job=job,
            notes=notes + [left_out] * (len(found) < n_wanted),
        )


def _task(stored: Task, described: Task | None, request: Request) -> Task:
    """The store knows the classes as they are now, and the job or the configuration the rest."""
    questions = []
    for question in stored.questions:
        own = described.by_name.get(question.name, question) if described else question
        limit = {} if request.max_error is None else {"max_error": request.max_error}
        changes = {
            "classes": question.classes,
            "learning": LearningSettings(**dict(own.learning) | limit),
        }
        questions.append(own.model_copy(update=changes))
    return Task(questions=tuple(questions), is_multi_label=stored.is_multi_label)


def _as_it_stands(job: JobDescription, output: Path | None) -> tuple[JobDescription, list[str]]:
    """Leave out of the description what no longer holds, and say so."""
    lost = [path for path in job.learn_from if not path.is_file()]
    notes = [f"The job learnt from {path}, which is gone and is left out." for path in lost]
    changes: dict[str, Any] = {"learn_from": [p for p in job.learn_from if p not in lost]}
    # One journal may have served several files, and describes only the last.
    if output and job.output.exists() and output.resolve() != job.output.resolve():
        changes["source"] = None
        notes.append(f"The journal was last used for {job.output}, so {output} supplies the items.")
    return job.model_copy(update=changes), notes


def _source(
    request: Request, job: JobDescription | None, is_journal: bool
) -> tuple[Path, ReadOptions]:
    """Prefer the file that the user named, then the job's input, and then its output."""
    given = {k: v for k, v in vars(request.reading).items() if v != getattr(ReadOptions, k)}
    if not is_journal and (request.source is None or request.id_column is None):
        raise ConfigError(
            f"{request.journal} is a recording, which holds ids but no items. Name your file of "
            "items with --input, and its column of ids with --id-column"
        )
    if request.source is not None:
        is_alike = job and job.source and job.source.suffix == request.source.suffix
        usual = job.reading if job and is_alike else ReadOptions(job.reading.columns if job else ())
        return request.source, replace(usual, **given)
    if job and job.source and (job.source.is_file() or job.source.is_dir()):
        return job.source, replace(job.reading, **given)
    if request.output is None or not request.output.is_file():
        raise ConfigError("the job's input is no longer where it was; name it with --input")
    if job is None:
        return request.output, request.reading
    written: dict[str, Any] = {
        "columns": job.reading.columns or ["text"],
        "input_format": job.writing.output_format,
        "delimiter": job.writing.output_delimiter,
        "encoding": job.writing.output_encoding,
        "multiline": True,
    }
    return request.output, ReadOptions(**written | given)


def _by_id(table: Table, column: str, store: AnswerStore) -> Ints:
    """Return each recorded item's place in the table, or -1."""
    place, places, spellings = table.position_of(column), dict[str, int](), dict[str, int]()
    for position, row in enumerate(table.rows()):
        item, problem = item_of(row)
        if problem is None and (given_id := unescaped(as_text(row.cells[place]).strip())):
            places.setdefault(given_id, position)
            if spellings.setdefault(given_id, spelling := hash(repr(item))) != spelling:
                raise InputError(
                    f"data rows {places[given_id] + 1} and {position + 1} have the same id but "
                    "different items; give each item an id of its own"
                )
    return np.array([places.get(as_text(x).strip(), -1) for x in store.items.given_ids()], int)
