"""Find a provider's rate limit from its refusals.

After a run of refusals, requests are spaced at the rate that it accepted since the run before. That
rate creeps up with each success, ever faster, and falls a little with each single refusal.
"""

from collections import deque
from itertools import islice, pairwise
from statistics import median

# These balance at about one refusal in 40 requests.
_SLOWING, _QUICKENING = 1.1, 0.00012
# A fast provider takes many requests before its limit shows, so the rise is bounded in time too.
_MOST_RISE_A_SECOND, _SECONDS_TO_DOUBLE_IT = 0.03, 2.0
_SHORT_WAIT, _FIRST_RISE = 0.3, 0.04
_FUTILE_CUTS, _SUCCESSES_TO_JUSTIFY_A_CUT = 12, 10
_SHORTEST_INTERVAL, _REMEMBERED_REQUESTS, _MEMORY_SECONDS = 1e-4, 4096, 120.0


class RateFinder:
    def __init__(self) -> None:
        self.interval = 0.0
        """Seconds between requests, or 0 for no limit."""
        self.weight_of_a_refusal = 1.0
        """How much a refusal counts. It falls if refusals turn out not to depend on the rate."""
        self.accepted: deque[float] = deque(maxlen=_REMEMBERED_REQUESTS)
        self._measured_at = self._clean_seconds = self._requests_lost = 0.0
        self._n_clean = self._n_cuts = 0
        self._is_a_guess = self._was_told_to_wait = False

    def refused(self, sent_at: float, wait: float | None) -> None:
        if sent_at in self.accepted:
            self.accepted.remove(sent_at)
        self._n_clean, self._clean_seconds, self._is_a_guess = 0, 0, False
        self._was_told_to_wait = bool(wait)
        self._requests_lost = (wait or 0) / self.interval if self.interval else 0

    def measure(self, now: float, closed_for: float) -> None:
        """The provider takes requests again, after refusing them for `closed_for` seconds."""
        since = max(min(self._measured_at, now - 1), now - _MEMORY_SECONDS)
        # Being told to wait once may be chance. Being told twice shows a limit.
        is_hiccup = self._was_told_to_wait and not self._measured_at
        if not is_hiccup and (times := [each for each in self.accepted if since <= each < now]):
            # A limit that opens again so soon allows only bursts, which say little of its rate.
            self._is_a_guess = not self.interval and closed_for < _SHORT_WAIT
            self.interval = max(now - times[0], 1) / len(times)
            if self._is_a_guess:
                self.interval = min(self.interval, closed_for)
        self._measured_at = now
        self._count_cut()

    def slow_down(self) -> None:
        # Far above the limit, the gaps between the requests that get through show where it is.
        gaps = [later - earlier for later, earlier in pairwise(islice(reversed(self.accepted), 6))]
        self.interval = max(self.interval * _SLOWING, 0.9 * median(gaps or [0]))
        self._count_cut()

    def quicken(self) -> None:
        self._n_clean += 1
        if self._n_clean % _SUCCESSES_TO_JUSTIFY_A_CUT == 0:
            self._n_cuts = max(self._n_cuts - 1, 0)
            self.weight_of_a_refusal = min(self.weight_of_a_refusal * 1.05, 1)
        if not self.interval:
            return
        self._clean_seconds += self.interval
        most = (
            _MOST_RISE_A_SECOND * self.interval * (1 + self._clean_seconds / _SECONDS_TO_DOUBLE_IT)
        )
        # Where each refusal brings a pause, it pays to meet the limit less often.
        rise = min(_QUICKENING * self._n_clean / (1 + self._requests_lost / 2), most)
        self.interval /= 1 + (_FIRST_RISE if self._is_a_guess else rise)
        if self.interval <= _SHORTEST_INTERVAL:
            self.interval = 0

    def _count_cut(self) -> None:
        self._n_cuts += 1
        if self._n_cuts >= _FUTILE_CUTS:  # Slowing down hasn't helped, so speed isn't the cause.
            self.interval, self._n_cuts = 0, 0
            self.weight_of_a_refusal /= 3
