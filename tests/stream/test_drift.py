import numpy as np
import pytest

from aggregator import ConfigError, OnlineEnsemble
from tests.simulation import class_names, feed, simulate

BEFORE = simulate([0.82] * 5, 500).probabilities
AFTER = simulate([0.82, 0.82, 0.38, 0.82, 0.82], 150, seed=1).probabilities


def watched(*parts, **settings):
    alerts = []
    online = OnlineEnsemble(class_names(4), on_drift=alerts.append, **settings)
    for part in parts:
        feed(online, part)
    return online, alerts


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_a_fallen_provider_is_named_once_and_loses_weight(method, caplog):
    online, (alert,) = watched(BEFORE, AFTER, method=method, half_life=2000)
    assert alert.provider == "p2"
    assert alert.item > 500
    assert alert.agreement_now < 0.55 < 0.7 < alert.agreement_before
    assert online.weights["p2"] < 0.08
    assert "'p2' has drifted" in caplog.text
    card = online.scorecard()
    assert (card.providers["p2"].drift, card.providers["p0"].drift) == (alert, None)
    assert str(alert) in card.warnings


def test_without_forgetting_it_alerts_and_leaves_the_weights_to_sml():
    online, (alert,) = watched(BEFORE, AFTER)
    assert online.weights["p2"] > 0.15
    assert online.scorecard().providers[alert.provider].estimated_accuracy < 0.5
    online.reset_provider("p2")
    assert online.scorecard().providers["p2"].drift is None


@pytest.mark.slow
def test_a_watch_carries_on_from_saved_state(tmp_path):
    watched(BEFORE, AFTER[:15])[0].save(tmp_path / "state")
    alerts = []
    restored = OnlineEnsemble.load(tmp_path / "state", on_drift=alerts.append)
    feed(restored, AFTER[15:])
    assert alerts == watched(BEFORE, AFTER)[1]
    restored.save(tmp_path / "state")
    assert OnlineEnsemble.load(tmp_path / "state").scorecard() == restored.scorecard()


def test_a_new_mix_of_classes_is_nobodys_fault():
    data = simulate([0.85] * 5, 2000)
    is_weak_spot = (data.truth == 3) & (np.arange(2000) % 4 > 0)
    data.probabilities[is_weak_spot, 0] = np.eye(4)[0]
    mostly_its_weak_spot = data.probabilities[600:][data.truth[600:] == 3]
    assert watched(data.probabilities[:600], mostly_its_weak_spot)[1] == []


def test_a_provider_is_not_blamed_when_its_twin_goes_down():
    answers = simulate([0.45, 0.55, 0.55], 1200).probabilities[:, [0, 0, 1, 2]]
    answers[600:, 1] = np.nan
    assert watched(answers)[1] == []


def test_harder_items_are_nobodys_fault():
    assert watched(BEFORE, simulate([0.4] * 5, 600, seed=1).probabilities)[1] == []


@pytest.mark.slow
def test_forgetting_follows_a_provider_that_improves():
    poor, good = (
        simulate([a, 0.7, 0.7, 0.7], 500, seed=int(a > 0.5)).probabilities for a in (0.3, 0.95)
    )
    forgetful, _ = watched(poor, poor, good, half_life=100)
    faithful, _ = watched(poor, poor, good)
    assert max(forgetful.weights, key=forgetful.weights.get) == "p0"
    assert min(faithful.weights, key=faithful.weights.get) == "p0"


def test_a_broken_callback_loses_no_item(caplog):
    online = OnlineEnsemble(class_names(4), on_drift=lambda alert: 1 / 0)
    assert len(feed(online, np.r_[BEFORE, AFTER])) == 650
    assert "on_drift raised" in caplog.text


@pytest.mark.parametrize("settings", [{"half_life": 0.99}, {"half_life": "1"}, {"on_drift": "log"}])
def test_bad_settings(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        OnlineEnsemble(class_names(4), **settings)


def test_a_provider_that_stops_choosing_is_named():
    undecided = simulate([0.82] * 5, 150, seed=1).probabilities
    undecided[:, 2] = 0.25
    assert [alert.provider for alert in watched(BEFORE, undecided)[1]] == ["p2"]
    assert watched(undecided, undecided)[1] == []
