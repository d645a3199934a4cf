"""Probabilities with their labels, since a label need not be the likeliest class."""

from typing import NamedTuple, Self

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints


class Prediction(NamedTuple):
    """Each array has an entry for each of some items."""

    probabilities: Floats
    labels: Ints
    is_averaged: Bools
    """No provider that answered has a usable weight."""

    @classmethod
    def of(cls, probabilities: Floats, labels: Ints) -> Self:
        return cls(probabilities, labels, np.zeros(len(labels), bool))

    @property
    def confidence(self) -> Floats:
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    def of_items(self, items: Bools | Ints) -> "Prediction":
        return Prediction(self.probabilities[items], self.labels[items], self.is_averaged[items])

    def fill(self, items: Bools | Ints, part: "Prediction") -> None:
        self.probabilities[items], self.labels[items], self.is_averaged[items] = part
