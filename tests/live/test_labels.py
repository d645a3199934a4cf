"""One item has one true label, and the model, the state and the recording agree on it."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator, OnlineEnsemble, combine, read_recording
from tests.client.fakes import replaying
from tests.simulation import class_names, simulate

CLASSES = class_names(4)
DATA = simulate([0.8, 0.6, 0.55, 0.5], 300)


def start(**settings):
    return Aggregator(CLASSES, replaying(DATA.probabilities), **settings).blocking()


def intervals(card):
    return [score.accuracy_interval for _, score in sorted(card.providers.items())]


def measured_on(n_items):
    return intervals(combine(DATA.votes[:n_items], labels=DATA.truth[:n_items]).scorecard())


@pytest.mark.parametrize("kept", [[], ["state"], ["record"], ["state", "record"]], ids=str)
def test_a_correction_replaces_the_label_even_in_a_later_run(tmp_path, kept):
    files = {name: tmp_path / name for name in kept}
    with start(**files) as agg:
        results = pickle.loads(pickle.dumps(list(agg.classify_many(map(str, range(30))))))
        for result in results * 2:
            agg.teach(result, "c0", chosen_at_random=False)
        assert agg.scorecard().labels == 30
    with start(**files) as agg:
        assert agg.scorecard().labels == 30 * bool(kept)
        for result, truth in zip(results, DATA.truth, strict=False):
            agg.teach(result, CLASSES[truth], chosen_at_random=True)
        assert (agg.scorecard().labels, intervals(agg.scorecard())) == (30, measured_on(30))
    if "record" in kept:
        recording = read_recording(files["record"])
        assert (recording.truth == DATA.truth[:30]).all()
        assert recording.chosen_at_random is None


def test_two_results_for_one_item_share_a_label(tmp_path):
    with start(record=tmp_path / "answers.db") as agg:
        agg.teach(agg.classify("3"), "c0")
        agg.teach(agg.classify("3"), "c1")
        assert agg.scorecard().labels == 1
    assert read_recording(tmp_path / "answers.db").truth.tolist() == [-1, 1]


def test_an_ensemble_tells_items_apart_by_their_ids():
    online = OnlineEnsemble(CLASSES)
    for item, label in [(1, "c1"), (1, "c0"), ("x", "c0"), (None, "c0"), (None, "c0")]:
        online.teach({"a": "c0"}, label, id=item, chosen_at_random=True)
    card = online.scorecard()
    assert (card.labels, card.providers["a"].accuracy_interval[1]) == (4, pytest.approx(1))


@pytest.mark.slow
def test_a_label_reaches_an_item_that_another_writer_has_yet_to_flush(tmp_path):
    path = tmp_path / "answers.db"
    with start(record=path) as first, start(record=path) as second:
        result = first.classify("0")
        second.teach(result, "c2")
        second.teach(replace(result, _ticket="abc"), "c1")
    assert read_recording(path).truth.tolist() == [2]
    assert b"abc" not in path.read_bytes()


def test_no_label_is_lost_as_providers_join(tmp_path):
    classes = class_names(500)
    online = OnlineEnsemble(classes, "vote")
    for n in range(1000):
        online.teach(dict.fromkeys("abc", classes[n % 500]), classes[n % 500])
    for name in "defghijk":
        online.add_provider(name)
    online.save(tmp_path / "state.npz")
    assert OnlineEnsemble.load(tmp_path / "state.npz").scorecard().labels == 1000


@pytest.mark.slow
def test_only_random_labels_measure(run):
    with start(record="answers.db") as agg:
        results = list(agg.classify_many(map(str, range(300))))
        is_right = combine(DATA.probabilities).labels == DATA.truth
        for row in np.flatnonzero(~is_right[100:]) + 100:
            agg.teach(results[row], CLASSES[DATA.truth[row]], chosen_at_random=False)
    evaluation = json.loads(run("evaluate", "answers.db", "--json", "--frugal")[1])
    assert (evaluation["labelled"], evaluation["labelled_at_random"]) == (
        (~is_right[100:]).sum(),
        0,
    )
    assert evaluation["methods"]["sml"]["accuracy"] is evaluation["frugal"]["accuracy"] is None
    assert "were not chosen at random" in run("evaluate", "answers.db")[1]

    with start(record="answers.db") as agg:
        for result, truth in zip(results[:100], DATA.truth, strict=False):
            agg.teach(result, CLASSES[truth], chosen_at_random=True)
    run("export", "answers.db", "--output", "answers.npz")
    for name in ("answers.db", "answers.npz"):
        evaluation = json.loads(run("evaluate", name, "--json")[1])
        assert evaluation["methods"]["refined"]["accuracy"] == pytest.approx(is_right[:100].mean())
        expected = np.mean(DATA.votes[:100, 0] == DATA.truth[:100])
        assert evaluation["by_provider"]["p0"]["accuracy"] == pytest.approx(expected)
        run("report", name, "--output", "report.html")
        served = np.mean([r.label == CLASSES[DATA.truth[n]] for n, r in enumerate(results[:100])])
        assert f"served are right {served:.1%} of" in Path("report.html").read_text()
