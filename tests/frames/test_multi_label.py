"""`combine_table(multi_label=True)`, from the first fit to a saved state."""

import json

import numpy as np
import pandas as pd
import pytest

from aggregator import StateError, TableFit, combine_table
from tests.frames.making import KINDS, as_lists

TAGS = np.array(["hate", "spam", "violence"])


def tags(n_items=600):
    rng = np.random.default_rng(0)
    truth = rng.random((n_items, 3)) < 0.3
    said = {name: truth ^ (rng.random(truth.shape) < 0.15) for name in "abc"}
    lists = {name: [TAGS[row].tolist() for row in rows] for name, rows in said.items()}
    return pd.DataFrame(lists), [TAGS[row].tolist() for row in truth]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_an_empty_list_is_an_answer_and_a_gap_is_none(make):
    frame = make({"a": [[1, 5], [], None], "b": [[5, 1], [], None], "c": [[5], [7], None]})
    fit = combine_table(frame, multi_label=True, method="vote", review_below=0.5, details=True)
    found = as_lists(fit.frame) if make is not pd.DataFrame else fit.frame.to_dict("list")
    assert found["labels"] == [[1, 5], [], None]
    assert found["answer_c"] == [[5], [7], None]
    assert found["p_7"][:2] == pytest.approx([0, 1 / 3])
    assert found["needs_review"] == [False, False, True]


def test_it_decides_as_the_command_does(run):
    frame, truth = tags()
    frame["known"] = [x if n % 9 == 0 else None for n, x in enumerate(truth)]
    frame.to_json("in.jsonl", orient="records", lines=True)
    flags = "--providers", "a,b,c", "--multi-label", "--labels-column", "known"
    assert run("combine", "in.jsonl", *flags, "--output", "out.csv")[0] == 0
    output = pd.read_csv("out.csv")
    found = combine_table(frame, multi_label=True, labels="known").frame
    assert found["labels"].tolist() == [*map(json.loads, output["labels"])]
    assert np.allclose(found.iloc[:, 1:], output[found.columns[1:]])


def test_drawn_labels_measure_whole_rows():
    frame, truth = tags()
    fit = combine_table(frame, multi_label=True)
    drawn = fit.draw(150).items
    audit = fit.teach({n: truth[n] for n in drawn}).audit()
    is_right = pd.Series([x == y for x, y in zip(fit.frame["labels"], truth, strict=True)])
    assert is_right[drawn].all()
    assert audit.labels == 150
    assert audit.accuracy.low < is_right.drop(drawn).mean() < audit.accuracy.high
    assert not set(fit.draw(20).items) & set(drawn)
    assert np.mean(["spam" in truth[n] for n in fit.find("spam", 20).items]) > 0.8


def test_new_rows_are_decided_alike_from_the_fit_and_from_its_file(tmp_path):
    frame = tags()[0].rename_axis("task").reset_index()
    frame = frame.melt("task", var_name="worker", value_name="label")
    fit, path = combine_table(frame, multi_label=True), tmp_path / "tags.npz"
    fit.save(path)
    for found in (fit.predict(frame), TableFit.predict_saved(path, frame, multi_label=True)):
        assert found[["task", "labels"]].equals(fit.frame[["task", "labels"]])
    combine_table(frame.assign(label=frame["label"].map(len))).save(path := tmp_path / "one.npz")
    with pytest.raises(StateError, match="not learnt with multi_label"):
        TableFit.predict_saved(path, frame, multi_label=True)


def test_providers_that_agree_on_a_rare_tag_are_not_taken_for_copies():
    frame = pd.DataFrame({name: ["y"] * 100 for name in "abc"})
    frame.loc[0, ["a", "b"]] = frame.loc[1] = "x; y"
    assert combine_table(frame, multi_label=True).frame["labels"][0] == ["x", "y"]
