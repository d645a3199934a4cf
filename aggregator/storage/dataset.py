"""A recording in memory as a `Dataset`."""

import numpy as np

from aggregator.ensemble.answers import GAP, Floats
from aggregator.ensemble.table import AnswerTable
from aggregator.fit.dataset import Dataset, Labels, LocalAnswers, Panel
from aggregator.storage.recording import ABSURD, Recording


def dataset_of(recording: Recording) -> Dataset:
    n_items, n_classes = len(recording.votes), len(recording.classes)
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
        labels=_labels(recording),
        is_whole=recording.served is None,
        is_selective=recording.selective,
        is_repeat=recording.repeated,
        local=local,
        stated_votes=recording.votes,
    )


def _labels(recording: Recording) -> Labels:
    """A recording that says what was served is a stream's."""
    nothing = np.zeros(len(recording.votes), bool)
    truth = np.full(len(nothing), GAP) if recording.truth is None else recording.truth
    teaches = ~nothing if recording.teaches is None else recording.teaches
    is_skipped = nothing if recording.skipped is None else recording.skipped & (truth == GAP)
    is_random = truth != GAP
    if recording.chosen_at_random is not None:
        is_random &= recording.chosen_at_random
    is_random |= is_skipped
    weights, is_covered = is_random / (is_random.mean() if is_random.any() else 1), None
    if (drawn := recording.draw_weights) is not None:
        weights, is_covered = np.nan_to_num(drawn.astype(np.float64)), ~np.isnan(drawn)
    is_stream = recording.served is not None
    return Labels.of(
        truth,
        weights=np.where(is_skipped & is_stream, 0, weights),
        is_covered=is_covered,
        n_offered=0 if drawn is None else int(np.sum((weights > 0) & (truth != GAP))),
        teaches=teaches,
        kept=np.where(teaches, truth, GAP),
        served=recording.served,
        n_skipped=int(is_skipped.sum()) if is_stream else 0,
    )


def _prices(recording: Recording) -> Floats:
    """Where no price is stated, an answer costs what it did on average, with any failed calls.

    An answer that cost nothing may have come from a cache, and so says nothing of the price.
    """
    prices = np.full(len(recording.providers), np.nan)
    if recording.cost is not None:
        is_known = (recording.cost >= 0) & (recording.cost < np.float64(ABSURD))
        paid = np.where(is_known, recording.cost, 0)
        n_answers = ((recording.votes != GAP) & (paid > 0)).sum(axis=0)
        prices = np.where(n_answers, paid.sum(axis=0) / np.maximum(n_answers, 1), np.nan)
    if recording.prices is not None:
        stated = recording.prices.astype(np.float64)
        prices = np.where((stated >= 0) & (stated < ABSURD), stated, prices)
    return prices
