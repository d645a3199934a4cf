"""A recording in memory as a `Dataset`."""

import numpy as np

from aggregator.ensemble.answers import GAP, Floats
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Dataset, Labels, LocalAnswers, Panel
from aggregator.storage.recording import ABSURD, Recording


def dataset_of(recording: Recording) -> Dataset:
    n_items, n_classes = len(recording.votes), len(recording.classes)
    truth = np.full(n_items, GAP) if recording.truth is None else recording.truth
    teaches = np.ones(n_items, bool) if recording.teaches is None else recording.teaches
    local = None
    if recording.local is not None and recording.is_local.any():
        local = LocalAnswers(
            recording.is_local, np.zeros(n_items, bool), recording.local.__getitem__
        )
    return Dataset.of(
        AnswerTable(recording.answers, n_classes, recording.covers),
        recording.classes,
        Panel.of(
            recording.providers,
            n_classes,
            covers=recording.covers,
            families=recording.families,
            prices=_prices(recording),
        ),
        labels=Labels.of(
            truth,
            is_random=recording.chosen_at_random,
            teaches=teaches,
            kept=np.where(teaches, truth, GAP),
            served=recording.served,
            n_skipped=0 if recording.skipped is None else int(recording.skipped.sum()),
        ),
        is_selective=recording.selective,
        is_repeat=recording.repeated,
        local=local,
        stated_votes=recording.votes,
    )


def _prices(recording: Recording) -> Floats:
    """Where no price is stated, an answer costs what it did on average, with any failed calls."""
    prices = np.full(len(recording.providers), np.nan)
    if recording.cost is not None:
        is_known = (recording.cost >= 0) & (recording.cost < np.float64(ABSURD))
        totals = np.where(is_known, recording.cost, 0).sum(axis=0)
        n_answers = np.maximum((recording.votes != GAP).sum(axis=0), 1)
        prices = np.where(is_known.any(axis=0), totals / n_answers, np.nan)
    if recording.prices is not None:
        stated = recording.prices.astype(np.float64)
        prices = np.where((stated >= 0) & (stated < ABSURD), stated, prices)
    return prices
