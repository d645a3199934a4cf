"""How right the labels are, and what could be done about it."""

from dataclasses import dataclass, field

from aggregator._display import OPTIONAL, Rows, as_html, as_text, percent, printable


@dataclass(frozen=True)
class Estimate:
    """A figure with its interval. It prints as a share, which most of them are."""

    value: float
    """The best estimate."""
    low: float
    """The low end of the interval."""
    high: float
    """The high end of the interval."""

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


@dataclass(frozen=True, kw_only=True)
class Alternative:
    """What asking only some of the providers would change."""

    providers: list[str]
    """The providers that would still be asked."""
    labels_changed: float
    """The share of labels that would change."""
    cost_saved: float
    """The share of the cost that would be saved. Without prices, every call costs the same."""
    accuracy_change: Estimate | None
    """How the accuracy would change. This needs random labels."""
    error_change: Estimate | None = field(default=None, metadata=OPTIONAL)
    """With `ordinal`, the rise in the mean absolute error."""


@dataclass(frozen=True, kw_only=True)
class Audit:
    """How right the labels are. Print it to see a summary.

    A figure that needs more random labels is None, or empty.
    """

    level: float
    """How often such intervals hold the truth."""
    labels: int
    """How many random labels there are."""
    skipped: int = 0
    """How many random items a reviewer skipped. If those were hard, the accuracy is overstated."""
    cannot_tell: str | None = None
    """With under 20 random labels, why the figures are missing and how to get them."""
    accuracy: Estimate | None = None
    """How often the labels are right, on the items that have no true label."""
    mean_absolute_error: Estimate | None = field(default=None, metadata=OPTIONAL)
    """With `ordinal`, how far a label is from the true grade, on average."""
    rank_correlation: Estimate | None = field(default=None, metadata=OPTIONAL)
    """With `ordinal`, Spearman's correlation of the score with the true grade."""
    class_shares: dict[str, Estimate] = field(default_factory=dict)
    """How common each class really is."""
    precision: dict[str, Estimate | None] = field(default_factory=dict)
    """For each class, how often that label is right."""
    recall: dict[str, Estimate | None] = field(default_factory=dict)
    """For each class, how many of its items get that label."""
    provider_accuracy: dict[str, Estimate | None] = field(default_factory=dict)
    """How often each provider is right, on the items that it answered."""
    best_provider: str | None = None
    """The name of the best single provider."""
    lead: Estimate | None = None
    """How much more accurate the labels are than the best provider, on the items that it answered.
    """
    beats_best_provider: bool | None = None
    """Whether the labels beat the best provider. It is None while the interval of `lead` holds
    zero.
    """
    without: dict[str, Alternative] = field(default_factory=dict)
    """For each provider, what dropping it alone would change."""
    cheapest: Alternative | None = None
    """The cheapest set of providers that was found to be as good as all of them."""
    labels_to_halve: int | None = None
    """About how many more random labels would halve the intervals."""
    accepted: float | None = None
    """With `max_error`, the share of items that need no review."""
    cannot_accept: str | None = None
    """With `max_error`, why every item needs review, if it does."""
    questions: dict[str, "Audit"] = field(default_factory=dict, metadata=OPTIONAL)
    """With several questions, each one's own audit. `accuracy` is then the mean of theirs."""

    def __str__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> list[Rows | str]:
        classes = [["class", "true share", "precision", "recall"]]
        for name, share in self.class_shares.items():
            figures = share, self.precision[name], self.recall[name]
            classes.append([printable(name), *(str(figure or "-") for figure in figures)])
        providers = [["provider", "accuracy", "if dropped: labels changed", "points", "cost saved"]]
        for name in self.provider_accuracy or self.without:
            row = [printable(name), str(self.provider_accuracy.get(name) or ""), "", "", ""]
            if drop := self.without.get(name):
                points = _points(drop.accuracy_change) if drop.accuracy_change else ""
                row[2:] = f"{drop.labels_changed:.1%}", points, f"{drop.cost_saved:.0%}"
            providers.append(row)
        tables = [rows for rows in (classes, _by_question(self), providers) if rows[1:]]
        notes = [f"Audit: {note}." for note in (self.cannot_tell, self.cannot_accept) if note]
        if self.accepted is not None:
            bound = "At least " if self.questions else ""
            notes.insert(0, f"{bound}{percent(self.accepted)} of the items need no review.")
        return [*findings(self), *notes, *tables]


def findings(audit: Audit) -> list[str]:
    """Return the audit's conclusions, as sentences."""
    if audit.accuracy is None:
        return []
    when = "of the time, on average over the questions" if audit.questions else "of the time"
    lines = [f"The labels are right {audit.accuracy} {when}, by {audit.labels:,} random labels."]
    if error := audit.mean_absolute_error:
        lines.append(f"Their mean absolute error is {_number(error)} grades.")
    if correlation := audit.rank_correlation:
        lines.append(f"The score's rank correlation with the truth is {_number(correlation)}.")
    if audit.skipped:
        lines.append(
            f"The reviewer skipped {audit.skipped:,} of the random rows, so those don't count."
        )
    if audit.lead is not None:
        best, lead = repr(audit.best_provider), _points(audit.lead)
        lines.append(f"The lead over the best provider, {best}, is {lead} points.")
    if audit.cheapest and audit.cheapest.cost_saved > 0:
        names = ", ".join(map(repr, audit.cheapest.providers))
        lines.append(f"Asking only {names} is as good, and saves {audit.cheapest.cost_saved:.0%}.")
    more = f"About {audit.labels_to_halve:,} more random labels"
    return [*lines, f"{more} would halve these {audit.level:.0%} intervals."]


def _by_question(audit: Audit) -> Rows:
    rows = [["question", "accuracy", "mean absolute error", "best provider", "lead over it"]]
    for name, own in audit.questions.items():
        error = _number(own.mean_absolute_error) if own.mean_absolute_error else ""
        best = [printable(own.best_provider or ""), _points(own.lead) if own.lead else ""]
        rows.append([printable(name), str(own.accuracy or "unchecked"), error, *best])
    return rows


def _number(figure: Estimate) -> str:
    return f"{figure.value:.2f} ({figure.low:.2f} to {figure.high:.2f})"


def _points(change: Estimate) -> str:
    return f"{100 * change.value:+.1f} ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
