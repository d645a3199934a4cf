"""What class shares and true labels add, for `accuracy.py`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import dawid_skene
import numpy as np
from common import Recording, on_top, score

from aggregator import combine

MOST_ITEMS, SEEDS, COUNTS = 5000, (0, 1, 2), (20, 100, 1000)


def measure(recording: Recording) -> dict[str, tuple[float, float]]:
    """Return each contender's accuracy and calibration error, as means over the seeds."""
    figures = defaultdict(list)
    for contender, probabilities, truth in contenders(recording):
        scores = score(probabilities, truth)
        figures[contender].append((scores.accuracy, scores.calibration_error))
    return {name: tuple(np.mean(runs, axis=0)) for name, runs in figures.items()}


def contenders(recording: Recording) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield a name, its probabilities, and the truth of the items that it was not told about."""
    rows, k = np.flatnonzero(recording.truth >= 0), len(recording.classes)
    if len(rows) > MOST_ITEMS:
        rows = np.random.default_rng(0).choice(rows, MOST_ITEMS, replace=False)
    answers, votes, truth = recording.answers[rows], recording.votes[rows], recording.truth[rows]
    fit, frame = partial(combine, answers, n_classes=k), dawid_skene.as_frame(votes)
    hits = (votes == truth[:, None]) + (votes < 0) / k

    def provider(chosen_on: np.ndarray) -> np.ndarray:
        return np.eye(k + 1, k)[votes[:, hits[chosen_on].mean(axis=0).argmax()]] + 1e-9

    def rival(labels: dict[int, int] | None) -> np.ndarray:
        return dawid_skene.as_probabilities(dawid_skene.fit(frame, labels), len(rows), k)

    yield "Best provider", provider(np.arange(len(rows))), truth
    yield "Dawid-Skene", rival(None), truth
    for method in ("vote", "sml", "refined"):
        yield f"`{method}`", fit(method).probabilities, truth
    shares = np.bincount(truth, minlength=k) / len(truth)
    yield "Exact shares", fit("refined", class_shares=shares).probabilities, truth
    for seed in SEEDS:
        rough = off_by_30_percent(shares, np.random.default_rng(seed))
        yield "Shares 30% off", fit("refined", class_shares=rough).probabilities, truth
    for count, seed in ((count, seed) for count in COUNTS for seed in SEEDS):
        # A short file keeps a third of its items to be scored on.
        told = np.random.default_rng(seed).choice(len(rows), min(count, len(rows) * 2 // 3), False)
        labels, rest = dict(zip(told.tolist(), truth[told].tolist(), strict=True)), truth.copy()
        rest[told] = -1
        yield (
            f"`refined`, {count}",
            on_top(fit("refined", labels=labels, chosen_at_random=True)),
            rest,
        )
        if count == 100:
            yield "`sml`, 100", on_top(fit("sml", labels=labels, chosen_at_random=True)), rest
            yield "Dawid-Skene, 100", rival(labels), rest
            yield "Best provider, 100", provider(told), rest


def off_by_30_percent(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every class but the commonest is 30% too high or too low, and all are then rescaled."""
    rough = shares * rng.choice([0.7, 1.3], len(shares))
    rough[shares.argmax()] = 0
    rough[shares.argmax()] = max(1 - rough.sum(), 0.7 * shares.max())
    return rough / rough.sum()
