"""Measure streams, copies, the scorecard and drift on a folder of recordings."""

import argparse
import itertools
import logging
from pathlib import Path
from statistics import fmean

import numpy as np
from common import accuracy, labelled_recordings, markdown, mean_of_families, on_top
from scipy.stats import spearmanr

from aggregator import OnlineEnsemble, combine


class Case:
    """A recording's labelled and answered items, shuffled."""

    def __init__(self, recording, most):
        answers = recording.answers
        self.k = len(recording.classes)
        votes = answers
        if answers.ndim == 3:
            votes = np.where(np.isnan(answers[..., 0]), -1, np.nan_to_num(answers).argmax(axis=2))
        usable = np.flatnonzero((votes >= 0).any(axis=1) & (recording.truth >= 0))
        rows = np.random.default_rng(0).permutation(usable)[:most]
        self.answers, self.votes, self.truth = answers[rows], votes[rows], recording.truth[rows]

    def fit(self, method, **arguments):
        return combine(self.answers, method, n_classes=self.k, **arguments)

    def points(self, fit):
        return 100 * accuracy(on_top(fit), self.truth)

    def provider_accuracies(self):
        return (self.votes == self.truth[:, None]).sum(0) / np.maximum((self.votes >= 0).sum(0), 1)

    def labels_for(self, rows):
        return dict(zip(rows, self.truth[rows], strict=True))


def stream(answers, online):
    for item in answers:
        if item.ndim == 1:
            yield online.update({str(j): str(vote) for j, vote in enumerate(item) if vote >= 0})
        else:
            yield online.update({str(j): vector for j, vector in enumerate(item)})


def numbered(count):
    return [str(k) for k in range(count)]


def simulated_votes(rng, truth, accuracies, k):
    shape = (len(truth), np.shape(accuracies)[-1])
    mistakes = (truth[:, None] + rng.integers(1, k, shape)) % k
    return np.where(rng.random(shape) < accuracies, truth[:, None], mistakes)


def online(cases):
    gaps, alarms = {}, {}
    for name, case in cases.items():
        if len(case.truth) >= 2000:
            alerts = []
            ensemble = OnlineEnsemble(numbered(case.k), "refined", on_drift=alerts.append)
            decided = [list(d.probabilities.values()) for d in stream(case.answers, ensemble)]
            offline = case.points(case.fit("refined"))
            gaps[name] = 100 * accuracy(np.array(decided), case.truth) - offline
            alarms[name] = (len(alerts), len(decided))
    worst = min(gaps, key=gaps.get)
    n_alarms, n_items = np.sum(list(alarms.values()), axis=0)
    print(f"Online minus offline `refined` on {len(gaps)} recordings of 2,000 items or more:")
    print(f"{fmean(gaps.values()):+.2f} points on average, and {gaps[worst]:+.1f} on {worst}.")
    print(f"Drift alerts on these shuffled, so steady, streams: {n_alarms} in {n_items:,} items.")


def with_copies(rng, answers, source, share, k):
    copies = []
    for _ in range(2):
        copy = answers[:, source].copy()
        for row in np.flatnonzero(rng.random(len(copy)) < share):
            shift = rng.integers(1, k)
            if copy.ndim == 2:
                copy[row] = np.roll(copy[row], shift)
            elif copy[row] >= 0:
                copy[row] = (copy[row] + shift) % k
        copies.append(copy[:, None])
    return np.concatenate([answers, *copies], axis=1)


