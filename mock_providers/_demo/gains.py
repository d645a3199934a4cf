"""What the items' features and a few true labels add to a run's answers, with no more calls."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from aggregator import Estimate, Fit, combine
from mock_providers._demo.experiment import Run
from mock_providers._digits import Digits

N_LABELS = 100


@dataclass(frozen=True)
class Gains:
    """Accuracies on the digits whose true labels were never given."""

    answers_alone: float
    with_features: float
    with_labels: float
    with_both: float
    audit: Estimate | None  # of `with_both`, from the given labels alone


def measure_gains(run: Run, digits: Digits) -> Gains:
    pixels = digits.images.reshape(len(digits.images), -1)
    # The digits are shuffled, so the first ones are a random sample.
    labels = dict(enumerate(run.truth[:N_LABELS].tolist()))
    sml = partial(combine, run.answers, "sml")
    both = sml(features=pixels, labels=labels, chosen_at_random=True)

    def accuracy(fit: Fit) -> float:
        return float(np.mean(fit.labels[N_LABELS:] == run.truth[N_LABELS:]))

    return Gains(
        answers_alone=accuracy(sml()),
        with_features=accuracy(sml(features=pixels)),
        with_labels=accuracy(sml(labels=labels, chosen_at_random=True)),
        with_both=accuracy(both),
        audit=both.audit().accuracy,
    )
