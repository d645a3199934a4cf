"""A stream's store. Its rows wait in memory to be written together, and outlast a failed write."""

import json
import logging
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from aggregator._errors import StateError
from aggregator.config.setup import Setup
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import Bools, Floats
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.answer_store import (
    CALL_COLUMNS,
    DESCRIBE,
    AnswerStore,
    CallRecord,
)
from aggregator.storage.providers import CONFIGURED

_log = logging.getLogger("aggregator")
_GATHER_SECONDS, _RETRY_SECONDS = 0.05, 1.0
# Another process that shares the file may not yet have written a label's item.
_WAIT_FOR_ITEM_SECONDS = 1.0
_MOST_WAITING_BYTES, _BYTES_A_ROW = 8 << 20, 250

_ADD_ITEMS = "INSERT OR IGNORE INTO items (ticket, given_id, fingerprint, selective) {}"
_ADD_CALLS = f"""WITH new (ticket, name, {CALL_COLUMNS}) AS ({{}})
    INSERT INTO outcomes (item, provider, {CALL_COLUMNS})
    SELECT items.id, providers.id, {CALL_COLUMNS}
    FROM new CROSS JOIN items USING (ticket) CROSS JOIN providers USING (name)"""
_ADD_LOCAL_ANSWERS = """WITH new (ticket, vote, vector, time) AS ({})
    INSERT OR REPLACE INTO local_answers (item, vote, vector, unsure, time)
    SELECT id, vote, vector, false, time FROM new CROSS JOIN items USING (ticket)"""


@dataclass
class _WaitingRows:
    items: list[tuple[Any, ...]] = field(default_factory=list)
    calls: list[tuple[Any, ...]] = field(default_factory=list)
    setups: list[tuple[str, Setup | None]] = field(default_factory=list)
    local_answers: list[tuple[Any, ...]] = field(default_factory=list)
    labels: list[tuple[TrueLabel, str, float]] = field(default_factory=list)
    """Each label, with its question and the time at which to stop waiting for its item."""
    skips: list[tuple[str, str]] = field(default_factory=list)
    """Each ticket, with its question."""
    size: int = 0
    """Roughly how many bytes they take."""

    def extend(self, later: "_WaitingRows") -> None:
        self.items += later.items
        self.calls += later.calls
        self.setups += later.setups
        self.local_answers += later.local_answers
        self.labels += later.labels
        self.skips += later.skips
        self.size += later.size


