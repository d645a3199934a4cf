"""The items that a fit is checked on, with how many rows each of them stands for."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.acceptance import CheckedDecisions
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import find_among
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.intervals import Weighting

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_ENDLESS = 1e9
_MOST_CELLS, _ALWAYS_ROOM_FOR = 1 << 23, 1000
_MOST_TILT = 2.5


@dataclass(frozen=True, kw_only=True)
class Checks:
    """Each array has an entry for each item that has a true label, or was drawn for one."""

    rows: Ints
    """The row that holds its label. It is `GAP` for an item that was only counted."""
    truth: Ints
    """It is `GAP` if the item has no label, so that it may be of any class."""
    probabilities: Floats
    """These have not seen the item's own label."""
    labels: Ints
    confidence: Floats
    copies: Floats
    """How many rows hold the item."""
    weights: Floats
    """How many rows each of those stands for, itself among them. It is 0 if it was not drawn."""
    is_kept: Bools
    fractions: Floats
    """Where there were too many such items to hold, the fraction that is here."""
    is_balanced: bool = False
    """The weights have been made to match the confidence of all the rows."""

    def of(self, items: Bools | Ints) -> "Checks":
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{n: x[items] for n, x in arrays.items() if n != "is_balanced"})

    @property
    def is_labelled(self) -> Bools:
        is_labelled: Bools = self.truth != GAP
        return is_labelled

    @property
    def for_all_rows(self) -> Weighting:
        variances = self.copies**2 * self.weights * (self.weights - self.fractions)
        return Weighting(self.copies * self.weights, variances)

    @property
    def item_weights(self) -> Floats:
        """How many distinct items each one stands for, however many rows hold those."""
        return self.weights / self.fractions

    @property
    def for_decided_rows(self) -> Weighting:
        """For the rows that keep no true label: all the rows, less those that were reviewed."""
        counts = self.copies * (self.weights - self.is_kept)
        return replace(self.for_all_rows, counts=counts)

    @property
    def decisions(self) -> CheckedDecisions:
        is_wrong = (self.labels != self.truth) | ~self.is_labelled
        return CheckedDecisions(self.confidence, is_wrong, self.copies, self.weights, self.is_kept)

    def among(self, is_wanted: Bools) -> "Checks":
        """Keep the items of the wanted rows, and those that have no row."""
        return self.of(is_wanted[self.rows] | (self.rows == GAP))

    def places_of(self, fit: "Fit", rows: Ints) -> Ints:
        """Return the entry of each of these rows' items, or `GAP`."""
        holders = fit.data.labels.holders[rows]
        return find_among(np.where(holders == GAP, rows, holders), self.rows)

    def within(self, fit: "Fit", rows: Ints) -> "Checks":
        """Keep the items that these rows hold."""
        places = self.places_of(fit, rows)
        copies = np.bincount(places[places != GAP], minlength=len(self.rows)) / self.fractions
        # An item that has no row may have been of any group.
        copies[self.rows == GAP] = len(rows) / fit.roles.is_measured.sum()
        return replace(self, copies=copies, is_balanced=False).of(copies > 0)


def checks_of_stream(fit: "Fit", rows: Ints) -> Checks:
    """The labels of these rows are a sample of more items than will ever be labelled."""
    labels = fit.data.labels
    weights = labels.weights[rows]
    checks = _of_rows(fit, rows, weights=weights / (weights.mean() if len(rows) else 1) * _ENDLESS)
    return _with_skips(checks, labels.n_skipped)


def _with_skips(checks: Checks, n_skipped: int) -> Checks:
    """Add items of which nothing is known but that they were drawn."""
    if not n_skipped or not checks.weights.any():
        return checks
    ones = np.ones(n_skipped)
    skipped = Checks(
        rows=np.full(n_skipped, GAP),
        truth=np.full(n_skipped, GAP),
        probabilities=np.tile(checks.probabilities.mean(axis=0), (n_skipped, 1)),
        labels=np.full(n_skipped, GAP),
        confidence=np.full(n_skipped, checks.confidence.max()),
        copies=ones,
        weights=ones * checks.weights[checks.weights > 0].mean(),
        is_kept=ones == 0,
        fractions=ones,
    )
    return _joined(checks, skipped)


