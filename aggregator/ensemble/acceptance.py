"""`max_error`: find the lowest confidence at which few enough of the accepted items are wrong.

The labelled items are sorted by confidence, and a binomial test asks whether the surest n of them
show an error under the limit. Trying every n would find a pass by luck. So one test comes first, at
the n where the confidence itself expects the clearest pass, and only if it passes are larger n
tried. This follows "Learn then Test" (Angelopoulos and others, 2021).
"""

import math
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import Bools, Floats, Ints

RISK = 0.1
ALWAYS_REVIEW = 2.0
"""A threshold that no confidence reaches."""
DRIFTED = "a provider has drifted, so only labels given since then count"
_N_STEPS = 40


@dataclass(frozen=True)
class Acceptance:
    least_confidence: float
    problem: str | None = None
    """Why nothing can be accepted."""
    usual_providers: tuple[int, ...] = ()
    """The providers that answered nearly all of the labelled items."""

    def after_drift(self) -> "Acceptance":
        return Acceptance(self.least_confidence, f"{DRIFTED}: {self.problem}")


def least_confidence(acceptance: Acceptance | None, review_below: float | None) -> float:
    """An item with less confidence than this needs review."""
    return max(acceptance.least_confidence if acceptance else 0.0, review_below or 0.0)


def find_acceptance(confidence: Floats, is_wrong: Bools, max_error: float) -> Acceptance:
    order, n_labels = np.argsort(-confidence, kind="stable"), len(confidence)
    ranked, n_wrong = confidence[order].round(9), np.cumsum(is_wrong[order], dtype=np.int64)
    fewest = math.ceil(math.log(RISK) / math.log1p(-max_error))
    if n_labels < fewest:
        return Acceptance(
            ALWAYS_REVIEW,
            f"every item needs review, since {n_labels} random labels can't show max_error = "
            f"{max_error:g}; that takes {fewest} if all come out right, and usually {5 * fewest}",
        )
    # Items of equal confidence are accepted together.
    wanted = np.linspace(fewest, n_labels, _N_STEPS).astype(int) - 1
    ends = np.unique(np.searchsorted(-ranked, -ranked[wanted], "right"))
    passes = np.array([_chance(int(n_wrong[n - 1]), int(n), max_error) <= RISK for n in ends])
    expected = np.cumsum(1 - ranked)[ends - 1] / ends
    if not passes[np.argmax((max_error - expected) * np.sqrt(ends))]:
        return Acceptance(ALWAYS_REVIEW, _problem(ends, n_wrong, max_error))
    most = ends[passes][-1]
    return Acceptance(0.0 if most == n_labels else float(ranked[most - 1]) - 1e-9)


def _chance(n_wrong: int, count: int, error: float) -> float:
    """The mid-p value: were the error at the limit, the chance of fewer mistakes, plus half that
    of as many."""
    steps = np.arange(n_wrong)
    ratios = np.log((count - steps) / (steps + 1) * error / (1 - error))
    chances = np.exp(count * math.log1p(-error) + np.cumsum([0, *ratios]))
    return float(chances.sum() - chances[-1] / 2)


def _problem(ends: Ints, n_wrong: Ints, max_error: float) -> str:
    n_labels, limit = len(n_wrong), f"max_error = {max_error:g}"
    errors = (n_wrong[ends - 1] + 0.5) / (ends + 1)
    if errors.min() >= max_error:
        return (
            f"every item needs review, since even the surest were wrong {errors.min():.0%} of the "
            f"time; more labels are unlikely to show {limit}, so raise it or add a better provider"
        )
    needed = 4 * max_error * (1 - max_error) / np.maximum(max_error - errors, 1e-3) ** 2
    more = max((needed / ends).min() - 1, 0.5) * n_labels
    return (
        f"every item needs review, since {n_labels:,} random labels don't yet show {limit}; "
        f"about {10 * math.ceil(more / 10):,} more should"
    )
