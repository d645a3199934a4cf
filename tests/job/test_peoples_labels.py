"""A person's labels are never dropped, replaced or moved in silence."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.job import panel
from tests.job.panel import read_output, write_rows

JOURNAL = "out.csv.journal.db"


def reviewed(path="out.csv", key="id"):
    return {row[key]: row["label"] for row in read_output(path) if row.get("reviewed") == "true"}


def another(label):
    return "c1" if label == "c0" else "c0"


@pytest.fixture
def label(run):
    def label(choose=lambda _: "c3", count=20):
        run("review", "out.csv", "--export", "sheet.csv", "--count", count)
        rows = [row | {"true_label": choose(row)} for row in read_output("sheet.csv")]
        write_rows("sheet.csv", [{k.strip("\ufeff"): v for k, v in row.items()} for row in rows])
        code, printed = run("review", "out.csv", "--import", "sheet.csv")
        assert code == 0, printed
        return read_output("sheet.csv")

    return label


@pytest.mark.parametrize("habit", ["as is", "sorted", "part", "european", "rounded"])
def test_corrections_in_the_output_are_imported(classify, run, habit):
    classify()
    frame = pd.read_csv("out.csv")
    frame.loc[:9, "label"] = frame.label[:10].map(another)
    expected = dict(zip(frame.id[:10].astype(str), frame.label, strict=False))
    frame = {"sorted": frame.sort_values("confidence"), "part": frame[:30]}.get(habit, frame)
    how = {"european": {"sep": ";", "decimal": ","}, "rounded": {"float_format": "%.4f"}}
    frame.assign(note="checked").to_csv("out.csv", index=False, **how.get(habit, {}))
    classify()
    code, printed = run("review", "out.csv", "--import", "out.edited.csv")
    assert (code, "Read 10 labels" in printed) == (0, True), printed
    printed = classify()[1]
    assert reviewed() == expected
    assert "accuracy is unchecked" in printed  # Corrections are no random sample.


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_corrections_in_other_formats(classify, run, suffix):
    output = f"out.{suffix}"
    classify(output=output)
    frame = pd.read_json(output, lines=True) if suffix == "jsonl" else pd.read_parquet(output)
    frame.loc[7, "label"] = another(frame.label[7])
    if suffix == "jsonl":
        frame.to_json(output, lines=True, orient="records")
    else:
        frame.to_parquet(output)
    assert run("review", output, "--import", output)[0] == 0
    classify("--journal", f"{output}.journal.db")
    assert reviewed() == {"7": frame.label[7]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda frame: frame.assign(text=frame.text.str.upper()), "data rows 1, 2"),
        (lambda frame: frame.drop(columns=frame.filter(like="p_").columns), "lost columns"),
        (lambda frame: frame.drop(columns="confidence"), "lost columns"),
        (lambda frame: frame.assign(label="unsure"), "not a class"),
    ],
)
def test_corrections_that_cannot_be_placed_stop_the_import(classify, run, change, words):
    classify()
    frame = pd.read_csv("out.csv")
    frame.loc[:1, "label"] = frame.label[:2].map(another)
    change(frame).to_csv("edited.csv", index=False)
    code, printed = run("review", "out.csv", "--import", "edited.csv")
    assert code == 2
    assert words in printed
    classify()
    assert not reviewed()


@pytest.mark.parametrize("flags", [["--ordinal", "--classes", "1,2,3"], ["--multi-label"], []])
def test_an_unedited_label_is_never_taken_for_a_correction(run, flags):
    votes = np.random.default_rng(0).integers(1, 4, (200, 4))
    frame = pd.DataFrame(votes, columns=list("abcd")).assign(text=[f"t {n}" for n in range(200)])
    frame.to_csv("in.csv", index=False)
    command = "combine", "in.csv", "--providers", "a,b,c,d", "--method", "vote", *flags
    run(*command, "--output", "out.csv")
    rows, column = read_output(), "labels" if "--multi-label" in flags else "label"
    new = next(x for x in "123" if x not in rows[5][column])
    rows[5][column] = json.dumps([new]) if column == "labels" else new
    rows[5]["p_1"] += "0" * 9  # Ties count as corrections only in a file that wasn't rounded.
    write_rows("edited.csv", rows[::-1])
    assert "Read 1 labels" in run("review", "out.csv", "--import", "edited.csv")[1]
    run(*command, "--output", "out.csv")
    assert json.loads(read_output()[5][column]) in (int(new), [new])


def test_an_import_that_disagrees_lists_the_rows_and_needs_overwrite(classify, run, label):
    classify()
    rows = label()
    write_rows("second.csv", [row | {"true_label": "c2"} for row in rows[:3]] + rows[3:])
    code, printed = run("review", "out.csv", "--import", "second.csv")
    assert code == 2
    assert [row["review_id"] in printed for row in rows] == [True] * 3 + [False] * 17
    classify()
    assert set(reviewed().values()) == {"c3"}
    assert run("review", "out.csv", "--import", "second.csv", "--overwrite")[0] == 0
    classify()
    assert list(reviewed().values()).count("c2") == 3


def test_a_column_and_a_review_that_disagree_are_named(classify, run):
    write_rows("in.csv", [{"id": n, "text": f"item {n}", "known": "c0"} for n in range(9)])
    classify("--labels-column", "known")
    write_rows("edited.csv", [row | {"label": "c1"} for row in read_output()[4:5]])
    assert run("review", "out.csv", "--import", "edited.csv")[0] == 2
    assert run("review", "out.csv", "--import", "edited.csv", "--overwrite")[0] == 0
    assert "different label: data rows 5." in classify("--labels-column", "known")[1]


@pytest.mark.parametrize(("first", "then"), [("\n", "\r\n"), ("\r\n", "\n"), ("\r\n", "\r")])
def test_line_endings_change_nothing(classify, label, first, then):
    def write(ending):
        write_rows("in.csv", [{"id": n, "text": f"item {n}{ending}more"} for n in range(60)])

    write(first)
    classify()
    assert all(text.endswith(f"{first}more") for _, text in panel.calls)
    expected = {row["id"]: "c3" for row in label()}
    write(then)
    assert classify()[0] == 0
    assert (reviewed(), panel.calls) == (expected, {})
    classify("--learn-from", JOURNAL, output="next.csv")
    assert reviewed("next.csv") == expected


def test_a_moved_output_brings_its_reviews_and_corrections(classify, run, label):
    classify()
    expected = {row["id"]: "c3" for row in label()}
    classify()
    rows = read_output()
    row = next(row for row in rows if row["id"] not in expected)
    expected[row["id"]] = row["label"] = another(row["label"])
    write_rows("moved.csv", rows)
    assert run("classify", "moved.csv", "--column", "text", "--output", "next.csv")[0] == 0
    assert reviewed("next.csv") == expected


def test_reviews_outlast_new_settings(classify, run, label):
    classify()
    expected = {row["id"]: "c3" for row in label()}
    panel.configure(each='answer = "scores"')
    assert classify("--ask-again")[0] == 0
    assert reviewed() == expected


@pytest.mark.parametrize("key", [None, "x" * 64])
def test_without_its_key_a_journals_labels_stop_the_job(classify, label, key):
    classify()
    label()
    shutil.copy(JOURNAL, "copy.db")
    if key:
        Path("copy.db.key").write_text(key)
    code, printed = classify("--learn-from", "copy.db", output="next.csv")
    assert (code, panel.calls) == (2, {})
    assert "copy.db.key" in printed


def test_a_shared_key_file_finds_the_labels(classify, label):
    panel.configure(head='key_file = "ours.key"')
    classify()
    expected = {row["id"]: "c3" for row in label()}
    assert classify("--learn-from", JOURNAL, output="next.csv")[0] == 0
    assert reviewed("next.csv") == expected


def test_altered_items_stop_the_job_and_deleted_ones_are_named(classify, label):
    classify()
    ids = [int(row["id"]) for row in label()]
    write_rows("in.csv", [{"id": n, "text": f"Item {n}"} for n in range(60)])
    code, printed = classify()
    assert (code, panel.calls) == (2, {})
    assert "20 of the 20 reviewed rows" in printed
    panel.write_input(n for n in range(60) if n not in ids[:15])
    code, printed = classify()
    assert code == 0
    assert "15 of the rows that are gone were reviewed" in printed


def write_day(day, *, has_text, workers="uvw"):
    truth = np.random.default_rng(day).choice(["cat", "dog", "owl"], 100)
    rows = [
        {"task": n, "worker": worker, "label": label}
        | ({"text": f"text {day} {n}"} if has_text else {})
        for n, label in enumerate(truth)
        for worker in workers
    ]
    write_rows("in.csv", rows)
    return truth


@pytest.mark.parametrize("has_text", [True, False])
def test_reused_ids_get_no_labels_but_the_same_items_do(run, label, has_text):
    command = "combine", "in.csv", "--long", "task,worker,label", "--output"
    monday = write_day(0, has_text=has_text)
    run(*command, "out.csv")
    expected = {row["task"]: row["true_label"] for row in label(lambda x: monday[int(x["task"])])}
    write_day(1, has_text=has_text)
    assert run(*command, "out.csv")[0] == 2
    assert run(*command, "tuesday.csv", "--learn-from", JOURNAL)[0] == 0
    assert not reviewed("tuesday.csv", "task")
    run("review", "tuesday.csv", "--export", "all.csv", "--count", 100)
    assert len(read_output("all.csv")) == 100
    write_day(0, has_text=has_text, workers="uyz")
    for words in (["again.csv", "--learn-from", JOURNAL], ["out.csv"]):
        code, printed = run(*command, *words)
        assert code == 0, printed
    assert reviewed("again.csv", "task") == reviewed("out.csv", "task") == expected


def test_a_renamed_output_is_led_back_to_its_journal(classify, label):
    classify()
    expected = {row["id"]: "c3" for row in label()}
    classify()
    Path("out.csv").rename("final.csv")
    code, printed = classify("--overwrite", output="final.csv")
    assert (code, panel.calls) == (2, {})
    assert f"--journal {JOURNAL}" in printed
    assert classify("--journal", JOURNAL, output="final.csv")[0] == 0
    assert reviewed("final.csv") == expected


def test_a_rounded_tie_is_no_correction_until_it_is_marked(classify, run):
    classify()
    tie = {"label": "c1", "p_c0": "0.50", "p_c1": "0.50", "p_c2": "0.00", "p_c3": "0.00"}
    write_rows("edited.csv", [read_output()[0] | tie])
    code, printed = run("review", "out.csv", "--import", "edited.csv")
    assert (code, "In data rows 1, the probabilities and" in printed) == (2, True)
    write_rows("edited.csv", [read_output()[0] | tie | {"reviewed": "TRUE"}])
    assert run("review", "out.csv", "--import", "edited.csv")[0] == 0
    classify()
    assert reviewed() == {"0": "c1"}


def test_a_journal_that_told_line_endings_apart_keeps_both_items(classify, label, monkeypatch):
    write_rows("in.csv", [{"id": n, "text": f"item 1{x}a"} for n, x in enumerate(["\r\n", "\n"])])
    with monkeypatch.context() as patch:  # As earlier releases did.
        patch.setattr("aggregator.job.scan.with_endings", lambda item, _: item)
        classify()
        label(lambda row: f"c{row['id']}")
    assert classify()[0] == 0
    assert (reviewed(), panel.calls) == ({"0": "c0", "1": "c1"}, {})


def test_file_names_with_spaces_are_only_ids(run, label):
    for day, code in enumerate([0, 2]):
        pets = np.random.default_rng(day).choice(["cat", "dog"], 60)
        write_rows(
            "in.csv", [{"file": f"Image {n}.jpg", "a": x, "b": x} for n, x in enumerate(pets)]
        )
        assert run("combine", "in.csv", "--providers", "a,b", "--output", "out.csv")[0] == code
        label(lambda _: "cat")
