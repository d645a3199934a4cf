"""Tell from the counts when the paper's weights can't be trusted."""

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.near_copies import FEWEST_SHARED_ITEMS, group_weights_of
from aggregator.ensemble.spectral import spectral_weights

NOISE_LEADS = (
    "some classes are rare or have yet to come, so SML's weights would favour the noisiest provider"
)
ONE_SIDED = (
    "some providers only ever vote for one class or abstain, which SML's weights can't value"
)
# In standard errors, and as a part of the best pair's skill.
_CLEAR_AGREEMENT, _ENOUGH_SKILL = 4.0, 0.4
_SKILL_ROUNDS = 30
_FEWEST_ITEMS, _FEWEST_FOR_EACH_CLASS = 30, 60


def follows_noise(
    counts: PairCounts, covariances: Floats, covers: Bools, groups: Ints, weights: Floats
) -> bool:
    """Say whether these weights come from the providers' own variances, and not their agreement.

    Skill shows only off the covariances' diagonal. A rare class leaves little there, so the leading
    eigenvector turns to whoever varies most. Making the variances equal shows how far it turned.
    """
    votes = counts.both.diagonal(axis1=1, axis2=2)
    if len(distinct := np.unique(groups)) < len(groups):  # Each group stands as its members' mean.
        is_member = distinct[:, None] == groups
        means = is_member / is_member.sum(axis=1, keepdims=True)
        covariances, votes = means @ covariances @ means.T, votes @ means.T
        covers, weights = is_member @ covers, is_member @ weights
    variances, n_providers = covariances.diagonal(axis1=1, axis2=2), len(weights)
    shared = (covariances.sum(axis=(1, 2)) - variances.sum(axis=1)) / n_providers
    excess = variances.max(axis=1) - variances.mean(axis=1)
    if counts.items < _FEWEST_ITEMS or np.mean(excess > 0.1 * np.abs(shared)) < 0.25:
        return False
    votes = votes[:, votes.any(axis=0)]
    commonest = np.median(votes / np.maximum(votes.sum(axis=0), 1e-9), axis=1).max()
    # Among a few balanced items, variances differ by chance.
    if commonest < 0.65 and counts.items < _FEWEST_FOR_EACH_CLASS * len(counts.both):
        return False
    levelled, diagonal = covariances.copy(), np.arange(n_providers)
    levelled[:, diagonal, diagonal] = variances.mean(axis=1, keepdims=True) * (variances > 0)
    other = spectral_weights(levelled, covers, np.ones(n_providers))
    cosine = weights @ other / (np.linalg.norm(weights) * np.linalg.norm(other) + 1e-12)
    # Where one class dominates, a small turn already makes many false alarms of the others.
    return bool(abs(cosine) < np.interp(commonest, [0.6, 0.75], [0.9, 0.99]))


def one_sided(counts: PairCounts) -> Bools:
    """Mark the providers that name one class, and only on items that are likelier to be of it.

    Their answers never vary, so they covary with nobody. What they know is when to answer.
    """
    n_answers, providers = counts.answers_given, np.arange(len(counts.shared))
    is_marked: Bools = (n_answers >= _FEWEST_ITEMS) & (n_answers < 0.95 * counts.items)
    if not is_marked.any():
        return is_marked
    votes = counts.both.diagonal(axis1=1, axis2=2)
    favourite = votes.argmax(axis=0)
    own = votes[favourite, providers]
    n_beside = counts.shared.sum(axis=0) - n_answers + 1e-9
    beside = (counts.voted[favourite, :, providers].sum(axis=1) - own) / n_beside
    usual = (votes[favourite].sum(axis=1) - own) / (n_answers.sum() - n_answers + 1e-9)
    error = np.sqrt(np.abs(usual * (1 - usual)) / np.maximum(np.minimum(n_beside, n_answers), 1e-9))
    is_marked &= (own > 0.98 * n_answers) & (beside - usual > 3 * error + 0.01)
    return is_marked


def never_varies(counts: PairCounts) -> Bools:
    """Mark the providers that have voted for one class on nearly all of many items."""
    favourite = counts.both.diagonal(axis1=1, axis2=2).max(axis=0)
    is_constant: Bools = favourite > np.maximum(0.999 * counts.answers_given, FEWEST_SHARED_ITEMS)
    return is_constant & ~one_sided(counts)


def is_mostly_noise(counts: PairCounts) -> bool:
    """Say whether the providers' votes vary no more together than chance would have them."""
    scores = np.triu(_standard_scores(counts.covariances().sum(axis=0), counts), 1)
    return bool(abs(scores.sum()) < 3 * np.sqrt(np.count_nonzero(scores)))


def ability_to_tell(counts: PairCounts, groups: Ints) -> Floats:
    """Return 1 for a provider that tells the classes apart, and 0 for one that guesses or is stuck.

    It is negative for one that answers the opposite. Two providers' covariance is the product of
    their skills, so those are fitted to the pairs alone, without the variances that mislead SML.
    Where no pair clearly agrees, that fit would follow luck, so every provider gets 1.
    """
    covariance, group_weights = counts.covariances().sum(axis=0), group_weights_of(groups)
    is_pair = (groups[:, None] != groups) & (counts.shared >= _FEWEST_ITEMS)
    is_clear = is_pair & (_standard_scores(covariance, counts) > _CLEAR_AGREEMENT)
    if not is_clear.any():
        return np.ones(len(groups))
    best, has_ally = np.sqrt(covariance[is_clear].max()), is_clear.any(axis=1)
    skills = fit_skills(covariance, is_pair * group_weights, best * has_ally, _SKILL_ROUNDS)
    if group_weights @ np.sign(skills * has_ally) < 0:  # Most providers are better than chance.
        skills = -skills
    is_unknown = ~is_pair.any(axis=1) | one_sided(counts)
    return np.where(is_unknown, 1, np.clip(skills / (_ENOUGH_SKILL * best), -1, 1))


def fit_skills(agreement: Floats, pair_weights: Floats, start: Floats, n_rounds: int) -> Floats:
    """Return the skills whose products best match each pair's agreement, by least squares."""
    skills, weighted = start, pair_weights * agreement
    for _ in range(n_rounds):
        skills = (skills + weighted @ skills / (pair_weights @ skills**2 + 1e-9)) / 2
    return skills


def _standard_scores(covariance: Floats, counts: PairCounts) -> Floats:
    scales = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
    scores: Floats = covariance / np.outer(scales, scales) * np.sqrt(counts.shared)
    return scores
