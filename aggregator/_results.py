"""What comes back for an item."""

from dataclasses import dataclass, field
from enum import StrEnum

from aggregator._display import OPTIONAL, Rows, as_html, as_text, printable, shown_fields
from aggregator._errors import AggregatorError

LOCAL_MODEL = "(local model)"
"""Its answers stand under this name, wherever providers' answers do."""


class FailureKind(StrEnum):
    """Why a provider gave no answer. Its value is its name in lower case. More may be added."""

    TIMEOUT = "timeout"
    """No answer came within the `timeout` or the deadline, or the status was 408. It is retried."""
    CONNECTION = "connection"
    """The connection failed or broke. It is retried, unless the certificate is at fault."""
    SERVER_ERROR = "server_error"
    """The status was 5xx, which is retried, or a local function raised an error."""
    RATE_LIMITED = "rate_limited"
    """The status was 429, or the vendor asked for a pause past the deadline. It is retried."""
    QUOTA = "quota"
    """The account's quota or credit is used up."""
    AUTH = "auth"
    """The key was refused, or the account is suspended or isn't served where you are."""
    WRONG_ENDPOINT = "wrong_endpoint"
    """The reply was a redirect, 404, 405, 410, 501 or 505, or the model can't be asked this way."""
    REJECTED = "rejected"
    """The status was any other 4xx, or the provider reported an error for this item."""
    UNSUPPORTED_ITEM = "unsupported_item"
    """The provider doesn't take this kind of item, so it was not sent."""
    BAD_REPLY = "bad_reply"
    """The reply was not JSON, was too large, or was not the declared kind of answer."""
    UNMAPPED_LABEL = "unmapped_label"
    """The provider gave a label that is none of the classes."""
    NO_VOTE = "no_vote"
    """The provider chose a dropped label, or made no usable choice."""
    UNAVAILABLE = "unavailable"
    """The provider was not asked, because it has just failed many times in a row."""
    QUEUED = "queued"
    """The deadline passed while the item waited behind your own limits."""
    BUDGET = "budget"
    """The budget left no room for another attempt."""
    WITHHELD = "withheld"
    """The item was not sent, because its policy couldn't be applied or the ledger couldn't be
    written.
    """


@dataclass(frozen=True, slots=True)
class Failure:
    """One provider's reason for not answering one item."""

    kind: FailureKind
    """What went wrong."""
    message: str
    """A description, which never quotes the item or a key."""
    status: int | None = None
    """The HTTP status, where that was the cause."""

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class UnreadAnswer(Failure):
    """No vote, but no abstention either: another try or other settings may bring one."""

    __slots__ = ()


def unread(message: str) -> Failure:
    return UnreadAnswer(FailureKind.NO_VOTE, message)


def is_unreadable(failure: Failure) -> bool:
    """Say whether the provider replied, and we could not make an answer of the reply."""
    is_malformed = failure.kind in (FailureKind.BAD_REPLY, FailureKind.UNMAPPED_LABEL)
    return is_malformed or isinstance(failure, UnreadAnswer)


def is_abstention(failure: Failure) -> bool:
    return failure.kind is FailureKind.NO_VOTE and not isinstance(failure, UnreadAnswer)


@dataclass(frozen=True, kw_only=True)
class Spending:
    """What calls have cost."""

    calls: int
    """The number of calls, including failed ones. A request that was refused is not a call."""
    cost: float
    """The sum of those calls' prices."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Decision:
    """The combined answer for one item."""

    label: str | None
    """The most probable class, unless a rare class keeps the item. With `ordinal` it is the median.
    Of tied classes, it is the first. It is None when too few providers answered.
    """
    probabilities: dict[str, float]
    """Each class's probability."""
    confidence: float
    """The label's probability."""
    needs_review: bool
    """True if there is no label, if the confidence is too low for `review_below` or `max_error`, or
    if the providers that answered have no more than half of the usual weight.
    """
    weights: dict[str, float]
    """Each provider's overall weight. Absolute values sum to 1."""
    fallback: str | None
    """Why equal weights were used in place of the method's own, if they were."""
    score: float | None = field(default=None, metadata=OPTIONAL)
    """With `ordinal`, the expected grade."""

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in shown_fields(self).items())
        return f"{type(self).__name__}({shown})"

    def _repr_html_(self) -> str:
        likeliest = sorted(self.probabilities.items(), key=lambda pair: -pair[1])[:10]
        providers = [[n, f"{weight:.3f}", self._answer_of(n)] for n, weight in self.weights.items()]
        return as_html(
            f"Label: {self.label}{', which needs review' if self.needs_review else ''}",
            [["class", "probability"], *([name, f"{share:.1%}"] for name, share in likeliest)],
            [["provider", "weight", "answer"], *providers],
            self.fallback or "",
        )

    def _answer_of(self, provider: str) -> str:
        return ""


