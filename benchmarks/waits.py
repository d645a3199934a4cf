"""Time what a user waits for after a fit: the audit, and a job or a report with 1,000 classes.

Each figure is a ratio of CPU times that were measured in this run.
"""

import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
from common import markdown
from mathematics import cpu, simulated_votes, vectors_for

from aggregator import combine

N_PROVIDERS, N_LABELS = 15, 200


def audit_against_fit(n_items, n_classes, *, has_probabilities):
    rng = np.random.default_rng(0)
    votes, truth = simulated_votes(N_PROVIDERS, n_items, n_classes, with_truth=True)
    answers = vectors_for(n_classes)[votes] if has_probabilities else votes
    labels = {int(row): int(truth[row]) for row in rng.choice(n_items, N_LABELS, replace=False)}
    fits = []

    def fit():
        fits.append(combine(answers, labels=labels, chosen_at_random=True))
        return fits[-1].labels

    seconds = cpu(fit, 3)
    return seconds, cpu(lambda: fits.pop().audit(), 3)
