"""Combine answers that are all in hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import StrictBool

from aggregator._audit import Audit
from aggregator._display import as_html
from aggregator._errors import ConfigError, InputError
from aggregator._results import Scorecard
from aggregator._validation import ErrorLimit, Fraction, Validated, check_count, check_names
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints, top_class
from aggregator.ensemble.arguments import read_amounts, read_families, read_labels, read_mask
from aggregator.ensemble.class_shares import as_array, read_class_shares
from aggregator.ensemble.counts import PairCounts, tree_splits
from aggregator.ensemble.features.graph import build_graph
from aggregator.ensemble.features.space import read_features
from aggregator.ensemble.fit_data import FitData, Sample
from aggregator.ensemble.fitting import fit_model
from aggregator.ensemble.labels import LabelledAnswers, most_to_fit
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.missing_weight import lacks_weight
from aggregator.ensemble.model import Model
from aggregator.ensemble.supervised.suggestions import MOST_CANDIDATES, most_worth_labelling
from aggregator.ensemble.table import AnswerSource, AnswerTable
from aggregator.fit.audit.estimates import make_audit
from aggregator.fit.local_answers import LocalAnswers
from aggregator.fit.scorecard import score_providers

MOST_SAMPLED_ITEMS = 10_000


@dataclass(frozen=True)
class _Source:
    """Where it has probabilities, the table holds the caller's array and not a copy."""

    table: AnswerTable
    method: Method
    data: FitData
    is_answered: Bools
    truth: Ints
    is_random: Bools
    is_learnt: Bools
    review_below: float


class Fit:
    """The outcome of `combine`. Its methods read your arrays again, so don't change those."""

    def __init__(self, source: _Source, model: Model) -> None:
        self._source, self._model = source, model
        self.weights: Floats = model.weights.copy()
        """Each provider's weight. Their absolute values sum to 1."""
        self.fallback: str | None = model.fallback
        """Why every item's answers were averaged, if they were."""

    @property
    def labels(self) -> Ints:
        """Each item's likeliest class, or with `ordinal` its median. It is -1 with no answer."""
        return self._decisions[0]

    @property
    def probabilities(self) -> Floats:
        """An array shaped (items, classes). A row is uniform if nobody answered."""
        return self._decisions[1]

    @property
    def averaged(self) -> Bools:
        """For each item, whether its answers were averaged in place of the method."""
        return self._decisions[2]

    @cached_property
    def confidence(self) -> Floats:
        """For each item, its label's probability, or 0 if it has no label."""
        topped = self._source.method.topped(self.probabilities)
        confidence: Floats = topped.max(axis=1) * (self.labels != GAP)
        return confidence

    @cached_property
    def scores(self) -> Floats:
        """With `ordinal`, each item's expected grade, counted from 0. It is NaN with no answer."""
        if not self._source.method.ordinal:
            raise ConfigError("scores need classes that are in order; give ordinal=True")
        expected = self.probabilities @ np.arange(self._source.table.n_classes)
        return np.where(self.labels == GAP, np.nan, expected)

    @cached_property
    def needs_review(self) -> Bools:
        """For each item, whether it has no label, too little confidence for `review_below` or
        `max_error`, or answers with no more than half of the usual weight.
        """
        is_low = self.confidence < self._model.least_confidence(self._source.review_below)
        *_, is_lacking = self._decisions
        is_unsure = (is_low | is_lacking) & (self._source.truth == GAP)
        is_doubtful: Bools = (self.labels == GAP) | is_unsure
        return is_doubtful

    def scorecard(
        self, providers: Iterable[str] | None = None, classes: Iterable[str] | None = None
    ) -> Scorecard:
        """Rank the providers. Without names, they and the classes are called "0", "1" and so on."""
        source, table = self._source, self._source.table
        rows = np.flatnonzero(source.truth != GAP)
        votes = Answers(table.votes(rows), None, table.n_classes)
        n_learnt = int(source.is_learnt.sum())
        card = score_providers(
            replace(source.data, graph=None),
            LabelledAnswers.of(votes, source.truth[rows], source.is_random[rows]),
            names=_names(providers, table.n_providers, "providers"),
            classes=_names(classes, table.n_classes, "classes"),
            weights=self.weights,
            availability=source.data.counts.answers_given / max(n_learnt, 1),
            n_items=n_learnt,
            is_stream=False,
        )
        return replace(card, warnings=[*card.warnings, *self._model.notes])

    def audit(
        self,
        providers: Iterable[str] | None = None,
        classes: Iterable[str] | None = None,
        *,
        prices: ArrayLike | None = None,
        level: float = 0.9,
    ) -> Audit:
        """Measure the labels against the random true ones. Names are as for `scorecard`."""
        return audit_of(self, providers, classes, prices, level)

    def suggest_labels(self, count: int = 20) -> Ints:
        """Return the positions of the items that are most worth labelling, best first."""
        source, count = self._source, check_count(count, "count", MOST_CANDIDATES)
        unlabelled = np.flatnonzero((source.truth == GAP) & (self.labels != GAP))
        rows = source.table.some_of(unlabelled, MOST_CANDIDATES, fewest=count)
        candidates, known = source.table.rows(rows), source.data.labelled.answers
        decided = source.method.topped(self.probabilities[rows])
        return rows[most_worth_labelling(candidates, decided, known, count)]

    def __repr__(self) -> str:
        return f"Fit({self._source.table.n_items} items, weights={self.weights.round(3)})"

    def _repr_html_(self) -> str:
        rows = [
            [
                str(n),
                str(self.labels[n]),
                f"{self.confidence[n]:.1%}",
                "yes" * int(self.needs_review[n]),
            ]
            for n in range(min(len(self.labels), 10))
        ]
        return as_html(repr(self), [["item", "label", "confidence", "needs review"], *rows])

    @cached_property
    def _decisions(self) -> tuple[Ints, Floats, Bools, Bools]:
        source, model, table = self._source, self._model, self._source.table
        labels = np.empty(table.n_items, dtype=np.int64)
        probabilities = np.empty((table.n_items, table.n_classes))
        averaged, is_lacking = np.zeros((2, table.n_items), dtype=bool)
        counts = source.data.counts
        has_gaps = counts.answers_given.min() < counts.items
        for rows, chunk in table.chunks(dense=model.has_later_stages):
            probabilities[rows], unusable = source.method.predict(model, chunk, table.covers)
            labels[rows] = top_class(source.method.topped(probabilities[rows])).argmax(axis=1)
            averaged[rows] = unusable | (model.fallback is not None)
            if has_gaps:
                is_lacking[rows] = lacks_weight(model.weights, counts, chunk.answered)
        labels[~source.is_answered], averaged[~source.is_answered] = GAP, False
        known = np.flatnonzero(source.truth != GAP)
        labels[known], averaged[known], probabilities[known] = source.truth[known], False, 0
        probabilities[known, labels[known]] = 1
        return labels, probabilities, averaged, is_lacking & source.is_learnt


