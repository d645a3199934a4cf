"""Rows that wait in memory to be written together, and outlast a failed write."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aggregator._errors import StateError
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.database import Database

_log = logging.getLogger("aggregator")
_GATHER_SECONDS, _RETRY_SECONDS = 0.05, 1.0
_MOST_WAITING_BYTES = 8 << 20


@dataclass
class WaitingRows:
    items: list[tuple[Any, ...]] = field(default_factory=list)
    calls: list[tuple[Any, ...]] = field(default_factory=list)
    local_answers: list[tuple[Any, ...]] = field(default_factory=list)
    selective: list[tuple[bool, int]] = field(default_factory=list)
    labels: list[tuple[TrueLabel, str, float]] = field(default_factory=list)
    """Each label, with its question and the time at which to stop waiting for its item."""
    size: int = 0
    """Roughly how many bytes they take."""

    def extend(self, later: "WaitingRows") -> None:
        self.items += later.items
        self.calls += later.calls
        self.local_answers += later.local_answers
        self.selective += later.selective
        self.labels += later.labels
        self.size += later.size


class WriteQueue:
    """Rows wait until `flush`. In the `background`, a thread flushes too.

    The thread lives only while there is work and is no daemon, so the interpreter waits for it at
    exit. Adding then waits only if the disk has fallen far behind.
    """

    def __init__(
        self, database: Database, write: Callable[[WaitingRows], WaitingRows], *, background: bool
    ) -> None:
        """`write` returns the rows that must wait longer."""
        self._database, self._write, self._background = database, write, background
        self._lock = threading.Lock()  # Guards the next two, and is never held over a write.
        self._waiting = WaitingRows()
        self._writer: threading.Thread | None = None
        # The database's lock guards these.
        self._problem: str | None = None
        self._n_lost = 0

    def add(self, rows: WaitingRows) -> None:
        with self._lock:
            self._waiting.extend(rows)
            if not self._background:
                return
            if self._writer is None or not self._writer.is_alive():  # A fork takes no thread along.
                self._writer = threading.Thread(target=self._work, name="recorder", daemon=False)
                with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
                    self._writer.start()
            must_wait = not self._writer.is_alive() or self._waiting.size > _MOST_WAITING_BYTES
        if must_wait:
            self._write_waiting()

    def flush(self) -> None:
        """Write everything now. Raise if that fails, or if items were lost since the last flush."""
        with self._database.lock:
            self._write_waiting()
            problems = [self._problem] if self._problem else []
            n_lost, self._n_lost = self._n_lost, 0
        if n_lost:
            path = self._database.path
            problems.append(f"{n_lost} items are missing from {path} after writes failed")
        if problems:
            raise StateError(". ".join(problems))

    def drain(self) -> None:
        """Flush until no label is waiting for its item."""
        self.flush()
        while self._waiting.labels:
            time.sleep(_GATHER_SECONDS)
            self.flush()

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
        with self._database.lock:
            with self._lock:
                rows, self._waiting = self._waiting, WaitingRows()
            try:
                rows, self._problem = self._write(rows), None
            except StateError as error:
                if self._problem is None and self._background:
                    _log.error(
                        "%s. Answers will be lost from the recording if this continues", error
                    )
                self._problem = str(error)
                # Answers were paid for, so hold them for another try while they fit.
                if rows.size > _MOST_WAITING_BYTES:
                    self._n_lost += len(rows.items)
                    rows = WaitingRows()
            finally:
                with self._lock:
                    rows.extend(self._waiting)
                    self._waiting = rows
