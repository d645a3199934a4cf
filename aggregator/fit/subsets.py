"""What a smaller set of providers would make of one question's items."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.fit_data import Sample
from aggregator.ensemble.fitting import fit_decisions, left_out
from aggregator.ensemble.grades import grades_of, usual_step
from aggregator.fit.costs import Costs, prices_by_name
from aggregator.fit.intervals import Weighting, mean_difference, mean_error
from aggregator.fit.measurement import item_keys
from aggregator.fit.scorecard import FEWEST_OF_A_CLASS, provider_ahead

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

# Each set gives every sampled item a probability for every class, so many classes get fewer items.
_FEWEST_ITEMS, _MOST_ITEMS, _MOST_CELLS = 200, 2000, 200_000
_MOST_LABELS, _MOST_TO_REFIT, _MOST_CELLS_TO_REFIT = 500, 35, 500
_FEW_PROVIDERS, _MOST_MISSED = 5, 2
_MOST_SKIPPED = 0.1
# A class keeps its recall if it loses no more than this.
_RECALL_LOSS = 0.05
Names = frozenset[str]


@dataclass(frozen=True)
class Labelling:
    """The labels that one set of providers gives, with `GAP` where none of them answered."""

    labels: Ints
    """Those of the sampled items."""
    given: Ints
    """Those of the items that have a random true label."""


class QuestionSearch:
    """Sets are fitted afresh, on a part of the items and labels. It doesn't hold the fit."""

    def __init__(self, fit: "Fit") -> None:
        roles, data, rng = fit.roles, fit.evidence.unlabelled, np.random.default_rng(0)
        fair = _fair_rows(fit)
        self.cannot_tell = _why_not_compared(fit, len(fair))
        self._method = fit.method
        self._names, self._classes = fit.data.panel.names, fit.data.classes
        self.prices, self.costs = prices_by_name(fit), Costs.of_fit(fit)
        self.level, self.removed = fit.data.level, fit.data.panel.removed
        self.grades = grades_of(fit.data.classes) if fit.method.ordinal else None
        self.ahead = None if self.cannot_tell else provider_ahead(fit)
        is_served = (fit.data.labels.served >= 0).any()
        is_thinned = (fit.data.is_selective | fit.data.is_local)[fit.data.is_own].any()
        self.is_as_audited = not (is_served or is_thinned or self.removed)

        n_items = np.clip(_MOST_CELLS // len(self._classes), _FEWEST_ITEMS, _MOST_ITEMS)
        rows = np.sort(rng.permutation(len(data.sample.importance))[:n_items])
        sample = Sample(data.sample.answers.of_items(rows), data.sample.importance[rows])
        if not len(rows):
            sample = Sample.of(roles.taught_data.labelled.answers)
        positions = sample.answers.positions
        self.positions = np.arange(len(sample.importance)) if positions is None else positions

        # With very many providers, one fit on half the labels serves for all the sets.
        self._refits = (
            len(self._names) <= _MOST_TO_REFIT and data.covers.size <= _MOST_CELLS_TO_REFIT
        )
        weights = np.zeros(len(roles.weights))
        weights[fair] = roles.weights[fair]
        taught = roles.since_drift(roles.taught)
        most = _MOST_LABELS if self._refits else min(_MOST_LABELS, len(taught) // 2)
        taught = taught[rng.permutation(len(taught)) < most]
        labelled = replace(roles.labelled_answers(taught), weights=weights[taught])
        self._data = replace(data, labelled=labelled, draw_sample=lambda: sample)
        if not self._refits:  # Similar items would bring back a dropped provider's answers.
            self._data = replace(self._data, graph=None)

        self._is_left_out = labelled.is_random & self._refits
        held_out = roles.as_many_as_fit(np.setdiff1d(fair, taught))
        self._scored = [labelled.of_items(self._is_left_out), roles.labelled_answers(held_out)]
        scored_rows = np.append(taught[self._is_left_out], held_out)
        self.keys = item_keys(fit, scored_rows)
        self.share_unchecked = max(1 - len(scored_rows) / max(roles.is_measured.sum(), 1), 0)
        self.weighting = Weighting.of_sample(weights[scored_rows])
        self.truth = np.concatenate([part.truth for part in self._scored])

        self._model = fit_decisions(self._method, self._data)
        self._labellings: dict[Names, Labelling] = {}
        self.of_all = self.labelling(frozenset(self.prices))
        self._labellings |= self._without_minor_providers()
        self._occurs = np.isin(np.arange(len(self._classes)), sample.answers.votes)
        self._occurs[self.truth] = True

    def labelling(self, names: Names) -> Labelling:
        """If the sets aren't refitted, a lone provider's own votes are its labels."""
        names = names.intersection(self._names)
        if names not in self._labellings:
            is_fitted = len(names) > 1 or (self._refits and names)
            self._labellings[names] = self._fitted(names) if is_fitted else self.votes(names)
        return self._labellings[names]

    def votes(self, names: Names) -> Labelling:
        """Return the votes of the one provider that is named. This takes no fit."""
        parts = [self._data.sample.answers, *(part.answers for part in self._scored)]
        is_named = np.array([name in names for name in self._names])
        sampled, *scored = (each.votes[:, is_named].max(axis=1, initial=GAP) for each in parts)
        return Labelling(sampled, np.concatenate(scored))

    def chances(self, subset: Labelling) -> Floats:
        """For each sampled item, how likely all the providers think it that its label is right."""
        labels = subset.labels
        chances: Floats = self._probabilities[np.arange(len(labels)), labels] * (labels != GAP)
        return chances

    def recall_at_risk(self, subset: Labelling, z: float | None) -> list[str]:
        """A class keeps its recall if the rows that have it keep it, or if its labels show that."""
        before, n_classes = self.of_all.labels, len(self._classes)
        has_label = before != GAP
        n_rows = np.bincount(before[has_label], minlength=n_classes)
        n_lost = np.bincount(before[has_label & (before != subset.labels)], minlength=n_classes)
        is_safe = (n_rows >= FEWEST_OF_A_CLASS) & (n_lost <= _RECALL_LOSS * n_rows)
        gains = (subset.given == self.truth).astype(float) - (self.of_all.given == self.truth)
        for k in np.unique(self.truth[~is_safe[self.truth]]):
            if z:
                is_own = self.truth == k
                change = mean_difference(gains[is_own], self.weighting.of(is_own), z)
                is_safe[k] = change.low >= -_RECALL_LOSS
        return [self._classes[k] for k in np.flatnonzero(self._occurs & ~is_safe)]

    def error_change(self, subset: Labelling, z: float) -> Estimate | None:
        if (grades := self.grades) is None:
            return None

        def distances(first: Ints, second: Ints) -> Floats:
            """Losing a label counts as missing by the whole scale."""
            apart = np.abs(grades[first] - grades[second])
            return np.where((first == GAP) != (second == GAP), np.ptp(grades), apart)

        truth, step = self.truth, usual_step(grades)
        rises = distances(subset.given, truth) - distances(self.of_all.given, truth)
        # The error can move no further than the labels do.
        moves = distances(subset.labels, self.of_all.labels)
        most = mean_error(moves, Weighting.of_sample(np.ones(len(moves))), z, step).high
        rise = mean_error(rises, self.weighting, z, step, least=-np.inf)
        bounded = np.clip(astuple(rise), -most, most)
        return Estimate(*bounded.tolist())

    @cached_property
    def _probabilities(self) -> Floats:
        answers = self._data.sample.answers
        return self._method.predict(self._model, answers, self._data.covers).probabilities

    def _without_minor_providers(self) -> dict[Names, Labelling]:
        """Among many providers, hiding one's answers shows what a fit without it would show.

        That is not so for the most missed ones, since a new fit makes up for much of their loss.
        Nor is it with features or a kept rare class. Those sets are left to be fitted.
        """
        method, model, data, everyone = self._method, self._model, self._data, set(self.prices)
        keeps_a_class = model.correction is not None and model.correction.cuts is not None
        is_plain = self._refits and not (self.removed or data.graph or keeps_a_class)
        if not is_plain or len(everyone) <= _FEW_PROVIDERS:
            return {}
        taught, held_out = (part.answers for part in self._scored)
        # Adding this takes out of an item's probabilities what its own label put there.
        unseen = left_out(method, model, data).probabilities[self._is_left_out]
        own_part = unseen - method.predict(model, taught, data.covers).probabilities

        def labels_of(answers: Answers, is_kept: Bools, offset: Floats | float = 0) -> Ints:
            fewer = answers.masked(is_kept)
            shares = (method.predict(model, fewer, data.covers).probabilities + offset).clip(0)
            labels = method.label(shares / shares.sum(axis=1, keepdims=True)).labels
            return np.where(fewer.answered.any(axis=1), labels, GAP)

        found = {}
        for name, is_kept in zip(self._names, ~np.eye(len(self._names), dtype=bool), strict=True):
            given = np.append(labels_of(taught, is_kept, own_part), labels_of(held_out, is_kept))
            labels = labels_of(data.sample.answers, is_kept)
            found[frozenset(everyone - {name})] = Labelling(labels, given)
        ranked = sorted(found, key=lambda x: np.sum(found[x].labels == self.of_all.labels))
        return {names: found[names] for names in ranked[_MOST_MISSED:]}

    def _fitted(self, names: Names) -> Labelling:
        method, data, model = self._method, self._data, self._model
        is_kept = np.array([name in names for name in self._names])
        columns = np.flatnonzero(is_kept)
        if self._refits and not is_kept.all():
            data = data.of_providers(columns)
            model = fit_decisions(method, data)

        def labels_of(answers: Answers, labels: Ints | None = None) -> Ints:
            fewer = answers.of_providers(columns) if self._refits else answers.masked(is_kept)
            if labels is None:
                labels = method.predict(model, fewer, data.covers).labels
            return np.where(fewer.answered.any(axis=1), labels, GAP)

        taught, held_out = self._scored
        given = labels_of(held_out.answers)
        if self._refits:
            own = left_out(method, model, data).labels[self._is_left_out]
            given = np.concatenate([labels_of(taught.answers, own), given])
        return Labelling(labels_of(self._data.sample.answers), given)


def _fair_rows(fit: "Fit") -> Ints:
    """An item that frugal mode thinned out can't show what the other providers would have said."""
    data, random = fit.data, fit.roles.random
    fair = random[~(data.is_selective | data.is_local)[random]]
    if data.panel.removed and len(fair):
        is_current = [name not in data.panel.removed for name in data.panel.names]
        fair = fair[data.answers.rows(fair).answered[:, is_current].any(axis=1)]
    return fair


def _why_not_compared(fit: "Fit", n_fair: int) -> str | None:
    if n_fair < FEWEST_LABELS:
        return (
            f"comparing sets of providers takes {FEWEST_LABELS} random labels of items that went "
            f"to every provider, and there are {n_fair}"
        )
    # The skipped items may be just those on which a provider is needed.
    if fit.roles.n_skipped > _MOST_SKIPPED * len(fit.roles.random):
        return "too many drawn rows were skipped to compare sets of providers; label those rows"
    return None
