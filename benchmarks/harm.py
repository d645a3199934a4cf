"""Whether correct true labels ever make the other rows' labels worse, with default settings."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import Recording, family_of, labelled_recordings, markdown, mean_of_families

from aggregator import combine
from aggregator.ensemble.answers import softmax

MOST_ITEMS, FEWEST_ITEMS, SEEDS, MUCH = 5000, 200, range(3), 0.03
N_SIMULATED, N_PANELS, N_TAGS = 1000, 12, 8


def labels_of(answers: np.ndarray, truth: np.ndarray, told: np.ndarray, k: int) -> np.ndarray:
    labels = dict(zip(told.tolist(), truth[told].tolist(), strict=True))
    return combine(answers, n_classes=k, labels=labels, chosen_at_random=True).labels


def macro_f1(labels: np.ndarray, truth: np.ndarray) -> float:
    scores = [
        2 * np.sum((labels == k) & (truth == k)) / (np.sum(labels == k) + np.sum(truth == k))
        for k in np.unique(truth)
    ]
    return float(np.mean(scores))


def measure(recording: Recording) -> dict[int, tuple[float, float]]:
    """For each number of labels, return the other items' accuracy and their gain in macro-F1."""
    rows, k = np.flatnonzero(recording.truth >= 0), len(recording.classes)
    if len(rows) > MOST_ITEMS:
        rows = np.random.default_rng(0).choice(rows, MOST_ITEMS, replace=False)
    answers, truth = recording.answers[rows], recording.truth[rows]
    before = combine(answers, n_classes=k).labels
    figures = {0: (float(np.mean(before == truth)), 0.0)}
    for count in (30, 100) if len(rows) >= FEWEST_ITEMS else ():
        runs = []
        for seed in SEEDS:
            told = np.random.default_rng(seed).choice(len(rows), count, replace=False)
            old, new, true = (
                np.delete(each, told)
                for each in (before, labels_of(answers, truth, told, k), truth)
            )
            runs.append((np.mean(new == true), macro_f1(new, true) - macro_f1(old, true)))
        figures[count] = tuple(np.mean(runs, axis=0))
    return figures


def recorded_rows(folder: Path) -> Iterator[list[object]]:
    measured = {
        name: measure(recording)
        for name, recording in labelled_recordings(folder)
        if family_of(name) != "crowd"
    }
    for count in (0, 30, 100):
        own = {name: figures[count] for name, figures in measured.items() if count in figures}
        means = (mean_of_families({name: x[n] for name, x in own.items()}) for n in (0, 1))
        harmed = [f"{name} {100 * gain:.1f}" for name, (_, gain) in own.items() if gain < -MUCH]
        yield [folder.name, count, *(f"{100 * mean:.2f}" for mean in means), ", ".join(harmed)]


def single_label(rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """Return the answers, the truth and the number of classes of one simulated question."""
    k, m = rng.choice([2, 3, 5, 10]), rng.integers(3, 8)
    truth = rng.choice(k, N_SIMULATED, p=rng.dirichlet(np.full(k, 3)))
    signal = np.eye(k)[truth, None] * rng.uniform(0.7, 2.5, (m, 1))
    answers = softmax(signal + rng.normal(size=signal.shape))
    return [(answers if rng.random() < 0.5 else answers.argmax(axis=2), truth, k)]


def multi_label(rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """The same for each class of a multi-label job."""
    m = rng.integers(3, 6)
    recalls, false_alarms = rng.uniform(0.7, 0.9, m), rng.uniform(0.02, 0.08, m)
    truths = (rng.random((N_TAGS, N_SIMULATED)) < rng.uniform(0.05, 0.3, (N_TAGS, 1))).astype(int)
    chances = np.where(truths[..., None], recalls, false_alarms)
    votes = (rng.random(chances.shape) < chances).astype(int)
    return [(answers, truth, 2) for answers, truth in zip(votes, truths, strict=True)]


def simulated_rows() -> Iterator[list[object]]:
    for make, n_panels in (single_label, 4 * N_PANELS), (multi_label, N_PANELS):
        gains = [
            [gain(make(np.random.default_rng(seed)), count) for count in (10, 30, 100)]
            for seed in range(n_panels)
        ]
        yield [make.__name__, *(f"{100 * mean:+.1f}" for mean in np.mean(gains, axis=0))]


def gain(questions: list[tuple[np.ndarray, np.ndarray, int]], count: int) -> float:
    """Return how many more of the other rows are wholly right after so many labels."""

    def share_right(told: np.ndarray) -> float:
        is_right = [labels_of(answers, truth, told, k) == truth for answers, truth, k in questions]
        return float(np.all(is_right, axis=0)[count:].mean())

    return share_right(np.arange(count)) - share_right(np.arange(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="of files named FAMILY__TASK.npz")
    rows = [row for folder in parser.parse_args().folders for row in recorded_rows(folder)]
    headings = ["Folder", "Labels", "Accuracy", "Macro-F1 gained", "Lost over 3 points of it"]
    print(markdown(headings, rows), end="\n\n")
    print(markdown(["Independent providers: points gained", "10", "30", "100"], simulated_rows()))


if __name__ == "__main__":
    main()
