"""The summary, the page and the reports lead with the same things."""

import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.questions import QUESTIONS, answers_to, configure, items
from tests.review.sitting import on_page

JOURNAL, TAGS = "out.csv.journal.db", ["x", "y", "z"]
COMBINE = "combine", "in.csv", "--providers", "a,b,c", "--output", "out.csv"
LABELS = "--labels-column", "truth", "--chosen-at-random"


def printed(run, *arguments):
    code, text = run(*arguments)
    assert code == 0, text
    return " ".join(text.split())


def report(run):
    printed(run, "report", JOURNAL, "--output", "report.html")
    return " ".join(unescape(re.sub("<[^>]+>", " ", Path("report.html").read_text())).split())


def progress(run):
    return on_page(run, lambda client: client.get("progress").json())[0]


def write_tags(n_labelled):
    """Each class is wrong in its own tenth of the rows, so 70% of the rows are wholly right."""
    row = np.arange(600)
    holds = np.random.default_rng(0).random((600, 3)) < 0.5
    said = holds ^ (row[:, None] % 10 == np.arange(3))
    truth, answers = (["; ".join(np.array(TAGS)[x]) or "none" for x in m] for m in (holds, said))
    columns = dict.fromkeys("abc", answers) | {"truth": np.where(row < n_labelled, truth, "")}
    pd.DataFrame({"id": row, "half": row % 2, **columns}).to_csv("in.csv", index=False)


@pytest.mark.slow
def test_a_missed_class_is_named_first_everywhere(run):
    row = np.arange(1000)
    columns = dict.fromkeys("abc", np.where(row % 100 == 0, "keep", "drop"))
    truth = np.where(row < 400, np.where(row % 20 == 0, "keep", "drop"), "")
    pd.DataFrame({"id": row, **columns, "truth": truth}).to_csv("in.csv", index=False)
    summary = printed(run, *COMBINE, *LABELS)
    (sentence,) = progress(run)["missed"]
    assert sentence.startswith("The class 'keep' is mostly missed: its recall is 20.0% (")
    for text in summary, printed(run, "evaluate", JOURNAL):
        assert f"{sentence} The labels are right 96.0%" in text
        assert "Asking only" not in text
    assert f"In short {sentence} The labels are right".replace("'", "") in report(run)
    assert "aggregator review out.csv --find keep" in summary


@pytest.mark.slow
def test_multi_label_leads_with_the_rows_that_are_wholly_right(run):
    write_tags(200)
    summary = printed(run, *COMBINE, *LABELS, "--multi-label", "--by", "half")
    audit = json.loads(printed(run, "evaluate", JOURNAL, "--json"))["audit"]
    assert audit["accuracy"]["value"] == pytest.approx(0.7)
    assert audit["questions"]["x"]["accuracy"]["value"] == pytest.approx(0.9)
    assert [x["accuracy"]["value"] for x in audit["groups"].values()] == pytest.approx([0.6, 0.8])
    page = progress(run)
    assert page["accuracy"] == pytest.approx(audit["accuracy"])
    assert "The labels are wholly right in 70.0% (" in summary
    assert "Group '0': 60.0% (" in summary
    assert [row[0] for row in page["recalls"]] == TAGS
    for name, figures in page["recalls"]:
        precision, recall = figures.splitlines()
        assert f"{name}: {precision}, {recall}" in summary
        assert recall.startswith(f"recall {audit['recall'][name]['value']:.1%}")
    assert "The labels are wholly right in 70.0% of the rows" in report(run)


@pytest.mark.slow
def test_with_every_row_reviewed_the_share_is_exact(run):
    write_tags(600)
    summary = printed(run, *COMBINE, *LABELS, "--multi-label")
    assert "own labels would be wholly right in 70.0% of the rows." in summary


@pytest.mark.slow
def test_an_unmeasured_question_hides_no_other(run):
    configure("both", questions=QUESTIONS)
    tones = [answers_to(n)["tone"] if n < 100 else "" for n in range(200)]
    columns = {"text": items(200), "tone": tones, "half": np.arange(200) % 2}
    pd.DataFrame(columns).to_csv("in.csv", index=False)
    flags = "--labels-column", "tone", "--chosen-at-random", "--by", "half"
    summary = printed(run, "classify", "in.csv", "--column", "text", "--output", "out.csv", *flags)
    questions = dict(progress(run)["questions"])
    assert questions["stars"] == "unchecked"
    assert f"For tone: The labels are right {questions['tone']}" in summary
    assert "Question 'stars': the accuracy is unchecked" in summary
    assert "True shares for tone" in summary
    assert questions["tone"] in printed(run, "evaluate", JOURNAL).partition("All the questions")[2]
    assert f"tone {questions['tone'].split()[0]}" in report(run)


@pytest.mark.slow
def test_a_question_that_nobody_answered_hides_no_other(run):
    Path("rules.py").write_text(
        "def a(text): return {'odd': ['no', 'yes'][int(text.split()[1]) % 2], 'long': '?'}"
    )
    asked = [f'[[questions]]\nname = "{name}"\nclasses = ["no", "yes"]' for name in ("long", "odd")]
    provider = '[[providers]]\nname = "a"\nfunction = "rules:a"\nanswer = "label"'
    Path("providers.toml").write_text("\n".join([*asked, provider]))
    odd = [["no", "yes"][n % 2] if n < 40 else "" for n in range(60)]
    pd.DataFrame({"text": items(60), "odd": odd, "all": 1}).to_csv("in.csv", index=False)
    flags = "--labels-column", "odd", "--chosen-at-random", "--by", "all"
    _, summary = run("classify", "in.csv", "--column", "text", "--output", "out.csv", *flags)
    assert "For odd: The labels are right 100.0%" in summary
    for text in printed(run, "evaluate", JOURNAL), report(run):
        assert "odd 100.0%" in text
        assert "on average over the questions" not in text
