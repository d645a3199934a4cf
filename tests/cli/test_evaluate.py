import json
import re
from pathlib import Path

import numpy as np
import pytest

from aggregator.ensemble.methods import METHODS
from tests.storage.making import noisy_answers, record, save


def evaluated(run, *arguments):
    code, text = run("evaluate", *arguments, "--json")
    assert code == 0, text
    return json.loads(text)


def test_figures_worked_by_hand(run):
    report = evaluated(run, save(Path("r.npz")))
    assert (report["items"], report["providers"]) == (4, ["p", "q", "r"])
    assert (report["classes"], list(report["methods"])) == (["a", "b", "c"], list(METHODS))
    vote = report["methods"]["vote"]
    assert (vote["accuracy"], vote["balanced_accuracy"], vote["fallback"]) == (0.625, 0.75, None)
    assert vote["agreement_with_providers"] == {"p": 1, "q": 0.5, "r": 0.5}
    assert vote["agreement"] == pytest.approx(2 / 3)
    assert vote["weights"] == pytest.approx(dict.fromkeys("pqr", 1 / 3))
    assert report["by_provider"]["r"].items() >= {"answered": 0.5, "accuracy": 0}.items()
    by_class = [report["by_provider"]["p"][kind]["a"] for kind in ("precision", "recall", "f1")]
    assert by_class == pytest.approx([1, 2 / 3, 0.8])
    assert re.search(r"vote +62.5% +75.0%", run("evaluate", "r.npz")[1])


def test_only_labelled_items_are_scored(run):
    report = evaluated(run, save(Path("r.npz"), truth=[0, -1, 0, -1]), "--method", "vote")
    assert (report["labelled"], list(report["methods"])) == (2, ["vote"])
    assert report["methods"]["vote"]["accuracy"] == 0.5


def test_without_the_truth(run):
    record(Path("r.db"), noisy_answers()[0])
    sml = evaluated(run, "r.db", "--method", "sml", "--method", "vote")["methods"]["sml"]
    assert (sml["accuracy"], sml["balanced_accuracy"], sml["calibration_error"]) == (None,) * 3
    assert 0.5 < sml["agreement_with_methods"]["vote"] < 1
    text = run("evaluate", "r.db")[1]
    assert re.search(rf"\nvote +{sml['agreement_with_methods']['vote']:.1%}", text)
    assert re.search(rf"\np3 +\S+ +{sml['weights']['p3']:.3f}", text)


@pytest.mark.parametrize("truth", [None, [0, 1, 0, 0]])
def test_a_provider_that_never_answered(run, truth):
    save(Path("r.npz"), votes=[[0, 0, -1], [1, 1, -1], [2, 0, -1], [-1, -1, -1]], truth=truth)
    report = evaluated(run, "r.npz")
    assert report["methods"]["sml"]["agreement_with_providers"]["r"] is None
    code, text = run("evaluate", "r.npz")
    assert code == 0
    assert "sml fell back to averaging: fewer than three" in text
    assert "No provider answered 1 of the items" in text


def test_names_stay_text(run):
    names = ["[red]p[/]", "q\x1b[2J\r\n\u202e", ":smile: 模型"]
    assert evaluated(run, save(Path("r.npz"), providers=names))["providers"] == names
    text = run("evaluate", "r.npz")[1]
    for shown in [names[0], r"q\x1b[2J\r\n\u202e", names[2]]:
        assert shown in text


def test_a_narrow_terminal_cuts_nothing(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    text = run("evaluate", save(Path("r.npz"), providers=["p" * 50, "q", "r"]))[1]
    assert "…" not in text
    assert re.search(rf"\nq( +-?\d\.\d{{3}}){{{len(METHODS)}}}", text)


@pytest.mark.slow
def test_an_export_evaluates_the_same(run):
    answers, truth = noisy_answers()
    record(Path("r.db"), answers, np.where(np.arange(120) % 2, truth, -1))
    assert run("export", "r.db", "--output", "r.npz") == (0, "Wrote 120 items to r.npz.\n")
    exported, whole = (evaluated(run, name) | {"record": None} for name in ("r.npz", "r.db"))
    assert exported == whole
    with np.load("r.npz") as file:
        assert {"providers", "classes", "truth", "votes", "probs"} <= set(file)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "missing"], "cannot read the recording missing"),
        (["evaluate", "empty.db"], "no answers yet"),
        (["evaluate", "r.npz", "--method", "votes"], "did you mean 'vote'"),
        (["export", "r.npz", "--output", "./r.npz"], "the recording itself"),
        (["export", "r.npz", "--output", "empty.db"], "is a database"),
        (["export", "r.npz", "--output", "missing/r.npz"], "cannot write missing/r.npz"),
    ],
)
def test_bad_usage_changes_nothing(run, arguments, message):
    files = [save(Path("r.npz")), record(Path("empty.db"), np.ones((0, 3)))]
    before = {file: file.read_bytes() for file in files}
    code, text = run(*arguments)
    assert code == 2
    assert message in text
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