def checks_of_table(fit: "Fit", is_checked: Bools) -> Checks:
    """`is_checked` marks the rows whose labels or skips are to be used."""
    labels, rows = fit.data.labels, np.flatnonzero(fit.roles.is_measured & is_checked)
    holders, firsts, copies = np.unique(labels.holders[rows], return_index=True, return_counts=True)
    rows = rows[firsts]
    # A labelled row that no draw covers speaks only for itself.
    weights = np.where(labels.is_covered[rows], fit.roles.weights[rows], 1)
    checks = []
    for is_kind in (weights > 1, weights <= 1):
        most = max(_MOST_CELLS // sum(fit.evidence.panel.covers.shape), _ALWAYS_ROOM_FOR)
        some = fit.evidence.answers.some_of(np.flatnonzero(is_kind), most, fewest=most)
        fraction = np.full(len(some), len(some) / max(is_kind.sum(), 1))
        own = _of_rows(
            fit,
            holders[some],
            weights=weights[some],
            copies=copies[some] / fraction,
            is_kept=labels.kept[rows[some]] != GAP,
            fractions=fraction,
        )
        checks.append(own)
    joined = _joined(*checks)
    fitted = _fitted_to_rows(joined.of(np.argsort(joined.rows)), fit, is_checked)
    if not labels.n_skipped:
        return fitted
    return _scaled(_with_skips(fitted, labels.n_skipped), fit.roles.n_described)


def _of_rows(fit: "Fit", rows: Ints, **known: Any) -> Checks:
    given, prediction = fit.data.labels, fit.without_truth(rows)
    ones = np.ones(len(rows))
    defaults: dict[str, Any] = {"copies": ones, "is_kept": ones == 0, "fractions": ones}
    return Checks(
        rows=rows,
        truth=np.where(given.classes[rows] == GAP, given.kept[rows], given.classes[rows]),
        probabilities=prediction.probabilities,
        labels=prediction.labels,
        confidence=prediction.confidence,
        **defaults | known,
    )


def _joined(first: Checks, second: Checks) -> Checks:
    arrays: dict[str, NDArray[Any]] = {
        name: np.concatenate([values, getattr(second, name)])
        for name, values in vars(first).items()
        if name != "is_balanced"
    }
    return replace(first, **arrays)  # type: ignore[arg-type]


def _fitted_to_rows(checks: Checks, fit: "Fit", is_checked: Bools) -> Checks:
    """Make the drawn items stand for just the rows that there are."""
    if not (checks.weights > 1).any():
        return checks
    if fit.data.is_pilot:  # The confidence of most rows is not known yet.
        return _scaled(checks, fit.roles.n_described)
    has_picks = (checks.weights == 0).any()
    # A pilot's draw is even, and needs no balancing. It then gives the figure that the pilot gave.
    drawn = checks.weights[(checks.weights > 1) & (checks.copies == 1)]
    is_uneven = fit.data.labels.are_drawn and not (len(drawn) and np.ptp(drawn) == 0)
    n_rows = float(len(measured := np.flatnonzero(fit.roles.is_measured)))
    if not (has_picks or is_uneven):
        return _scaled(checks, n_rows)
    sampled = fit.evidence.answers.some_of(measured, MOST_SAMPLED_ITEMS)
    places, fraction = checks.places_of(fit, sampled), len(sampled) / n_rows
    is_open = ~is_checked[sampled]
    others = _of_rows(fit, sampled[is_open], weights=np.ones(is_open.sum()))
    others = replace(others, copies=others.copies / fraction, fractions=others.fractions * fraction)
    cut = _reviewed_below(_scaled(checks, n_rows), others) if has_picks else 0
    is_below = others.confidence < cut
    is_picked = (places != GAP) & (checks.weights[places] == 0) & (checks.confidence[places] >= cut)
    undrawn = np.append(others.confidence[~is_below], checks.confidence[places[is_picked]])
    checks = replace(checks, weights=np.where(checks.confidence < cut, 1, checks.weights))
    checks = _joined(checks, others.of(is_below))
    if is_uneven and len(undrawn) and (checks.weights > 1).any():
        checks = _balanced(checks, undrawn.mean())
    return _scaled(checks, n_rows)


def _reviewed_below(checks: Checks, others: Checks) -> float:
    """Return the confidence below which it is better to count the labels than to sample them.

    Once a reviewer has worked through the doubtful rows, few of the `others` are left among them.
    The cut is the one that gives the narrowest interval, if those few may be right or wrong.
    """
    confidence = np.append(checks.confidence, others.confidence).round(9)
    cuts, places = np.unique(confidence, return_inverse=True)

    def at_or_above(of_checks: Floats | Bools, of_others: Floats | None = None) -> Floats:
        values = np.append(of_checks, 0 * others.copies if of_others is None else of_others)
        return np.append(np.bincount(places, values)[::-1].cumsum()[::-1], 0)

    doubt = checks.confidence * (1 - checks.confidence) + 0.02
    n_undrawn = at_or_above(checks.copies * (checks.weights == 0), others.copies)
    one_label = n_undrawn / (at_or_above(checks.weights > 1) + 1)
    variances = at_or_above(checks.for_all_rows.variances * doubt) + one_label**2
    n_left = others.copies.sum() - at_or_above(0 * checks.copies, others.copies)
    best = int(np.argmin(3.3 * np.sqrt(variances) + n_left))
    return float(np.append(cuts, np.inf)[best]) - 1e-9


def _balanced(checks: Checks, wanted: float) -> Checks:
    """Tilt the weights, so that the rows that they stand for have the `wanted` mean confidence."""
    extra = np.maximum(checks.weights - 1, 0)
    shares = checks.copies * extra / (checks.copies @ extra)
    mean = shares @ checks.confidence
    centred = checks.confidence - mean
    tilts = 1 + centred * (wanted - mean) / (shares @ centred**2 + 1e-4)
    weights = np.minimum(checks.weights, 1) + extra * tilts.clip(1 / _MOST_TILT, _MOST_TILT)
    return replace(checks, weights=weights, is_balanced=True)


def _scaled(checks: Checks, n_rows: float) -> Checks:
    certain, extra = np.minimum(checks.weights, 1), np.maximum(checks.weights - 1, 0)
    if not extra.any():
        return checks
    factor = max(n_rows - float(checks.copies @ certain), 0) / (checks.copies @ extra)
    return replace(checks, weights=certain + extra * factor)