def audit_of(
    fit: Fit,
    providers: Iterable[str] | None,
    classes: Iterable[str] | None,
    prices: ArrayLike | None,
    level: float,
    served: Ints | None = None,
    local: LocalAnswers | None = None,
    is_asked: Bools | bool = True,
) -> Audit:
    """`served` holds the labels that users were given, if those are the ones to measure.

    `local` describes the items that a local model answered, and `is_asked` marks the others.
    """
    source, model = fit._source, fit._model  # noqa: SLF001
    table, data = source.table, source.data
    if served is not None:
        taught = taught_rows(table, source.is_answered, source.truth)
        data = replace(data, labelled=replace(data.labelled, served=served[taught]))
    return make_audit(
        source.method,
        model,
        data,
        names=_names(providers, table.n_providers, "providers"),
        classes=_names(classes, table.n_classes, "classes"),
        prices=read_amounts(prices, table.n_providers, "prices"),
        level=level,
        unlabelled=fit.probabilities[source.is_answered & is_asked & (source.truth == GAP)],
        is_whole=True,
        as_served=served is not None,
        local=local,
    )


class _Options(Validated):
    review_below: Fraction | None
    max_error: ErrorLimit | None
    ordinal: StrictBool


def combine(
    answers: ArrayLike,
    method: str = "sml",
    *,
    n_classes: int | None = None,
    covers: ArrayLike | None = None,
    families: Sequence[str | None] | None = None,
    seed_weights: ArrayLike | None = None,
    labels: ArrayLike | Mapping[int, int] | None = None,
    chosen_at_random: ArrayLike = True,
    learn_from: ArrayLike = True,
    review_below: float | None = None,
    class_shares: ArrayLike | Mapping[str, float] | Mapping[int, float] | None = None,
    max_error: float | None = None,
    ordinal: bool = False,
    features: ArrayLike | None = None,
) -> Fit:
    """Learn whom to trust from all the answers, then decide every item.

    >>> combine([[0, 0, 1], [1, 1, 1], [2, 2, 0], [0, 1, 0]]).labels
    array([0, 1, 2, 0])

    `method`, `review_below`, `class_shares`, `max_error` and `ordinal` are as for `Aggregator`. The
    classes are named "0", "1" and so on.

    Args:
        answers: Probabilities shaped (items, providers, classes), with a row of NaN for a gap. Each
            vector must sum to within 0.05 of 1. Or integer votes shaped (items, providers), with
            -1, NaN or None for a gap.
        n_classes: The number of classes, if the highest one may be missing from the votes.
        covers: Booleans shaped (providers, classes), for the classes that each provider knows.
        families: For each provider, the name of its family or None.
        seed_weights: For each provider, a starting weight or NaN.
        labels: Each item's true class, with -1 where it is unknown, or `{item: class}`. These items
            keep their true labels.
        chosen_at_random: Whether the labelled items were picked at random. Give one value, or one
            for each item.
        learn_from: False for each item that should be decided but not learnt from.
        features: Numbers shaped (items, width) that describe the items, so that similar ones lend
            each other evidence. A row of NaN marks an item that has none.
    """
    chosen, threshold = (
        find_method(method, ordinal=ordinal is True),
        _Options(review_below=review_below, max_error=max_error, ordinal=ordinal).review_below,
    )
    table = AnswerTable(answers, n_classes, covers)
    truth = read_labels(labels, table.n_items, table.n_classes)
    is_random = read_mask(chosen_at_random, "chosen_at_random", table.n_items)
    groups = read_families(families, table.n_providers)
    seeds = read_amounts(seed_weights, table.n_providers, "seed weights")
    classes = _names(None, table.n_classes, "classes")
    shares = read_class_shares(class_shares, classes)
    is_learnt = read_mask(learn_from, "learn_from", table.n_items)
    features = None if features is None else read_features(features, table.n_items)
    data, is_answered = collect_fit_data(
        table, chosen, groups, is_learnt, seeds, truth, is_random, features
    )
    data = replace(data, class_shares=as_array(shares, classes), max_error=max_error)
    source = _Source(table, chosen, data, is_answered, truth, is_random, is_learnt, threshold or 0)
    fit = Fit(source, fit_model(chosen, data))
    # The caller may reuse an array of probabilities, so those are decided now. Votes can wait, and
    # with many classes the weights alone cost far less.
    if table.has_probabilities or features is not None:
        _ = fit.labels
    return fit


