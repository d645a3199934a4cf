"""How right the labels are, and what could be done about it."""

from dataclasses import dataclass, field
from math import sqrt
from typing import Literal

from aggregator._display import OPTIONAL, Rows, as_html, as_text, percent, printable

FEWEST_COMPARED = 10
_MOST_NAMED, _MOST_ALPHAS = 3, 8
_LEAST_OVERLAP = 0.75
CostBasis = Literal["cost", "known cost", "calls"]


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


class Coefficient(Estimate):
    """An estimate that prints as a plain number."""

    def __str__(self) -> str:
        return _number(self)


@dataclass(frozen=True, kw_only=True)
class Reviewers:
    """How well the reviewers agree, on the items that they were shown."""

    labels: dict[str, int]
    """How many items each named reviewer labelled."""
    compared: int
    """How many items were labelled by two or more of them."""
    agreed: int
    """On how many of those they all agreed, before any disagreement was settled."""
    alpha: Estimate | None
    """Krippendorff's alpha. It needs 10 compared items, and two classes among their labels. With
    several questions or `multi_label`, only the entries of `questions` have it.
    """
    disputed: int
    """How many items have a disagreement that is not yet settled."""


@dataclass(frozen=True, kw_only=True)
class Alternative:
    """What asking only some of the providers would change."""

    providers: list[str]
    """The providers that would still be asked."""
    labels_changed: float
    """The share of labels that would change."""
    cost_saved: float | None = None
    """The share that would be saved. It is None if a dropped provider's price is unknown."""
    cost_basis: CostBasis = "cost"
    """What that is a share of: the `"cost"`, the `"known cost"` if some prices are unknown, or the
    `"calls"` if no provider has a price above 0.
    """
    accuracy_change: Estimate | None
    """How the accuracy would change. This needs random labels."""
    error_change: Estimate | None = field(default=None, metadata=OPTIONAL)
    """With `ordinal`, the rise in the mean absolute error."""
    recall_at_risk: list[str] = field(default_factory=list)
    """The classes that are not shown to keep their recall."""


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
    missed: dict[str, Estimate | None] = field(default_factory=dict, metadata=OPTIONAL)
    """The recall of each class that is mostly missed, worst first. A rare class whose recall is
    unchecked has None.
    """
    accuracy: Estimate | None = None
    """How often the labels are right, on the items that don't keep a true label. With
    `multi_label`, an item is right only if all its classes are.
    """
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
    """The cheapest set of providers that was found to be as good as all of them, in accuracy and
    in every class's recall. It keeps a provider that measurably beats the combination.
    """
    labels_to_halve: int | None = None
    """About how many more random labels would halve the intervals, if so many rows are left."""
    accepted: float | None = None
    """With `max_error`, the share of items that need no review."""
    cannot_accept: str | None = None
    """With `max_error`, why every item needs review, if it does."""
    over_limit: dict[str, Estimate] = field(default_factory=dict, metadata=OPTIONAL)
    """With `max_error`, the error of each label that is accepted at twice the limit or worse."""
    reviewers: Reviewers | None = field(default=None, metadata=OPTIONAL)
    """With named reviewers, how well they agree. This needs no random labels."""
    groups: dict[str, "Audit"] = field(default_factory=dict, metadata=OPTIONAL)
    """With `by`, each group's own audit."""
    questions: dict[str, "Audit"] = field(default_factory=dict, metadata=OPTIONAL)
    """With several questions, each one's own audit. `accuracy` is then the mean of theirs. With
    `multi_label`, each class's own audit.
    """

    def __str__(self) -> str:
        return as_text(*self._parts())

    def _repr_html_(self) -> str:
        return as_html(*self._parts())

    def _parts(self) -> list[Rows | str]:
        classes = [["class", "true share", "precision", "recall"]]
        for name, share in self.class_shares.items():
            recall = self.missed.get(name, telling(self.recall[name]))
            figures = share, telling(self.precision[name]), recall
            classes.append([printable(name), *(str(figure or "-") for figure in figures)])
        tables = [classes, _by_group(self), _within_groups(self), _by_question(self)]
        tables = [
            rows for rows in (*tables, _agreement_table(self), _by_provider(self)) if rows[1:]
        ]
        notes = [f"Audit: {note}." for note in (self.cannot_tell, self.cannot_accept) if note]
        if self.accepted is not None:
            bound = "At least " if self.questions else ""
            notes.insert(0, f"{bound}{percent(self.accepted)} of the items need no review.")
        return [*findings(self), *notes, *reviewer_agreement(self), *tables]


def telling(figure: Estimate | None) -> Estimate | None:
    """Return None for a share that rests on fewer than about five labels.

    The overlap of an interval's ends depends only on their number. Its width would favour 100%.
    """
    if figure is None:
        return None
    overlap = sqrt(figure.low * figure.high) + sqrt((1 - figure.low) * (1 - figure.high))
    return figure if overlap >= _LEAST_OVERLAP else None


