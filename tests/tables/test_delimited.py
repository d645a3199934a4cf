import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggregator._items import MAX_CHARACTERS
from aggregator.tables import Problem
from tests.tables.common import OUTPUTS, SECRET, convert, items, read, records, refusal

CLEAN = 'id,text\n007,"Good, really"\n2,NA\n3,1e5\n4,"遁接\n""so"""\n5,\n'
CELLS = [["007", "Good, really"], ["2", "NA"], ["3", "1e5"], ["4", '遁接\n"so"'], ["5", ""]]


def separated_by(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"Good{delimiter}", "Good,")


SAVED = {
    "clean": CLEAN,
    "semicolons": separated_by(";"),
    "tabs": separated_by("\t"),
    "bars": separated_by("|"),
    "spaces after commas": separated_by(", "),
    "byte-order mark": "\ufeff" + CLEAN.replace("id,", '"id",'),
    "mixed line ends": CLEAN.replace("NA\n", "NA\r\n").replace("1e5\n", "1e5\r"),
    "title": "Reviews, by day, for May\n\n" + CLEAN,
    "padded title": "Reviews,\n" + CLEAN,
    "title with quotes": '"Best" reviews\n' + CLEAN,
    "export details": "From,shop\nOn,Monday\n,\n" + CLEAN,
    "separator line": "sep=;\n" + separated_by(";"),
    "empty rows": "\n" + CLEAN.replace("NA\n", "NA\n\n,\n  \n") + ",,,\n",
    "other header": CLEAN.replace("id,text", "ID, TEXT\u00a0").replace(", T", " ,T"),
    "empty last column": 'id,text,\n007,"Good, really",\n2,NA,\n3,1e5,\n4,"遁接\n""so""",\n5,,\n',
    "short row": CLEAN.replace("5,\n", "5"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_the_clean_result(save, form):
    _, rows = read(save("in [1]*.CSV", SAVED[form]), "text")
    assert [row.cells for row in rows] == CELLS
    assert [row.item for row in rows] == [*(cells[1] for cells in CELLS[:-1]), None]
    assert [row.problem for row in rows] == [None] * 4 + [Problem.EMPTY]


@given(
    st.lists(st.lists(st.text("a,;\t\"'\n\r #|é\0"), min_size=2, max_size=2), max_size=8),
    st.sampled_from(",;\t|"),
)
def test_no_row_is_dropped_merged_or_split(tmp_path_factory, rows, delimiter):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows([["id", "text"], *rows])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.getvalue().encode())
    expected = [row for row in rows if "".join(row).strip()]
    assert [row.cells for row in read(path, "text", multiline=True)[1]] == expected


def test_one_column_keeps_its_commas(save):
    path = save("in.csv", 'text\na, b\nc, d\n"e, f"\n')
    assert items(path, "text") == ["a, b", "c, d", "e, f"]
    assert "--column" in refusal(path)
    assert items(save("in.csv", "text\na, b\nc\nd; e\n")) == ["a, b", "c", "d; e"]


def test_a_title_is_noted(save):
    table, rows = read(save("in.csv", "Reviews\ntext\na\n"), "text")
    assert [row.item for row in rows] == ["a"]
    assert "row 2" in table.notes[0]


def test_a_row_with_too_many_cells_is_refused_and_kept(save):
    table, rows = read(save("in.csv", "id,text\n1,a\n2,b, c, d\n3,e\n"), "text")
    assert table.columns == ["id", "text", "extra_cells"]
    assert [row.cells for row in rows] == [["1", "a", ""], ["2", "b", " c, d"], ["3", "e", ""]]
    assert [row.item for row in rows] == ["a", None, "e"]
    assert "more cells" in rows[1].problem


def test_a_split_that_spills_only_an_empty_cell_is_refused_too(save):
    assert items(save("in.csv", "text,note\na,\nb, c,\n"), "text") == ["a", None]
    assert items(save("in.csv", "text,note\na,x,\nb,y,\n"), "text") == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "columns", "cure"),
    [
        (f"id,text\n1,{SECRET}\n", [], "'id', 'text'"),
        (f"id,text\n1,{SECRET}\n", ["body"], "'id', 'text'"),
        (f"Title\nid,text\n1,{SECRET}\n", [], "--column"),
        (f"Title\n\ntext\n{SECRET}\n", [], "--column"),
        (f"Text\nid,text\n1,{SECRET}\n", ["text"], "--header-row"),
        (f"id,body,kind\n1,{SECRET},text\n2,b,c\n", ["text"], "--header-row"),
        (f"text,text\n{SECRET},b\n", ["text"], "'text_1', 'text_2'"),
        (f'id,text\n1,a\n2,"{SECRET}\n3,c\n', ["text"], "line 3"),
        (f'id,text\n1,"{SECRET}\n2,"b"\n', ["text"], "--no-quotes"),
        (f'id,text,"note\n1,{SECRET},b\n', ["text"], "line 1"),
        (f"text\n{SECRET} café\n".encode("cp1252"), ["text"], "--encoding"),
        (f"text\n{SECRET}\n".encode("utf-16"), ["text"], "--encoding"),
        (f"text\n{SECRET}\n".encode("utf-16-le"), [], "--encoding"),
        (("text\n" + f"{SECRET}\n" * 200_000 + "é").encode("cp1252"), [], "--encoding"),
        ("\ufeff\n", [], "is empty"),
    ],
    ids=range(15),
)
def test_an_unclear_file_is_refused_with_its_cure(save, content, columns, cure):
    assert cure in refusal(save("in.csv", content), *columns)


@pytest.mark.parametrize(
    ("content", "column", "options", "expected"),
    [
        ("Text\nid,text\n1,a\n", "text", {"header_row": 2}, "a"),
        ("1;a\n", "column_2", {"header_row": 0, "delimiter": ";"}, "a"),
        ("id:text\n1:a\n", "text", {"delimiter": ":"}, "a"),
        ('id\ttext\n1\t"a" b\n', "text", {"no_quotes": True, "delimiter": "tab"}, '"a" b'),
        ("text\né\n".encode("cp1252"), "text", {"encoding": "cp1252"}, "é"),
        ("text\né\n".encode("utf-16"), "text", {"encoding": "utf-16"}, "é"),
        ("text,text\na,b\n", "text_2", {}, "b"),
        ("Text,text\na,b\n", "text", {}, "b"),
    ],
)
def test_an_option_settles_it(save, content, column, options, expected):
    assert items(save("in.csv", content), column, **options) == [expected]


def test_several_columns_make_a_dict_under_the_typed_names(save):
    path = save("in.csv", "id,Title,Body \n1,a,b\n2,,c\n3,, \n")
    assert items(path, "title", "body") == [
        {"title": "a", "body": "b"},
        {"title": "", "body": "c"},
        None,
    ]


@pytest.mark.parametrize("suffix", OUTPUTS)
def test_an_overlong_cell_costs_only_its_row(save, suffix):
    long = "x" * (MAX_CHARACTERS + 1)
    path = save("in.csv", f'id,text\n1,"{long}"\n2,b\n')
    assert items(path, "text") == [None, "b"]
    assert [row["text"] for row in records(convert(path, suffix, "text"))] == [long, "b"]
