import numpy as np
import pytest

from aggregator import ConfigError, OnlineEnsemble, combine
from tests.simulation import as_stream, class_names, feed, simulate


@pytest.mark.slow
def test_the_limit_holds_and_most_rows_are_accepted():
    errors, accepted = [], []
    for seed in range(20):
        data = simulate([0.75, 0.7, 0.65, 0.6], 2000, seed=seed)
        fit = combine(
            data.probabilities,
            labels=dict(enumerate(data.truth[:300])),
            max_error=0.1,
            chosen_at_random=True,
        )
        is_accepted = ~fit.needs_review[300:]
        errors.append(
            np.sum((fit.labels != data.truth)[300:] & is_accepted) / max(is_accepted.sum(), 1)
        )
        accepted.append(is_accepted.mean())
        assert np.mean(fit.labels != data.truth) > 0.1
        assert not fit.needs_review[:300].any()
    assert np.mean(np.array(errors) > 0.1) <= 0.1
    assert np.mean(accepted) > 0.65


@pytest.mark.parametrize(
    ("accuracy", "n_labels", "is_random", "reason"),
    [
        (0.9, 10, True, "give 50 more and look again"),
        (0.9, 300, False, "0 random labels"),
        (0.35, 300, True, "even the surest were wrong"),
    ],
)
def test_if_it_cannot_be_shown_every_row_needs_review(accuracy, n_labels, is_random, reason):
    data = simulate([accuracy] * 3, 1000)
    labels = dict(enumerate(data.truth[:n_labels]))
    fit = combine(data.votes, labels=labels, chosen_at_random=is_random, max_error=0.1)
    assert fit.needs_review[n_labels:].all()
    assert reason in fit.audit().cannot_accept
    assert reason in fit.scorecard().warnings[-1]


@pytest.mark.slow
def test_drift_withdraws_the_promise_until_there_are_new_labels(tmp_path):
    def teach(data):
        for answers, truth in zip(as_stream(data.probabilities[:150]), data.truth, strict=False):
            online.teach(answers, f"c{truth}", chosen_at_random=True)

    def share_to_review(data):
        return np.mean([online.predict(a).needs_review for a in as_stream(data.probabilities)])

    before, after = simulate([0.85] * 5, 1000), simulate([0.25] + [0.85] * 4, 300, seed=1)
    online = OnlineEnsemble(class_names(4), max_error=0.1)
    assert all(decision.needs_review for decision in feed(online, before.probabilities))
    teach(before)
    assert share_to_review(before) < 0.1
    feed(online, after.probabilities)
    online.save(tmp_path / "state.npz")
    online = OnlineEnsemble.load(tmp_path / "state.npz")
    assert share_to_review(after) == 1
    assert "drifted" in online.audit().cannot_accept
    assert "drifted" in online.audit().cannot_tell
    merged = OnlineEnsemble(class_names(4), max_error=0.1)
    merged.merge(online)
    assert merged.audit().accepted == 0
    teach(after)
    assert share_to_review(after) < 0.1
    assert online.audit().provider_accuracy["p0"].high < 0.4


@pytest.mark.parametrize("limit", [0, 1, 5, -0.1, "0.1", True, float("nan")])
def test_a_limit_must_be_a_share(limit):
    with pytest.raises(ConfigError, match="max_error"):
        combine([[0, 1, 1]], max_error=limit)


def test_an_item_that_lacks_a_usual_answer_needs_review(tmp_path):
    data, online = (
        simulate([0.97, 0.7, 0.7, 0.65], 400),
        OnlineEnsemble(class_names(4), max_error=0.1),
    )
    feed(online, data.probabilities)
    for answers, truth in zip(as_stream(data.probabilities[:150]), data.truth, strict=False):
        online.teach(answers, f"c{truth}", chosen_at_random=True)
    online.save(tmp_path / "state.npz")
    for each in (online, OnlineEnsemble.load(tmp_path / "state.npz")):
        agreed = dict.fromkeys(["p0", "p1", "p2", "p3"], "c1")
        assert not each.predict(agreed).needs_review
        assert each.predict(agreed | {"p0": None}).needs_review
