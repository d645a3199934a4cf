"""Each distinct item is learnt from once, wherever its answers came from."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from aggregator import Aggregator, OnlineEnsemble, combine, read_recording
from tests.client.fakes import replaying
from tests.simulation import class_names, simulate

DATA = simulate([0.7, 0.6, 0.55, 0.95], 300)


def ask(rows, n_providers=4, **settings):
    providers = replaying(DATA.probabilities)[:n_providers]
    settings = {"method": "sml", "refresh": "every-item"} | settings
    with Aggregator(class_names(4), providers, **settings).blocking() as agg:
        list(agg.classify_many(map(str, rows)))
        return agg.scorecard().items, list(agg.weights.values())


def learnt_from(n_items, method="sml", tolerance=1e-9):
    weights = combine(DATA.probabilities[:n_items], method).weights
    return n_items, pytest.approx(weights, abs=tolerance)


@pytest.mark.parametrize("has_cache", [False, True])
def test_repeats_sway_neither_the_model_nor_the_recording(run, tmp_path, has_cache):
    cache = tmp_path / "cache.db" if has_cache else None
    assert ask([*range(100), *[7] * 300], record="answers.db", cache=cache) == learnt_from(100)
    assert np.flatnonzero(read_recording("answers.db").learn_from).tolist() == list(range(100))
    assert run("export", "answers.db", "--output", "answers.npz")[0] == 0
    for name in ("answers.db", "answers.npz"):
        evaluation = json.loads(run("evaluate", name, "--json")[1])
        weights = list(evaluation["methods"]["sml"]["weights"].values())
        assert (evaluation["items"], weights) == (400, learnt_from(100)[1])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "sml-soft", "sml-tree", "refined"])
def test_a_provider_added_over_cached_items_counts_as_if_it_had_been_there(tmp_path, method):
    files = {name: tmp_path / name for name in ("state", "cache", "record")}
    ask(range(150), 3, method=method, **files)
    assert ask(range(150), 4, method=method, **files) == learnt_from(150, method, 1e-4)
    recording = read_recording(files["record"])
    assert (recording.votes[recording.learn_from] == DATA.votes[:150]).all()


@pytest.mark.slow
def test_a_model_learns_the_cached_items_that_are_new_to_it_and_no_others(tmp_path):
    files = {name: tmp_path / name for name in ("state", "cache")}
    ask(range(300), cache=files["cache"])
    assert ask(range(100), **files) == learnt_from(100)
    assert ask(range(200), **files) == learnt_from(200)
    assert ask(range(200), **files) == learnt_from(200)


def test_a_provider_that_was_reset_is_learnt_again_from_the_same_items():
    with Aggregator(class_names(4), replaying(DATA.probabilities)).blocking() as agg:
        list(agg.classify_many(map(str, range(100))))
        agg.reset_provider("p3")
        list(agg.classify_many(map(str, range(100))))
        card = agg.scorecard()
    assert [card.items, *(score.answers for score in card.providers.values())] == [100] * 5


def test_without_a_cache_the_state_holds_nothing_derived_from_items(tmp_path):
    ask(range(10), state=tmp_path / "state.npz")
    with np.load(tmp_path / "state.npz") as archive:
        assert archive["0/seen"].size == 0
    assert OnlineEnsemble.load(tmp_path / "state.npz").scorecard().items == 10


def test_cached_repeats_are_found_in_a_recording_that_has_no_fingerprints(tmp_path):
    files = {name: tmp_path / name for name in ("record", "cache")}
    ask([0], cache=files["cache"])
    ask([0, 1, 2, 1, 0], **files)
    with closing(sqlite3.connect(files["record"])) as database, database:
        database.execute("UPDATE items SET fingerprint = NULL")
    assert read_recording(files["record"]).learn_from.tolist() == [True, True, True, False, True]


def test_a_key_file_lets_a_later_run_know_the_items(tmp_path):
    files = {name: tmp_path / name for name in ("state", "key_file")}
    ask(range(100), **files)
    assert ask(range(150), **files) == learnt_from(150)


@pytest.mark.slow
def test_recurring_items_still_show_drift_and_a_frequent_one_does_not():
    answers, alerts = simulate([0.9, 0.8, 0.8, 0.75, 0.7], 300).probabilities, []
    answers[7] = np.eye(4)[[1, 0, 0, 0, 0]]
    agg = Aggregator(class_names(4), replaying(answers), half_life=500, on_drift=alerts.append)
    with agg.blocking() as sync:
        list(sync.classify_many(map(str, [*range(300), *[7] * 300, *range(300)])))
        assert alerts == []
        answers[:, 0] = answers[::-1, 0].copy()
        list(sync.classify_many(map(str, range(300))))
        assert ([alert.provider for alert in alerts], sync.weights["p0"] < 0.05) == (["p0"], True)
