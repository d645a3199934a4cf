"""Choose which items to label next."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

import numpy as np

from aggregator.ensemble.answers import Answers, Floats
from aggregator.ensemble.supervised.kernel import likeness

MOST_CANDIDATES = 1000
_LABEL_NOISE = 0.3


def most_worth_labelling(
    candidates: Answers, probabilities: Floats, known: Answers, count: int
) -> list[int]:
    """Pick items that resemble many doubtful ones, and none that is labelled or picked already."""
    latest = known.of_items(np.arange(len(known.votes))[-MOST_CANDIDATES:])
    points, anchors = _points(candidates, candidates), _points(latest, candidates)
    to_known = likeness(anchors, points)
    among_known = likeness(anchors, anchors) + _LABEL_NOISE * np.eye(len(anchors))
    # The covariance that a Gaussian process has left, once it has seen the labelled items.
    unknown = likeness(points, points) - to_known.T @ np.linalg.solve(among_known, to_known)
    runner_up, top = np.sort(probabilities, axis=1)[:, -2:].T
    doubt = np.sqrt(1.05 - (top - runner_up))
    picks: list[int] = []
    for _ in range(min(count, len(points))):
        variances = unknown.diagonal() + _LABEL_NOISE
        worth = doubt * (unknown**2 @ doubt) / variances
        worth[picks] = -1
        picks.append(pick := int(worth.argmax()))
        unknown -= np.outer(unknown[pick], unknown[pick] / variances[pick])
    return picks


def _points(answers: Answers, candidates: Answers) -> Floats:
    """Their squared distance is the mean squared Hellinger distance between two items' answers."""
    answered = candidates.answered
    scales = answered.any(axis=0) / np.sqrt(max(answered.sum() / max(len(answered), 1), 1))
    points: Floats = np.sqrt(answers.dense()) * scales[:, None]
    return points.reshape(len(points), len(scales) * answers.n_classes)


def in_turns(picks: Iterable[Sequence[int]]) -> list[int]:
    """Merge several questions' picks, taking one from each in turn and none twice."""
    merged = dict.fromkeys(chain.from_iterable(zip_longest(*picks)))
    return [pick for pick in merged if pick is not None]
