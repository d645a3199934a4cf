"""Follow one provider's health, and decide from it whether a call goes, waits or fails.

A request takes its turn with `wait`, and reports how it went with `note`. Scattered failures change
nothing. After several in a row, only one request at a time goes out, as a probe:

- Bulk work is *held*. It probes at growing intervals until the provider is back, or until its
  patience is gone. That is one deadline for `classify_many`, and `--max-wait` for a job.
- Once a request is given up on, the breaker *trips*. Calls with no patience then fail at once, but
  for one probe every `breaker_seconds`.
"""

import asyncio
import math
import time

from aggregator._results import Failure, FailureKind, is_unreadable
from aggregator.client.calls import Call, still_waiting
from aggregator.client.errors import RequestError
from aggregator.client.job_limits import JobLimits
from aggregator.client.limiter import Limiter, Pause
from aggregator.client.rate_finder import RateFinder
from aggregator.client.status import ProviderStatus
from aggregator.config.provider import Provider

_STRIKES_TO_HOLD, _UNREAD_TO_GIVE_UP = 5, 100
# A 500 may be the item's fault, and a failure of an item that has failed before probably is.
_DOUBTFUL_STRIKE, _SUSPECTS_STRIKE = 0.25, 0.05
_FIRST_REST, _REST_GROWTH, _LONGEST_REST = 0.1, 1.5, 5.0
# A run of bad items must not slow the search for a good one.
_LONGEST_DOUBTFUL_REST = 0.5
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.02, 0.25
_SECONDS_TO_FORGET_AN_OUTAGE = 120.0
# These failures happen on our side, so they don't show whether the provider is up.
_OUR_OWN_DOING = {FailureKind.QUEUED, FailureKind.UNSUPPORTED_ITEM, FailureKind.WITHHELD}
# A provider that turns an item down is at least up.
_SIGNS_OF_LIFE = {FailureKind.REJECTED, FailureKind.NO_VOTE}


