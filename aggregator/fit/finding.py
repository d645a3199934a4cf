"""Search for the items of one class. The review page, its sheet and Python all search this way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_count
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.fit.drawing import places_by_name
from aggregator.fit.recall import RISK, Tally
from aggregator.fit.trail import Trail

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_WEIGHT_OF_ANSWERS = 0.25
_SEED_OF_TIES = 7919
"""An unusual one, so that it never repeats the shuffle that made a user's file."""
_PASSED, _UNRANKED, _HIDDEN = (
    "were skipped or left empty",
    "have no answers, or were added during the search",
    "can't be shown",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Search:
    """How far the search for one class has got. Print it to see a summary."""

    items: list[Any]
    """The items to label, from the first on: their positions, or in a frame their index or ids."""
    found: int
    """How many items have the class as their true label."""
    remaining: int
    """A rough estimate of how many more there are."""
    least_recall: float
    """With 90% confidence, at least this share of the class has been found."""
    may_stop: bool
    """Whether `least_recall` has reached `min_recall`, or without that, 1."""
    to_read: int | None
    """About how many more items that will take, or None if those that can be shown are too few."""
    _lines: list[str]
    _name: str
    _trail: Trail
    _names: Sequence[Hashable] = ()

    def __repr__(self) -> str:
        return "\n".join(self._lines)


@dataclass(frozen=True)
class Goal:
    name: str
    """What the user calls the class."""
    k: int
    min_recall: float | None

    def __post_init__(self) -> None:
        given = self.min_recall
        is_share = isinstance(given, Real) and not isinstance(given, bool) and 0 < given <= 1
        if given is not None and not is_share:
            raise ConfigError(
                f"min_recall must be above 0 and at most 1, such as 0.95, not {given!r}"
            )


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """The rows to search, which are the first of a fit's. Each mask has an entry for each."""

    is_item: Bools
    """One row stands for each distinct item."""
    can_show: Bools
    is_skipped: Bools


class Queue:
    """The unread rows in the order in which to read them, and what the reading so far shows."""

    def __init__(self, fit: "Fit", goal: Goal, candidates: Candidates, trail: Trail) -> None:
        labels, own = fit.data.labels, slice(len(candidates.is_item))
        held = np.append(labels.classes, GAP)[labels.holders]
        truth = np.where(labels.kept == GAP, held, labels.kept)[own]
        is_answered = (fit.evidence.is_answered | fit.data.is_local)[own]
        self._goal, self._candidates = goal, candidates
        self._is_found = candidates.is_item & (truth == goal.k)
        self._is_unread = candidates.is_item & (truth == GAP)
        self.is_seen = (truth != GAP) | candidates.is_skipped
        self.can_pick = candidates.is_item & candidates.can_show & is_answered
        self.trail = trail.among(self.can_pick, self.is_seen)

        self._reached = self.trail.reached(self.is_seen)
        was_reached = np.isin(np.arange(len(truth)), self._reached)
        self._is_passed = (
            self._is_unread & candidates.can_show & (was_reached | candidates.is_skipped)
        )
        self._is_queued = self._is_unread & self.trail.is_covered & ~self._is_passed
        chances, scores = _rank(fit, goal.k, is_answered, self._is_queued)
        scores[self._is_passed] = np.inf
        # Ties must not follow the file, which may be sorted by class.
        shuffled = np.random.default_rng(_SEED_OF_TIES).permutation(len(truth))
        shuffled = shuffled[(self._is_unread & candidates.can_show)[shuffled]]
        self.rows: Ints = shuffled[np.argsort(-scores[shuffled], kind="stable")]
        self._chances = np.minimum(chances * self._hits_per_chance(fit), 1)
        self.search = self._describe()

    @property
    def needs_only_passed_rows(self) -> bool:
        """Say whether the rows that were passed over are all that is still worth reading."""
        return 0 < (self.search.to_read or 0) <= self._is_passed.sum()

    def _hits_per_chance(self, fit: "Fit") -> float:
        """Compare the later half of the reading with what the fit would expect of it."""
        rows = self._reached[len(self._reached) // 2 :]
        rows = rows[(rows != GAP) & ~self._is_unread[rows]]
        expected = sum(
            fit.predict(part)[:, self._goal.k].sum() for part in fit.evidence.answers.split(rows)
        )
        return float((self._is_found[rows].sum() + 1) / (expected + 1))

    def _describe(self) -> Search:
        goal, wanted = self._goal, self._goal.min_recall or 1
        tally = Tally(
            # A row that was passed over, or has been removed, may have been a hit.
            hits=np.append(self._is_found | self._is_unread, True)[self._reached],
            n_found=int(self._is_found.sum()),
            n_queued=int(self._is_queued.sum()),
            n_unknown=int(np.sum(self._is_unread & ~self._is_queued)),
        )
        may_stop, to_read = tally.least_recall >= wanted, None
        if not may_stop:  # The forecast takes the rows that were passed over to be usual ones.
            hopeful = replace(tally, hits=np.append(self._is_found, True)[self._reached])
            rows = self.rows
            to_read = hopeful.reading_for(wanted, self._chances[rows], self._is_queued[rows])
        search = Search(
            items=[],
            found=tally.n_found,
            remaining=min(round(self._chances[self._is_unread].sum()), tally.most_missed),
            least_recall=tally.least_recall,
            may_stop=may_stop,
            to_read=0 if may_stop else to_read,
            _lines=[],
            _name=goal.name,
            _trail=self.trail,
        )
        return replace(search, _lines=self._lines(search))

    def _lines(self, search: Search) -> list[str]:
        n_unread, can_show = int(self._is_unread.sum()), self._candidates.can_show
        lines = [
            f"Found {search.found:,} of {self._goal.name!r}, and about "
            f"{_roughly(search.remaining)} may remain among the {n_unread:,} unread items.",
            f"The recall is at least {int(100 * search.least_recall + 1e-9)}%, "
            f"with {1 - RISK:.0%} confidence.",
        ]
        if self._goal.min_recall is not None:
            lines.append(_advice(search, f"a recall of {100 * self._goal.min_recall:g}%"))
        is_unknown = self._is_unread & ~self._is_queued
        reasons = {
            _PASSED: self._is_passed,
            _UNRANKED: is_unknown & can_show & ~self._is_passed,
            _HIDDEN: is_unknown & ~can_show,
        }
        for reason, is_so in reasons.items():
            if is_so.any():
                lines.append(
                    f"Items that {reason} count as missed until they have labels: {is_so.sum():,}."
                )
        return lines


def _advice(search: Search, goal: str) -> str:
    if search.may_stop:
        return f"You may stop: that shows {goal}."
    if search.to_read is None:
        return f"The items that can be shown are too few to show {goal}."
    return f"To show {goal}, expect to read about {_roughly(search.to_read)} more."


def _roughly(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"


def _rank(fit: "Fit", k: int, is_answered: Bools, is_queued: Bools) -> tuple[Floats, Floats]:
    """Return each row's chance of being of the class, and its score in the queue.

    The score has a part of the mean answer, which holds steady while a few labels sway the fit.
    """
    chances, means = np.zeros((2, len(is_answered)))
    source = fit.evidence.answers
    for rows in source.split(np.flatnonzero(is_answered)):
        answers = source.rows(rows)
        chances[rows] = fit.decide(rows, answers).probabilities[:, k]
        totals = answers.weighted_sum(np.ones(source.n_providers))[:, k]
        n_answers = answers.answered.sum(axis=1)
        means[rows] = np.where(n_answers > 0, totals / n_answers.clip(1), chances[rows])
    usual_chance, usual_mean = (each.sum() / max(is_answered.sum(), 1) for each in (chances, means))
    chances[~is_answered] = usual_chance
    scores = _score(chances, means)
    # The queue can't speak for the other rows, so they come no later than a usual row does.
    scores[~is_queued] = np.maximum(scores[~is_queued], _score(usual_chance, usual_mean))
    return chances, scores


def _score(chances: Floats, means: Floats) -> Floats:
    of_fit = np.log((chances + 1e-4) / (1 - chances + 1e-4))
    of_answers = np.log((means + 0.02) / (1 - means + 0.02))
    scores: Floats = (1 - _WEIGHT_OF_ANSWERS) * of_fit + _WEIGHT_OF_ANSWERS * of_answers
    return scores.round(9)


def find_in(
    fit: "Fit", goal: Goal, count: int, after: Search | None, names: Sequence[Hashable]
) -> Search:
    """Search a table in memory, whose items have these names."""
    count, everything = check_count(count, "count", MOST_LABELS), np.ones(len(names), bool)
    candidates = Candidates(is_item=everything, can_show=everything, is_skipped=~everything)
    queue = Queue(fit, goal, candidates, _trail_of(after, goal, names))
    rows = queue.rows[:count]
    trail = queue.trail.followed_by(rows, queue.is_seen)
    items = [names[row] for row in rows.tolist()]
    return replace(queue.search, items=items, _trail=trail, _names=names)


def _trail_of(after: Search | None, goal: Goal, names: Sequence[Hashable]) -> Trail:
    """The table may have been sorted, cut or added to since the last search."""
    now = places_by_name(names)
    if after is None:
        return Trail.none(len(names))
    if not isinstance(after, Search) or after._name != goal.name:  # noqa: SLF001
        raise InputError(f"after must be the last search for {goal.name!r}, or None")
    before = after._names  # noqa: SLF001
    if isinstance(names, range) and len(names) < len(before):
        raise InputError(
            f"the search began among {len(before):,} items, and the table has only "
            f"{len(names):,}. Items are known by their positions, so give the whole table"
        )
    places = np.array([now.get(name, GAP) for name in before], np.int64)
    return after._trail.moved(places, len(names))  # noqa: SLF001
