"""Open a journal or a recording together with the user's own file, since a store holds no items."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import AggregatorError, ConfigError, InputError
from aggregator.config.prompt import for_reviewers
from aggregator.config.settings import Settings, load_settings
from aggregator.config.task import Task
from aggregator.encoders import make_encoder
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.repeats import find_among
from aggregator.job.chain.copies import has_copy
from aggregator.job.combine.items import ItemRows
from aggregator.job.combine.reading import open_answers, read_columns
from aggregator.job.combine.recognition import recognise
from aggregator.job.description import JobDescription
from aggregator.job.encoding import RowEncoder
from aggregator.job.features import FeatureSource, features_of_cells, on_disk
from aggregator.job.journal import Journal
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan, fingerprint, item_of, scan
from aggregator.job.stored import StoredJob
from aggregator.job.worklist import Worklist
from aggregator.local.encoding import Encoding
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.items import NARROW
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
    id_column: str | None = None
    settings: Settings | None = None
    max_error: float | None = None
    encoder: str | None = None


@dataclass(frozen=True, kw_only=True)
class Project:
    store: AnswerStore
    task: Task
    table: Table
    reading: ReadOptions
    positions: Ints
    """For each of the worklist's rows, its place in the table, or -1."""
    is_whole: bool
    """The table holds every row of the job."""
    worklist: Worklist
    job: JobDescription | None
    notes: list[str]
    after_a_run: Callable[[], dict[str, Rows]]
    """It returns the worklist's rows as the job's latest run has described them."""

    def rows_of(self, items: Sequence[int]) -> dict[int, int]:
        """Return the row of each of these items that the worklist has, in their order."""
        rows = self._rows_by_id.take(np.array(items, np.int64), mode="clip").tolist()
        return {item: row for item, row in zip(items, rows, strict=True) if row >= 0}

    def rows_to_show(self, items: Sequence[int]) -> dict[int, int]:
        """The same, for those whose items the table has."""
        return {item: row for item, row in self.rows_of(items).items() if self.positions[row] >= 0}

    @cached_property
    def _rows_by_id(self) -> Ints:
        """Its last entry stands for all later ids."""
        ids = self.worklist.ids
        rows = np.full(ids.max() + 2, -1)
        rows[ids] = np.arange(len(ids))
        return rows


@dataclass(frozen=True, kw_only=True)
class _Match:
    """The store's rows, and where the table has their items."""

    table: Table
    ids: Ints
    fingerprints: NDArray[Any]
    positions: Ints
    n_items: int
    """How many items there are to match."""
    is_whole: bool = False
    encode: Callable[[], NDArray[Any]] | None = None
    """It returns the rows' features. Only a table that has just the job's rows can give them."""


