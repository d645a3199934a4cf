"""Combine answers that you already have in an array. No network, and no labels."""

import numpy as np

from aggregator import combine

# Five made-up providers vote on 2,000 items of 4 classes. The last two are barely above chance.
rng = np.random.default_rng(0)
accuracies = np.array([0.85, 0.75, 0.65, 0.35, 0.30])
truth = rng.integers(4, size=(2000, 1))
mistakes = (truth + rng.integers(1, 4, size=(2000, 5))) % 4
votes = np.where(rng.random((2000, 5)) < accuracies, truth, mistakes)
votes[rng.random(votes.shape) < 0.1] = -1  # No answer.

# Probabilities work too: shape them (items, providers, classes), with NaN for no answer.
fit = combine(votes)

for accuracy, weight in zip(accuracies, fit.weights, strict=True):
    print(f"true accuracy {accuracy:.0%}  learnt weight {weight:.2f}")
for method in "vote", "sml":
    print(f"{method}: {np.mean(combine(votes, method).labels == truth[:, 0]):.1%}")
print(f"refined, the default: {np.mean(fit.labels == truth[:, 0]):.1%}")
