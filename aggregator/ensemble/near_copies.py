"""Find providers that are near-copies of each other, so that each group counts as one provider.

Agreeing a lot is not enough to count as a copy, since good providers agree too. Agreement beyond
chance (Cohen's κ) between independent providers is about sᵢ·sⱼ, for skills s. So two reference
providers a and b give what a pair's own κ should be: κ(pair, a) · κ(pair, b) / κ(a, b). Near-copies
are much closer than that.

References that share their mistakes make two excellent providers look like copies, and merging
those is ruinous. But excellent providers differ on the hard items, and a copy differs anywhere. So
only pairs whose differences look like noise are merged, and the rest are just reported. So is a
pair that outclasses its references, unless it never differs: as copies, they would do less harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts

FEWEST_SHARED_ITEMS = 50
MOST_DISAGREEMENT = 0.125
# Two providers that agree on a rare class's only few items are not yet shown to be copies.
_FEWEST_CHANCES_TO_DIFFER = 20
# Distances are 1 - κ: 0 for exact copies, and 1 for providers that agree only by chance.
_AS_GOOD_AS_EXACT, _FARTHEST = 0.005, 0.5
# How many times closer than their skill explains a pair must be.
_CLOSER_TO_MERGE, _CLOSER_TO_REPORT = 1.3, 2.0
# In standard deviations of difficulty. Noise gives 0, and real providers 0.5 to 2.
_HARDER_THAN_NOISE = 0.4
_HARDLY_RELATED, _LUCK = 0.03, 3.0
# The votes of one of two references must vary at least this part as much as the pair's.
_LEAST_VARIETY = 0.5
# A pair's skill as a multiple of its reference providers'. With no third copy, equal is enough.
_OUTCLASSES = 1.25


@dataclass(frozen=True)
class NearCopies:
    """Each array gives every provider the number of its group."""

    similar: Ints
    """Near-copies and declared families."""
    merged: Ints
    """Those of them that count as one provider."""


def declared_groups(families: Sequence[str | None]) -> Ints:
    firsts = [j if name is None else families.index(name) for j, name in enumerate(families)]
    return np.array(firsts, dtype=np.int64)


def group_weights_of(groups: Ints) -> Floats:
    group_weights: Floats = 1 / np.bincount(groups)[groups]
    return group_weights


def agreements(counts: PairCounts) -> tuple[Floats, Floats]:
    """Return each pair's share of equal votes, and its κ, which is NaN on too little evidence."""
    voted, shared = counts.voted, np.maximum(counts.shared, 1e-9)
    decided = voted.sum(axis=0)
    decided = np.maximum(np.maximum(decided, decided.T), 1e-9)
    same = counts.both.sum(axis=0) / decided
    chance = (voted * voted.transpose(0, 2, 1)).sum(axis=0) / (shared * decided)
    is_known = (counts.shared >= FEWEST_SHARED_ITEMS) & (chance < 0.99)
    return same, np.where(is_known, (same - chance) / np.maximum(1 - chance, 0.01), np.nan)


def find_near_copies(counts: PairCounts, sample: Answers, declared: Ints) -> NearCopies:
    same, kappa = agreements(counts)
    similar, merged = declared.copy(), declared.copy()
    votes = counts.both.diagonal(axis1=1, axis2=2)
    shares = votes / np.maximum(votes.sum(axis=0), 1e-9)
    unlike_by_chance = (1 - shares.T @ shares).clip(1e-9)
    is_close = (same >= 1 - MOST_DISAGREEMENT) & (kappa >= 1 - _FARTHEST)
    could_differ = counts.shared * unlike_by_chance >= _FEWEST_CHANCES_TO_DIFFER
    pairs = np.argwhere(np.triu(is_close & could_differ, 1))
    variety, n_examined = unlike_by_chance.diagonal(), 0
    # κ falls where a reference favours one class, and Matthews's correlation doesn't.
    correlations = kappa * unlike_by_chance / np.sqrt(np.outer(variety, variety))
    for pair in pairs[np.argsort(-kappa[tuple(pairs.T)], kind="stable")]:
        i, j = pair
        if merged[i] == merged[j]:
            continue
        # A provider's copies are among its closest pairs, so hundreds of providers stay cheap.
        if (n_examined := n_examined + 1) > 4 * len(declared):
            break
        distance = 1 - kappa[i, j]
        is_exact, is_identical = distance <= _AS_GOOD_AS_EXACT, same[i, j] > 1 - 1e-9
        is_lopsided = variety < _LEAST_VARIETY * variety[pair].min()
        expected = _expected_distance(correlations, pair, counts.shared[i, j], is_lopsided)
        if expected is None:
            is_copy = is_similar = is_exact
        else:
            explained, outclasses = expected
            is_similar = is_identical or explained > _CLOSER_TO_REPORT * distance
            is_copy = (
                explained > _CLOSER_TO_MERGE * distance
                and (is_identical or not outclasses)
                and (is_exact or _differ_at_random(sample, pair, kappa))
            )
        for groups, joins in ((similar, is_similar or is_copy), (merged, is_copy)):
            if joins:
                groups[groups == groups[j]] = groups[i]
    return NearCopies(similar, merged)