def collect_fit_data(
    table: AnswerSource,
    method: Method,
    families: Ints,
    is_learnt: Bools,
    seeds: Floats,
    truth: Ints,
    is_random: Bools,
    features: NDArray[Any] | None = None,
) -> tuple[FitData, Bools]:
    """Read the table once. Also return which items anyone answered."""
    counts, coded_counts, is_answered = _count(table, method, is_learnt)
    sampled = table.some_of(np.flatnonzero(is_answered & is_learnt), MOST_SAMPLED_ITEMS)
    taught = taught_rows(table, is_answered, truth)
    data = FitData(
        counts=counts,
        coded_counts=coded_counts,
        covers=table.covers,
        families=families,
        seeds=seeds,
        labelled=replace(
            LabelledAnswers.of(table.rows(taught), truth[taught], is_random[taught]),
            is_selective=~is_learnt[taught],
        ),
        draw_sample=partial(_sample, table, sampled),
        splits=tree_splits(table.n_classes),
        ordinal=method.ordinal,
        graph=None if features is None else build_graph(features, table, is_answered & is_learnt),
    )
    return data, is_answered


def taught_rows(table: AnswerSource, is_answered: Bools, truth: Ints) -> Ints:
    most = most_to_fit(table.n_providers, table.n_classes)
    return table.some_of(np.flatnonzero(is_answered & (truth != GAP)), most, fewest=most)


def _count(
    table: AnswerSource, method: Method, is_learnt: Bools
) -> tuple[PairCounts, PairCounts | None, Bools]:
    """Return the counts of votes and of the method's own codes, and which items were answered."""
    splits = tree_splits(table.n_classes)
    counts, coded = PairCounts.empty(table.n_providers, table.n_classes), None
    if method.coding:
        coded = PairCounts.empty(*method.questions(table.covers, splits).shape)
    is_answered = np.empty(table.n_items, dtype=bool)
    for rows, chunk in table.chunks(dense=coded is not None, scored=False):
        is_answered[rows] = chunk.answered.any(axis=1)
        if not is_learnt[rows].all():
            chunk = chunk.of_items(np.flatnonzero(is_learnt[rows]))
        counts.add_chunk(chunk.votes)
        if coded is not None:
            coded.add_codes(method.codes(chunk, splits), chunk.answered)
    return counts, coded, is_answered


def _sample(table: AnswerSource, rows: Ints) -> Sample:
    return Sample.of(table.rows(rows))


def _names(given: Iterable[str] | None, count: int, what: str) -> tuple[str, ...]:
    names = tuple(map(str, range(count))) if given is None else check_names(given, what)
    if len(names) != count:
        raise InputError(f"{what} has {len(names)} names; give {count}")
    return names
