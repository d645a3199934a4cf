"""Audit a recording. Unlike the comparison of methods, this lets the true labels teach."""

from dataclasses import replace

import numpy as np

from aggregator._audit import Audit
from aggregator.ensemble.answers import GAP, Floats
from aggregator.ensemble.methods import find_method
from aggregator.fit.arrays import audit_of, combine
from aggregator.fit.local_answers import LocalAnswers
from aggregator.storage.recording import ABSURD, Recording


def audit_recording(recording: Recording, method: str, max_error: float | None = None) -> Audit:
    """If the recording knows which labels were served, those are the ones that it measures."""
    n_items, is_local, local = len(recording.votes), recording.is_local, None
    truth = np.full(n_items, GAP) if recording.truth is None else recording.truth
    is_random = recording.chosen_at_random
    is_random = np.ones(n_items, bool) if is_random is None else is_random
    if recording.local is not None and is_local.any():
        chosen = find_method(method, ordinal=recording.ordinal)
        parts = recording.local[is_local], truth[is_local], is_random[is_local]
        local = LocalAnswers.of_table(*parts, chosen, max_error)
    fit = combine(
        recording.answers,
        method,
        n_classes=len(recording.classes),
        covers=recording.covers,
        families=recording.families,
        learn_from=recording.learn_from,
        labels=np.where(is_local, GAP, truth),
        chosen_at_random=is_random,
        max_error=max_error,
        ordinal=recording.ordinal,
    )
    names = recording.providers, recording.classes
    audit = audit_of(fit, *names, prices_of(recording), 0.9, recording.served, local, ~is_local)
    return (
        audit if recording.skipped is None else replace(audit, skipped=int(recording.skipped.sum()))
    )


def prices_of(recording: Recording) -> Floats:
    """Where costs were recorded, an answer's price includes the failed calls beside it."""
    prices = np.full(len(recording.providers), np.nan)
    if recording.cost is not None:
        is_known = (recording.cost >= 0) & (recording.cost < np.float64(ABSURD))
        totals = np.where(is_known, recording.cost, 0).sum(axis=0)
        n_answers = np.maximum((recording.votes != GAP).sum(axis=0), 1)
        prices = np.where(is_known.any(axis=0), totals / n_answers, np.nan)
    elif recording.prices is not None:
        prices = recording.prices.astype(np.float64)
    return np.where((prices >= 0) & (prices < ABSURD), prices, np.nan)
