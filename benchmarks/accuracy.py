"""Every method's accuracy on a folder of recordings, beside crowd-kit's Dawid-Skene."""

import argparse
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import dawid_skene
import numpy as np
import with_labels
from common import (
    Recording,
    by_family,
    family_of,
    fit_recording,
    labelled_recordings,
    markdown,
    mean_of_families,
    score,
)

from aggregator import AggregatorError, combine
from aggregator.ensemble.methods import METHODS

BEST, RIVAL, OURS = "Best provider", "Dawid-Skene", "refined"
Figures = Mapping[str, Mapping[str, float]]
"""By contender, then by recording."""


def best_provider(recording: Recording) -> float:
    """A gap earns what a guess would. NaN if no provider answered half of the labelled items."""
    known = recording.truth >= 0
    votes, truth = recording.votes[known], recording.truth[known, None]
    if (votes >= 0).mean(axis=0).max() < 0.5:
        return math.nan
    return float(((votes == truth) + (votes < 0) / len(recording.classes)).mean(axis=0).max())


def run(contender: str, recording: Recording) -> tuple[np.ndarray, float]:
    """Return the probabilities, and the CPU seconds of the fit alone."""
    if contender != RIVAL:
        start = time.process_time()
        return fit_recording(recording, contender).probabilities, time.process_time() - start
    frame = dawid_skene.as_frame(recording.votes)
    start = time.process_time()
    fitted = dawid_skene.fit(frame)
    seconds = time.process_time() - start
    shape = len(recording.votes), len(recording.classes)
    return dawid_skene.as_probabilities(fitted, *shape), seconds


def measure(folder: Path) -> tuple[Figures, Figures, Figures]:
    """Return accuracies, calibration errors and CPU seconds."""
    for method in METHODS:  # Lazy imports are not part of a method's time.
        combine(np.arange(60).reshape(20, 3) // 4 % 2, method)
    accuracies, errors, seconds = defaultdict(dict), defaultdict(dict), defaultdict(dict)
    for name, recording in labelled_recordings(folder):
        accuracies[BEST][name] = best_provider(recording)
        for contender in [*METHODS, RIVAL]:
            probabilities, seconds[contender][name] = run(contender, recording)
            scores = score(probabilities, recording.truth)
            accuracies[contender][name] = scores.accuracy
            errors[contender][name] = scores.calibration_error
    if not accuracies:
        raise SystemExit(f"no recording in {folder} has true labels")
    return accuracies, errors, seconds


def percent(share: float) -> str:
    return "" if math.isnan(share) else f"{100 * share:.1f}"


def family_table(accuracies: Figures) -> str:
    sizes = Counter(map(family_of, accuracies[BEST]))
    columns = [by_family(figures) for figures in accuracies.values()]
    rows = [[name, size, *(percent(c[name]) for c in columns)] for name, size in sizes.items()]
    means = [percent(mean_of_families(figures)) for figures in accuracies.values()]
    rows.append(["**Mean of families**", sizes.total(), *(m and f"**{m}**" for m in means)])
    return markdown(["Family", "Files", *accuracies], rows)


def recording_table(accuracies: Figures) -> str:
    rows = [[name, *(percent(f[name]) for f in accuracies.values())] for name in accuracies[BEST]]
    return markdown(["Recording", *accuracies], rows)


def losses(accuracies: Figures, other: str) -> str:
    points = {name: 100 * (accuracies[other][name] - a) for name, a in accuracies[OURS].items()}
    lost = sorted((name for name in points if points[name] > 1e-9), key=points.get, reverse=True)
    listed = ", ".join(f"{name} {points[name]:.2f}" for name in lost)
    count = f"`{OURS}` loses to {other} on {len(lost)} of {len(points)} recordings"
    return f"{count}, by these points: {listed}." if lost else f"{count}."


def show_methods(folder: Path, each: bool) -> None:
    accuracies, errors, seconds = measure(folder)
    print(f"Accuracy, in percent:\n\n{family_table(accuracies)}\n")
    calibration = ["Mean of families", *(f"{mean_of_families(e):.3f}" for e in errors.values())]
    print("Calibration error (top-label ECE, 15 equal-width bins):\n")
    print(markdown(["", *errors], [calibration]), end="\n\n")
    print(losses(accuracies, "sml"), losses(accuracies, RIVAL), sep="\n\n", end="\n\n")
    ratio = sum(seconds[OURS].values()) / sum(seconds[RIVAL].values())
    print(f"Over all recordings, `{OURS}` took {ratio:.2f} times the CPU time of {RIVAL}.\n")
    if each:
        print(f"\n{recording_table(accuracies)}")


def show_labels(folder: Path) -> None:
    """A family with sparse files, such as a crowd's, has no best provider, and is left out."""
    accuracies, errors = defaultdict(dict), defaultdict(dict)
    recordings = dict(labelled_recordings(folder))
    sparse = {family_of(n) for n, each in recordings.items() if math.isnan(best_provider(each))}
    for name, recording in recordings.items():
        if family_of(name) not in sparse:
            for contender, (accuracy, error) in with_labels.measure(recording).items():
                accuracies[contender][name], errors[contender][name] = accuracy, error
    print(f"With class shares, or so many random labels:\n\n{family_table(accuracies)}")
    cells = ["" if BEST in name else percent(mean_of_families(e)) for name, e in errors.items()]
    print("| Calibration error | |", " | ".join(cells), "|\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="of files named FAMILY__TASK.npz")
    parser.add_argument("--each", action="store_true", help="also print every recording")
    parser.add_argument("--only", choices=["methods", "labels"])
    arguments = parser.parse_args()
    for folder in arguments.folders:
        print(f"# {folder.name}\n")
        if arguments.only != "labels":
            show_methods(folder, arguments.each)
        if arguments.only != "methods":
            show_labels(folder)


if __name__ == "__main__":
    try:
        main()
    except AggregatorError as error:
        sys.exit(f"Error: {error}")
