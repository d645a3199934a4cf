"""Where the paper's weights are unsafe, no method falls far below a vote."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator import Aggregator, OnlineEnsemble, Provider, combine
from tests.simulation import simulate

ERROR_RATES, RECALLS = [0.004, 0.01, 0.02, 0.03, 0.16], [0.8, 0.75, 0.8, 0.8, 0.9]


def detectors(share, false_alarms=ERROR_RATES, recalls=RECALLS, n_items=6000, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(n_items) < share
    chances = np.where(truth[:, None], recalls, false_alarms)
    return (rng.random(chances.shape) < chances).astype(int), truth


def f1(labels, truth):
    return 2 * np.sum((labels == 1) & truth) / (np.sum(labels == 1) + truth.sum())


def streamed(votes, method, **settings):
    online = OnlineEnsemble(["0", "1"], method, **settings)
    rows = ({f"p{j}": str(vote) for j, vote in enumerate(row)} for row in votes)
    return np.array([int(online.update(row).label) for row in rows])


@pytest.mark.slow
@given(st.floats(0, 1), st.integers(3, 15), st.integers(0, 2**32 - 1))
def test_no_collapse_at_any_share(rarity, n_providers, seed):
    rng = np.random.default_rng(seed)
    false_alarms = np.exp(rng.uniform(np.log(0.003), np.log(0.3), n_providers))
    recalls = rng.uniform(0.65, 0.95, n_providers)
    votes, truth = detectors(0.5 * 0.01**rarity, false_alarms, recalls, 8000, seed)
    # A tied vote may go either way, so the yardstick is the worse of the two.
    margins = 2 * votes.sum(axis=1) - n_providers
    vote = min(f1(margins > 0, truth), f1(margins >= 0, truth))
    for method in ("sml", "refined"):
        assert f1(combine(votes, method).labels, truth) > vote - 0.12


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "sml-soft", "sml-tree", "refined"])
def test_it_says_so_and_ranks_the_noisiest_last(method):
    votes, truth = detectors(0.01)
    fit = combine(votes, method)
    card = fit.scorecard()
    assert f1(fit.labels, truth) > 0.85
    assert method == "refined" or "noisiest" in fit.fallback
    assert ("noisiest" in card.warnings[0], list(card.providers)[-1]) == (True, "4")
    assert f1(streamed(votes[:3000], method), truth[:3000]) > 0.8


def test_many_rare_classes_beside_two_common_ones():
    rng = np.random.default_rng(0)
    truth = rng.choice(10, 6000, p=[0.49, 0.49] + [0.0025] * 8)
    is_wrong = rng.random((6000, 5)) < [0.02, 0.03, 0.03, 0.05, 0.5]
    votes = np.where(is_wrong, rng.integers(10, size=is_wrong.shape), truth[:, None])
    fit = combine(votes)
    assert (np.mean(fit.labels == truth) > 0.995, fit.weights[4] < 0.25) == (True, True)


def test_labels_without_one_positive_keep_the_rare_class():
    votes, truth = detectors(0.01)
    labels = dict.fromkeys(np.flatnonzero(~truth)[:100].tolist(), 0)
    assert f1(combine(votes, "refined", labels=labels).labels, truth) > 0.85


@pytest.mark.parametrize("settings", [{}, {"class_shares": [0.5, 0.5]}], ids=["plain", "shares"])
@pytest.mark.parametrize("method", ["sml", "refined"])
def test_a_stream_that_starts_with_one_class(method, settings):
    data = simulate([0.9, 0.85, 0.8, 0.7, 0.6], 2400, 2)
    order = np.argsort(data.truth, kind="stable")
    votes, truth = data.votes[order], data.truth[order]
    vote = np.mean(combine(votes, "vote").labels == truth)
    assert np.mean(streamed(votes, method, **settings) == truth) > vote - 0.03


@pytest.mark.slow
async def test_frugal_mode_keeps_the_rare_class_and_still_saves(monkeypatch):
    async def at_once(work, *arguments):
        return work(*arguments)

    # With threads or rests, timing would decide which items each new plan applies to.
    monkeypatch.setattr("asyncio.to_thread", at_once)
    monkeypatch.setattr("aggregator.live.concurrency._READ_SECONDS", np.inf)
    votes, truth = detectors(0.02, [0.015] * 5, [0.75] * 5, 5000)

    def provider(j):
        async def answer(item):
            return str(votes[int(item), j])

        return Provider(name=f"p{j}", function=answer, answer="label")

    async with Aggregator(["0", "1"], map(provider, range(5)), frugal=True) as agg:
        labels = np.array([int(r.label) async for r in agg.classify_many(map(str, range(5000)))])
        assert agg.spent.calls < 0.8 * votes.size
    assert f1(labels, truth) > f1(combine(votes, "vote").labels, truth) - 0.06


@pytest.mark.parametrize("n_models", [0, 3])
@pytest.mark.parametrize("method", ["sml", "refined"])
def test_rules_that_vote_for_one_class_or_abstain_count(method, n_models):
    data = simulate([0.78] * 3, 2000, 2, gaps=0.6)
    fires = np.random.default_rng(1).random((2000, 6))
    targets = np.array([0, 0, 0, 1, 1, 1])
    rules = np.where(fires < np.where(data.truth[:, None] == targets, 0.4, 0.06), targets, -1)
    votes = np.c_[data.votes[:, :n_models], rules]
    fit, vote = combine(votes, method), combine(votes, "vote")
    assert np.mean(fit.labels == data.truth) > np.mean(vote.labels == data.truth) - 0.02
    assert fit.weights[-6:].min() > 0.05
    assert "same class always" not in " ".join(fit.scorecard().warnings)


def test_a_provider_with_swapped_labels_leaves_doubt_and_is_named():
    data = simulate([0.1, 0.8, 0.8], 3000, 2)
    fit = combine(data.votes)
    is_unanimous = (data.votes == [0, 1, 1]).all(axis=1) | (data.votes == [1, 0, 0]).all(axis=1)
    assert fit.confidence[~is_unanimous].max() < 0.8 < fit.confidence[is_unanimous].min()
    assert "contradict '0'" in " ".join(fit.scorecard().warnings)


@pytest.mark.parametrize("share", [0.02, 0.05, 0.1, 0.2])
def test_copies_do_not_change_whether_the_weights_are_safe(share):
    rng = np.random.default_rng(0)
    votes = (rng.random((3000, 1)) < share) ^ (rng.random((3000, 4)) < [0.02, 0.05, 0.1, 0.3])
    alone = combine(votes.astype(int))
    copied = combine(votes[:, [0, 1, 2, 3, 3, 3]].astype(int), families=list("abcddd"))
    assert copied.fallback == alone.fallback
    assert copied.probabilities == pytest.approx(alone.probabilities)