class Health:
    def __init__(self, provider: Provider, concurrency: int) -> None:
        self._provider = provider
        self.status = ProviderStatus(provider.name, concurrency)
        self.pause = Pause()
        """Providers on the same account share one pause."""
        self.rate = RateFinder()
        self.job: JobLimits | None = None
        """Set only during a file job."""
        self._limiter: Limiter | None = None
        self._queue = asyncio.Lock()

        self.cause: Failure | None = None
        """Why it is failing, if it is."""
        self._since: float | None = None
        """When it began to fail."""
        self.may_pass = False
        """Whether waiting may cure the failures."""
        self._strikes = 0.0
        """The failed requests in a row, each weighted by how surely it shows an outage."""
        self._is_tripped = False
        self._failed_at = -math.inf
        self._answered_at = -math.inf
        """When the latest request to get a reply was sent."""
        self.silent_since: float | None = None
        """When the first request since the latest reply was sent."""
        self._item_statuses: set[int | None] = set()
        """The statuses that it has given to some items again and again, while it was up."""

        self._probe: list[Call] | None = None
        self._rest = 0.0
        self._next_turn = 0.0
        self._adjusted_at = -math.inf
        """When the pace last changed. An earlier request says nothing of the new pace."""

        self.n_lost = 0
        """The calls in a row that ended with no answer, even if their items were at fault."""
        self.has_answered = False
        """Whether any of its replies so far could be read as an answer."""
        self._n_unread = 0
        """A job's replies that couldn't be read, before the first that could."""

    def start_on_this_loop(self, limiter: Limiter | None) -> None:
        """Replace the parts that belong to one event loop."""
        self._limiter = limiter
        self._queue = asyncio.Lock()

    def count(self, call: Call) -> None:
        """Count a call that has ended."""
        failure = call.failure
        if call.vector is not None or (failure and failure.kind is FailureKind.NO_VOTE):
            if not self.may_pass:  # An answer may come from before an outage.
                self.cause, self.n_lost = None, 0
        elif failure and failure.kind not in _OUR_OWN_DOING | {FailureKind.BUDGET}:
            self.n_lost += 1
            if self.cause is None:
                self.cause, self._since = failure, time.monotonic()
            elif call.attempts:  # Our own refusals would hide the provider's last reply.
                self.cause = failure
        if self.job and failure and is_unreadable(failure) and not call.n_earlier_failures:
            self._count_unread(failure)

    def _count_unread(self, failure: Failure) -> None:
        """Each such reply is paid for, so a wrong prompt must not cost the whole file."""
        if self.has_answered:
            return
        self._n_unread += 1
        if self._n_unread >= _UNREAD_TO_GIVE_UP:
            self._strike(failure, time.monotonic(), 0)
            self._trip()

    # Whether a call goes, waits or fails.

    @property
    def failing_for(self) -> float | None:
        """Seconds spent in failures that may pass. None if there are none, or none lately."""
        if not self.may_pass or self._since is None:
            return None
        now = time.monotonic()
        if self._probe is None and not self._is_outage_at(now):
            return None
        return now - self._since

    @property
    def is_held(self) -> bool:
        return self._strikes >= _STRIKES_TO_HOLD and self.failing_for is not None

    @property
    def is_given_up(self) -> bool:
        """Whether its trouble has outlasted a job's patience."""
        if self.job is None or (failing_for := self.failing_for) is None:
            return self._is_tripped
        return failing_for + self.pause.left >= self.job.patience

    def is_closed_to(self, call: Call) -> bool:
        return self._is_tripped and not self._patience_left(call)

    def can_wait(self, call: Call, seconds: float) -> bool:
        if self.job is None:
            return seconds < call.time_left
        return seconds <= max(self.job.patience - (self.failing_for or 0), 0)

    def is_waited_out(self, call: Call, error: RequestError) -> bool:
        """Say whether the failure is plainly the provider's, and so uses up none of the retries."""
        if error.blames_item or not self._patience_left(call):
            return False
        return self.is_held or (self.job is not None and not call.is_suspect)

    def refusal(self, call: Call) -> Failure | None:
        """Say why the call must fail at once, if it must."""
        if self.is_closed_to(call):
            is_resting = time.monotonic() < self._failed_at + self._provider.breaker_seconds
            if is_resting or self._probe is not None:
                message = f"not asked while it keeps failing (last: {self.cause})"
                return call.last_failure or Failure(FailureKind.UNAVAILABLE, message)
        if pause := self.pause.left:
            if self.pause.spent_quota is not None:
                return self.pause.spent_quota
            if not self.can_wait(call, pause):
                message = f"the provider asked for a pause, which has {pause:.1f} s to run"
                return Failure(FailureKind.RATE_LIMITED, message)
        return None

    async def wait(self, calls: list[Call]) -> float:
        """Wait for a request's turn, and return the time. Calls that can't wait are ended.

        Whatever happens next, `end_turn` must follow.
        """
        is_failing = self._strikes or self._is_tripped
        if is_failing or self._limiter or self.rate.interval or self.pause.left:
            await self._wait_in_line(calls)
            if not still_waiting(calls):
                return time.monotonic()
        now = time.monotonic()
        self.rate.accepted.append(now)
        self.silent_since = self.silent_since or now
        return now

    def end_turn(self, calls: list[Call]) -> None:
        if self._probe is calls:
            self._probe = None

    async def _wait_in_line(self, calls: list[Call]) -> None:
        while self._turn_away(calls):
            if pause := self.pause.left:
                await asyncio.sleep(pause)
                continue
            if self._limiter is not None:
                await self._limiter.acquire()
            if self._patience(calls[0]) and (self.is_held or self.rate.interval):
                await self._keep_pace(calls[0])
            # A pause may have begun during those waits, or the breaker may have tripped.
            if self._turn_away(calls) and not self.pause.left:
                if self._probe is None and (self.is_held or self.is_closed_to(calls[0])):
                    self._probe = calls
                return

    def _turn_away(self, calls: list[Call]) -> bool:
        """End the calls that are refused. Say whether any are left."""
        for call in still_waiting(calls):
            if refusal := self.refusal(call):
                call.end(refusal)
        return bool(still_waiting(calls))

    async def _keep_pace(self, call: Call) -> None:
        async with self._queue:
            while delay := self._time_to_next_turn():
                if self.is_held and not self._patience_left(call):
                    self._trip()
                    return
                await asyncio.sleep(min(delay, _LONGEST_SLEEP))
            if (interval := self.rate.interval) and not self.is_held:
                # Timers fire late, and that must not lower the rate.
                self._next_turn = max(self._next_turn, time.monotonic() - interval / 2) + interval

    def _time_to_next_turn(self) -> float:
        if self.is_held and self._probe is not None:
            return _SHORTEST_SLEEP
        return max(self._next_turn - time.monotonic(), 0)

    def _is_outage_at(self, moment: float) -> bool:
        """An outage is forgotten if the provider goes unasked for long."""
        last_known = max(self._failed_at, self.pause.ends_at)
        return self.may_pass and moment < last_known + _SECONDS_TO_FORGET_AN_OUTAGE

    def _patience(self, call: Call) -> float:
        """How long the provider may fail without a break, before this call stops waiting for it."""
        if not (call.is_bulk and self._provider.retries):
            return 0
        return call.deadline if self.job is None else self.job.patience

    def _patience_left(self, call: Call) -> float:
        """Return how many more seconds this call will wait, or 0 if there is no outage."""
        failing_for = self.failing_for
        return 0 if failing_for is None else max(self._patience(call) - failing_for, 0)

    # What came of a request.

    def note(self, calls: list[Call], sent_at: float, error: RequestError | None = None) -> None:
        """Learn from one attempt. A failure that isn't waited for counts only in `give_up`."""
        if error is None or error.failure.kind in _SIGNS_OF_LIFE:
            self._answered_at = max(self._answered_at, sent_at)
            self._is_tripped = False
            self._recover(sent_at)
        elif error.may_pass:
            self._find_suspects(calls, error)
            if error.is_rate_limit:
                self.rate.refused(sent_at, error.wait)
            if self._is_waited_for(calls[0], error):
                self._hold_back(error, sent_at)
        elif self.may_pass:
            self._recover(sent_at)  # The outage has given way to a failure that will last.
        if error is not None:
            if error.wait:
                self.pause.extend(error.wait, error.failure)
            for call in calls:
                call.is_excused = self.is_held and self._patience_left(call) > 0

    def give_up(self, calls: list[Call], error: RequestError) -> None:
        """Note that a request has failed for good. Enough of those trip the breaker."""
        if error.failure.kind in _SIGNS_OF_LIFE | _OUR_OWN_DOING:
            return
        sent_at = min((call.first_sent for call in calls if call.first_sent), default=None)
        # Failures finish late, after their retries, so scattered ones can arrive in a row.
        if sent_at is None or sent_at < self._answered_at:
            return
        if self._is_items_fault(calls[0], error):
            self._strike(error.failure, sent_at, _SUSPECTS_STRIKE)
        elif not self._is_waited_for(calls[0], error):
            self._strike(error.failure, sent_at, _DOUBTFUL_STRIKE if error.blames_item else 1)
            self.may_pass = error.may_pass
        if self._strikes >= self._provider.breaker_failures:
            self._trip()

    def reset_breaker(self) -> None:
        self._is_tripped = False
        if not self.may_pass:
            self._strikes = 0

    def _find_suspects(self, calls: list[Call], error: RequestError) -> None:
        """Mark the calls whose items may themselves be why they fail."""
        failure = error.failure
        # One earlier failure may have been an outage, so it takes two to blame the item for a 503.
        n_to_blame = 1 if error.blames_item or failure.kind is FailureKind.TIMEOUT else 2
        for call in calls:
            failed_before_at, call.failed_at = call.failed_at, time.monotonic()
            if self.is_held or error.is_rate_limit:
                continue
            if call.n_earlier_failures >= n_to_blame:
                call.is_suspect = True
            if failed_before_at is not None:
                if failed_before_at < self._answered_at:
                    self._item_statuses.add(failure.status)
                # The last rows of a file have no later success to tell their fault from an outage.
                if failure.status in self._item_statuses:
                    call.is_suspect = True

    def _is_items_fault(self, call: Call, error: RequestError) -> bool:
        if not error.may_pass:
            return call.n_earlier_failures > 0
        return call.is_suspect and not (self.is_held or error.is_rate_limit)

    def _is_waited_for(self, call: Call, error: RequestError) -> bool:
        if not (error.may_pass and self._patience(call)):
            return False
        return not self._is_items_fault(call, error)

    def _hold_back(self, error: RequestError, sent_at: float) -> None:
        """Count a failure of bulk work, and slow that work down."""
        if sent_at < self._answered_at and not error.is_rate_limit:
            return  # The provider has since answered a later request.
        if not self._is_outage_at(sent_at):
            self.may_pass, self._since, self._strikes = True, sent_at, 0
        was_held, now = self.is_held, time.monotonic()
        weight = _DOUBTFUL_STRIKE if error.blames_item else 1
        if error.is_rate_limit:
            weight = self.rate.weight_of_a_refusal
            if error.wait and not self.rate.interval:  # Hold at once, to measure the rate.
                weight *= _STRIKES_TO_HOLD
        self._strike(error.failure, sent_at, weight)
        if sent_at < self._adjusted_at and was_held == self.is_held:
            return
        if self.is_held:
            rest = max(self._rest * _REST_GROWTH, self.rate.interval, _FIRST_REST)
            self._rest = min(rest, _LONGEST_DOUBTFUL_REST if error.blames_item else _LONGEST_REST)
            self._next_turn, self._adjusted_at = now + self._rest, now
        elif error.is_rate_limit and self.rate.interval:
            self.rate.slow_down()
            self._adjusted_at = now

    def _strike(self, cause: Failure, sent_at: float, weight: float) -> None:
        if self.cause is None:
            self._since = sent_at
        self.cause, self._failed_at = cause, time.monotonic()
        self._strikes += weight

    def _trip(self) -> None:
        if not self._is_tripped:
            self._is_tripped, self._failed_at = True, time.monotonic()

    def _recover(self, sent_at: float) -> None:
        self.silent_since = None
        if self.is_held:
            if sent_at < self._adjusted_at:  # This request was sent before the failures began.
                return
            if self.cause and self.cause.kind is FailureKind.RATE_LIMITED:
                self.rate.measure(sent_at, closed_for=sent_at - (self._since or sent_at))
            self._next_turn, self._adjusted_at = sent_at + self.rate.interval, time.monotonic()
        self.may_pass, self._strikes, self._rest = False, 0, 0
        self.rate.quicken()
