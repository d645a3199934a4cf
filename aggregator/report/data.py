"""All that a report says, as text, JSON or a page. Whatever is unknown is left empty."""

from dataclasses import dataclass, field

from aggregator._audit import Audit, Estimate
from aggregator._results import DriftAlert, Failure, Scorecard
from aggregator.fit.frontier import Frontier
from aggregator.fit.measurement import Measurement
from aggregator.report.comparison import MethodReport, ProviderReport
from aggregator.report.frugal import FrugalReport
from aggregator.storage.records import AnswerGroup

Grid = dict[str, dict[str, Estimate | None]]
"""Shares by row and column, or None with too little to go on. An unmeasured one has no width."""


@dataclass(frozen=True, kw_only=True)
class Calls:
    """How one provider's calls went. An item that it wasn't asked about counts nowhere."""

    answers: int
    failures: dict[str, int] = field(default_factory=dict)
    latency: float | None = None
    """The median of its answers, in seconds."""
    latency_p95: float | None = None
    cost: float | None = None

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @property
    def failure_rate(self) -> float:
        return self.failed / max(self.failed + self.answers, 1)


@dataclass(frozen=True)
class WeightHistory:
    """Each provider's `sml` weight after so many items."""

    items: list[int]
    weights: dict[str, list[float]]


@dataclass(frozen=True)
class Band:
    """The decisions in one of several equal ranges of confidence, from 0 to 1."""

    items: int
    right: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class Status:
    """How one provider of a running service is doing."""

    state: str
    since: float | None
    cause: Failure | None
    latency: float | None
    drift: DriftAlert | None


@dataclass(frozen=True, kw_only=True)
class Live:
    time: float
    figures_time: float
    """When the rest of the page was worked out."""
    providers: dict[str, Status]


@dataclass(frozen=True, kw_only=True)
class Report:
    source: str
    method: str
    items: int
    classes: tuple[str, ...]
    calls: dict[str, Calls]
    """How the calls went, for every provider."""
    unanswered: int = 0
    unasked: int = 0
    """The items that a pilot has left for later."""
    comparisons: int = 0
    """How many comparisons of candidates the true labels have judged."""
    local: int = 0
    """The items that the local model answered."""
    selective: int = 0
    knows_failures: bool = False
    is_cost_estimated: bool = False
    caveats: list[str] = field(default_factory=list)
    """Warnings that apply to the whole report."""

    records: dict[str, list[AnswerGroup]] = field(default_factory=dict)
    """How each provider's answers came about, if they were recorded as they came."""
    sentences: list[str] = field(default_factory=list)
    """How the labels were made."""
    uses_features: bool = False

    live: Live | None = None
    audit: Audit | None = None
    is_as_served: bool = False
    is_job: bool = False
    """The audit describes the labels in a job's output."""
    job_method: str | None = None
    """The job's own method, if a flag has asked what another would give."""
    job_audit: Audit | None = None
    """The audit of that job's own labels."""
    measurement: Measurement | None = None
    """One question's audit, in the form that the overall audit is made from."""
    job_measurement: Measurement | None = None
    frontier: Frontier | None = None
    weights: dict[str, float] = field(default_factory=dict)
    prices: dict[str, float] = field(default_factory=dict)
    scorecard: Scorecard | None = None
    """It is None if nothing was answered."""
    n_taught: int = 0
    """How many true labels the method has learnt from."""
    fallback: str | None = None
    history: WeightHistory | None = None
    agreement: Grid = field(default_factory=dict)
    strengths: Grid = field(default_factory=dict)
    """By provider, for the commonest classes. They are measured if the accuracy is."""
    confidence: list[Band] = field(default_factory=list)

    labelled: int = 0
    """The number of random labels. The `not_random` ones can't measure accuracy."""
    not_random: int = 0
    is_draw_uniform: bool = False
    drawn: int = 0
    """How many labels are of rows that the product drew."""
    measured: dict[str, int] = field(default_factory=dict)
    """How many labels measure each provider, if those are enough to."""
    by_provider: dict[str, ProviderReport] = field(default_factory=dict)
    methods: dict[str, MethodReport] = field(default_factory=dict)
    """What each would give if no true label taught it."""
    compared_on: int = 0
    """How many items `methods` were run on."""
    frugal: FrugalReport | None = None
    questions: dict[str, "Report"] = field(default_factory=dict)
    """With several questions, each one's own report."""

    @property
    def failing(self) -> list[tuple[str, Calls]]:
        """The providers that had failures, the worst first."""
        pairs = [(name, calls) for name, calls in self.calls.items() if calls.failed]
        return sorted(pairs, key=lambda pair: -pair[1].failure_rate)

    @property
    def failure_rate(self) -> float:
        n_failed = sum(calls.failed for calls in self.calls.values())
        return n_failed / max(n_failed + sum(calls.answers for calls in self.calls.values()), 1)

    @property
    def cost(self) -> float | None:
        known = [calls.cost for calls in self.calls.values() if calls.cost is not None]
        return sum(known) if known else None

    def coverage(self, provider: str) -> float:
        """Return the share that it answered, of the items that went to the providers."""
        n_answers = self.calls[provider].answers if provider in self.calls else 0
        return min(n_answers / max(self.items - self.unasked - self.local, 1), 1)
