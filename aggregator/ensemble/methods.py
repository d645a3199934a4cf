"""The ways to combine answers, and the one rule for deciding that they all share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.ensemble.answers import Answers, Bools, Floats
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.spectral import spectral_weights

TOO_FEW_PROVIDERS = "fewer than three providers have answered, so agreement says nothing"
WARMING_UP = "warming up: there are not yet more items than providers"
NO_USABLE_WEIGHT = "no provider that answered has a usable weight"


@dataclass(frozen=True)
class Model:
    """What was learnt about M providers. Absolute weights sum to 1."""

    weights: Floats
    fallback: str | None = None

    @classmethod
    def uniform(cls, n_providers: int, fallback: str | None = None) -> "Model":
        return cls(np.ones(n_providers) / max(n_providers, 1), fallback)


@dataclass(frozen=True)
class Method:
    score: Callable[[Answers, Floats], Floats]
    """From answers and weights to (N, K) class scores."""
    learns: bool

    def fit(self, counts: PairCounts) -> Model:
        n_providers = len(counts.shared)
        if not self.learns:
            return Model.uniform(n_providers)
        if np.count_nonzero(counts.answers_given) < 3:
            return Model.uniform(n_providers, TOO_FEW_PROVIDERS)
        weights = spectral_weights(counts.covariances())
        if not weights.any():
            return Model.uniform(n_providers, NO_USABLE_WEIGHT)
        return Model(weights / np.abs(weights).sum())

    def decide(self, answers: Answers, weights: Floats) -> tuple[Floats, Bools]:
        """Return (N, K) probabilities, and which items had to be averaged instead."""
        # A weight may be negative, and so may a score.
        scores = np.maximum(self.score(answers, weights), 0)
        unusable: Bools = scores.sum(axis=1) == 0
        if unusable.any():
            scores[unusable] = answers.weighted_sum(np.ones(len(weights)))[unusable]
            scores[~scores.any(axis=1)] = 1
        return scores / scores.sum(axis=1, keepdims=True), unusable


METHODS = {
    "sml": Method(Answers.weighted_sum, learns=True),
    "vote": Method(lambda answers, weights: answers.hardened().weighted_sum(weights), learns=False),
    "average": Method(Answers.weighted_sum, learns=False),
}


def find_method(name: str) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise ConfigError(f"method {name!r} is unknown; {suggest(name, METHODS)}")
    return METHODS[name]


def top_class(probabilities: Floats) -> Bools:
    """Mark the largest classes. Sums that differ only by rounding count as tied."""
    is_top: Bools = probabilities >= probabilities.max(axis=-1, keepdims=True) - 1e-12
    return is_top
