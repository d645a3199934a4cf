"""`sml`: a weighted sum, whose weights are the Spectral Meta-Learner's."""

from dataclasses import replace

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.methods.base import Method
from aggregator.ensemble.model import NO_USABLE_WEIGHT, WARMING_UP, Model
from aggregator.ensemble.near_copies import group_weights_of
from aggregator.ensemble.safety import (
    NOISE_LEADS,
    ONE_SIDED,
    ability_to_tell,
    follows_noise,
    never_varies,
    one_sided,
)
from aggregator.ensemble.spectral import spectral_weights

TOO_FEW_PROVIDERS = "fewer than three independent providers have answered"
NO_OVERLAP = "no two providers have answered the same item"


class Spectral(Method):
    def fit(self, data: FitData) -> Model:
        return self.fit_weights(data, data.families)

    def fit_weights(self, data: FitData, groups: Ints) -> Model:
        """Providers that have the same number in `groups` count as one."""
        group_weights = group_weights_of(groups)
        if data.n_groups(groups) < 3:
            return fallback_model(data, group_weights * _varying(data), TOO_FEW_PROVIDERS)
        if data.is_warming_up:
            return fallback_model(data, group_weights, WARMING_UP)
        if not np.triu(data.counts.shared, 1).any():
            return fallback_model(data, group_weights, NO_OVERLAP)
        covariances = ((self.coding and data.coded_counts) or data.counts).covariances()
        questions = self.questions(data.covers, data.splits)
        weights = spectral_weights(covariances, questions, group_weights)
        if not weights.any():
            return fallback_model(data, group_weights, NO_USABLE_WEIGHT)
        if one_sided(data.counts).any():
            return Model.of_weights(_equal_weights(data, groups), ONE_SIDED)
        if follows_noise(data.counts, covariances, questions, groups, weights):
            return replace(
                Model.of_weights(_equal_weights(data, groups), NOISE_LEADS), takes_votes=True
            )
        return Model.of_weights(data.with_seeds(weights))


def _equal_weights(data: FitData, groups: Ints) -> Floats:
    """Providers that always vote alike must not outvote those that can tell."""
    weights: Floats = group_weights_of(groups) * ability_to_tell(data.counts, groups).clip(0)
    return weights


def _varying(data: FitData) -> Bools:
    """Mark the providers whose votes vary, or all of them if none does."""
    varies = ~never_varies(data.counts)
    return varies if varies[data.counts.answers_given > 0].any() else np.ones(len(varies), bool)


def fallback_model(data: FitData, group_weights: Floats, reason: str) -> Model:
    seeds = data.seeds
    if not (seeds > 0).any():
        return Model.of_weights(group_weights, reason)
    filled = np.where(np.isnan(seeds), np.nanmean(seeds), seeds)
    return Model.of_weights(group_weights * filled, f"{reason}; the seeded weights were used")


METHOD = Spectral("sml", position=1, learns=True)
