import tracemalloc

import numpy as np
import pandas as pd
import pytest

from aggregator import ConfigError, combine_table
from tests.frames.making import crowd


@pytest.mark.parametrize(("n_classes", "gain"), [(4, 0.04), (300, 0.01)])
def test_pooling_beats_a_vote_and_finds_the_good_workers(n_classes, gain):
    frame, truth, accuracies = crowd(n_classes=n_classes)
    fit, vote = combine_table(frame), combine_table(frame, method="vote")
    assert "pooled by Dawid-Skene" in fit.fallback
    assert np.mean(fit.frame["label"] == truth) > np.mean(vote.frame["label"] == truth) + gain
    card = fit.scorecard()
    estimates = [card.providers[str(j)].estimated_accuracy for j in range(100)]
    assert np.abs(estimates - accuracies).mean() < 0.05
    assert np.corrcoef([fit.weights[str(j)] for j in range(100)], accuracies)[0, 1] > 0.9
    assert fit.fallback in card.warnings


@pytest.mark.parametrize("method", ["vote", "average"])
def test_a_vote_and_an_average_are_the_same_pooled_or_not(method):
    frame = crowd(n_items=200)[0]
    shares = np.random.default_rng(0).dirichlet(np.ones(3), len(frame))
    frame["label"] = list(shares)
    settings = {"method": method, "classes": list("xyz"), "families": {0: "f", 1: "f"}}
    pooled, full = (combine_table(frame, pool=pool, **settings) for pool in (True, False))
    pd.testing.assert_frame_equal(pooled.frame, full.frame)
    assert pooled.weights == pytest.approx(full.weights)


def test_true_labels_measure_a_crowd_without_leaking_into_it():
    frame, truth, _ = crowd()
    fit = combine_table(
        frame, labels=dict(enumerate(truth[:600])), max_error=0.05, chosen_at_random=True
    )
    audit, rest = fit.audit(), fit.frame[600:]
    is_right = rest["label"] == truth[600:]
    assert audit.accuracy.low < is_right.mean() < audit.accuracy.high
    assert is_right[~rest["needs_review"]].mean() > 0.93
    own = frame[(frame["worker"] == 7) & (frame["task"] < 600)]
    assert audit.provider_accuracy["7"].value == np.mean(own["label"] == truth[own["task"]])
    assert fit.weights == combine_table(frame).weights
    noise = np.random.default_rng(1).integers(4, size=600)
    assert (
        combine_table(frame, labels=dict(enumerate(noise)), chosen_at_random=True)
        .audit()
        .accuracy.value
        < 0.32
    )


@pytest.mark.slow
def test_memory_follows_the_answers_and_not_the_workers():
    frame = crowd(n_items=20_000, n_workers=2000, n_classes=10)[0]
    combine_table(frame.head(500))  # The first fit imports scipy.
    tracemalloc.start()
    try:
        combine_table(frame).scorecard()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6
    with pytest.raises(ConfigError, match="too many to combine without pooling"):
        combine_table(frame, pool=False)
