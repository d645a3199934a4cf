"""One run of `aggregator combine`, from the input to the output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError, InputError
from aggregator.config.learning import LearningSettings
from aggregator.config.task import UNNAMED, Task
from aggregator.encoders import Encoder, make_encoder
from aggregator.ensemble.answers import Ints
from aggregator.ensemble.crowd import POOLED, Crowd, method_after_pooling, needs_pooling
from aggregator.ensemble.labels import LabelSet
from aggregator.ensemble.methods import find_method
from aggregator.fit.crowd_scores import with_workers
from aggregator.frames.pooling import pooling_note
from aggregator.job.column_labels import store_column_labels
from aggregator.job.combine import journal as journals
from aggregator.job.combine.items import ItemRows, results_in
from aggregator.job.combine.pooling import can_keep_workers, crowd_for, pool_rows, pooled_by
from aggregator.job.combine.reading import FileAnswers, open_answers, read_answers, read_columns
from aggregator.job.combine.recognition import recognise
from aggregator.job.combine.reused_ids import find_in_earlier, has_other_items, refuse_reused_ids
from aggregator.job.decide import Decider
from aggregator.job.description import AnswerOptions, Combined, JobDescription, Layout
from aggregator.job.earlier import EarlierFile, open_earlier, read_earlier
from aggregator.job.features import FeatureSource, on_disk
from aggregator.job.fed_back import copy_journal, labels_in_output
from aggregator.job.files import FileJob
from aggregator.job.fit import JobFit
from aggregator.job.journal import Journal, is_of_combine, journal_beside
from aggregator.job.output import JobSummary, summarise, write_output
from aggregator.job.rows import Rows
from aggregator.job.scan import Scan
from aggregator.job.state import save_crowds, save_fits, state_of
from aggregator.live.overview import overall_weights
from aggregator.storage.atomic import locked
from aggregator.tables import Table
from aggregator.tables.answers.columns import Columns
from aggregator.tables.answers.features import ItemFeatures, check_feature_columns
from aggregator.tables.label_columns import LabelColumn, label_columns
from aggregator.tables.names import listed, matches


@dataclass(frozen=True, kw_only=True)
class CombineJob(FileJob):
    options: AnswerOptions
    features: Sequence[str] = ()
    """The columns that hold the items, if similar items are to lend each other evidence."""
    encoder: Encoder | None = None

    @classmethod
    def again(cls, last: Combined, **fields: Any) -> Self:
        return cls(
            options=last.options,
            truth_columns=last.truth_columns,
            labels_columns=last.labels_columns,
            chosen_at_random=last.chosen_at_random,
            **fields,
        )

    def run(self) -> JobSummary:
        learning = LearningSettings(**self.overrides)
        self._check_files()
        with (
            open_answers(self.source, self.reading, self.options) as table,
            locked(self.journal, 0),
        ):
            for note in table.notes:
                self._notice(note)
            return self._combine(table, learning)

    def _combine(self, table: Table, learning: LearningSettings) -> JobSummary:
        original = self._journal_to_read()
        last, reviewed = journals.read_last_run(original, is_multi_label=self.options.multi_label)
        read = self._read(read_columns(table), reviewed)
        answers, method = [each.answers for each in read.by_question.values()], learning.method
        if is_pooled := any(map(needs_pooling, answers)):
            after = method_after_pooling(find_method(method))
            learning = learning.model_copy(update={"method": after})
        task, providers, crowds = read.task(learning), list(read.first.providers), {}
        if is_pooled and not all(map(can_keep_workers, answers)):
            crowds = {name: crowd_for(x.answers, method) for name, x in read.by_question.items()}
            answers, providers = [*map(pooled_by, crowds.values(), answers)], [POOLED]
        truths = label_columns(task, self.truth_columns, "--truth-column")
        labels = label_columns(task, self.labels_columns, "--labels-column")
        known = {column: read.true_labels(column) for column in truths + labels}
        items = ItemRows(table, read.columns, read.first.long[0] if read.first.long else None)
        layout = items.layout(read.first, task, [x.column for x in known], self.reading.columns)
        features = self._features(read, items, layout)
        files = open_earlier(self._earlier_paths(), task, {}, None)
        in_output = labels_in_output(table, task, self._notice)
        earlier = read_earlier(files, task, dict.fromkeys(task.by_name, providers))
        for note in read.first.notes:
            self._notice(note)
        # Nothing was written so far, so a table that is refused leaves everything as it was.
        if original != self.journal:
            self._notice(f"The input is an earlier output, so the reviews in {original} are kept.")
            copy_journal(original, self.journal)
        with journals.open_for(task, self.journal) as journal:
            before = last.combined.layout if last and last.combined else None
            scanned, fingerprints = recognise(items, layout, journal, before)
            if reviewed:
                refuse_reused_ids(self.journal, scanned, items, before or layout, read)
            unrelated = self._unrelated(files, items, layout, read)
            related = [each for each in files if each.path not in unrelated]
            scanned = find_in_earlier(scanned, items, layout, related)
            self._adopt(journal, scanned, fingerprints, layout)
            scanned = replace(scanned, fingerprints=fingerprints, labels=known)
            self._describe(journal, task, providers, layout, unrelated, is_pooled=is_pooled)
            FeatureSource(
                is_used=features is not None,
                columns=list(self.features),
                has_own_encoder=bool(self.encoder),
            ).write(journal.store)
            journals.replace_answers(journal, providers, answers)
            self._store_labels(journal, known, truths, in_output if layout.item is None else {})
            rows = Rows.of_journal(journal, scanned, task, earlier)
            if n_shared := max(int((each.earlier_row >= 0).sum()) for each in rows.values()):
                self._notice(
                    f"{n_shared:,} items are in the earlier files too, going by "
                    f"{listed(layout.key)}, and keep any true labels that they have there."
                )
            if is_pooled and not crowds:
                rows, crowds = pool_rows(rows, method)
            fits = {name: JobFit(each, features) for name, each in rows.items()}
            self._say_what_features_did(fits)
            summary = self._write(journal, fits, scanned, items.for_output(layout))
            self._save(journal, fits, read, crowds)
            return self._of_crowd(summary, read, rows, crowds, providers) if crowds else summary

    def _notice(self, text: str) -> None:
        self.watcher.notice(f"{text[0].upper()}{text[1:].removesuffix('.')}.")

    def _journal_to_read(self) -> Path:
        theirs = journal_beside(Path(self.source))
        return theirs if not self.journal.exists() and is_of_combine(theirs) else self.journal

    def _read(self, columns: Columns, reviewed: Sequence[str]) -> FileAnswers:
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
            others += self.reading.columns
        read = read_answers(columns, options, others, reviewed)
        if lacking := [name for name in reviewed if name not in read.classes]:
            raise ConfigError(
                f"reviewers gave labels that are no longer classes: {listed(lacking)}. "
                "Name them in --classes, spelt just so, or start afresh with another --journal"
            )
        return read

    def _features(
        self, read: FileAnswers, items: ItemRows, layout: Layout
    ) -> NDArray[np.float32] | None:
        if not self.features:
            return None
        own = [items.name_of(name) for name in self.features]
        # An earlier run's results hold the reviewers' labels.
        truths = [*layout.truths, *results_in(read.columns)]
        check_feature_columns(read.columns, own, read.first, truths)
        cells = {name: items.cells(name) for name in self.features}
        chunks = ItemFeatures(cells, make_encoder(self.encoder)).chunks()
        return on_disk((chunk for _, chunk in chunks), self.output.parent)

    def _unrelated(
        self, files: Sequence[EarlierFile], items: ItemRows, layout: Layout, read: FileAnswers
    ) -> list[Path]:
        paths = [each.path for each in files if has_other_items(each, items, layout, read)]
        for path in paths:
            self._notice(
                f"The items of {path} have this table's ids but unrelated answers. They count as "
                "other items, so their true labels teach, but are not copied."
            )
        return paths

    def _store_labels(
        self,
        journal: Journal,
        known: Mapping[LabelColumn, Ints],
        truths: Sequence[LabelColumn],
        in_output: Mapping[str, Ints],
    ) -> None:
        if truths:
            journal.store.labels.delete_truth_column()
        store_column_labels(
            journal,
            {column: known[column] for column in truths},
            {column: classes for column, classes in known.items() if column not in truths},
            in_output,
            self._notice,
            is_random=self.chosen_at_random,
        )

    def _adopt(self, journal: Journal, scanned: Scan, fingerprints: Any, layout: Layout) -> None:
        changes = self._match(journal, scanned)
        n_lost = journals.adopt(journal, scanned.fingerprints, fingerprints)
        if changes and (changes.added or changes.removed):
            self._notice(
                f"Since the last run, {changes.added:,} items are new or not recognised, "
                f"and {changes.removed:,} are gone."
            )
        if n_lost:
            how = listed(layout.key) or "their answers and positions alone, so add a column of ids"
            self._notice(
                f"{n_lost:,} reviews were set aside with the items that are gone. "
                f"Items are recognised by {how}."
            )

    def _describe(
        self,
        journal: Journal,
        task: Task,
        providers: list[str],
        layout: Layout,
        unrelated: list[Path],
        *,
        is_pooled: bool,
    ) -> None:
        JobDescription(
            source=None if self.source == "-" else Path(self.source),
            reading=self.reading,
            output=self.output,
            writing=self.writing,
            config=None,
            overrides=self.overrides,
            task=task,
            providers=providers,
            key_file=None,
            learn_from=self._earlier_paths(),
            unrelated=unrelated,
            combined=Combined(
                options=self.options,
                truth_columns=list(self.truth_columns),
                labels_columns=list(self.labels_columns),
                chosen_at_random=self.chosen_at_random,
                layout=layout,
                is_pooled=is_pooled,
            ),
        ).write(journal.store)

    def _write(
        self, journal: Journal, fits: dict[str, JobFit], scanned: Scan, table: Table
    ) -> JobSummary:
        store, why = journal.store, "the input has no answer"
        decider = Decider(store.task, fits, scanned, ())
        renamed = write_output(self._output_target, store, self.writing, table, decider, why)
        prices = dict.fromkeys(name for fit in fits.values() for name in fit.rows.providers)
        return summarise(store.task, fits, scanned, decider, renamed, prices)

    def _save(
        self,
        journal: Journal,
        fits: dict[str, JobFit],
        read: FileAnswers,
        crowds: Mapping[str, Crowd],
    ) -> None:
        target, store = self._state_target, journal.store
        if target and crowds:
            states = {name: state_of(fit, LabelSet()) for name, fit in fits.items()}
            for name, state in states.items():
                state.crowd, state.workers = crowds[name], read.first.providers
            save_crowds(states, target, store)
        elif target:
            save_fits(fits, store.task, target, store)

    def _of_crowd(
        self,
        summary: JobSummary,
        read: FileAnswers,
        rows: Mapping[str, Rows],
        crowds: Mapping[str, Crowd],
        in_journal: Sequence[str],
    ) -> JobSummary:
        """Say that the answers were pooled, and sum up by worker."""
        answers, workers, audit = read.first.answers, read.first.providers, summary.audit
        self._notice(pooling_note(answers, next(iter(crowds.values()))))
        self._notice(
            "The providers are too many to keep by name, "
            "so `evaluate` and `report` see only the pooled answers."
            if in_journal == [POOLED]
            else "`evaluate` and `report` compare the providers without pooling, "
            "so their labels differ."
        )
        if audit and not read.is_multi_label:
            own = rows[UNNAMED].stored.true_labels(rows[UNNAMED].ids)
            audit = with_workers(audit, answers, own.classes, own.is_random, workers)
        weights = (dict(zip(workers, x.weights.tolist(), strict=True)) for x in crowds.values())
        return replace(summary, audit=audit, weights=overall_weights(weights), fallback=None)
