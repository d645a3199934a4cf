"""Write each call's outcome to the journal as it arrives."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from aggregator._errors import AggregatorError, StateError
from aggregator._results import Failure, FailureKind, is_abstention
from aggregator.client.budget import Budget
from aggregator.client.calls import Call
from aggregator.ensemble.answers import Floats, Ints
from aggregator.job.backlog import Backlog
from aggregator.job.history import MAY_BE_THE_ITEMS, CallHistory
from aggregator.live.fetch_result import FetchResult, record_of
from aggregator.live.fetcher import FetchProgress
from aggregator.storage.answer_store import CallRecord
from aggregator.storage.outcomes import INTERRUPTED, CallStatus

_ROWS_READ_BACK = 512
TRIES_A_RUN = 2
_WORTH_ANOTHER_TRY = {
    *(FailureKind.TIMEOUT, FailureKind.CONNECTION, FailureKind.SERVER_ERROR),
    *(FailureKind.RATE_LIMITED, FailureKind.UNAVAILABLE),
}
_MOST_COUNTED = 100
UNDER_WAY, _NOT_ASKED = CallRecord(failure=INTERRUPTED), CallRecord(sent=False)


class StoppedError(AggregatorError):
    """A job met a failure that no waiting can cure, and may not go on without those answers."""


@dataclass
class Pace:
    """How fast one provider's calls ended."""

    n_calls: int = 0
    seconds: float = 0
    """The calls' own times, added up."""
    first_end: float = 0
    last_end: float = 0

    def note(self, seconds: float) -> None:
        self.last_end = time.monotonic()
        self.first_end = self.first_end or self.last_end
        self.n_calls += 1
        self.seconds += seconds


