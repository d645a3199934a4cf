"""Rank correlation and mean absolute error on the recordings whose classes are in order.

python benchmarks/ordinal.py FOLDER
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import Recording, by_family, labelled_recordings, markdown

from aggregator import combine
from aggregator.ensemble.grades import grades_of, rank_correlation

SEEDS, N_LABELS = range(5), 100
Figures = tuple[float, float]


def contenders(recording: Recording) -> Iterator[tuple[str, Figures]]:
    """Runs with labels are scored on the other items."""
    rows = np.flatnonzero((recording.truth >= 0) & (recording.votes >= 0).any(axis=1))
    answers, truth, grades = (
        recording.answers[rows],
        recording.truth[rows],
        grades_of(recording.classes),
    )
    votes = np.where(recording.votes[rows] < 0, np.nan, grades[recording.votes[rows]])
    fit = partial(combine, answers, n_classes=len(grades), ordinal=True)

    def measure(scores: np.ndarray, labels: np.ndarray, told: np.ndarray = rows[:0]) -> Figures:
        is_scored = ~np.isnan(labels)
        is_scored[told] = False
        true = grades[truth[is_scored]]
        return rank_correlation(scores[is_scored], true) or 0, np.abs(
            labels[is_scored] - true
        ).mean()

    alone = np.array([measure(column, column) for column in votes.T])
    yield "Best provider for each figure", (alone[:, 0].max(), alone[:, 1].min())
    median = np.nanmedian(votes, axis=1)
    yield "Median vote", measure(median, median)
    found = fit()
    yield "No labels", measure(found.probabilities @ grades, grades[found.labels])
    for seed in SEEDS:
        count = min(N_LABELS, len(rows) // 2)
        told = np.random.default_rng(seed).choice(len(rows), count, replace=False)
        labels = dict(zip(told.tolist(), truth[told].tolist(), strict=True))
        found = fit(labels=labels, chosen_at_random=True)
        figures = measure(found.probabilities @ grades, grades[found.labels], told)
        yield f"{N_LABELS} labels", figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    runs = defaultdict(lambda: defaultdict(list))
    for name, recording in labelled_recordings(parser.parse_args().folder, keep_order=True):
        for contender, figures in contenders(recording) if recording.ordinal else ():
            runs[contender][name].append(figures)
    if not runs:
        raise SystemExit("no recording there has `ordinal` set")
    rows = []
    for contender, by_file in runs.items():
        correlations, errors = (
            by_family({name: np.mean(each, axis=0)[part] for name, each in by_file.items()})
            for part in range(2)
        )
        rows.append([contender, *(f"{correlations[f]:.3f} / {errors[f]:.3f}" for f in errors)])
    print(markdown(["Rank correlation / error", *errors], rows))


if __name__ == "__main__":
    main()
