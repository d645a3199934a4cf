"""Replay a dataset's counts in order, and fit `sml` at evenly spaced points."""

from dataclasses import replace

import numpy as np

from aggregator.ensemble.answers import Floats
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods import METHODS
from aggregator.fit.fit import Fit
from aggregator.report.data import WeightHistory

_FEWEST_POINTS, _MOST_POINTS = 4, 48
# A fit takes an eigenvector for each class, so wide recordings get fewer points.
_CELLS_TO_FIT, _CELLS_FOR_A_CLASS = 6_000_000, 1500


def weight_history(fit: Fit) -> WeightHistory | None:
    """Return None if no weights were learnt."""
    data, (m, k) = fit.data, fit.data.panel.covers.shape
    rows = np.flatnonzero(data.is_learnt if data.history else data.is_own)
    cells = k * max(m * m, _CELLS_FOR_A_CLASS)
    n_points = min(max(_CELLS_TO_FIT // cells, _FEWEST_POINTS), _MOST_POINTS, len(rows))
    counts, is_learnt, start = PairCounts.empty(m, k), data.is_learnt, 0
    points: dict[int, Floats] = {}
    for stop in (len(rows) * point // n_points for point in range(1, n_points + 1)):
        for part in data.answers.split(rows[start:stop][is_learnt[rows[start:stop]]]):
            counts.add_chunk(data.answers.rows(part).votes)
        so_far = replace(fit.evidence.unlabelled, counts=counts, is_warming_up=counts.items <= m)
        model = METHODS["sml"].fit(so_far)
        if model.fallback is None:
            points[stop] = model.weights
        start = stop
    if len(points) < 2:
        return None
    by_provider = np.array(list(points.values())).T.tolist()
    return WeightHistory(list(points), dict(zip(data.panel.names, by_provider, strict=True)))