def no_decision(weights: dict[str, float]) -> Decision:
    return Decision(
        label=None,
        probabilities={},
        confidence=0.0,
        needs_review=True,
        weights=weights,
        fallback=None,
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Decision):
    """A decision, with what each provider said."""

    id: str | int | None
    """The `id` of the `Item`, if it had one."""
    answers: dict[str, dict[str, float]]
    """Each provider's answer, as `{provider: {class: probability}}`."""
    failures: dict[str, Failure]
    """Why each provider that failed gave no answer."""
    skipped: dict[str, str]
    """Providers that were not asked or not waited for, and why."""
    cached: list[str]
    """Providers whose answers came from the cache."""
    spent: Spending
    """The calls that were made for this item, and their cost."""
    error: str | None
    """Why there is no label, if there is none."""
    labels: list[str] | None = field(default=None, metadata=OPTIONAL)
    """With `multi_label`, the classes that hold."""
    questions: dict[str, "Result"] = field(default_factory=dict, metadata=OPTIONAL)
    """With several questions, each one's own result. The item as a whole then has no `label`."""
    local: bool | None = field(default=None, metadata=OPTIONAL)
    """With `local_model`, whether the local model answered in the providers' place."""
    _ticket: str | None = field(default=None, repr=False, compare=False)
    _question: str = field(default="", repr=False, compare=False)

    def _repr_html_(self) -> str:
        if not self.questions:
            return super()._repr_html_()
        rows = [
            [name, each.label or "", f"{each.confidence:.1%}", "yes" if each.needs_review else ""]
            for name, each in self.questions.items()
        ]
        return as_html([["question", "label", "confidence", "needs review"], *rows])

    @property
    def ticket(self) -> str | None:
        """Names this result's item, so that a later true label replaces an earlier one."""
        return self._ticket

    def _answer_of(self, provider: str) -> str:
        if answer := self.answers.get(provider):
            label, share = max(answer.items(), key=lambda pair: pair[1])
            return f"{label} ({share:.0%})"
        return str(self.failures.get(provider) or self.skipped.get(provider, ""))


def is_decided(result: Result) -> bool:
    """With several questions, one label is enough."""
    return result.label is not None or any(map(is_decided, result.questions.values()))


class TooFewAnswersError(AggregatorError):
    """An item got no label. The error has the providers' `failures`, and the partial `result`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.failures = result.failures

    def __str__(self) -> str:
        reasons = [f"\n  {name}: {failure}" for name, failure in self.failures.items()]
        return f"{self.result.error}{''.join(reasons)}"


class BudgetError(TooFewAnswersError):
    """An item could not be decided, because asking would have passed `max_calls` or `max_cost`."""


ESTIMATES_NOTE = (
    "Without labels, accuracies are estimates, about 10 points off on average and usually too "
    "high: mistakes that providers share can't be seen, so even the order can be wrong."
)


@dataclass(frozen=True, kw_only=True)
class DriftAlert:
    """A provider has stopped agreeing with the others as it used to."""

    provider: str
    """The provider's name."""
    item: int
    """How many items had been learnt from when this was noticed."""
    agreement_before: float
    """How often it used to agree with the majority of the others."""
    agreement_now: float
    """How often it agrees with them now."""
    question: str | None = field(default=None, metadata=OPTIONAL)
    """With several questions, the one on which it drifted."""

    def __str__(self) -> str:
        return (
            f"{self.provider!r} has drifted: by item {self.item}, its agreement with the others "
            f"had fallen from {self.agreement_before:.0%} to {self.agreement_now:.0%}"
            + (f" on the question {self.question!r}" if self.question else "")
        )


