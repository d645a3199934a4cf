"""Inputs and true labels as other tools write them."""

import json
from pathlib import Path

import pytest

from aggregator import InputError
from aggregator.tables.class_reader import ClassReader
from tests.job import panel
from tests.job.panel import read_output

RECORDS = [{"text": "item 1"}, {"text": "item 2"}]


@pytest.fixture
def classify_file(classify, run):
    return lambda name, *more: run(
        "classify", name, "--column", "text", "--output", "out.csv", *more
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *[("1.0", 0), (1.0, 0), ("[1]", 0), ("CAFE\u0301", 1), ("['café']", 1), (["café"], 1)],
        *[({"choices": ["café"]}, 1), ("__label__café", 1), ("none", 2)],
        *[("NA", -1), ("-1", -1), (float("nan"), -1), ("#N/A", -1), ("[]", -1)],
    ],
)
def test_true_labels(cell, expected):
    assert ClassReader(["1", "café", "None"]).read(cell, "row 1") == expected


@pytest.mark.parametrize(
    ("cell", "is_shown"), [("2", True), ('["1", "café"]', True), ("My name is on this", False)]
)
def test_an_unknown_label_is_shown_unless_it_may_be_an_item(cell, is_shown):
    with pytest.raises(InputError, match="row 1 is not a class") as caught:
        ClassReader(["1", "café"]).read(cell, "row 1")
    assert (cell in str(caught.value)) == is_shown


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(classify_file, indent):
    Path("in.json").write_text(json.dumps(RECORDS, indent=indent))
    assert "is one JSON array" in classify_file("in.json", "--input-format", "jsonl")[1]
    assert classify_file("in.json")[0] == 0
    assert [row["text"] for row in read_output()] == ["item 1", "item 2"]
    Path("in.json").write_text("\n".join(map(json.dumps, RECORDS)))
    assert "use --input-format jsonl" in classify_file("in.json")[1]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "id,text\n1,item 1 ASCII\n2,item 2 {}\n"),
        ("in.jsonl", '{{"text": "item 1 ASCII"}}\n{{"text": "item 2 {}"}}\n'),
        ("in.txt", "item 1 ASCII\nitem 2 {}\n"),
    ],
)
def test_another_encoding_needs_its_flag(classify, run, name, content, encoding):
    word = "café" if encoding == "cp1252" else "tea"
    Path(name).write_text(content.format(word), encoding)
    command = ["classify", name, "--output", "out.csv"]
    if name != "in.txt":
        command += ["--column", "text"]
    panel.calls.clear()
    code, printed = run(*command)
    assert code != 0
    assert "is not UTF-8 text. Name its encoding with --encoding" in printed
    assert not panel.calls

    assert run(*command, "--encoding", encoding)[0] == 0
    assert [row["text"] for row in read_output()] == ["item 1 ASCII", f"item 2 {word}"]


def test_a_cut_emoji_is_named(classify_file):
    lines = [{"text": "item 1 😀"}, {"text": "item 2 😀 \ud83d"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    classify_file("in.jsonl")
    assert ["half of a character" in row["error"] for row in read_output()] == [False, True]


@pytest.mark.parametrize(
    ("body", "is_doubtful"),
    [('1,"item 1,a\n2,item 2,b\n3,item 3 15",c', True), ('1,"item 1\nand more, too",a', False)],
)
def test_a_stray_quotation_mark_merges_no_rows_silently(classify_file, body, is_doubtful):
    Path("in.csv").write_text(f"id,text,note\n{body}\n")
    assert ("--no-quotes" in classify_file("in.csv", "--dry-run")[1]) == is_doubtful


def test_a_cell_that_the_workbook_reader_chokes_on_is_a_plain_error(classify_file):
    import xlsxwriter

    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", "item 1"])
        sheet.write(1, 1, -1e15, book.add_format({"num_format": "[h]:mm:ss"}))
    code, printed = classify_file("in.xlsx")
    assert (code, "Save it as CSV" in printed) == (2, True)


def test_a_stray_quotation_mark_is_noticed_across_a_short_row(run):
    panel.configure()
    Path("in.tsv").write_text('id\ttext\tg\n1\t"item 1\t1\n2\tshort\n3\tof 15"\t3\n4\titem 4\t4\n')
    printed = run("classify", "in.tsv", "--column", "text", "--output", "out.csv", "--dry-run")[1]
    assert "--no-quotes" in printed


def test_a_code_for_no_label_can_be_named(classify_file):
    Path("in.csv").write_text(f"text,known\nitem 1,-99\nitem 2,{panel.CLASSES[0]}\n")
    assert "is not a class" in classify_file("in.csv", "--labels-column", "known")[1]
    assert classify_file("in.csv", "--labels-column", "known", "--missing", "-99")[0] == 0
    assert [row["reviewed"] for row in read_output()] == ["false", "true"]
