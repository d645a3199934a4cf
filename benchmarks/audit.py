"""Check the audit's intervals and `max_error` against the whole truth, and against ppi-python."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import Recording, is_dense, labelled_recordings, markdown, mean_of_families
from ppi_py import ppi_mean_ci

from aggregator import combine
from aggregator.fit.audit import make_audit
from aggregator.fit.intervals import proportion, quantile

FEWEST_ITEMS, MOST_ITEMS, N_LABELS, MAX_ERROR = 1000, 3000, 300, 0.1


def one_run(recording: Recording, method: str, seed: int) -> Iterator[tuple[str, float]]:
    rows = np.flatnonzero(recording.truth >= 0)
    rows = np.random.default_rng(seed).permutation(rows)[:MOST_ITEMS]
    answers, truth, k = recording.answers[rows], recording.truth[rows], len(recording.classes)
    labels = dict(enumerate(truth[:N_LABELS]))
    fit = combine(answers, method, n_classes=k, labels=labels, max_error=MAX_ERROR)
    # Trying smaller sets of providers takes most of the time, and changes no interval.
    audit, is_right = make_audit(fit, tries_fewer=False), (fit.labels == truth)[N_LABELS:]
    is_accepted = ~fit.needs_review[N_LABELS:]
    yield f"Rows accepted at `max_error = {MAX_ERROR}`", is_accepted.mean()
    yield (
        "Runs that broke that limit",
        np.sum(~is_right[is_accepted]) > MAX_ERROR * is_accepted.sum(),
    )
    if audit.cannot_tell:
        return
    yield "Accuracy: covered", audit.accuracy.low <= is_right.mean() <= audit.accuracy.high
    label_free = combine(answers, method, n_classes=k).probabilities
    for position, ours in enumerate(audit.class_shares.values()):
        is_true = (truth == position).astype(float)
        if not is_true.any():
            continue
        wilson = proportion(is_true[:N_LABELS].sum(), N_LABELS, quantile(0.9))
        predicted = np.split(label_free[:, position], [N_LABELS])
        theirs = np.ravel(ppi_mean_ci(is_true[:N_LABELS], *predicted, alpha=0.1))
        for name, (low, high) in {"ours": (ours.low, ours.high), "ppi-python": theirs}.items():
            yield f"Shares, {name}: covered", low <= is_true.mean() <= high
            yield f"Shares, {name}: width to Wilson's", (high - low) / (wilson.high - wilson.low)


def measure(folder: Path, method: str, n_seeds: int) -> dict[str, float]:
    figures = defaultdict(lambda: defaultdict(list))
    for name, recording in labelled_recordings(folder):
        if is_dense(recording, FEWEST_ITEMS):
            for seed in range(n_seeds):
                for what, figure in one_run(recording, method, seed):
                    figures[what][name].append(figure)
    return {
        what: mean_of_families({name: np.nanmean(runs) for name, runs in by_name.items()})
        for what, by_name in figures.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--method", default="refined")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    columns = [measure(folder, arguments.method, arguments.seeds) for folder in arguments.folders]
    table = [[what, *(f"{100 * each[what]:.1f}" for each in columns)] for what in columns[0]]
    print(markdown(["Percent", *(folder.name for folder in arguments.folders)], table))
