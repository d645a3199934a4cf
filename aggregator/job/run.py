"""One run of a job, from the input to the output."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from aggregator._errors import ConfigError
from aggregator.client.asking import providers_by_question
from aggregator.config.prompt import for_reviewers
from aggregator.config.versions import host_digest
from aggregator.ensemble.answers import Bools
from aggregator.fit.fit import Fit
from aggregator.job.batches.cancel import stop_batches
from aggregator.job.batches.settings import refuse_to_send_again
from aggregator.job.description import for_candidates
from aggregator.job.earlier import EarlierAnswers
from aggregator.job.encoding import RowEncoder
from aggregator.job.features import on_disk
from aggregator.job.fed_back import has_other_item_columns, labels_in_output
from aggregator.job.fetch import JobFetcher
from aggregator.job.history import Gaps
from aggregator.job.journal import Journal, journals_in
from aggregator.job.local.items import DistinctItems
from aggregator.job.local.journal import LocalJournal
from aggregator.job.local.rounds import LocalRounds
from aggregator.job.local.trainer import Trainer
from aggregator.job.output import JobSummary, comparisons_caution
from aggregator.job.pilot import Pilot
from aggregator.job.plan import PlannedJob
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan, scan
from aggregator.job.sensitivity import raise_sensitivity
from aggregator.job.versions import new_classes
from aggregator.job.writer import Progress
from aggregator.live.local_first import local_parts
from aggregator.local.file import ModelFile
from aggregator.local.policy import LocalPolicy
from aggregator.storage.comparisons import read_trials
from aggregator.storage.outcomes import CallStatus
from aggregator.tables import Table


@dataclass(frozen=True, kw_only=True)
class Job(PlannedJob):
    def run(self, *, makes_calls: bool) -> JobSummary:
        raise_sensitivity(self.journal, self.sensitivity or 0)
        self._check_flags(makes_calls=makes_calls)
        if self.cancels_batches:
            transport, notice = self.lender.transport if self.lender else None, self.watcher.notice
            self._make_calls(stop_batches(self._batches, self.settings, transport, notice))
        self._check()
        self._check_batches(makes_calls=makes_calls)
        asks = makes_calls and not self.cancels_batches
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
            scanned = self._adopt(table, journal, asks=asks)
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
                    local = self._local_rounds(journal, encoder, parts[1], read_rows, asks)
            pilot = self._pilot(journal, scanned)
            try:
                gaps = self._ask(fetcher, table, scanned, journal, local, pilot)
            finally:
                if pilot is not None:
                    self.watcher.notice(*pilot.note_progress(self._history(journal, scanned)))
            rows = read_rows(features=features, groups=groups, level=self.figures.level)
            for each in rows.values():
                each.pack()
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

    def _check_flags(self, *, makes_calls: bool) -> None:
        flags = {"--ask-again": self.ask_again, "--no-calls": not makes_calls}
        flags["--cancel-batches"] = self.cancels_batches
        if len(given := [flag for flag, is_given in flags.items() if is_given]) > 1:
            raise ConfigError(f"give only one of {' and '.join(given)}")
        if (self.cancels_batches or not makes_calls) and not self._journal_to_read.exists():
            raise ConfigError(f"there is no journal at {self.journal}; name it with --journal")

    def _check_batches(self, *, makes_calls: bool) -> None:
        if not makes_calls:
            self._say_what_is_batched()
        elif self.cancels_batches and not self._batches:
            self.watcher.notice("The job has no batches to cancel.")
        elif self._batches and not (self.uses_batches or self.cancels_batches):
            raise ConfigError(
                f"{sum(note.size for note in self._batches):,} of the job's calls are in batches, "
                "and would be paid for twice. To collect them, add --batch. To cancel what is "
                "not done, run the command once with --cancel-batches"
            )
        elif not self._batches:
            for other in [*journals_in([self.output.parent]), *self._earlier_paths()]:
                refuse_to_send_again(other, Path(self.source), self.settings)

    def _fetcher(self) -> JobFetcher:
        return JobFetcher(
            self._for_calls,
            self.watcher,
            max_wait=self.max_wait,
            is_strict=self.is_strict,
            lender=self.lender,
            uses_batches=self.uses_batches,
        )

    def _make_calls(self, calls: Coroutine[Any, Any, None]) -> None:
        asyncio.run(calls)

    def _rows_to_write(self, pilot: Pilot | None, fits: Mapping[str, Fit]) -> Bools | None:
        return pilot.rows_to_write(fits) if pilot else None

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
        if fetcher is not None and self.cancels_batches:
            self._make_calls(fetcher.cancel_batches(scanned, history, self.overwrite))
        elif fetcher is not None:
            self._make_calls(fetcher.ask(table, scanned, history, local))
            if (history.statuses == CallStatus.FAILED).any():  # Two failures may add up to an end.
                history = self._history(journal, scanned, pilot)
        if local is not None and (fetcher is None or self.cancels_batches):
            asyncio.run(local.run(None))
        return history.gaps(LocalJournal(journal).is_local)

    def _why_unasked(self, progress: Progress | None) -> str:
        if self.cancels_batches:
            return "the batches were cancelled"
        if progress is not None and progress.budget_refusal is not None:
            return progress.budget_refusal
        if progress is not None and self.settings.max_providers is not None:
            return "max_providers lets no other provider see the item"
        return "the others weren't asked"
