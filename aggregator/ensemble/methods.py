"""The ways to combine answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from aggregator._errors import ConfigError
from aggregator._validation import suggest
from aggregator.ensemble.answers import Answers, Bools, Floats

Rule = Callable[[Answers, Floats, Bools], Floats]
"""From answers, (M,) weights and (M, K) coverage to (N, K) class scores."""


@dataclass(frozen=True)
class Method:
    rule: Rule = Answers.weighted_sum
    learns: bool = False
    """Its weights are SML's. Otherwise they are equal."""
    coding: Literal["soft", "tree"] | None = None
    """What SML takes covariances of, if not the votes."""
    refines: bool = False

    def codes(self, answers: Answers, splits: Bools) -> Floats:
        """Return (N, M, questions) numbers from 0 to 1."""
        if self.coding == "soft":
            return answers.dense()
        sides: Bools = splits[np.maximum(answers.votes, 0)] & (answers.votes >= 0)[..., None]
        return sides.astype(np.float64)

    def questions(self, covers: Bools, splits: Bools) -> Bools:
        """Return (M, questions): which of them each provider can answer either way."""
        return (covers @ splits) & (covers @ ~splits) if self.coding == "tree" else covers


@cache
def tree_splits(n_classes: int) -> Bools:
    """Return (K, ⌈log₂ K⌉): whether a class is under its node's positive child, at each level."""
    rng = np.random.default_rng(0)
    splits = np.zeros((n_classes, (n_classes - 1).bit_length()), dtype=bool)
    nodes = [np.arange(n_classes)]
    for level in splits.T:
        children = [np.array_split(node, 2) for node in nodes]
        for pair in children:
            level[pair[rng.integers(2)]] = True
        nodes = [child for pair in children for child in pair]
    splits.flags.writeable = False
    return splits


def _vote(answers: Answers, weights: Floats, covers: Bools) -> Floats:
    return answers.hardened().weighted_sum(weights, covers)


def _by_entropy(answers: Answers, weights: Floats, covers: Bools) -> Floats:
    if (p := answers.probabilities) is not None:
        entropies = -(p * np.log(np.maximum(p, 1e-300))).sum(axis=2)
        # Certain answers would weigh infinitely much; the floor has them share the weight.
        weights = weights / np.maximum(entropies, 1e-9) ** 2
    return answers.weighted_sum(weights, covers)


def _by_margin(answers: Answers, weights: Floats, covers: Bools) -> Floats:
    if (p := answers.probabilities) is not None:
        top_two = np.partition(p, -2, axis=2)
        weights = weights * (top_two[..., -1] - top_two[..., -2]) ** 2
    return answers.weighted_sum(weights, covers)


METHODS = {
    "sml": Method(learns=True),
    "refined": Method(learns=True, refines=True),
    "vote": Method(_vote),
    "average": Method(),
    "entropy": Method(_by_entropy),
    "margin": Method(_by_margin),
    "sml-soft": Method(learns=True, coding="soft"),
    "sml-tree": Method(learns=True, coding="tree"),
}


def find_method(name: str) -> Method:
    if not isinstance(name, str) or name not in METHODS:
        raise ConfigError(f"method {name!r} is unknown; {suggest(name, METHODS)}")
    return METHODS[name]
