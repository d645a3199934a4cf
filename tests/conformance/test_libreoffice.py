"""Sheets and outputs go through LibreOffice, in English and German, and come back."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from aggregator.tables import ReadOptions, open_table
from tests.conformance.harness import SCRIPTS
from tests.review.risky import RISKY, Job

SAVED = ["saved.csv", "saved.xlsx", "saved.ods"]
_MODULE = """<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1"
 script:language="StarBasic">{}</script:module>"""
_LOCALE = """<?xml version="1.0" encoding="UTF-8"?>
<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale"><value>{}</value></prop></item></oor:items>"""


class Office:
    """LibreOffice with a profile of its own, which holds the macro in `servers/reviewer.bas`."""

    def __init__(self, program, profile, locale):
        self._command = [program, f"-env:UserInstallation={profile.as_uri()}", "--headless"]
        (profile / "user").mkdir()
        (profile / "user/registrymodifications.xcu").write_text(_LOCALE.format(locale))
        self._run("--terminate_after_init")
        macro = escape((SCRIPTS / "reviewer.bas").read_text())
        (profile / "user/basic/Standard/Module1.xba").write_text(_MODULE.format(macro))

    def fill_in(self, sheet, column, how, entries):
        """`entries` has a text to type, or the place of one to pick, for each row's `id`."""
        with open_table(sheet, ReadOptions(["id"])) as table:
            ids, place = [int(row.item) for row in table.rows()], table.position_of(column)
        lines = [
            f"{n}\t{place}\t{how}\t{entries[x]}\n" for n, x in enumerate(ids, 1) if x in entries
        ]
        Path("entries").write_text("".join(lines))
        self._run("macro:///Standard.Module1.Work", SHEET_FOLDER=str(Path.cwd()), SHEET_NAME=sheet)

    def _run(self, argument, **variables):
        command = [*self._command, argument]
        with subprocess.Popen(command, env=os.environ | variables, process_group=0) as process:
            try:
                assert process.wait(timeout=120) == 0
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module", params=["en-US", "de-DE"])
def office(request, tmp_path_factory):
    named = os.environ.get("AGGREGATOR_SOFFICE")
    if program := shutil.which(named or "soffice"):
        return Office(program, tmp_path_factory.mktemp("profile"), request.param)
    if named:
        pytest.fail(f"AGGREGATOR_SOFFICE: {named} is not a program", pytrace=False)
    pytest.skip("install LibreOffice Calc, or set AGGREGATOR_SOFFICE")


def cells(path, column):
    with open_table(path, ReadOptions(["id"])) as table:
        return {int(row.item): row.cells[table.position_of(column)] for row in table.rows()}


def test_a_class_that_is_picked_in_a_workbook_comes_back(office, run):
    job = Job(run, RISKY)
    job.export("todo.xlsx")
    office.fill_in("todo.xlsx", "true_label", "pick", {n: n for n in range(len(RISKY))})
    for path in SAVED:
        assert job.labels_from(path) == dict(enumerate(RISKY))


def test_a_class_that_is_typed_in_a_workbook_comes_back(office, run):
    job = Job(run, RISKY)
    job.export("todo.xlsx")
    typed = {n: x for n, x in enumerate(RISKY) if x in ("2.10", "007", "1/2", "50%", "=x", "10:30")}
    office.fill_in("todo.xlsx", "true_label", "type", typed)
    for path in SAVED:
        assert {n: x for n, x in cells(path, "true_label").items() if x} == typed
        assert job.labels_from(path) == typed


def test_a_class_that_is_typed_as_the_guide_says_comes_back(office, run):
    job = Job(run, RISKY)
    job.export("todo.csv")
    listed = re.search("one of: (.*)", Path("todo.guide.txt").read_text("utf-8-sig"))[1]
    office.fill_in("todo.csv", "true_label", "type", dict(enumerate(listed.split(", "))))
    for path in SAVED:
        assert job.labels_from(path) == dict(enumerate(RISKY))


def test_a_bare_name_never_becomes_another_class(office, run):
    job = Job(run, RISKY)
    job.export("todo.csv")
    office.fill_in("todo.csv", "true_label", "type", dict(enumerate(RISKY)))
    assert cells("saved.csv", "true_label")[RISKY.index("01")] == "1"
    for path in SAVED:
        found = {RISKY[n]: job.class_of(x, path) for n, x in cells(path, "true_label").items()}
        # A formula that fails leaves a workbook's cell empty.
        assert {name: x for name, x in found.items() if x and x != name} == {}
        assert [found[x] for x in ("007", "13:45", "true", "01")] == ["007", "13:45", "true", None]
        assert "is not a class" in run("review", "out.csv", "--import", path)[1]


def test_a_rewritten_name_that_is_certain_comes_back(office, run):
    classes = ["007", "50%", "1e3", "+4", "10:30", "1 1/2", "3.4.5", "2027-03-04", "true", "(6)"]
    job = Job(run, classes)
    job.export("todo.csv")
    office.fill_in("todo.csv", "true_label", "type", dict(enumerate(classes)))
    assert cells("saved.csv", "true_label")[0] == "7"
    for path in SAVED:
        assert job.labels_from(path) == dict(enumerate(classes))


def test_only_the_corrected_label_of_a_saved_output_is_taken(office, run):
    job = Job(run, ["2.1", "2.10", "1", "01", "007", "1/2", "50%", "true", "plain"])
    office.fill_in("out.csv", "label", "type", {0: "[2.10]", 8: "007"})
    assert cells("saved.csv", "label")[3] == "1"
    for path in SAVED:
        assert job.labels_from(path) == {0: "2.10", 8: "007"}
