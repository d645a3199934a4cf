"""All that comes before a job's calls: check it, bring its journal up to date, and price it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from aggregator._errors import ConfigError
from aggregator.client.asking import providers_by_question
from aggregator.config.settings import Settings, load_settings
from aggregator.fit.dataset import Groups
from aggregator.fit.groups import groups_of
from aggregator.job.batches.settings import check_providers, check_readable
from aggregator.job.chain.finding import Chain
from aggregator.job.chain.reuse import reuse_calls
from aggregator.job.columns import added_columns
from aggregator.job.cost import CostEstimate, estimate
from aggregator.job.description import JobDescription
from aggregator.job.earlier import EarlierAnswers, read_earlier
from aggregator.job.features import FeatureSource
from aggregator.job.fed_back import (
    copy_journal,
    has_other_item_columns,
    is_for_task,
)
from aggregator.job.files import FileJob
from aggregator.job.history import CallHistory
from aggregator.job.journal import Journal, is_of_combine, journal_beside, open_journal
from aggregator.job.local.journal import LocalJournal
from aggregator.job.pilot import Pilot
from aggregator.job.scan import Scan, scan
from aggregator.job.sensitivity import remembered_sensitivity
from aggregator.job.versions import (
    adopt_versions,
    are_mostly_replaced,
    outdated_answers,
)
from aggregator.live.engine import Engine
from aggregator.storage.batches import BatchNote, StoredBatches, read_notes
from aggregator.storage.draws import is_in_pilot
from aggregator.tables import Table, open_table
from aggregator.tables.delimited import unescaped
from aggregator.tables.label_columns import refuse_retyped_labels
from aggregator.tables.values import as_text


@dataclass(frozen=True, kw_only=True)
class PlannedJob(FileJob):
    config: Path
    ask_again: bool = False
    keep_answers: bool = False
    sensitivity: int | None = None
    """None for whatever the job had before."""
    max_wait: float | None = None
    is_strict: bool = False
    uses_features: bool = False
    pilot: int | None = None
    """Ask only about this many random items."""
    uses_batches: bool = False
    cancels_batches: bool = False
    lender: Engine | None = None
    """In a user's program, the aggregator whose limits the job shares."""

    @cached_property
    def settings(self) -> Settings:
        asked = load_settings(self.config).changed(**self.overrides | self._from_review)
        return self._keeping_method(asked)

    def estimate(self) -> CostEstimate:
        """Needs no provider's key, and writes no file."""
        self._check()
        self._say_what_is_batched()
        self._read_earlier()  # A file that a run would refuse is refused now.
        with self._open_table() as table:
            self._groups(table)
            return self._estimate(table)

    @property
    def _places(self) -> dict[str, Path | None]:
        return super()._places | {"config": self.config}

    @cached_property
    def _for_calls(self) -> Settings:
        """A pilot asks everyone, since it is too small to learn whom to leave out."""
        return self.settings.changed(frugal=False) if self.pilot else self.settings

    def _pilot(self, journal: Journal, scanned: Scan) -> Pilot | None:
        """Return the pilot that this run makes, or the one that it carries on."""
        if not self.pilot:
            return Pilot.stored(journal, scanned)
        return Pilot.draw(scanned, self._history(journal, scanned), self.pilot)

    def _groups(self, table: Table) -> Groups | None:
        if (name := self.figures.by) is None:
            return None
        position = table.position_of(name)
        if [position] == [table.position_of(each) for each in self.reading.columns]:
            raise ConfigError(f"--by {name!r} names the items themselves; name another column")
        cells = (row.cells[position] for row in table.rows(with_items=False))
        return groups_of((unescaped(as_text(cell)) for cell in cells), f"--by {name!r}")

    @property
    def _feature_source(self) -> FeatureSource:
        return FeatureSource(is_used=self.uses_features)

    @property
    def _required(self) -> list[str]:
        return [provider.name for provider in self.settings.providers if provider.required]

    @cached_property
    def _local_model_file(self) -> Path | None:
        """A job leaves `state` alone, and so also the local model that lies beside it."""
        if self.settings.local_model is None:
            return None
        return self.settings.changed(state=self.save_state).local_model_file

    @property
    def _other_files(self) -> dict[str, Path]:
        model = {"the local model": self._local_model_file} if self._local_model_file else {}
        return self.settings.files | model | {"the configuration": self.config}

    def _check(self) -> None:
        if not self.settings.providers:
            raise ConfigError("the configuration has no providers; add some")
        if self.ask_again and self.keep_answers:
            raise ConfigError("give only one of --ask-again and --keep-answers")
        self._check_files()
        model_file = self._local_model_file
        has_model = model_file is not None and model_file.exists() and not self.pilot
        if not (has_model or self.settings.has_provider_for(self._sensitivity)):
            raise ConfigError(
                f"no provider's `trust` is as high as --sensitivity {self._sensitivity}"
            )
        added_columns(self.settings.task)
        if self.uses_batches:
            check_providers(self.settings, self._batches)
        check_readable(self._batches, self.settings, keep_answers=self.keep_answers)

    @cached_property
    def _batches(self) -> list[BatchNote]:
        """Those that earlier runs have left uncollected."""
        return [note for note in read_notes(self._journal_to_read) if not note.is_collected]

    def _say_what_is_batched(self) -> None:
        if n_calls := sum(note.size for note in self._batches):
            self.watcher.notice(
                f"This leaves out {n_calls:,} calls that are in batches. To collect those, run "
                "`aggregator classify` with --batch."
            )

    @cached_property
    def _sensitivity(self) -> int:
        if self.sensitivity is not None:
            return self.sensitivity
        source, earlier = Path(self.source), self._earlier.files
        if found := remembered_sensitivity(self.journal, source, earlier, self.settings):
            self.watcher.notice(
                f"The rows keep the --sensitivity of {found} that an earlier run gave them. "
                "To change that, give the flag another value."
            )
        return found

    def _can_start_from(self, journal: Path) -> bool:
        return self._is_fed_back and is_for_task(journal, self.settings.task)

    @property
    def _is_fed_back(self) -> bool:
        """The input is the output of a `classify` that read the same items."""
        source = Path(self.source)
        theirs = journal_beside(source)
        is_of_classify = theirs.is_file() and not is_of_combine(theirs)
        return is_of_classify and not has_other_item_columns(source, self.reading)

    @contextmanager
    def _open_journal(self) -> Iterator[Journal]:
        if self._journal_to_read != self.journal:
            with open_journal(self._journal_to_read, self.settings, is_trial=True):
                pass  # A journal that has lost its key must not be copied.
            copy_journal(self._journal_to_read, self.journal)
        self._earlier.share_key(self.journal)
        with open_journal(self.journal, self.settings, is_trial=False) as journal:
            yield journal

    @cached_property
    def _keeps_earlier_answers(self) -> bool:
        last = JobDescription.read(self.journal)
        return self.keep_answers or bool(last and last.keeps_answers and not self.ask_again)

    @cached_property
    def _earlier(self) -> Chain:
        paths, settings, keep = self._earlier_paths(), self.settings, self._keeps_earlier_answers
        notice = self.watcher.notice
        return Chain(paths, self._journal_to_read, settings.task, notice, settings, keep=keep)

    def _read_earlier(self) -> dict[str, EarlierAnswers]:
        providers, task = self.settings.providers, self.settings.task
        names = providers_by_question(providers, task)
        return read_earlier(self._earlier.files, task, names, self.watcher.notice)

    @contextmanager
    def _open_table(self) -> Iterator[Table]:
        with open_table(self.source, self.reading) as table:
            self.watcher.notice(*table.notes)
            yield table

    def _estimate(self, table: Table) -> CostEstimate:
        """Go through a run's first steps on a copy of the journal."""
        path = self.journal if self.journal.exists() else self._journal_to_read
        with open_journal(path, self.settings, is_trial=True) as journal:
            outdated = self._outdated(journal)
            scanned = self._adopt(table, journal, asks=True)
            kept, pilot = LocalJournal(journal), self._pilot(journal, scanned)
            history = self._history(journal, scanned, pilot)
            is_open = history.open_calls(kept.is_local & ~kept.is_unsure)
            stored, names = StoredBatches(journal.store), list(history.stored_names)
            for note in self._batches:
                batched = np.array(list(stored.calls(note).values()), scanned.fingerprints.dtype)
                is_open[np.isin(scanned.fingerprints, batched), names.index(note.provider)] = False
            return estimate(history, is_open, table, outdated)

    def _outdated(self, journal: Journal) -> dict[str, list[str]]:
        return {} if self.keep_answers else outdated_answers(journal, self.settings)

    def _refuse_to_pay_again(self, journal: Journal, table: Table) -> None:
        outdated, store = self._outdated(journal), journal.store
        is_whole = self.output.exists() and not is_in_pilot(store)
        if self.pilot and is_whole and self.pilot < len(store.items.current().ids):
            raise ConfigError(
                f"the settings of {next(iter(outdated))!r} have changed, so a pilot would put its "
                f"answers aside and cut {self.output} down. To try the change on the reviewed "
                "rows, run `aggregator compare`. For a new pilot, name another --output"
            )
        if self.ask_again or are_mostly_replaced(journal, self.settings, outdated):
            return
        found = self._estimate(table)
        message = (
            f"{found.why_outdated} Nothing was sent. To replace those answers, add --ask-again, "
            f"which takes up to {found}. To use them as they are, add --keep-answers"
        )
        if self._is_fed_back:
            message += (
                ". Either way, any labels that people gave in the input are kept. So if this is "
                "another question, classify the original file into another --output"
            )
        raise ConfigError(message)

    def _adopt(self, table: Table, journal: Journal, *, asks: bool) -> Scan:
        """Tell the journal of the rows and the providers."""
        settings = self.settings
        truths, labels = self._label_columns(settings.task)
        refuse_retyped_labels(table, settings.task, truths + labels)
        scanned = scan(table, journal.key.hash, self._earlier.hashes, truths + labels)
        self._adopt_rows(journal, scanned)
        journal.note_input(table)
        is_stale = self._outdated(journal) or journal.store.has_changed_classes
        if is_stale or (asks and not settings.local_model):
            LocalJournal(journal).forget()
        adopt_versions(journal, settings, keep=self.keep_answers, ask_again=self.ask_again)
        history = partial(self._history, journal, scanned)
        reuse_calls(self._earlier.files, scanned, history, self.watcher.notice)
        self._earlier.hand_on(journal, scanned)
        return scanned

    def _history(self, journal: Journal, scanned: Scan, pilot: Pilot | None = None) -> CallHistory:
        return CallHistory(
            journal,
            self._for_calls,
            pilot.is_wanted if pilot else scanned.has_item,
            self._sensitivity,
            ask_again=self.ask_again,
            # Random order is slower, and matters only where the run may end early.
            numbers=pilot.numbers if pilot and (self.pilot or self.settings.has_budget) else None,
        )