def worst_first(missed: dict[str, Estimate | None]) -> dict[str, Estimate | None]:
    return dict(sorted(missed.items(), key=lambda pair: pair[1].high if pair[1] else 2))


def findings(audit: Audit) -> list[str]:
    """Return the audit's conclusions, as sentences, with those that matter most first."""
    if not is_measured(audit):
        return []
    return [*missed_classes(audit), *headline(audit), *details(audit)]


def is_measured(audit: Audit) -> bool:
    """Say whether the audit has figures, if only for some of its questions."""
    return any(each.accuracy for each in (audit, *audit.questions.values()))


def is_multi_label(audit: Audit) -> bool:
    """For an audit that has figures. Only with `multi_label` are its questions classes too."""
    return bool(audit.questions and audit.class_shares)


def missed_classes(audit: Audit) -> list[str]:
    """Name the classes that the accuracy hides. These sentences come before it."""
    unchecked = [name for name, recall in audit.missed.items() if recall is None]
    if not unchecked:
        return mostly_missed(audit)
    which = "the rare classes" if unchecked[1:] else "the rare class"
    return [
        *mostly_missed(audit),
        f"The recall of {which} {some_of(unchecked)} is unchecked, since the random labels have "
        f"too few rows of {'them' if unchecked[1:] else 'it'}.",
    ]


def mostly_missed(audit: Audit) -> list[str]:
    recalls = {name: recall for name, recall in audit.missed.items() if recall}
    lines = [
        f"The class {name!r} {'is' if recall.high < 0.5 else 'seems to be'} mostly missed: its "
        f"recall is {recall} in the rows that nobody reviewed."
        for name, recall in recalls.items()
    ]
    if len(others := list(recalls)[_MOST_NAMED:]) > 1:
        lines[_MOST_NAMED:] = [f"The recall also seems to be under half for {some_of(others)}."]
    return lines


def some_of(names: list[str]) -> str:
    """List a few of the names, and count the rest."""
    *firsts, last = map(repr, names)
    if len(firsts) > _MOST_NAMED:
        firsts, last = firsts[:_MOST_NAMED], f"{len(names) - _MOST_NAMED:,} others"
    return f"{', '.join(firsts)} and {last}" if firsts else last


def headline(audit: Audit) -> list[str]:
    """Return the sentence that gives the accuracy, if there is one."""
    if audit.accuracy is None:
        return []
    if is_multi_label(audit):
        right = f"wholly right in {audit.accuracy} of the rows"
    else:
        right = f"right {audit.accuracy} of the time"
        right += ", on average over the questions" if audit.questions else ""
    if audit.is_all_reviewed:
        return [f"Every row has its true label. The combination's own labels would be {right}."]
    return [f"The labels are {right}, by {audit.labels:,} random labels."]


def class_figures(audit: Audit) -> dict[str, list[str]]:
    """With `multi_label`, return each class's precision and recall in words."""
    kinds = {"precision": audit.precision, "recall": audit.recall}
    return {
        name: [f"{kind} {figures.get(name) or 'unchecked'}" for kind, figures in kinds.items()]
        for name in audit.questions
        if is_multi_label(audit)
    }


def details(audit: Audit, *, only_figures: bool = False) -> list[str]:
    """Return the conclusions that follow the accuracy."""
    lines = []
    if error := audit.mean_absolute_error:
        lines.append(f"Their mean absolute error is {_number(error)} grades.")
    if correlation := audit.rank_correlation:
        lines.append(f"The score's rank correlation with the truth is {_number(correlation)}.")
    if not only_figures:
        lines += cautions(audit)
    if audit.lead is not None:
        best, lead = repr(audit.best_provider), in_points(audit.lead)
        lines.append(f"The lead over the best provider, {best}, is {lead} points.")
        if audit.beats_best_provider is False:
            lines.append(f"The answer of {best} is better than the label, wherever it gives one.")
    if (cheapest := audit.cheapest) and cheapest.cost_saved:
        names = ", ".join(map(repr, cheapest.providers))
        saving = f"{percent(cheapest.cost_saved)} of the {cheapest.cost_basis}"
        lines.append(f"Asking only {names} is as good, and saves {saving}.")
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
        which = "were skipped, or removed after their review"
        if audit.reviewers and audit.reviewers.disputed:
            which = "have no true label, counting any on which reviewers disagree"
        lines.append(
            f"Drawn rows that {which}: {audit.skipped:,}. Each may hide a mistake, so it widens "
            "the intervals and counts against any `max_error`, until it is labelled or put back."
        )
    for name, error in audit.over_limit.items():
        lines.append(
            f"The rows that are accepted as {name!r} are wrong {error} of the time, which is far "
            "above `max_error`. The limit holds only for all the accepted rows together."
        )
    return lines


