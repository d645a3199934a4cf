"""The reviewed items of a job, and what any set of providers makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aggregator._results import FailureKind
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Dataset, Labels, Panel
from aggregator.fit.fit import Fit, fit
from aggregator.fit.measures import votes_in
from aggregator.fit.paired import Judge, Labelling
from aggregator.job.history import TURNED_DOWN
from aggregator.job.rows import Rows
from aggregator.storage.outcomes import CallStatus

_ITS_OWN_DOING = (
    *(FailureKind.BAD_REPLY, FailureKind.UNMAPPED_LABEL, FailureKind.NO_VOTE),
    *TURNED_DOWN,
)


@dataclass(frozen=True)
class Reviewed:
    """Each array has an entry for each item."""

    task: Task
    by_question: Mapping[str, Rows]
    fits: Mapping[str, Fit]
    rows: Ints
    """The places of the items among the job's rows."""
    weights: Floats
    """How many items each stands for. It is 0 for one that was not drawn."""
    skipped: float
    """The share of the file for which skipped items stand."""

    @classmethod
    def of(cls, task: Task, by_question: Mapping[str, Rows]) -> Self:
        """The items come in a random order, with the drawn ones first."""
        fits = {name: rows.fit() for name, rows in by_question.items()}
        first, skipped = next(iter(by_question.values())), 0.0
        weights, has_label = np.zeros(len(first)), np.zeros(len(first), bool)
        for each in fits.values():
            # A column may have true labels for rows that a pilot has not asked about.
            has_label |= ((each.data.labels.classes != GAP) & each.roles.has_label)[: len(first)]
            if len(each.roles.random):
                checks = each.checks.of(each.checks.weights > 0)
                known = checks.of(checks.is_labelled & (checks.rows < len(first)))
                weights[known.rows] = np.maximum(weights[known.rows], known.item_weights)
                share = checks.item_weights[~checks.is_labelled].sum() / checks.item_weights.sum()
                skipped = max(skipped, float(share))
        rows = np.flatnonzero(has_label)
        rows = rows[np.lexsort((first.fingerprints[rows], weights[rows] == 0))]
        return cls(task, by_question, fits, rows, weights[rows], skipped)

    def where(self, is_kept: Bools) -> Self:
        return replace(self, rows=self.rows[is_kept], weights=self.weights[is_kept])

    @property
    def ids(self) -> Ints:
        return next(iter(self.by_question.values())).ids[self.rows]

    @property
    def is_local(self) -> Bools:
        return next(iter(self.fits.values())).data.is_local[self.rows]

    @property
    def n_random(self) -> int:
        """A picked item may have a weight too, but then it stands only for itself."""
        random = np.concatenate([each.roles.random for each in self.fits.values()])
        return int(np.isin(self.rows, random).sum())

    @property
    def judge(self) -> Judge:
        truth = {name: each.data.labels.classes[self.rows] for name, each in self.fits.items()}
        skipped = self.weights.sum() * self.skipped / max(1 - self.skipped, 1e-9)
        return Judge(self.task, truth, self.weights, float(skipped))

    def votes(self, provider: str) -> Labelling:
        """Providers go by their stored names."""
        found = {}
        for name in self.by_question:
            if (data := self._dataset(name, [provider])).panel.names:
                votes = votes_in(data, np.arange(len(self.rows)))
                found[name] = np.full(len(self.rows), GAP)
                found[name][votes.items] = votes.given
        return found

    def is_unasked(self, provider: str) -> Bools:
        """Mark the items on which the provider has not had its say.

        To refuse an item, or to reply unreadably, is its say. If it has answered none, though, a
        setting is more likely at fault.
        """
        store = next(iter(self.by_question.values())).stored.store
        holders = store.items.holders(self.ids)
        has_said = store.outcomes.statuses(holders, provider, 0, 0) >= CallStatus.DECLINED
        if has_said.any():
            has_said |= store.outcomes.last_failed(holders, provider, _ITS_OWN_DOING)
        return ~has_said

    def combined(self, providers: Sequence[str]) -> Labelling:
        """Fit on these items alone, since a candidate has answered no others.

        No item's label has seen that item's truth.
        """
        found = {}
        for name, job in self.fits.items():
            found[name] = np.full(len(self.rows), GAP)
            data = self._dataset(name, providers)
            if data.panel.names and len(votes_in(data, np.arange(len(self.rows))).items):
                fitted = fit(data, job.settings.model_copy(update={"max_error": None}))
                rows = np.flatnonzero(fitted.roles.has_label)
                found[name][rows] = fitted.labels_without_truth(rows)[0]
        return found

    def cost(self, providers: Sequence[str]) -> float | None:
        """Return what it costs to ask them all about a thousand rows, if each has a price."""
        prices = next(iter(self.by_question.values())).stored.prices(providers)
        return None if np.isnan(prices).any() else float(1000 * prices.sum())

    def _dataset(self, question: str, providers: Sequence[str]) -> Dataset:
        stored, job = self.by_question[question].stored, self.fits[question].data
        names = [name for name in providers if stored.describe([name]).covers.any()]
        covers, families, _ = stored.describe(names)
        truth, n_classes = job.labels.classes[self.rows], len(job.classes)
        answers = np.full((len(self.rows), 1, n_classes), np.nan)
        if names:
            answers = stored.read(self.ids, names)["probs"]
        return Dataset.of(
            AnswerTable(answers, n_classes, covers if names else None),
            job.classes,
            Panel.of(names, n_classes, covers=covers, families=tuple(families)),
            labels=Labels.of(
                truth,
                weights=self.weights * (truth != GAP),
                teaches=job.labels.teaches[self.rows],
                n_offered=job.labels.n_offered,
            ),
            is_whole=False,
        )
