"""Cost against accuracy, from arrays, jobs and a service."""

import json
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

from aggregator import Aggregator, combine
from aggregator.config.task import UNNAMED, Task
from aggregator.fit.frontier import MOST_LEVELS
from aggregator.report.figures import overall_report
from aggregator.report.page import render
from aggregator.storage.recording import Recording
from tests import questions
from tests.browser import fits_a_phone
from tests.client.fakes import CLASSES, collect
from tests.client.language_model import Vendor, chat
from tests.job import panel
from tests.report.making import Page, summarise
from tests.simulation import class_names, simulate

JOURNAL, NAN = "out.csv.journal.db", np.nan
CLASSIFY = "classify", "in.csv", "--column", "text", "--output", "out.csv"
MANY = np.linspace(0.55, 0.85, 13)


def report_of(accuracies, prices, n_labels, seed=0, **changes):
    data = simulate(accuracies, 1000, 3, seed=seed)
    recording = Recording(
        providers=tuple(f"vendor-{j}" for j in range(len(accuracies))),
        classes=tuple(class_names(3)),
        votes=data.votes,
        truth=np.where(np.arange(1000) < n_labels, data.truth, -1),
        prices=None if prices is None else np.array(prices, float),
    )
    report = summarise(replace(recording, **changes))
    return overall_report(Task.of(recording.classes), {UNNAMED: report}), data


def evaluated(run, *more, path=JOURNAL):
    code, text = run("evaluate", path, "--json", *more)
    assert code == 0, text
    return json.JSONDecoder().raw_decode(text[text.index("{") :])[0]


def page_of(run, path=JOURNAL):
    assert run("report", path, "--output", "report.html")[0] == 0
    return Page(Path("report.html").read_text()).sections


def test_a_provider_that_seldom_answers_is_no_level_by_itself():
    votes = simulate([0.8] * 4, 1000, 3, seed=0).votes
    votes[5:, 0] = -1
    report, _ = report_of([0.8] * 4, [0.001] * 4, 200, votes=votes)
    assert len(report.frontier.sets) > 1
    assert max(level.unanswered for level in report.frontier.sets) == 0


def test_items_that_nobody_answered_are_said_to_be_left_out():
    votes = simulate([0.8] * 3, 1000, 3, seed=0).votes
    votes[:30] = -1
    page = render(report_of([0.8] * 3, None, 1000, votes=votes)[0])
    assert "describe only the other items" in Page(page).sections["summary"]
    assert "on purpose" not in page


def test_twenty_labels_give_levels_and_nineteen_none():
    prices = 0.001 * 1.4 ** np.arange(13)
    assert report_of(MANY, prices, 19)[0].frontier is None
    report, _ = report_of(MANY, prices, 20)
    sets, text = report.frontier.sets, Page(render(report)).sections["levels"]
    assert 4 <= len(sets) <= MOST_LEVELS
    assert sets[-1].accuracy == report.audit.accuracy
    assert (np.diff([each.cost_per_thousand for each in sets]) > 0).all()
    for each in sets:
        members = [int(name.removeprefix("vendor-")) for name in each.providers]
        assert each.cost_per_thousand == pytest.approx(1000 * prices[members].sum())
        assert (
            " and ".join(filter(None, [", ".join(each.providers[:-1]), each.providers[-1]])) in text
        )


def test_a_dear_and_poor_provider_is_in_no_cheaper_level():
    report, _ = report_of([0.7, 0.85, 0.85, 0.85, 0.4], [1, 2, 3, 4, 9], 400)
    *cheaper, _ = report.frontier.sets
    assert [each.providers for each in cheaper[:2]] == [["vendor-0"], ["vendor-1"]]
    assert not any("vendor-4" in each.providers for each in cheaper)
    (advised,), cheapest = [each for each in cheaper if each.is_as_good], report.audit.cheapest
    assert advised.providers == cheapest.providers
    assert advised.accuracy_change == cheapest.accuracy_change


@pytest.mark.slow
@pytest.mark.parametrize("n_labels", [20, 100])
def test_the_luckiest_of_equal_providers_does_not_look_better_than_it_is(n_labels):
    held, errors = [], []
    for seed in range(20):
        report, data = report_of([0.7] * 8, None, n_labels, seed)
        truth = np.mean((combine(data.votes).labels == data.truth)[n_labels:])
        (name,), change = report.frontier.sets[0].providers, report.frontier.sets[0].accuracy_change
        own = np.mean((data.votes[:, int(name[-1])] == data.truth)[n_labels:])
        held.append(change.low <= own - truth <= change.high)
        errors.append(change.value - (own - truth))
    assert np.mean(held) >= 0.9
    # The best of eight plain measurements would be 1.4 standard errors too high.
    assert np.mean(errors) < 1.1 * np.sqrt(0.7 * 0.3 / n_labels)


