"""Give the test of `max_error` the labels that a fit is checked on."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator.ensemble.acceptance import Acceptance, ReviewCounts, find_acceptance
from aggregator.ensemble.answers import GAP, Bools
from aggregator.fit.checks import Checks, checks_of_table

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit

_NEARLY_ALL = 0.8


def accept_providers_labels(fit: "Fit") -> Acceptance | None:
    if (limit := fit.settings.max_error) is None:
        return None
    found = _accept(fit, ~fit.data.is_local, limit)
    if found.problem and fit.roles.has_drifted:
        return found.after_drift()
    rows, answers = fit.roles.random[~fit.data.is_local[fit.roles.random]], fit.evidence.answers
    n_answers = sum(answers.rows(part).answered.sum(axis=0) for part in answers.split(rows))
    usual = np.flatnonzero(n_answers > _NEARLY_ALL * len(rows))
    return replace(found, usual_providers=tuple(usual.tolist()))


def accept_local_labels(fit: "Fit") -> Acceptance | None:
    """The local model has a threshold of its own, since its confidence is of another kind."""
    if (limit := fit.settings.max_error) is None or fit.data.local is None:
        return None
    found = _accept(fit, fit.data.is_local, limit)
    problem = found.problem and f"among the local model's answers, {found.problem}"
    return replace(found, problem=problem)


def _accept(fit: "Fit", is_wanted: Bools, max_error: float) -> Acceptance:
    data, roles = fit.data, fit.roles
    is_open = data.is_own & roles.has_label & (data.labels.holders == GAP)
    n_left = float(is_open.sum()) if data.is_whole else np.inf
    return find_acceptance(
        fit.checks.among(is_wanted).decisions,
        _checks_without_picks(fit).among(is_wanted).decisions,
        max_error,
        ReviewCounts(len(roles.random), roles.n_skipped, n_left),
    )


def _checks_without_picks(fit: "Fit") -> Checks:
    """Return the checks as they would be if the reviewer had picked no rows."""
    data, roles = fit.data, fit.roles
    # With features, a journal keeps only this fit's predictions, and must reach the same verdict.
    plain = fit if data.uses_items else fit.untaught_by_picks or fit
    is_checked = data.labels.holders != GAP
    is_picked = is_checked & data.labels.is_covered & (roles.weights == 0)
    if data.is_whole and len(roles.random) and is_picked.any():
        return checks_of_table(plain, is_checked & ~is_picked)
    return plain.checks
