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
        ends = "" if self.is_exact else f" ({percent(self.low, 1)} to {percent(self.high, 1)})"
        return percent(self.value, 1) + ends

    @property
    def is_exact(self) -> bool:
        """Every row was checked, so there is no interval."""
        return self.high - self.low < 1e-9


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
    """How many drawn items have no label. The intervals allow for any label that they may have."""
    unmeasured: int = 0
    """How many rows no draw has covered, such as those added since. The figures leave them out."""
    is_all_reviewed: bool = False
    """Every row keeps a true label. The accuracy then says how right they would be without those.
    """
    cannot_tell: str | None = None
    """With under 20 random labels, why the figures are missing and how to get them."""
    accuracy: Estimate | None = None
    """How often the labels are right, on the items that don't keep a true label."""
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
    """About how many more random labels would halve the intervals, if so many rows are left."""
    accepted: float | None = None
    """With `max_error`, the share of items that need no review."""
    cannot_accept: str | None = None
    """With `max_error`, why every item needs review, if it does."""
    over_limit: dict[str, Estimate] = field(default_factory=dict, metadata=OPTIONAL)
    """With `max_error`, the error of each label that is accepted at twice the limit or worse."""
    groups: dict[str, "Audit"] = field(default_factory=dict, metadata=OPTIONAL)
    """With `by`, each group's own audit."""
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
        tables = [
            rows for rows in (classes, _by_group(self), _by_question(self), providers) if rows[1:]
        ]
        notes = [f"Audit: {note}." for note in (self.cannot_tell, self.cannot_accept) if note]
        if self.accepted is not None:
            bound = "At least " if self.questions else ""
            notes.insert(0, f"{bound}{percent(self.accepted)} of the items need no review.")
        return [*findings(self), *notes, *tables]


def findings(audit: Audit, *, only_figures: bool = False) -> list[str]:
    """Return the audit's conclusions, as sentences."""
    if audit.accuracy is None:
        return []
    when = "of the time, on average over the questions" if audit.questions else "of the time"
    lines = [f"The labels are right {audit.accuracy} {when}, by {audit.labels:,} random labels."]
    if audit.is_all_reviewed:
        lines = [
            "Every row has its true label. Without those, the labels would be right "
            f"{audit.accuracy} {when}."
        ]
    if error := audit.mean_absolute_error:
        lines.append(f"Their mean absolute error is {_number(error)} grades.")
    if correlation := audit.rank_correlation:
        lines.append(f"The score's rank correlation with the truth is {_number(correlation)}.")
    if not only_figures:
        lines += cautions(audit)
    if audit.lead is not None:
        best, lead = repr(audit.best_provider), _points(audit.lead)
        lines.append(f"The lead over the best provider, {best}, is {lead} points.")
    if audit.cheapest and audit.cheapest.cost_saved > 0:
        names = ", ".join(map(repr, audit.cheapest.providers))
        lines.append(f"Asking only {names} is as good, and saves {audit.cheapest.cost_saved:.0%}.")
    return lines if only_figures else [*lines, *_about_intervals(audit)]


def _about_intervals(audit: Audit) -> list[str]:
    level = f"{100 * audit.level:g}%"
    if more := audit.labels_to_halve:
        return [f"About {more:,} more random labels would halve these {level} intervals."]
    return [] if audit.accuracy and audit.accuracy.is_exact else [f"These are {level} intervals."]


def cautions(audit: Audit) -> list[str]:
    """Return what a reader must know before relying on the figures, as sentences."""
    lines = []
    if audit.unmeasured:
        lines.append(
            f"These figures leave out {audit.unmeasured:,} rows that the labels were not drawn "
            "from, such as rows that were added since. Label more drawn rows to cover them."
        )
    if audit.skipped:
        lines.append(
            f"Drawn rows that were skipped, or removed after their review: {audit.skipped:,}. Each "
            "may hide a mistake, so it widens the intervals and counts against any `max_error`, "
            "until it is labelled or put back."
        )
    for name, error in audit.over_limit.items():
        lines.append(
            f"The rows that are accepted as {name!r} are wrong {error} of the time, which is far "
            "above `max_error`. The limit holds only for all the accepted rows together."
        )
    return lines


def _by_group(audit: Audit) -> Rows:
    rows = [["group", "random labels", "accuracy", *map(printable, audit.class_shares)]]
    for name, own in audit.groups.items():
        shares = (str(own.class_shares.get(each, "")) for each in audit.class_shares)
        rows.append(
            [printable(name), f"{own.labels:,}", str(own.accuracy or "too few labels"), *shares]
        )
    return rows


def _by_question(audit: Audit) -> Rows:
    rows = [["question", "accuracy", "mean absolute error", "best provider", "lead over it"]]
    for name, own in audit.questions.items():
        error = _number(own.mean_absolute_error) if own.mean_absolute_error else ""
        best = [printable(own.best_provider or ""), _points(own.lead) if own.lead else ""]
        rows.append([printable(name), str(own.accuracy or "unchecked"), error, *best])
    return rows


def _number(figure: Estimate) -> str:
    if figure.is_exact:
        return f"{figure.value:.2f}"
    return f"{figure.value:.2f} ({figure.low:.2f} to {figure.high:.2f})"


def _points(change: Estimate) -> str:
    return f"{100 * change.value:+.1f} ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
