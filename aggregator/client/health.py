"""How a provider has behaved lately."""

import logging
import time
from collections import deque

import numpy as np

from aggregator._results import Failure, FailureKind, is_unreadable
from aggregator.client.calls import Call

_log = logging.getLogger("aggregator")
_REMEMBERED_CALLS, _FAILURES_IN_A_ROW = 1000, 5
# These failures happen on our side, so they don't show whether the provider is up.
_OUR_OWN_DOING = {FailureKind.QUEUED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD}


class Health:
    def __init__(self, name: str) -> None:
        self._name, self._n_failures = name, 0
        self.since: float | None = None
        """The Unix time at which it began to answer, or to fail."""
        self.cause: Failure | None = None
        """Why it is failing, if it is."""
        self._answered: deque[bool] = deque(maxlen=_REMEMBERED_CALLS)
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED_CALLS)

    def note(self, call: Call) -> None:
        failure = call.failure
        if call.vector is not None or (failure and failure.kind is FailureKind.NO_VOTE):
            self._note_success()
        elif failure and failure.kind not in _OUR_OWN_DOING | {FailureKind.BUDGET}:
            self._note_failure(failure)
        if call.vector is not None:
            self._answered.append(True)
            if call.seconds is not None:
                self._seconds.append(call.seconds)
        elif call.failure is not None and call.failure.kind not in _OUR_OWN_DOING:
            self._answered.append(False)

    @property
    def state(self) -> str:
        if self._n_failures:
            return "down" if self._n_failures >= _FAILURES_IN_A_ROW else "failing"
        return "not asked yet" if self.since is None else "up"

    @property
    def availability(self) -> float | None:
        return sum(self._answered) / len(self._answered) if self._answered else None

    def latency(self, percentile: float) -> float | None:
        return float(np.percentile(self._seconds, percentile)) if self._seconds else None

    def _note_success(self) -> None:
        if not self._n_failures and self.since is not None:
            return
        if self.state == "down":
            _log.warning(
                "Provider %r is back, after %.0f s", self._name, time.time() - (self.since or 0)
            )
        self._n_failures, self.since, self.cause = 0, time.time(), None

    def _note_failure(self, failure: Failure) -> None:
        if not self._n_failures:
            self.since = time.time()
        # The breaker's own refusals would hide the provider's last reply.
        if self.cause is None or failure.kind is not FailureKind.UNAVAILABLE:
            self.cause = failure
        if self._n_failures and is_unreadable(failure):
            return  # A provider that replies is not down.
        self._n_failures += 1
        if self._n_failures == _FAILURES_IN_A_ROW:
            _log.warning("Provider %r is down (%s)", self._name, self.cause)
