"""What goes in and comes out, for each kind of frame."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from aggregator import ConfigError, InputError, combine, combine_table
from aggregator.frames.native import Frame
from aggregator.tables.answers.reader import read_table
from tests.frames.making import KINDS, PETS, as_lists, panel, pets

each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@each_kind
@pytest.mark.parametrize("values", [("cat", "dog"), (2, 10), (False, True), (0.5, 1.5)])
def test_labels_keep_their_type_through_gaps(make, values):
    no, yes = values
    frame = make({"a": [yes, no, None, no], "b": [yes, no, None, None], "c": [no, no, None, no]})
    fit = combine_table(frame, method="vote", review_below=0.9)
    found = as_lists(fit.frame)
    assert type(fit.frame) is type(frame)
    assert fit.classes == values
    assert [type(x) for x in fit.classes] == [type(no)] * 2
    assert found["label"] == [yes, no, None, no]
    assert np.asarray(found["label"][0]).dtype.kind == np.asarray(yes).dtype.kind
    assert found["confidence"] == [pytest.approx(2 / 3), 1, None, 1]
    assert found["needs_review"] == [True, False, True, False]
    assert list(found)[3:] == [f"p_{str(value).lower()}" for value in values]


@pytest.mark.parametrize("method", ["sml", "refined", "vote", "sml-soft"])
def test_it_decides_as_combine_does(method):
    (votes, truth), (frame, names) = panel(), pets()
    frame["truth"] = pd.Series(names[:60])
    shares = {"families": {"a": "x", "b": "x"}, "class_shares": {"cat": 0.3}}
    fit = combine_table(frame, labels="truth", method=method, **shares)
    plain = combine(
        votes,
        method,
        labels=dict(enumerate(truth[:60])),
        families=["x", "x", None, None],
        class_shares={1: 0.3},
    )
    assert fit.frame["label"].tolist() == PETS[plain.labels].tolist()
    assert fit.frame[["p_bird", "p_cat", "p_dog"]].to_numpy() == pytest.approx(plain.probabilities)
    assert fit.weights == dict(zip("abcd", plain.weights, strict=True))
    assert fit.scorecard() == plain.scorecard(list("abcd"), PETS)
    prices = [9, np.nan, 1, np.nan]
    assert fit.audit(prices={"a": 9, "c": 1}) == plain.audit(list("abcd"), PETS, prices=prices)


def test_pandas_keeps_its_index_and_labels_follow_it():
    frame, _ = pets(n_items=6)
    frame.index = pd.Index(list("uvwxyz"), name="key")
    before = frame.copy()
    for labels in ({"y": "bird", "v": "dog", "u": pd.NA}, pd.Series({"y": "bird", "v": "Dog "})):
        found = combine_table(frame, labels=labels).frame
        assert found.index.equals(frame.index)
        assert found.loc[["y", "v"], "label"].tolist() == ["bird", "dog"]
    assert frame.equals(before)
    frame.index = [7] * 6
    assert combine_table(frame).frame.index.tolist() == [7] * 6


@each_kind
def test_long_form_has_a_row_for_each_item_in_order_of_first_appearance(make):
    frame = make(
        {
            "item": [30, 10, 30, 20, 10, 30, 10],
            "who": ["x", "x", "y", "x", "y", "z", "y"],
            "said": ["b", "a", "b", None, "a", "a", None],
            "gold": [None, "b", None, None, None, None, "b"],
        }
    )
    fit = combine_table(frame, long=("item", "who", "said"), labels="gold")
    found = as_lists(fit.frame)
    assert (found["item"], found["label"]) == ([30, 10, 20], ["b", "b", None])
    assert list(fit.weights) == ["x", "y", "z"]


def test_long_and_wide_agree_and_ids_keep_their_dtype():
    wide, _ = pets()
    long = (
        wide.rename_axis("task").reset_index().melt("task", var_name="worker", value_name="label")
    )
    long = long.astype({"task": "uint16", "label": "category"}).set_axis(long.index[::-1])
    found = combine_table(long).frame
    assert (found["task"].dtype, found["label"].dtype) == ("uint16", long["label"].dtype)
    assert as_lists(found.drop(columns="task")) == as_lists(combine_table(wide).frame)


@each_kind
@pytest.mark.parametrize("pattern", ["a_{}", "a.{}", "a:{}", "a_p_{}"])
@pytest.mark.parametrize("providers", [None, ["a", "a_b"]])
def test_columns_of_probabilities_mix_with_labels(make, pattern, providers):
    shares = {pattern.format("dog"): [0.2, None, 1.0], pattern.format("cat"): [0.8, None, 0.0]}
    frame = make(shares | {"a_b": ["cat", "dog", "cat"]})
    fit = combine_table(frame, providers, method="average")
    assert list(fit.weights) == ["a", "a_b"]
    assert as_lists(fit.frame)["p_cat"] == pytest.approx([0.9, 0.25, 0.5])


@each_kind
@pytest.mark.parametrize("write", [dict, json.dumps, repr, lambda x: [x["cat"], x["dog"]]])
def test_a_cell_may_hold_the_probabilities(make, write):
    cells = [write({"dog": 0.25, "cat": 0.75}), None, write({"dog": 1.0, "cat": 0.0})]
    frame = make({"a": cells, "b": ["cat", "cat", "cat"]})
    fit = combine_table(frame, classes=["cat", "dog"], method="average")
    assert as_lists(fit.frame)["p_cat"] == pytest.approx([0.875, 0.75, 0.5])


def test_a_files_text_is_read_as_a_frames_values_are():
    cells = {
        "a": ["10", "2", "NA", ""],
        "b": ["10.0", "2.0", "9", " "],
        "c": ["2", "2", "9", "nan"],
    }
    table = read_table(Frame(pd.DataFrame(cells, dtype=object)).columns)
    assert table.classes == ("2", "9", "10")
    assert table.by_question[""].cells(np.arange(4)).tolist() == [
        [2, 2, 0],
        [0, 0, 0],
        [-1, 1, 1],
        [-1, -1, -1],
    ]


def test_a_class_that_looks_like_a_gap_never_vanishes_silently(caplog):
    frame = pd.DataFrame({name: ["none", "NA", "EU"] for name in "abc"})
    with pytest.raises(InputError, match="'NA' may mean no answer"):
        combine_table(frame)
    fit = combine_table(frame.assign(b=["none", None, "EU"], c=["none", None, "EU"]))
    assert as_lists(fit.frame)["label"] == ["none", None, "EU"]
    assert "'NA' was read as a gap (no answer), in 1 cell" in caplog.text
    assert "'NA'" in fit.scorecard().warnings[0]
    given = combine_table(frame, classes=["NA", "EU", "none"])
    assert given.frame["label"].tolist() == ["none", "NA", "EU"]
    assert "'none' was read" in combine_table(frame, classes=["NA", "EU"]).scorecard().warnings[0]


def test_a_stray_label_is_reported(caplog):
    frame = pets()[0]
    combine_table(frame)
    assert not caplog.text
    frame.loc[0, "d"] = "catt"
    assert "catt" in combine_table(frame).classes
    assert "from one provider only, such as 'catt'" in caplog.text


def test_single_and_double_precision_give_one_label():
    frame = pd.DataFrame({"a": [1.1, 2.2], "b": np.float32([1.1, 2.2])})
    assert combine_table(frame).classes == (1.1, 2.2)


def test_given_classes_take_every_spelling():
    frame = pd.DataFrame({"a": ["Café", "TEA"], "b": ["cafe\u0301 ", "tea"], "c": ["café", None]})
    assert combine_table(frame, classes=["tea", "café"]).frame["p_café"].tolist() == [1, 0]
    frame = pd.DataFrame({"a": [True, False], "b": [1.0, 0.0], "c": [1, -1]})
    assert combine_table(frame, classes=[0, 1]).frame["label"].tolist() == [1, 0]


def test_grades_get_a_score_and_need_an_order():
    numbers = pd.DataFrame({"a": [1, 2], "b": [4, 2], "c": [5, 3]})
    found = combine_table(numbers, ordinal=True, method="average", classes=range(1, 6)).frame
    assert found["label"].tolist() == [4, 2]
    assert found["score"].tolist() == pytest.approx([10 / 3, 7 / 3])
    order, words = ["low", "mid", "high"], {"a": ["low"], "b": ["high"], "c": ["mid"]}
    with pytest.raises(ConfigError, match="from the lowest grade"):
        combine_table(pd.DataFrame(words), ordinal=True)
    codes = {name: pa.array([order.index(word)]) for name, (word,) in words.items()}
    for frame in (
        pd.DataFrame(words, dtype=pd.CategoricalDtype(order, ordered=True)),
        pl.DataFrame(words).cast(pl.Enum(order)),
        pa.table(
            {n: pa.DictionaryArray.from_arrays(x, order, ordered=True) for n, x in codes.items()}
        ),
    ):
        fit = combine_table(frame, ordinal=True)
        assert (fit.classes, as_lists(fit.frame)["label"]) == (tuple(order), ["mid"])


def test_only_random_labels_measure():
    frame, truth = pets()
    frame = frame.assign(truth=pd.Series(truth[:80]), random=frame.index < 30)
    assert combine_table(frame, labels="truth", chosen_at_random="random").audit().labels == 30
    marks = dict.fromkeys(range(25), True)
    assert (
        combine_table(frame, list("abcd"), labels="truth", chosen_at_random=marks).audit().labels
        == 25
    )


def test_no_frame_library_is_loaded_until_the_caller_does():
    program = "import sys; from aggregator import combine_table; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "narwhals" in loaded
    assert not {"pandas", "polars", "pyarrow", "scipy"} & set(loaded)


def test_times_that_differ_only_in_nanoseconds_are_different_items():
    times = pl.Series([1, 1, 2, 2, 1000, 1000]).cast(pl.Datetime("ns"))
    frame = pl.DataFrame({"task": times, "worker": list("ababab"), "label": list("xxyyxx")})
    result = combine_table(frame).frame
    assert result["task"].cast(pl.Int64).to_list() == [1, 2, 1000]
    assert result["label"].to_list() == ["x", "y", "x"]
