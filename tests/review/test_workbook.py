"""The review sheet as a workbook. `make conformance` tries it in LibreOffice."""

import json
import re
import stat
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.job.panel import read_output, write_input, write_rows
from tests.review.risky import Job

calamine = pytest.importorskip("python_calamine")
xlsxwriter = pytest.importorskip("xlsxwriter")


def tab(name="Review", path="todo.xlsx"):
    with calamine.CalamineWorkbook.from_path(path) as book:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False
        )


def markup():
    with ZipFile("todo.xlsx") as archive:
        return archive.read("xl/worksheets/sheet1.xml").decode()


def lists():
    """Return the entries of each drop-down list, by the cells that have it."""
    found = re.findall(r'sqref="(\S+)"><formula1>Guide!\$A\$(\d+):\$A\$(\d+)<', markup())
    names = [row[0] for row in tab("Guide")]
    return {cells: names[int(first) - 1 : int(last)] for cells, first, last in found}


def fill_in(labels_for, path="todo.xlsx"):
    """`labels_for` takes a row's id, and gives the last cells of the row."""
    (names, *rows), guide = tab(path=path), tab("Guide", path)
    for row in rows:
        labels = labels_for(int(row[1]))
        row[-len(labels) :] = labels
    with xlsxwriter.Workbook(path) as book:
        for name, grid in ("Review", [names, *rows]), ("Guide", guide):
            sheet = book.add_worksheet(name)
            for n, row in enumerate(grid):
                sheet.write_row(n, 0, row)


def test_a_thousand_classes_can_be_picked(run):
    classes = ["label", "007", *(f"kind, number {n}" for n in range(998))]
    job = Job(run, classes, n_rows=4)
    job.export("todo.xlsx")
    assert lists() == {"D2:D5": classes}
    assert stat.S_IMODE(Path("todo.xlsx").stat().st_mode) == 0o600
    fill_in(lambda n: [classes[-n]])
    assert job.labels_from("todo.xlsx") == {n: classes[-n] for n in range(4)}


def test_text_is_trusted_and_a_number_is_not(run):
    job = Job(run, ["2.1", "2.10"])
    job.export("todo.xlsx")
    assert lists() == {"D2:D3": ["[2.1]", "2.10"]}
    fill_in(lambda n: [job.classes[n]])
    assert job.labels_from("todo.xlsx") == {0: "2.1", 1: "2.10"}
    fill_in(lambda _: [2.1])
    assert "for certain" in run("review", "out.csv", "--import", "todo.xlsx")[1]


def test_items_stay_text(run):
    same = ["=1+1", "{=A1}", "https://example.com", "007", "<r><t>x</t></r>", "_x0041_", "a\nb"]
    shown = {text: text for text in same} | {"a\x01b\r\nc": "a\ufffdb\nc"}
    rows = [{"text": x, "a": "p", "b": "q"} for x in [*shown, "😀" * 20_000]]
    write_rows("in.csv", rows)
    assert run("combine", "in.csv", "--providers", "a,b", "--output", "out.csv")[0] == 0
    assert run("review", "out.csv", "--export", "todo.xlsx")[0] == 0
    *texts, longest = sorted((row[1] for row in tab()[1:]), key=len)
    assert set(texts) == set(shown.values())
    assert re.fullmatch(r"😀{16000,16383} \[The rest does not fit in a cell.\]", longest)
    assert not re.search("<f[ >]|hyperlink", markup())


def test_each_question_has_its_list_and_its_text(run):
    provider = f'[[providers]]\nname = "p"\nfunction = "{__name__}:answer"\nanswer = "label"\n'
    Path("providers.toml").write_text(
        f'instruction = "Read the ticket."\n{provider}'
        '[[questions]]\nname = "topic"\nclasses = ["a", "b"]\ndescriptions = { b = "Bills." }\n'
        '[[questions]]\nname = "grade"\nclasses = ["1", "2", "3"]\nordinal = true\n'
        'instruction = "How urgent?"\n'
    )
    write_input(range(2))
    command = "classify", "in.csv", "--column", "text", "--output", "out.csv"
    assert run(*command)[0] == 0
    run("review", "out.csv", "--export", "todo.xlsx")
    assert lists() == {"D2:D3": ["a", "b"], "E2:E3": ["1", "2", "3"]}
    guide = json.dumps(tab("Guide"))
    assert [x for x in ("Read the ticket.", '"b", "Bills."', "How urgent?") if x not in guide] == []
    fill_in(lambda _: ["b", 3])
    assert run("review", "out.csv", "--import", "todo.xlsx")[0] == 0
    run(*command)
    assert {(row["topic_label"], row["grade_label"]) for row in read_output()} == {("b", "3")}


def answer(_):
    return {"topic": "a", "grade": "1"}


def test_several_labels_may_be_typed(run):
    job = Job(run, ["hate", "spam"], "--multi-label")
    job.export("todo.xlsx")
    assert lists() == {"D2:D3": ["none", "hate", "spam"]}
    assert "showErrorMessage" not in markup()
    fill_in(lambda n: [["none", "hate; spam"][n]])
    found = job.labels_from("todo.xlsx")
    assert {n: json.loads(x) for n, x in found.items()} == {0: [], 1: ["hate", "spam"]}


def test_a_team_and_a_search_take_workbooks(run):
    job = Job(run, ["a", "b"], n_rows=20)
    for name in "ann", "bob":
        job.export(f"{name}.xlsx", "--reviewer", name, "--overlap", 1, "--count", 4)
    for name, label in ("ann", "a"), ("bob", "b"):
        fill_in(lambda _, label=label: [label], f"{name}.xlsx")
        _, printed = run("review", "out.csv", "--import", f"{name}.xlsx", "--reviewer", name)
    assert "4 of them disagree" in printed
    job.export("todo.xlsx", "--find", "b", "--count", 3, "--overlap", 0)
    fill_in(lambda _: ["b"])
    assert "3 are new" in run("review", "out.csv", "--import", "todo.xlsx")[1]


@pytest.mark.parametrize("label", ["a", "no such class"])
def test_a_workbook_that_holds_work_is_kept(run, label):
    job = Job(run, ["a", "b"])
    job.export("todo.xlsx")
    assert "is kept" not in job.export("todo.xlsx")
    fill_in(lambda _: [label])
    filled = Path("todo.xlsx").read_bytes()
    assert run("review", "out.csv", "--export", "todo.xlsx")[0] == 2
    assert Path("todo.xlsx").read_bytes() == filled
    job.export("todo.xlsx", "--overwrite")
    assert Path("todo.edited.xlsx").read_bytes() == filled


def test_a_missing_library_names_the_extra(run, monkeypatch):
    Job(run, ["a", "b"])
    monkeypatch.setattr("aggregator.review.spreadsheet.find_spec", lambda _: None)
    code, printed = run("review", "out.csv", "--export", "todo.xlsx")
    assert code == 2
    assert "`files` extra" in printed