@dataclass
class Progress:
    """This run's progress."""

    budget: Budget
    rows_done: int = 0
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By provider and kind."""
    examples: dict[tuple[str, str], Failure] = field(default_factory=dict)
    budget_refusal: str | None = None
    """Why the budget ended the run, if it did."""
    outlasted_wait: set[str] = field(default_factory=set)
    """The providers whose trouble outlasted the wait."""
    waiting_for: dict[str, str] = field(default_factory=dict)
    """The providers that hold the job up just now, each with why."""
    in_batches: bool = False
    """The job is waiting for batches."""
    paces: defaultdict[str, Pace] = field(default_factory=lambda: defaultdict(Pace))

    @property
    def is_over_budget(self) -> bool:
        return self.budget_refusal is not None


class JournalWriter:
    """Writes on the event loop, before a freed connection can send again.

    So whenever the process dies, only the calls in flight are missing from the journal.
    """

    def __init__(
        self,
        history: CallHistory,
        progress: Progress,
        is_strict: bool,
    ) -> None:
        settings, journal = history.settings, history.journal
        self.journal, self.progress = journal, progress
        self.providers = {provider.name: provider for provider in settings.providers}
        self.is_capped = settings.max_providers is not None
        self.history, statuses = history, history.statuses
        self.statuses, self.is_selective = (
            statuses,
            journal.store.items.are_selective(journal.holders),
        )
        self.n_failures, self.n_tries = np.zeros((2, *statuses.shape), np.int8)
        """By row and provider: the failures that the item may have caused, and all in this run."""
        self.is_due_again, self.is_withheld = np.zeros((2, len(statuses)), bool)
        """Whether another try is worth it, and whether no provider may see the row."""
        self.columns = {name: j for j, name in enumerate(self.providers)}
        for name, j in self.columns.items():
            if (statuses[:, j] == CallStatus.FAILED).any():
                counts = journal.store.outcomes.count_failures(
                    journal.holders, history.stored_names[name], MAY_BE_THE_ITEMS
                )
                self.n_failures[:, j] = counts.clip(max=_MOST_COUNTED)
        self.trouble: AggregatorError | None = None
        self._is_strict = is_strict
        self.job = asyncio.current_task()
        """The task that trouble cancels, until it is tidying up."""
        self._is_flush_due = False
        self._unwritten: list[tuple[int, str, CallRecord]] = []
        self._unwritten_marks: dict[int, bool] = {}

    def answers_of(self, rows: Ints) -> Iterator[dict[str, Floats]]:
        names, stored = list(self.providers), list(self.history.stored_names.values())
        for start in range(0, len(rows), _ROWS_READ_BACK):
            some = rows[start : start + _ROWS_READ_BACK]
            is_kept = self.statuses[some] == CallStatus.ANSWERED  # The others are asked again.
            if not is_kept.any():
                yield from ({} for _ in some)
                continue
            ids, questions = self.journal.ids[some], self.journal.store.questions.values()
            vectors = np.concatenate([each.read_answers(ids, stored) for each in questions], axis=2)
            for item, kept in zip(np.nan_to_num(vectors), is_kept.tolist(), strict=True):
                yield dict(compress(zip(names, item, strict=True), kept))

    def mark_selective(self, row: int, is_selective: bool) -> None:
        """A candidate's calls say nothing of how the job's own providers were chosen."""
        if is_selective != self.is_selective.item(row) and self.history.candidates is None:
            self.is_selective[row] = is_selective
            self._unwritten_marks[self.journal.holders.item(row)] = is_selective

    def note(self, row: int, name: str, status: CallStatus) -> None:
        cell = row, self.columns[name]
        if status > self.statuses.item(cell):
            self.statuses[cell] = int(status)  # NumPy is slow to convert an enum.

    def note_outcome(
        self,
        row: int,
        name: str,
        vector: Floats | None,
        failure: Failure | None,
        *,
        is_excused: bool,
    ) -> None:
        """A call has both if its reply answered only some of the questions."""
        if vector is not None and (failure is None or is_abstention(failure)):
            self.note(row, name, CallStatus.ANSWERED)
        elif failure is not None:
            self.note_failure(row, name, failure, is_excused=is_excused)

    def note_failure(
        self, row: int, name: str, failure: Failure, *, is_excused: bool = False
    ) -> None:
        kind, cell = failure.kind, (row, self.columns[name])
        is_final = is_abstention(failure)
        self.note(row, name, CallStatus.DECLINED if is_final else CallStatus.FAILED)
        if kind in MAY_BE_THE_ITEMS and self.n_failures[cell] < _MOST_COUNTED:
            self.n_failures[cell] += 1
        if kind not in _WORTH_ANOTHER_TRY or not self.providers[name].retries:
            self.n_tries[cell] += TRIES_A_RUN
        elif not is_excused:
            self.n_tries[cell] += 1
        if self.n_tries[cell] < TRIES_A_RUN:
            self.is_due_again[row] = True
        self.progress.failures[name, kind] += 1
        self.progress.examples.setdefault((name, kind), failure)
        if self._is_strict and kind in (FailureKind.AUTH, FailureKind.QUOTA):
            self._stop(StoppedError(f"provider {name!r} failed with {failure}"))

    def add(self, row: int, calls: Mapping[str, CallRecord]) -> None:
        item, has_seen = self.journal.holders.item(row), self.history.has_seen
        for name, call in calls.items():
            cell = row, self.columns[name]
            was_seen = has_seen.item(cell)
            if call.sent and not was_seen and call is not UNDER_WAY:
                has_seen[cell] = True
            record = call._replace(sent=True) if was_seen else call
            self._unwritten.append((item, self.history.stored_names[name], record))
        if not self._is_flush_due:
            self._is_flush_due = True
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        self._is_flush_due = False
        try:
            if not isinstance(self.trouble, StateError):
                self.write()
        except StateError as error:
            self._stop(error)

    def write(self) -> None:
        """If this fails, the outcomes wait for the next try."""
        store = self.journal.store
        with store.atomically():
            store.add_calls(self._unwritten)
            store.items.set_selective(self._unwritten_marks)
        self._unwritten, self._unwritten_marks = [], {}

    def _stop(self, error: AggregatorError) -> None:
        if self.trouble is None and self.job is not None:
            self.job.cancel()
        self.trouble = self.trouble or error


class RowProgress(FetchProgress):
    deadline = math.inf  # Each attempt has a clock of its own.

    def __init__(
        self,
        writer: JournalWriter,
        backlog: Backlog,
        row: int,
        names: set[str],
        answers: dict[str, Floats],
        fingerprint: bytes,
        is_random: bool | None,
    ) -> None:
        """Only the providers in `names` may be asked now."""
        self._writer, self._backlog, self._row, self._names = writer, backlog, row, names
        self.answers, self.fingerprint, self.is_random = answers, fingerprint, is_random
        self.not_to_ask = writer.providers.keys() - names
        if writer.is_capped:
            history = writer.history
            self.seen_by = set(compress(history.viewers, history.has_seen[row].tolist()))
        if any(failures := writer.n_failures[row].tolist()):
            self.n_failures = {
                name: failures[j] for name, j in writer.columns.items() if failures[j]
            }

    def sending(self, names: Sequence[str], is_selective: bool) -> None:
        self._writer.mark_selective(self._row, is_selective)
        if self._writer.is_capped:
            # A later run must know who may have seen the item, however this one ends.
            under_way = self._names.intersection(names)
            self._writer.add(self._row, dict.fromkeys(under_way, UNDER_WAY))
            self._writer.flush()

    def ended(self, name: str, call: Call) -> None:
        writer, row = self._writer, self._row
        self._names.remove(name)
        self._backlog.call_ended(name)
        record = record_of(call, writer.providers[name])
        if record.seconds is not None:
            writer.progress.paces[name].note(record.seconds)
        if call.vector is not None:
            writer.note_outcome(row, name, call.vector, call.cause, is_excused=False)
        elif (
            call.failure
            and call.failure.kind is FailureKind.UNAVAILABLE
            and writer.n_tries[row, writer.columns[name]]
            and not writer.is_capped  # There, the record also says that the item never left.
        ):
            return  # Keep the cause that an earlier try recorded; "unavailable" would hide it.
        elif call.failure:
            writer.note_failure(row, name, call.failure, is_excused=call.is_excused)
        elif call.attempts:
            record = record._replace(failure=INTERRUPTED)
        elif call.is_deferred or not writer.is_capped:
            return
        writer.add(row, {name: record})

    def finish(self, fetched: FetchResult) -> None:
        writer, row = self._writer, self._row
        writer.mark_selective(row, fetched.is_selective)
        writer.is_withheld[row] = fetched.is_kept_from_everyone
        for name in self._names:
            self._backlog.call_ended(name)
        if not (fetched.withheld or fetched.cached or fetched.skipped or fetched.replaced):
            return
        records = {n: r for n, r in fetched.records_without_calls.items() if n not in self.answers}
        for name, failure in fetched.withheld.items():
            writer.note_failure(row, name, failure)
        for name in fetched.cached:
            writer.note(row, name, CallStatus.ANSWERED)
        for name, reason in fetched.skipped.items():
            is_unasked = writer.statuses[row, writer.columns[name]] == CallStatus.UNASKED
            if reason != fetched.budget_refusal and is_unasked:
                writer.note(row, name, CallStatus.SKIPPED)
                records[name] = _NOT_ASKED
        writer.add(row, records | dict.fromkeys(fetched.replaced, _NOT_ASKED))
