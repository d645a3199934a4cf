"""Give the test of `max_error` the labels that a fit is checked on."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from aggregator.ensemble.acceptance import Acceptance, ReviewCounts, find_acceptance
from aggregator.ensemble.answers import GAP, Bools
from aggregator.fit.checks import checks_of_table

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
    data, n_labels = fit.data, len(fit.roles.random)
    is_checked, plain = data.labels.holders != GAP, fit.untaught_by_picks or fit
    if data.uses_items:
        plain = fit  # A journal keeps only one fit's predictions, and must give the same verdict.
    n_left = np.sum(data.is_own & fit.roles.has_label & ~is_checked) if data.is_whole else np.inf
    is_picked = is_checked & data.labels.is_covered & (fit.roles.weights == 0)
    if data.is_whole and n_labels and is_picked.any():
        without_picks = checks_of_table(plain, is_checked & ~is_picked)
    else:
        without_picks = plain.checks
    return find_acceptance(
        fit.checks.among(is_wanted).decisions,
        without_picks.among(is_wanted).decisions,
        max_error,
        ReviewCounts(n_labels, fit.roles.n_skipped, float(n_left)),
    )
