"""How one provider is doing, as users are told. Whether its calls go is decided in `health`.

A provider is *out* after a run of calls with no answer, and one answer ends that. It is *flaky*
when a large share of its calls fail, and that ends only on strong evidence, so that its state holds
steady. Failures end later than answers do, so a run is judged by when its calls were sent.
"""

import logging
import math
import time
from collections import deque
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from aggregator._results import Failure, FailureKind, is_abstention, is_unreadable
from aggregator.client.calls import Call

_log = logging.getLogger("aggregator")
_REMEMBERED_CALLS = 1000
_RECENT_REQUESTS, _RECENT_SECONDS = 50, 10
_SHORTEST_FADE = 0.02  # Fading in steps saves CPU in heavy traffic.
_RUN_TO_BE_OUT, _RUN_OF_THE_FLAKY = 5, 50
_SHORTEST_DOUBTFUL_RUN, _LONGEST_DOUBTFUL_RUN = 10, 200
_FLAKY_SHARE, _SOUND_SHARE = 0.25, 0.1
# Five failures that have faded a little. After an outage it takes two, since it may be a lull.
_FAILURES_TO_BE_FLAKY, _FAILURES_ON_PROBATION = 4.5, 3
# A run of answers in which ten failures were due is no luck.
_FAILURES_DUE, _SHORTEST_SOUND_RUN = 10, 12
_CUT_BEFORE_WATCHING, _REMEMBERED_STRAGGLERS = 3, 20
_SHORTEST_SILENCE = 1.0
_NEVER_SENT = {FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD}


class State(StrEnum):
    NOT_ASKED = "not asked yet"
    NO_ANSWER = "no answer yet"
    UP = "up"
    SILENT = "silent"
    FAILING = "failing"
    DOWN = "down"


def is_about_item(failure: Failure) -> bool:
    """Say whether the provider is there, and has no answer for this one item."""
    is_declined = failure.kind in (FailureKind.REJECTED, FailureKind.NO_VOTE)
    return is_declined or is_unreadable(failure) or failure.kind in _NEVER_SENT


@dataclass(slots=True)
class _Recent:
    """Counts that fade, over 50 requests or 10 seconds, whichever is longer."""

    calls: float = 0
    failures: float = 0
    faults: float = 0
    """The failures that are plainly the provider's own."""
    faulty_requests: float = 0
    sent_at: float = 0

    @property
    def fault_share(self) -> float:
        return self.faults / max(self.calls, 1)

    def add_call(self, sent_at: float) -> None:
        if (seconds := sent_at - self.sent_at) > _SHORTEST_FADE:
            kept = 1 - min(seconds / _RECENT_SECONDS, 1 / _RECENT_REQUESTS)
            self.calls *= kept
            self.failures *= kept
            self.faults *= kept
            self.faulty_requests *= kept
            self.sent_at = sent_at
        self.calls += 1


