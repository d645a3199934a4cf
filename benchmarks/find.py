"""How soon a search finds a rare class, when it may stop, and what its labels do to the audit."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import by_family, labelled_recordings, markdown, mean_of_families

from aggregator import Fit, combine
from aggregator.fit.audit import measure
from aggregator.fit.recall import Tally

RARE, RECALL, MOST_ITEMS = 0.05, 0.95, 5000
FIRST_SHEET, GROWTH = 20, 0.4
N_DRAWN, SHEETS = 100, (50, 100, 150)


@dataclass(frozen=True)
class Case:
    """One rare class of one recording."""

    name: str
    answers: np.ndarray
    votes: np.ndarray
    truth: np.ndarray
    n_classes: int
    k: int

    def fit(self, read, draw=False) -> Fit:
        """It sees the truth of only the items that were read."""
        labels = {item: self.truth[item] for item in read}
        return combine(
            self.answers, "refined", n_classes=self.n_classes, labels=labels, chosen_at_random=draw
        )


def cases(folders: list[Path], most_classes: int) -> Iterator[Case]:
    for folder in folders:
        for name, recording in labelled_recordings(folder):
            rows = np.flatnonzero(recording.truth >= 0)
            if len(rows) > MOST_ITEMS:
                rows = np.random.default_rng(0).choice(rows, MOST_ITEMS, replace=False)
            truth, n_classes = recording.truth[rows], len(recording.classes)
            shares = np.bincount(truth) / len(truth)
            rare = np.flatnonzero((shares > 0) & (shares < RARE))
            answers, votes = recording.answers[rows], recording.votes[rows]
            for k in np.random.default_rng(0).permutation(rare)[:most_classes].tolist():
                yield Case(name, answers, votes, truth, n_classes, k)


def reading_needed(hits: np.ndarray, n_wanted: int, recall: float = RECALL) -> int:
    return int(np.flatnonzero(hits)[math.ceil(recall * n_wanted - 1e-9) - 1]) + 1


def bound_after(n_read: int, hits: np.ndarray, is_answered: np.ndarray) -> float:
    """The arrays describe all the items, in the order of reading."""
    return Tally(
        hits=hits[:n_read][is_answered[:n_read]],
        n_found=int(hits[:n_read].sum()),
        n_queued=int(is_answered[n_read:].sum()),
        n_unknown=int(np.sum(~is_answered[n_read:])),
    ).least_recall


def stops_too_soon(hits: np.ndarray, is_answered: np.ndarray, recall: float = RECALL) -> bool:
    """For a reader who looks after every label. The bound peaks just before each hit."""
    ends = np.flatnonzero(hits[: reading_needed(hits, hits.sum(), recall)])
    return any(bound_after(end, hits, is_answered) >= recall for end in ends)


def search_to_the_end(case: Case) -> dict[str, float]:
    is_wanted, n_items = case.truth == case.k, len(case.truth)
    read, searches, search = [], [], None
    while search is None or not search.may_stop:
        count = max(FIRST_SHEET, int(GROWTH * len(read)))
        search = case.fit(read).find(case.k, count, min_recall=RECALL, after=search)
        searches.append((len(read), search))
        read += search.items
    n_early, early = next((n, each) for n, each in searches if n >= 100 or each.may_stop)

    order = np.append(read, np.setdiff1d(np.arange(n_items), read)).astype(int)
    n_votes, rng = (case.votes == case.k).sum(axis=1), np.random.default_rng(0)
    by_votes = [np.lexsort((rng.random(n_items), -n_votes)) for _ in range(50)]

    def share_read(orders, recall):
        needs = [reading_needed(is_wanted[each], is_wanted.sum(), recall) for each in orders]
        return np.mean(needs) / n_items

    hits, is_answered = is_wanted[order], (case.votes >= 0).any(axis=1)[order]
    n_to_stop = next(n for n in range(n_items + 1) if bound_after(n, hits, is_answered) >= RECALL)
    n_left = is_wanted.sum() - early.found
    return {
        "Votes, to 80%": share_read(by_votes, 0.8),
        "Search, to 80%": share_read([order], 0.8),
        "Votes, to 95%": share_read(by_votes, RECALL),
        "Search, to 95%": share_read([order], RECALL),
        "Read at the stop": n_to_stop / n_items,
        "The rule held": not stops_too_soon(hits, is_answered),
        "First forecast's error": abs(searches[0][1].to_read - n_to_stop) / n_items,
        "Its error after 100": abs(n_early + early.to_read - n_to_stop) / n_items,
        "Remainder within 2x after 100": 0.5 <= (early.remaining + 1) / (n_left + 1) <= 2,
    }


def reading(folders: list[Path], most_classes: int) -> str:
    figures = defaultdict(lambda: defaultdict(list))
    for case in cases(folders, most_classes):
        for heading, figure in search_to_the_end(case).items():
            figures[heading][case.name].append(figure)
    columns = [{name: np.mean(x) for name, x in each.items()} for each in figures.values()]
    rows = [
        [family, *(f"{100 * by_family(each)[family]:.1f}" for each in columns)]
        for family in by_family(columns[0])
    ]
    means = ["Mean of families", *(f"{100 * mean_of_families(each):.1f}" for each in columns)]
    held = np.concatenate(list(figures["The rule held"].values()))
    count = f"The rule held in {sum(held)} of {len(held)} searches."
    return f"{markdown(['Percent', *figures], [*rows, means])}\n\n{count}"


def worst_case(n_items: int = 5000, n_runs: int = 300) -> str:
    """The queue is in a random order."""
    rng, recalls, rows = np.random.default_rng(0), (0.8, 0.95, 0.99), []
    everything = np.ones(n_items, bool)
    for n_wanted in 5, 22, 60, 250:
        runs = [rng.permutation(n_items) < n_wanted for _ in range(n_runs)]
        failures = [np.mean([stops_too_soon(x, everything, r) for x in runs]) for r in recalls]
        rows.append([n_wanted, *(f"{100 * (1 - share):.1f}" for share in failures)])
    return markdown(["Items of the class", *(f"Held at {r:.0%}" for r in recalls)], rows)


def searched(case: Case, read: list[int], draw=False) -> list[int]:
    """Add 300 labels, or fewer in a small file."""
    search, scale = None, min(len(case.truth) / 1000, 1)
    for count in SHEETS:
        search = case.fit(read, draw).find(case.k, round(scale * count), after=search)
        read = read + search.items
    return read


def audited(case: Case, read: list[int], draw) -> dict[str, float]:
    fit, name = case.fit(read, draw), str(case.k)
    audit, is_wanted = measure(fit, tries_fewer=False).audit, case.truth == case.k
    is_left = (fit.labels >= 0) & ~np.isin(np.arange(len(case.truth)), read)
    is_right = fit.labels == case.truth
    truths = {
        "Accuracy": (audit.accuracy, is_right[is_left]),
        "Share": (audit.class_shares.get(name), is_wanted[fit.labels >= 0]),
        "Recall": (audit.recall.get(name), is_right[is_left & is_wanted]),
    }
    figures = {}
    for heading, (estimate, values) in truths.items():
        if estimate and len(values):
            is_held = estimate.low - 1e-9 <= values.mean() <= estimate.high + 1e-9
            figures[f"{heading} covered"] = is_held
            figures[f"{heading}: width"] = estimate.high - estimate.low
    is_drawn = np.isin(read, draw.items)
    untaught = case.fit(np.array(read)[is_drawn].tolist(), draw if is_drawn[0] else False)
    figures["Unread rows right"] = is_right[is_left].mean()
    figures["Without the search's labels"] = (untaught.labels == case.truth)[is_left].mean()
    return figures


def audits(folders: list[Path], n_seeds: int) -> str:
    figures = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for case in cases(folders, 1):
        plain, found = case.fit([]), searched(case, [])
        taught = case.fit(found)
        for seed in range(n_seeds):
            first, later = plain.draw(N_DRAWN, seed=seed), taught.draw(N_DRAWN, seed=seed)
            for order, read, draw in [
                ("A draw alone", first.items, first),
                ("A draw, then a search", searched(case, first.items, first), first),
                ("A search, then a draw", found + later.items, later),
            ]:
                for heading, figure in audited(case, read, draw).items():
                    figures[heading][order][case.name].append(figure)

    def mean(by_name):
        return f"{100 * mean_of_families({n: np.mean(x) for n, x in by_name.items()}):.1f}"

    orders = list(figures["Accuracy covered"])
    rows = [[name, *(mean(each[order]) for order in orders)] for name, each in figures.items()]
    return markdown(["Percent", *orders], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--classes", type=int, default=3, help="the most rare classes of a file")
    parser.add_argument("--seeds", type=int, default=4, help="how many draws to audit in a file")
    parts = {
        "reading": lambda: reading(arguments.folders, arguments.classes),
        "worst-case": worst_case,
        "audit": lambda: audits(arguments.folders, arguments.seeds),
    }
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(parts[part](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
