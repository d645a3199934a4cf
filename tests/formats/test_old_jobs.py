"""A job that a release left half done carries on, with all that was paid for or reviewed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from aggregator import OnlineEnsemble
from tests.formats.making import write_key
from tests.formats.making_jobs import CLASSIFY, COMBINE, TEAM, fill_in
from tests.job import panel

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("v*/team"))
SECOND = "--reviewer", "second"


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def enter(request, run, tmp_path, monkeypatch):
    """Each job is copied alone, so it can lean on no other's files."""

    def enter(job):
        write_key()
        monkeypatch.chdir(shutil.copytree(request.param / job, tmp_path / job))
        panel.calls.clear()

    return enter


def reviewed_rows():
    return [row for row in panel.read_output() if row["reviewed"].lower() == "true"]


def test_a_team_carries_on(enter, run):
    enter("team")
    before = reviewed_rows()
    audit = json.JSONDecoder().raw_decode(run("evaluate", "out.csv.journal.db", "--json")[1])[0]
    assert audit["audit"]["labels"] == 29
    assert set(audit["audit"]["groups"]) == {"even", "odd"}

    code, printed = run(*TEAM.split())
    assert code == 0, printed
    assert "Reviewers agreed on 9 of the 10 items" in printed
    assert len(before) == 34
    assert reviewed_rows() == before
    assert not panel.calls

    fill_in("open.csv")
    assert "Read 5 labels" in run("review", "out.csv", "--import", "open.csv", *SECOND)[1]
    _, printed = run("review", "out.csv", "--find", "c3", "--export", "more.csv", *SECOND)
    n_found = sum(row["label"] == "c3" for row in before)
    assert int(re.search(r"Found (\d+) of 'c3'", printed)[1]) >= n_found >= 5


def test_a_chain_keeps_what_it_inherited(enter, run):
    enter("chain")
    before = reviewed_rows()
    panel.write_input(range(140))
    flags = CLASSIFY.replace("out.csv", "next.csv").split()
    code, printed = run(*flags, "--learn-from", "out.csv.journal.db")
    assert code == 0, printed
    assert "Reviewed: 34 rows" in printed
    assert reviewed_rows() == before
    assert not panel.calls


def test_a_pilot_grows_into_the_whole_job_with_its_candidate(enter, run):
    enter("pilot")
    with Path("providers.toml").open("a") as config:
        config.write("\n" + Path("candidate.toml").read_text())
    code, printed = run(*CLASSIFY.split())
    assert code == 0, printed
    assert "by 30 random labels" in printed
    assert panel.calls.total() == 4 * 70


def test_a_long_table_keeps_its_reviews_and_its_state(enter, run):
    enter("table")
    before = reviewed_rows()
    assert OnlineEnsemble.load("state.npz").scorecard().labels == 25
    code, printed = run(*COMBINE.split())
    assert code == 0, printed
    assert "by 25 random labels" in printed
    assert reviewed_rows() == before


def test_calls_that_are_in_batches_are_not_paid_for_again(enter, run):
    enter("batches")
    code, printed = run(*CLASSIFY.split(), "--dry-run")
    assert code == 0, printed
    assert "leaves out 5 calls that are in batches" in printed
