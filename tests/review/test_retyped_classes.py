"""A class that a spreadsheet rewrites comes back as itself, or is refused."""

import json
from pathlib import Path

import pytest

from aggregator import InputError
from aggregator.tables.saved_labels import SavedLabelReader
from tests.job.panel import read_output, write_rows
from tests.review.risky import RISKY, Job
from tests.review.test_spreadsheet import read

SAVED_AS = {
    "2.10": ["2.1", "2,1", "02. Oct"],
    "007": ["7"],
    "1-5": ["5-Jan", "01-May", "01/05/27", "2027-01-05", "01.05.2027"],
    "1-50": ["Jan-50", "1950-01-01"],
    "1/2": ["2-Jan", "1/2/2027", "0.5"],
    "1 1/2": ["1.5"],
    "13:30": ["01:30:00 PM", "13:30:00"],
    "1e3": ["1.00E+03", "1,00E+03", "1000"],
    "50%": ["50.00%", "50,00 %", "0.5"],
    "$5": ["$5.00", "5"],
    "1,000": ["1000", "1"],
    "+1": ["1"],
    "2-": ["-2"],
    "(1)": ["-1"],
    "MARCH1": ["1-Mar", "Mar-01"],
    "SEPT2": ["2-Sep"],
    "123456789012345678": ["1.23457E+17", "1.23456789012346E+017", "123456789012345000"],
}
PAIRS = [(name, cell) for name, cells in SAVED_AS.items() for cell in cells]


@pytest.mark.parametrize(("name", "cell"), [*PAIRS, ("true", "WAHR"), ("False", "FAUX")])
def test_a_rewritten_name_is_its_class(name, cell):
    assert SavedLabelReader(["other", "9.75", "9-11", name]).read(cell, "row 2") == 3


@pytest.mark.parametrize(("name", "cell"), [*PAIRS, ("-1-5", "-6"), ("=1+1", "2")])
def test_a_class_that_another_may_have_become_needs_brackets(name, cell):
    reader = SavedLabelReader([name, cell])
    with pytest.raises(InputError, match="row 2 is not a class for certain"):
        reader.read(cell, "row 2")
    assert [reader.read(f"[{x}]", "row 2") for x in (name, cell)] == [0, 1]


@pytest.mark.parametrize(
    "classes",
    [
        ["0.5", "1", "1.5", "15", "-1"],
        ["1-5", "5-1", "1.1", "1.1.1", "1.2.3", "1.3.2"],
        ["16:9", "9:16", "$5", "€5", "5%"],
        ["true", "false", "1", "0"],
        ["123456789012345678", "123456789012345679"],
    ],
)
def test_a_name_that_no_other_becomes_is_read_as_it_is(classes):
    reader = SavedLabelReader(classes)
    assert [classes[reader.read(name, "row 2")] for name in classes] == classes


@pytest.mark.parametrize(
    ("classes", "cell"),
    [
        (["1-5", "5-1"], "5-Jan"),
        (["1-1", "1-50"], "1950-01-01"),
        (["2.1", "2.2"], "2.1.10"),
        (["-1-5", "other"], "7"),
        (["-1-0", "other"], "-1"),
    ],
)
def test_no_class_is_guessed(classes, cell):
    with pytest.raises(InputError, match="is not a class"):
        SavedLabelReader(classes).read(cell, "row 2")


def test_a_former_name_may_have_been_rewritten_too():
    reader = SavedLabelReader(["2.1", "new"], {"2.10": "new"})
    assert reader.is_ambiguous("2.1")
    assert reader.read("[2.10]", "row 2") == 1


def test_a_list_is_read_by_the_same_rule():
    reader = SavedLabelReader(["2.1", "2.10", "1-5", "1", "10", "2"])
    assert reader.read_list("[2.10]; [1-5]; 1", "it") == {1, 2, 3}
    assert reader.read_list("[2.10]", "it") == {1}
    assert reader.read_list("[2.10, 2]", "it") == {1, 5}
    assert reader.read("[ 2.10 ]", "row 2") == 1
    assert reader.read_list("5-Jan", "it") == {2}
    for cell in "2.1", "2,1", "1,1":
        with pytest.raises(InputError, match="spreadsheet"):
            reader.read_list(cell, "it")