@dataclass(frozen=True, kw_only=True)
class ProviderScore:
    """One provider's line in a scorecard. A figure is None if there is too little data for it."""

    name: str
    """The provider's name."""
    rank: int | None
    """Its place by accuracy, from 1. An estimated rank takes 30 answers. Once true labels measure,
    a rank takes answers to 20 labelled items, and to a fifth of them if any provider has that."""
    weight: float
    """Its weight in the method that is in use."""
    estimated_accuracy: float | None
    """How often it is right when it answers. With 20 or more random true labels, it is measured on
    those. Without them, it is usually too high."""
    estimated_accuracy_by_class: dict[str, float | None]
    """The same, for the items of each class."""
    accuracy_interval: tuple[float, float] | None
    """A 90% interval for its accuracy, from the random labels."""
    agreement: float | None
    """How often its vote equals another provider's."""
    answers: int
    """How many answers it has given."""
    availability: float | None
    """The share of items that it answered. An `Aggregator` counts its latest 1,000 calls."""
    precision: dict[str, float | None] = field(default_factory=dict)
    """Its precision for each class. This is measured if there are enough random labels, and
    otherwise estimated.
    """
    recall: dict[str, float | None] = field(default_factory=dict)
    """Its recall for each class, found in the same way."""
    f1: dict[str, float | None] = field(default_factory=dict)
    """Its F1 score for each class, found in the same way."""
    state: str | None = field(default=None, metadata=OPTIONAL)
    """In an `Aggregator`, its state as the service's page shows it, such as "up" or "failing"."""
    latency: float | None = None
    """The median time of its latest answers, in seconds."""
    latency_p95: float | None = None
    """The 95th percentile of those times."""
    drift: DriftAlert | None = None
    """Its latest drift alert, until the provider is reset."""


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """A ranking of the providers. Print it to see a table."""

    providers: dict[str, ProviderScore]
    """Each provider's score, best first."""
    cannot_tell: str | None
    """Why there are no ranks, if there are none. Ranks take 50 items, and either three independent
    providers or 20 true labels.
    """
    warnings: list[str]
    """Signs that agreement may mislead, such as near-copies, unbalanced classes or drift."""
    near_copies: list[list[str]]
    """Groups of providers that answer almost alike, or were declared one family."""
    items: int
    """How many items were learnt from."""
    labels: int
    """How many true labels were learnt from."""
    questions: dict[str, "Scorecard"] = field(default_factory=dict, metadata=OPTIONAL)
    """With several questions, each one's own scorecard. The other figures are then their means."""

    def __str__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> list[Rows | str]:
        scores = list(self.providers.values())
        header = ["rank", "provider", "weight", "est. accuracy", "90% interval", "agreement"]
        return [
            [[*header, "availability", "latency", "state"], *map(_cells, scores)],
            _by_class(scores),
            _by_question(self),
            self.cannot_tell or f"From {self.items} items and {self.labels} labels.",
            "" if self.cannot_tell or self.labels else ESTIMATES_NOTE,
            *(f"Warning: {warning}" for warning in self.warnings),
        ]


def _by_question(card: Scorecard) -> Rows:
    rows = [["est. accuracy by question", *map(printable, card.providers)]]
    for question, own in card.questions.items():
        scores = (own.providers.get(name) for name in card.providers)
        shares = (score and score.estimated_accuracy for score in scores)
        rows.append([printable(question), *("-" if x is None else f"~{x:.0%}" for x in shares)])
    return rows if card.questions else []


def _by_class(scores: list[ProviderScore]) -> Rows:
    """More classes than fit in a line are left to the scores' own fields."""
    classes = list(scores[0].f1) if scores and len(scores[0].f1) <= 4 else []
    rows = [["precision / recall / F1", *map(printable, classes)]]
    for score in scores:
        figures = [
            [kind[name] for kind in (score.precision, score.recall, score.f1)] for name in classes
        ]
        cells = [" / ".join("-" if x is None else f"{x:.0%}" for x in each) for each in figures]
        rows.append([printable(score.name), *cells])
    is_known = any(score.f1[name] is not None for score in scores for name in classes)
    return rows if is_known else []


def _cells(score: ProviderScore) -> list[str]:
    def shown(value: float | str | None, form: str) -> str:
        return "" if value is None else form.format(value)

    interval = score.accuracy_interval
    return [
        shown(score.rank, "{}"),
        printable(score.name),
        shown(score.weight, "{:.3f}"),
        shown(score.estimated_accuracy, "~{:.0%}"),
        "" if interval is None else "{:.0%} to {:.0%}".format(*interval),
        shown(score.agreement, "{:.0%}"),
        shown(score.availability, "{:.1%}"),
        shown(score.latency and score.latency * 1000, "{:.0f} ms"),
        shown(None if score.state == "up" else score.state, "{}"),
    ]