def copies(cases):
    rng, trials = np.random.default_rng(0), {"simulated": [], "four from each recording": []}
    for k in (2, 3, 5, 10) * 5:
        truth = rng.integers(k, size=2000)
        accuracies = 1 / k + (1 - 1 / k) * np.array([0.75, 0.7, 0.6, 0.3])
        trials["simulated"].append((simulated_votes(rng, truth, accuracies, k), truth, 3, k))
    for case in cases.values():
        four = rng.permutation(case.votes.shape[1])[:4]
        if (case.votes[:, four] >= 0).mean() > 0.8:
            weakest = case.provider_accuracies()[four].argmin()
            trial = case.answers[:, four], case.truth, weakest, case.k
            trials["four from each recording"].append(trial)
    rows = []
    for (kind, group), method, share in itertools.product(
        trials.items(), ("sml", "refined"), (0, 0.05)
    ):
        costs = [
            accuracy(combine(answers, method, n_classes=k).probabilities, truth)
            - accuracy(
                combine(with_copies(rng, answers, j, share, k), method, n_classes=k).probabilities,
                truth,
            )
            for answers, truth, j, k in group
        ]
        figures = (f"{100 * f(costs):.2f}" for f in (np.mean, np.median, np.max))
        rows.append([kind, method, f"{share:.0%}", *figures])
    print("Points lost to two copies of the weakest of four providers:\n")
    print(markdown(["Providers", "Method", "Changed", "Mean", "Median", "Worst"], rows))


def scorecard(cases, count=100):
    errors, orders, taught_orders = {}, {}, {}
    for name, case in cases.items():
        true, taught = case.provider_accuracies(), case.labels_for(range(count))
        for known, into in ((None, orders), (taught, taught_orders)):
            fit = case.fit("refined", labels=known, chosen_at_random=True)
            scores = fit.scorecard().providers.values()
            pairs = [(s.estimated_accuracy, true[int(s.name)]) for s in scores if s.rank]
            if pairs:
                into[name] = spearmanr(*zip(*pairs, strict=True)).statistic
                if known is None:
                    errors[name] = 100 * fmean(abs(guess - real) for guess, real in pairs)
    worst = min(orders, key=orders.get)
    print(f"The scorecard ranks the providers of {len(orders)} of {len(cases)} recordings.")
    print(f"Its accuracies are {mean_of_families(errors):.1f} points off.")
    print(f"Rank correlation with the truth: {mean_of_families(orders):.2f}, and ", end="")
    print(f"{orders[worst]:.2f} on {worst}.")
    print(f"With {count} labels: {mean_of_families(taught_orders):.2f}, and ", end="")
    print(f"{taught_orders[worst]:.2f} on {worst}.")


def drift(_):
    rng, delays, weights, false_alarms, n_steady = np.random.default_rng(0), [], [], 0, 0
    for k in (2, 3, 5, 10) * 10:
        accuracies = np.full((1300, 5), 0.82)
        accuracies[1000:, 0] = 0.38
        votes, alerts = simulated_votes(rng, rng.integers(k, size=1300), accuracies, k), []
        ensemble = OnlineEnsemble(numbered(k), half_life=1000, on_drift=alerts.append)
        weights.append(list(stream(votes, ensemble))[1149].weights["0"])
        true = [
            alert.item - 1000 for alert in alerts if alert.provider == "0" and alert.item > 1000
        ]
        delays.append(min(true, default=np.inf))
        false_alarms += len(alerts) - len(true)
    print(
        f"One of five falls from 82% to 38%, {len(delays)} times: named after a median of ", end=""
    )
    print(f"{np.median(delays):.0f} items, at most {max(delays):.0f}; {false_alarms} other alerts.")
    print(f"Its weight 150 items on is at most {max(weights):.3f}, from 0.2.")
    false_alarms = 0
    for k in (2, 3, 5, 10) * 2:
        mixes = [rng.choice(k, 2000, p=rng.dirichlet(np.full(k, 0.5))) for _ in range(5)]
        truth, alerts = np.concatenate(mixes), []
        by_class = rng.uniform(0.55, 0.98, (k, 5))
        ensemble = OnlineEnsemble(numbered(k), on_drift=alerts.append)
        n_steady += len(list(stream(simulated_votes(rng, truth, by_class[truth], k), ensemble)))
        false_alarms += len(alerts)
    print(f"Uneven providers and a new mix of classes every 2,000 items: {false_alarms} ", end="")
    print(f"alerts in {n_steady:,} items.")


PARTS = {part.__name__: part for part in (online, copies, scorecard, drift)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--items", type=int, default=10_000, help="the most from one recording")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    loaded = {name: Case(r, arguments.items) for name, r in labelled_recordings(arguments.folder)}
    for part in arguments.only:
        print(f"\n## {part}\n", flush=True)
        PARTS[part](loaded)
