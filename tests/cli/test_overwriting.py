"""No command destroys what it didn't write."""

import os
import signal
import zipfile
from pathlib import Path

import numpy as np
import pytest

from aggregator import DomainStatistics, OnlineEnsemble, read_recording
from aggregator.storage.atomic import draft_for, replacing
from tests.job import panel
from tests.job.conftest import classify as classify

JOURNAL = "out.csv.journal.db"
COMMANDS = {
    "report": (f"report {JOURNAL} --output", "file.html"),
    "export": (f"export {JOURNAL} --output", "file.npz"),
    "statistics": ("statistics items.npy --output", "file.npz"),
    "review": ("review out.csv --export", "file.csv"),
    "classify": ("classify in.csv --column text --output", "file.csv"),
    "combine": ("combine answers.csv --output", "file.csv"),
    "state": ("classify in.csv --column text --output out.csv --save-state", "file.npz"),
    "init": ("init", "file.toml"),
}


@pytest.fixture(params=COMMANDS)
def command(request, classify, run):
    """Return a function that runs the command, and the file that it usually writes."""
    classify()
    np.save("items.npy", np.random.default_rng(0).random((20, 3)))
    Path("answers.csv").write_text("a,b,c\nx,x,y\ny,y,y\n")
    words, name = COMMANDS[request.param]
    panel.calls.clear()
    return lambda *more, path=name: run(*words.split(), path, *more), Path(name)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_someone_elses_file_needs_overwrite(command):
    write, path = command
    path.write_text("my notes")
    before = contents()
    code, printed = write()
    assert code == 2
    assert "--overwrite" in printed
    assert contents() == before
    assert not panel.calls
    assert write("--overwrite")[0] == 0
    assert path.read_bytes() != b"my notes"


def test_its_own_file_is_replaced_until_someone_changes_it(command):
    write, path = command
    assert write()[0] == 0
    names = set(Path().iterdir())
    assert write()[0] == (2 if path.suffix == ".toml" else 0)
    assert set(Path().iterdir()) == names
    edited = path.read_bytes().replace(b"a", b"A", 1)
    path.write_bytes(edited)
    write()
    assert edited in contents().values()


@pytest.mark.parametrize("ending", ["", ".key", "-wal"])
def test_not_even_overwrite_takes_a_journal_or_its_key(command, ending):
    write, _ = command
    before = contents()
    assert write("--overwrite", path=JOURNAL + ending)[0] == 2
    assert contents() == before


@pytest.mark.parametrize("name", ["in.csv", "out.csv", "providers.toml"])
def test_a_report_never_replaces_its_jobs_files(classify, run, name):
    classify()
    before = contents()
    assert run("report", JOURNAL, "--output", name, "--overwrite")[0] == 2
    assert contents() == before


def test_one_kind_of_file_is_no_excuse_for_another(classify, run):
    classify()
    np.save("items.npy", np.eye(4))
    run("export", JOURNAL, "--output", "file.npz")
    assert run("statistics", "items.npy", "--output", "file.npz")[0] == 2
    assert run("statistics", "items.npy", "--output", "other.npz")[0] == 0
    assert len(read_recording("file.npz").votes) == 60
    assert DomainStatistics.load("other.npz").count == 4
    with zipfile.ZipFile("file.npz") as archive:
        assert archive.comment.startswith(b"<!-- smee-aggregator export")


def test_each_edited_output_is_kept(classify):
    classify()
    edits = []
    for name in ("out.edited.csv", "out.edited-2.csv"):
        edits.append(Path("out.csv").read_text() + f"a note for {name}\n")
        Path("out.csv").write_text(edits[-1])
        code, printed = classify()
        assert code == 0
        assert f"aggregator review out.csv --import {name}" in printed
    assert [Path(x).read_text() for x in ("out.edited.csv", "out.edited-2.csv")] == edits
    assert len(panel.read_output()) == 60


def test_an_edit_made_while_the_job_runs_is_kept(classify, monkeypatch):
    classify()
    panel.configure(4)
    monkeypatch.setattr(panel, "down", EditsTheOutput())
    assert classify()[0] == 0
    assert Path("out.edited.csv").read_text() == "typed meanwhile"


class EditsTheOutput:
    def __contains__(self, _):
        Path("out.csv").write_text("typed meanwhile")
        return False


def test_a_state_that_a_stream_has_added_to_is_never_lost(classify):
    assert classify("--save-state", "state.npz")[0] == 0
    online = OnlineEnsemble.load("state.npz")
    online.update({"p0": "c0", "p1": "c0", "p2": "c1"})
    online.save("state.npz")
    assert classify("--save-state", "state.npz")[0] == 2
    assert classify("--save-state", "state.npz", "--overwrite")[0] == 0
    assert OnlineEnsemble.load("state.old.npz").scorecard().items == 61
    assert OnlineEnsemble.load("state.npz").scorecard().items == 60


def test_a_job_may_replace_the_state_of_one_that_it_learns_from(classify):
    classify("--save-state", "state.npz")
    panel.write_input(range(100, 110))
    assert classify("--save-state", "state.npz", output="next.csv")[0] == 2
    assert classify("--save-state", "state.npz", "--learn-from", JOURNAL, output="next.csv")[0] == 0
    assert OnlineEnsemble.load("state.npz").scorecard().items == 70


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_runs_draft_goes_and_a_live_one_stays(classify):
    if not (child := os.fork()):
        with replacing(Path("out.csv")) as file:
            file.write(b"private rows")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    assert len(list(Path().glob(".out.csv.*.draft"))) == 1
    classify()
    assert not list(Path().glob("*.draft"))
    with draft_for(Path("out.csv")) as live:
        classify()
        assert live.exists()


@pytest.mark.parametrize(
    ("name", "flags", "cure"),
    [
        ("out.xlsx", "", "--output-format"),
        ("missing/out.csv", "", "folder that exists"),
        ("x" * 250 + ".csv", "", "too long"),
        (".", "--output-format csv", "name a file"),
        ("-", "--output-format csv", "name a file"),
        ("out.csv", "--output-encoding nope", "--output-encoding"),
        ("out.csv", '--output-delimiter "', "--output-delimiter"),
        ("out.jsonl", "--output-delimiter ;", "CSV and TSV only"),
    ],
    ids=range(8),
)
def test_a_bad_output_is_refused_beforehand(classify, name, flags, cure):
    before = contents()
    code, printed = classify(*flags.split(), output=name)
    assert code == 2
    assert cure in printed
    assert contents() == before