def test_a_missing_price_is_never_assumed():
    report, _ = report_of([0.95, 0.6, 0.6, 0.6], [1, NAN, 3, 4], 400)
    audit, sections = report.audit, Page(render(report)).sections
    assert audit.without["vendor-1"].cost_saved is None
    assert audit.without["vendor-3"].cost_saved == 0.5
    assert audit.cheapest.providers == ["vendor-0", "vendor-1"]
    assert "saves 88% of the known cost" in str(audit)
    assert all("vendor-1" in each.providers for each in report.frontier.sets)
    assert report.frontier.sets[-1].cost_per_thousand == 8000
    assert "save 88% of the known cost" in sections["summary"]
    assert "No price is known for vendor-1" in sections["levels"]
    assert "Estimated known cost" in sections["header"]
    assert "vendor-1 Unknown" in sections["drops"]


@pytest.mark.parametrize("prices", [None, [0, 0, 0], [0, NAN, NAN]])
def test_without_prices_it_says_that_it_counts_calls(prices):
    report, _ = report_of([0.95, 0.6, 0.6], prices, 400)
    sections = Page(render(report)).sections
    assert "saves 67% of the calls" in str(report.audit)
    assert "save 67% of the calls" in sections["summary"]
    assert "Calls saved" in sections["drops"]
    assert "That saves 2,000 calls for 1,000 rows" in sections["levels"]


def test_answers_that_cost_nothing_say_nothing_of_a_price():
    cost = np.tile([1.0, 3.0, 0.0], (1000, 1))
    cost[100:, 1] = 0
    report, _ = report_of([0.8] * 3, None, 50, cost=cost)
    assert [each.cost_saved for each in report.audit.without.values()] == [0.25, 0.75, None]


def test_it_says_why_frugal_items_cannot_compare_sets():
    report, _ = report_of([0.8] * 3, None, 50, selective=np.arange(1000) % 10 > 0)
    assert "went to every provider, and there are 5" in Page(render(report)).sections["levels"]


@pytest.mark.slow
async def test_the_reader_picks_a_level_without_a_script(page):
    names = tuple(f"a-vendor-with-a-very-long-name/model-of-2026-{n:02}" for n in range(13))
    report, _ = report_of(MANY, [0, *2.0 ** np.arange(12)], 60, providers=names)
    await page.set_content(render(report))
    fill = "circle => getComputedStyle(circle).fill"
    plain = await page.locator(".l1 circle").evaluate(fill)
    await page.locator("label.level").first.click()
    assert await page.locator(".l1 circle").evaluate(fill) != plain
    assert await page.locator(".l2 circle").evaluate(fill) == plain
    assert (await page.locator(".more:visible").inner_text()).startswith(f"Remove {names[1]}")
    assert await fits_a_phone(page)


def write_labelled(n_rows, n_labels):
    truth = np.where(
        np.arange(n_rows) < n_labels, np.array(panel.CLASSES)[panel.DATA.truth[:n_rows]], ""
    )
    pd.DataFrame({"text": questions.items(n_rows), "truth": truth}).to_csv("in.csv", index=False)
    return "--labels-column", "truth", "--chosen-at-random"


def test_a_provider_that_left_a_job_is_no_saving(run):
    labels = write_labelled(200, 40)
    for n_providers in 4, 3:
        panel.configure(n_providers, each="price = 0.002")
        assert run(*CLASSIFY, *labels)[0] == 0
    everyone = evaluated(run)["frontier"]["sets"][-1]
    assert (everyone["providers"], everyone["cost_per_thousand"]) == (["p0", "p1", "p2"], 6)
    assert "p0, p1, p2\n" in run("evaluate", JOURNAL)[1].partition("worth having")[2]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_provider_that_left_a_stream_is_no_saving(run, is_restarted):
    panel.configure(4, head='record = "answers.db"', each="price = 0.002")
    with Aggregator.from_config("providers.toml").blocking() as agg:
        results = list(agg.classify_many(questions.items(200)))
        for n, result in enumerate(results[:40]):
            agg.teach(result, panel.CLASSES[panel.DATA.truth[n]], chosen_at_random=True)
        if not is_restarted:
            agg.remove_provider("p3")
    if is_restarted:
        panel.configure(3, head='record = "answers.db"', each="price = 0.002")
        with Aggregator.from_config("providers.toml").blocking():
            pass
    found = evaluated(run, path="answers.db")
    assert list(found["audit"]["without"]) == ["p0", "p1", "p2"]
    assert found["audit"]["without"]["p0"]["cost_saved"] == pytest.approx(1 / 3)
    assert found["frontier"]["sets"][-1]["cost_per_thousand"] == 6
    assert "p3, which is no longer configured" in page_of(run, "answers.db")["levels"]


