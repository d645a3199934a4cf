import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import questions
from tests.job import panel
from tests.report.making import Page
from tests.storage.making import noisy_answers, record, save


def test_it_replaces_a_page_with_one_that_only_its_owner_reads(run):
    record(Path("r.db"), *noisy_answers())
    output = Path("report.html")
    run("report", "r.db", "--output", output)
    output.chmod(0o644)
    arguments = ("report", Path("r.db").resolve(), "--output", output, "--method", "refined")
    assert run(*arguments) == (0, "Wrote report.html.\n")
    assert output.stat().st_mode & 0o777 == 0o600
    html = output.read_text("utf-8")
    assert "r.db Items 120 Providers 5 Classes 3 Method refined" in Page(html).sections["header"]
    assert str(Path.cwd()) not in html


@pytest.mark.parametrize("n_providers", [0, 3])
def test_an_empty_recording(run, n_providers):
    record(Path("r.db"), np.ones((0, n_providers)))
    code, text = run("report", "r.db", "--output", "r.html")
    assert (code, "holds no answers" in text) == (0, True)
    assert "There are no answers yet" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing", "--output", "new.html"], "cannot read the recording missing"),
        (["r.db", "--output", "new.html", "--method", "votes"], "did you mean 'vote'"),
        (["r.db", "--output", "./r.db"], "the recording itself"),
        (["r.db", "--output", "soft.html"], "the recording itself"),
        (["r.db", "--output", "r.db-wal"], "belongs to one"),
        (["r.db", "--output", "hard.html"], "the recording itself"),
        (["r.db", "--output", "old.html"], "--overwrite"),
        (["r.npz", "--output", "."], "is a folder"),
        (["r.npz", "--output", "missing/r.html"], "cannot write missing/r.html"),
        (["wide.npz", "--output", "new.html"], "too many"),
    ],
)
def test_bad_usage_changes_nothing(run, arguments, message):
    save(Path("r.npz"))
    save(Path("wide.npz"), classes=np.arange(20_000))
    record(Path("r.db"), noisy_answers(5)[0])
    Path("old.html").write_text("old")
    Path("soft.html").symlink_to("r.db")
    os.link("r.db", "hard.html")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    code, text = run("report", *arguments)
    assert (code, message in text) == (2, True), text
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_without_an_output_it_prints_the_scorecard_of_a_job(run):
    panel.configure(4)
    pd.DataFrame({"text": questions.items(200)}).to_csv("in.csv", index=False)
    assert run("classify", "in.csv", "--column", "text", "--output", "out.csv")[0] == 0
    code, text = run("report", "out.csv")
    assert code == 0
    assert re.search(r"\n1 +p\d .*~\d\d%", text)
    assert run("report", "out.csv.journal.db") == (0, text)
    assert run("evaluate", "out.csv") == run("evaluate", "out.csv.journal.db")
