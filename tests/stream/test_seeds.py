import numpy as np
import pytest
from numpy.testing import assert_allclose

from aggregator import Aggregator, ConfigError, InputError, OnlineEnsemble, Provider, combine
from tests.simulation import class_names, feed, simulate

ANSWERS = simulate([0.8, 0.7, 0.75, 0.3], 600).probabilities


def test_seeds_weigh_two_providers(tmp_path):
    fit = combine(ANSWERS[:, :2], seed_weights=[3, 1])
    assert_allclose(fit.probabilities, 0.75 * ANSWERS[:, 0] + 0.25 * ANSWERS[:, 1])
    assert "seeded" in fit.fallback
    online = OnlineEnsemble(class_names(4))
    online.seed_weights({"p0": 3, "p1": 1})
    online.save(tmp_path / "state")
    last = feed(OnlineEnsemble.load(tmp_path / "state"), ANSWERS[:5, :2])[-1]
    assert last.weights == {"p0": 0.75, "p1": 0.25}


def test_seeds_change_nothing_once_agreement_can_speak():
    assert_allclose(combine(ANSWERS, seed_weights=[0, 1, 2, 9]).weights, combine(ANSWERS).weights)


@pytest.mark.parametrize("method", ["sml", "refined"])
def test_a_newcomer_starts_at_its_seed_and_ends_at_what_it_earns(method):
    online = OnlineEnsemble(class_names(4), method)
    feed(online, ANSWERS[:300, :3])
    online.add_provider("p3")
    online.seed_weights({"p0": 2, "p3": 1})
    assert online.weights["p3"] == pytest.approx(online.weights["p0"] / 2)
    assert feed(online, ANSWERS[300:])[-1].weights["p3"] < 0.08


def test_bad_seeds():
    agg = Aggregator(["x", "y"], [Provider(name="vendor", function=str)])
    with pytest.raises(ConfigError, match="did you mean 'vendor'"):
        agg.seed_weights({"vender": 1})
    for bad in ({"vendor": -1}, {"vendor": np.inf}, {"vendor": "1"}, [1]):
        with pytest.raises(InputError, match="weights must be"):
            agg.seed_weights(bad)
