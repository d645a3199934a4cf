"""Find the items that were decided without most of the usual weight.

A confidence describes the answers that came. It says nothing of those that didn't.
"""

import numpy as np

from aggregator.ensemble.answers import Bools, Floats
from aggregator.ensemble.counts import TRUSTED_OVERLAP, PairCounts

_ROUNDING = 1e-9


def lacks_weight(
    weights: Floats,
    counts: PairCounts,
    answered: Bools,
    failed: Bools | None = None,
    is_by_choice: Bools | bool = False,
) -> Bools:
    """Mark the items whose answers have no more than half of the weight that was to be expected.

    `answered` and `failed` are (N, M). A provider is expected as often as it usually answers, and
    always where it failed. Where the others were left out `is_by_choice`, only failures count.
    """
    own, given = np.abs(weights), counts.answers_given
    present = answered @ own
    expected = np.where(is_by_choice, 0, own @ given / max(counts.items, 1))
    if failed is not None:
        # A provider that has hardly ever answered had no chance to earn its weight.
        is_measured = given >= min(TRUSTED_OVERLAP, given.max() / 2)
        typical = own[is_measured & (own > 0)].mean() if own[is_measured].any() else 1
        lost = failed @ np.where(is_measured & (given > 0), own, np.maximum(own, typical))
        expected = np.maximum(expected, present + lost)
    is_lacking: Bools = (expected > 0) & (present <= expected / 2 + _ROUNDING)
    return is_lacking & answered.any(axis=1)
