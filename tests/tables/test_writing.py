import csv
import errno
import os
import resource

import pytest

from aggregator import ConfigError
from aggregator.storage.atomic import replacing
from aggregator.tables import (
    ReadOptions,
    WriteOptions,
    open_table,
    write_table,
)
from tests.tables.common import OUTPUTS, SECRET, convert, records

ADDED = {"label": str, "confidence": float, "sure": bool}


@pytest.mark.parametrize("suffix", OUTPUTS)
def test_a_clash_loses_neither_column(save, tmp_path, suffix):
    output = tmp_path / f"out{suffix}"
    path = save("in.csv", "text, Label,input_label\n007,old,older\nNA,x,y\n")
    with open_table(path, ReadOptions(["text"])) as table:
        added = [["new", 0.25, True], [None, None, None]]
        rows = ([*row.cells, *new] for row, new in zip(table.rows(), added, strict=True))
        with replacing(output) as file:
            renames = write_table(file, output, WriteOptions(), table, ADDED, rows)
    assert renames == {" Label": "input_Label_2"}
    first, second = records(output)
    assert list(first) == ["text", "input_Label_2", "input_label", *ADDED]
    new = ["0.25", "true"] if suffix == ".csv" else [0.25, True]
    assert list(first.values()) == ["007", "old", "older", "new", *new]
    assert not any(second[name] for name in ADDED)
    assert output.stat().st_mode & 0o077 == 0


def test_blank_and_repeated_names_survive(save):
    path = save("in.csv", ",text,note,note\n1,a,b,c\n")
    assert convert(path, ".csv", "text").read_text() == ",text,note,note,label\n1,a,b,c,yes\n"
    expected = {"column_1": "1", "text": "a", "note_1": "b", "note_2": "c", "label": "yes"}
    for suffix in (".jsonl", ".parquet"):
        assert records(convert(path, suffix, "text")) == [expected]


@pytest.mark.parametrize("suffix", OUTPUTS)
def test_a_header_alone_gives_an_empty_output(save, suffix):
    assert records(convert(save("in.csv", "id,text\n"), suffix, "text")) == []


def test_text_never_becomes_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\n=1", "\uff1d1", "-inf"]
    harmless = ["-5", "-1.5e-3", "-1,5", "+44", "-3%", "a=b", "a\r=1"]
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["=head", "id"], *([text, 1] for text in formulas + harmless)])
    written = [row["'=head"] for row in records(convert(tmp_path / "in.csv", ".csv", "id"))]
    assert written == [f"'{text}" for text in formulas] + harmless


def test_the_delimiter_and_encoding_can_be_chosen(save):
    path = save("in.txt", "é\n")
    output = convert(path, ".csv", output_delimiter=";", output_encoding="cp1252")
    assert output.read_bytes() == b"text;label\r\n\xe9;yes\r\n"
    assert convert(path, ".tsv").read_bytes() == "text\tlabel\r\né\tyes\r\n".encode()


@pytest.mark.parametrize(
    ("name", "content", "reading", "suffix", "writing", "expected"),
    [
        ("in.csv", "id;text\n1;é, b\n", {}, ".csv", {}, "id;text;label\r\n1;é, b;yes\r\n"),
        ("in.csv", "\ufeffid|text\n", {}, ".csv", {}, "\ufeffid|text|label\r\n"),
        ("in.csv", "\ufefftext\n", {"encoding": "utf-8"}, ".csv", {}, "\ufefftext,label\r\n"),
        ("in.csv", "id\ttext\n", {}, ".csv", {}, "id\ttext\tlabel\r\n"),
        ("in.tsv", "id\ttext\n", {}, ".csv", {}, "id,text,label\r\n"),
        ("in.csv", "\ufeffid;text\n", {}, ".tsv", {}, "\ufeffid\ttext\tlabel\r\n"),
        ("in.csv", "text\na; b\n", {}, ".csv", {}, "text,label\r\na; b,yes\r\n"),
        ("in.csv", "text\n", {"delimiter": ";"}, ".csv", {}, "text;label\r\n"),
        (
            "in.txt",
            "\ufeffa\n",
            {"input_format": "lines"},
            ".csv",
            {},
            "\ufefftext,label\r\na,yes\r\n",
        ),
        (
            "in.csv",
            "é;text\n".encode("cp1252"),
            {"encoding": "cp1252"},
            ".csv",
            {},
            "é;text;label\r\n",
        ),
        (
            "in.csv",
            "text\n".encode("utf-16"),
            {"encoding": "utf-16"},
            ".csv",
            {},
            "text,label\r\n",
        ),
        ("in.csv", "\ufefftext\na\n", {}, ".jsonl", {}, '{"text":"a","label":"yes"}\n'),
        (
            "in.csv",
            "\ufeffid;text\n",
            {},
            ".csv",
            {"output_delimiter": ",", "output_encoding": "utf-8"},
            "id,text,label\r\n",
        ),
    ],
)
def test_the_output_is_written_like_the_input(
    save, tmp_path, name, content, reading, suffix, writing, expected
):
    output = tmp_path / f"out{suffix}"
    with open_table(save(name, content), ReadOptions(["text"], **reading)) as table:
        rows = ([*row.cells, "yes"] for row in table.rows())
        with replacing(output) as file:
            write_table(file, output, WriteOptions(**writing), table, {"label": str}, rows)
    assert output.read_bytes().decode() == expected


def test_no_number_among_semicolons_passes_for_thousands(save, tmp_path):
    output, numbers = tmp_path / "out.csv", [0.875, -1.125, 0.75, 1.5e-07, 0.0625]
    path = save("in.csv", "id;text\n")
    with open_table(path, ReadOptions(["text"])) as table, replacing(output) as file:
        write_table(file, output, WriteOptions(), table, {}, [numbers])
    assert output.read_text().splitlines()[1] == "0.8750;-1.1250;0.75;1.5e-07;0.0625"


def test_a_character_that_the_encoding_lacks_is_not_lost_or_quoted(save, tmp_path):
    with pytest.raises(ConfigError, match=r"Row 3 .* --output-encoding") as caught:
        convert(save("in.txt", f"a\n{SECRET} 遁\n"), ".csv", output_encoding="cp1252")
    assert caught.value.__context__ is None
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


@pytest.mark.parametrize("suffix", OUTPUTS)
def test_a_full_disk_leaves_the_old_output(save, tmp_path, suffix):
    path = save("in.txt", "".join(f"{hash(str(n))}\n" for n in range(5000)))
    output = save(f"out{suffix}", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            convert(path, suffix)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {path, output}