def reviewer_agreement(audit: Audit) -> list[str]:
    """Return the sentences on how well the reviewers agree, and on what they have yet to settle."""
    if (team := audit.reviewers) is None:
        return []
    lines = []
    if team.compared:
        counts = f"{team.agreed:,} of the {_items(team.compared)} that two or more of them labelled"
        if audit.questions:
            lines += [f"Reviewers wholly agreed on {counts}.", *_alphas(audit)]
        else:
            lines.append(f"Reviewers agreed on {counts}. {_alpha(team, audit.level)}.")
    elif len(team.labels) > 1:
        lines.append(
            "No item has labels from two reviewers, so their agreement is unchecked. To measure "
            "it, review with `--overlap`."
        )
    if team.disputed:
        lines.append(
            f"Reviewers still disagree on {_items(team.disputed)}. Such an item neither teaches "
            "nor counts as right, until you settle it on the review page."
        )
    return lines


def _alpha(team: Reviewers, level: float) -> str:
    if team.alpha:
        return f"Krippendorff's alpha is {team.alpha}, with a {100 * level:g}% interval"
    if team.compared < FEWEST_COMPARED:
        return f"Krippendorff's alpha needs at least {FEWEST_COMPARED} such items"
    return "Krippendorff's alpha is undefined, since all those labels are the same"


def _alphas(audit: Audit) -> list[str]:
    """Give each question's own alpha, the lowest first. A mean would hide a bad one."""
    teams = {name: own.reviewers for name, own in audit.questions.items() if own.reviewers}
    if all(team.compared < FEWEST_COMPARED for team in teams.values()):
        return [f"Krippendorff's alpha needs at least {FEWEST_COMPARED} such items."]
    order = sorted(teams.items(), key=lambda pair: pair[1].alpha.value if pair[1].alpha else 2)
    lines = [
        f"For {name!r}, they agreed on {team.agreed:,} of {team.compared:,}. "
        f"{_alpha(team, audit.level)}."
        for name, team in order
    ]
    if (n_more := len(lines) - _MOST_ALPHAS) > 1:
        lines[_MOST_ALPHAS:] = [f"The report has {n_more:,} more, and none has a lower alpha."]
    return lines


def _items(count: int) -> str:
    return "1 item" if count == 1 else f"{count:,} items"


def _agreement_table(audit: Audit) -> Rows:
    """List every question, if the sentences leave some out."""
    rows = [["question", "reviewers agreed", "alpha"]]
    for name, own in audit.questions.items():
        if (team := own.reviewers) and team.compared:
            agreed = f"{team.agreed:,} of {team.compared:,}"
            rows.append([printable(name), agreed, str(team.alpha or "-")])
    return rows if len(rows[1:]) > _MOST_ALPHAS else []


def _by_group(audit: Audit) -> Rows:
    accuracy = "wholly right" if is_multi_label(audit) else "accuracy"
    rows = [["group", "random labels", accuracy, *map(printable, audit.class_shares)]]
    for name, own in audit.groups.items():
        figure = own.accuracy or ("unchecked" if is_measured(own) else "too few labels")
        shares = (str(own.class_shares.get(each, "")) for each in audit.class_shares)
        rows.append([printable(name), f"{own.labels:,}", str(figure), *shares])
    return rows


def _within_groups(audit: Audit) -> Rows:
    """Give the figures that a group's accuracy sums up, or lacks."""
    rows = [["group", "class", "question", "precision", "recall", "accuracy"]]
    for group, own in audit.groups.items():
        for name, question in own.questions.items():
            if name in own.recall:
                figures = (str(each[name] or "-") for each in (own.precision, own.recall))
                rows.append([printable(group), printable(name), "", *figures, ""])
            elif question.accuracy:
                rows.append([printable(group), "", printable(name), "", "", str(question.accuracy)])
    return rows


def _by_provider(audit: Audit) -> Rows:
    basis = next((drop.cost_basis for drop in audit.without.values()), "cost")
    dropped = ["if dropped: labels changed", "points", f"{basis} saved", "recall at risk"]
    rows = [["provider", "accuracy", *dropped]]
    for name in audit.provider_accuracy or audit.without:
        row = [printable(name), str(audit.provider_accuracy.get(name) or ""), "", "", "", ""]
        if drop := audit.without.get(name):
            points = in_points(drop.accuracy_change) if drop.accuracy_change else ""
            at_risk = some_of(drop.recall_at_risk) if drop.recall_at_risk else ""
            saved = "unknown" if drop.cost_saved is None else percent(drop.cost_saved)
            row[2:] = f"{drop.labels_changed:.1%}", points, saved, at_risk
        rows.append(row)
    return rows


def _by_question(audit: Audit) -> Rows:
    rows = [["question", "accuracy", "mean absolute error", "best provider", "lead over it"]]
    for name, own in audit.questions.items():
        error = _number(own.mean_absolute_error) if own.mean_absolute_error else ""
        best = [printable(own.best_provider or ""), in_points(own.lead) if own.lead else ""]
        rows.append([printable(name), str(own.accuracy or "unchecked"), error, *best])
    return rows


def _number(figure: Estimate) -> str:
    if figure.is_exact:
        return f"{figure.value:.2f}"
    return f"{figure.value:.2f} ({figure.low:.2f} to {figure.high:.2f})"


def in_points(change: Estimate) -> str:
    return f"{100 * change.value:+.1f} ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
