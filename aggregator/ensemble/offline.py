"""Combine answers that are all in hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from aggregator._errors import InputError
from aggregator._scorecard import Scorecard
from aggregator._validation import Fraction, Validated, check_count, check_names
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.arguments import read_families, read_labels, read_mask, read_seeds
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.evidence import Evidence, Sample
from aggregator.ensemble.lessons import MOST_CANDIDATES, MOST_LESSONS, Lessons, most_worth_labelling
from aggregator.ensemble.methods import Method, find_method, tree_splits
from aggregator.ensemble.model import fit_model, top_class
from aggregator.ensemble.scoring import score_providers
from aggregator.ensemble.table import AnswerTable, Table

MOST_SAMPLED_ITEMS = 10_000


@dataclass(frozen=True)
class _Source:
    """Holds the caller's array, not a copy."""

    table: AnswerTable
    evidence: Evidence
    truth: Ints
    is_random: Bools
    n_learnt: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """The outcome of `combine`. Its methods read the answers again, so leave those unchanged."""

    labels: Ints
    """(items,): the most probable class, or -1 where nobody answered."""
    probabilities: Floats
    """(items, classes); uniform where nobody answered."""
    confidence: Floats
    """(items,): the label's probability, or 0 where there is no label."""
    needs_review: Bools
    """(items,): there is no label, or the confidence is under `review_below`."""
    weights: Floats
    """(providers,). Absolute values sum to 1."""
    fallback: str | None
    """None, or why plain averaging was used for every item."""
    averaged: Bools
    """(items,): where plain averaging stood in for the method."""
    _source: _Source = field(repr=False)

    def scorecard(
        self, providers: Iterable[str] | None = None, classes: Iterable[str] | None = None
    ) -> Scorecard:
        """Rank the providers. Without names, they and the classes are called "0", "1" and so on."""
        source, table = self._source, self._source.table
        rows = np.flatnonzero(source.truth != GAP)
        votes = Answers(table.votes(rows), None, table.n_classes)
        return score_providers(
            source.evidence,
            Lessons(votes, source.truth[rows], source.is_random[rows]),
            names=_names(providers, table.n_providers, "providers"),
            classes=_names(classes, table.n_classes, "classes"),
            weights=self.weights,
            availability=source.evidence.counts.answers_given / max(source.n_learnt, 1),
            n_items=source.n_learnt,
            is_stream=False,
        )

    def suggest_labels(self, count: int = 20) -> Ints:
        """Return the unlabelled items that are most worth labelling, the most useful first."""
        source, count = self._source, check_count(count, "count", MOST_CANDIDATES)
        unlabelled = np.flatnonzero((source.truth == GAP) & (self.labels != GAP))
        rows = source.table.some_of(unlabelled, MOST_CANDIDATES, fewest=count)
        candidates, known = source.table.rows(rows), source.evidence.lessons.answers
        return rows[most_worth_labelling(candidates, self.probabilities[rows], known, count)]


class _Review(Validated):
    review_below: Fraction | None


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
) -> Fit:
    """Learn whom to trust from all the answers, then decide every item.

    `answers` is either probabilities shaped (items, providers, classes), with a row of NaN for
    no answer, or integer votes shaped (items, providers), with -1 for no answer. The other
    arguments are described in docs/reference.md.

    >>> combine([[0, 0, 1], [1, 1, 1], [2, 2, 0], [0, 1, 0]]).labels
    array([0, 1, 2, 0])
    """
    chosen, threshold = find_method(method), _Review(review_below=review_below).review_below
    table = AnswerTable(answers, n_classes, covers)
    truth = read_labels(labels, table.n_items, table.n_classes)
    is_random = read_mask(chosen_at_random, "chosen_at_random", table.n_items)
    groups = read_families(families, table.n_providers)
    seeds = read_seeds(seed_weights, table.n_providers)
    is_learnt = read_mask(learn_from, "learn_from", table.n_items)
    evidence, is_answered = study(table, chosen, groups, is_learnt, seeds, truth, is_random)
    model = fit_model(chosen, evidence, tree_splits(table.n_classes))

    decided = np.empty(table.n_items, dtype=np.int64)
    probabilities = np.empty((table.n_items, table.n_classes))
    averaged = np.empty(table.n_items, dtype=bool)
    for rows, chunk in table.chunks(dense=model.has_later_stages):
        probabilities[rows], unusable = model.decide(chosen, chunk, table.covers)
        decided[rows] = top_class(probabilities[rows]).argmax(axis=1)
        averaged[rows] = unusable | (model.fallback is not None)
    decided[~is_answered], averaged[~is_answered] = GAP, False
    known = np.flatnonzero(truth != GAP)
    decided[known], averaged[known], probabilities[known] = truth[known], False, 0
    probabilities[known, truth[known]] = 1
    confidence = probabilities.max(axis=1) * (decided != GAP)
    return Fit(
        labels=decided,
        probabilities=probabilities,
        confidence=confidence,
        needs_review=(decided == GAP) | (confidence < (threshold or 0)),
        weights=model.weights,
        fallback=model.fallback,
        averaged=averaged,
        _source=_Source(table, evidence, truth, is_random, int(is_learnt.sum())),
    )


def study(
    table: Table,
    method: Method,
    families: Ints,
    is_learnt: Bools,
    seeds: Floats,
    truth: Ints,
    is_random: Bools,
) -> tuple[Evidence, Bools]:
    """Read the table once. Also return which items anyone answered."""
    counts, coded_counts, is_answered = _count(table, method, is_learnt)
    sampled = table.some_of(np.flatnonzero(is_answered & is_learnt), MOST_SAMPLED_ITEMS)
    taught = table.some_of(np.flatnonzero(is_answered & (truth != GAP)), MOST_LESSONS)
    evidence = Evidence(
        counts=counts,
        coded_counts=coded_counts,
        covers=table.covers,
        families=families,
        seeds=seeds,
        lessons=Lessons(table.rows(taught), truth[taught], is_random[taught]),
        draw_sample=partial(_sample, table, sampled),
    )
    return evidence, is_answered


def _count(
    table: Table, method: Method, is_learnt: Bools
) -> tuple[PairCounts, PairCounts | None, Bools]:
    """Return the counts of votes and of the method's own codes, and which items were answered."""
    splits = tree_splits(table.n_classes)
    counts, coded = PairCounts.empty(table.n_providers, table.n_classes), None
    if method.coding:
        coded = PairCounts.empty(*method.questions(table.covers, splits).shape)
    is_answered = np.empty(table.n_items, dtype=bool)
    for rows, chunk in table.chunks(dense=coded is not None):
        is_answered[rows] = chunk.answered.any(axis=1)
        if not is_learnt[rows].all():
            chunk = chunk.of_items(np.flatnonzero(is_learnt[rows]))
        counts.add_chunk(chunk.votes)
        if coded is not None:
            coded.add_codes(method.codes(chunk, splits), chunk.answered)
    return counts, coded, is_answered


def _sample(table: Table, rows: Ints) -> Sample:
    return Sample.of(table.rows(rows))


def _names(given: Iterable[str] | None, count: int, what: str) -> tuple[str, ...]:
    names = tuple(map(str, range(count))) if given is None else check_names(given, what)
    if len(names) != count:
        raise InputError(f"{what} has {len(names)} names; give {count}")
    return names
