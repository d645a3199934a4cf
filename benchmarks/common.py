"""What the benchmarks share: a folder of recordings, scores by family, and Markdown tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from aggregator import Fit, combine
from aggregator.ensemble.answers import Floats
from aggregator.report.comparison import Scores, score
from aggregator.storage.reader import read_recording
from aggregator.storage.recording import Recording

__all__ = [
    "Recording",
    "Scores",
    "accuracy",
    "by_family",
    "family_of",
    "fit_recording",
    "is_dense",
    "labelled_recordings",
    "markdown",
    "mean_of_families",
    "on_top",
    "score",
]


def labelled_recordings(
    folder: Path, *, keep_order: bool = False
) -> Iterator[tuple[str, Recording]]:
    """Yield the name and content of each `.npz` or `.db` file that has some truth.

    Accuracies are compared with the classes as unordered, unless `keep_order` is given.
    """
    paths = sorted([*folder.glob("*.npz"), *folder.glob("*.db")])
    if not paths:
        raise SystemExit(f"{folder} holds no .npz or .db recordings")
    stems = [path.stem for path in paths]
    for path in paths:
        recording = read_recording(path)
        recording = replace(recording, ordinal=recording.ordinal and keep_order)
        if recording.truth is None:
            print(f"Left out {path.name}, which has no true labels.\n")
        else:
            yield path.stem if stems.count(path.stem) == 1 else path.name, recording


def fit_recording(recording: Recording, method: str) -> Fit:
    """The method never sees the truth."""
    return combine(
        recording.answers,
        method,
        n_classes=len(recording.classes),
        covers=recording.covers,
        families=recording.families,
        learn_from=recording.learn_from,
        ordinal=recording.ordinal,
    )


def is_dense(recording: Recording, fewest_items: int) -> bool:
    """Whether some provider voted on most items, and at least `fewest_items` have a true label."""
    most_answered = (recording.votes >= 0).mean(axis=0).max()
    return bool(most_answered > 0.5 and np.sum(recording.truth >= 0) >= fewest_items)


def accuracy(probabilities: Floats, truth: np.ndarray) -> float:
    """The share of labelled items that are right, with a part of one for a tie."""
    share = score(probabilities, truth).accuracy
    if share is None:
        raise ValueError("no item has a true label")
    return share


def on_top(fit: Fit) -> Floats:
    """Return what to score, since a rare class may keep rows in which it is not the likeliest."""
    return fit.method.with_label_on_top(fit.probabilities, fit.labels)


def family_of(name: str) -> str:
    return name.partition("__")[0]


def by_family(figures: Mapping[str, float]) -> dict[str, float]:
    """From a figure for each recording, the mean for each family."""
    grouped = defaultdict(list)
    for name, figure in figures.items():
        grouped[family_of(name)].append(figure)
    return {family: fmean(members) for family, members in grouped.items()}


def mean_of_families(figures: Mapping[str, float]) -> float:
    """Every family counts the same, however many recordings it has."""
    return fmean(by_family(figures).values())


def markdown(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table with names in its first column and figures in the rest."""
    head, *body = (
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |"
        for row in [headings, *rows]
    )
    return "\n".join([head, "|---|" + "--:|" * (len(headings) - 1), *body])
