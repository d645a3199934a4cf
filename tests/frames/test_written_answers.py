"""Answers as people, models and other programs write them."""

import json

import numpy as np
import pandas as pd
import pytest

from aggregator import AggregatorError, InputError, combine_table
from tests.frames.making import PETS, crowd, panel, pets

TAGS = ["hate", "spam", "violence"]
HOLDS = np.random.default_rng(0).random((60, 3)) < 0.4


def tagged(write, names=TAGS, nothing="none"):
    """Three providers, each of which is wrong about one class of every third item."""
    columns = {}
    for j, provider in enumerate("abc"):
        holds = HOLDS.copy()
        holds[j::3, j] ^= True
        lists = [[name for name, x in zip(names, row, strict=True) if x] for row in holds]
        own = write[j] if isinstance(write, list) else write
        columns[provider] = [own(each) if each or not nothing else nothing for each in lists]
    return pd.DataFrame(columns)


def expected(names=TAGS):
    return [sorted(name for name, x in zip(names, row, strict=True) if x) for row in HOLDS]


def lists_of(frame, **settings):
    fit = combine_table(frame, multi_label=True, method="vote", **settings)
    return [sorted(each) for each in fit.frame["labels"]]


JOINERS = [";", "; ", "|", " | ", "||", ",", ", ", "#", "\n", "\t", "/", " + ", " & ", " and ", " "]
PRINTERS = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "array": np.array,
    "json": json.dumps,
    "python": repr,
    "printed tuple": lambda x: repr(tuple(x)),
    "printed set": lambda x: repr(set(x)),
    "printed array": lambda x: str(np.array(x)),
    "array's repr": lambda x: repr(np.array(x, dtype=object)),
    "numpy scalars": lambda x: repr(list(np.array(x))),
    "scores of those that hold": lambda x: json.dumps(dict.fromkeys(x, 0.9)),
    "pipeline": lambda x: [{"label": name, "score": 0.9} for name in x],
    "bullets": lambda x: "\n".join(f"- {name}" for name in x) or "none",
    "fenced": lambda x: f"```json\n{json.dumps(x)}\n```",
    "r": lambda x: "c(" + ", ".join(map(json.dumps, x)) + ")" if x else "character(0)",
    "postgres": lambda x: "{" + ",".join(x) + "}",
    "java": lambda x: "[" + ", ".join(x) + "]",
    "label studio": lambda x: json.dumps({"choices": x}),
}


@pytest.mark.parametrize("classes", [None, TAGS])
@pytest.mark.parametrize("joiner", [*JOINERS, "、", ";#", " - ", "::"])
def test_joined_lists(joiner, classes):
    assert lists_of(tagged(joiner.join), classes=classes) == expected()


@pytest.mark.parametrize("classes", [None, TAGS])
@pytest.mark.parametrize("write", PRINTERS.values(), ids=PRINTERS)
def test_printed_lists(write, classes):
    assert lists_of(tagged(write, nothing=None), classes=classes) == expected()


def test_each_provider_may_join_in_its_own_way():
    assert lists_of(tagged(["; ".join, ",".join, json.dumps])) == expected()


@pytest.mark.parametrize(
    "name", ["spam (ads)", "spam, ads", "spam [ads]", "C++", "R&D/IT", "kids'"]
)
@pytest.mark.parametrize("write", ["; ".join, "|".join, json.dumps, lambda x: str(np.array(x))])
def test_a_name_may_hold_what_joins_other_lists(name, write):
    names = ["hate", name, "violence"]
    for classes in (None, names):
        assert lists_of(tagged(write, names), classes=classes) == expected(names)


@pytest.mark.parametrize(
    ("names", "joiner"),
    [
        (["hate", "spam, ads", "violence"], ", "),
        (["hate speech", "spam", "violence"], " "),
        (["food", "drink", "food, drink"], "; "),
    ],
)
def test_two_ways_to_read_a_cell_need_the_classes(names, joiner):
    frame = tagged(joiner.join, names)
    with pytest.raises(InputError, match="one class, or a list of several; give `classes`"):
        lists_of(frame)
    assert lists_of(frame, classes=names) == expected(names)


@pytest.mark.parametrize(
    "cell",
    ["not spam", "hate or spam", "spam?", "spammy; hate", "spam++; hate", "hate; spam#", "~spam"],
)
def test_a_list_with_anything_else_in_it_is_refused(cell):
    frame = tagged("; ".join)
    frame.loc[5, "b"] = cell
    with pytest.raises(InputError, match=r"row 5 .* is not a class"):
        lists_of(frame, classes=TAGS)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: [int(k) for k in x],
        lambda x: str([bool(k) for k in x]),
        lambda x: str(np.array(x)),
        lambda x: str(np.array(x, float)),
        lambda x: ",".join(str(int(k)) for k in x),
        lambda x: [0.9 if k else 0.2 for k in x],
    ],
)
def test_a_vector_ticks_the_classes_in_their_given_order(write):
    frame = tagged(lambda x: write([name in x for name in TAGS]), nothing=None)
    assert lists_of(frame, classes=TAGS) == expected()
    with pytest.raises(InputError, match="`classes` in"):
        lists_of(frame)


