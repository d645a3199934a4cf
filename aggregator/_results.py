"""What comes back for an item."""

from dataclasses import dataclass, field
from enum import StrEnum

from aggregator._errors import AggregatorError


class FailureKind(StrEnum):
    """Why a provider gave no answer. Later releases may add kinds."""

    TIMEOUT = "timeout"
    CONNECTION = "connection"
    SERVER_ERROR = "server_error"
    RATE_LIMITED = "rate_limited"
    QUOTA = "quota"
    AUTH = "auth"
    WRONG_ENDPOINT = "wrong_endpoint"
    REJECTED = "rejected"
    UNSUPPORTED_ITEM = "unsupported_item"
    BAD_REPLY = "bad_reply"
    UNMAPPED_LABEL = "unmapped_label"
    NO_VOTE = "no_vote"
    UNAVAILABLE = "unavailable"
    QUEUED = "queued"
    BUDGET = "budget"
    WITHHELD = "withheld"


@dataclass(frozen=True, slots=True)
class Failure:
    """One provider's reason for not answering one item."""

    kind: FailureKind
    message: str
    status: int | None = None
    """The HTTP status, where that was the cause."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class Spending:
    calls: int
    """Attempts to put one item to one provider, whether or not they succeeded."""
    cost: float
    """Their prices, added up."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The combined answer for one item."""

    label: str | None
    """The most probable class; None when too few providers answered."""
    probabilities: dict[str, float]
    confidence: float
    """The label's probability."""
    needs_review: bool
    """There is no label, or the confidence is under `review_below`."""
    weights: dict[str, float]
    """Each provider's overall weight. Absolute values sum to 1."""
    fallback: str | None
    """None, or why plain averaging was used."""


@dataclass(frozen=True, kw_only=True)
class Result(Decision):
    """A decision, with what each provider said."""

    id: str | int | None
    answers: dict[str, dict[str, float]]
    failures: dict[str, Failure]
    skipped: dict[str, str]
    """Providers that were not asked or not waited for, and why."""
    cached: list[str]
    """Providers whose answers came from the cache."""
    spent: Spending
    error: str | None
    """None, or why there is no label."""
    _ticket: str | None = field(default=None, repr=False, compare=False)
    """Finds the item in the recording, for `teach`."""


class TooFewAnswersError(AggregatorError):
    """An item could not be decided. `result` holds whatever answers did arrive."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.failures = result.failures

    def __str__(self) -> str:
        reasons = [f"\n  {name}: {failure}" for name, failure in self.failures.items()]
        return f"{self.result.error}{''.join(reasons)}"


class BudgetError(TooFewAnswersError):
    """An item could not be decided, because asking would have passed `max_calls` or `max_cost`."""
