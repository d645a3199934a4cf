import tomllib
from pathlib import Path
from statistics import fmean

import pytest

from aggregator import read_recording
from tests.docs import messages


def prepare(workspace):
    def toml(text):
        shown, written = map(tomllib.loads, [text, Path("providers.toml").read_text()])
        assert shown["classes"] == written["classes"]
        assert shown["instruction"] == written["instruction"]
        assert shown["providers"][0]["name"] == written["providers"][0]["name"]

    def text(shown):
        if shown.startswith("rank"):
            words = shown.partition("...")[0].split()
            assert workspace.printed[-1].split()[: len(words)] == words

    messages.prepare(workspace, n_reviewed=60)
    workspace.toml, workspace.text = toml, text


def check(workspace):
    checked, first, *_, second, _ = workspace.printed
    assert "3 of 3 providers work" in checked
    assert "delivery 324, billing 275, returns 239, account 151, safety 11" in first
    assert "made 3,000 calls" in first
    assert "made 0 calls" in second
    assert "Reviewed: 60 rows" in second
    assert "The labels are right" in second
    assert Path("report.html").is_file()

    truth, journal = messages.true_labels(), read_recording("labelled.csv.journal.db")
    numbers = [list(journal.classes).index(label) for label in truth.values()]
    accuracies = [fmean(votes == numbers) for votes in journal.votes.T]
    assert accuracies == pytest.approx([0.76, 0.68, 0.66], abs=0.005)
    rows = [row for row in messages.read("labelled.csv") if row["reviewed"] != "true"]
    assert fmean(row["label"] == truth[row["text"]] for row in rows) > max(accuracies)
