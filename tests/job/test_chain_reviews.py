"""A job that names only the last journal of a chain has the reviews of them all."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from aggregator import Aggregator
from aggregator.job import earlier
from aggregator.job.chain import finding
from tests import questions
from tests.job import panel
from tests.job.chain import give_only_votes, journal, remove, reviewed
from tests.job.panel import DATA, configure, read_output, write_rows
from tests.job.test_learning import TRUTH, accuracy


def labels_of(rows, label=None):
    return {n: label or f"c{TRUTH[n]}" for n in rows}


def edit_journal(name, statement):
    with closing(sqlite3.connect(journal(name))) as connection, connection:
        connection.execute(statement)


@pytest.fixture
def two_days(jobs):
    jobs.classify("a", range(20))
    jobs.review("a", labels_of(range(5), "c3"))
    jobs.classify("b", range(20, 40), "a")


def test_the_last_journal_alone_teaches_as_all_of_them_do(jobs):
    jobs.classify("a", range(300))
    jobs.review("a", labels_of(range(100)))
    jobs.classify("b", range(300, 350), "a")
    rows = [*range(1000, 1100), 7]
    jobs.classify("alone", rows)
    jobs.classify("both", rows, "ab")
    remove("a")
    printed = jobs.classify("c", rows, "b", "--max-error", 0.3)
    assert accuracy("c.csv") > accuracy("alone.csv") + 0.1
    for ours, theirs in zip(read_output("c.csv"), read_output("both.csv"), strict=True):
        assert ours["confidence"] == theirs["confidence"]
    assert reviewed("c") == labels_of([7])
    assert "a.csv.journal.db is no longer there" in printed
    # The earlier labels measure nothing, so they accept no row.
    assert [row["needs_review"] for row in read_output("c.csv")] == ["true"] * 100 + ["false"]


@pytest.mark.slow
def test_thirty_days_keep_every_review_and_read_only_the_last_journal(jobs, monkeypatch):
    give_only_votes(monkeypatch)
    read, make_excerpt = [], finding.make_excerpt
    monkeypatch.setattr(
        finding,
        "make_excerpt",
        lambda path, *a, **k: read.append(path) or make_excerpt(path, *a, **k),
    )
    for day in range(30):
        jobs.classify(f"d{day}", range(10 * day, 10 * day + 15), [f"d{day - 1}"] if day else [])
        jobs.review(f"d{day}", labels_of([10 * day + 6, 10 * day + 7]))
    assert read == [Path(journal(f"d{day}")) for day in range(29)]
    assert len({path.read_bytes() for path in Path().glob("*.key")}) == 1
    for day in range(29):
        remove(f"d{day}")
    assert jobs.learnt("new", range(1000, 1010), ["d29"]) == (315, 60)
    jobs.classify("old", range(305), ["d29"])
    assert reviewed("old") == labels_of(n for n in range(300) if n % 10 in (6, 7))
    assert not panel.calls


@pytest.mark.parametrize("has_own_keys", [False, True])
def test_an_item_counts_once_in_a_diamond(jobs, monkeypatch, has_own_keys):
    give_only_votes(monkeypatch)
    days = {"a": (range(30), ""), "b": (range(20, 50), "a"), "c": ([*range(5), 60, 61], "a")}
    for n, (name, (rows, before)) in enumerate(days.items()):
        # A new provider each day gives the shared items a row in each journal.
        configure(3 + n, head=f'key_file = "{name}.secret"' * has_own_keys)
        jobs.classify(name, rows, before)
        jobs.review(name, labels_of(rows[-2:]))
    remove("a")
    configure(5)
    assert jobs.learnt("d", range(100, 110), "bc") == (62, 6)
    assert jobs.learnt("e", [28, 48, 60, 200], "d") == (63, 6)
    assert reviewed("e") == labels_of([28, 48, 60])


@pytest.mark.slow
def test_a_cycle_counts_nothing_twice_and_loses_nothing(jobs):
    jobs.classify("z", range(100, 120))
    jobs.review("z", labels_of([100]))
    jobs.classify("a", range(20), "z")
    jobs.review("a", labels_of([0, 1]))
    for _ in range(2):
        assert jobs.learnt("b", range(20, 40), "a") == (60, 3)
        assert jobs.learnt("a", range(20), "b") == (60, 3)
    assert jobs.learnt("c", range(40, 50), "a") == (70, 3)


def test_later_reviews_and_corrections_of_an_older_job_arrive(jobs, two_days):
    jobs.classify("b", [0, *range(20, 40)], "a")
    jobs.classify("a", range(20))
    jobs.review("a", {0: "c1", 9: "c2"})
    expected = labels_of(range(5), "c3") | {0: "c1", 9: "c2"}
    assert "no longer there" not in jobs.classify("c", range(10), "b")
    assert reviewed("c") == expected
    remove("a")
    jobs.classify("c", range(10), "b")  # Its own copy is later than b's.
    jobs.classify("d", range(10), "c")
    assert reviewed("c") == reviewed("d") == expected


def test_a_later_jobs_correction_stands_in_any_order(jobs, two_days):
    jobs.classify("c", range(3), "b")
    jobs.review("c", {0: "c1"})
    assert "differ" not in jobs.classify("d", range(2), "c")
    assert "1 labels in a.csv.journal.db differ" in jobs.classify("e", range(2), "ca")
    assert reviewed("d") == reviewed("e") == {0: "c1", 1: "c3"}


def test_a_journal_that_was_moved_can_be_named_again(jobs, two_days):
    jobs.classify("a", range(20))
    jobs.review("a", {0: "c1"})
    for ending in ("", ".key"):
        Path(journal("a") + ending).rename(journal("m") + ending)
    assert "no longer there" not in jobs.classify("c", range(2), "mb")
    jobs.classify("d", range(2), "c")
    assert reviewed("c") == reviewed("d") == {0: "c1", 1: "c3"}


def test_another_job_at_an_older_journals_path_is_no_part_of_the_chain(jobs, two_days):
    remove("a")
    jobs.classify("a", range(20))
    jobs.review("a", labels_of(range(10), "c1"))
    jobs.classify("c", range(10), "b")
    assert reviewed("c") == labels_of(range(5), "c3")


def test_an_older_backup_does_not_take_reviews_away(jobs):
    jobs.classify("a", range(20))
    shutil.copy(journal("a"), "backup")
    jobs.review("a", {0: "c3"})
    jobs.classify("b", range(20, 40), "a")
    shutil.copy("backup", journal("a"))
    jobs.classify("c", range(10), "b")
    assert reviewed("c") == {0: "c3"}


def test_a_label_that_an_older_job_takes_back_is_no_longer_inherited(jobs):
    for cells in (["c3", "c3"], ["c3", ""]):
        write_rows("in.csv", [{"text": f"item {n}", "known": x} for n, x in enumerate(cells)])
        flags = "--labels-column", "known", "--output", "a.csv"
        jobs.run("classify", "in.csv", "--column", "text", *flags)
        if all(cells):
            jobs.classify("b", range(5), "a")
    jobs.classify("c", range(5), "b")
    assert (reviewed("b"), reviewed("c")) == ({0: "c3", 1: "c3"}, {0: "c3"})


def test_the_last_journal_may_go_to_another_folder(jobs, two_days):
    Path("far").mkdir()
    for ending in ("", ".key"):
        shutil.copy(journal("b") + ending, "far")
    jobs.classify("c", range(10), ["far/b"])
    assert (reviewed("c"), panel.calls) == (labels_of(range(5), "c3"), {})


def test_a_job_runs_again_without_the_file_that_it_learnt_from(jobs, run, two_days):
    jobs.classify("c", range(10), "b")
    before = read_output("c.csv"), run("evaluate", journal("c"), "--json")
    remove("a")
    remove("b")
    assert "is no longer there" in jobs.classify("c", range(10), "b")
    assert (read_output("c.csv"), run("evaluate", journal("c"), "--json")) == before
    assert "leaves it out" not in run("review", "c.csv", "--export", "sheet.csv")[1]
    assert sorted(int(row["id"]) for row in read_output("sheet.csv")) == list(range(5, 10))


def test_a_run_without_the_flag_says_so_and_destroys_nothing(jobs, two_days):
    assert "leaves out that file's reviews" in jobs.classify("b", range(20, 40))
    remove("a")
    jobs.classify("c", range(10), "b")
    assert (reviewed("c"), panel.calls) == ({}, {})
    jobs.classify("b", range(20, 40), "a")
    jobs.classify("c", range(10), "b")
    assert reviewed("c") == labels_of(range(5), "c3")


def test_a_journal_without_copies_leads_to_its_files_or_says_that_they_are_gone(jobs, two_days):
    edit_journal("b", "DELETE FROM properties WHERE key GLOB 'earlier [fp]*'")
    jobs.classify("c", range(10), "b")
    assert reviewed("c") == labels_of(range(5), "c3")
    remove("a")
    assert "which is gone, and it has no copy" in jobs.classify("d", range(10), "b")
    assert "leaves it out" in jobs.run("review", "b.csv", "--export", "sheet.csv")[1]


def test_a_rename_is_needed_only_on_the_day_that_it_is_made(jobs):
    jobs.classify("a", range(20))
    jobs.review("a", {0: "c3"})
    classes = ["new", "c0", "c1", "c2"]
    configure(classes=classes, head='renamed_classes = { c3 = "new" }')
    jobs.classify("b", range(20, 40), "a")
    configure(classes=classes, each='label_map = { c3 = "new" }')
    jobs.review("a", {1: "c3"})
    jobs.classify("c", range(10), "b")
    assert reviewed("c") == {0: "new", 1: "new"}


def test_a_review_teaches_through_the_answers_of_a_later_version(jobs):
    jobs.classify("a", range(20))
    jobs.review("a", labels_of(range(5)))
    configure(each='answer = "scores"')
    assert jobs.learnt("b", [0, 1, 2, 2], "a") == (3, 3)
    assert jobs.learnt("c", range(100, 110), "b") == (13, 3)


def test_a_dispute_is_marked_until_some_job_settles_it(jobs, run):
    jobs.classify("a", range(3))
    jobs.disagree("a")
    jobs.classify("b", range(20, 40), "a")
    printed = jobs.classify("c", range(40), "b")
    assert [row["needs_review"] for row in read_output("c.csv")] == ["true"] * 3 + ["false"] * 37
    assert (reviewed("c"), "still disagree on 3 items" in printed) == ({}, True)
    audit = json.loads(run("evaluate", journal("c"), "--json")[1])["audit"]
    assert audit["reviewers"]["disputed"] == 3
    run("review", "c.csv", "--export", "sheet.csv", "--count", 40)
    assert {int(row["id"]) for row in read_output("sheet.csv")} >= {0, 1, 2}
    jobs.review("c", {0: "c2"})
    jobs.classify("d", range(4), "c")
    assert [row["needs_review"] for row in read_output("d.csv")] == [
        "false",
        "true",
        "true",
        "false",
    ]
    assert reviewed("d") == {0: "c2"}


def test_the_sample_of_a_chain_is_bounded_and_has_every_label(jobs, monkeypatch):
    monkeypatch.setattr(earlier, "MOST_SAMPLED_ITEMS", 25)
    for day in range(4):
        jobs.classify(f"d{day}", range(20 * day, 20 * day + 20), [f"d{day - 1}"] if day else [])
        jobs.review(f"d{day}", labels_of([20 * day]))
    assert jobs.learnt("new", range(100, 110), ["d3"]) == (10 + 25 + 4, 4)


def test_a_journal_holds_no_item_and_no_key(jobs):
    configure(head='key_file = "first.secret"')
    jobs.classify("a", range(20))
    configure()
    jobs.classify("b", range(10, 30), "a")
    content, secret = Path(journal("b")).read_bytes(), Path("first.secret").read_bytes().strip()
    for text in (b"item 1", secret, secret.hex().encode()):
        assert text not in content + Path(journal("b") + ".key").read_bytes()


def test_without_the_last_key_the_older_labels_stop_the_job(jobs, two_days):
    remove("a")
    Path(journal("b") + ".key").unlink()
    assert "b.csv.journal.db.key" in jobs.classify("c", range(10), "b", code=2)
    assert not panel.calls


@pytest.mark.parametrize("has_text", [False, True])
def test_combine_hands_on_reviews_but_not_to_an_id_that_is_used_again(jobs, run, has_text):
    def combine(name, rows, *before):
        votes = DATA.probabilities[rows, :3].argmax(axis=2)
        table = [
            {"id": n}
            | ({"text": f"the item number {row}"} if has_text else {})
            | {f"p{j}": f"c{k}" for j, k in enumerate(own)}
            for n, (row, own) in enumerate(zip(rows, votes, strict=True))
        ]
        write_rows("in.csv", table)
        flags = [f"--learn-from={journal(each)}" for each in before]
        flags += ["--providers", "p0,p1,p2", "--output", f"{name}.csv"]
        code, printed = run("combine", "in.csv", *flags)
        assert code == 0, printed

    combine("a", np.arange(100))
    jobs.review("a", labels_of(range(5), "c3"))
    combine("b", np.arange(100, 200), "a")
    remove("a")
    combine("c", np.arange(200, 300), "b")
    combine("d", np.arange(100), "c")
    assert (reviewed("b"), reviewed("c")) == ({}, {})
    assert reviewed("d") == labels_of(range(5), "c3")


@pytest.mark.parametrize("name", ["answers.db", "answers.npz"])
def test_a_recording_is_handed_on_too(jobs, run, name):
    configure(head='record = "answers.db"')
    with Aggregator.from_config("providers.toml").blocking() as agg:
        for n, result in enumerate(agg.classify_many(f"item {n}" for n in range(30))):
            if n < 10:
                agg.teach(result, f"c{TRUTH[n]}")
    run("export", "answers.db", "--output", "answers.npz")
    configure()
    jobs.classify("a", range(100, 110), "", "--learn-from", name)
    Path(name).touch()
    assert jobs.learnt("b", range(200, 210), "a") == (50, 10)
    Path(name).unlink()
    assert jobs.learnt("c", range(300, 310), "b") == (60, 10)


def test_a_renamed_tag_gets_an_older_jobs_later_labels(jobs):
    def label_first_day(count):
        rows = [{"text": f"item {n}", "tags": "spam" * (n < count)} for n in range(10)]
        write_rows("in.csv", rows)
        flags = "--config", "old.toml", "--labels-column", "tags", "--output", "a.csv"
        assert jobs.run("classify", "in.csv", "--column", "text", *flags)[0] == 0

    questions.configure("tags")
    shutil.copy("providers.toml", "old.toml")
    label_first_day(1)
    text = Path("old.toml").read_text().replace("spam", "junk", 1)
    Path("providers.toml").write_text(f'renamed_classes = {{ spam = "junk" }}\n{text}')
    jobs.classify("b", range(20, 30), "a")
    label_first_day(2)
    jobs.classify("c", range(3), "b")
    rows = read_output("c.csv")
    assert [row["labels"] for row in rows if row["reviewed"] == "true"] == ['["junk"]'] * 2


@pytest.mark.parametrize("key", ["earlier files", "earlier part *"])
def test_a_damaged_copy_stops_the_job_before_any_call(jobs, two_days, key):
    edit_journal("b", f"UPDATE properties SET value = x'00' WHERE key GLOB '{key}'")
    assert "is damaged" in jobs.classify("c", range(100), "b", code=2)
    assert not panel.calls
