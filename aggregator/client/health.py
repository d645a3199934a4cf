"""How a provider has behaved lately."""

from collections import deque

import numpy as np

from aggregator._results import FailureKind
from aggregator.client.calls import Call

_REMEMBERED_CALLS = 1000
# These say nothing of whether the provider is up.
_OUR_OWN_DOING = {FailureKind.QUEUED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD}


class Health:
    def __init__(self) -> None:
        self._answered: deque[bool] = deque(maxlen=_REMEMBERED_CALLS)
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED_CALLS)

    def note(self, call: Call) -> None:
        if call.vector is not None:
            self._answered.append(True)
            if call.seconds is not None:
                self._seconds.append(call.seconds)
        elif call.failure is not None and call.failure.kind not in _OUR_OWN_DOING:
            self._answered.append(False)

    @property
    def availability(self) -> float | None:
        return sum(self._answered) / len(self._answered) if self._answered else None

    def latency(self, percentile: float) -> float | None:
        return float(np.percentile(self._seconds, percentile)) if self._seconds else None
