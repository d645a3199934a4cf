"""Estimate how good each provider is from agreement, in the same way whichever method decides."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator.ensemble.answers import GAP, Answers, Floats, Ints, softmax, top_class
from aggregator.ensemble.assumptions import broken_assumptions
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.crowd import fit_crowd
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import fit_model
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.ensemble.near_copies import agreements, declared_groups, group_weights_of
from aggregator.ensemble.safety import NOISE_LEADS, ONE_SIDED
from aggregator.ensemble.sparse import SparseAnswers, as_sparse

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

FEWEST_ITEMS, FEWEST_ANSWERS = 50, 30
_DAWID_SKENE_ROUNDS = 10


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Each array starts with an axis of providers."""

    cannot_tell: str | None
    class_counts: Floats
    """(M, 3, K): right votes, votes and true items, if the best guess at each class were true."""
    n_judged: Ints
    """How many answers those counts rest on."""
    with_others: Floats
    """How often its vote equals another provider's, or NaN."""
    n_answers: Floats
    availability: Floats
    groups: Ints
    """Near-copies have the same number."""
    warnings: list[str]


def among_providers(fit: "Fit") -> Agreement:
    data, is_stream = replace(fit.roles.taught_data, graph=None), fit.data.history is not None
    answers, counts = data.sample.answers, data.counts
    cannot_tell, beliefs = _why_no_telling(data), None
    class_counts = np.zeros((len(data.covers), 3, answers.n_classes))
    if cannot_tell is None:
        beliefs = _beliefs(data)
        shares = beliefs * data.sample.importance[:, None]
        n_named = answers.by_vote(shares.sum(axis=1, keepdims=True))
        class_counts = np.stack([answers.hits(shares), n_named, answers.answered.T @ shares], 1)
    n_shared = counts.shared * (1 - np.eye(len(data.covers)))
    availability = counts.answers_given / max(fit.data.is_learnt.sum(), 1)
    names, classes = fit.data.panel.names, fit.data.classes
    return Agreement(
        cannot_tell=cannot_tell,
        class_counts=class_counts,
        n_judged=answers.answered.sum(axis=0),
        with_others=ratio((agreements(counts)[0] * n_shared).sum(axis=1), n_shared.sum(axis=1)),
        n_answers=counts.answers_given,
        availability=_answered_since_joining(answers) if is_stream else availability,
        groups=data.near_copies.similar,
        warnings=broken_assumptions(data, beliefs, names, classes, is_stream=is_stream),
    )


def among_workers(fit: "Fit") -> Agreement:
    """A crowd has too many pairs of workers to count, so this goes by its list of answers."""
    data, rows = fit.data, np.flatnonzero(fit.data.is_learnt)
    answers, families = as_sparse(data.answers, rows), declared_groups(data.panel.families)
    beliefs = np.nan_to_num(fit_crowd(answers, METHODS["sml"], families).pool(answers))
    truth = data.labels.kept[rows]
    beliefs[truth != GAP] = truth[truth != GAP, None] == np.arange(answers.n_classes)
    n_beside = np.bincount(answers.items)[answers.items] - 1
    # A lone answer can only agree with itself.
    is_judged = (n_beside > 0) | (truth[answers.items] != GAP)
    n_judged = np.bincount(answers.providers[is_judged], minlength=answers.n_providers)
    n_answers = np.bincount(answers.providers, minlength=answers.n_providers).astype(float)
    too_few = (
        "cannot tell which providers are best, "
        f"since no provider shares {FEWEST_ANSWERS} items with others"
    )
    return Agreement(
        cannot_tell=too_few if n_judged.max() < FEWEST_ANSWERS else None,
        class_counts=_class_counts(answers.only(is_judged), beliefs),
        n_judged=n_judged,
        with_others=_agreement_of_workers(answers, n_beside),
        n_answers=n_answers,
        availability=n_answers / answers.n_items,
        groups=families,
        warnings=[],
    )


def ratio(part: Floats | Ints, whole: Floats | Ints, least: float = 1e-9) -> Floats:
    """Divide, and give NaN where `whole` is under `least`."""
    return np.where(whole >= least, part / np.maximum(whole, least), np.nan)


