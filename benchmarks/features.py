"""What the items' own features add: on recordings, on simulations, and in time and memory.

python benchmarks/features.py RECORDINGS FEATURES [--parts plain labels simulated cost]
"""

import argparse
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

import numpy as np
from common import by_family, markdown

from aggregator import combine
from aggregator.storage.reader import read_recording

MOST_ITEMS, N_LABELS, MAX_ERROR = 5000, 100, 0.2
Case = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Answers, true classes and features."""


def recordings(folder: Path, features: Path) -> dict[str, Case]:
    cases = {}
    for path in sorted(features.glob("*.npz")):
        recording = read_recording(folder / path.name)
        count = len(recording.truth)
        rows = np.sort(np.random.default_rng(0).choice(count, min(count, MOST_ITEMS), False))
        parts = recording.answers, recording.truth, np.load(path)["features"]
        cases[path.stem] = tuple(part[rows] for part in parts)
    if not cases:
        raise SystemExit(f"{features} holds no .npz files")
    return cases


def before_and_after(case: Case, method: str, **options: object) -> np.ndarray:
    answers, truth, features = case
    fits = (combine(answers, method, features=each, **options) for each in (None, features))
    return np.array([100 * np.mean(fit.labels == truth) for fit in fits])


def by_families(runs: dict[str, dict[str, np.ndarray]]) -> str:
    """Each run has the accuracy without and with features, by recording."""
    rows = []
    for title, pairs in runs.items():
        before, after = (by_family({n: pair[i] for n, pair in pairs.items()}) for i in (0, 1))
        worst = min(pair[1] - pair[0] for pair in pairs.values())
        rows.append([title, *(f"{before[f]:.1f} → {after[f]:.1f}" for f in after), f"{worst:+.1f}"])
    return markdown(["", *after, "Worst file"], rows)


def plain(cases: dict[str, Case]) -> str:
    runs, rng = defaultdict(dict), np.random.default_rng(0)
    for name, (answers, truth, features) in cases.items():
        for method in ("refined", "sml", "vote", "average"):
            runs[f"`{method}`"][name] = before_and_after((answers, truth, features), method)
        gapped = answers.copy()
        gapped[rng.random(answers.shape[:2]) < 0.5] = np.nan if answers.ndim == 3 else -1
        twice = np.tile(np.arange(len(truth)), 2)
        scales = 10 ** rng.uniform(-3, 3, features.shape[1])
        for title, case in {
            "shuffled features": (answers, truth, rng.permutation(features)),
            "columns rescaled": (answers, truth, features * scales),
            "half the answers missing": (gapped, truth, features),
            "bare votes": (answers.argmax(2) if answers.ndim == 3 else answers, truth, features),
            "every item twice": (answers[twice], truth[twice], features[twice]),
        }.items():
            runs[f"`refined`, {title}"][name] = before_and_after(case, "refined")
    return by_families(runs)


def with_labels(cases: dict[str, Case], n_seeds: int) -> str:
    """Score the items that have no label."""
    accuracies, checks = defaultdict(list), defaultdict(list)
    for name, (answers, truth, features) in cases.items():
        for seed in range(n_seeds):
            is_told = np.random.default_rng(seed).permutation(len(truth)) < N_LABELS
            labels = np.where(is_told, truth, -1)
            for title, given in {"Without features": None, "With features": features}.items():
                fit = combine(
                    answers,
                    "refined",
                    labels=labels,
                    features=given,
                    max_error=MAX_ERROR,
                    chosen_at_random=True,
                )
                is_right, found = (fit.labels == truth)[~is_told], fit.audit().accuracy
                is_accepted, share = ~fit.needs_review[~is_told], is_right.mean()
                is_broken = np.sum(is_accepted & ~is_right) > MAX_ERROR * is_accepted.sum()
                accuracies[name].append(100 * share)
                is_covered = found.low <= share <= found.high
                checks[title].append(
                    [is_covered, found.value - share, is_accepted.mean(), is_broken]
                )
    pairs = {name: np.reshape(each, (-1, 2)).mean(axis=0) for name, each in accuracies.items()}
    rows = [[t, *(f"{100 * x:.1f}" for x in np.mean(each, axis=0))] for t, each in checks.items()]
    headings = ["", "90% interval covers", "Audit's bias", "Rows accepted", "Runs over the limit"]
    return f"{by_families({f'`refined`, {N_LABELS} labels': pairs})}\n\n{markdown(headings, rows)}"


def noisy(truth: np.ndarray, k: int, accuracy: float, rng: np.random.Generator) -> np.ndarray:
    """Return the votes of five independent providers."""
    shape = len(truth), 5
    return (truth[:, None] + (rng.random(shape) > accuracy) * rng.integers(1, k, shape)) % k


def clustered(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    centres = rng.normal(size=(groups.max() + 1, 32)).astype(np.float32)
    return centres[groups] + rng.standard_normal((len(groups), 32), dtype=np.float32)


def hashed_texts(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return counts of 20 words for each item, of which about 4 go with its class."""
    words = rng.zipf(1.3, (len(truth), 20)) % 5000
    words = np.where(rng.random(words.shape) < 0.2, 5000 + 50 * truth[:, None] + words % 50, words)
    buckets = np.vectorize(lambda word: crc32(str(word).encode()) % 2048)(words)
    return np.array([np.bincount(row, minlength=2048) for row in buckets], np.float16)


