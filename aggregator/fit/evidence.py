"""Read a dataset's answers once, and keep all that a method learns from without true labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aggregator.config.learning import LearningSettings, method_for
from aggregator.config.task import has_enough
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.class_shares import as_array
from aggregator.ensemble.counts import PairCounts, tree_splits
from aggregator.ensemble.crowd import POOLED, Crowd, fit_crowd, method_after_pooling
from aggregator.ensemble.features.graph import build_graph
from aggregator.ensemble.fit_data import FitData, Sample
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.near_copies import declared_groups
from aggregator.ensemble.sparse import as_sparse
from aggregator.ensemble.table import AnswerSource, AnswerTable
from aggregator.fit.dataset import Dataset, Panel

MOST_SAMPLED_ITEMS = 10_000


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """With a crowd, the `panel` has one provider, whose `answers` are the pooled ones."""

    method: Method
    crowd: Crowd | None
    panel: Panel
    answers: AnswerSource
    unlabelled: FitData
    is_answered: Bools
    has_enough: Bools
    """The row has as many answers as a label takes, and those of the required providers."""


def gather(data: Dataset, settings: LearningSettings) -> Evidence:
    method, panel, answers, crowd = method_for(settings), data.panel, data.answers, None
    is_learnt, history = data.is_learnt, data.history
    if data.is_crowd:
        workers = as_sparse(answers)
        learnt = workers.of_items(np.flatnonzero(is_learnt))
        crowd = fit_crowd(learnt, method, declared_groups(panel.families))
        panel = Panel.of([POOLED], answers.n_classes)
        answers = AnswerTable(crowd.pool(workers)[:, None], answers.n_classes)
    if panel.names == (POOLED,):
        method = method_after_pooling(method)

    if history is None:
        counts, coded_counts, n_answers, n_missing = _count(answers, panel, method, is_learnt)
        is_answered, is_enough = n_answers > 0, has_enough(n_answers, n_missing, data.min_answers)
    else:
        counts, coded_counts = history.counts, history.coded_counts
        is_answered = is_enough = ~data.is_local
    is_usable = is_answered & is_learnt

    n_items = history.n_items if history else counts.items
    unlabelled = FitData(
        counts=counts,
        coded_counts=coded_counts,
        covers=panel.covers,
        families=declared_groups(panel.families),
        seeds=panel.seeds,
        labelled=LabelledAnswers.none(len(panel.names), answers.n_classes),
        draw_sample=_Sampler(answers, is_usable, history.importance if history else None),
        splits=history.splits if history else tree_splits(answers.n_classes),
        class_shares=as_array(settings.class_shares, data.classes),
        is_warming_up=bool(n_items <= np.count_nonzero(counts.answers_given)),
        ordinal=method.ordinal,
        graph=None if data.features is None else build_graph(data.features, answers, is_usable),
    )
    return Evidence(
        method=method,
        crowd=crowd,
        panel=panel,
        answers=answers,
        unlabelled=unlabelled,
        is_answered=is_answered,
        has_enough=is_enough,
    )


@dataclass(frozen=True)
class _Sampler:
    """It draws when it is first called, since many fits need no sample."""

    answers: AnswerSource
    is_usable: Bools
    importance: Floats | None

    def __call__(self) -> Sample:
        return self._sample

    @cached_property
    def _sample(self) -> Sample:
        rows = self.answers.some_of(np.flatnonzero(self.is_usable), MOST_SAMPLED_ITEMS)
        importance = None if self.importance is None else self.importance[rows]
        return Sample.of(self.answers.rows(rows), importance)


def _count(
    answers: AnswerSource, panel: Panel, method: Method, is_learnt: Bools
) -> tuple[PairCounts, PairCounts | None, Ints, Ints]:
    """Count the pairs of votes, and of the method's own codes if it has any.

    Also return, for each row, how many providers answered and how many required ones didn't.
    """
    splits = tree_splits(answers.n_classes)
    counts, coded_counts = PairCounts.empty(*panel.covers.shape), None
    if method.coding:
        coded_counts = PairCounts.empty(*method.questions(panel.covers, splits).shape)
    n_answers, n_missing = np.zeros((2, answers.n_items), np.int64)
    for rows, chunk in answers.chunks(dense=coded_counts is not None, scored=False):
        answered = chunk.answered
        n_answers[rows] = answered.sum(axis=1)
        if panel.is_required.any():
            n_missing[rows] = (~answered[:, panel.is_required]).sum(axis=1)
        if not is_learnt[rows].all():
            chunk = chunk.of_items(np.flatnonzero(is_learnt[rows]))
        counts.add_chunk(chunk.votes)
        if coded_counts is not None:
            coded_counts.add_codes(method.codes(chunk, splits), chunk.answered)
    return counts, coded_counts, n_answers, n_missing
