"""Look around a job's rows."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from PIL import Image

from aggregator import Aggregator, InputError, Item
from aggregator.review.items import ShownItems
from aggregator.review.lookup import Filter, find_rows, row_numbered
from tests import questions
from tests.job import panel
from tests.review.looking import every_row, opened


def where(mask):
    return np.flatnonzero(mask).tolist()


def by_length(item):
    return {"a": len(item) % 2, "b": 1 - len(item) % 2}


@pytest.fixture
def any_items(run):
    def classify(source, *flags):
        table = f'[[providers]]\nname = "{{}}"\nfunction = "{__name__}:by_length"\n'
        tables = "".join(map(table.format, "pqr"))
        Path("providers.toml").write_text(f'classes = ["a", "b"]\n{tables}')
        code, printed = run("classify", source, "--output", "out.csv", *flags)
        assert code == 0, printed
        return opened()

    return classify


@pytest.mark.parametrize("most_examined", [70, 100_000])
def test_filters_combine_and_pages_miss_no_row(classify, monkeypatch, most_examined):
    monkeypatch.setattr("aggregator.review.lookup._MOST_EXAMINED", most_examined)
    monkeypatch.setattr("aggregator.review.lookup._ROWS_AT_ONCE", 30)
    votes = panel.DATA.votes[:400, :3]
    frame = pd.DataFrame({"text": [f"item {n}" for n in range(400)], "known": None})
    frame.loc[:2, "known"] = [f"c{(k + 1) % 4}" for k in panel.DATA.truth[:3]]
    frame.to_csv("in.csv", index=False)
    classify("--labels-column", "known")
    labels = pd.read_csv("out.csv")["label"]
    has_one = frame["text"].str.contains("1")
    with opened() as project:
        assert every_row(project) == list(range(400))
        for name in panel.CLASSES:
            assert every_row(project, label=name) == where(labels == name)
        assert every_row(project, said="c2") == where((votes == 2).any(axis=1))
        assert every_row(project, provider="p1", said="c2") == where(votes[:, 1] == 2)
        found = every_row(project, label="c0", provider="p0", said="c0", words="1 ITEM")
        assert found == where((labels == "c0") & (votes[:, 0] == 0) & has_one)
        among = np.random.default_rng(0).permutation(400)[:300]
        assert every_row(project, among) == among.tolist()
        assert every_row(project, among, words="1") == [row for row in among if has_one[row]]
        assert every_row(project, among[:0], label="c0", words="1") == []


def test_unknown_names_are_refused(classify):
    classify()
    with opened() as project:
        for wanted, message in [
            ({"label": "c9"}, "'c9' is not a class"),
            ({"said": "c9"}, "'c9' is not a class"),
            ({"provider": "p11"}, "not a provider; did you mean 'p1'"),
            ({"question": "tone"}, "only one question"),
        ]:
            with pytest.raises(InputError, match=message):
                every_row(project, **wanted)


def test_several_questions(classify):
    questions.configure("both")
    classify()
    with opened() as project:
        found = every_row(project, question="stars", provider="both1", said="2")
        assert found == where(questions.GRADES[:60, 1] == 2)
        found = every_row(project, question="tone", label="c1")
        assert found == where(pd.read_csv("out.csv")["tone_label"] == "c1")
        assert len(every_row(project, provider="both1")) == 60
        with pytest.raises(InputError, match="which question"):
            every_row(project, label="c1")
        with pytest.raises(InputError, match="not a question"):
            every_row(project, question="mood")


def test_multi_label_names_a_class_that_holds(classify):
    questions.configure("tags")
    classify()
    with opened() as project:
        found = every_row(project, provider="tags2", said="spam")
        assert found == where(questions.SCORES[:60, 2, 1] > 0.5)
        holds = pd.read_csv("out.csv")["labels"].str.contains("hate", na=False)
        assert every_row(project, label="hate") == where(holds)
        with pytest.raises(InputError, match="'yes' is not a class"):
            every_row(project, label="yes")


def test_a_pooled_crowd_is_filtered_by_worker(run):
    pairs = [(task, (task + 7 * n) % 40) for task in range(200) for n in range(3)]
    frame = pd.DataFrame(pairs, columns=["task", "worker"])
    frame["label"] = np.where((frame.task % 2 == 0) ^ (frame.index % 7 == 0), "cat", "dog")
    frame.to_csv("in.csv", index=False)
    run("combine", "in.csv", "--output", "out.csv", "--long", "task,worker,label")
    own = frame[frame.worker == 3]
    with opened() as project:
        assert project.worklist.refit()[""].evidence.crowd
        assert every_row(project, provider="3") == own.task.tolist()
        assert every_row(project, provider="3", said="cat") == [*own.task[own.label == "cat"]]


def test_a_row_that_a_stream_recorded_twice_is_listed_once_in_the_order_of_the_file(classify):
    for _ in range(2):
        with Aggregator.from_config("providers.toml", record="answers.db").blocking() as agg:
            list(agg.classify_many(Item(f"item {n}", id=n) for n in (9, 700, 2, 5)))
    with opened("answers.db", "in.csv", "id", ["text"]) as project:
        assert every_row(project) == [2, 5, 9]
        assert every_row(project, np.arange(8), words="item 9") == [9, 9]
        assert project.positions[row_numbered(project, 6)] == 5
        with pytest.raises(InputError, match="has not seen"):
            row_numbered(project, 4)


def test_words_ignore_order_case_accents_and_form(any_items):
    texts = [
        "Crème brûlée in der Straße",
        unicodedata.normalize("NFD", "CRÈME 한국 Łódź"),
        "x" * 150_000 + " creme",
        '{"note": "cr\\u00e8me"}',
        "don\u2019t \uff21\uff34\uff2d",
    ]
    pd.DataFrame({"text": texts, "other": "unseen"}).to_csv("in.csv", index=False)
    with any_items("in.csv", "--column", "text") as project:
        for words, rows in [
            ("crème", [0, 1, 2, 3]),
            ("STRASSE  brulee", [0]),
            ("lodz 한국", [1]),
            ("하", []),
            ("atm don't", [4]),
            ("creme atm", []),
            ("unseen", []),
            (".*", []),
        ]:
            assert every_row(project, words=words) == rows, words


def test_a_number_leads_to_its_row_or_says_why_not(classify):
    Path("in.csv").write_text("id,text\n1,item 1\n2,\n3,item none\n4,item 4\n")
    classify()
    with opened() as project:
        assert project.positions[row_numbered(project, 4)] == 3
        assert every_row(project, provider="p0") == [0, 3]
        assert 1 not in every_row(project)
        for number in 0, -1, 5, 10**30:
            with pytest.raises(InputError, match="from 1 to 4"):
                row_numbered(project, number)
        with pytest.raises(InputError, match="row 2 has no item"):
            row_numbered(project, 2)
        with pytest.raises(InputError, match="row 3 has no answers"):
            row_numbered(project, 3)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx", "images", "wide", "long"])
def test_many_threads_may_look_at_once(any_items, run, monkeypatch, kind):
    monkeypatch.setattr("aggregator.review.items._MOST_BYTES", 2000)
    names = [f"n{n:03}.png" for n in range(120)]
    frame = pd.DataFrame({"text": names})
    if kind == "images":
        Path("in").mkdir()
        for n, name in enumerate(names):
            Image.new("L", (n + 1, 2)).save(f"in/{name}")
        job = any_items("in")
    elif kind in ("wide", "long"):
        frame[["p", "q", "r"]] = [["ab"[n % 2]] * 3 for n in range(120)]
        flags = ["--providers", "p,q,r"] if kind == "wide" else ["--long", "text,variable,value"]
        (frame if kind == "wide" else frame.melt("text")).to_csv("in.csv", index=False)
        run("combine", "in.csv", "--output", "out.csv", *flags)
        job = opened()
    else:
        frame.to_csv("in.csv", index=False)
        frame.to_json("in.jsonl", orient="records", lines=True)
        frame.to_parquet("in.parquet")
        with xlsxwriter.Workbook("in.xlsx") as book:
            book.add_worksheet().write_column(0, 0, ["text", *names])
        job = any_items(f"in.{kind}", "--column", "text")

    with job as project:
        items, fits = ShownItems(project.table, project.positions), project.worklist.refit()

        def look(row):
            if row % 20 == 0:
                items.load(project.worklist.plan(5, will_draw=False).doubtful)
            wanted = Filter(provider="p", words=names[row].upper())
            assert find_rows(project, fits, wanted, None, 0) == ([row], None)
            (field,) = items.shown(row)
            assert items.starts_of([row])[0] == names[row]
            return field["text"] or field["file"]

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(look, range(120))) == names
