"""One run of a job, from the input to the output."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aggregator._errors import ConfigError
from aggregator.client.asking import providers_by_question
from aggregator.config.prompt import for_reviewers
from aggregator.config.settings import Settings, load_settings
from aggregator.config.versions import host_digest
from aggregator.ensemble.answers import Bools
from aggregator.fit.dataset import Groups
from aggregator.fit.fit import Fit
from aggregator.fit.groups import groups_of
from aggregator.job.chain.finding import Chain
from aggregator.job.chain.reuse import reuse_calls
from aggregator.job.columns import added_columns
from aggregator.job.cost import CostEstimate, estimate
from aggregator.job.description import JobDescription, for_candidates
from aggregator.job.earlier import EarlierAnswers, read_earlier
from aggregator.job.encoding import RowEncoder
from aggregator.job.features import FeatureSource, on_disk
from aggregator.job.fed_back import (
    copy_journal,
    has_other_item_columns,
    is_for_task,
    labels_in_output,
)
from aggregator.job.fetch import JobFetcher
from aggregator.job.files import FileJob
from aggregator.job.history import CallHistory, Gaps
from aggregator.job.journal import Journal, is_of_combine, journal_beside, open_journal
from aggregator.job.local.items import DistinctItems
from aggregator.job.local.journal import LocalJournal
from aggregator.job.local.rounds import LocalRounds
from aggregator.job.local.trainer import Trainer
from aggregator.job.output import JobSummary, comparisons_caution
from aggregator.job.pilot import Pilot
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan, scan
from aggregator.job.sensitivity import raise_sensitivity, remembered_sensitivity
from aggregator.job.versions import (
    adopt_versions,
    are_mostly_replaced,
    new_classes,
    outdated_answers,
)
from aggregator.job.writer import Progress
from aggregator.live.engine import Engine
from aggregator.live.local_first import local_parts
from aggregator.local.file import ModelFile
from aggregator.local.policy import LocalPolicy
from aggregator.storage.comparisons import read_trials
from aggregator.storage.draws import is_in_pilot
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table, open_table
from aggregator.tables.delimited import unescaped
from aggregator.tables.values import as_text


@dataclass(frozen=True, kw_only=True)
class Job(FileJob):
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
    lender: Engine | None = None
    """In a user's program, the aggregator whose limits the job shares."""

    @cached_property
    def settings(self) -> Settings:
        asked = load_settings(self.config).changed(**self.overrides | self._from_review)
        return self._keeping_method(asked)

    def estimate(self) -> CostEstimate:
        """Needs no provider's key, and writes no file."""
        self._check()
        self._read_earlier()  # A file that a run would refuse is refused now.
        with self._open_table() as table:
            self._groups(table)
            return self._estimate(table)

    def run(self, *, makes_calls: bool) -> JobSummary:
        raise_sensitivity(self.journal, self.sensitivity or 0)
        self._check()
        if not makes_calls and not self._journal_to_read.exists():
            raise ConfigError(f"there is no journal at {self.journal}; name it with --journal")
        if self.ask_again and not makes_calls:
            raise ConfigError("give only one of --ask-again and --no-calls")
        settings, task, lender = self.settings, self.settings.task, self.lender
        earlier = self._read_earlier()
        encodes = settings.local_model is not None or self.uses_features
        parts = local_parts(settings, self._local_model_file) if encodes else None
        fetcher = self._fetcher() if makes_calls else None
        with (
            closing(fetcher) if fetcher else nullcontext(),
            self._open_table() as table,
            self._open_journal() as journal,
        ):
            if self._outdated(journal):
                self._refuse_to_pay_again(journal, table)
            groups = self._groups(table)
            scanned = self._adopt(table, journal, asks=makes_calls)
            has_same_items = not has_other_item_columns(Path(self.source), self.reading)
            job = self._store_job(
                journal,
                for_reviewers(task, settings.providers),
                scanned,
                labels_in_output(table, task, self.watcher.notice) if has_same_items else {},
                providers=[provider.name for provider in settings.providers],
                required=self._required,
                key_file=settings.key_file,
                sensitivity=self._sensitivity,
                keeps_answers=self._keeps_earlier_answers and bool(self.learn_from),
                pilot=self.pilot,
                for_candidates=for_candidates(settings),
                has_own_redactor=bool(lender and lender.fetcher.privacy_filter.has_own_redactor),
                hosts={provider.name: host_digest(provider) for provider in settings.providers},
                ledger=settings.ledger,
            )
            if journal.store.has_changed_classes:
                self.watcher.notice(*new_classes(journal, ask_again=self.ask_again))
            read_rows = self._row_reader(journal, scanned, earlier)
            features = local = None
            if parts is not None:
                encoder = RowEncoder(table, scanned, journal.key.hash, parts[0])
                if self.uses_features:  # An encoder that fails must do so before any call.
                    features = on_disk(encoder.every_row(), self.output.parent)
                if not self.pilot:
                    local = self._local_rounds(journal, encoder, parts[1], read_rows, makes_calls)
            pilot = self._pilot(journal, scanned)
            try:
                gaps = self._ask(fetcher, table, scanned, journal, local, pilot)
            finally:
                if pilot is not None:
                    self.watcher.notice(*pilot.note_progress(self._history(journal, scanned)))
            rows = read_rows(features=features, groups=groups, level=self.figures.level)
            fits = {name: each.fit() for name, each in rows.items()}
            progress = fetcher.progress if fetcher else None
            summary = self._finish(
                journal,
                job,
                rows,
                fits,
                scanned,
                table,
                self._why_unasked(progress),
                has_local=bool(local),
                is_written=self._rows_to_write(pilot, fits),
            )
            if pilot is not None and self.pilot:
                history = self._history(journal, scanned)
                summary.forecast = pilot.forecast(settings, history, table, fetcher)
            summary.cautions = comparisons_caution(len(read_trials(journal.store)))
            summary.gaps, summary.progress = gaps, progress
            summary.local_problem = local.trainer.problem if local else None
            return summary

    def _fetcher(self) -> JobFetcher:
        return JobFetcher(
            self._for_calls,
            self.watcher,
            max_wait=self.max_wait,
            is_strict=self.is_strict,
            lender=self.lender,
        )

    def _make_calls(self, calls: Coroutine[Any, Any, None]) -> None:
        asyncio.run(calls)

    @property
    def _places(self) -> dict[str, Path | None]:
        return super()._places | {"config": self.config}

    def _rows_to_write(self, pilot: Pilot | None, fits: Mapping[str, Fit]) -> Bools | None:
        return pilot.rows_to_write(fits) if pilot else None

    @cached_property
    def _for_calls(self) -> Settings:
        """A pilot asks everyone, since it is too small to learn whom to leave out."""
        return self.settings.changed(frugal=False) if self.pilot else self.settings

    def _pilot(self, journal: Journal, scanned: Scan) -> Pilot | None:
        """Return the pilot that this run makes, or the one that it carries on."""
        if not self.pilot:
            return Pilot.stored(journal, scanned)
        return Pilot.draw(scanned, self._history(journal, scanned), self.pilot)

    def retrain_local_model(self) -> None:
        """Do what the next run would do to the local model's answers, and write no output."""
        encoding, file = local_parts(self.settings, self._local_model_file)
        with self._open_table() as table, self._open_journal() as journal:
            scanned = scan(table, journal.key.hash, self._earlier.hashes)
            changes = journal.match(scanned)
            if changes is None or changes.added or changes.removed:
                return
            encoder = RowEncoder(table, scanned, journal.key.hash, encoding)
            read_rows = self._row_reader(journal, scanned, self._read_earlier())
            if local := self._local_rounds(journal, encoder, file, read_rows, makes_calls=False):
                asyncio.run(local.run(None))

    def _local_rounds(
        self,
        journal: Journal,
        encoder: RowEncoder,
        file: ModelFile | None,
        read_rows: Callable[[], dict[str, Rows]],
        makes_calls: bool,
    ) -> LocalRounds | None:
        if (own := self.settings.local_model) is None:
            return None
        rules = LocalPolicy(self.settings.task, own.change_rate, own.check_share)
        trainer = Trainer(
            self.settings,
            rules,
            LocalJournal(journal),
            DistinctItems(journal, encoder.scanned),
            encoder,
            file,
            read_rows,
            self.uses_features,
        )
        return LocalRounds(trainer, makes_calls=makes_calls)

    def _row_reader(
        self, journal: Journal, scanned: Scan, earlier: dict[str, EarlierAnswers]
    ) -> Callable[..., dict[str, Rows]]:
        """Return a function that reads the rows as they then are, by question."""
        task = self.settings.task
        return partial(
            Rows.by_question,
            journal.store,
            task,
            providers_by_question(self.settings.providers, task),
            journal.ids,
            scanned.fingerprints,
            {name: each.match(scanned) for name, each in earlier.items()},
            has_item=scanned.has_item,
            required=self._required,
        )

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
        scanned = scan(table, journal.key.hash, self._earlier.hashes, truths + labels)
        self._adopt_rows(journal, scanned)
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

    def _ask(
        self,
        fetcher: JobFetcher | None,
        table: Table,
        scanned: Scan,
        journal: Journal,
        local: LocalRounds | None,
        pilot: Pilot | None,
    ) -> Gaps:
        history = self._history(journal, scanned, pilot)
        if fetcher is not None:
            self._make_calls(fetcher.ask(table, scanned, history, local))
            if (history.statuses == CallStatus.FAILED).any():  # Two failures may add up to an end.
                history = self._history(journal, scanned, pilot)
        elif local is not None:
            asyncio.run(local.run(None))
        return history.gaps(LocalJournal(journal).is_local)

    def _why_unasked(self, progress: Progress | None) -> str:
        if progress is not None and progress.budget_refusal is not None:
            return progress.budget_refusal
        if progress is not None and self.settings.max_providers is not None:
            return "max_providers lets no other provider see the item"
        return "the others weren't asked"
