"""How many slips among the true labels the review page lists, and how many right labels."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import Recording, labelled_recordings, markdown, mean_of_families

from aggregator import combine
from aggregator.fit.mistakes import suspect_labels

MOST_ITEMS, COUNTS, SEEDS, SLIP_RATE = 1500, (100, 300), (0, 1), 0.05


def measure(recording: Recording, method: str, count: int, seed: int) -> dict[str, float]:
    """Each figure is a share of the drawn labels."""
    rng, k = np.random.default_rng(seed), len(recording.classes)
    rows = rng.permutation(np.flatnonzero(recording.truth >= 0))[:MOST_ITEMS]
    answers, truth = recording.answers[rows], recording.truth[rows]
    draw = combine(answers, method, n_classes=k).draw(count, seed=seed)

    def listed(given: np.ndarray) -> list[int]:
        labels = np.full(len(truth), -1)
        labels[draw.items] = given[draw.items]
        fit = combine(answers, method, n_classes=k, labels=labels, chosen_at_random=draw)
        return [suspect.row for suspect in suspect_labels(fit)]

    slips = rng.choice(draw.items, round(SLIP_RATE * len(draw.items)), replace=False)
    given = truth.copy()
    given[slips] = (given[slips] + rng.integers(1, k, len(slips))) % k
    suspects = listed(given)
    counts = {
        "slips": len(slips),
        "listed": len(suspects),
        "found": np.isin(suspects, slips).sum(),
        "clean": len(listed(truth)),
    }
    return {name: number / len(draw.items) for name, number in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--method", default="refined")
    arguments, lines = parser.parse_args(), []
    for folder, count in ((folder, count) for folder in arguments.folders for count in COUNTS):
        figures = defaultdict(dict)
        for name, recording in labelled_recordings(folder):
            runs = [measure(recording, arguments.method, count, seed) for seed in SEEDS]
            for figure in runs[0]:
                figures[figure][name] = np.mean([run[figure] for run in runs])
        mean = {figure: mean_of_families(by_name) for figure, by_name in figures.items()}
        shares = mean["found"] / mean["slips"], mean["found"] / mean["listed"], mean["clean"]
        lines.append([f"{folder.name}, {count} labels", *(f"{share:.1%}" for share in shares)])
    headings = ["Slips that are listed", "Listed that are slips", "Listed if there are no slips"]
    print(markdown(["Recordings", *headings], lines))


if __name__ == "__main__":
    main()