def test_numbered_classes_are_told_from_ticks():
    assert lists_of(tagged(list, [3, 0, 1], nothing=None)) == expected([3, 0, 1])
    with pytest.raises(InputError, match="may list the classes or tick them"):
        lists_of(pd.DataFrame({"a": [[0, 1]], "b": [[1, 1]]}), classes=[0, 1])


@pytest.mark.parametrize("ticks", [(False, True), ("FALSE", "TRUE"), ("no", "Yes"), (0, 1)])
def test_a_column_for_each_class(ticks):
    lists = tagged(list, nothing=None)
    wide = pd.DataFrame(
        {f"{p}_{k}": [ticks[k in x] for x in lists[p]] for p in lists for k in TAGS}
    )
    assert lists_of(wide, providers=list("abc")) == expected()
    long = lists.rename_axis("id").reset_index().melt("id", var_name="who")
    long = long.assign(**{k: [ticks[k in x] for x in long["value"]] for k in TAGS})
    assert lists_of(long, long=["id", "who", *TAGS]) == expected()


def test_ticks_among_empty_cells_are_not_guessed_at():
    lists = tagged(list, nothing=None)
    wide = pd.DataFrame(
        {f"{p}_{k}": [k in x or None for x in lists[p]] for p in lists for k in TAGS}
    )
    with pytest.raises(InputError, match="write 0 or False"):
        lists_of(wide, providers=list("abc"))


@pytest.mark.parametrize("classes", [None, TAGS])
@pytest.mark.parametrize(
    "write", [*(x.join for x in JOINERS), list, json.dumps, lambda x: str(np.array(x))]
)
def test_lists_point_to_multi_label(write, classes):
    with pytest.raises(InputError, match="give `multi_label`"):
        combine_table(tagged(write, nothing="spam"), classes=classes)


@pytest.mark.parametrize(
    "names",
    [
        ["Yes", "Yes, mostly", "No", "No, never"],
        ["positive", "very positive", "negative", "very negative"],
        ["food#price", "food#taste", "service#price", "service#speed"],
        ["(0, 10]", "(10, 20]", "[deleted]", "(other)"],
        ["none", "racism", "sexism"],
        ["ok", "error"],
        [-2, -1, 0, 1, 2],
        [4, 9],
        [0, 25, 50, 100],
    ],
)
def test_ordinary_classes_raise_no_question(names):
    votes, truth = panel(n_classes=len(names))
    fit = combine_table(pd.DataFrame(np.array(names)[votes]))
    assert set(fit.classes) == set(names)
    assert np.mean(fit.frame["label"] == np.array(names)[truth]) > 0.88


@pytest.mark.parametrize(
    "write",
    [
        PRINTERS[name]
        for name in ("list", "array", "json", "printed array", "fenced", "label studio")
    ],
)
def test_a_list_of_one_is_its_label(write):
    frame = pets()[0]
    assert combine_table(frame.map(lambda x: write([x]))).frame.equals(combine_table(frame).frame)


@pytest.mark.parametrize(
    "odd",
    [
        "café au lait ",
        " café au lait",
        "cafe\u0301 au lait",
        "café\xa0au  lait\u200b",
        "\uff43afé au lait",
    ],
)
def test_invisible_differences_are_one_label(odd):
    clean = pets()[0].replace("cat", "café au lait")
    frame = clean.assign(a=clean["a"].replace("café au lait", odd))
    assert combine_table(frame).frame.equals(combine_table(clean).frame)


def test_invisible_differences_are_one_item_or_worker():
    clean = crowd(60, 10)[0].astype({"task": str, "worker": str})
    frame = clean.copy()
    frame.loc[1::5, "task"] += "\xa0"
    frame.loc[100::7, "worker"] += " "
    assert combine_table(frame).frame.equals(combine_table(clean).frame)


@pytest.mark.parametrize("n_items", [12, 400])
@pytest.mark.parametrize("word", ["N/A", "NA", "null", "None", "unknown", "NO_LABEL", "?", -1])
def test_a_label_that_providers_agree_on_is_not_taken_for_a_gap(word, n_items):
    frame = pets(n_items=n_items)[0].astype(object).replace("bird", word)
    with pytest.raises(InputError, match=r"may mean no answer.*`missing`.*'cat'"):
        combine_table(frame)
    as_gaps = combine_table(frame.where(frame != word)).frame
    assert combine_table(frame, missing=[word]).frame.equals(as_gaps)
    assert str(word) in set(combine_table(frame, classes=["cat", "dog", word]).frame["label"])


