"""Check the audit, the corrected values and `max_error` against the whole truth and ppi-python.

The labels are drawn as the review page draws them.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from common import Recording, is_dense, labelled_recordings, markdown, mean_of_families
from ppi_py import ppi_ols_ci

from aggregator import Estimate, Fit, combine
from aggregator.fit.audit import measure as measure_fit
from aggregator.fit.details import DetailReader
from aggregator.fit.groups import read_groups

FEWEST_ITEMS, MOST_ITEMS, RARE, MAX_ERROR = 1000, 2000, 0.05, 0.1
# The page works out new sizes whenever the labels have doubled.
RESIZED_AT = (20, 40, 80, 160, 320)
Figures = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Case:
    answers: np.ndarray
    truth: np.ndarray
    n_classes: int
    method: str
    seed: int

    @classmethod
    def of(cls, recording: Recording, method: str, seed: int) -> "Case":
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(recording.truth >= 0))
        rows = rows[:MOST_ITEMS]
        return cls(
            recording.answers[rows], recording.truth[rows], len(recording.classes), method, seed
        )

    def fit(self, **settings: object) -> Fit:
        return combine(self.answers, self.method, n_classes=self.n_classes, **settings)

    def review(self, looks: list[int], **settings: object) -> Iterator[tuple[Fit, np.ndarray]]:
        """Yield the fit after each of these numbers of labels, and which rows have none."""
        fit, labels = self.fit(**settings), np.full(len(self.truth), -1)
        for count in sorted({*looks, *(n for n in RESIZED_AT if n < looks[-1])}):
            draw = fit.draw(count - int(np.sum(labels >= 0)), seed=self.seed)
            labels[draw.items] = self.truth[draw.items]
            fit = self.fit(labels=labels, chosen_at_random=draw, **settings)
            if count in looks:
                yield fit, (labels < 0) & (fit.labels >= 0)


def covers(estimate: Estimate, truth: float) -> bool:
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


def intervals(case: Case) -> Figures:
    ((fit, is_open),) = case.review([100])
    truth, has_label, rng = case.truth, fit.labels >= 0, np.random.default_rng(case.seed)
    is_right, free = fit.labels == truth, case.fit()
    yield "Accuracy over all rows", is_right.mean()
    # The trait goes with the commonest class, and with the providers' mistakes.
    commonest = int(np.bincount(truth).argmax())
    trait = (truth == commonest) + (free.labels != truth) + rng.normal(size=len(truth))
    groups = np.searchsorted(np.quantile(trait, [1 / 3, 2 / 3]), trait)
    fit.data = replace(fit.data, groups=read_groups(groups, len(groups)))
    # Trying smaller sets of providers takes most of the time, and changes no interval.
    audit = measure_fit(fit, tries_fewer=False).audit
    yield "Accuracy: width", audit.accuracy.high - audit.accuracy.low
    yield "Accuracy: covered", covers(audit.accuracy, is_right[is_open].mean())
    for k in np.unique(truth[has_label]).tolist():
        is_true, name = truth == k, str(k)
        is_covered = covers(audit.class_shares[name], is_true[has_label].mean())
        yield "Class shares: covered", is_covered
        for group, own in audit.groups.items():
            if own.class_shares:
                share = is_true[has_label & (groups == int(group))].mean()
                yield "Shares by group: covered", covers(own.class_shares[name], share)
        if is_true.mean() < RARE:
            yield "A rare class's share: covered", is_covered
            if (recall := audit.recall[name]) and (is_open & is_true).any():
                real = is_right[is_open & is_true].mean()
                yield "A rare class's recall: covered", covers(recall, real)
    for group, own in audit.groups.items():
        if own.accuracy:
            real = is_right[is_open & (groups == int(group))].mean()
            yield "Accuracy by group: covered", covers(own.accuracy, real)

    rows = np.flatnonzero(has_label)
    details, causes = DetailReader(fit).read(rows), sm.add_constant(trait[rows])
    is_true, guesses = (truth[rows] == commonest) * 1.0, free.probabilities[rows, commonest]
    ours = sm.OLS(details.corrected[:, commonest], causes).fit(cov_type="HC3").conf_int(0.1)
    drawn = details.weights > 0
    theirs = ppi_ols_ci(
        causes[drawn],
        is_true[drawn],
        guesses[drawn],
        causes,
        guesses,
        alpha=0.1,
        w=details.weights[drawn],
    )
    real = sm.OLS(is_true, causes).fit().params
    for name, (low, high) in {"ours": ours.T, "ppi-python": theirs}.items():
        yield f"Coefficients, {name}: covered", np.mean((low <= real) & (real <= high))
        yield f"Coefficients, {name}: width", np.mean(high - low)


def uniform(case: Case) -> Figures:
    """The rows are in random order, so the first 100 are a uniform sample."""
    fit = case.fit(labels=dict(enumerate(case.truth[:100])), chosen_at_random=True)
    accuracy = measure_fit(fit, tries_fewer=False).audit.accuracy
    yield "Accuracy over all rows", np.mean(fit.labels == case.truth)
    if accuracy:
        is_right = (fit.labels == case.truth)[100:][fit.labels[100:] >= 0]
        yield "Accuracy: width", accuracy.high - accuracy.low
        yield "Accuracy: covered", covers(accuracy, is_right.mean())


def is_broken(fit: Fit, is_open: np.ndarray, truth: np.ndarray) -> bool:
    is_accepted = is_open & ~fit.needs_review
    return np.sum((fit.labels != truth)[is_accepted]) > fit.settings.max_error * is_accepted.sum()


def accepted(case: Case) -> Figures:
    ((fit, is_open),) = case.review([300], max_error=MAX_ERROR)
    yield f"Rows accepted at `max_error = {MAX_ERROR}`", np.mean(~fit.needs_review[is_open])
    yield "Runs that broke that limit", is_broken(fit, is_open, case.truth)


def first_pass(case: Case) -> Figures:
    """Set the limit just under the true error, look every ten labels, and stop at a pass."""
    ((fit, is_open),) = case.review([100])
    limit = 0.95 * float(np.mean((fit.labels != case.truth)[is_open]))
    if limit < 0.02:  # Showing so low a limit takes more labels than this gives.
        return
    looks = case.review(list(range(20, 401, 10)), max_error=limit)
    passed = next((look for look in looks if not look[0].cannot_accept), None)
    yield "Runs that passed", passed is not None
    yield (
        "Runs that broke the limit at their first pass",
        bool(passed) and is_broken(*passed, case.truth),
    )


PARTS = {part.__name__: part for part in (intervals, uniform, accepted, first_pass)}


def measure(
    folder: Path, part: Callable[[Case], Figures], method: str, n_seeds: int
) -> dict[str, float]:
    figures = defaultdict(lambda: defaultdict(list))
    for name, recording in labelled_recordings(folder):
        if is_dense(recording, FEWEST_ITEMS):
            for seed in range(n_seeds):
                for what, figure in part(Case.of(recording, method, seed)):
                    figures[what][name].append(figure)
    return {
        what: mean_of_families({name: np.mean(runs) for name, runs in by_name.items()})
        for what, by_name in figures.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--method", default="refined")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    for part in map(PARTS.get, arguments.parts):
        columns = [measure(x, part, arguments.method, arguments.seeds) for x in arguments.folders]
        table = [
            [what, *(f"{100 * each.get(what, np.nan):.1f}" for each in columns)]
            for what in sorted(set().union(*columns))
        ]
        headings = ["Percent", *(folder.name for folder in arguments.folders)]
        print(markdown(headings, table), "\n", flush=True)
