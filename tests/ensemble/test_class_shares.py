from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, OnlineEnsemble, combine
from tests.job import panel
from tests.job.conftest import classify as classify
from tests.simulation import as_stream, class_names, feed, labels_of


def overcalling(n_items=1500):
    """Every provider leans to class 1, which is a fifth of the items."""
    rng = np.random.default_rng(0)
    truth = (rng.random(n_items) < 0.2).astype(int)
    logits = 2.5 * truth + rng.normal(size=n_items) * 0.7 + rng.normal(size=(4, n_items)) * 0.6
    positive = 1 / (1 + np.exp(-logits.T))
    return np.stack([1 - positive, positive], axis=2), truth


ANSWERS, TRUTH = overcalling()


@pytest.mark.parametrize("method", ["sml", "refined", "average"])
@pytest.mark.parametrize("shares", [[0.8, 0.2], {"1": 0.2}, {0: 0.74, 1: 0.26}], ids=str)
def test_shares_undo_a_bias_that_all_providers_share(method, shares):
    assert np.mean(combine(ANSWERS, method).labels == TRUTH) < 0.75
    assert np.mean(combine(ANSWERS, method, class_shares=shares).labels == TRUTH) > 0.88


def test_random_labels_outweigh_wrong_shares():
    labels = dict(enumerate(TRUTH[:150]))
    misled = combine(
        ANSWERS, "refined", labels=labels, class_shares=[0.1, 0.9], chosen_at_random=True
    )
    plain = combine(ANSWERS, "refined", labels=labels, chosen_at_random=True)
    assert np.mean(misled.labels == TRUTH) > np.mean(plain.labels == TRUTH) - 0.01


def test_a_stream_uses_them_and_saves_them(tmp_path):
    online = OnlineEnsemble(class_names(2), class_shares={"c1": 0.2})
    assert np.mean(labels_of(feed(online, ANSWERS[:600]))[200:] == TRUTH[200:600]) > 0.88
    online.save(tmp_path / "state.npz")
    loaded = OnlineEnsemble.load(tmp_path / "state.npz", ["c1", "c0"])
    mirrored = labels_of(feed(loaded, ANSWERS[600:900, :, ::-1]))
    assert mirrored.tolist() == [
        int(online.update(x).label[1]) for x in as_stream(ANSWERS[600:900])
    ]


def test_a_job_and_an_aggregator_take_the_setting(classify):
    panel.configure(head="class_shares = { c0 = 0.5 }")
    panel.write_input(range(300))
    assert classify()[0] == 0
    with Aggregator.from_config(Path("providers.toml")).blocking() as agg:
        live = [r.label for r in agg.classify_many(f"item {n}" for n in range(400))]
    for labels in ([row["label"] for row in panel.read_output()], live[150:]):
        assert labels.count("c0") / len(labels) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"cats": 0.5}, "did you mean 'cat'"),
        ([80, 20], "0.25 for 25%"),
        ([0.5, 0.2], "add up to 0.7"),
        ([1.0], "list 2 shares"),
        ({"cat": float("nan")}, "from 0 to 1"),
        ("cat", "must map"),
    ],
)
def test_wrong_shares_are_refused(shares, message):
    for make in (Aggregator, OnlineEnsemble):
        with pytest.raises(ConfigError, match=message):
            make(["cat", "dog"], class_shares=shares)
