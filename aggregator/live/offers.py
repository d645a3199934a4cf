"""Remember which of a stream's items were drawn, until their labels come."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from aggregator._tickets import item_key
from aggregator.ensemble.draws import Stage, count_reached
from aggregator.ensemble.labels import LabelSet

_MOST_DRAWS = 50


class Offers:
    def __init__(self) -> None:
        self._draws: deque[dict[str, tuple[str, float]]] = deque(maxlen=_MOST_DRAWS)
        """For each draw, latest first: its tickets and weights by item, in their order."""

    def add(self, weights: Mapping[str, float]) -> None:
        """`weights` is by ticket, in the order of the draw."""
        self._draws.appendleft({item_key(ticket): (ticket, x) for ticket, x in weights.items()})

    def weight_of(self, ticket: str) -> float:
        """It is 0 if the item was not drawn."""
        key = item_key(ticket)
        return next((draw[key][1] for draw in self._draws if key in draw), 0.0)

    def newly_skipped(self, ticket: str, labels: LabelSet) -> list[str]:
        """Return the tickets that were passed over, in the draw that this item is from."""
        draw = next((draw for draw in self._draws if item_key(ticket) in draw), {})
        is_open = np.array([labels.find(key) is None for key in draw], bool)
        n_reached = count_reached(np.where(is_open, Stage.UNLABELLED, Stage.LABELLED))
        keys = list(draw)
        passed = (keys[n] for n in np.flatnonzero(is_open[:n_reached]))
        return [draw[key][0] for key in passed if key not in labels.skipped]
