"""Seeded providers with planted accuracies, whose errors are independent."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Simulation:
    truth: np.ndarray
    """(items,)"""
    votes: np.ndarray
    """(items, providers), -1 in a gap."""
    probabilities: np.ndarray
    """(items, providers, classes), NaN in a gap."""


def simulate(accuracies, n_items=300, n_classes=4, *, gaps=0.0, seed=0):
    """A provider's confidence says nothing about its accuracy, so only agreement can."""
    rng = np.random.default_rng(seed)
    shape = (n_items, len(accuracies))
    truth = rng.integers(n_classes, size=n_items)
    mistakes = (truth[:, None] + rng.integers(1, n_classes, size=shape)) % n_classes
    votes = np.where(rng.random(shape) < accuracies, truth[:, None], mistakes)
    lead = rng.uniform(0.51, 0.9, size=(*shape, 1))
    noise = rng.dirichlet(np.ones(n_classes), size=shape)
    probabilities = lead * np.eye(n_classes)[votes] + (1 - lead) * noise
    is_gap = rng.random(shape) < gaps
    votes[is_gap], probabilities[is_gap] = -1, np.nan
    return Simulation(truth, votes, probabilities)


def class_names(count):
    return [f"c{k}" for k in range(count)]


def as_stream(probabilities):
    """One {"p0": vector, "p1": ...} for each item."""
    return [{f"p{j}": answer for j, answer in enumerate(item)} for item in probabilities]


def feed(online, probabilities):
    return [online.update(answers) for answers in as_stream(probabilities)]


def labels_of(decisions):
    return np.array([int(decision.label.removeprefix("c")) for decision in decisions])


def with_copies(votes, source, changed, n_classes):
    """Add two copies of one provider, each with a share of its votes changed."""
    rng, shape = np.random.default_rng(1), (len(votes), 2)
    shifts = rng.integers(1, n_classes, size=shape) * (rng.random(shape) < changed)
    return np.c_[votes, (votes[:, [source]] + shifts) % n_classes]
