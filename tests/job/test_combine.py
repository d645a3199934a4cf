"""`aggregator combine`, as a user runs it."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from aggregator import (
    Aggregator,
    OnlineEnsemble,
    StateError,
    TableFit,
    combine_table,
    read_recording,
)
from aggregator.ensemble.crowd import POOLED
from aggregator.storage.state import load_states
from tests.frames.making import PETS, crowd, described_pets, pets
from tests.questions import providers
from tests.review.sitting import on_page

JOURNAL = "out.csv.journal.db"
WIDE = ("--providers", "a,b,c,d")
LONG = ("--long", "task,worker,label")


@pytest.fixture
def combine(run):
    """Save a frame as the input, combine it, and return the output and what was printed."""

    def combine(frame, *more, code=0):
        frame.to_csv("in.csv", index=False)
        exited, printed = run("combine", "in.csv", "--output", "out.csv", *more)
        assert exited == code, printed
        # It may say what fewer providers would save, but it makes no calls of its own.
        said = printed.replace("% of the calls", "")
        assert not any(word in said for word in ("classify", "calls", "`providers`"))
        return None if code else pd.read_csv("out.csv"), printed

    return combine


@pytest.fixture
def label(run):
    """Review some rows in a sheet, which is returned. `choose` takes it, and gives the labels."""

    def label(choose, count=30):
        code, printed = run("review", "out.csv", "--export", "sheet.csv", "--count", count)
        assert code == 0, printed
        sheet = pd.read_csv("sheet.csv")
        sheet.assign(true_label=choose).to_csv("sheet.csv", index=False)
        code, printed = run("review", "out.csv", "--import", "sheet.csv")
        assert code == 0, printed
        assert "`aggregator combine` command again" in printed
        return pd.read_csv("sheet.csv")

    return label


def with_texts():
    frame, truth = pets()
    frame["text"] = [f"secret {n}" for n in range(len(frame))]
    return frame.assign(answer_key=np.where(frame.index % 4, None, truth))


def as_long(frame):
    return (
        frame.rename_axis("task")
        .reset_index()
        .melt(["task", "text", "answer_key"], var_name="worker", value_name="label")
    )


def reviewed(output, by="text"):
    return dict(output[output.reviewed][[by, "label"]].to_numpy())


def count(table):
    with closing(sqlite3.connect(JOURNAL)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def assert_same(output, fit):
    assert output.label.tolist() == fit.frame.label.tolist()
    assert np.allclose(output.confidence, fit.frame.confidence)


@pytest.mark.parametrize("method", ["sml", "vote", "average", "refined"])
def test_rows_with_the_same_answers_each_count_as_in_the_library(combine, method):
    frame = pets()[0]
    frame.loc[::7, "b"] = None
    assert_same(combine(frame, "--method", method)[0], combine_table(frame, method=method))
    assert read_recording(JOURNAL).repeated is None


def test_probabilities_grades_and_labels_decide_as_in_the_library(combine):
    frame, truth = pets()
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], len(frame)) + (truth[:, None] == PETS)
    frame[[f"e_{name}" for name in PETS]] = shares / 2
    frame["known"] = np.where(np.arange(len(frame)) % 5, None, truth)
    flags = ["--ordinal", "--classes", "dog,bird,cat", "--labels-column", "known"]
    output, _ = combine(frame, "--providers", "a,b,e", *flags, "--chosen-at-random")
    classes = ["dog", "bird", "cat"]
    fit = combine_table(frame, list("abe"), classes=classes, ordinal=True, labels="known")
    assert_same(output, fit)
    assert np.allclose(output.score, fit.frame.score)


def test_a_long_table_gives_a_row_for_each_item_with_its_constant_columns(combine, label):
    frame = as_long(with_texts()).sample(frac=1, random_state=0)
    frame["seconds"] = range(len(frame))
    output, _ = combine(frame, *LONG, "--truth-column", "answer_key")
    assert list(output)[:4] == ["task", "text", "answer_key", "label"]
    assert output.task.tolist() == frame.task.unique().tolist()
    assert (output.text == "secret " + output.task.astype(str)).all()
    assert_same(output, combine_table(frame))
    sheet = label("cat")
    assert list(sheet) == ["review_id", "task", "text", "true_label"]
    output, _ = combine(frame[::-1], *LONG)
    assert reviewed(output) == dict.fromkeys(sheet.text, "cat")


@pytest.mark.slow
def test_reviews_outlast_sorting_edits_and_new_columns(combine, label, run):
    frame = with_texts()
    combine(frame, *WIDE)
    sheet = label("bird")
    assert list(sheet) == ["review_id", "text", "true_label"]
    frame.loc[frame.text.isin(sheet.text), ["a", "b"]] = ["dog", None]
    frame = frame.sort_values("c").drop(columns="d").assign(note="new")
    for _ in range(2):
        output, _ = combine(frame, "--providers", "a,b,c")
        assert reviewed(output) == dict.fromkeys(sheet.text, "bird")
        assert (count("items"), count("outcomes")) == (400, 1170)
    recording = read_recording(JOURNAL)
    given = np.append(recording.classes, "")[recording.votes]
    assert given.tolist() == frame[list(recording.providers)].fillna("").to_numpy().tolist()
    assert run("report", JOURNAL, "--output", "report.html")[0] == 0
    assert json.loads(run("evaluate", JOURNAL, "--json")[1])["labelled"] == 30
    assert b"secret" not in Path(JOURNAL).read_bytes()


@pytest.mark.parametrize("change", ["edit", "append", "delete", "sort"])
def test_without_ids_a_review_never_moves_to_another_row(combine, label, change):
    frame = pets()[0]
    combine(frame)
    rows = {int(each.split()[1]) - 1 for each in label("bird").row}
    if change == "edit":
        frame.loc[[0, min(rows), 399], "a"] = None
    changed = {
        "edit": frame,
        "append": pd.concat([frame, frame[:50].set_axis(range(400, 450))]),
        "delete": frame.drop(range(10, 20)),
        "sort": frame.sort_values("a"),
    }[change]
    if change == "sort":
        assert "would lose their labels" in combine(changed, code=2)[1]
    output, printed = combine(changed, *["--overwrite"] * (change == "sort"))
    kept = set(changed.index[output.get("reviewed", np.zeros(len(output), bool))])
    assert kept < rows if change == "sort" else kept == rows & set(changed.index)
    assert ("set aside" in printed) == (kept != rows)


def test_a_row_keeps_its_review_when_its_text_comes_again(combine, label):
    frame = with_texts()
    combine(frame, *WIDE)
    texts = label("bird").text
    twins = frame[frame.text.isin(texts)].assign(a=None)
    output, _ = combine(pd.concat([twins, frame[::-1]]), *WIDE)
    assert output.reviewed.tolist() == (output.text.isin(texts) & output.a.notna()).tolist()


@pytest.mark.slow
def test_classes_come_and_go_but_a_reviewed_one_stays(combine, label):
    frame = with_texts()
    combine(frame, *WIDE)
    assert "p_dgo" in combine(frame.assign(a=["dgo", *frame.a[1:]]), *WIDE)[0]
    assert "p_dgo" not in combine(frame, *WIDE)[0]
    assert list(read_recording(JOURNAL).classes) == list(PETS)
    combine(frame, *WIDE, "--classes", "bird,cat,dog,fish")
    texts = label("fish", 3).text
    assert reviewed(combine(frame, *WIDE)[0]) == dict.fromkeys(texts, "fish")
    assert "'fish'" in combine(frame, *WIDE, "--classes", "bird,cat,dog", code=2)[1]
    assert "p_dgo" in combine(frame.assign(a=["dgo", *frame.a[1:]]), *WIDE)[0]


def test_the_page_hides_answers_and_its_button_writes(combine, run):
    combine(with_texts(), *WIDE, "--truth-column", "answer_key")
    cards = []

    def sit(client):
        cards.append(client.get("next").json())
        client.put(f"rows/{cards[0]['row']}", json={"label": "bird"})
        client.post("output")

    on_page(run, sit)
    (field,) = cards[0]["fields"]
    assert (cards[0]["kind"], cards[0]["answers"]) == ("drawn", None)
    assert reviewed(pd.read_csv("out.csv")) == {field["text"]: "bird"}
    assert "would show the reviewer" in run("review", "out.csv", "--column", "a")[1]


def test_the_page_hides_columns_that_give_an_answer_away(combine, run):
    frame = with_texts().rename(columns={"a": "gpt"}).drop(columns="answer_key")
    frame["reasonGpt"] = "It barks, in " + frame.text
    frame["unused"] = ["I can't say", *frame.b[1:]]
    frame["old label"] = frame.c.map(str).map(len)
    frame["text_b"] = frame.text
    combine(frame, "--providers", "gpt,b,c,d")
    card, _ = on_page(run, lambda page: page.get("next").json())
    assert [field["name"] for field in card["fields"]] == ["text", "text_b"]


@pytest.mark.parametrize("is_long", [False, True])
def test_the_output_stands_in_for_a_lost_input(combine, label, is_long):
    frame, flags = (as_long(with_texts()), LONG) if is_long else (with_texts(), WIDE)
    combine(frame, *flags)
    Path("in.csv").unlink()
    texts = label("bird").text
    assert reviewed(combine(frame, *flags)[0]) == dict.fromkeys(texts, "bird")


def test_an_output_that_is_fed_back_keeps_its_reviews(combine, label, run):
    frame = with_texts().rename(columns={"answer_key": "label"})
    combine(frame, *WIDE, "--truth-column", "label")
    label("bird")
    first, _ = combine(frame, *WIDE)
    again = ["combine", "out.csv", *WIDE, "--output", "again.csv"]
    assert "'input_label'" in run(*again, "--truth-column", "label")[1]
    assert run(*again)[0] == 0
    second = pd.read_csv("again.csv")
    assert (reviewed(second), second.label.tolist()) == (reviewed(first), first.label.tolist())


def test_neither_command_touches_the_other_one_s_journal(classify, run):
    pets()[0].to_csv("answers.csv", index=False)
    assert classify(output="asked.csv")[0] == run("combine", "answers.csv", "--output", "x.csv")[0]
    journals = [Path("asked.csv.journal.db"), Path("x.csv.journal.db")]
    before = [path.read_bytes() for path in journals]
    assert "left as it is" in run("combine", "answers.csv", "--output", "asked.csv")[1]
    assert "left as it is" in classify(output="x.csv")[1]
    assert "no configuration" in run("review", "x.csv", "--config", "providers.toml")[1]
    assert [path.read_bytes() for path in journals] == before


@pytest.mark.slow
@pytest.mark.parametrize("keeps_workers", [True, False])
def test_a_crowd_is_pooled_as_in_the_library(combine, label, run, monkeypatch, keeps_workers):
    if not keeps_workers:
        monkeypatch.setattr("aggregator.job.combine.run._MOST_CELLS", 0)
    frame, truth, _ = crowd(600, 40)
    output, printed = combine(frame, "--save-state", "crowd.npz")
    assert "pooled by Dawid-Skene" in printed
    assert_same(output, combine_table(frame))
    assert TableFit.predict_saved("crowd.npz", frame).label.tolist() == output.label.tolist()
    names = set(map(str, frame.worker)) if keeps_workers else {POOLED}
    assert set(read_recording(JOURNAL).providers) == names
    label(lambda sheet: truth[sheet.task], 100)
    output, printed = combine(frame)
    assert (output.reviewed.sum(), "unchecked" in printed) == (100, False)
    assert run("report", JOURNAL, "--output", "report.html")[0] == 0
    code, printed = run("combine", "in.csv", "--output", "next.csv", "--learn-from", JOURNAL)
    assert (code, pd.read_csv("next.csv").reviewed.sum()) == (0, 100)


def test_a_pooled_crowd_with_features_has_a_report(combine, run):
    frame, truth, _ = crowd(600, 40)
    frame["text"] = [f"all about class{truth[task]}, part {task}" for task in frame.task]
    assert "pooled by Dawid-Skene" in combine(frame, "--features", "text")[1]
    code, printed = run("report", "out.csv")
    assert (code, "the accuracy is unchecked" in printed.lower()) == (0, True)


def test_a_crowd_is_saved_for_each_of_several_labels(combine):
    frame = crowd(600, 40, n_classes=3)[0]
    frame["label"] = PETS[frame.label]
    output, _ = combine(frame, "--multi-label", "--save-state", "crowd.npz")
    states = load_states(Path("crowd.npz"))
    assert list(states) == list(PETS)
    assert {(len(each.workers), len(each.crowd.weights)) for each in states.values()} == {(40, 40)}
    assert len({each.crowd.weights.tobytes() for each in states.values()}) == 3
    with pytest.raises(StateError, match=r"several questions.*multi_label=True"):
        TableFit.predict_saved("crowd.npz", frame)
    again = TableFit.predict_saved("crowd.npz", frame, multi_label=True)
    assert again["labels"].tolist() == [*map(json.loads, output["labels"])]
    with pytest.raises(StateError, match="pooled crowd"):
        Aggregator(list(PETS), providers("tags"), multi_label=True, state="crowd.npz")


def test_what_was_learnt_is_handed_on_without_mistaking_rows(combine, label, run):
    combine(pets()[0])
    label("bird")
    combine(pets()[0], "--save-state", "pets.npz")
    assert list(OnlineEnsemble.load("pets.npz").classes) == list(PETS)
    pets(seed=1)[0].to_csv("new.csv", index=False)
    assert run("combine", "new.csv", "--output", "next.csv", "--learn-from", JOURNAL)[0] == 0
    assert "reviewed" not in pd.read_csv("next.csv")


def test_several_labels_come_from_lists_and_scores(combine, label):
    frame = pd.DataFrame(
        {
            "text": ["w", "x", "y", "z"],
            "a": ["hate; spam", "none", None, "spam"],
            "b": ['["spam", "hate"]', "[]", "hate", None],
            "c_hate": [0.95, 0.1, 0.8, 0.2],
            "c_spam": [0.93, 0.1, 0.3, None],
            "key": ["hate;spam", "none", "hate", None],
        }
    )
    flags = ["--providers", "a,b,c", "--multi-label", "--method", "average"]
    output, _ = combine(frame, *flags, "--truth-column", "key")
    assert [*map(json.loads, output.labels)] == [["hate", "spam"], [], ["hate"], ["spam"]]
    assert np.allclose(output.p_spam, [2.93 / 3, 0.1 / 3, 0.15, 0.75])
    assert list(label("spam", 1)) == ["review_id", "text", "true_label"]
    assert combine(frame, *flags)[0].reviewed.sum() == 1
    assert "from 0 to 1" in combine(frame.assign(c_hate=7), *flags, code=2)[1]


def test_a_sheet_s_title_and_decimal_commas_are_read(run):
    Path("in.csv").write_text("Our scores\n\na_no;a_yes;b\n0,25;0,75;yes\n90%;10%;no\n;;\n")
    flags = ["--providers", "a,b", "--method", "average"]
    assert run("combine", "in.csv", *flags, "--output", "out.parquet")[0] == 0
    assert np.allclose(pd.read_parquet("out.parquet").p_yes, [0.875, 0.05])


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], "--providers"),
        (["--providers", "a,b,text"], "looks like an id or a text"),
        (["--providers", "a,,b"], "empty name"),
        ([*WIDE, "--ordinal"], "give --classes"),
        ([*WIDE, "--truth-column", "text"], "is not a class"),
        (["--providers", "a,text", "--multi-label"], "If its column holds no answers"),
    ],
)
def test_a_refusal_names_flags_and_writes_nothing(combine, flags, advice):
    _, printed = combine(with_texts(), *flags, code=2)
    assert advice in printed
    assert "secret" not in printed
    assert not Path(JOURNAL).exists()


def test_slips_in_spelling_are_never_silent(combine):
    frame = as_long(with_texts()).astype({"task": str})
    frame.loc[0, ["task", "label"]] = ["0 ", "cat."]
    assert "two spellings" in combine(frame, *LONG, code=2)[1]
    output, _ = combine(frame, *LONG, "--classes", "bird,cat,dog")
    assert_same(output, combine_table(frame.replace({"0 ": "0", "cat.": "cat"})))


@pytest.mark.slow
@pytest.mark.parametrize("columns", ["text", "x,y", "text,x"])
def test_features_decide_as_in_the_library_and_are_not_kept(combine, columns):
    frame, truth = described_pets()
    frame.loc[::20, ["text", "x"]] = None
    output, printed = combine(frame, *WIDE, "--features", columns, "--save-state", "state.npz")
    assert_same(output, combine_table(frame, list("abcd"), features=columns.split(",")))
    plain = combine_table(frame, list("abcd")).frame
    assert np.mean(output.label == truth) > np.mean(plain.label == truth) + 0.03
    assert "times the weight" in printed
    assert "state holds no features" in printed
    assert OnlineEnsemble.load("state.npz").weights.keys() == set("abcd")
    assert b"secret" not in Path(JOURNAL).read_bytes()


@pytest.mark.slow
def test_reviews_teach_through_the_features(combine, label, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda n: "ab" * n)  # It seeds the rows to review.
    frame, truth = described_pets()
    before, _ = combine(frame, *WIDE, "--features", "text")
    truth_of = dict(zip(frame.text, truth, strict=True))
    sheet = label(lambda sheet: sheet.text.map(truth_of), count=60)
    after, printed = combine(frame, *WIDE, "--features", "text")
    is_other = ~frame.text.isin(sheet.text)
    was, now = (np.mean((each.label == truth)[is_other]) for each in (before, after))
    assert was < 0.95 < now
    assert "60 rows keep the labels" in printed


@pytest.mark.slow
def test_the_page_s_button_uses_the_features_again(combine, run):
    output, _ = combine(described_pets()[0], *WIDE, "--features", "text")
    Path("out.csv").write_text("")
    on_page(run, lambda client: client.post("output"))
    assert pd.read_csv("out.csv").equals(output)


def test_a_named_encoder_is_used(combine, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("constant.py").write_text("def encode(items): return [[1.0]] * len(items)")
    flags = "--features", "text", "--encoder", "constant:encode"
    assert "not used" in combine(described_pets()[0], *WIDE, *flags)[1]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--features", "answer_key", "--truth-column", "answer_key"], "--features names"),
        (["--features", "b"], "give each column one role"),
        (["--encoder", "math:sqrt"], "name those too"),
        (["--features", "text", "--encoder", "math:sqrt"], "raised TypeError"),
    ],
)
def test_bad_features_write_nothing(combine, flags, advice):
    assert advice in combine(with_texts(), *WIDE, *flags, code=2)[1]
    assert not Path(JOURNAL).exists()


def test_the_classes_are_printed_with_their_counts(combine):
    frame = pd.DataFrame({"a": ["x", "y", "y"], "b": ["x ", "y", None], "c": ["y", "y", "NA"]})
    assert "2 classes, with the number of answers for each: 'y' 5, 'x' 2." in combine(frame)[1]
    Path(JOURNAL).unlink()
    _, printed = combine(frame.replace("x", "x; y"), "--multi-label", "--overwrite")
    assert "'y' 6, 'x' 2." in printed


def test_a_code_for_no_answer_holds_for_true_labels_and_for_the_page_s_button(combine, run):
    clean = with_texts()
    clean.loc[::5, ["a", "b", "c"]] = None
    flags = *WIDE, "--labels-column", "answer_key"
    expected = combine(clean, *flags)[0]
    assert "name it in --missing" in combine(clean.fillna("NO_LABEL"), *flags, code=2)[1]
    output, _ = combine(clean.fillna("NO_LABEL"), *flags, "--missing", "NO_LABEL")
    assert output.p_cat.equals(expected.p_cat)
    Path("out.csv").write_text("")
    on_page(run, lambda client: client.post("output"))
    assert pd.read_csv("out.csv").equals(output)


@pytest.mark.parametrize("missing", ["", "NA,"])
def test_empty_cells_can_be_declared_gaps(combine, missing):
    frame = pd.DataFrame({"id": [1, 2], "a": ["x;y", None], "b": ["x;y", None], "c": ["x", "y"]})
    flags = "--providers", "a,b,c", "--multi-label"
    assert "--missing" in combine(frame, *flags, code=2)[1]
    assert combine(frame, *flags, "--missing", missing)[0]["labels"][1] == '["y"]'


def test_a_long_table_keeps_its_reviews_when_its_bookkeeping_changes(combine, label):
    frame = as_long(with_texts()).assign(text=lambda x: x.task.map(words), status="Submitted")
    combine(frame, *LONG)
    texts = label("bird").text
    output, _ = combine(frame.assign(status="Approved"), *LONG)
    assert reviewed(output) == dict.fromkeys(texts, "bird")
    other = as_long(with_texts()[::-1].reset_index(drop=True)).assign(text=frame.text, status="x")
    assert "unrelated answers" in combine(other, *LONG, code=2)[1]


def test_reviews_are_not_copied_to_the_same_texts_under_another_topic(combine, label, run):
    frame = as_long(with_texts()).assign(text=lambda x: x.task.map(words), topic="price")
    combine(frame, *LONG)
    label("bird")
    other = as_long(with_texts()[::-1].reset_index(drop=True)).assign(text=frame.text, topic="size")
    for table, n_reviewed in ((other, 0), (frame, 30)):
        table.to_csv("next.csv", index=False)
        flags = "--output", f"{n_reviewed}.csv", "--learn-from", JOURNAL
        assert run("combine", "next.csv", *LONG, *flags)[0] == 0
        assert np.sum(pd.read_csv(f"{n_reviewed}.csv").get("reviewed", 0)) == n_reviewed


def test_a_text_stays_though_one_worker_s_copy_is_always_cut(combine):
    frame = as_long(with_texts()).assign(text=lambda x: x.task.map(words))
    frame.loc[frame.worker == "a", "text"] = frame.text.str[:9]
    output, _ = combine(frame, *LONG)
    assert output.text.tolist() == output.task.map(words).tolist()


def words(number):
    return "a long text about " + "".join("abcdefghij"[int(digit)] for digit in str(number))