@pytest.mark.parametrize("word", ["NA", "nan", "None", "NULL", -1])
def test_a_label_that_is_scattered_at_random_is_a_gap(word, caplog):
    frame = pets()[0].astype(object)
    is_gap = np.random.default_rng(1).random(frame.shape) < 0.4
    found = combine_table(frame.mask(is_gap, word)).frame
    assert found.equals(combine_table(frame.mask(is_gap)).frame)
    assert f"'{word}' was read as a gap (no answer), in {is_gap.sum()} cells" in caplog.text


def test_a_sparse_crowd_that_r_wrote_raises_no_question():
    wide = crowd(200, 30)[0].pivot(index="task", columns="worker", values="label")
    assert combine_table(wide.astype(object).fillna("NA")).classes == (0, 1, 2, 3)


@pytest.mark.parametrize("code", [-99, -9, -5, -1, 7, 9, 99, 999])
def test_a_number_off_the_scale_is_never_a_grade(code):
    clean = pd.DataFrame(panel(n_classes=5)[0] + 1, dtype=float)
    clean.iloc[7, 1] = np.nan
    with pytest.raises(InputError, match=f"'{code}' may mean no answer"):
        combine_table(clean.fillna(code), ordinal=True)
    fit = combine_table(clean.fillna(code), ordinal=True, missing=[code], labels={3: code})
    assert fit.frame.equals(combine_table(clean, ordinal=True).frame)
    assert fit.predict(clean.fillna(code)).equals(fit.predict(clean))


@pytest.mark.parametrize(
    "form", ["Rating: [[{}]]", "It is clear. [RESULT] {}", "{}/5", '{{"score": {}, "why": "x"}}']
)
def test_a_judges_replies_are_read_on_the_given_scale(form):
    clean = pd.DataFrame(panel(n_classes=5)[0] + 1, columns=list("abcd"))
    frame, settings = clean.assign(a=clean["a"].map(form.format)), {"classes": range(1, 6)}
    assert combine_table(frame, **settings).frame.equals(combine_table(clean, **settings).frame)
    with pytest.raises(InputError, match="give `classes`"):
        combine_table(frame)


@pytest.mark.parametrize(
    "reply",
    ["Fluency: 4", '{"clarity": 4}', "Fluency: 4, Depth: 2", "4/10", '{"clarity": 4, "depth": 4}'],
)
def test_a_grade_for_a_part_or_on_another_scale_is_refused(reply):
    with pytest.raises(InputError, match="is not a class"):
        combine_table(pd.DataFrame({"a": [reply], "b": [4]}), classes=range(1, 6))


SPAM = pd.DataFrame({"a": [0.9, 0.2, 1], "b": [0.7, 0.0, 1.0], "c": ["80%", "0,4", "-99"]})


@pytest.mark.parametrize(
    ("suffix", "settings", "classes"),
    [
        ("", {}, (0, 1)),
        ("", {"classes": ["yes", "no"]}, ("no", "yes")),
        ("", {"classes": ["spam", "ham"], "positive": "spam"}, ("ham", "spam")),
        ("_spam", {"classes": ["spam", "ham"]}, ("ham", "spam")),
        ("_p_spam", {"classes": ["ham", "spam"]}, ("ham", "spam")),
    ],
)
def test_one_column_of_probabilities_is_enough_for_two_classes(suffix, settings, classes):
    frame, (no, yes) = SPAM.add_suffix(suffix), classes
    fit = combine_table(frame, list("abc"), method="average", missing=[-99], **settings)
    assert fit.frame["label"].tolist() == [yes, no, yes]
    assert fit.frame[f"p_{yes}"].tolist() == pytest.approx([0.8, 0.2, 1])
    assert fit.predict(frame)["label"].tolist() == [yes, no, yes]


@pytest.mark.parametrize(
    ("suffix", "settings", "advice"),
    [
        ("", {"classes": ["spam", "ham"]}, "name the class that they are for with `positive`"),
        ("", {"classes": list(PETS), "positive": "cat"}, "sums to 0.9"),
        ("", {"missing": []}, "`missing`"),
        ("_spam", {}, "give `classes`"),
        ("", {"ordinal": True}, "from the lowest grade"),
        ("", {"classes": [-99, 1]}, "drop one"),
    ],
)
def test_the_class_of_a_lone_column_is_never_guessed(suffix, settings, advice):
    with pytest.raises(AggregatorError, match=advice):
        combine_table(SPAM.add_suffix(suffix), list("abc"), **{"missing": [-99]} | settings)


