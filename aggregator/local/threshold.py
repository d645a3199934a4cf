"""Find how sure the local model must be, so that few enough labels change.

The items that were asked about are no fair sample, since most are the doubtful ones. So the traffic
is cut into bands by margin, and each asked item stands for its share of its own band.
"""

from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints

N_BANDS = 20
UNSURE = np.inf
# In standard errors. The left-out predictions already err on the safe side.
_CAUTION = 0.5
_LEAST_COVERAGE, _ALWAYS_SENT, _MOST_RISK = 0.05, 0.02, 3
_MOST_OF_A_CLASS, _FEWEST_OF_A_CLASS, _ITEMS_TO_MEET_EVERY_CLASS = 0.15, 20, 1000
_RARE, _BY_LUCK, _MOST_HELD_BACK = 0.05, 0.01, 20


@dataclass(frozen=True)
class Threshold:
    """The names of its fields are stored."""

    least_margin: float
    is_held_back: Bools
    """The classes that it never answers, since another class is too often mistaken for them."""
    edges: Floats
    risks: Floats
    """For each band between the edges, how often the label differs from the providers'."""

    def risk(self, margin: float) -> float:
        return float(self.risks[np.searchsorted(self.edges, margin)])


def find_threshold(
    margins: Floats,
    labels: Ints,
    combined: Ints,
    traffic: Floats,
    n_classes: int,
    allowed: float,
) -> Threshold:
    """The first three describe the asked items, and `traffic` holds the margins of all kinds."""
    edges = np.quantile(traffic, np.linspace(0, 1, N_BANDS + 1)[1:-1])
    bands, is_changed = np.searchsorted(edges, margins), labels != combined
    n_asked = np.bincount(bands, minlength=N_BANDS)
    shares = np.bincount(np.searchsorted(edges, traffic), minlength=N_BANDS) / len(traffic)
    risks = (np.bincount(bands, is_changed, N_BANDS) + 0.5) / (n_asked + 1)
    order = np.argsort(-margins, kind="stable")
    weights = (shares / np.maximum(n_asked, 1))[bands[order]]
    weights /= weights.sum() or 1
    asked = _Asked(margins[order], labels[order], combined[order], weights, n_classes)
    # Even on an easy task, an item that says nothing must not pass as sure.
    floor = np.quantile(traffic, _ALWAYS_SENT)
    is_held_back, best, most = np.zeros(n_classes, bool), None, -1.0
    for _ in range(min(n_classes, _MOST_HELD_BACK)):
        is_answered = ~is_held_back[asked.labels]
        is_allowed = asked.within_rate(is_answered, allowed)
        is_kept, culprit = asked.keeps_classes(is_answered, is_allowed)
        least = max(asked.margins[is_allowed & is_kept].min(initial=UNSURE), floor)
        coverage = weights[is_answered & (asked.margins >= least)].sum()
        if coverage > most:
            best, most = Threshold(float(least), is_held_back.copy(), edges, risks), coverage
        if culprit is None:
            break
        is_held_back[culprit] = True
    assert best is not None
    return best


@dataclass(frozen=True)
class _Asked:
    """The asked items, surest first. Its methods judge a cut-off after each of them."""

    margins: Floats
    labels: Ints
    combined: Ints
    weights: Floats
    n_classes: int

    def within_rate(self, is_answered: Bools, allowed: float) -> Bools:
        weights, is_changed = self.weights * is_answered, self.labels != self.combined
        coverage, changes = weights.cumsum(), (weights * is_changed).cumsum()
        typical = (weights**2).cumsum() / np.maximum(coverage, 1e-12)
        at_most = changes + _CAUTION * np.sqrt((weights**2 * is_changed).cumsum() + typical**2)
        # Naming the commonest class is right often enough in a lopsided task, but is no skill.
        by_chance = 1 - np.bincount(self.combined, self.weights).max()
        # A poor answer is not worth giving, even if the allowance has room for it.
        most_risk = min(by_chance / 2, _MOST_RISK * allowed)
        # One more change is presumed, or a few lucky items could pass for skill.
        is_fine: Bools = (at_most <= allowed) & (at_most + typical < coverage * most_risk)
        is_fine &= np.append(np.diff(self.margins) < 0, True)  # Equal margins go together.
        is_fine &= coverage >= _LEAST_COVERAGE
        return is_fine

    def keeps_classes(self, is_answered: Bools, is_allowed: Bools) -> tuple[Bools, int | None]:
        """Mark the cut-offs at which no class loses, or wrongly gains, much of its own size.

        Also return the label that is most to blame at the first allowed cut-off that fails.
        Classes with few items are taken together. They are presumed to have one more item, that the
        model knows nothing about, until so many have passed that a class never met can be ignored.
        """
        weights, count, rank = self.weights, len(self.labels), self.weights.cumsum()
        is_few = np.bincount(self.combined, minlength=self.n_classes) < _FEWEST_OF_A_CLASS
        groups = np.where(is_few, self.n_classes, np.arange(self.n_classes))
        said, true = groups[self.labels], groups[self.combined]
        changed = np.where(is_answered & (self.labels != self.combined), weights, 0)
        end, culprit = count, None
        for group in np.unique(groups):
            size, is_small = weights[true == group].sum(), group == self.n_classes
            may_have_more = is_small and (size > 0 or count < _ITEMS_TO_MEET_EVERY_CLASS)
            unknown = weights.mean() if may_have_more else 0.0
            reach = rank
            if size > 0 and (is_small or size < min(_RARE, 0.5 / self.n_classes)):
                # A few items may miss the top of their class's range by luck, so it is stretched.
                reach = 1 - (1 - rank) * _BY_LUCK ** (1 / np.sum(true == group))
            for side, upto in ((true, reach), (said, rank)):
                own = changed * (side == group)
                harm = np.interp(upto, rank, own.cumsum()) + unknown * rank
                first = int(np.searchsorted(harm, _MOST_OF_A_CLASS * (size + unknown), "right"))
                if first < end:
                    blame = np.bincount(self.labels, own * (rank <= upto[first] + weights))
                    end, culprit = first, int(blame.argmax()) if blame.any() else None
        return np.arange(count) < end, culprit if is_allowed[end:].any() else None
