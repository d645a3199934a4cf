"""One run of a job, from the input to the output."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from aggregator._config import Settings
from aggregator._errors import ConfigError
from aggregator._provider import Provider
from aggregator.client.budget import OVER_BUDGET
from aggregator.client.peer import aligner_for
from aggregator.ensemble.answers import Bools
from aggregator.job.asking import Asker, Tally
from aggregator.job.deciding import Decider
from aggregator.job.errands import Estimate, estimate, open_calls
from aggregator.job.survey import Survey, survey
from aggregator.storage.journal import Journal, State, open_journal
from aggregator.storage.tables import (
    EMPTY,
    ReadOptions,
    Table,
    WriteOptions,
    check_output,
    open_table,
    write_table,
)

# A new address or key doesn't change what a provider's answers mean.
_MEANING = {
    "options",
    "answer",
    "labels",
    "label_map",
    "drop_labels",
    "otherwise",
    "fields",
    "redact",
}


class Watcher(Protocol):
    def notice(self, text: str) -> None: ...

    def begin(self, n_rows: int) -> None: ...

    def progress(self, tally: Tally) -> None: ...


@dataclass(frozen=True)
class Outcome:
    labels: Counter[str | None]
    unsent: Counter[str]
    """Rows that had nothing to send, by reason."""
    weights: dict[str, float]
    fallback: str | None
    renamed: dict[str, str]
    tally: Tally | None

    @property
    def n_failed(self) -> int:
        return self.labels[None] - self.unsent[EMPTY]

    @property
    def is_over_budget(self) -> bool:
        return self.tally is not None and self.tally.is_over_budget


@dataclass(frozen=True, kw_only=True)
class Job:
    settings: Settings
    source: str
    reading: ReadOptions
    output: Path
    writing: WriteOptions
    journal: Path
    truth_column: str | None
    sensitivity: int
    watcher: Watcher

    def estimate(self) -> Estimate:
        """Needs no provider's key, and starts no journal."""
        self._check()
        with ExitStack() as stack:
            table = stack.enter_context(self._open_table())
            if self.journal.exists():
                journal = stack.enter_context(self._open_journal())
                surveyed = self._survey(table, journal)
                states = journal.states(self._names)
            else:
                surveyed = survey(table, _unkeyed, self.settings.classes, self.truth_column)
                states = np.full((len(surveyed.problems), len(self._names)), State.UNASKED, np.int8)
        is_open = open_calls(self.settings, states, surveyed.has_item, self.sensitivity)
        return estimate(self.settings, is_open)

    def run(self, *, makes_calls: bool) -> Outcome:
        self._check()
        if not makes_calls and not self.journal.exists():
            raise ConfigError(f"there is no journal at {self.journal}; name it with --journal")
        asker = Asker(self.settings) if makes_calls else None
        with self._open_table() as table, self._open_journal() as journal:
            surveyed = self._survey(table, journal)
            journal.adopt(surveyed.fingerprints, surveyed.truth)
            covers = np.array([self._describe(p, journal) for p in self.settings.providers])
            if asker is not None:
                self._ask(asker, table, surveyed, journal)
            return self._write(table, surveyed, journal, covers, asker.tally if asker else None)

    @property
    def _names(self) -> list[str]:
        return [provider.name for provider in self.settings.providers]

    def _check(self) -> None:
        if not self.settings.providers:
            raise ConfigError("the configuration has no providers; add some")
        if not any(provider.trust >= self.sensitivity for provider in self.settings.providers):
            raise ConfigError("no provider's `trust` is as high as --sensitivity")
        check_output(self.output, self.writing)
        others = {"the input": Path(self.source), "the journal": self.journal}
        for what, path in (others | self.settings.files).items():
            if path.resolve() == self.output.resolve():
                raise ConfigError(f"--output would overwrite {what}; name another file")

    @contextmanager
    def _open_table(self) -> Iterator[Table]:
        with open_table(self.source, self.reading) as table:
            for note in table.notes:
                self.watcher.notice(note)
            yield table

    def _open_journal(self) -> AbstractContextManager[Journal]:
        return open_journal(self.journal, self.settings.classes, self.settings.key_file)

    def _survey(self, table: Table, journal: Journal) -> Survey:
        surveyed = survey(table, journal.key.hash, self.settings.classes, self.truth_column)
        changes = journal.match(surveyed.fingerprints)
        if changes and (changes.added or changes.removed or changes.is_reordered):
            order = ", and the order differs" if changes.is_reordered else ""
            self.watcher.notice(
                f"The input has changed since the last run: {changes.added:,} rows are new or "
                f"edited, {changes.removed:,} are gone{order}. "
                "Only unchanged items keep their answers."
            )
        return surveyed

    def _describe(self, provider: Provider, journal: Journal) -> Bools:
        covers, has_changed = journal.describe(
            provider.name,
            aligner_for(provider, self.settings.classes).covers,
            provider.family,
            provider.price,
            repr([getattr(provider, name) for name in sorted(_MEANING)]).encode(),
        )
        if has_changed:
            self.watcher.notice(
                f"The journal has answers that {provider.name!r} gave under other settings, and "
                "they are used. To ask it afresh, give it a new name."
            )
        return covers

    def _ask(self, asker: Asker, table: Table, surveyed: Survey, journal: Journal) -> None:
        states = journal.states(self._names)
        is_open = open_calls(self.settings, states, surveyed.has_item, self.sensitivity)
        self.watcher.begin(int(is_open.any(axis=1).sum()))
        asyncio.run(
            asker.ask(
                table, surveyed, journal, states, is_open, self.sensitivity, self.watcher.progress
            )
        )

    def _write(
        self, table: Table, surveyed: Survey, journal: Journal, covers: Bools, tally: Tally | None
    ) -> Outcome:
        decider = Decider(self.settings, journal, covers, surveyed)
        why_unasked = OVER_BUDGET if tally and tally.is_over_budget else "the others weren't asked"

        def rows() -> Iterator[list[Any]]:
            table.check_unchanged()
            for row, added in zip(
                table.rows(with_items=False), decider.rows(why_unasked), strict=False
            ):
                yield [*row.cells, *added]
            table.check_unchanged()

        columns = Decider.columns(self.settings)
        renamed = write_table(self.output, self.writing, table, columns, rows())
        weights = dict(zip(self._names, decider.model.weights.tolist(), strict=True))
        unsent = surveyed.count_reasons()
        return Outcome(decider.labels, unsent, weights, decider.model.fallback, renamed, tally)


def _unkeyed(message: bytes) -> bytes:
    return hashlib.sha256(message).digest()