def _expected_distance(
    kappa: Floats, pair: Ints, n_items: float, is_lopsided: Bools
) -> tuple[float, bool] | None:
    """Return the least distance that independent errors would leave, if the others can tell.

    Say also whether the pair outclasses them.
    """
    to_pair = kappa[pair].mean(axis=0)
    to_pair[pair] = np.nan
    products = np.outer(to_pair, to_pair)
    # Beside providers that guess, answer the opposite or are stuck, all good ones look alike.
    beyond_luck = max(_HARDLY_RELATED, _LUCK / np.sqrt(n_items))
    can_tell = (kappa > beyond_luck) & (kappa < 1 - _AS_GOOD_AS_EXACT)
    # A third copy would vouch for the other two.
    is_other = (to_pair > 0) & (to_pair < 1 - _AS_GOOD_AS_EXACT)
    can_tell &= is_other & is_other[:, None] & ~(is_lopsided & is_lopsided[:, None])
    is_apart = 1 - to_pair > 2 * (1 - kappa[tuple(pair)]) + 0.02
    has_third_copy = (~is_apart & np.isfinite(to_pair)).any()
    for reference_providers in (can_tell & is_apart & is_apart[:, None], can_tell):
        if reference_providers.any():
            between = kappa[reference_providers]
            own = products[reference_providers].sum() / between.sum()
            sampling_error = own * (1 / between.mean() - 1) / np.sqrt(n_items)
            lead = _OUTCLASSES if has_third_copy else 1
            return float(1 - own - 2 * sampling_error), bool(own > lead**2 * between.mean())
    return None


def _differ_at_random(sample: Answers, pair: Ints, kappa: Floats) -> bool:
    """An item is hard if the pair is unsure, or if the others or its nearest three disagree."""
    rows = np.flatnonzero(sample.answered[:, pair].all(axis=1))
    differ: Bools = sample.votes[rows, pair[0]] != sample.votes[rows, pair[1]]
    if not differ.any():
        return False
    nearest_first = np.argsort(-kappa[pair].mean(axis=0), kind="stable")
    others = sample.votes[rows[:, None], nearest_first[~np.isin(nearest_first, pair)]]

    def shortfall(ease: Floats) -> float:
        return float((ease.mean() - ease[differ].mean()) / (ease.std() + 1e-6))

    harder = max(
        shortfall(_unanimity(votes, sample.n_classes)) for votes in (others, others[:, :3])
    )
    if sample.probabilities is not None:
        # Real providers are far less sure where they differ, so this sign can be scaled down.
        confidence = sample.probabilities[rows[:, None], pair].max(axis=(1, 2))
        harder = max(harder, shortfall(confidence) / 3)
    return bool(harder + 1 / np.sqrt(differ.sum()) < _HARDER_THAN_NOISE)


def _unanimity(votes: Ints, n_classes: int) -> Floats:
    has_voted = votes >= 0
    shares = has_voted / np.maximum(has_voted.sum(axis=1, keepdims=True), 1)
    unanimity: Floats = (Answers(votes, None, n_classes).weighted_sum(shares) ** 2).sum(axis=1)
    return unanimity
