"""Macro-F1 on a multi-label task, beside each provider alone.

python benchmarks/multi_label.py FOLDER/pascal__*.npz

Each file holds one label of the same items, and its second class means that the label holds.
"""

import sys
from pathlib import Path

import numpy as np
from common import markdown

from aggregator import combine, read_recording

N_LABELS, SEEDS = 300, range(3)


def macro_f1(said: np.ndarray, truth: np.ndarray) -> float:
    return 100 * float(np.mean(2 * (said & truth).sum(0) / (said.sum(0) + truth.sum(0))))


def in_a_table(votes: np.ndarray, truth: np.ndarray, method: str, taught: np.ndarray) -> np.ndarray:
    """A file job fits each class in this way."""
    fits = (
        combine(
            votes[..., k].astype(int),
            method,
            labels={n: int(truth[n, k]) for n in taught},
            chosen_at_random=True,
        )
        for k in range(truth.shape[1])
    )
    return np.column_stack([fit.labels == 1 for fit in fits])


def main(paths: list[Path]) -> None:
    recordings = list(map(read_recording, paths))
    votes = np.stack([each.votes == 1 for each in recordings], axis=2)
    truth = np.column_stack([each.truth == 1 for each in recordings])
    figures: dict[str, list[float]] = {}
    for seed in SEEDS:
        taught, others = np.split(np.random.default_rng(seed).permutation(len(truth)), [N_LABELS])
        said = dict(zip(recordings[0].providers, votes.swapaxes(0, 1), strict=True))
        for method in ("vote", "refined"):
            said[f"`{method}`, no labels"] = in_a_table(votes, truth, method, taught[:0])
        said[f"`refined`, {N_LABELS} labels"] = in_a_table(votes, truth, "refined", taught)
        for name, each in said.items():
            figures.setdefault(name, []).append(macro_f1(each[others], truth[others]))
    rows = ([name, f"{np.mean(x):.1f}", f"{min(x):.1f}"] for name, x in figures.items())
    print(markdown(["", "Macro-F1", "Lowest of the seeds"], rows))


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
