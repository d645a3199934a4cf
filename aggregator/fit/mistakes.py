"""Where a job's labels and the true labels differ, and which true labels may be slips."""

from typing import NamedTuple

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints, softmax
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.fit import Fit

_SLIP_RATE = 0.05
_FLOOR, _FACTORS = 1e-3, np.geomspace(1 / 16, 4, 25)


class Mistake(NamedTuple):
    truth: int
    given: int
    """The label that these rows would get without their own true labels."""
    rows: Ints


class Suspect(NamedTuple):
    row: int
    rival: int
    """The label that the row would get without its own true label."""


def commonest_mistakes(fit: Fit) -> list[Mistake]:
    """Group the labelled items that the job would get wrong by their classes, commonest first."""
    rows, k = _labelled(fit), len(fit.data.classes)
    if not len(rows):
        return []
    parts = fit.evidence.answers.split(rows)
    given = np.concatenate([fit.labels_without_truth(part)[0] for part in parts])
    truth = fit.data.labels.classes[rows]
    rows, pairs = rows[truth != given], (truth * k + given)[truth != given]
    distinct, counts = np.unique(pairs, return_counts=True)
    groups = np.split(rows[np.argsort(pairs, kind="stable")], counts.cumsum())
    order = np.argsort(-counts, kind="stable")
    return [Mistake(*divmod(int(distinct[n]), k), groups[n]) for n in order]


def suspect_labels(fit: Fit) -> list[Suspect]:
    """Return the true labels that a slip explains better than the answers do, least likely first.

    Someone who slips on 5% of rows gives each wrong class with a chance of 0.05 / (K - 1). A label
    is suspect if that is over half of the chance that the other evidence gives it.
    """
    rows, k, answers = _labelled(fit), len(fit.data.classes), fit.evidence.answers
    if not len(rows):
        return []
    classes, sample = fit.data.labels.classes, answers.some_of(rows, MOST_SAMPLED_ITEMS)
    factor = _calibration(_logs(fit.predict(sample)), classes[sample])

    rivals, chances = np.empty(len(rows), np.int64), np.empty(len(rows))
    truth, surplus = classes[rows], np.zeros((k, k))
    for part in answers.split(np.arange(len(rows))):
        predicted, rivals[part], _ = fit.without_truth(rows[part])
        calibrated = softmax(factor * _logs(predicted))
        chances[part] = calibrated[np.arange(len(part)), truth[part]]
        np.add.at(surplus, rivals[part], (truth[part, None] == np.arange(k)) - calibrated)

    # If other rows have this pair of classes more often than predicted, the providers confuse them.
    in_other_rows = surplus[rivals, truth] - (1 - chances)
    chances += np.maximum(in_other_rows, 0) / np.bincount(rivals)[rivals]
    found = np.flatnonzero((rivals != truth) & (_SLIP_RATE / (k - 1) > chances / 2))
    found = found[np.argsort(chances[found], kind="stable")]
    return [Suspect(int(rows[n]), int(rivals[n])) for n in found]


def _labelled(fit: Fit) -> Ints:
    """Return the own rows that hold a true label, and would have a label without it."""
    data = fit.data
    return np.flatnonzero((data.labels.classes != GAP) & data.is_own & fit.roles.has_label)


def _logs(probabilities: Floats) -> Floats:
    logs: Floats = np.log(probabilities + _FLOOR / probabilities.shape[1])
    return logs


def _calibration(logs: Floats, truth: Ints) -> float:
    """Return the likeliest factor for these log-probabilities. Its prior is log-normal.

    A fit that has not learnt from the labels is often far too sure.
    """
    rows = np.arange(len(truth))
    fits = np.array([np.log(softmax(factor * logs)[rows, truth]).sum() for factor in _FACTORS])
    return float(_FACTORS[np.argmax(fits - np.log(_FACTORS) ** 2 / 2)])
