"""What every job does, whether it asks providers or is given their answers.

A job scans its input, brings its journal up to date, gets the answers, fits them and writes.
"""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from aggregator._errors import ConfigError, StateError
from aggregator.config.learning import LearningSettings
from aggregator.config.task import Task
from aggregator.ensemble.answers import Bools, Ints
from aggregator.fit.audit import check_level
from aggregator.fit.fit import Fit
from aggregator.job.column_labels import store_column_labels
from aggregator.job.columns import OutputColumns
from aggregator.job.description import FigureOptions, JobDescription
from aggregator.job.features import FeatureSource
from aggregator.job.fetch import Watcher
from aggregator.job.frontier import store_frontier
from aggregator.job.journal import Journal, journal_beside, journals_in
from aggregator.job.output import JobSummary, write_output
from aggregator.job.record import changes_in_job
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan
from aggregator.job.state import states_to_save
from aggregator.job.stored import store_fits
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.storage.state import dump_states, state_lock
from aggregator.tables import ReadOptions, Table, WriteOptions, output_format
from aggregator.tables.label_columns import LabelColumn, label_columns

_Learning = TypeVar("_Learning", bound=LearningSettings)


@dataclass(frozen=True, kw_only=True)
class FileJob(ABC):
    overrides: dict[str, Any]
    """The settings that flags gave."""
    source: str
    reading: ReadOptions
    output: Path
    writing: WriteOptions
    journal: Path
    watcher: Watcher
    truth_columns: Sequence[str] = ()
    labels_columns: Sequence[str] = ()
    missing: Sequence[str] = ()
    """The values that mean that a cell has no label."""
    chosen_at_random: bool = False
    learn_from: Sequence[Path] = ()
    save_state: Path | None = None
    overwrite: bool = False
    figures: FigureOptions = field(default_factory=FigureOptions)

    def _check_files(self) -> None:
        output_format(self.output, self.writing)
        check_level(self.figures.level)
        if self.chosen_at_random and not (self.labels_columns or self.truth_columns):
            raise ConfigError(
                "--chosen-at-random describes --labels-column or --truth-column; name one too"
            )
        self._refuse_a_renamed_output()
        self._output_target.check()
        if (state := self._state_target) is not None:
            if not (self.overwrite or state.is_replaceable()):
                raise ConfigError(
                    f"--save-state would erase {state.path}, which holds something that this job "
                    "didn't save. Name another file, or add --overwrite to replace it and keep "
                    "a copy"
                )
            state.check()

    def _refuse_a_renamed_output(self) -> None:
        """Even with --overwrite, a new journal would pay again, and lose the reviews."""
        has_output = os.path.isfile(self.output) and self.output.stat().st_size  # noqa: PTH113
        if not has_output or os.path.lexists(self.journal):
            return
        for journal in journals_in([self.output.parent]):
            last = JobDescription.read(journal)
            if last is None or last.output is None or last.output.exists():
                continue
            if replace(self._output_target, journals=[journal]).is_replaceable():
                raise ConfigError(
                    f"{self.output} was written as {last.output}, and its answers and reviews are "
                    f"in {journal}. Add --journal {journal}, or name another --output"
                )

    @property
    def _other_files(self) -> dict[str, Path]:
        """What the job needs besides the files that its flags name, each by what it is."""
        return {}

    @cached_property
    def _needed(self) -> dict[str, Path]:
        return {
            "the input": Path(self.source),
            "the journal": self.journal,
            "the journal's key": Path(f"{self.journal}.key"),
            **{f"{path}, a file to learn from": path for path in self.learn_from},
        }

    @cached_property
    def _output_target(self) -> Target:
        last = JobDescription.read(self.journal)
        is_ours = journal_beside(self.output).resolve() == self.journal.resolve() or (
            last and last.output and last.output.resolve() == self.output.resolve()
        )
        state = {"the state": self.save_state} if self.save_state else {}
        return Target(
            path=self.output,
            kind="output",
            overwrite=self.overwrite,
            needed=self._needed | self._other_files | state,
            journals=[self.journal],
            copy_name="edited" if is_ours and os.path.lexists(self.journal) else None,
            advice=". If it is a job's output that was moved, move its journal and key too",
            on_copy=self._say_edits_are_kept,
        )

    @cached_property
    def _state_target(self) -> Target | None:
        if self.save_state is None:
            return None
        others = {what: path for what, path in self._other_files.items() if what != "state"}
        return Target(
            path=self.save_state,
            kind="state",
            needed=self._needed | others,
            # A job that learns from another holds what that one saved.
            journals=[self.journal, *self.learn_from],
            copy_name="old",
            on_copy=lambda copy: self.watcher.notice(f"The earlier state is kept as {copy}."),
        )

    def review_command(self, *more: str) -> str:
        words = ["aggregator", "review", str(self.output)]
        if self.journal != journal_beside(self.output):
            words += ["--journal", str(self.journal)]
        return shlex.join([*words, *more])

    def _say_edits_are_kept(self, copy: Path) -> None:
        self.watcher.notice(
            f"{self.output} is not as this job wrote it, so that file is kept as {copy}. To use "
            "any labels that were corrected in it, run: "
            f"{self.review_command('--import', str(copy))}"
        )

    def _earlier_paths(self) -> list[Path]:
        """The files to learn from, without this job's own journal."""
        return [path for path in self.learn_from if path.resolve() != self.journal.resolve()]

    @abstractmethod
    def _can_start_from(self, journal: Path) -> bool:
        """Say whether the job can use the journal of the job that wrote its input."""

    @cached_property
    def _journal_to_read(self) -> Path:
        """If it isn't the job's own, the job starts from a copy of it."""
        theirs = journal_beside(Path(self.source))
        if self.journal.exists() or not self._can_start_from(theirs):
            return self.journal
        self.watcher.notice(
            f"The input is a job's output, so the answers and reviews in {theirs} are reused."
        )
        return theirs

    def _label_columns(self, task: Task) -> tuple[list[LabelColumn], list[LabelColumn]]:
        """Return the columns of true labels that only measure, and those that teach."""
        return (
            label_columns(task, self.truth_columns, "--truth-column", self.missing),
            label_columns(task, self.labels_columns, "--labels-column", self.missing),
        )

    def _adopt_rows(self, journal: Journal, scanned: Scan, advice: str = "") -> None:
        """Make the journal's rows those of the input. `advice` follows any news of lost reviews."""
        if changes := journal.match(scanned):
            if not self.overwrite:
                changes.refuse_to_lose_reviews(self.journal)
            self.watcher.notice(*changes.notes(advice))
        journal.adopt(scanned.fingerprints)

    @cached_property
    def _from_review(self) -> dict[str, Any]:
        """The settings that `aggregator review` was given, but for those that a flag replaces."""
        last = JobDescription.read(self.journal)
        given = last.from_review if last else {}
        kept = {name: value for name, value in given.items() if self.overrides.get(name) is None}
        for name, value in kept.items():
            self.watcher.notice(
                f"The job keeps the --{name.replace('_', '-')} of {value:g} that its review was "
                "given. To change that, give the flag another value."
            )
        return kept

    def _keeping_method(self, asked: _Learning) -> _Learning:
        """Go on with the method of the job's last run, unless these settings name one."""
        last = JobDescription.read(self.journal)
        stored = {each.name: each.learning for each in last.task.questions} if last else {}
        used = asked.keeping_method(stored)
        if used.method != asked.method:
            self.watcher.notice(
                f"The job keeps its method, {used.method}. For the default, add --method "
                f"{asked.method}."
            )
        return used

    @property
    def _places(self) -> dict[str, Path | None]:
        """The paths that the journal keeps."""
        source = None if self.source == "-" else Path(self.source)
        return {"source": source, "output": self.output, "config": None}

    def _store_job(
        self,
        journal: Journal,
        task: Task,
        scanned: Scan,
        in_output: Mapping[str, Ints],
        **details: Any,
    ) -> JobDescription:
        """Tell the journal of this job, and of the true labels in its input.

        An earlier run's output keeps the settings that decided it, until `_finish` replaces it.
        """
        job = JobDescription(
            reading=self.reading,
            writing=self.writing,
            overrides=self.overrides,
            from_review=self._from_review,
            learn_from=self._earlier_paths(),
            task=task,
            figures=self.figures,
            **self._places | details,
        )
        if (last := JobDescription.read(self.journal)) and self.output.exists():
            job.with_settings_of(last).write(journal.store)
        else:
            job.write(journal.store)
            self._feature_source.write(journal.store)
        truths, labels = (
            {each.question: scanned.labels[each.column, each.question] for each in columns}
            for columns in self._label_columns(task)
        )
        store_column_labels(
            journal,
            truths,
            labels,
            in_output,
            self.watcher.notice,
            is_random=self.chosen_at_random,
            has_item=scanned.has_item,
        )
        return job

    @property
    @abstractmethod
    def _feature_source(self) -> FeatureSource:
        """Where the job's features come from, if it has any."""

    def _finish(
        self,
        journal: Journal,
        job: JobDescription,
        rows: Mapping[str, Rows],
        fits: Mapping[str, Fit],
        scanned: Scan,
        table: Table,
        why_unasked: str,
        *,
        has_local: bool = False,
        is_written: Bools | None = None,
    ) -> JobSummary:
        """Write the output and any state, and sum the job up."""
        store, task = journal.store, job.task
        if not store.path.exists():  # A job may wait for hours.
            raise StateError(f"{store.path} was moved or deleted while the job ran")
        self._say_what_features_did(task, fits)
        columns = OutputColumns(
            task,
            rows,
            fits,
            scanned,
            has_local=has_local,
            has_details=self.figures.details,
            is_written=is_written,
        )
        renamed = self._write(store, table, columns, why_unasked)
        job.model_copy(update={"writing": self._as_written(table)}).write(store)
        self._feature_source.write(store)
        store_fits(store, rows, fits)
        store_frontier(store, task, fits)
        if (target := self._state_target) is not None:
            with state_lock(target.path):
                states = states_to_save(task, rows, fits, target)
                with target.writing(store) as file:
                    dump_states(states, file)
        summary = JobSummary(task, fits, scanned, columns, renamed)
        summary.version_changes = changes_in_job(store, job.providers)
        return summary

    def _write(
        self, store: AnswerStore, table: Table, columns: OutputColumns, why_unasked: str
    ) -> dict[str, str]:
        """Return the new names of the input's columns that made way."""
        return write_output(self._output_target, store, self.writing, table, columns, why_unasked)

    def _as_written(self, table: Table) -> WriteOptions:
        """A review may read the output, and can't find a delimiter that had to be named."""
        if self.reading.delimiter is None or self.writing.output_delimiter is not None:
            return self.writing
        if output_format(self.output, self.writing) != table.style.output_format:
            return self.writing
        return replace(self.writing, output_delimiter=self.reading.delimiter)

    def _say_what_features_did(self, task: Task, fits: Mapping[str, Fit]) -> None:
        found = {name: fit.model.neighbours for name, fit in fits.items()}
        notes = [task.by_name[name].about(each.note) for name, each in found.items() if each]
        if notes and self.save_state:
            notes.append("The state holds no features, so it decides by the answers alone.")
        self.watcher.notice(*notes)
