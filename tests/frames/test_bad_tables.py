import numpy as np
import pandas as pd
import pytest

from aggregator import AggregatorError, InputError, combine, combine_table
from tests.frames.making import KINDS, crowd, panel, pets

WIDE = pets(n_items=40)[0]
TEXTS = [f"secret {n}" for n in range(40)]
LONG = crowd(n_items=60, n_workers=10)[0]
RENAMED = LONG.set_axis(["item", "who", "said"], axis=1)
SURVEY = {name: ["Which pet?", '{"ImportId":"QID1"}', "cat", "dog"] for name in "ab"}
SPELT = {"a": ["cat", "dog"], "b": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (LONG, {"providers": ["task", "worker", "label"]}, "give them as `long`"),
        (RENAMED, {}, "give `long` .* 'item', 'who', 'said'"),
        (RENAMED.assign(day=1), {}, "give `long` if each row is one answer"),
        (WIDE.assign(text=TEXTS), {}, "'text' looks like an id or a text"),
        (WIDE.assign(text=TEXTS).head(4), {}, "'text' mostly holds values that no other"),
        (WIDE.assign(id=range(40)), {"providers": ["id", "a", "b"]}, "'id' looks like an id"),
        (WIDE.assign(text=TEXTS), {"classes": ["bird", "cat", "dog"]}, "looks like an id"),
        (WIDE.assign(text=TEXTS).head(4), {"classes": ["bird", "cat", "dog"]}, "not a class;"),
        (WIDE.assign(text=TEXTS), {"labels": "text"}, "true label in row 0"),
        (WIDE.assign(source="web"), {}, "'source' mostly holds"),
        (WIDE.assign(e=np.linspace(0, 1, 40)), {}, "'e' holds scores"),
        (WIDE.assign(text=TEXTS), {"long": ["text", "a", "b"]}, "give `providers` in place"),
        (WIDE, {"long": ["a", "b", "c"]}, "give `providers` in place"),
        (WIDE, {"long": ["a", "b"]}, "three columns"),
        (WIDE, {"providers": ["a", "z"]}, "no column 'z'. Its columns are 'a', 'b'"),
        (WIDE, {"providers": "abc"}, "must be a list"),
        (WIDE, {"providers": ["a", "b"], "labels": "a"}, "named twice"),
        (WIDE.assign(truth="cat"), {}, "give it as `labels`"),
        (LONG, {"long": ["task", "label", "worker"]}, "check that `long` names"),
        (SURVEY, {"classes": ["cat", "dog"]}, r"extra header rows.*skiprows=\[1, 2\]"),
        (WIDE.head(0), {}, "no rows"),
        (WIDE.to_numpy(), {}, "for an array, use combine"),
        (WIDE.set_axis(list("aabc"), axis=1), {}, "two columns of one name"),
        (WIDE, {"labels": {"secret": "cat"}}, "an item that the table lacks"),
        (WIDE, {"labels": ["cat"]}, "one for each of 40 items"),
        (WIDE, {"families": {"e": "x"}}, "no provider 'e'"),
        (WIDE, {"classes": ["cat", "dog"]}, r"is not a class \(it is 'bird'\)"),
        (pd.concat([LONG, LONG[7:8]]), {}, "same item twice, in row 7 .* and row 300 "),
        (LONG.assign(task=LONG["task"].where(LONG.index != 3)), {}, "row 3 .* has no item"),
        (LONG.assign(gold=LONG["label"]), {"labels": "gold"}, "differs from that of the same item"),
        (LONG, {"labels": LONG["label"]}, "give the column's name"),
        (SPELT | {"c": ["Cat", "dog"]}, {}, "'Cat' in column 'c' are two spellings"),
        ({"a": [True, False], "b": [1, 0]}, {}, "two spellings"),
        ({"a": [0, 1, -1], "b": [0, 1, 1]}, {}, "may mean no answer, or may be a class"),
        ({"a": ["cat"], "b": ["cat"]}, {}, "only one label"),
        ({"a": [None], "b": [None]}, {"classes": [0, 1]}, "no answers"),
        ({"a_x": [0.5, 0.9], "a_y": [0.5, 0.9]}, {"providers": ["a"]}, "row 1 .* sums to 1.8"),
        ({"a_x": [1.5], "a_y": [-0.5]}, {"providers": ["a"]}, "negative"),
        ({"a_x": ["secret"], "a_y": [1]}, {"providers": ["a"]}, "is not a number"),
        (SPELT | {"c": [[0.5, 0.5], None]}, {}, "give `classes` in the same order"),
        (SPELT | {"c": [{"text": "secret"}, None]}, {}, "other than a number"),
    ],
)
def test_the_error_gives_the_cause_and_quotes_no_item(frame, settings, message):
    with pytest.raises(AggregatorError, match=message) as caught:
        combine_table(pd.DataFrame(frame) if isinstance(frame, dict) else frame, **settings)
    assert "secret" not in str(caught.value)


def test_a_label_with_half_of_a_character_is_refused_clearly():
    cut = "ca\ud83dt"
    frame = pd.DataFrame({name: [cut, "dog"] * 10 for name in "abc"}, dtype=object)
    with pytest.raises(InputError, match="half of a character"):
        combine_table(frame)
    with pytest.raises(InputError, match="is not a class"):
        combine_table(WIDE, labels=[[cut]] * len(WIDE))


def test_unusual_panels_are_not_taken_for_bad_tables():
    many, truth = panel(n_items=600, accuracies=(0.8, 0.7, 0.6), n_classes=300)
    assert np.mean(combine_table(pd.DataFrame(many)).frame["label"] == truth) > 0.75
    assert np.mean(combine(many).labels == truth) > 0.75
    rules = pd.DataFrame({"a": ["spam", None] * 10, "b": [None, "ham"] * 10, "c": None})
    assert combine_table(rules).frame["label"].tolist() == ["spam", "ham"] * 10
    signs = pd.DataFrame({"a": [-1, 1], "b": [-1, 1]})
    assert combine_table(signs).classes == (-1, 1)


@pytest.mark.parametrize(
    "answers",
    [
        *(KINDS[kind](LONG.head(4).to_dict("list")) for kind in ("pandas", "polars", "arrow")),
        RENAMED,
        LONG.to_numpy(),
        LONG.to_numpy()[:, [1, 2, 0]] + 1,
        WIDE,
        [["cat", "dog", "cat"]],
    ],
)
def test_combine_points_to_combine_table(answers):
    with pytest.raises(InputError, match="combine_table"):
        combine(answers)
