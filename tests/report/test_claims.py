"""The page gives one answer, and its other forms give the same one."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from aggregator import read_recording
from aggregator.config.task import UNNAMED, Task
from aggregator.fit.overview import audit_of
from aggregator.report.figures import overall_report
from aggregator.report.page import render
from aggregator.report.source import Subject
from aggregator.report.terminal import report_as_json
from tests import questions
from tests.report.claims import Claims, conflicts
from tests.report.making import simulated, summarise

N = 500


def report_on(recording, n_labels, method=None):
    truth = np.where(np.arange(len(recording.truth)) < n_labels, recording.truth, -1)
    report = summarise(replace(recording, truth=truth), method=method)
    return overall_report(Task.of(recording.classes), {UNNAMED: report})


def panel(kind):
    plain = simulated(N, 40 if kind == "crowd" else 4, failures=None, seconds=None)
    votes, truth, rng = plain.votes, plain.truth, np.random.default_rng(1)
    cost = np.tile(np.linspace(4, 1, votes.shape[1]), (N, 1))
    if kind == "crowd":  # Some that answer little are the most accurate.
        votes[rng.random(votes.shape) > np.linspace(0.08, 0.4, 40)] = -1
    elif kind == "dear and seldom there":
        votes[:, 1:] = np.where(rng.random((N, 3)) < 0.95, truth[:, None], votes[:, 1:])
        votes[:, 0] = np.where(np.arange(N) % 3, -1, truth)
    elif kind.startswith("outvoted"):
        wrong = np.where(rng.random(N) < 0.3, (truth + 1) % 3, truth)
        votes[:] = np.column_stack([truth, wrong, wrong, wrong])
        if kind == "outvoted and seldom there":
            votes[np.arange(N) % 3 > 0, 0] = -1
    return replace(plain, cost=cost * (votes >= 0))


@cache
def page_of(kind, n_labels=300):
    return render(report_on(panel(kind), n_labels, "vote"))


@pytest.mark.parametrize(
    ("kind", "n_labels"),
    [
        *(("plain", n) for n in (0, 1, 5, 30, N)),
        pytest.param("crowd", 300, marks=pytest.mark.slow),
        ("dear and seldom there", 300),
        ("outvoted", 300),
        ("outvoted and seldom there", 300),
    ],
)
def test_no_claims_conflict(kind, n_labels):
    assert conflicts(page_of(kind, n_labels)) == []


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("dear and seldom there", "vendor-0 ranks first, but it answered only 33% of the items"),
        ("outvoted", "Ask only vendor-0, and save 60% of the cost. It is more accurate"),
        ("outvoted and seldom there", "Take the answer of vendor-0 wherever it gives one"),
    ],
)
def test_it_says_what_to_do_about_the_best_provider(kind, advice):
    assert advice in Claims(page_of(kind)).texts["summary"]


@pytest.mark.parametrize(
    ("kind", "old", "new", "conflict"),
    [
        ("plain", "provider is <bdi>vendor-0", "provider is <bdi>vendor-2", "ranks first"),
        ("plain", "Ranked by", "Sorted by", "no basis"),
        ("plain", "measured against the true labels", "estimated", "strengths are estimated"),
        ("plain", "<dt>Providers</dt><dd>4", "<dt>Providers</dt><dd>9", "is cut"),
        ("plain", "looks less accurate", "", "a cheaper level is as good"),
        ("outvoted", "Ask only <bdi>vendor-0", "Drop <bdi>vendor-0", "the advice ignores that"),
        ("outvoted", "Ask only <bdi>vendor-0", "Keep every <bdi>one", "not the advised level"),
        ("outvoted", "save 60%", "save 20%", "different amounts"),
        ("dear and seldom there", "It answered only 33%", "It answered all", "coverage"),
        ("dear and seldom there", "ranks first, but", "goes, as", "without a reason"),
    ],
)
def test_a_planted_conflict_is_found(kind, old, new, conflict):
    assert conflict in " ".join(conflicts(page_of(kind).replace(old, new)))


@pytest.mark.parametrize("kind", ["dear and seldom there", "outvoted"])
def test_the_page_the_text_and_the_json_agree(run, kind):
    panel(kind).save_npz(Path("r.npz"))
    report = report_on(panel(kind), N, "vote")
    page, found = Claims(render(report)), report_as_json(report)
    bare = [re.sub(r"\B'|'\B|`", "", line) for line in found["summary"]]
    assert bare == [line.text.strip() for line in page.lines["summary"]]
    assert set(found["audit"]["cheapest"]["providers"]) == page.kept
    assert list(found["scorecard"]["providers"]) == list(page.scores)
    assert (
        run("report", "r.npz", "--method", "vote")[1].strip().endswith("\n".join(found["summary"]))
    )
    assert found["summary"][2] in run("evaluate", "r.npz", "--method", "vote")[1]


def test_a_level_says_how_much_it_leaves_unanswered():
    recording = panel("plain")
    recording.votes[np.arange(N) % 2 == 0, 3] = -1
    cheapest = Claims(render(report_on(recording, 300, "vote"))).lines["levels"][0]
    assert cheapest.names == ["vendor-3"]
    assert re.fullmatch(r"leaves 5\d% unanswered", cheapest.tags[0])


def test_several_questions_get_a_set_that_was_tried_on_them_all():
    """Each question alone would keep another provider, and a third is as good for both."""
    first, second = simulated().truth, simulated(seed=1).truth
    votes = {
        "q": np.column_stack([first, second, first]),
        "r": np.column_stack([first, second, second]),
    }
    fits = {}
    for (name, given), truth in zip(votes.items(), (first, second), strict=True):
        recording = simulated(votes=given, truth=truth, failures=None, prices=np.array([2, 2, 3.0]))
        fits[name] = Subject.of_recording(recording, method="vote").fit
    assert [fit.own_audit.cheapest.providers for fit in fits.values()] == [
        ["vendor-0"],
        ["vendor-1"],
    ]
    task = SimpleNamespace(is_single=False, is_multi_label=False)
    assert audit_of(task, fits).cheapest.providers == ["vendor-2"]


def test_one_label_scores_no_method_in_the_text(run):
    recording = panel("plain")
    replace(recording, truth=np.where(np.arange(N), -1, recording.truth)).save_npz(Path("r.npz"))
    text = run("evaluate", "r.npz", "--method", "vote")[1]
    assert "balanced accuracy" not in text
    assert "Comparing accuracies takes 20 random true labels" in text


@pytest.mark.slow
def test_no_claims_conflict_on_any_shared_recording(recordings):
    folders = recordings, recordings.parent / "hard", recordings.parent / "text"
    paths, found = [path for folder in folders for path in sorted(folder.glob("*.npz"))], {}
    for n, path in enumerate(paths):
        whole = read_recording(path)
        rows = np.random.default_rng(n).permutation(np.flatnonzero(whole.truth >= 0))[:400]
        scores = None if whole.probabilities is None else whole.probabilities[rows]
        part = replace(
            whole, votes=whole.votes[rows], probabilities=scores, truth=whole.truth[rows]
        )
        # Every set of providers takes a fit, so only small panels get the slowest method.
        method = None if len(whole.providers) * len(whole.classes) <= 30 else "vote"
        report = report_on(part, (100, 30, 400, 300, 5)[n % 5], method)
        found[path.stem] = conflicts(render(report))
    assert paths
    assert {name: each for name, each in found.items() if each} == {}


@pytest.fixture
def two_questions(run):
    questions.configure("both")
    truths = pd.DataFrame(map(questions.answers_to, range(200))).add_prefix("true_")
    truths.assign(text=questions.items(200)).to_csv("in.csv", index=False)
    flags = "--truth-column", "tone=true_tone", "--truth-column", "stars=true_stars"
    assert run("classify", "in.csv", "--column", "text", "--output", "out.csv", *flags)[0] == 0
    assert run("report", "out.csv", "--output", "r.html")[0] == 0
    return Path("r.html").read_text()


@pytest.mark.slow
async def test_paper_shows_every_question_and_nothing_collides(two_questions, page):
    await page.emulate_media(media="print")
    await page.set_viewport_size({"width": 688, "height": 1000})  # A4, less the margins.
    for html, n_cards in (two_questions, 2), (page_of("crowd"), 1):
        await page.set_content(html)
        await page.locator("details").evaluate_all("all => all.slice(1).map(x => x.open = false)")
        assert await page.locator(".scorecard:visible").count() == n_cards
        boxes = page.locator("html, .scroll, th, td, .level > span")
        is_cut = "x.matches('.scroll') && x.scrollHeight > x.clientHeight + 1"
        spills = f"x => x.scrollWidth > x.clientWidth + 1 || {is_cut}"
        assert await boxes.evaluate_all(f"all => all.filter({spills}).map(x => x.innerText)") == []