def test_the_guide_of_a_csv_sheet_gives_names_that_come_back(run):
    job = Job(run, RISKY)
    assert "Keep the square brackets" in job.export("todo.csv")
    names = Path("todo.guide.txt").read_text().splitlines()[0].split("one of: ")[1].split(", ")
    assert [name for name in names if not name.startswith("[")] == ["true", "FALSE", "plain"]
    write_rows("todo.csv", [row | {"true_label": names[int(row["id"])]} for row in read()])
    assert job.labels_from("todo.csv") == dict(enumerate(RISKY))


def test_an_ambiguous_sheet_is_neither_imported_nor_replaced(run):
    job = Job(run, ["2.1", "2.10", "2.2"])
    job.export("todo.csv")
    write_rows("todo.csv", [row | {"true_label": "2.1"} for row in read()])
    before = Path("todo.csv").read_bytes()
    code, printed = run("review", "out.csv", "--import", "todo.csv")
    assert code == 2
    assert "Write [2.1] or [2.10]" in printed
    assert run("review", "out.csv", "--export", "todo.csv")[0] == 2
    assert Path("todo.csv").read_bytes() == before


def save_output(**edits):
    rows = [row | {"label": row["label"].replace("2.10", "2.1")} for row in read_output()]
    rows = [row | {"needs_review": "true", "reviewed": ""} for row in rows]
    write_rows("saved.csv", [row | edits.get(f"row_{row['id']}", {}) for row in rows])


def test_a_label_that_a_spreadsheet_rewrote_is_no_correction(run):
    job = Job(run, ["2.1", "2.10", "2.2"], n_rows=6)
    save_output(row_2={"label": "2.10"}, row_4={"label": "[2.1]"})
    assert job.labels_from("saved.csv") == {2: "2.10", 4: "2.1"}
    save_output()
    assert "In data rows 1, 2, 4, 5," in run("review", "out.csv", "--import", "saved.csv")[1]


@pytest.mark.parametrize("edit", [{"label": "2.1"}, {"reviewed": "true"}])
def test_a_persons_ambiguous_label_in_an_output_is_refused(run, edit):
    Job(run, ["2.1", "2.10", "2.2"])
    save_output(**{"row_2" if "label" in edit else "row_1": edit})
    assert "is not a class for certain" in run("review", "out.csv", "--import", "saved.csv")[1]


@pytest.mark.parametrize(
    ("row", "cell", "is_placed"),
    [(0, "7", False), (0, "007", True), (1, "[7]", True), (2, "8", True), (3, "2024-01-02", True)],
)
@pytest.mark.parametrize(
    "job", [["classify", "--column", "text"], ["combine", "--providers=p,q", "--classes=a,b"]]
)
def test_a_correction_never_moves_to_an_item_that_looks_alike(run, job, row, cell, is_placed):
    Path("providers.toml").write_text(
        'classes = ["a", "b"]\n[[providers]]\nname = "p"\n'
        f'function = "{__name__}:always_a"\nanswer = "label"'
    )
    texts = "007", "7", "008", "2024-01-02", "2024-02-01"
    write_rows("in.csv", [{"text": text, "p": "a", "q": "a"} for text in texts])
    command = *job, "in.csv", "--output", "out.csv"
    assert run(*command)[0] == 0
    write_rows("saved.csv", [read_output()[row] | {"text": cell, "label": "b"}])
    code, _ = run("review", "out.csv", "--import", "saved.csv")
    assert code == (0 if is_placed else 2)
    run(*command)
    expected = [json.dumps(is_placed and n == row) for n in range(len(texts))]
    assert [each.get("reviewed", "false") for each in read_output()] == expected


def always_a(_):
    return "a"


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["2.1", "2.1"], None),
        (["2.1", "2.10"], ["2.1", "2.10"]),
        (["[2.10]", "[2.1]"], ["2.10", "2.1"]),
    ],
)
def test_a_column_of_true_labels_may_have_lost_its_zeros(run, known, expected):
    write_rows("in.csv", [{"a": "3", "b": "3", "known": cell} for cell in known])
    flags = "--providers", "a,b", "--classes", "2.1,2.10,3", "--labels-column", "known"
    code, printed = run("combine", "in.csv", "--output", "out.csv", *flags)
    if expected:
        assert [row["label"] for row in read_output()] == expected
    else:
        assert code == 2
        assert "Write [2.1] or [2.10]" in printed
