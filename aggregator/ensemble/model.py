"""What a method has learnt.

A decision has up to five stages: the method's weighted sum, the method's own adjustment of it, the
evidence of similar items, the biases that known class shares call for, and the correction that true
labels suggest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aggregator.ensemble.acceptance import Acceptance
from aggregator.ensemble.answers import Answers, Bools, Floats, Ints
from aggregator.ensemble.features.neighbours import Neighbours
from aggregator.ensemble.supervised.correction import Correction

WARMING_UP = "warming up: there are not yet more items than providers"
NO_USABLE_WEIGHT = "no provider that answered has a usable weight"
_SPARE_WEIGHT = 0.1

Parameters = Mapping[str, Any]
"""Numbers and numeric arrays, by the names under which they are saved."""


@dataclass(frozen=True)
class Model:
    weights: Floats
    """(M,): what users see. Absolute values sum to 1."""
    base_weights: Floats
    """(M,): the weights of the first stage. They differ from `weights` if a later one follows."""
    fallback: str | None = None
    takes_votes: bool = False
    """The first stage adds up votes, and probabilities only break ties."""
    parameters: Parameters = field(default_factory=dict)
    class_biases: Floats | None = None
    correction: Correction | None = None
    acceptance: Acceptance | None = None
    """With `max_error`, which items need no review."""
    columns: Ints | None = None
    """The providers that the later stages were fitted on, if not all."""
    class_order: Ints | None = None
    """The order of classes that they were fitted on, if it has changed since."""
    neighbours: Neighbours | None = None
    """With features. Such a model decides only the items of its own table, and is never saved."""

    @classmethod
    def of_weights(cls, weights: Floats, fallback: str | None = None) -> "Model":
        weights = weights / (np.abs(weights).sum() or 1)
        return cls(weights, weights, fallback)

    def is_unmeasured(self, answers: Answers) -> Bools:
        """Mark the items that lack answers which the promise of `max_error` was measured with.

        A table needs no such check, since its random labels have the same gaps as its other items.
        """
        usual = np.array(self.acceptance.usual_providers if self.acceptance else (), np.int64)
        usual = usual if self.columns is None else self.columns[usual]
        weights = np.abs(self.weights[usual])
        is_lacking: Bools = ~answers.answered[:, usual] @ weights > _SPARE_WEIGHT * weights.sum()
        return is_lacking

    @property
    def has_later_stages(self) -> bool:
        stages = self.neighbours, self.class_biases, self.correction
        return bool(self.parameters) or any(stage is not None for stage in stages)