async def test_a_price_by_the_token_is_unknown_while_every_answer_is_cached(run):
    dear, items = {"input": 9000, "output": 9000}, [f"{CLASSES[n % 2]} {n}" for n in range(30)]
    options = {"transport": httpx.MockTransport(Vendor()), "cache": "cache.db"}
    async with Aggregator(CLASSES, [chat("a", price=dear)], **options) as agg:
        await collect(agg, items)
    providers = [chat("a", price=dear), chat("b", price=1.0), chat("c", price=3.0)]
    async with Aggregator(CLASSES, providers, record="answers.db", **options) as agg:
        await collect(agg, items)
        live = [each.cost_saved for each in agg.audit().without.values()]
    stored = evaluated(run, path="answers.db")["audit"]["without"]
    assert live == [each["cost_saved"] for each in stored.values()] == [None, 0.25, 0.75]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tags", "both"])
def test_one_set_serves_all_the_questions(run, kind):
    questions.configure(kind)
    rows = pd.DataFrame({"text": questions.items(600)})
    if kind == "tags":
        rows["truth"] = ["; ".join(questions.tags_of(n)) or "none" for n in range(600)]
        flags = "--truth-column", "truth"
        own = np.mean(((questions.SCORES[:600, 0] > 0.5) == questions.HOLDS[:600]).all(axis=1))
    else:
        rows = rows.join(pd.DataFrame(map(questions.answers_to, range(600))).add_prefix("true_"))
        flags = "--truth-column", "tone=true_tone", "--truth-column", "stars=true_stars"
        tone = questions.TONE.votes[:600, 0] == questions.TONE.truth[:600]
        own = np.mean([tone, questions.GRADES[:600, 0] == questions.STARS[:600]])
    rows.to_csv("in.csv", index=False)
    assert run(*CLASSIFY, *flags)[0] == 0
    found = evaluated(run)
    first, *_, everyone = found["frontier"]["sets"]
    assert everyone["accuracy"] == found["audit"]["accuracy"]
    assert first["providers"] == [f"{kind}0"]
    assert first["accuracy"]["value"] == pytest.approx(own, abs=0.005)
    assert not any("frontier" in each for each in found["questions"].values())
    assert "levels" in page_of(run)
    assert Path("report.html").read_text().count('id="levels"') == 1


@pytest.mark.slow
def test_every_level_has_a_provider_for_each_question(run):
    config = questions.config_text("both").replace(
        ":both0'", ':both0\'\nquestions = { tone = "tone" }'
    )
    Path("providers.toml").write_text(config)
    truths = pd.DataFrame(map(questions.answers_to, range(200))).add_prefix("true_")
    truths.assign(text=questions.items(200)).to_csv("in.csv", index=False)
    flags = "--truth-column", "tone=true_tone", "--truth-column", "stars=true_stars"
    assert run(*CLASSIFY, *flags)[0] == 0
    found = evaluated(run)
    assert found["questions"]["stars"]["providers"] == ["both1", "both2"]
    assert found["frontier"]["sets_tried"] == 5
    assert found["frontier"]["sets"][0]["providers"] == ["both1"]


@pytest.mark.slow
def test_a_job_keeps_the_levels_that_its_features_gave(run):
    data = simulate([0.6, 0.6, 0.6], 600, 3)
    names, rng = np.array(class_names(3)), np.random.default_rng(0)
    frame = pd.DataFrame(names[data.votes], columns=list("abc"))
    frame[["x", "y", "z"]] = np.eye(3)[data.truth] + rng.normal(0, 0.1, (600, 3))
    frame["truth"] = np.where(np.arange(600) < 60, names[data.truth], "")
    frame.to_csv("in.csv", index=False)
    flags = "--providers", "a,b,c", "--labels-column", "truth", "--chosen-at-random"
    assert run("combine", "in.csv", "--output", "out.csv", *flags, "--features", "x,y,z")[0] == 0
    found = evaluated(run)
    first, *_, everyone = found["frontier"]["sets"]
    assert everyone["accuracy"] == found["audit"]["accuracy"]
    assert len(first["providers"]) == 1
    assert first["accuracy"]["value"] > 0.85
    assert "levels" in page_of(run)
    without_features = evaluated(run, "--method", "vote")["frontier"]["sets"][0]
    assert without_features["accuracy"]["value"] < 0.8
