"""Measure a fit's decisions against the random true labels. No decision has seen its own label."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator._audit import Audit, Estimate
from aggregator._errors import ConfigError
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.accuracy import quantile_for, share_of, with_accuracy
from aggregator.fit.alternatives import search_among, with_alternatives
from aggregator.fit.checks import Checks
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.intervals import quantile
from aggregator.fit.measurement import CheckedItems, Measurement
from aggregator.fit.measures import ProviderTally
from aggregator.fit.missed import with_missed
from aggregator.fit.reviewers import ReviewedItems, alpha_of, reviewers_of
from aggregator.fit.scorecard import lead_over_best
from aggregator.fit.shares import ShareEstimator

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

FEWEST_OF_A_GROUP = 10
_MUCH_WORSE = 2
_UNCHECKED = "the accuracy is unchecked, since"
_DRAW = "label about 100 rows that are picked at random by `aggregator review` or `draw`"


def check_level(level: float) -> float:
    if not (isinstance(level, float) and 0.5 <= level < 1):
        raise ConfigError(f"level must be a share from 0.5 to below 1, such as 0.95, not {level!r}")
    return level


def measure(fit: "Fit", *, as_served: bool = True, tries_fewer: bool = True) -> Measurement:
    """With `as_served`, score the labels that a stream gave at the time, where those are known.

    With `tries_fewer`, also try smaller sets of providers, which takes a fit for each set.
    """
    found = with_reviewers(_of_decisions(fit, as_served=as_served), fit)
    if not tries_fewer or fit.evidence.panel.names == (POOLED,):
        return found
    search = search_among(fit)
    return replace(found, audit=with_alternatives(found.audit, fit, search), search=search)


def with_reviewers(found: Measurement, fit: "Fit") -> Measurement:
    if (reviewed := ReviewedItems.of(fit.data)) is None:
        return found
    reviewers = reviewers_of([reviewed], alpha_of(fit.data, ordinal=fit.method.ordinal))
    return replace(found, audit=replace(found.audit, reviewers=reviewers), reviewed=reviewed)


def _of_decisions(fit: "Fit", *, as_served: bool) -> Measurement:
    data, roles = fit.data, fit.roles
    rows = roles.random_or_past if as_served else roles.random
    is_own = data.is_own & roles.has_label
    audit = Audit(
        level=check_level(data.level),
        labels=len(rows),
        skipped=roles.n_skipped,
        unmeasured=int(roles.is_unmeasured.sum()),
        cannot_tell=_why_unchecked(fit, len(rows)),
    )
    if not data.panel.names:
        return Measurement(audit)
    if fit.settings.max_error is not None:
        audit = replace(audit, accepted=_accepted(fit, is_own), cannot_accept=fit.cannot_accept)
    if audit.cannot_tell:
        return _with_groups(Measurement(audit), fit, None, is_served=False)

    checks = fit.checks if len(rows) == len(roles.random) else fit.checks_with_past
    served = np.where(checks.rows == GAP, GAP, data.labels.served[checks.rows])
    is_served = (served != GAP) & as_served
    checks = replace(checks, labels=np.where(is_served, served, checks.labels))
    estimator = ShareEstimator.of(fit, checks)
    audit = replace(audit, over_limit=_over_limit(fit))
    whole = _with_figures(audit, estimator, roles.is_measured, checks, is_served=is_served.any())
    return _with_groups(whole, fit, estimator, is_served=is_served.any())


def _with_figures(
    audit: Audit, estimator: ShareEstimator, is_wanted: Bools, checks: Checks, *, is_served: bool
) -> Measurement:
    """Describe the wanted rows, of which `checks` has the items."""
    fit, z = estimator.fit, quantile(audit.level)
    rows = np.flatnonzero(is_wanted)
    n_left = int(np.sum(fit.data.labels.holders[rows] == GAP))
    if fit.data.is_pilot:  # Further copies of its items would count the common ones twice over.
        rows = fit.roles.piloted(rows)
    elif not fit.data.is_whole and n_left:  # A stream's labelled items are no part of its sample.
        rows = rows[fit.data.labels.holders[rows] == GAP]
    can_halve = 3 * audit.labels <= n_left or not fit.data.is_whole
    audit = replace(
        with_accuracy(audit, checks, fit, is_served=is_served),
        class_shares=estimator.shares(rows, checks, z),
        labels_to_halve=3 * audit.labels if can_halve else None,
    )
    audit = with_missed(audit, checks, fit, rows, is_served=is_served)
    audit = _with_providers(audit, ProviderTally.of(fit.data, checks), fit, z)
    items = CheckedItems.of(fit, checks, quantile_for(audit, checks, fit, is_served=is_served))
    return Measurement(audit, items)


def _with_groups(
    whole: Measurement, fit: "Fit", estimator: ShareEstimator | None, *, is_served: bool
) -> Measurement:
    if (groups := fit.data.groups) is None:
        return whole
    audit, roles, parts = whole.audit, fit.roles, {}
    of_rows = np.full(len(roles.has_label), GAP)
    of_rows[: len(groups.of_rows)] = groups.of_rows
    for place, name in enumerate(groups.names):
        is_member = (of_rows == place) & roles.has_label
        rows = np.flatnonzero(is_member & roles.is_measured)
        holders = np.unique(fit.data.labels.holders[rows[roles.weights[rows] > 0]])
        n_labels = int(np.isin(holders, roles.random_or_past).sum())
        n_unmeasured = int(np.sum(is_member & roles.is_unmeasured))
        own = Audit(level=audit.level, labels=n_labels, unmeasured=n_unmeasured)
        if fit.settings.max_error is not None:
            own = replace(own, accepted=_accepted(fit, is_member))
        checks = estimator.checks.within(fit, rows) if estimator else None
        is_complete = (
            fit.data.is_whole and len(rows) > 0 and (fit.data.labels.holders[rows] != GAP).all()
        )
        if estimator and checks is not None and (n_labels >= FEWEST_OF_A_GROUP or is_complete):
            is_skipped = (
                ~checks.is_labelled & (roles.weights[checks.rows] > 0) & (checks.rows != GAP)
            )
            own = replace(own, skipped=int(is_skipped.sum()))
            if is_complete:  # Its rows can be counted, so they stand for no others.
                checks = checks.of(checks.rows != GAP)
                checks = replace(checks, weights=np.ones(len(checks.rows)))
            is_wanted = is_member & roles.is_measured
            parts[name] = _with_figures(own, estimator, is_wanted, checks, is_served=is_served)
        else:
            why = audit.cannot_tell or (
                f"this group has {n_labels} random labels, and at least {FEWEST_OF_A_GROUP} are "
                "needed; label more drawn rows"
            )
            parts[name] = Measurement(replace(own, cannot_tell=why))
    audits = {name: part.audit for name, part in parts.items()}
    return Measurement(replace(audit, groups=audits), whole.items, parts)


def _accepted(fit: "Fit", is_wanted: Bools) -> float | None:
    rows: Ints = np.flatnonzero(is_wanted & (fit.data.labels.kept == GAP))
    if not len(rows):
        return None
    decisions = fit.decide(fit.evidence.answers.some_of(rows, MOST_SAMPLED_ITEMS))
    return float(np.mean(~decisions.needs_review))


def _over_limit(fit: "Fit") -> dict[str, Estimate]:
    """Find the labels that `max_error` accepts although they are wrong far more often."""
    if (limit := fit.settings.max_error) is None or fit.cannot_accept:
        return {}
    checks, z, found = fit.checks.of(fit.checks.is_labelled), quantile(fit.data.level), {}
    is_accepted = checks.confidence >= fit.thresholds(checks.rows)
    for k in np.unique(checks.labels[is_accepted]).tolist():
        own = checks.of(is_accepted & (checks.labels == k))
        error = share_of(own, own.truth != k, z)
        if error and error.value >= _MUCH_WORSE * limit and error.low > limit:
            found[fit.data.classes[k]] = error
    return found


def why_labels_cannot_measure(fit: "Fit") -> str | None:
    """Explain it if there would be enough labels, were they known to be random."""
    labels = fit.data.labels
    n_given = np.sum((labels.classes != GAP) & fit.data.is_own)
    if fit.roles.look_like_corrections:
        return f"{_UNCHECKED} the labels look like corrections; {_DRAW}"
    if n_given < FEWEST_LABELS or len(fit.roles.random) >= FEWEST_LABELS:
        return None
    is_unanswered = ~fit.roles.has_label & fit.data.is_pilot
    if n_unanswered := int(np.sum((labels.classes != GAP) & labels.is_random & is_unanswered)):
        return f"{_UNCHECKED} {n_unanswered:,} drawn rows have too few answers; run the job again"
    if fit.data.is_table and labels.n_offered >= FEWEST_LABELS:
        return (
            f"{_UNCHECKED} only {len(fit.roles.random)} of the {n_given:,} true labels are at the "
            "start of their draw; import any sheet that is still out, keep any --learn-from that "
            "the review had, label the drawn rows from the first on and skip few, and in Python "
            "keep the table's order or its index"
        )
    if n_others := int(np.sum((labels.classes != GAP) & fit.data.is_own & ~labels.is_random)):
        return (
            f"{_UNCHECKED} {n_others:,} true labels are not known to be a random sample; if their "
            "rows were picked at random, and not by a search or for their doubt, say so with "
            "--chosen-at-random or chosen_at_random=True, or give the Draw that they came from, "
            "and otherwise label some drawn rows"
        )
    return None


def _why_unchecked(fit: "Fit", n_labels: int) -> str | None:
    if n_labels >= FEWEST_LABELS:
        return None
    since = " for items answered since a provider drifted" if fit.roles.has_drifted else ""
    are, s = ("is", "") if n_labels == 1 else ("are", "s")
    return (None if since else why_labels_cannot_measure(fit)) or (
        f"{_UNCHECKED} there {are} {n_labels} random label{s}{since} and at least {FEWEST_LABELS} "
        f"are needed; {_DRAW}"
    )


def _with_providers(audit: Audit, tally: ProviderTally, fit: "Fit", z: float) -> Audit:
    names = fit.data.panel.names
    audit = replace(audit, provider_accuracy=dict(zip(names, tally.accuracies(z), strict=True)))
    if (found := lead_over_best(fit, tally)) is None:
        return audit
    best, lead = found
    verdict = None if lead.low <= 0 <= lead.high else lead.low > 0
    return replace(audit, best_provider=best, lead=lead, beats_best_provider=verdict)
