"""What a call costs: a flat price, or one by the token, which is known only from the reply."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from aggregator._errors import InputError
from aggregator.config.provider import Provider, TokenPrice
from aggregator.protocols.base import Protocol
from aggregator.protocols.prompting import ROOM_TO_THINK, Prompted
from aggregator.protocols.tokens import Tokens, tokens_in

_MILLION = 1_000_000
# A vendor wraps the messages in a template of its own, and a schema in instructions.
_TEMPLATE_TOKENS, _USUAL_ITEM_TOKENS, _USUAL_OUTPUT_TOKENS = 400, 100, 10
_LIMIT_FIELDS = (
    "max_tokens",
    "max_completion_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
)
# The most that any vendor is known to charge for writing to its cache, as a multiple of the input
# price. Only `extra_body` or a template can ask for an entry that lasts for hours.
_BRIEF_WRITE, _LONG_WRITE = Decimal("1.25"), Decimal(2)
_LASTS_FOR_HOURS = re.compile(r'"ttl": "\d+h"')


class Charge(NamedTuple):
    amount: Decimal
    is_estimate: bool = False
    """The amount is the most that the call can cost, and is corrected when the call ends."""
    likely: Decimal = Decimal()
    """For an estimate, what the call probably cost if no reply says so."""


def exact(amount: float) -> Decimal:
    """In floating point, three calls at 0.1 would not fit in 0.3."""
    return Decimal(str(amount))


class Pricing:
    def __init__(
        self, provider: Provider, protocol: Protocol | None, labels: Sequence[str]
    ) -> None:
        self.price, self._labels = provider.price, labels
        self._flat = Charge(exact(self.price if isinstance(self.price, int | float) else 0))
        self._n_settled, self._settled = 0, Decimal()
        self._prompt: tuple[float, int] = (0, 0)
        self._most_output = ROOM_TO_THINK
        self._write_multiple = _BRIEF_WRITE
        self.measure(protocol)

    def measure(self, protocol: Protocol | None) -> None:
        """Note what these options add to every item."""
        if not isinstance(self.price, TokenPrice) or protocol is None:
            return
        with suppress(InputError):
            request = protocol.build_request([""], self._labels)
            text = json.dumps(request, ensure_ascii=False, default=str)
            self._prompt = tokens_in(text)
            self._write_multiple = _LONG_WRITE if _LASTS_FOR_HOURS.search(text) else _BRIEF_WRITE
            limit = protocol.output_limit(self._labels) if isinstance(protocol, Prompted) else None
            self._most_output = _limit_in(request) or limit or ROOM_TO_THINK

    @property
    def known(self) -> float | None:
        """The price of a call. If by the token, it is the mean so far, and unknown before that."""
        if not isinstance(self.price, TokenPrice):
            return self.price
        return float(self._settled / self._n_settled) if self._n_settled else None

    @property
    def per_call(self) -> float | None:
        """The price for choosing whom to ask first, for which a guess will do."""
        if isinstance(self.price, TokenPrice) and not self._n_settled:
            return float(self.likely(_USUAL_ITEM_TOKENS))
        return self.known

    def charge_for(self, item: Any) -> Charge:
        if not isinstance(self.price, TokenPrice):
            return self._flat
        usual_tokens, most_tokens = tokens_in(item)
        most, known = self.most(most_tokens), self.known
        likely = self.likely(usual_tokens) if known is None else exact(known)
        return Charge(most, is_estimate=True, likely=min(likely, most))

    def likely(self, item_tokens: float) -> Decimal:
        output = min(_USUAL_OUTPUT_TOKENS, self._most_output)
        return self._cost(Tokens(self._prompt[0] + item_tokens, output))

    def most(self, item_tokens: float) -> Decimal:
        """A vendor may write the whole prompt to its cache, even if it wasn't asked to."""
        n_input = self._prompt[1] + _TEMPLATE_TOKENS + item_tokens
        plain = Tokens(n_input, self._most_output)
        return max(self._cost(plain), self._cost(plain._replace(cache_write=n_input)))

    def settle(self, usage: Tokens) -> Decimal:
        cost = self._cost(usage)
        self._n_settled += 1
        self._settled += cost
        return cost

    def _cost(self, tokens: Tokens) -> Decimal:
        if not isinstance(price := self.price, TokenPrice):
            return self._flat.amount
        read = price.input if price.cache_read is None else price.cache_read
        write = exact(price.input) * self._write_multiple
        if price.cache_write is not None:
            write = exact(price.cache_write)
        cost = (
            exact(price.input) * exact(tokens.input - tokens.cache_read - tokens.cache_write)
            + exact(read) * exact(tokens.cache_read)
            + write * exact(tokens.cache_write)
            + exact(price.output) * exact(tokens.output)
        )
        return cost / _MILLION


def flat_price(provider: Provider) -> float | None:
    return None if isinstance(provider.price, TokenPrice) else provider.price


def _limit_in(request: Any) -> int:
    """Read the limit from the request itself, since `extra_body` or a template may have set it."""
    if not isinstance(request, dict):
        return 0
    own = [value for name, value in request.items() if name in _LIMIT_FIELDS and type(value) is int]
    return max([0, *own, *map(_limit_in, request.values())])
