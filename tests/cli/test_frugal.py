import json

import numpy as np
import pytest

from tests.simulation import class_names, simulate

DATA = simulate([0.8, 0.9, 0.75, 0.85, 0.7], 900)


def save(name, **more):
    np.savez(name, providers=list("abcde"), classes=class_names(4), votes=DATA.votes, **more)
    return name


def replay(run, *arguments):
    code, output = run("evaluate", *arguments, "--frugal", "--json", "--method", "sml")
    assert code == 0
    return json.loads(output)["frugal"]


@pytest.mark.slow
def test_the_replay_shows_the_saving_and_never_sees_the_truth(run):
    scored = replay(run, save("scored.npz", truth=DATA.truth))
    assert 0.5 < scored["share_of_calls"] < 0.85
    assert scored["accuracy"] == pytest.approx(scored["accuracy_asking_all"], abs=0.015)
    assert scored["accuracy"] > 0.9
    assert replay(run, save("blind.npz")) == scored | {
        "accuracy": None,
        "accuracy_asking_all": None,
    }
    assert replay(run, "blind.npz", "--change-rate", 0.2)["share_of_calls"] < 0.55


@pytest.mark.slow
def test_prices_give_costs(run):
    code, output = run("evaluate", save("priced.npz", prices=[1, 1, 1, 1, 6.0]), "--frugal")
    assert code == 0
    assert "9,000.0000" in output


def test_a_wrong_rate_is_refused(run):
    code, output = run("evaluate", save("r.npz"), "--change-rate", 5)
    assert (code, "change_rate" in output) == (2, True)