def simulations(rng: np.random.Generator, n: int = 2000) -> Iterator[tuple[str, Case]]:
    truth, other = rng.integers(3, size=(2, n))
    weak, strong = noisy(truth, 3, 0.6, rng), noisy(truth, 3, 0.85, rng)
    yield "Clusters are the classes", (weak, truth, clustered(truth, rng))
    yield "The same, 60 items", (weak[:60], truth[:60], clustered(truth[:60], rng))
    yield "Hashed words", (weak, truth, hashed_texts(truth, rng))
    yield "Pure noise", (weak, truth, rng.normal(size=(n, 32)))
    yield "Another grouping", (weak, truth, clustered(other, rng))
    for purity in (0.7, 0.95):
        groups = np.where(rng.random(n) < purity, truth, other)
        title = f"Good providers; clusters follow the class on {purity:.0%} of items"
        yield title, (strong, truth, clustered(groups, rng))
    for share in (0.4, 0.7):
        is_misled = (other == 0) & (rng.random(n) < share)
        misled = noisy(np.where(is_misled, 0, truth), 3, 0.85, rng)
        title = f"In one cluster, all mistake {share:.0%} of items for one class"
        yield title, (misled, truth, clustered(other, rng))
        yield (
            "The same, and clusters show the class",
            (misled, truth, clustered(3 * other + truth, rng)),
        )
    leaning = np.where(rng.random(weak.shape) < 0.3, other[:, None], strong)
    yield "Each provider leans to its cluster's class", (leaning, truth, clustered(other, rng))
    rare = np.where(rng.random(n) < 0.02, 2, truth % 2)
    votes = noisy(rare, 3, 0.85, rng)
    yield "A 2% class in its own cluster", (votes, rare, clustered(rare, rng))
    yield "A 2% class spread among the others", (votes, rare, clustered(truth % 2, rng))
    level = rng.normal(size=n)
    judged = np.digitize(level[:, None] + rng.normal(size=(n, 5)), cuts := [-1.2, -0.4, 0.4, 1.2])
    for title, blur in {"closely": 0.2, "loosely": 1.0}.items():
        seen = np.column_stack([level + blur * rng.normal(size=n), rng.normal(size=(n, 2))])
        yield f"Grades, which a feature follows {title}", (judged, np.digitize(level, cuts), seen)


def simulated(n_seeds: int) -> str:
    runs = defaultdict(list)
    for seed in range(n_seeds):
        for n, (title, case) in enumerate(simulations(np.random.default_rng(seed))):
            (answers, truth, features), figures = case, []
            for method in ("refined", "sml"):
                for given in (None, features):
                    fit = combine(answers, method, features=given, ordinal="Grades" in title)
                    figure = np.mean(fit.labels == truth)
                    if "2%" in title:
                        is_given, is_true = fit.labels == 2, truth == 2
                        figure = 2 * np.sum(is_given & is_true) / (is_given.sum() + is_true.sum())
                    figures.append(100 * figure)
            runs[n, title + " (its F1)" * ("2%" in title)].append(figures)
    means = [(title, np.mean(each, axis=0).reshape(2, 2)) for (_, title), each in runs.items()]
    rows = [[title, *(f"{a:.1f} → {b:.1f}" for a, b in pairs)] for title, pairs in means]
    return markdown(["", "`refined`", "`sml`"], rows)


def cost(sizes: list[int]) -> str:
    rows, rng = [], np.random.default_rng(0)
    for size in sizes:
        truth = rng.integers(3, size=size)
        answers, features = noisy(truth, 3, 0.6, rng), clustered(truth, rng).astype(np.float16)
        rows.append([f"{size:,}"])
        for given in (None, features):
            tracemalloc.start()
            start = time.process_time()
            accuracy = np.mean(combine(answers, "refined", features=given).labels == truth)
            seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows[-1].append(f"{seconds:.1f} s, {peak / 1e6:.0f} MB, {accuracy:.1%} right")
    return markdown(["Rows", "Without features", "With 32 features"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parts = {
        "plain": lambda: plain(cases),
        "labels": lambda: with_labels(cases, given.seeds),
        "simulated": lambda: simulated(given.seeds),
        "cost": lambda: cost(given.sizes),
    }
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    cases = recordings(given.recordings, given.features)
    for name in given.parts:
        print(parts[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
