"""One run of `aggregator combine`, from the input to the output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, InputError
from aggregator.config.learning import LearningSettings
from aggregator.config.task import Task
from aggregator.ensemble.crowd import POOLED, Crowd, fit_crowd, is_too_large, needs_pooling
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.sparse import SparseAnswers, as_sparse
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Panel
from aggregator.fit.fit import Fit
from aggregator.fit.groups import groups_of
from aggregator.job.chain.finding import Chain
from aggregator.job.combine import journal as journals
from aggregator.job.combine.descriptions import read_descriptions
from aggregator.job.combine.items import ItemRows, results_in
from aggregator.job.combine.reading import classes_found, open_answers, read_columns, true_labels
from aggregator.job.combine.recognition import recognise
from aggregator.job.combine.reused_ids import is_by_id, names_in_earlier, refuse_reused_ids
from aggregator.job.description import AnswerOptions, Combined, JobDescription, Layout
from aggregator.job.earlier import read_earlier
from aggregator.job.features import FeatureSource, features_of_cells
from aggregator.job.fed_back import copy_journal, labels_in_output
from aggregator.job.files import FileJob
from aggregator.job.journal import is_of_combine
from aggregator.job.output import JobSummary
from aggregator.job.rows import Rows
from aggregator.storage.atomic import locked
from aggregator.tables import Table
from aggregator.tables.answers.columns import Columns
from aggregator.tables.answers.features import check_feature_columns
from aggregator.tables.answers.reader import TableAnswers, read_table
from aggregator.tables.label_columns import refuse_retyped_labels
from aggregator.tables.names import listed, matches

_MOST_WORKERS, _MOST_CELLS = 300, 1 << 24


@dataclass(frozen=True, kw_only=True)
class CombineJob(FileJob):
    options: AnswerOptions
    features: Sequence[str] = ()
    """The columns that hold the items, if similar items are to lend each other evidence."""
    encoder: str | None = None
    instruction: str | None = None
    descriptions: Path | None = None
    """Without this or `instruction`, the job keeps the text of its last run."""

    @classmethod
    def again(cls, last: Combined, **fields: Any) -> Self:
        return cls(
            options=last.options,
            missing=last.options.missing,
            truth_columns=last.truth_columns,
            labels_columns=last.labels_columns,
            chosen_at_random=last.chosen_at_random,
            **fields,
        )

    def run(self) -> JobSummary:
        asked = LearningSettings(**self.overrides | self._from_review)
        self._check_files()
        learning = self._keeping_method(asked)
        with (
            open_answers(self.source, self.reading, self.options) as table,
            locked(self.journal, 0),
        ):
            self.watcher.notice(*table.notes)
            return self._combine(table, learning)

    def _combine(self, table: Table, learning: LearningSettings) -> JobSummary:
        original = self._journal_to_read
        last, reviewed = journals.read_last_run(original, is_multi_label=self.options.multi_label)
        columns = read_columns(table)
        read = self._read(columns, reviewed)
        self.watcher.notice(classes_found(read))
        task = self._described(read.task(learning), read.classes, last)
        providers, answers = list(read.providers), read.by_question
        is_pooled, crowds = any(map(needs_pooling, answers.values())), {}
        if is_pooled and not all(map(_can_keep_workers, answers.values())):
            method, families = find_method(learning.method), np.arange(len(providers))
            crowds = {name: fit_crowd(each, method, families) for name, each in answers.items()}
            answers = {name: _pooled(crowds[name], each) for name, each in answers.items()}
            providers = [POOLED]
        truths, labels = self._label_columns(task)
        refuse_retyped_labels(table, task, truths + labels)
        known = {(x.column, x.question): true_labels(read, columns, x) for x in truths + labels}
        items = ItemRows(table, columns, read.long[0] if read.long else None)
        layout = items.layout(read, task, [name for name, _ in known], self.reading.columns)
        features, groups = self._features(read, columns, items, layout), None
        if (by := self.figures.by) is not None:
            groups = groups_of(items.groups(by), f"--by {by!r}")
        chain = Chain(self._earlier_paths(), original, task, self.watcher.notice)
        in_output = labels_in_output(table, task, self.watcher.notice)
        by_question = dict.fromkeys(task.by_name, providers)
        earlier = read_earlier(chain.files, task, by_question, self.watcher.notice)
        self.watcher.notice(*map(_as_sentence, read.notes))
        # Nothing was written so far, so a table that is refused leaves everything as it was.
        if original != self.journal:
            copy_journal(original, self.journal)
        if not is_by_id(items, layout):  # Under one key, a reused id would pass for the same item.
            chain.share_key(self.journal)
        with journals.open_for(task, self.journal) as journal:
            before = last.combined.layout if last and last.combined else None
            scanned, fingerprints = recognise(items, layout, journal, before)
            if reviewed:
                refuse_reused_ids(self.journal, scanned, items, before or layout, read)
            in_earlier = names_in_earlier(chain.files, items, layout, read, self.watcher.notice)
            how = listed(layout.key) or "their answers and positions alone, so add a column of ids"
            self._adopt_rows(journal, scanned, f" Items are recognised by {how}.")
            is_new = scanned.fingerprints != fingerprints
            journal.store.items.set_fingerprints(journal.ids[is_new], fingerprints[is_new])
            scanned = replace(
                scanned, fingerprints=fingerprints, labels=known, under_other_keys=in_earlier
            )
            chain.hand_on(journal, scanned)
            if truths:
                journal.store.labels.delete_truth_column()
            job = self._store_job(
                journal,
                task,
                scanned,
                in_output if layout.item is None else {},
                providers=providers,
                key_file=None,
                combined=Combined(
                    options=self.options,
                    truth_columns=list(self.truth_columns),
                    labels_columns=list(self.labels_columns),
                    chosen_at_random=self.chosen_at_random,
                    layout=layout,
                    is_pooled=is_pooled,
                ),
            )
            journals.replace_answers(journal, providers, list(answers.values()))
            rows = Rows.by_question(
                journal.store,
                task,
                by_question,
                journal.ids,
                fingerprints,
                {name: each.match(scanned) for name, each in earlier.items()},
                is_crowd=is_pooled and not crowds,
                features=features,
                groups=groups,
                level=self.figures.level,
            )
            rows = {name: replace(each, held_answers=answers[name]) for name, each in rows.items()}
            fits = {name: each.fit() for name, each in rows.items()}
            for name, crowd in crowds.items():
                fits[name] = _with_workers(fits[name], crowd, read, name)
            self._say_how_it_was_read(rows, fits, layout)
            self.watcher.notice(*items.notes(layout))
            output = items.for_output(layout)
            return self._finish(
                journal, job, rows, fits, scanned, output, "the input has no answer"
            )

    def _described(self, task: Task, classes: Sequence[str], last: JobDescription | None) -> Task:
        before = last.task if last else task
        instruction = before.instruction if self.instruction is None else self.instruction.strip()
        if self.descriptions is None:
            return task.described(instruction, before.descriptions)
        return task.described(instruction, read_descriptions(self.descriptions, classes))

    @property
    def _other_files(self) -> dict[str, Path]:
        return {"the descriptions": self.descriptions} if self.descriptions else {}

    @property
    def _feature_source(self) -> FeatureSource:
        return FeatureSource(
            is_used=bool(self.features),
            columns=list(self.features),
            has_own_encoder=self.encoder is not None,
            encoder=self.encoder,
        )

    def _say_how_it_was_read(
        self, rows: Mapping[str, Rows], fits: Mapping[str, Fit], layout: Layout
    ) -> None:
        if n_shared := max(int((each.earlier.places >= 0).sum()) for each in rows.values()):
            self.watcher.notice(
                f"{n_shared:,} items are in the earlier files too, going by "
                f"{listed(layout.key)}, and keep any true labels that they have there."
            )
        if crowd := next(iter(fits.values())).evidence.crowd:
            self.watcher.notice(_as_sentence(crowd.note))
            if not next(iter(rows.values())).is_crowd:
                self.watcher.notice(
                    "The providers are too many to keep by name, "
                    "so `evaluate` and `report` name none of them."
                )

    def _can_start_from(self, journal: Path) -> bool:
        return is_of_combine(journal)

    def _read(self, columns: Columns, reviewed: Sequence[str]) -> TableAnswers:
        options, results = self.options, results_in(columns)
        truths = [*self.truth_columns, *self.labels_columns]
        if options.multi_label:
            truths = [name.partition("=")[2] or name for name in truths]
        named = [*(options.providers or ()), *truths]
        for name in named:
            if matches(name, results) and matches(f"input_{name}", columns.names):
                raise InputError(
                    f"column {name!r} holds an earlier run's result, and your own column is now "
                    f"'input_{name}'; name that instead"
                )
        others = [*truths, *self.features, *(name for name in results if not matches(name, named))]
        if options.providers is None and options.long is None:
            others += [*self.reading.columns, *filter(None, [self.figures.by])]
        read = read_table(columns, **dict(options), other_columns=others, more_classes=reviewed)
        if lacking := [name for name in reviewed if name not in read.classes]:
            raise ConfigError(
                f"reviewers gave labels that are no longer classes: {listed(lacking)}. "
                "Name them in --classes, spelt just so, or start afresh with another --journal"
            )
        return read

    def _features(
        self, read: TableAnswers, columns: Columns, items: ItemRows, layout: Layout
    ) -> NDArray[np.float32] | None:
        if not self.features:
            return None
        own = [items.name_of(name) for name in self.features]
        # An earlier run's results hold the reviewers' labels.
        truths = [*layout.truths, *results_in(columns)]
        check_feature_columns(columns, own, read, truths)
        cells = {name: items.cells(name) for name in self.features}
        return features_of_cells(cells, self.encoder, self.output.parent)


def _as_sentence(note: str) -> str:
    return f"{note[0].upper()}{note[1:].removesuffix('.')}."


def _can_keep_workers(answers: SparseAnswers) -> bool:
    """A report holds a cell for every item and worker, so a larger crowd is stored pooled."""
    n_cells = answers.n_items * answers.n_providers * answers.n_classes
    is_small = answers.n_providers <= _MOST_WORKERS and n_cells <= _MOST_CELLS
    return is_small and not is_too_large(answers)


def _pooled(crowd: Crowd, answers: SparseAnswers) -> SparseAnswers:
    return as_sparse(AnswerTable(crowd.pool(answers)[:, None], answers.n_classes))


def _with_workers(fit: Fit, crowd: Crowd, table: TableAnswers, question: str) -> Fit:
    """Turn a fit of pooled answers into the fit of the crowd that gave them."""
    answers = table.by_question[question]
    workers = Panel.of(table.providers, answers.n_classes)
    data = replace(fit.data, panel=workers, answers=answers, is_crowd=True)
    evidence = replace(fit.evidence, crowd=crowd)
    return Fit(data, fit.settings, evidence, only_random=fit.roles.only_random)
