"""Replay the large recordings of a folder in frugal mode."""

import argparse
from pathlib import Path
from statistics import fmean

from common import labelled_recordings, markdown

from aggregator.config.learning import LearningSettings
from aggregator.fit.fit import fit
from aggregator.report.frugal import replay_frugally
from aggregator.routing.planner import USUAL_CHANGE_RATE
from aggregator.storage.dataset import dataset_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--methods", nargs="+", default=["refined"])
parser.add_argument("--change-rate", type=float, default=USUAL_CHANGE_RATE)
parser.add_argument("--fewest-items", type=int, default=5000)
arguments = parser.parse_args()

for method in arguments.methods:
    rows, figures, dollars = [], [], []
    for name, recording in labelled_recordings(arguments.folder):
        if len(recording.votes) < arguments.fewest_items:
            continue
        settings = LearningSettings(method=method)
        report = replay_frugally(fit(dataset_of(recording), settings), arguments.change_rate)
        lost = report.accuracy_asking_all - report.accuracy
        figures.append([100 * report.share_of_calls, 100 * lost, 100 * report.change_rate])
        figures[-1].append(report.mean_rounds)
        spent = "" if report.cost is None else f"{report.cost:.2f} of {report.cost_asking_all:.2f}"
        dollars += [(report.cost, report.cost_asking_all)] if spent else []
        rows.append([name, *(f"{figure:.2f}" for figure in figures[-1]), spent])
    totals = "{:.2f} of {:.2f}".format(*map(sum, zip(*dollars, strict=True))) if dollars else ""
    means = (f"{fmean(column):.2f}" for column in zip(*figures, strict=True))
    headings = [method, "Calls, %", "Points lost", "Labels changed, %", "Rounds", "Spent"]
    print(markdown(headings, [*rows, ["Mean, and total spent", *means, totals]]), "\n", flush=True)
