"""What the items' own features add to the default method, with and without true labels."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import Recording, by_family, markdown

from aggregator import combine, read_recording

MOST_ITEMS, N_LABELS, SEEDS = 5000, 100, range(2)


def runs(recording: Recording, features: np.ndarray) -> Iterator[tuple[str, list[float]]]:
    """Yield the accuracy on the unlabelled items, without the features and then with them."""
    count = len(recording.truth)
    rows = np.sort(np.random.default_rng(0).choice(count, min(count, MOST_ITEMS), False))
    answers, truth = recording.answers[rows], recording.truth[rows]

    def accuracies(given: np.ndarray, is_told: np.ndarray) -> list[float]:
        labels = np.where(is_told, truth, -1)
        fits = (
            combine(answers, labels=labels, chosen_at_random=True, features=each)
            for each in (None, given)
        )
        return [100 * np.mean((fit.labels == truth)[~is_told]) for fit in fits]

    nothing = np.zeros(len(rows), bool)
    yield "No labels", accuracies(features[rows], nothing)
    shuffled = np.random.default_rng(0).permutation(features[rows])
    yield "Shuffled features", accuracies(shuffled, nothing)
    for seed in SEEDS:
        is_told = np.random.default_rng(seed).permutation(len(rows)) < N_LABELS
        yield f"{N_LABELS} labels", accuracies(features[rows], is_told)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("features", type=Path)
    given, figures, table = parser.parse_args(), defaultdict(lambda: defaultdict(list)), []
    for path in sorted(given.features.glob("*.npz")):
        recording = read_recording(given.recordings / path.name)
        for title, pair in runs(recording, np.load(path)["features"]):
            figures[title][path.stem].append(pair)
    if not figures:
        raise SystemExit(f"{given.features} holds no .npz files")
    for title, by_name in figures.items():
        pairs = {name: np.mean(each, axis=0) for name, each in by_name.items()}
        before, after = (by_family({n: pair[i] for n, pair in pairs.items()}) for i in (0, 1))
        worst = min(pair[1] - pair[0] for pair in pairs.values())
        cells = [f"{before[family]:.1f} → {after[family]:.1f}" for family in after]
        table.append([title, *cells, f"{worst:+.1f}"])
    print(markdown(["", *after, "Worst file"], table))


if __name__ == "__main__":
    main()
