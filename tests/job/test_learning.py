"""True labels in jobs, and carrying what was learnt to other days and other front ends."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from aggregator import Aggregator, OnlineEnsemble, combine, read_recording
from aggregator.ensemble.labels import LabelSet
from aggregator.storage.state import load_states, save_states
from tests.job import panel
from tests.job.panel import DATA, configure, read_output, write_input
from tests.job.test_classify import assert_decided_as

# The providers agree on the wrong class for a quarter of the items, which only labels can show.
TRUTH = np.where(DATA.truth == 3, 2, DATA.truth)


def write_labelled(n_rows, n_labels, truth=TRUTH):
    lines = (f"{n},item {n},{f'c{truth[n]}' * (n < n_labels)}\n" for n in range(n_rows))
    Path("in.csv").write_text("id,text,known\n" + "".join(lines))


def accuracy(path="out.csv"):
    return np.mean([row["label"] == f"c{TRUTH[int(row['id'])]}" for row in read_output(path)])


@pytest.fixture
def yesterday(classify):
    write_labelled(600, 100)
    classify("--labels-column", "known", "--chosen-at-random", output="old.csv")
    return "old.csv.journal.db"


@pytest.mark.parametrize("is_random", [False, True])
def test_a_column_of_labels_teaches_and_measures_only_if_random(classify, is_random):
    write_labelled(400, 100)
    flags = ["--labels-column", "known", "--max-error", "0.2"] + ["--chosen-at-random"] * is_random
    printed, rows = classify(*flags)[1], read_output()
    labels = dict(enumerate(TRUTH[:100]))
    fit = combine(DATA.probabilities[:400, :3], labels=labels, chosen_at_random=is_random)
    assert_decided_as(rows, fit)
    assert [row["reviewed"] for row in rows] == ["true"] * 100 + ["false"] * 300
    assert {row["needs_review"] for row in rows[:100]} == {"false"}
    if is_random:
        assert f"right {fit.audit().accuracy} of" in printed
    else:
        assert "100 true labels are not known to be a random sample" in printed


def test_the_truth_column_measures_but_decides_nothing(classify):
    write_labelled(400, 100)
    printed = classify("--truth-column", "known")[1]
    assert ("--chosen-at-random" in printed, "are right" in printed) == (True, False)
    printed = classify("--truth-column", "known", "--chosen-at-random")[1]
    fit = combine(DATA.probabilities[:400, :3])
    assert_decided_as(read_output(), fit)
    assert "reviewed" not in read_output()[0]
    assert f"right {np.mean(fit.labels[:100] == TRUTH[:100]):.1%}" in printed


def test_a_label_covers_its_items_repeats_and_rows_that_nobody_answered(classify):
    Path("in.csv").write_text("text,known\nitem 1,c3\nitem 1,\nitem 2,\n,c0\n,\n")
    panel.down.update(["p0", "p1", "p2"])
    configure(each="retries = 0")
    assert classify("--labels-column", "known")[0] == 1
    assert [row["label"] for row in read_output()] == ["c3", "c3", "", "c0"]


@pytest.mark.slow
def test_a_small_file_is_decided_by_earlier_ones(classify, run, yesterday):
    write_input([*range(1000, 1040), 7])
    classify()
    alone = accuracy()
    printed = classify("--learn-from", yesterday)[1]
    once = read_output()
    rows = [*range(1000, 1040), *range(600)]
    big = combine(DATA.probabilities[rows, :3], labels=dict(enumerate(TRUTH[:100], 40)))
    assert [row["label"] for row in once[:40]] == [f"c{k}" for k in big.labels[:40]]
    assert (accuracy() > alone + 0.1, panel.calls) == (True, {})
    assert [row["reviewed"] for row in once] == ["false"] * 40 + ["true"]
    assert ("unchecked" in printed, "The labels are right" in printed) == (True, False)
    shutil.copy(yesterday, "copy.db")
    classify(*(f"--learn-from={path}" for path in [yesterday, "copy.db", "out.csv.journal.db"]))
    assert read_output() == once
    run("export", yesterday, "--output", "old.npz")
    classify("--learn-from", "old.npz")
    assert accuracy() > alone + 0.1


@pytest.mark.slow
def test_a_services_recording_teaches_a_job(classify):
    configure(head='record = "answers.db"', classes=panel.CLASSES[::-1])
    with Aggregator.from_config("providers.toml").blocking() as agg:
        for n, result in enumerate(agg.classify_many(f"item {n}" for n in range(100))):
            agg.teach(result, f"c{TRUTH[n]}")
    configure(4)
    write_input(range(1000, 1040))
    classify()
    alone = accuracy()
    classify("--learn-from", "answers.db")
    assert accuracy() > alone + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "refined", "sml-tree"])
def test_saved_state_carries_on_in_a_stream(classify, yesterday, method):
    configure(head=f'state = "state.npz"\nmethod = "{method}"')
    write_input(range(500, 700))
    assert "doesn't use what the configuration's `state`" in classify()[1]
    for _ in range(2):
        printed = classify("--learn-from", yesterday, "--save-state", "state.npz")[1]
        card = OnlineEnsemble.load("state.npz").scorecard()
        assert (card.items, card.labels, "doesn't use" in printed) == (700, 100, False)
    with Aggregator.from_config("providers.toml").blocking() as agg:
        results = list(agg.classify_many(f"item {n}" for n in range(1000, 1100)))
        agg.teach(results[0], "c0")
    assert np.mean([r.label == f"c{k}" for r, k in zip(results, TRUTH[1000:], strict=False)]) > 0.82
    classify("--learn-from", yesterday, "--save-state", "state.npz")
    assert OnlineEnsemble.load("state.npz").scorecard().labels == 101


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learn-from missing.db", "cannot read the recording"),
        ("--learn-from in.csv", "not a recording"),
        ("--learn-from other.npz", "Providers are matched by name"),
        ("--save-state in.csv", "would erase"),
        ("--save-state out.csv", "would overwrite"),
        ("--save-state no/state.npz", "folder that exists"),
        ("--labels-column text", "data row 1 is not a class"),
        ("--chosen-at-random", "describes --labels-column"),
    ],
)
def test_mistakes_are_named_before_any_call(classify, flags, message):
    np.savez("other.npz", providers=["x"], classes=panel.CLASSES, votes=[[0]])
    code, printed = classify(*flags.split())
    assert (code, message in printed, panel.calls) == (2, True, {})


def test_our_own_output_is_known_again(classify, run):
    texts = ["@a 1", "=b 2", "'@a 3", "-c 4", "plain 5", "'plain 6"]
    Path("in.csv").write_text("\n".join(["text", *texts]))
    classify()
    Path("out.csv").replace("in.csv")
    assert "has changed" not in classify()[1]
    assert not panel.calls
    configure(4)
    classify()
    assert sorted(panel.calls) == sorted(("p3", text) for text in texts)
    assert read_recording("out.csv.journal.db").votes.shape == (6, 4)


def test_fed_back_under_a_new_name_it_makes_no_calls_and_keeps_no_stale_marks(classify, run):
    write_labelled(60, 10)
    classify("--labels-column", "known", "--max-error", "0.1")
    again = ["classify", "out.csv", "--column", "text", "--output"]
    panel.calls.clear()
    assert "In all, 0 calls" in run(*again, "next.csv", "--dry-run")[1]
    assert (run(*again, "next.csv")[0], panel.calls) == (0, {})
    row = read_output("next.csv")[0]
    assert ("needs_review" in row, row["input_needs_review"]) == (False, "false")
    run("review", "next.csv", "--export", "todo.csv")
    assert list(read_output("todo.csv")[0])[1:] == ["id", "text", "known", "true_label"]
    configure(each="fields = ['text']")  # Other settings may be another question.
    code, printed = run(*again, "other.csv")
    assert (code, panel.calls) == (2, {})
    assert "if this is another question" in printed
    assert (
        "reused"
        not in run("classify", "out.csv", "--column", "id", "--output", "id.csv", "--dry-run")[1]
    )


def test_an_earlier_label_is_found_behind_our_apostrophe(classify):
    Path("in.csv").write_text("text,known\n@you 1,c3\n")
    classify("--labels-column", "known", output="old.csv")
    Path("in.csv").write_text("text\n'@you 1\n")
    classify("--learn-from", "old.csv.journal.db")
    assert [(row["label"], row["reviewed"]) for row in read_output()] == [("c3", "true")]


@pytest.mark.parametrize("gives_votes", [False, True])
def test_an_item_that_two_files_label_counts_once(classify, monkeypatch, gives_votes):
    if gives_votes:  # Then only the new file can show which items are the same.
        votes = np.eye(4)[DATA.probabilities.argmax(axis=2)]
        monkeypatch.setattr(panel, "DATA", SimpleNamespace(probabilities=votes))
    write_labelled(200, 60)
    for name in ("a.csv", "b.csv"):
        flags = "--labels-column", "known", "--chosen-at-random", "--save-state", "s", "--overwrite"
        classify(*flags, output=name)
    assert gives_votes or OnlineEnsemble.load("s").scorecard().labels == 60
    write_input(range(300) if gives_votes else range(1000, 1100))
    earlier = "--learn-from", "a.csv.journal.db", "--learn-from", "b.csv.journal.db"
    classify(*earlier, "--save-state", "both.npz")
    assert OnlineEnsemble.load("both.npz").scorecard().labels == 60


def test_saving_a_state_keeps_what_a_stream_took_back_and_skipped(classify):
    write_input(range(30))
    classify("--save-state", "s.npz")
    states = load_states(Path("s.npz"))
    states[""].labels = LabelSet(taken_back={"id:1": 5.0}, skipped={"id:2": 6.0})
    save_states(states, Path("s.npz"))
    assert classify("--save-state", "s.npz", "--overwrite")[0] == 0
    labels = load_states(Path("s.npz"))[""].labels
    assert (list(labels.taken_back.values()), labels.count_skipped()) == ([5.0], 1)


def test_an_emptied_cell_takes_its_label_back(classify):
    write_labelled(5, 5)
    assert "need" not in classify("--labels-column", "known", "--max-error", "0.1")[1]
    write_labelled(5, 3)
    assert "2 labels were taken back" in classify("--labels-column", "known")[1]
    assert [row["reviewed"] for row in read_output()] == ["true"] * 3 + ["false"] * 2