def _why_no_telling(data: FitData) -> str | None:
    if (n_items := len(data.sample.importance)) < FEWEST_ITEMS:
        return (
            f"cannot tell which providers are best from fewer than {FEWEST_ITEMS} items, "
            f"and the count is {n_items}"
        )
    answered = data.sample.answers.answered
    # A lone answer can only agree with itself.
    is_heard = answered[answered.sum(axis=1) > 1].sum(axis=0) >= FEWEST_ANSWERS
    if len(set(data.near_copies.similar[is_heard].tolist())) < 3:
        return (
            "cannot tell which providers are best with fewer than three independent providers "
            f"that share items; add some, or give {FEWEST_LABELS} or more true labels"
        )
    return None


def _beliefs(data: FitData) -> Floats:
    """Return (N, K): the best guess at each sampled item's class."""
    method, sample = find_method("refined", ordinal=data.ordinal), data.sample
    if data.ordinal and data.coded_counts is None:  # The method in use doesn't learn.
        codes = method.codes(sample.answers, data.splits)
        counts = PairCounts.empty(*codes.shape[1:])
        counts.add_codes(codes, sample.answers.answered)
        data = replace(data, coded_counts=counts, draw_sample=lambda: sample)
    model = fit_model(method, data)
    is_top = top_class(method.predict_on_top(model, sample.answers, data.covers))
    beliefs: Floats = is_top / is_top.sum(axis=1, keepdims=True)
    if model.correction or model.class_biases is not None or len(beliefs) < beliefs.shape[1]:
        return beliefs
    if data.ordinal:  # Dawid-Skene knows no order, and would undo the alignment.
        return beliefs
    if model.fallback in (NOISE_LEADS, ONE_SIDED):  # Dawid-Skene would fail for the same reason.
        return beliefs
    # `refined` leans on the majority, which flatters its members. Plain Dawid-Skene decides
    # worse, but measures better.
    votes, group_weights = sample.answers.votes, group_weights_of(data.near_copies.merged)
    pseudo_counts = np.eye(beliefs.shape[1]) + 1 / beliefs.shape[1]
    for _ in range(_DAWID_SKENE_ROUNDS):
        weighted = beliefs * sample.importance[:, None]
        tables = sample.answers.confusions(weighted) + pseudo_counts
        logs = np.log(tables / tables.sum(axis=2, keepdims=True)) * group_weights[:, None, None]
        scores = np.tile(np.log(weighted.sum(axis=0) + 1), (len(votes), 1))
        for cast, by_vote in zip(votes.T, logs.transpose(0, 2, 1), strict=True):
            scores += by_vote[np.maximum(cast, 0)] * (cast >= 0)[:, None]
        beliefs = softmax(scores)
    return beliefs


def _answered_since_joining(answers: Answers) -> Floats:
    """Count from each provider's first answer, so that joining late isn't held against it."""
    n_since_first = np.count_nonzero(answers.answered.cumsum(axis=0), axis=0)
    shares: Floats = answers.answered.sum(axis=0) / np.maximum(n_since_first, 1)
    return shares if len(answers.votes) else shares * np.nan


def _class_counts(answers: SparseAnswers, beliefs: Floats) -> Floats:
    m, k = answers.n_providers, answers.n_classes
    n_true = [np.bincount(answers.providers, column[answers.items], m) for column in beliefs.T]
    cast = answers.only(answers.votes >= 0)
    cells = cast.providers * k + cast.votes
    n_right = np.bincount(cells, beliefs[cast.items, cast.votes], m * k).reshape(m, k)
    n_named = np.bincount(cells, minlength=m * k).reshape(m, k)
    return np.stack([n_right, n_named, np.transpose(n_true)], axis=1)


def _agreement_of_workers(answers: SparseAnswers, n_beside: Ints) -> Floats:
    votes, m = answers.votes, answers.n_providers
    cells = np.where(votes >= 0, answers.items * answers.n_classes + votes, -1)
    _, kinds, counts = np.unique(cells, return_inverse=True, return_counts=True)
    n_same = np.bincount(answers.providers, np.where(votes >= 0, counts[kinds] - 1, 0), m)
    return ratio(n_same, np.bincount(answers.providers, n_beside, m))
