"""Renaming, merging and adding classes, in journals, recordings, caches and state files."""

import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, OnlineEnsemble, StateError, combine, read_recording
from tests.job import panel
from tests.job.panel import DATA, configure, read_output
from tests.job.test_learning import write_labelled
from tests.simulation import as_stream, feed

ANSWERS, JOURNAL = DATA.probabilities[:, :3], "out.csv.journal.db"
RENAMED, MERGED = ["c0", "c1", "c2", "new"], ["c0", "c1", "new"]
RENAME, MERGE = 'renamed_classes = { c3 = "new" }', 'renamed_classes = { c2 = "new", c3 = "new" }'


def merged(answers):
    return np.concatenate([answers[..., :2], answers[..., 2:].sum(axis=-1, keepdims=True)], axis=-1)


def labels_of_output():
    return [row["label"] for row in read_output()]


def test_a_rename_makes_no_calls_and_changes_only_the_name(classify):
    write_labelled(200, 50, DATA.truth)
    classify("--labels-column", "known")
    before = labels_of_output()
    configure(classes=RENAMED, each='label_map = { c3 = "new" }')
    code, printed = classify()
    assert (code, 'renamed_classes = { "c3" = "NEW NAME" }' in printed) == (2, True)
    configure(classes=RENAMED, head=RENAME)
    assert "In all, 0 calls" in classify("--dry-run")[1]
    assert read_recording(JOURNAL).classes == tuple(panel.CLASSES)
    assert "other settings" not in classify("--labels-column", "known")[1]
    assert (labels_of_output(), panel.calls) == ([x.replace("c3", "new") for x in before], {})
    assert read_recording(JOURNAL).classes == tuple(RENAMED)


def test_a_merge_adds_up_old_and_new_answers_and_can_be_undone(classify):
    write_labelled(100, 50, DATA.truth)
    classify("--labels-column", "known")
    configure(classes=MERGED, head=MERGE)
    write_labelled(200, 50, DATA.truth)
    classify()
    recording = read_recording(JOURNAL)
    assert len(panel.calls) == 300
    np.testing.assert_allclose(recording.answers, merged(ANSWERS[:200]))
    assert recording.truth[:50].tolist() == np.minimum(DATA.truth[:50], 2).tolist()
    configure(head='renamed_classes = { new = "c2" }')
    classify()
    np.testing.assert_allclose(read_recording(JOURNAL).answers[:100], ANSWERS[:100])


def test_old_answers_do_not_know_an_added_class_until_asked_again(classify):
    def know_all_four(n_providers):
        configure(n_providers)
        return classify()[1]

    configure(classes=panel.CLASSES[:3], each='label_map = { c3 = "c2" }')
    classify()
    assert "add --ask-again" in know_all_four(3)
    assert (panel.calls, "c3" in labels_of_output()) == ({}, False)
    know_all_four(4)
    is_sure = DATA.votes[:60, 3] == 3
    assert set(np.array(labels_of_output())[is_sure]) == {"c3"}
    assert "In all, 180 calls" in classify("--ask-again", "--dry-run")[1]
    for n_calls in (180, 0):
        classify("--ask-again")
        assert len(panel.calls) == n_calls
    assert labels_of_output() == [f"c{k}" for k in combine(DATA.probabilities[:60, :4]).labels]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "refined", "sml-soft", "sml-tree"])
@pytest.mark.parametrize(
    ("classes", "head", "is_cached"),
    [(RENAMED, RENAME, True), (MERGED, MERGE, False), ([*panel.CLASSES, "c4"], "", False)],
    ids=["renamed", "merged", "added"],
)
def test_a_stream_keeps_its_state_labels_and_recording(classify, method, classes, head, is_cached):
    files = f'state = "s.npz"\nrecord = "r.db"\ncache = "c.db"\nmethod = "{method}"\n'
    items = [f"item {n}" for n in range(150)]
    configure(head=files)
    with Aggregator.from_config("providers.toml").blocking() as agg:
        for result, truth in zip(list(agg.classify_many(items))[:30], DATA.truth, strict=False):
            agg.teach(result, f"c{truth}")
    configure(head=files + head, classes=classes)
    panel.calls.clear()
    with Aggregator.from_config("providers.toml").blocking() as agg:
        card, labels = agg.scorecard(), [result.label for result in agg.classify_many(items)]
    expected = [f"c{k}" if f"c{k}" in classes else "new" for k in DATA.truth[:150]]
    assert (card.items, card.labels, not panel.calls) == (150, 30, is_cached)
    assert np.mean(np.array(labels) == expected) > 0.88
    assert OnlineEnsemble.load("s.npz").classes == read_recording("r.db").classes == tuple(classes)


def test_merged_counts_give_nearly_the_weights_of_merged_votes(tmp_path):
    online, path = OnlineEnsemble(panel.CLASSES, "sml"), tmp_path / "state.npz"
    feed(online, DATA.probabilities)
    online.save(path)
    with pytest.raises(StateError, match="was learnt for"):
        OnlineEnsemble.load(path, [*panel.CLASSES, "c4"])
    loaded = OnlineEnsemble.load(path, MERGED, renamed_classes={"c2": "new", "c3": "new"})
    expected = combine(np.minimum(DATA.votes, 2), "sml").weights
    assert list(loaded.weights.values()) == pytest.approx(expected, abs=0.002)
    assert loaded.predict(as_stream(merged(DATA.probabilities))[0]).label in MERGED


@pytest.mark.parametrize("renames", [{"x": "nowhere"}, {"c0": "c1"}, ["c0"], {"x": ["c0"]}])
def test_a_wrong_rename_is_refused(renames):
    with pytest.raises(ConfigError, match="renamed_classes"):
        Aggregator(panel.CLASSES, renamed_classes=renames)