class Recorder(AnswerStore):
    """What `describe`, `add_item` and `add_label` are given is written by a thread, or by `flush`.

    The thread lives only while there is work and is no daemon, so the interpreter waits for it at
    exit. Adding waits only if the disk has fallen far behind.
    """

    def __init__(self, path: Path, task: Task) -> None:
        self._descriptions: dict[str, tuple[Any, ...]] = {}
        self._configured: str | None = None
        self._lock = threading.Lock()  # Guards the next two, and is never held over a write.
        self._waiting = _WaitingRows()
        self._writer: threading.Thread | None = None
        # The database's lock guards these.
        self._problem: str | None = None
        self._n_lost = 0
        super().__init__(path, task)

    def describe(self, name: str, covers: Bools, family: str | None, price: float | None) -> None:
        with self._lock:
            known = self._stored.by_position(covers).tobytes()
            self._descriptions[name] = name, known, family, price
            self._waiting.size += _BYTES_A_ROW

    def set_configured(self, names: Iterable[str]) -> None:
        with self._lock:
            self._configured = json.dumps(list(names))
            self._waiting.size += _BYTES_A_ROW

    def add_item(
        self,
        ticket: str,
        item_id: object,
        fingerprint: bytes | None,
        calls: Mapping[str, CallRecord],
        *,
        selective: bool = False,
        local: Floats | None = None,
    ) -> None:
        """Add an item, with the `local` model's answer if that gave one."""
        given_id = _storable(item_id)
        rows = _WaitingRows(
            items=[(ticket, given_id, fingerprint, selective)],
            calls=list(self._rows_of((ticket, name, call) for name, call in calls.items())),
            setups=[(name, call.setup) for name, call in calls.items()],
            size=_BYTES_A_ROW + len(str(given_id)),
        )
        for _, _, _, vector, *_ in rows.calls:
            rows.size += _BYTES_A_ROW + (len(vector) if isinstance(vector, bytearray) else 0)
        if local is not None:
            rows.local_answers.append((ticket, *self._stored.encode(local), time.time()))
            rows.size += _BYTES_A_ROW + local.nbytes
        self._add(rows)

    def add_label(self, label: TrueLabel, question: str = UNNAMED) -> None:
        """It replaces any earlier label of its item. If the item is not here, it is not stored."""
        waits_until = time.monotonic() + _WAIT_FOR_ITEM_SECONDS
        self._add(_WaitingRows(labels=[(label, question, waits_until)], size=_BYTES_A_ROW))

    def add_skip(self, ticket: str, question: str) -> None:
        self._add(_WaitingRows(skips=[(ticket, question)], size=_BYTES_A_ROW))

    def flush(self) -> None:
        """Write everything now. Raise if that fails, or if items were lost since the last flush."""
        with self.database.lock:
            self._write_waiting()
            problems = [self._problem] if self._problem else []
            n_lost, self._n_lost = self._n_lost, 0
        if n_lost:
            problems.append(f"{n_lost} items are missing from {self.path} after writes failed")
        if problems:
            raise StateError(". ".join(problems))

    def close(self) -> None:
        """Flush until no label waits for its item, and let go of the file even if that fails."""
        with self.database.lock, closing(self.database):
            self.flush()
            while self._waiting.labels:
                time.sleep(_GATHER_SECONDS)
                self.flush()

    def _add(self, rows: _WaitingRows) -> None:
        with self._lock:
            self._waiting.extend(rows)
            if self._writer is None or not self._writer.is_alive():  # A fork takes no thread along.
                self._writer = threading.Thread(target=self._work, name="recorder", daemon=False)
                with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
                    self._writer.start()
            must_wait = not self._writer.is_alive() or self._waiting.size > _MOST_WAITING_BYTES
        if must_wait:
            self._write_waiting()

    def _work(self) -> None:
        while True:
            time.sleep(_RETRY_SECONDS if self._problem else _GATHER_SECONDS)
            self._write_waiting()
            with self._lock:
                # After a failure the next call tries again, so a full disk can't stop an exit.
                if self._problem or not self._waiting.size:
                    self._writer = None
                    return

    def _write_waiting(self) -> None:
        with self.database.lock:
            with self._lock:
                rows, self._waiting = self._waiting, _WaitingRows()
            try:
                rows, self._problem = self._write(rows) if rows.size else rows, None
            except StateError as error:
                if self._problem is None:
                    _log.error(
                        "%s. Answers will be lost from the recording if this continues", error
                    )
                self._problem = str(error)
                # Answers were paid for, so hold them for another try while they fit.
                if rows.size > _MOST_WAITING_BYTES:
                    self._n_lost += len(rows.items)
                    rows = _WaitingRows()
            finally:
                with self._lock:
                    rows.extend(self._waiting)
                    self._waiting = rows

    def _write(self, rows: _WaitingRows) -> _WaitingRows:
        """Write the rows. Return the labels whose items are not in the file yet."""
        database, left = self.database, []
        with database.writing():
            # Every time, since earlier rows may have been lost, or the file made anew.
            database.with_values(DESCRIBE, list(self._descriptions.values()))
            if self._configured is not None:
                self.properties.set(CONFIGURED, self._configured)
            database.with_values(_ADD_ITEMS, rows.items)
            database.with_values(_ADD_LOCAL_ANSWERS, rows.local_answers)
            self.records.add_setups(rows.setups)
            database.with_values(_ADD_CALLS, rows.calls)
            for label, question, waits_until in rows.labels:
                if self.items.find(label.ticket) is not None:
                    self.labels.write_taught(label, question)
                elif time.monotonic() < waits_until:
                    left.append((label, question, waits_until))
            for ticket, question in rows.skips:
                self.labels.write_skip(ticket, question)
        return _WaitingRows(labels=left, size=len(left))


def _storable(value: object) -> str | int | None:
    """An id that SQLite refuses would take its whole batch with it, so such ids become text."""
    if value is None:
        return None
    if isinstance(value, int | np.integer) and abs(int(value)) < 1 << 63:
        return int(value)
    return str(value).encode(errors="backslashreplace").decode()
