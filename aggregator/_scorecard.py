"""What is known about each provider."""

from dataclasses import dataclass

ESTIMATES_NOTE = (
    "Without labels, accuracies are estimates, about 10 points off on average and usually too "
    "high: mistakes that providers share can't be seen. Trust the order more than the figures."
)


@dataclass(frozen=True, kw_only=True)
class DriftAlert:
    """A provider has stopped agreeing with the others as it used to."""

    provider: str
    item: int
    """How many items had been learnt from when this was noticed."""
    agreement_before: float
    agreement_now: float

    def __str__(self) -> str:
        return (
            f"{self.provider!r} has drifted: by item {self.item}, its agreement with the others "
            f"had fallen from {self.agreement_before:.0%} to {self.agreement_now:.0%}"
        )


@dataclass(frozen=True, kw_only=True)
class ProviderScore:
    """One provider's line in a scorecard. None means that there is no telling."""

    name: str
    rank: int | None
    """1 for the highest estimated accuracy."""
    weight: float
    estimated_accuracy: float | None
    estimated_accuracy_by_class: dict[str, float | None]
    accuracy_interval: tuple[float, float] | None
    """A 90% interval, from true labels that were chosen at random."""
    agreement: float | None
    """How often its vote equals another provider's."""
    answers: int
    availability: float | None
    latency: float | None = None
    """The median of its latest answers, in seconds."""
    latency_p95: float | None = None
    drift: DriftAlert | None = None


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Print it for a table."""

    providers: dict[str, ProviderScore]
    """Best first."""
    cannot_tell: str | None
    """None, or why there are no ranks."""
    warnings: list[str]
    near_copies: list[list[str]]
    """Groups of providers that answer almost alike, or were declared one family."""
    items: int
    labels: int

    def __str__(self) -> str:
        header = ["rank", "provider", "weight", "est. accuracy", "90% interval", "agreement"]
        rows = [[*header, "availability", "latency"], *map(_cells, self.providers.values())]
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        table = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        verdict = self.cannot_tell or f"From {self.items} items and {self.labels} labels."
        note = [] if self.cannot_tell or self.labels else [ESTIMATES_NOTE]
        return "\n".join([*table, verdict, *note, *(f"Warning: {w}" for w in self.warnings)])


def _cells(score: ProviderScore) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    interval = score.accuracy_interval
    return [
        shown(score.rank, "{}"),
        score.name if score.name.isprintable() else ascii(score.name),
        shown(score.weight, "{:.3f}"),
        shown(score.estimated_accuracy, "~{:.0%}"),
        "" if interval is None else "{:.0%} to {:.0%}".format(*interval),
        shown(score.agreement, "{:.0%}"),
        shown(score.availability, "{:.1%}"),
        shown(score.latency and score.latency * 1000, "{:.0f} ms"),
    ]
