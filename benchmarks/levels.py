"""Check the report's plot of cost against accuracy: fit each level afresh, and use the whole truth.

The labels are drawn as the review page draws them. A recording without prices gets random ones.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import Recording, is_dense, labelled_recordings, markdown, mean_of_families

from aggregator import combine
from aggregator.config.task import UNNAMED, Task
from aggregator.fit.fit import fit as fit_dataset
from aggregator.fit.frontier import frontier_of

FEWEST_ITEMS, MOST_ITEMS = 500, 2000


def run(recording: Recording, n_labels: int, seed: int) -> Iterator[tuple[str, float]]:
    assert recording.truth is not None
    rng, n_classes = np.random.default_rng(seed), len(recording.classes)
    rows = rng.permutation(np.flatnonzero(recording.truth >= 0))[:MOST_ITEMS]
    answers, truth, labels = recording.answers[rows], recording.truth[rows], np.full(len(rows), -1)
    draw = combine(answers, n_classes=n_classes).draw(n_labels, seed=seed)
    labels[draw.items] = truth[draw.items]
    fit = combine(answers, n_classes=n_classes, labels=labels, chosen_at_random=draw)
    prices = recording.prices
    if prices is None:
        prices = rng.lognormal(0, 1, len(recording.providers))
    panel = replace(fit.data.panel, prices=prices.astype(float))
    fit = fit_dataset(replace(fit.data, panel=panel), fit.settings)
    audit, began = fit.own_audit, time.process_time()
    frontier = frontier_of(Task.of(fit.data.classes), {UNNAMED: fit.measurement.search}, audit)
    if frontier is None or not frontier.sets[1:]:
        return
    yield "Seconds", time.process_time() - began
    is_open = (labels < 0) & (fit.labels >= 0)

    def true_accuracy(names: list[str]) -> float:
        fewer = answers[:, list(map(int, names))]
        own = combine(fewer, n_classes=n_classes, labels=labels, chosen_at_random=True)
        return float(np.mean((own.labels == truth)[is_open]))

    of_all, hold, errors = float(np.mean((fit.labels == truth)[is_open])), [], []
    for level in frontier.sets[:-1]:
        accuracy, change = true_accuracy(level.providers), level.accuracy_change
        assert change is not None
        yield "Accuracy held, %", 100 * (level.accuracy.low <= accuracy <= level.accuracy.high)
        hold.append(change.low - 1e-9 <= accuracy - of_all <= change.high + 1e-9)
        errors.append(100 * (change.value - accuracy + of_all))
    yield "Every change held, %", 100 * all(hold)
    yield "Bias of the change, points", float(np.mean(errors))
    yield "Its mean error, points", float(np.mean(np.abs(errors)))
    yield "Levels", len(frontier.sets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--labels", type=int, nargs="+", default=[20, 60, 200])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    recordings = {
        name: recording
        for folder in options.folders
        for name, recording in labelled_recordings(folder)
        if is_dense(recording, FEWEST_ITEMS) and not name.startswith("crowd")
    }
    table = []
    for n_labels in options.labels:
        figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for place, (name, recording) in enumerate(recordings.items()):
            for seed in range(place * options.runs, (place + 1) * options.runs):
                for what, figure in run(recording, n_labels, seed):
                    figures[what][name].append(figure)
        means = {
            what: mean_of_families({name: float(np.mean(x)) for name, x in by_name.items()})
            for what, by_name in figures.items()
        }
        table.append([n_labels, *(f"{mean:.1f}" for mean in means.values())])
    print(f"{len(recordings)} recordings, with {options.runs} runs of each.\n")
    print(markdown(["Labels", *means], table))


if __name__ == "__main__":
    main()
