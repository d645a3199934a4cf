"""`max_error`: find the lowest confidence at which few enough of the accepted items are wrong.

The checked items are sorted by confidence, and a test asks whether the surest n of them show an
error under the limit. Trying every n would find a pass by luck. So one test comes first, at the n
where the confidence itself expects the clearest pass, and only if it passes are larger n tried.
This follows "Learn then Test" (Angelopoulos and others, 2021).

A reviewer looks after every label, and stops at the first pass. So each count of mistakes is a
planned look, and all the looks share the risk.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from aggregator.ensemble.answers import Bools, Floats

RISK = 0.1
ALWAYS_REVIEW = 2.0
"""A threshold that no confidence reaches."""
DRIFTED = "a provider has drifted, so only labels given since then count"
# With these, the risks of all the looks add up to at most `RISK`, for any limit.
_FIRST_RISK, _MISTAKES_TO_HALVE_IT = 0.0175, 40
# Nobody stops because of the later tests, so those can take more risk.
_LATER_RISKS = 3.5
_N_CUTOFFS, _N_FORECASTS, _FEWEST_TO_ADVISE, _HOPELESS = 150, 40, 100, 0.99


@dataclass(frozen=True)
class Acceptance:
    least_confidence: float
    problem: str | None = None
    """Why nothing can be accepted."""
    usual_providers: tuple[int, ...] = ()
    """The providers that answered nearly all of the labelled items."""

    def after_drift(self) -> "Acceptance":
        return Acceptance(self.least_confidence, f"{DRIFTED}: {self.problem}")


@dataclass(frozen=True)
class CheckedDecisions:
    """Each array has an entry for each item that has a true label, or was drawn for one."""

    confidence: Floats
    is_wrong: Bools
    """An item that was drawn and has no label counts as wrong."""
    copies: Floats
    """How many rows hold the item."""
    weights: Floats
    """How many rows each of those stands for, itself among them. It is 0 if it was not drawn."""
    is_kept: Bools
    """Its rows have the true label, so they are not among those to accept."""


def least_confidence(acceptance: Acceptance | None, review_below: float | None) -> float:
    """An item with less confidence than this needs review."""
    return max(acceptance.least_confidence if acceptance else 0.0, review_below or 0.0)


def risk_of_look(n_mistakes: Floats) -> Floats:
    return _FIRST_RISK / (1 + (n_mistakes / _MISTAKES_TO_HALVE_IT) ** 2)


def fewest_labels(max_error: float) -> int:
    """Return how many labels show the limit for a long table, if they all come out right."""
    return math.ceil(math.log(_FIRST_RISK) / math.log1p(-max_error))


@dataclass(frozen=True)
class ReviewCounts:
    """How far the reviewer has got, which the advice speaks of."""

    n_labels: int
    n_skipped: int
    n_left: float
    """The rows that could yet get a label."""


def find_acceptance(
    checked: CheckedDecisions,
    without_picks: CheckedDecisions,
    max_error: float,
    counts: ReviewCounts,
) -> Acceptance:
    """The first test ignores the labels that a person picked, so that none of those can undo it."""
    if not len(without_picks.confidence):
        return Acceptance(ALWAYS_REVIEW, _problem(None, max_error, counts))
    first = _Tests.of(without_picks, max_error)
    if not first.shows_limit:
        return Acceptance(ALWAYS_REVIEW, _problem(first, max_error, counts))
    tests = _Tests.of(checked, max_error)
    passes = tests.p_values() <= _LATER_RISKS * risk_of_look(tests.n_wrong)
    if not passes.any():
        return Acceptance(ALWAYS_REVIEW, _problem(tests, max_error, counts))
    last = np.flatnonzero(passes)[-1]
    return Acceptance(0.0 if last == len(passes) - 1 else float(tests.cutoffs[last]) - 1e-9)


@dataclass(frozen=True)
class _Tests:
    """Each array has an entry for each cut-off, and describes the rows at or above it."""

    cutoffs: Floats
    n_wrong: Floats
    n_right: Floats
    """These two are the counts that a uniform sample with as much evidence would have."""
    n_undrawn: Floats
    n_allowed: Floats
    """How many of the undrawn rows may be wrong."""
    first: int
    """The cut-off that is tested first."""

    @classmethod
    def of(cls, checked: CheckedDecisions, max_error: float) -> "_Tests":
        order = np.argsort(-checked.confidence, kind="stable")
        ranked = checked.confidence[order].round(9)
        is_drawn = checked.weights > 0
        # Items of equal confidence are accepted together.
        steps = np.linspace(0, is_drawn.sum(), _N_CUTOFFS + 1)[1:]
        wanted = np.append(np.searchsorted(is_drawn[order].cumsum(), steps), len(order) - 1)
        ends = np.unique(np.searchsorted(-ranked, -ranked[wanted], "right")) - 1

        def total(values: Floats | Bools) -> Floats:
            totals: Floats = np.cumsum(values[order], dtype=np.float64)[ends]
            return totals

        copies, is_wrong = checked.copies, checked.is_wrong
        others = copies * np.maximum(checked.weights - 1, 0)
        n_undrawn, wrong = total(others), total(others * is_wrong)
        # The next mistake is allowed for, at a typical weight (Fay and Feuer, 1997).
        typical = total(others**2) / n_undrawn.clip(1e-9) + 1e-9
        unit = (total(others**2 * is_wrong) + typical**2) / (wrong + typical)
        n_to_accept = total(copies * (checked.weights - checked.is_kept))
        # Mistakes that reviews found among the undrawn rows are no longer there.
        n_certain = total(copies * is_wrong * (is_drawn.astype(float) - checked.is_kept))
        expected = total(others * (1 - checked.confidence)) / n_undrawn.clip(1e-9)
        counts = n_undrawn / typical
        clarity = (max_error - expected) * np.sqrt(counts)
        clarity[counts < min(1.5 * fewest_labels(max_error), counts[-1])] = -np.inf
        return cls(
            cutoffs=ranked[ends],
            n_wrong=np.maximum((wrong + typical) / unit - 1, 0),
            n_right=(n_undrawn - wrong) / unit,
            n_undrawn=n_undrawn,
            n_allowed=np.where(n_to_accept > 0, max_error * n_to_accept - n_certain, -1),
            first=int(np.argmax(clarity)),
        )

    @property
    def shows_limit(self) -> bool:
        return bool((self.p_values() <= risk_of_look(self.n_wrong))[self.first])

    def p_values(self) -> Floats:
        """Return the chance of so few mistakes, if the undrawn rows had more than is allowed.

        That is a beta-binomial tail, for which a beta with the same mean and variance stands in.
        """
        from scipy.special import betainc  # Importing scipy takes longer than most fits.

        count, n_rows = self.n_wrong + self.n_right + 1, self.n_undrawn.clip(2)
        mean = ((self.n_wrong + 1) / count).clip(max=1 - 1e-9)
        count = (count + 1) * n_rows / (count + n_rows) - 1
        limit = ((np.floor(self.n_allowed + 1e-9) + 0.5) / n_rows).clip(0, 1)
        p_values: Floats = betainc((1 - mean) * count, mean * count, 1 - limit)
        return np.where(self.n_allowed + 1e-9 >= self.n_undrawn, 0, p_values)

    def with_more_labels(self, factor: float) -> "_Tests":
        return replace(self, n_wrong=self.n_wrong * factor, n_right=self.n_right * factor)


def _problem(tests: _Tests | None, max_error: float, counts: ReviewCounts) -> str:
    n_labels, n_left = counts.n_labels, counts.n_left
    start, limit = "every item needs review, since", f"max_error = {max_error:g}"
    fewest = fewest_labels(max_error)
    if tests is not None and n_labels >= fewest:
        is_large = tests.n_wrong + tests.n_right >= min(fewest, tests.n_right[-1])
        if (tests.p_values()[is_large] > _HOPELESS).all():
            if counts.n_skipped:
                return (
                    f"{start} too many drawn rows were wrong or have no label for {limit}; label "
                    f"the {counts.n_skipped:,} that have none, or raise the limit"
                )
            errors = (tests.n_wrong / (tests.n_wrong + tests.n_right + 1e-9))[is_large]
            return (
                f"{start} even the surest were wrong {errors.min(initial=1):.0%} of the time; more "
                f"labels are unlikely to show {limit}, so raise it or add a better provider"
            )
    more, is_forecast = _labels_needed(tests, n_labels, fewest)
    if more >= n_left:
        advice = f"showing it would take about as long as reviewing the other {n_left:,.0f} rows"
    elif is_forecast:
        advice = f"about {more:,} more should"
    else:
        advice = f"it is too early to say how many will, so give {more:,} more and look again"
    return f"{start} {n_labels:,} random labels don't yet show {limit}; {advice}"


def _labels_needed(tests: _Tests | None, n_labels: int, fewest: int) -> tuple[int, bool]:
    """Return how many more labels to ask for, and whether those are expected to be enough.

    A few labels say little of what many would show, so the forecast looks only so far ahead.
    """
    if tests is None or n_labels < fewest:
        return 10 * math.ceil((1.5 * fewest - n_labels) / 10), False
    most = 10 * math.ceil(max(n_labels, _FEWEST_TO_ADVISE) / 10)
    for more in np.unique(
        np.ceil(np.linspace(1, most / 10, _N_FORECASTS)).astype(int) * 10
    ).tolist():
        if tests.with_more_labels(1 + more / n_labels).shows_limit:
            return more, True
    return 10 * math.ceil(most / 20), False
