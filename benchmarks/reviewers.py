"""How often the interval of Krippendorff's alpha holds the truth, with simulated reviewers.

python benchmarks/reviewers.py
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from aggregator.ensemble.reliability import krippendorff_alpha

LEVEL, SIZES, ALPHAS = 0.9, (10, 20, 50, 200), (0.4, 0.6, 0.8, 0.9, 0.97)
GRADES = "5 grades"
SHARES = {
    "2 even classes": np.array([0.5, 0.5]),
    "2 classes, one at 5%": np.array([0.95, 0.05]),
    GRADES: np.array([0.1, 0.2, 0.3, 0.25, 0.15]),
    "58 classes": 1 / np.arange(1, 59) / np.sum(1 / np.arange(1, 59)),
}
TEAMS = (2, 2), (4, 4), (4, 2)
"""How many reviewers there are, and the fewest of them that label an item."""


class Case(NamedTuple):
    task: str
    mistakes: str
    team: tuple[int, int]
    size: int
    alpha: float


def cases(task: str, size: int, alphas: tuple[float, ...] = ALPHAS) -> list[Case]:
    kinds = ["guesses", "slips", "hard items"] + (["near misses"] if task == GRADES else [])
    return [Case(task, kind, team, size, x) for kind, team, x in product(kinds, TEAMS, alphas)]


def confusion(case: Case, rate: float) -> np.ndarray:
    """Return the chance of each label, by true class. A slip is a key pressed at random."""
    shares = SHARES[case.task]
    if case.mistakes == "near misses":
        places = np.arange(len(shares))
        chances = rate ** np.abs(places[:, None] - places)
        return chances / chances.sum(axis=1, keepdims=True)
    wrong = 1 / len(shares) if case.mistakes == "slips" else shares
    return (1 - rate) * np.eye(len(shares)) + rate * wrong


def true_alpha(case: Case, rate: float) -> float:
    chances = confusion(case, rate)
    pairs = chances.T @ np.diag(SHARES[case.task]) @ chances
    shares = pairs.sum(axis=0)
    ranks = shares.cumsum() - shares / 2
    distances = (ranks[:, None] - ranks) ** 2 if case.task == GRADES else 1 - np.eye(len(shares))
    return 1 - np.sum(pairs * distances) / (shares @ distances @ shares)


def tables(case: Case, n_runs: int, rng: np.random.Generator) -> np.ndarray:
    shares, (n_reviewers, fewest) = SHARES[case.task], case.team
    shape = n_runs, case.size, n_reviewers
    truth = rng.choice(len(shares), (*shape[:2], 1), p=shares).repeat(n_reviewers, axis=2)
    if case.mistakes == "hard items":  # Everyone guesses on the same items.
        is_hard = rng.random((*shape[:2], 1)) > case.alpha
        labels = np.where(is_hard, rng.choice(len(shares), shape, p=shares), truth)
    else:
        rate = brentq(lambda rate: true_alpha(case, rate) - case.alpha, 0, 1)
        labels = np.empty_like(truth)
        for k, chances in enumerate(confusion(case, rate)):
            is_of_class = truth == k
            labels[is_of_class] = rng.choice(len(shares), is_of_class.sum(), p=chances)
    n_given = rng.integers(fewest, n_reviewers + 1, (*shape[:2], 1))
    return np.where(np.arange(n_reviewers) < n_given, labels, -1)


def coverage_and_width(case: Case, n_runs: int, rng: np.random.Generator) -> tuple[float, float]:
    """Only the runs in which alpha is defined count, since the others show no interval."""
    found = (
        krippendorff_alpha(table, LEVEL, ordinal=case.task == GRADES)
        for table in tables(case, n_runs, rng)
    )
    _, low, high = np.transpose([each for each in found if each])
    return np.mean((low <= case.alpha) & (case.alpha <= high)), np.mean(high - low)


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Task | Items | Lowest coverage | Mean coverage | Width for two reviewers at 0.8 |")
    print("|---|---|---|---|---|")
    for task, size in product(SHARES, SIZES):
        found = {case: coverage_and_width(case, 600, rng) for case in cases(task, size)}
        coverage = {case: figures[0] for case, figures in found.items()}
        mean = np.mean(list(coverage.values()))
        # The lowest of many noisy figures is too low, so the lowest few are measured afresh.
        suspects = sorted(coverage, key=coverage.get)[:5]
        lowest = min(coverage_and_width(case, 5000, rng)[0] for case in suspects)
        width = np.mean([x[1] for c, x in found.items() if (c.team, c.alpha) == (TEAMS[0], 0.8)])
        print(f"| {task} | {size} | {lowest:.1%} | {mean:.1%} | {width:.2f} |", flush=True)


if __name__ == "__main__":
    main()