def test_a_columns_name_is_never_overruled_by_a_guess():
    frame = SPAM.add_suffix("_no")
    settings = {"classes": ["no", "yes"], "missing": [-99]}
    with pytest.raises(InputError, match="`positive`"):
        combine_table(frame, list(frame), **settings)
    fit = combine_table(frame, list(frame), positive="no", **settings)
    assert fit.frame["label"].tolist() == ["no", "yes", "no"]


def test_new_probabilities_are_never_read_the_other_way_round(tmp_path):
    frame = SPAM[["a", "b"]]
    fit = combine_table(frame, classes=[0, 1], positive=0)
    with pytest.raises(InputError, match="may be labels or probabilities"):
        fit.predict(frame[2:])
    fit.save(path := tmp_path / "state.npz")
    with pytest.raises(InputError, match="`positive`"):
        fit.predict_saved(path, frame)
    assert fit.predict_saved(path, frame, positive=0)["label"].tolist() == list("010")


def test_a_persons_word_is_never_dropped_because_providers_agree_little():
    frame = pets(accuracies=(0.35,) * 4)[0].replace("bird", "unknown")
    with pytest.raises(InputError, match="'unknown' may mean no answer"):
        combine_table(frame)


def test_fasttexts_lists():
    frame = tagged(lambda x: " ".join(f"__label__{name}" for name in x))
    assert lists_of(frame) == lists_of(frame, classes=TAGS) == expected()


@pytest.mark.parametrize("write", [" or ".join, lambda x: "".join(f"<{name}>" for name in x)])
def test_an_unknown_joiner_makes_no_classes(write):
    with pytest.raises(InputError, match="one class, or a list of several"):
        lists_of(tagged(write))


def test_a_word_that_follows_only_one_label_may_be_part_of_its_name():
    cells = ["pain, chest", "pain, back", "cough, fever", "fever, cough", "cough", "fever"]
    with pytest.raises(InputError, match="one class, or a list of several"):
        lists_of(pd.DataFrame(dict.fromkeys("abc", cells)))


def test_a_name_may_start_with_another_and_none_is_never_a_tag():
    names = ["hate", "hate/threatening", "violence"]
    frame = tagged("; ".join, names)
    frame.loc[0, "a"] = "none; hate"
    assert lists_of(frame)[1:] == expected(names)[1:]


def test_labels_that_look_different_stay_different():
    long = pd.DataFrame({"task": ["x²", "x2"] * 2, "worker": list("aabb"), "label": list("pqpq")})
    assert combine_table(long).frame["label"].tolist() == ["p", "q"]


def test_a_judges_verdict_may_be_a_word():
    replies = {"a": ["B is vague. Verdict: [[A]]", '{"verdict": "tie"}'], "b": ["A", "tie"]}
    found = combine_table(pd.DataFrame(replies), classes=["A", "B", "tie"], method="vote").frame
    assert found["confidence"].tolist() == [1, 1]
    assert found["label"].tolist() == ["A", "tie"]


def test_two_ways_to_write_a_grade_are_never_rival_classes():
    cells = ["Score: 4", "Score: 4/5", "Score: 1"]
    with pytest.raises(InputError, match="two spellings"):
        combine_table(pd.DataFrame(dict.fromkeys("abc", cells)))


@pytest.mark.parametrize("classes", [None, TAGS])
def test_an_empty_list_that_was_joined_is_not_taken_for_a_gap(classes):
    frame = tagged(";".join, nothing=None)
    with pytest.raises(InputError, match="may mean that no class holds"):
        lists_of(frame, classes=classes)
    found = combine_table(frame, multi_label=True, classes=classes, missing=[""]).frame
    assert found["labels"].notna().tolist() == (frame != "").any(axis=1).tolist()


def test_a_star_makes_a_gap_of_every_answer_that_is_no_class(caplog):
    frame = pd.DataFrame({"a": ["Score: 4", "I would rather not.", "Score: 3.5"], "b": [4, 2, 3]})
    settings = {"classes": range(1, 6), "missing": ["*"]}
    assert combine_table(frame, **settings).frame["label"].tolist() == [4, 2, 3]
    assert "read as gaps: 2 in all" in caplog.text
    with pytest.raises(InputError, match="the true label"):
        combine_table(frame, labels=["fuor", None, None], **settings)


def test_a_rare_class_with_an_ordinary_name_is_never_dropped():
    frame = pets()[0]
    frame.loc[::50, "a"] = "unknown"
    with pytest.raises(InputError, match="'unknown' may mean no answer"):
        combine_table(frame)
