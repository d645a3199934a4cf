"""`fit`: learn from a dataset. Every decision and figure in the product comes from its `Fit`."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from aggregator._audit import Audit
from aggregator._display import as_html
from aggregator._errors import ConfigError, InputError
from aggregator._results import Scorecard
from aggregator._validation import check_count, suggest
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.acceptance import (
    ALWAYS_REVIEW,
    Acceptance,
    least_confidence,
)
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.arguments import read_amounts, read_names
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.fitting import fit_model, left_out
from aggregator.ensemble.grades import grades_of
from aggregator.ensemble.model import Model
from aggregator.ensemble.prediction import Prediction
from aggregator.ensemble.supervised.selection import have_other_classes
from aggregator.ensemble.supervised.suggestions import MOST_CANDIDATES, most_worth_labelling
from aggregator.fit.audit import measure
from aggregator.fit.checks import Checks, checks_of_stream, checks_of_table
from aggregator.fit.dataset import Dataset, Labels
from aggregator.fit.decisions import Decisions, Rule
from aggregator.fit.drawing import Draw, draw_from
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS, Evidence, gather
from aggregator.fit.finding import Goal, Search, find_in
from aggregator.fit.groups import read_groups
from aggregator.fit.max_error import accept_local_labels, accept_providers_labels
from aggregator.fit.measurement import Measurement
from aggregator.fit.measures import ProviderTally
from aggregator.fit.roles import LabelRoles
from aggregator.fit.scorecard import make_scorecard


def fit(data: Dataset, settings: LearningSettings) -> "Fit":
    return _keeping_its_promise(Fit(data, settings, gather(data, settings)))


def _keeping_its_promise(fitted: "Fit") -> "Fit":
    """Reviews of doubtful rows change the model, and that must not undo what `max_error` showed.

    So they teach only if the model that has learnt from them has no fewer rows accepted.
    """
    if fitted.settings.max_error is None or (plain := fitted.untaught_by_picks) is None:
        return fitted
    return plain if plain.share_accepted > fitted.share_accepted + 1e-9 else fitted


class Fit:
    """The outcome of `combine`. Its methods read your arrays again, so don't change those."""

    def __init__(
        self,
        data: Dataset,
        settings: LearningSettings,
        evidence: Evidence,
        *,
        only_random: bool = False,
    ) -> None:
        self.data, self.settings, self.evidence = data, settings, evidence
        self.method = evidence.method
        self.roles = LabelRoles(data, evidence, only_random=only_random)

    @cached_property
    def weights(self) -> Floats:
        """Each provider's weight. Their absolute values sum to 1."""
        return (self.evidence.crowd or self.data.predictions or self.rule.model).weights.copy()

    @property
    def fallback(self) -> str | None:
        """Why every item's answers were averaged, if they were."""
        is_pooled = self.evidence.panel.names == (POOLED,)
        return None if is_pooled else self.rule.model.fallback

    @property
    def labels(self) -> Ints:
        """Each item's likeliest class, unless a rare class keeps the item. With `ordinal` it is the
        median. It is -1 with no answer.
        """
        return self.decisions.labels

    @property
    def probabilities(self) -> Floats:
        """An array shaped (items, classes). A row is uniform if nobody answered."""
        return self.decisions.probabilities

    @property
    def averaged(self) -> Bools:
        """For each item, whether its answers were averaged in place of the method."""
        is_combined = (self.labels != GAP) & (self.data.labels.kept == GAP)
        is_averaged: Bools = is_combined & (self.decisions.is_averaged | bool(self.fallback))
        return is_averaged

    @property
    def confidence(self) -> Floats:
        """For each item, its label's probability, or 0 if it has no label."""
        return self.decisions.confidence

    @cached_property
    def scores(self) -> Floats:
        """With `ordinal`, each item's expected grade, counted from 0. It is NaN with no answer."""
        if not self.method.ordinal:
            raise ConfigError("scores need classes that are in order; give ordinal=True")
        return self.decisions.scores(grades_of(self.data.classes))

    @cached_property
    def needs_review(self) -> Bools:
        """For each item, whether it has no label, too little confidence for `review_below` or
        `max_error`, or answers with no more than half of the usual weight.
        """
        return self.decisions.needs_review

    def scorecard(
        self, providers: Iterable[str] | None = None, classes: Iterable[str] | None = None
    ) -> Scorecard:
        """Rank the providers. Without names, they and the classes are called "0", "1" and so on."""
        card = make_scorecard(self._renamed(providers, classes), self.weights)
        return replace(card, warnings=[*card.warnings, *self.notes])

    def audit(
        self,
        providers: Iterable[str] | None = None,
        classes: Iterable[str] | None = None,
        *,
        prices: ArrayLike | None = None,
        level: float = 0.9,
        by: ArrayLike | None = None,
    ) -> Audit:
        """Measure the labels against the random true ones. Names are as for `scorecard`.

        `by` gives each item's group, and fills `Audit.groups`.
        """
        return self._renamed(providers, classes).measured(prices, level, by).audit

    def draw(self, count: int = 100, *, seed: int = 0) -> Draw:
        """Draw items to label, as the review page does. Their labels both measure and teach.

        If this fit was given a draw, the new one carries it on, and takes its place.
        """
        return draw_from([self], count, seed, range(self.data.answers.n_items))

    def find(
        self,
        label: int,
        count: int = 100,
        *,
        min_recall: float | None = None,
        after: Search | None = None,
    ) -> Search:
        """Return the items most likely to be of this class, and how far the search has got.

        Label them, fit again with all the labels, and give the last search as `after`.
        """
        name, classes = str(label), self.data.classes
        if name not in classes:
            raise InputError(f"{label!r} is not a class; {suggest(name, classes)}")
        goal = Goal(name, classes.index(name), min_recall)
        return find_in(self, goal, count, after, range(self.data.answers.n_items))

    def suggest_labels(self, count: int = 20) -> Ints:
        """Return the positions of the items that teach most, best first. They can't measure."""
        count = check_count(count, "count", MOST_CANDIDATES)
        unlabelled = np.flatnonzero((self.data.labels.classes == GAP) & self.roles.has_label)
        rows = self.evidence.answers.some_of(unlabelled, MOST_CANDIDATES, fewest=count)
        candidates = self.evidence.answers.rows(rows)
        probabilities, labels, _ = self._predict(rows, candidates)
        decided = self.method.with_label_on_top(probabilities, labels)
        known = self.roles.labelled_answers(self.roles.teachable).answers
        return rows[most_worth_labelling(candidates, decided, known, count)]

    def __repr__(self) -> str:
        return f"Fit({self.data.answers.n_items} items, weights={self.weights.round(3)})"

    def _repr_html_(self) -> str:
        rows = [["item", "label", "confidence", "needs review"]]
        for n, label in enumerate(self.labels[:10]):
            review = "yes" if self.needs_review[n] else ""
            rows.append([str(n), str(label), f"{self.confidence[n]:.1%}", review])
        return as_html(repr(self), rows)

    # The members below are for the library's own front ends, and are not public.

    def with_labels(self, labels: Labels) -> "Fit":
        """Fit again with other true labels, without reading all the answers again."""
        data = replace(self.data, labels=labels)
        return _keeping_its_promise(Fit(data, self.settings, self.evidence))

    @cached_property
    def rule(self) -> Rule:
        data = self.roles.taught_data
        model = fit_model(self.method, data)
        return Rule(self.method, model, data.covers, data.counts, self.settings.review_below)

    @cached_property
    def model(self) -> Model:
        return replace(self.rule.model, acceptance=self._acceptance)

    @property
    def own_audit(self) -> Audit:
        """The audit under the dataset's own names, prices, groups and level."""
        return self.measurement.audit

    @cached_property
    def measurement(self) -> Measurement:
        return measure(self)

    def measured(self, prices: ArrayLike | None, level: float, by: ArrayLike | None) -> Measurement:
        described = self._renamed(None, None, prices)
        groups = None if by is None else read_groups(by, int(self.data.is_own.sum()))
        described.data = replace(described.data, level=level, groups=groups)
        return measure(described)

    @cached_property
    def tally(self) -> ProviderTally:
        """How the providers did on the labels that measure."""
        return ProviderTally.of(self.data, self.checks_with_past)

    @cached_property
    def checks(self) -> Checks:
        """The items that measure the decisions as they are now."""
        if self.data.is_table and len(self.roles.random):
            return checks_of_table(self, self.data.labels.holders != GAP)
        return checks_of_stream(self, self.roles.random)

    @cached_property
    def checks_with_past(self) -> Checks:
        """The same, or with too few labels since a drift, those from before it too."""
        rows = self.roles.random_or_past
        return self.checks if len(rows) == len(self.roles.random) else checks_of_stream(self, rows)

    @property
    def share_accepted(self) -> float:
        """Estimate how many of the providers' decisions `max_error` accepts."""
        checks, least = self.checks, least_confidence(self._acceptance, None)
        counts = checks.for_decided_rows.counts
        return float(counts @ (checks.confidence >= least) / max(counts.sum(), 1))

    @cached_property
    def decisions(self) -> Decisions:
        """Those of every row. For a file that may be long, call `decide` on a part at a time."""
        answers = self.evidence.answers
        decisions = Decisions.empty(answers.n_items, answers.n_classes)
        is_dense = self.rule.model.has_later_stages or not self.evidence.panel.covers.all()
        for rows, chunk in answers.chunks(dense=is_dense):
            decisions.fill(rows, self.decide(rows, chunk))
        return decisions

    def decide(self, rows: Ints, answers: Answers | None = None) -> Decisions:
        """Decide these rows. A caller that has already read their `answers` may pass them."""
        data, answers = self.data, answers or self.evidence.answers.rows(rows)
        prediction = self._predict(rows, answers)
        threshold = self.thresholds(rows, answers)
        kept = data.labels.kept[rows]
        is_kept = kept != GAP
        prediction.probabilities[is_kept] = kept[is_kept, None] == np.arange(len(data.classes))
        prediction.labels[is_kept] = kept[is_kept]
        threshold[data.labels.is_disputed[rows]] = ALWAYS_REVIEW
        threshold[is_kept] = 0
        has_no_label = ~(self.roles.has_label[rows] | is_kept)
        return self.rule.conclude(prediction, threshold, has_no_label)

    def thresholds(self, rows: Ints, answers: Answers | None = None) -> Floats:
        """Return the confidence below which each row needs review, unless it has a true label."""
        data, rule = self.data, replace(self.rule, model=self.model)
        answers = answers or self.evidence.answers.rows(rows)
        # A stream's labels may have other gaps than the items that they judge.
        are_new = data.history is not None
        threshold = rule.thresholds(answers, self.lacks_weight(rows, answers), are_new=are_new)
        if data.local is not None:
            threshold[data.local.is_local[rows]] = self.local_threshold
            threshold[data.local.is_unsure[rows]] = ALWAYS_REVIEW
        if self.settings.max_error is not None and data.is_table:
            threshold[~self.roles.is_measured[rows] & data.is_own[rows]] = ALWAYS_REVIEW
        return threshold

    def predict(self, rows: Ints) -> Floats:
        """Return each row's probabilities as they would be if it had no true label."""
        return self.without_truth(rows).probabilities

    def labels_without_truth(self, rows: Ints) -> tuple[Ints, Floats]:
        """Return the label that each row would get if it had no true label, and its confidence."""
        prediction = self.without_truth(rows)
        return prediction.labels, prediction.confidence

    def without_truth(self, rows: Ints) -> Prediction:
        """Predict each row as if it had no true label."""
        data, answers, taught = self.data, self.evidence.answers, self.roles.taught
        found = Prediction.of(np.empty((len(rows), answers.n_classes)), np.full(len(rows), GAP))
        is_left_out = np.isin(rows, taught) & (data.predictions is None)
        if is_left_out.any():
            places = np.searchsorted(taught, rows[is_left_out])
            found.fill(is_left_out, self._left_out.of_items(places))
        is_local = data.is_local[rows]
        if data.local is not None and is_local.any():
            found.fill(is_local, self.method.label(data.local.read(rows[is_local])))
        if len(others := np.flatnonzero(~is_left_out & ~is_local)):
            for part in answers.split(others):
                found.fill(part, self._predict(rows[part], answers.rows(rows[part])))
        return found

    def lacks_weight(self, rows: Ints, answers: Answers | None = None) -> Bools:
        """Mark those of these rows that the providers decide without most of the usual weight."""
        data = self.data
        if not self._has_gaps:
            return np.zeros(len(rows), bool)
        answers = answers or self.evidence.answers.rows(rows)
        has_failed, is_by_choice = None, data.is_selective[rows]
        if data.gaps is not None:
            has_failed = data.gaps.has_failed[rows] & ~answers.answered
            is_by_choice |= (data.gaps.is_unwanted[rows] & ~answers.answered).any(axis=1)
        is_lacking = self.rule.lacks_weight(answers, has_failed, is_by_choice)
        if data.local is not None:
            is_lacking &= ~data.local.is_local[rows]
        is_lacking &= self.roles.has_label[rows] & (data.labels.kept[rows] == GAP)
        return is_lacking

    @property
    def local_threshold(self) -> float:
        """An answer of the local model needs review if its confidence is below this."""
        return least_confidence(self._local_acceptance, self.settings.review_below)

    @property
    def cannot_accept(self) -> str | None:
        """Why `max_error` accepts none of the providers' or of the local model's labels."""
        problems = (each.problem for each in (self._acceptance, self._local_acceptance) if each)
        return next(filter(None, problems), None)

    @property
    def notes(self) -> list[str]:
        """How a crowd was pooled, why `max_error` accepts nothing, and what features did."""
        crowd, neighbours = self.evidence.crowd, self.rule.model.neighbours
        notes = [crowd and crowd.note, self.cannot_accept, neighbours and neighbours.note]
        return [note for note in notes if note]

    def _predict(self, rows: Ints, answers: Answers) -> Prediction:
        data = self.data
        if data.predictions is None:
            found = self.rule.predict(answers)
            if self._untaught_rule and (is_other := self.roles.is_unmeasured[rows]).any():
                found.fill(is_other, self._untaught_rule.predict(answers).of_items(is_other))
        else:
            found = self.method.label(*data.predictions.read(rows))
        if data.local is not None and (is_local := data.local.is_local[rows]).any():
            found.fill(is_local, self.method.label(data.local.read(rows[is_local])))
        return found

    @cached_property
    def _untaught_rule(self) -> Rule | None:
        """The rule for the unmeasured rows, if they are unlike those that the labels came from.

        The top of a sorted file would otherwise teach that every row is of one class.
        """
        if self.rule.model.correction is None or not self.roles.is_unmeasured.any():
            return None
        rule = replace(self.rule, model=replace(self.rule.model, correction=None))
        answers, decided = self.evidence.answers, []
        for is_wanted in self.roles.is_measured, self.roles.is_unmeasured:
            rows = answers.some_of(np.flatnonzero(is_wanted), MOST_SAMPLED_ITEMS)
            decided.append(rule.predict(answers.rows(rows)).labels)
        return rule if have_other_classes(*decided) else None

    @cached_property
    def _left_out(self) -> Prediction:
        return left_out(self.method, self.rule.model, self.roles.taught_data)

    @cached_property
    def _has_gaps(self) -> bool:
        counts, gaps = self.evidence.unlabelled.counts, self.data.gaps
        has_failure = gaps is not None and gaps.has_failed.any()
        return bool(has_failure or counts.answers_given.min() < counts.items)

    @cached_property
    def untaught_by_picks(self) -> "Fit | None":
        """The same fit, learning from no label that a person picked. None if this one will do."""
        roles, can_learn = self.roles, self.method.learns and self.data.predictions is None
        if roles.only_random or not can_learn or not roles.is_picked.any():
            return None
        if len(roles.random) < FEWEST_LABELS:
            return None
        return Fit(self.data, self.settings, self.evidence, only_random=True)

    @cached_property
    def _acceptance(self) -> Acceptance | None:
        return accept_providers_labels(self)

    @cached_property
    def _local_acceptance(self) -> Acceptance | None:
        return accept_local_labels(self)

    def _renamed(
        self,
        providers: Iterable[str] | None,
        classes: Iterable[str] | None,
        prices: ArrayLike | None = None,
    ) -> "Fit":
        """Return the same fit under other names and prices, where any are given."""
        panel, renamed = self.data.panel, copy.copy(self)
        panel = replace(panel, names=read_names(providers, panel.names, "providers"))
        if prices is not None:
            panel = replace(panel, prices=read_amounts(prices, len(panel.names), "prices"))
        names = read_names(classes, self.data.classes, "classes")
        renamed.data = replace(self.data, panel=panel, classes=names)
        return renamed