class ProviderStatus:
    def __init__(self, name: str, concurrency: int) -> None:
        self._name = name
        self.last_failure: Failure | None = None
        self._is_out = self._is_flaky = False
        self._since: float | None = None
        self._recent = _Recent()
        self._answered: deque[float] = deque(maxlen=_REMEMBERED_CALLS)
        self._seconds: deque[float] = deque(maxlen=_REMEMBERED_CALLS)

        # These are the times at which the latest such calls were sent.
        self._answered_at = self._failed_at = self._back_at = -math.inf
        self._run_began_at = -math.inf
        self._n_faults = self._n_doubtful = self._n_answers = 0
        """Each counts a run of such outcomes."""
        self._doubtful_limit: float = _SHORTEST_DOUBTFUL_RUN
        self._bad_items: deque[int] = deque(maxlen=_SHORTEST_DOUBTFUL_RUN)
        self._answers_needed = self._slowest_failure = 0.0
        self._sound_from = math.inf

        self.watched: set[Call] = set()
        """Calls that nobody waits for. They run on, to tell a slower provider from a hung one."""
        self._most_watched = min(max(concurrency // 2, 1), _RUN_TO_BE_OUT)
        self._stragglers: deque[bool] = deque(maxlen=_REMEMBERED_STRAGGLERS)
        """Whether each of the latest watched calls failed."""
        self._n_unwatched = self._n_cut = 0
        """The calls cut short since a watched one was answered, and since any was."""

    @property
    def state(self) -> State:
        self._end_flakiness_if_due()
        if self._is_out and self.last_failure and not is_about_item(self.last_failure):
            return State.DOWN
        if self._is_out or self._is_flaky:
            return State.FAILING
        if self._is_silent():
            return State.SILENT
        if self._since is not None:
            return State.UP
        return State.NO_ANSWER if self._recent.calls or self._n_unwatched else State.NOT_ASKED

    @property
    def since(self) -> float | None:
        """The Unix time at which it began to answer, or to fail."""
        return None if self._since is None else time.time() - (time.monotonic() - self._since)

    @property
    def failed_share(self) -> float | None:
        """The share of its recent calls that brought no answer. A recovery starts it afresh."""
        if self._is_out:
            return 1
        return self._recent.failures / self._recent.calls if self._recent.calls else None

    @property
    def availability(self) -> float | None:
        answered = [*self._answered, *[0] * min(self._n_cut * self._is_out, _REMEMBERED_CALLS)]
        return float(np.mean(answered[-_REMEMBERED_CALLS:])) if answered else None

    def latency(self, percentile: float) -> float | None:
        return float(np.percentile(self._seconds, percentile)) if self._seconds else None

    def count(self, call: Call, bad_item: int | None = None) -> None:
        """Count a call that has ended. `bad_item` is a hash of an item that nobody answered."""
        failure = call.cause
        if call.partial and is_abstention(call.partial.cause):
            failure = None
        elif failure and failure.kind is FailureKind.BUDGET:
            failure = call.last_failure
        elif failure and failure.kind is FailureKind.UNAVAILABLE and call.attempts:
            failure = None  # The aggregator was closed first.
        if failure is not None:
            self._count_failure(call, failure, bad_item)
        elif call.vector is not None:
            if call.is_watched:
                self._stragglers.append(False)
                self._n_unwatched = 0
            self.count_answer(call)

    def cut_short(self, call: Call) -> bool:
        """Count a call that enough others have outrun. Say whether to watch it to its end."""
        if call.last_failure is not None:  # It was waiting to be tried again.
            self._count_failure(call, call.last_failure, None)
        elif call.attempts:
            self._n_unwatched += 1
            is_due = self._n_unwatched > _CUT_BEFORE_WATCHING
            has_room = len(self.watched) < self._most_watched
            if is_due and has_room and all(each.batch is not call.batch for each in self.watched):
                self.watched.add(call)
                return True
            self._n_cut += 1
        return False

    def count_answer(self, call: Call) -> None:
        sent_at = call.last_sent
        if self._n_cut:
            self._estimate_the_cut()
        if self._since is None:
            self._since = sent_at
        if (self._n_faults or self._n_doubtful) and sent_at >= self._run_began_at:
            self._end_run(sent_at)
        self._answered.append(1)
        if call.seconds is not None:
            self._seconds.append(call.seconds)
        self._recent.add_call(sent_at)
        if self._is_flaky:
            self._n_answers += sent_at != self._answered_at  # A batch is one piece of evidence.
            if self._n_answers >= self._answers_needed or self._recent.fault_share < _SOUND_SHARE:
                # Calls that were sent along with these answers may yet fail.
                due = time.monotonic() + 1.5 * self._slowest_failure
                self._sound_from = min(self._sound_from, due)
            self._end_flakiness_if_due()
        if sent_at > self._answered_at:
            self._answered_at = sent_at

    def _estimate_the_cut(self) -> None:
        """The calls that were cut short count as failing as often as the watched ones do."""
        share = sum(self._stragglers) / max(len(self._stragglers), _RUN_TO_BE_OUT)
        share, n_cut, recent = 1 if self._is_out else share, self._n_cut, self._recent
        self._answered.extend([1 - share] * min(n_cut, _REMEMBERED_CALLS))
        recent.calls += n_cut
        recent.failures += share * n_cut
        recent.faults += share * n_cut
        recent.faulty_requests += share * n_cut
        self._n_cut = 0

    def _count_failure(self, call: Call, failure: Failure, bad_item: int | None) -> None:
        self._end_flakiness_if_due()
        sent_at = call.last_sent or time.monotonic()
        is_queued = failure.kind is FailureKind.QUEUED
        was_sent = not is_queued and failure.kind not in _NEVER_SENT
        if was_sent:
            self._answered.append(call.vector is not None)
        if sent_at < self._back_at or (is_queued and self._is_out):
            return
        # Our own refusals would hide the provider's last reply.
        if failure.kind is not FailureKind.UNAVAILABLE or self.last_failure is None:
            self.last_failure = failure
        self._recent.add_call(sent_at)
        self._recent.failures += 1
        if not (self._n_faults or self._n_doubtful):
            self._run_began_at = sent_at
        is_own_choice = is_abstention(failure) and failure.status is None
        if was_sent and bad_item is None and not is_own_choice:
            self._count_fault(call, failure, sent_at)
        elif not is_queued and sent_at > self._answered_at:
            self._count_doubtful(bad_item)

    def _count_doubtful(self, bad_item: int | None) -> None:
        """The item may be the cause, so only a long run of different items says anything."""
        if bad_item in self._bad_items:
            return
        if bad_item is not None:
            self._bad_items.append(bad_item)
        self._n_doubtful += 1
        if self._n_doubtful >= self._doubtful_limit:
            self._go_out()

    def _count_fault(self, call: Call, failure: Failure, sent_at: float) -> None:
        recent = self._recent
        is_news = sent_at != self._failed_at or is_about_item(failure)  # A batch fails as one.
        self._failed_at = sent_at
        recent.faults += 1
        recent.faulty_requests += is_news
        if call.is_watched:
            self._stragglers.append(True)
        # The breaker often trips on a flaky provider, and then fails calls that might have passed.
        if is_news and sent_at > self._answered_at and (call.last_sent or not self._is_flaky):
            self._n_faults += 1
            limit = _RUN_OF_THE_FLAKY if self._is_flaky else _RUN_TO_BE_OUT
            if self._n_faults >= limit or failure.kind is FailureKind.QUOTA:
                self._go_out()
        self._n_answers = 0
        self._slowest_failure = max(self._slowest_failure, call.seconds or 0)
        share = recent.fault_share
        self._answers_needed = max(_FAILURES_DUE / share, _SHORTEST_SOUND_RUN)
        if share >= _SOUND_SHARE:
            self._sound_from = math.inf
        is_flaky = share >= _FLAKY_SHARE and recent.faulty_requests >= _FAILURES_TO_BE_FLAKY
        if is_flaky and not (self._is_flaky or self._is_out):
            self._is_flaky, self._since = True, time.monotonic()
            _log.info("Provider %r is failing (%s)", self._name, self.last_failure)

    def _go_out(self) -> None:
        if self._is_out:
            return
        self._is_out, self._since = True, self._run_began_at
        level = logging.WARNING if self.state is State.DOWN else logging.INFO
        _log.log(level, "Provider %r is %s (%s)", self._name, self.state, self.last_failure)

    def _end_run(self, sent_at: float) -> None:
        if self._is_out and not self._is_flaky:
            self._start_afresh()
            self._back_at = sent_at
            self._recent.faulty_requests = _FAILURES_ON_PROBATION
        # A provider that often abstains has long runs of that when all is well.
        limit = max(0.98 * self._doubtful_limit, 5 * self._n_doubtful, _SHORTEST_DOUBTFUL_RUN)
        self._doubtful_limit = min(limit, _LONGEST_DOUBTFUL_RUN)
        self._is_out, self._n_faults, self._n_doubtful = False, 0, 0
        self._bad_items.clear()

    def _end_flakiness_if_due(self) -> None:
        if time.monotonic() >= self._sound_from:
            self._sound_from = math.inf
            if not self._is_out:
                self._start_afresh()

    def _start_afresh(self) -> None:
        now = time.monotonic()
        level = logging.WARNING if self.state is State.DOWN else logging.INFO
        _log.log(level, "Provider %r is back, after %.0f s", self._name, now - (self._since or now))
        self._recent = _Recent(calls=self._n_answers)
        self._is_flaky, self._since, self.last_failure = False, now, None
        self._slowest_failure = 0
        self._stragglers.clear()

    def _is_silent(self) -> bool:
        """Say whether a watched call has timed out or is long overdue, with no answer since."""
        has_timed_out = self.last_failure and self.last_failure.kind is FailureKind.TIMEOUT
        if has_timed_out and self._n_faults and self._stragglers and self._stragglers[-1]:
            return True
        times = [call.last_sent for call in self.watched if call.last_sent > self._answered_at]
        if not times:
            return False
        return time.monotonic() - min(times) > max(3 * (self.latency(95) or 0), _SHORTEST_SILENCE)
