import csv
import json
import shutil
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest

from aggregator import Aggregator, Item, read_recording
from aggregator.storage.answer_store import AnswerStore
from tests.client.fakes import until
from tests.job import panel
from tests.job.panel import configure, read_output, write_input
from tests.job.test_learning import TRUTH, accuracy
from tests.review.sitting import give, on_page

JOURNAL = "out.csv.journal.db"


def read(path="todo.csv"):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write(rows, **dialect):
    with Path("todo.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def filled(rows):
    return [row | {"true_label": f"c{TRUTH[int(row['id'])]}"} for row in rows]


@pytest.fixture
def exported(classify, run):
    write_input(range(500))
    classify()
    assert run("review", "out.csv", "--export", "todo.csv", "--count", 100)[0] == 0
    return read()


@pytest.fixture
def take_in(run):
    return lambda: run("review", "out.csv", "--import", "todo.csv")


@pytest.mark.slow
def test_the_whole_loop(classify, run, exported, take_in):
    assert list(exported[0]) == ["review_id", "id", "text", "true_label"]
    before = accuracy()
    write(filled(exported))
    assert "100 are new" in take_in()[1]
    stored = Path(JOURNAL).read_bytes()
    assert "of which 0 are new" in take_in()[1]
    assert Path(JOURNAL).read_bytes() == stored
    assert "by 100 random labels" in classify()[1]
    assert (before < 0.75, accuracy() > 0.92, panel.calls) == (True, True, {})
    reviewed = {row["id"]: row["label"] for row in read_output() if row["reviewed"] == "true"}
    assert reviewed == {row["id"]: row["true_label"] for row in filled(exported)}
    run("review", "out.csv", "--export", "todo.csv", "--count", 1000)
    assert {row["id"] for row in read()} == set(map(str, range(500))) - reviewed.keys()


@pytest.mark.slow
def test_it_survives_what_people_do(classify, run, exported, take_in):
    rows = sorted(filled(exported), key=lambda row: row["id"])[10:]
    edited = [
        {"Note": "a;b", " True_Label": f" {row['true_label'].upper()}" * (n >= 10), "text": "?"}
        | {"REVIEW_ID": row["review_id"].upper()}
        for n, row in enumerate(rows)
    ]
    write([*edited, edited[-1], dict.fromkeys(edited[0], "") | {"Note": "done"}], delimiter=";")
    assert "Read 80 labels" in take_in()[1]
    recording = read_recording(JOURNAL)
    known = sorted(int(row["id"]) for row in rows[10:])
    assert np.flatnonzero(recording.truth >= 0).tolist() == known
    assert (recording.truth[known] == TRUTH[known]).all()
    audit = json.loads(run("evaluate", JOURNAL, "--json")[1])["audit"]
    assert (audit["labels"] + audit["skipped"], audit["skipped"] > 0) == (100, True)
    assert f"after their review: {audit['skipped']}." in classify()[1]
    write(filled(exported))
    take_in()
    assert "by 100 random labels" in classify()[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[5].update(true_label="c9"), "row 7 of todo.csv"),
        (lambda rows: rows[5].update(review_id="row1_00000000"), "another job"),
        (lambda rows: rows[5].update(review_id=""), "row 7 of todo.csv is missing"),
        (lambda rows: rows.append(rows[0] | {"true_label": "c3"}), "two labels"),
        (lambda rows: [row.pop("review_id") for row in rows], "lost its column review_id"),
        (lambda rows: [row.update(true_label="") for row in rows], "has no label"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_imported(exported, take_in, change, message):
    change(rows := filled(exported))
    write(rows)
    code, printed = take_in()
    assert (code, message in printed, read_recording(JOURNAL).truth) == (2, True, None)


def test_an_old_sheet_undoes_no_later_correction(run, exported, take_in):
    write(rows := [row | {"true_label": "c0"} for row in exported])
    take_in()
    row = int(rows[0]["id"])
    on_page(run, lambda page: give(page, page.get(f"rows/{row}").json(), "c1"))
    assert "1 were corrected since" in take_in()[1]
    assert read_recording(JOURNAL).truth[row] == 1
    write([rows[0] | {"true_label": "c2"}])
    assert "'c1' is now 'c2'" in take_in()[1]
    assert read_recording(JOURNAL).truth[row] == 1


@pytest.mark.parametrize("counts", [(20, 100), (100, 20)])
def test_a_sheet_that_is_still_out_has_no_skips(classify, run, take_in, counts):
    write_input(range(500))
    classify()
    for count in counts:
        run("review", "out.csv", "--export", f"{count}.csv", "--count", count)
    write(filled(read("20.csv")))
    assert "skipped" not in take_in()[1]


def test_a_review_holds_for_its_items_other_rows(classify, run, take_in):
    Path("in.csv").write_text("id,text,known\n1,item 1,\n1,item 1,\n2,item 2,\n")
    classify()
    run("review", "out.csv", "--export", "todo.csv")
    write([row | {"true_label": "c3"} for row in read() if row["id"] == "1"])
    take_in()
    Path("in.csv").write_text("id,text,known\n1,item 1,\n1,item 1,c0\n")
    classify("--labels-column", "known")
    assert [row["label"] for row in read_output()] == ["c3", "c3"]
    with closing(AnswerStore.for_review(Path(JOURNAL))) as store:
        store.labels.move([1], [2])  # As if the reviewer had been shown the second row.
    write_input([1])
    classify()
    assert [(row["label"], row["reviewed"]) for row in read_output()] == [("c3", "true")]


@pytest.mark.slow
def test_a_review_follows_what_has_changed_since_the_job(classify, run, review):
    classify(output="old.csv")
    classify("--learn-from", "old.csv.journal.db")
    Path("old.csv.journal.db").unlink()
    link = review("out.csv")[1]
    configure(head='renamed_classes = { c0 = "zero" }', classes=["zero", "c1", "c2", "c3"])
    printed = run("review", "out.csv", "--export", "todo.csv", "--config", "providers.toml")[1]
    assert "which is gone" not in printed  # The journal has a copy.
    assert "one of: zero" in printed
    assert "classes of" in httpx.get(f"{link}next").text


@pytest.mark.slow
def test_a_journal_of_two_files_reviews_the_one_that_is_named(classify, run, review):
    classify()
    write_input(range(100, 130))
    classify("--journal", JOURNAL, output="later.csv")
    run("review", "out.csv", "--export", "todo.csv")
    assert sorted(int(row["id"]) for row in read()) == list(range(60))
    assert not httpx.get(f"{review('out.csv')[1]}about").json()["can_write"]


def test_an_id_that_two_runs_recorded_is_offered_once(classify, run):
    configure(head='record = "answers.db"')
    for _ in range(2):
        with Aggregator.from_config("providers.toml").blocking() as agg:
            list(agg.classify_many(Item(f"item {n}", id=n) for n in range(30)))
    flags = ["--input", "in.csv", "--column", "text", "--id-column", "id"]
    run("review", "answers.db", "--export", "todo.csv", *flags)
    assert sorted(int(row["id"]) for row in read()) == list(range(30))


def test_an_export_replaces_nothing_of_value(run, exported):
    write(filled(exported))
    for name in ("todo.csv", "in.csv", "out.csv"):
        before = Path(name).read_bytes()
        assert run("review", "out.csv", "--export", name)[0] == 2
        assert Path(name).read_bytes() == before


def test_the_items_are_found_after_a_move_or_in_the_output(classify, run, tmp_path_factory):
    Path("in.csv").write_text("id,text,true_label\n1,=sum 1,x\n2,@you 2,y\n")
    classify()
    moved = shutil.copytree(Path.cwd(), tmp_path_factory.mktemp("moved"), dirs_exist_ok=True)
    Path("in.csv").unlink()
    for output in ("out.csv", moved / "out.csv"):
        Path("todo.csv").unlink(missing_ok=True)
        run("review", output, "--export", "todo.csv")
        assert list(read()[0])[1:] == ["id", "text", "input_true_label", "true_label"]
        assert sorted(row["text"] for row in read()) == ["'=sum 1", "'@you 2"]


async def test_a_running_aggregator_learns_from_a_review_of_its_recording(classify, run):
    configure(head='record = "answers.db"\nsave_interval = 0.02')
    write_input(range(100))
    async with Aggregator.from_config("providers.toml") as agg:
        async for _ in agg.classify_many(Item(f"item {n}", id=n) for n in range(120)):
            pass
        agg._engine.store.flush()
        assert "--id-column" in run("review", "answers.db", "--export", "todo.csv")[1]
        flags = ["--input", "in.csv", "--column", "text", "--id-column", "id", "--count", 30]
        assert "100 of 120" in run("review", "answers.db", "--export", "todo.csv", *flags)[1]
        write(filled(read()))
        run("review", "answers.db", "--import", "todo.csv")
        await until(lambda: agg.scorecard().labels == 30)
    truth = read_recording("answers.db").truth
    assert (truth == TRUTH[:120]).sum() == 30


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_in_another_encoding_loses_no_label(run, exported, take_in, encoding):
    write([row | {"note": "café"} for row in filled(exported)])
    sheet = Path("todo.csv")
    saved = sheet.read_text("utf-8-sig").encode(encoding)
    sheet.write_bytes(saved)
    code, printed = take_in()
    assert code != 0
    assert "--encoding" in printed

    export = "review", "out.csv", "--export", "todo.csv"
    assert run(*export)[0] != 0
    assert sheet.read_bytes() == saved
    assert run(*export, "--overwrite")[0] == 0
    assert Path("todo.edited.csv").read_bytes() == saved

    _, printed = run("review", "out.csv", "--import", "todo.edited.csv", "--encoding", encoding)
    assert "100 are new" in printed


@pytest.mark.parametrize("is_sheet", [True, False])
def test_a_broken_line_of_json_loses_no_label(run, exported, is_sheet):
    rows = filled(exported) if is_sheet else [row | {"label": "c0"} for row in read_output()]
    lines = [json.dumps(row) for row in rows]
    lines[-1] += ","
    Path("done.jsonl").write_text("\n".join(lines))
    code, printed = run("review", "out.csv", "--import", "done.jsonl")
    assert code != 0
    assert "the line is not valid JSON" in printed


def test_a_sheet_that_was_sorted_without_its_ids_is_refused(exported, take_in):
    rows = filled(exported)
    in_order = sorted(rows, key=lambda row: row["text"])
    write([row | {"review_id": x["review_id"]} for row, x in zip(in_order, rows, strict=True)])
    code, printed = take_in()
    assert code == 2
    assert "sorted without its column review_id" in printed
    write([row | {"text": row["text"].upper()} for row in in_order])
    assert "100 are new" in take_in()[1]