@contextmanager
def open_project(request: Request, *, with_features: bool = False) -> Iterator[Project]:
    """`with_features`, the items are encoded if the job's were, which may take a while."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(AnswerStore.for_review(request.journal)))
        job, settings = JobDescription.read(request.journal), request.settings
        job, notes = _as_it_stands(job, request) if job else (None, [])
        source, reading = source_of(request, job, is_journal=store.is_journal)
        if job and job.combined:
            match = _match_answers(request, job, store, source, reading)
        else:
            table = stack.enter_context(open_table(source, reading))
            match = (_match_items if store.is_journal else _match_ids)(request, job, store, table)
        can_show = match.positions >= 0
        if not can_show.any():
            raise InputError(
                f"{source} holds none of the items of {request.journal}. "
                "Name their file with --input, and their column with --column"
            )
        if can_show.sum() < match.n_items:
            notes.append(
                f"Only {can_show.sum():,} of {match.n_items:,} items are in both {source} and "
                f"{request.journal}."
            )

        stored = StoredJob(store, job)
        described = for_reviewers(settings.task, settings.providers) if settings else None
        task = stored.task(described, max_error=request.max_error)
        named = [provider.name for provider in settings.providers] if settings else None
        rows = stored.rows(task, match.ids, match.fingerprints, named)
        features = None
        if with_features and match.encode and FeatureSource.of(store).is_used:
            try:
                features = match.encode()
            except AggregatorError as error:  # A review can go on by what the job predicted.
                notes.append(f"The figures won't learn from new labels, since {error}.")

        def after_a_run() -> dict[str, Rows]:
            latest = StoredJob(store, JobDescription.read(request.journal))
            rows = latest.rows(latest.task(), match.ids, match.fingerprints)
            return _with_features(rows, features)

        yield Project(
            store=store,
            task=task,
            table=match.table,
            reading=reading,
            positions=match.positions,
            is_whole=match.is_whole,
            worklist=Worklist(_with_features(rows, features), can_show),
            job=job,
            notes=notes,
            after_a_run=after_a_run,
        )


def _with_features(rows: dict[str, Rows], features: NDArray[Any] | None) -> dict[str, Rows]:
    if features is None:
        return rows
    return {name: replace(x, features=features, predictions=None) for name, x in rows.items()}


def _match_answers(
    request: Request, job: JobDescription, store: AnswerStore, source: Path, reading: ReadOptions
) -> _Match:
    """For `aggregator combine`."""
    assert job.combined is not None
    layout, journal = job.combined.layout, Journal(store, None)
    with open_answers(source, reading, job.combined.options) as table:
        items = ItemRows(table, read_columns(table), layout.item)

    def encode() -> NDArray[Any]:
        features = FeatureSource.of(store)
        encoder = request.encoder or features.trusted_encoder(request.journal)
        cells = {name: items.cells(name) for name in features.columns}
        return features_of_cells(cells, encoder, request.journal.parent)

    scanned, _ = recognise(items, layout, journal)
    return _match_journal(
        journal, scanned, items.for_review(layout, request.reading.columns), encode
    )


def _match_items(
    request: Request, job: JobDescription | None, store: AnswerStore, table: Table
) -> _Match:
    """For `aggregator classify`."""
    described = request.settings or job
    journal = Journal(store, described.key_file if described else None)
    if not FeatureSource.of(store).is_used and journal.has_rows_of(table):
        items = store.items.current()
        has_item = items.fingerprints != np.bytes_(fingerprint(None, journal.key.hash))
        return _Match(
            table=table,
            ids=items.ids,
            fingerprints=items.identities,
            positions=np.where(has_item, items.positions, -1).astype(NARROW),
            n_items=int(has_item.sum()),
            is_whole=True,
        )
    scanned = scan(table, journal.key.hash)

    def encode() -> NDArray[Any]:
        settings = request.settings or load_settings(job.config if job and job.config else Path())
        encoder = RowEncoder(
            table, scanned, journal.key.hash, Encoding(make_encoder(settings.encoder))
        )
        return on_disk(encoder.every_row(), request.journal.parent)

    return _match_journal(journal, scanned, table, encode)


def _match_journal(
    journal: Journal, scanned: Scan, table: Table, encode: Callable[[], NDArray[Any]]
) -> _Match:
    """The figures describe the job's last run, even if the table has only some of its rows."""
    changes, items = journal.match(scanned), journal.store.items.current()
    ids, fingerprints = items.ids, items.identities
    shown = np.where(scanned.has_item, journal.ids, 0)
    if not np.isin(shown[shown > 0], ids).all():  # The journal has since served another file.
        ids, fingerprints = shown[shown > 0], scanned.fingerprints[shown > 0]
    return _Match(
        table=table,
        ids=ids,
        fingerprints=fingerprints,
        positions=find_among(ids, shown),
        n_items=int(scanned.has_item.sum()),
        is_whole=not (changes and changes.removed),
        encode=encode if np.array_equal(ids, journal.ids) else None,
    )


def _match_ids(
    request: Request, job: JobDescription | None, store: AnswerStore, table: Table
) -> _Match:
    """For a stream's recording. Without a lasting key, only ids show that two rows are one item."""
    items = store.items.read()
    positions = _by_id(table, str(request.id_column), store.items.given_ids(items.ids))
    identities = np.where(
        positions >= 0, np.char.add(b"row ", positions.astype("S12")), items.identities
    )
    return _Match(
        table=table,
        ids=items.ids,
        fingerprints=identities,
        positions=positions,
        n_items=len(positions),
    )


def _as_it_stands(job: JobDescription, request: Request) -> tuple[JobDescription, list[str]]:
    """Leave out of the description what no longer holds, and say so."""
    journal, output = request.journal, request.output
    lost = [path for path in job.learn_from if not (path.is_file() or has_copy(journal, path))]
    notes = [
        f"The job learnt from {path}, which is gone. Writing the output leaves it out."
        for path in lost
    ]
    changes: dict[str, Any] = {"learn_from": [p for p in job.learn_from if p not in lost]}
    # One journal may have served several files, and describes only the last.
    if output and job.output and job.output.exists() and output.resolve() != job.output.resolve():
        changes["source"] = None
        notes.append(f"The journal was last used for {job.output}, so {output} supplies the items.")
    return job.model_copy(update=changes), notes


def source_of(
    request: Request, job: JobDescription | None, *, is_journal: bool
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
    if job and job.output is None:
        raise ConfigError(
            f"{request.journal} is for a data frame, and holds none of its items. Save the frame "
            "as a file, such as a CSV or Parquet one, and name that with --input"
        )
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


def _by_id(table: Table, column: str, given_ids: NDArray[Any]) -> Ints:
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
    return np.array([places.get(as_text(x).strip(), -1) for x in given_ids], int)
