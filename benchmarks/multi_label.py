"""Macro-F1 on a multi-label task, through `Aggregator` and beside each provider alone.

python benchmarks/multi_label.py FOLDER/pascal__*.npz

Each file holds one label of the same items, and its second class means that the label holds.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np
from common import markdown

from aggregator import Aggregator, combine, read_recording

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


async def in_a_stream(
    votes: np.ndarray, truth: np.ndarray, method: str, taught: np.ndarray
) -> np.ndarray:
    """The labelled items come first, and the others follow in a shuffled order."""
    classes = np.array([f"class {k}" for k in range(truth.shape[1])])

    def provider(j: int) -> dict:
        async def answer(item: str) -> list[float]:
            return votes[int(item), j].astype(float).tolist()

        return {"name": str(j), "function": answer, "answer": "scores"}

    panel, said = map(provider, range(votes.shape[1])), np.zeros_like(truth)
    others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(truth)), taught))
    async with Aggregator(classes.tolist(), list(panel), multi_label=True, method=method) as live:
        first = [result async for result in live.classify_many(map(str, taught))]
        for n, result in zip(taught, first, strict=True):
            live.teach(result, classes[truth[n]].tolist(), chosen_at_random=True)
        rows = iter(others)
        async for result in live.classify_many(map(str, others)):
            said[next(rows)] = np.isin(classes, result.labels)
    return said


def main(paths: list[Path]) -> None:
    recordings = list(map(read_recording, paths))
    votes = np.stack([each.votes == 1 for each in recordings], axis=2)
    truth = np.column_stack([each.truth == 1 for each in recordings])
    figures: dict[str, list[float]] = {}
    for seed in SEEDS:
        taught, others = np.split(np.random.default_rng(seed).permutation(len(truth)), [N_LABELS])
        said = dict(zip(recordings[0].providers, votes.swapaxes(0, 1), strict=True))
        for method in ("vote", "sml", "refined"):
            said[f"`{method}`, no labels"] = in_a_table(votes, truth, method, taught[:0])
        for method in ("sml", "refined"):
            said[f"`{method}`, {N_LABELS} labels"] = in_a_table(votes, truth, method, taught)
        if seed == 0:  # A stream takes minutes, since it decides one item at a time.
            streamed = asyncio.run(in_a_stream(votes, truth, "sml", taught))
            said[f"`sml` in a stream, {N_LABELS} labels, one draw"] = streamed
        for name, each in said.items():
            figures.setdefault(name, []).append(macro_f1(each[others], truth[others]))
    rows = ([name, f"{np.mean(x):.1f}", f"{min(x):.1f}"] for name, x in figures.items())
    print(markdown(["", "Macro-F1", "Lowest of the seeds"], rows))


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
