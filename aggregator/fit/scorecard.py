"""Work out a scorecard. Its estimates are the same whichever method decides the items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aggregator._results import ProviderScore, Scorecard
from aggregator.ensemble.answers import GAP, Answers, Floats, Ints, softmax, top_class
from aggregator.ensemble.assumptions import broken_assumptions
from aggregator.ensemble.class_scores import class_scores
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.fitting import fit_model
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.near_copies import agreements, group_weights_of
from aggregator.ensemble.safety import NOISE_LEADS, ONE_SIDED

FEWEST_ITEMS, FEWEST_ANSWERS, FEWEST_LABELS = 50, 30, 20
_FEWEST_OF_A_CLASS, _FEWEST_TO_MEASURE = 5, 20
_DAWID_SKENE_ROUNDS = 10
_Z_90 = 1.6449


def score_providers(
    data: FitData,
    labelled: LabelledAnswers,
    *,
    names: Sequence[str],
    classes: Sequence[str],
    weights: Floats,
    availability: Floats,
    n_items: int,
    is_stream: bool,
) -> Scorecard:
    """`labelled` holds every true label, where `data` may hold only so many."""
    counts, random = data.counts, np.flatnonzero(labelled.is_random)
    votes = labelled.answers.votes[random]
    hits = (votes == labelled.truth[random, None]).sum(axis=0)
    trials = labelled.answers.answered[random].sum(axis=0)
    low, high = _wilson_interval(hits, trials)

    cannot_tell, beliefs = _why_no_telling(data), None
    by_class = np.full(data.covers.shape, np.nan)
    accuracies = np.where(trials >= FEWEST_LABELS, hits / np.maximum(trials, 1), np.nan)
    if cannot_tell is None:
        beliefs = _beliefs(data)
        estimates, by_class = _accuracies(data, beliefs)
        # Shared mistakes raise every estimate alike, and labels measure that better than they
        # measure any one provider.
        excess = np.nansum(estimates * trials - hits) / (trials.sum() + FEWEST_LABELS * len(hits))
        estimates, by_class = np.clip(estimates - excess, low, high), (by_class - excess).clip(0, 1)
        accuracies = np.where(np.isnan(estimates), accuracies, estimates)
    elif not np.isnan(accuracies).all():
        cannot_tell = None

    # Labels measure. Agreement only estimates, but it has many more items to go on.
    is_measured = trials >= _FEWEST_TO_MEASURE * len(classes) if beliefs is not None else trials > 0
    by_kind = _class_counts(Answers(votes, None, len(classes)), labelled.truth[random])
    if beliefs is not None:
        estimated = _class_counts(data.sample.answers, beliefs * data.sample.importance[:, None])
        by_kind = np.where(is_measured[:, None], by_kind, estimated)
    for_classes = [
        class_scores(h, v, t, classes, _FEWEST_OF_A_CLASS) for h, v, t in by_kind.swapaxes(0, 1)
    ]

    same, _ = agreements(counts)
    with_others = counts.shared * (1 - np.eye(len(names)))
    agreement = _ratio((same * with_others).sum(axis=1), with_others.sum(axis=1), 1e-9)
    ranks = 1 + (accuracies > accuracies[:, None] + 1e-12).sum(axis=1)
    scores = [
        ProviderScore(
            name=names[j],
            rank=None if np.isnan(accuracies[j]) else int(ranks[j]),
            weight=float(weights[j]),
            estimated_accuracy=_known(accuracies[j]),
            estimated_accuracy_by_class=dict(zip(classes, map(_known, by_class[j]), strict=True)),
            precision=for_classes[j]["precision"],
            recall=for_classes[j]["recall"],
            f1=for_classes[j]["f1"],
            accuracy_interval=(float(low[j]), float(high[j])) if trials[j] else None,
            agreement=_known(agreement[j]),
            answers=round(counts.answers_given[j]),
            availability=_known(availability[j]),
        )
        for j in np.argsort(-accuracies, kind="stable").tolist()
    ]
    groups = data.near_copies.similar
    return Scorecard(
        providers={score.name: score for score in scores},
        cannot_tell=cannot_tell,
        warnings=broken_assumptions(data, beliefs, names, classes, is_stream=is_stream),
        near_copies=[
            [names[j] for j in np.flatnonzero(groups == group).tolist()]
            for group in np.flatnonzero(np.bincount(groups) > 1)
        ],
        items=n_items,
        labels=len(labelled.truth),
    )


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
    is_top = top_class(method.topped(method.predict(model, sample.answers, data.covers)[0]))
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


def _accuracies(data: FitData, beliefs: Floats) -> tuple[Floats, Floats]:
    answers, weighted = data.sample.answers, beliefs * data.sample.importance[:, None]
    hits = answers.hits(weighted)
    trials = answers.answered.T @ weighted
    overall = _ratio(hits.sum(axis=1), trials.sum(axis=1), 1e-9)
    overall[answers.answered.sum(axis=0) < FEWEST_ANSWERS] = np.nan
    by_class = _ratio(hits, trials, _FEWEST_OF_A_CLASS)
    by_class[np.isnan(overall)] = np.nan
    return overall, by_class


def _class_counts(answers: Answers, truth: Floats | Ints) -> Floats:
    """Return (3, M, K): hits, votes and true items. `truth` is (N,) classes or (N, K) shares."""
    if truth.ndim == 2:
        shares = truth.astype(np.float64)
        sizes, hits = shares.sum(axis=1, keepdims=True), answers.hits(shares)
        return np.array([hits, answers.by_vote(sizes), answers.answered.T @ shares])
    classes = np.where(answers.answered, truth[:, None].astype(np.int64), GAP)
    ones, n_true = np.ones((len(truth), 1)), Answers(classes, None, answers.n_classes)
    hits = answers.by_vote((answers.votes == truth[:, None]).astype(np.float64))
    return np.array([hits, answers.by_vote(ones), n_true.by_vote(ones)])


def _wilson_interval(hits: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """With no trials, it runs from 0 to 1."""
    width = _Z_90 * np.sqrt(hits * (trials - hits) / np.maximum(trials, 1) + _Z_90**2 / 4)
    middle, total = hits + _Z_90**2 / 2, trials + _Z_90**2
    return np.maximum((middle - width) / total, 0), np.minimum((middle + width) / total, 1)


def _ratio(part: Floats, whole: Floats, least: float) -> Floats:
    return np.where(whole >= least, part / np.maximum(whole, least), np.nan)


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
