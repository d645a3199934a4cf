"""Count calls and money, and refuse what would pass a limit.

A call is one attempt to put one item to one provider. It is reserved before it is sent, with no
`await` between the check and the count, so concurrent calls can't overshoot. It is refunded if it
never leaves, or if the provider refuses it.
"""

import asyncio
from collections.abc import Sequence
from decimal import Decimal
from weakref import WeakKeyDictionary

from aggregator._results import Spending
from aggregator.client.pricing import Charge, exact

OVER_BUDGET = "the budget is spent"


class Budget:
    is_shared = False

    def __init__(self, max_calls: int | None = None, max_cost: float | None = None) -> None:
        self._max_calls = max_calls
        self._max_cost = None if max_cost is None else exact(max_cost)
        self._calls, self._cost = 0, Decimal()
        self._n_unsettled = 0
        self._estimated = Decimal()
        """The part of the cost that is only reserved, for calls that are priced by the token."""
        self._in_doubt = Decimal()
        """How much more the calls that reported no usage may have cost than they likely did."""
        self._queues: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = (
            WeakKeyDictionary()
        )
        self._has_settled: asyncio.Event | None = None
        self._refusal: str | None = None
        """Why the latest calls were refused, if they were."""

    @property
    def spent(self) -> Spending:
        """Includes the flat prices of calls that are about to leave."""
        return Spending(
            calls=self._calls, cost=float(self._cost - self._estimated - self._in_doubt)
        )

    @property
    def used(self) -> Spending:
        """All that counts against the limits, whoever spent it."""
        return Spending(calls=self._calls, cost=float(self._cost - self._estimated))

    def problem(self, needed: Spending) -> str | None:
        """Say why an item that needs this much would be refused, if it would."""
        used = self.used
        if self._max_calls is not None and used.calls + needed.calls > self._max_calls:
            return f"{OVER_BUDGET}; raise `max_calls` to go on"
        cost = exact(round(used.cost + needed.cost, 9))  # Both figures are sums of floats.
        if self._max_cost is not None and cost > self._max_cost:
            return f"{OVER_BUDGET}; raise `max_cost` to go on"
        if self._refusal == OVER_BUDGET:
            return (
                f"{OVER_BUDGET}, since what is left doesn't cover the most that an item may need; "
                "raise `max_calls` or `max_cost` to go on"
            )
        return self._refusal

    def could_never_afford(self, charges: Sequence[Charge]) -> bool:
        """A very long item must fail alone, and not make the budget look spent."""
        is_capped = self._max_cost is not None and any(each.is_estimate for each in charges)
        return is_capped and total_of(charges) > (self._max_cost or 0)

    async def reserve(self, charges: Sequence[Charge]) -> str | None:
        """Reserve all of these calls or none, since half of an item's answers are worth little.

        Return the reason for a refusal. Any reservation may be refunded, so wait for the calls
        under way to end before saying that the budget is spent.
        """
        if self._max_calls is None and self._max_cost is None:
            return await self._take(charges)
        async with self._queues.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            while True:
                self._has_settled = has_settled = asyncio.Event()
                refusal = await self._take(charges)
                if refusal != OVER_BUDGET or not (self._n_unsettled or has_settled.is_set()):
                    self._refusal = refusal or self._refusal
                    return refusal
                await has_settled.wait()

    def settle(self, charge: Charge, cost: Decimal | None) -> None:
        """Replace a call's reserved charge with its real cost, or with None refund it."""
        self._n_unsettled -= 1
        if cost is None:
            self._calls -= 1
        if cost != charge.amount:
            self._cost += (cost or 0) - charge.amount
        if charge.is_estimate:
            self._estimated -= charge.amount
        if self._has_settled is not None:
            self._has_settled.set()

    def settle_unreported(self, charge: Charge) -> None:
        """The call is said to have cost what is likely, but the limit counts the most it could."""
        self._in_doubt += charge.amount - charge.likely
        self.settle(charge, charge.amount)

    def defer(self) -> None:
        """A reserved call has gone into a batch, which ends too late for any other to wait for."""
        self._n_unsettled -= 1
        if self._has_settled is not None:
            self._has_settled.set()

    def settle_batch(self, reserved: Charge, more_calls: int, cost: Decimal) -> None:
        """Replace what was reserved for a batch's calls with their real number and cost."""
        self._calls += more_calls
        self._cost += cost - reserved.amount
        if reserved.is_estimate:
            self._estimated -= reserved.amount

    async def _take(self, charges: Sequence[Charge]) -> str | None:
        if not charges:
            return None
        if self._max_calls is not None and self._calls + len(charges) > self._max_calls:
            return OVER_BUDGET
        if self._max_cost is not None and self._cost + total_of(charges) > self._max_cost:
            return OVER_BUDGET
        self._count(charges)
        return None

    def _count(self, charges: Sequence[Charge]) -> None:
        self._refusal = None
        self._calls += len(charges)
        self._n_unsettled += len(charges)
        for amount, is_estimate, _ in charges:
            if amount:
                self._cost += amount
            if is_estimate:
                self._estimated += amount


def total_of(charges: Sequence[Charge]) -> Decimal:
    return sum((charge.amount for charge in charges), Decimal())
