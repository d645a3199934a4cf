"""What a job's output and its review sheet keep of the user's file."""

import csv
import unicodedata
from pathlib import Path

import pytest

from tests.job import panel

LONG = ("--long", "task,worker,label")
N_ITEMS = 24


def text_of(n):
    return f"Café visit {'again ' * n}\nends"


def long_rows(workers="abc", **columns):
    """Each further column is a function of the item's number and the worker."""
    return [
        {"task": n, "text": text_of(n), "worker": who, "label": ["no", "yes"][vote(n, who)]}
        | {name: cell(n, who) for name, cell in columns.items()}
        for n in range(N_ITEMS)
        for who in workers
    ]


def vote(n, who):
    return (n + (who == "b" and n == 5)) % 2


def load(name, **dialect):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def save(name, rows, encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def combine(run):
    def combine(rows, *more):
        save("in.csv", rows)
        code, printed = run("combine", "in.csv", "--output", "out.csv", *LONG, *more)
        assert code == 0, printed
        return load("out.csv"), " ".join(printed.split())

    return combine


@pytest.fixture
def sheet(run):
    def sheet():
        code, printed = run("review", "out.csv", "--export", "sheet.csv", "--count", N_ITEMS)
        assert code == 0, printed
        return load("sheet.csv")

    return sheet


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: f"\u200b{text} ",
        lambda text: unicodedata.normalize("NFD", text).replace("\n", "\r\n"),
    ],
)
def test_text_stays_though_one_workers_rows_differ_invisibly(combine, sheet, respell):
    output, printed = combine(
        long_rows("ab", text=lambda n, who: respell(text_of(n)) if who == "a" else text_of(n))
    )
    assert [row["text"].split()[1:] for row in output] == [
        text_of(n).split()[1:] for n in range(N_ITEMS)
    ]
    assert "commonest" not in printed
    assert list(sheet()[0]) == ["review_id", "task", "text", "true_label"]


def test_a_few_typos_are_outvoted_and_told(combine, sheet):
    rows = long_rows(topic=lambda n, _: ["food", "drink", "staff"][n % 3])
    for row in rows[:12:3]:
        row["text"] = "A typo"
    rows[0]["topic"] = "fod"
    output, printed = combine(rows)
    assert [row["text"] for row in output] == [text_of(n) for n in range(N_ITEMS)]
    assert output[0]["topic"] == "food"
    assert "In column 'text', the rows of 4 items differ" in printed
    assert list(sheet()[0]) == ["review_id", "task", "text", "topic", "true_label"]


def test_the_answers_own_columns_reach_no_reviewer(combine, sheet):
    output, printed = combine(
        long_rows(
            seconds=lambda n, who: n + ord(who),
            sure=lambda n, who: "hardly" if (n, who) == (3, "a") else "very",
            notes=lambda n, who: f"note {n} by {who}" if (n + ord(who)) % 2 else "",
            why=lambda n, who: f"reason {n}" if who == "c" else "",
            code=vote,
        )
    )
    assert "leaves out 'worker', 'label', 'seconds', 'sure', 'notes'," in printed
    assert list(output[0])[:5] == ["task", "text", "why", "code", "label"]
    assert list(sheet()[0]) == ["review_id", "task", "text", "true_label"]


def test_text_that_is_given_once_for_each_item_is_shown(combine, sheet):
    combine(
        long_rows(
            text=lambda n, who: text_of(n) if who == "a" else "",
            comment=lambda n, who: "hard" if (n, who) == (3, "b") else "",
        )
    )
    assert list(sheet()[0]) == ["review_id", "task", "text", "true_label"]


def test_a_column_that_is_named_stays_however_it_differs(combine):
    output, _ = combine(long_rows(text=lambda n, who: f"{n} for {who}"), "--column", "text")
    assert output[1]["text"] == "1 for a"


def test_reviews_outlast_new_slips_and_sorting(combine, sheet, run):
    rows = long_rows("ab")
    combine(rows)
    lines = sheet()
    save("sheet.csv", [row | {"true_label": "yes"} for row in lines])
    assert run("review", "out.csv", "--import", "sheet.csv")[0] == 0
    first, second = (2 * int(line["task"]) for line in lines[:2])
    rows[first]["text"] = "A typo that comes first"
    rows[second]["text"] += "\u200b"
    for each in (rows, rows[::-1]):
        output, _ = combine(each)
        assert {x["task"] for x in output if x["reviewed"] == "true"} == {x["task"] for x in lines}


def test_groups_that_look_the_same_are_one(combine, run):
    cities = ["New York", "New\u00a0York", "New York\u200b"]
    rows = long_rows(
        city=lambda n, who: cities[(n + ord(who)) % 3] if n % 2 else "Oslo",
        known=lambda n, _: ["no", "yes"][n % 2],
    )
    combine(rows, "--by", "city", "--truth-column", "known")
    printed = run("evaluate", "out.csv.journal.db")[1]
    assert printed.count("York") == printed.count("Oslo") > 0


@pytest.mark.parametrize("delimiter", [";", ":"])
def test_a_long_tables_output_is_written_like_it_and_stands_in_for_it(run, delimiter):
    save("in.csv", long_rows(), "utf-8-sig", delimiter=delimiter)
    named = ["--delimiter", ":"] if delimiter == ":" else []
    assert run("combine", "in.csv", "--output", "out.csv", *LONG, *named)[0] == 0
    assert Path("out.csv").read_bytes().startswith(f"\ufefftask{delimiter}text".encode())
    Path("in.csv").unlink()
    code, printed = run("review", "out.csv", "--export", "sheet.csv")
    assert code == 0, printed


def test_no_call_is_made_for_a_surveys_header_rows(classify):
    Path("in.csv").write_text(
        '\ufeffid;text\nResponse ID;Why?\n"{""ImportId"":""id""}";"{""ImportId"":""QID1""}"\n'
        + "".join(f"R_{n};item {n}\n" for n in range(30)),
        encoding="utf-8",
    )
    code, printed = classify()
    assert code == 0
    assert "2 more header rows" in printed
    assert {item for _, item in panel.calls} == {f"item {n}" for n in range(30)}
    assert Path("out.csv").read_bytes().startswith("\ufeffid;text;label;".encode())


def test_an_item_is_recognised_with_its_accents_split_off(classify):
    for form in ("NFC", "NFD"):
        texts = (unicodedata.normalize(form, f"café {n}") for n in range(30))
        save("in.csv", [{"text": text} for text in texts])
        assert classify()[0] == 0
    assert not panel.calls
