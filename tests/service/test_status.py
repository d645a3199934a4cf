"""The page, `/metrics` and `/health` say the same of providers and of the budget."""

import asyncio
import json
import re

import httpx
import pytest

from aggregator._display import percent
from aggregator.config.task import UNNAMED
from aggregator.service import live_report
from aggregator.storage.reviews import Reviewer
from tests import questions
from tests.backends.conftest import redis  # noqa: F401
from tests.browser import fits_a_phone, open_page
from tests.client.fakes import url
from tests.report.making import Page
from tests.service.conftest import config_text

SEVERAL = 'record = "answers.db"\n' + "".join(
    f'[[questions]]\nname = "{name}"\nclasses = ["no", "yes"]\n' for name in ("tone", "topic")
)


@pytest.fixture
def faults(vendors, monkeypatch):
    """A status for each provider in trouble, or None for one that hangs."""
    faults, answer = {}, vendors.answer

    async def unreliable(request):
        if (name := request.url.host[0]) not in faults:
            return await answer(request)
        return httpx.Response(faults[name] or await asyncio.Event().wait())

    monkeypatch.setattr(vendors, "answer", unreliable)
    return faults


async def reading(client):
    """Check that the three routes agree. Return the status, the states and the section's text."""
    page = (await client.get("/report")).text
    rows = re.findall(
        r'<bdi>(\w+)</bdi></th>\s*<td class="state"><span.*?>(.*?)<.*\s*<td>(.*?)<', page
    )
    scores = client.aggregator.scorecard().providers
    for name, state, failed in rows:
        assert scores[name].state == state
        of = f'provider="{name}"'
        assert await client.metric(f'aggregator_provider_state{{{of},state="{state}"}}') == 1
        is_up = await client.metric(f"aggregator_provider_up{{{of}}}")
        assert is_up == (state not in ("failing", "down"))
        assert percent(await client.metric(f"aggregator_provider_failed_ratio{{{of}}}")) == failed
    health = await client.get("/health")
    assert health.status_code == 200
    status = health.json()["status"]
    assert await client.metric(f'aggregator_status{{status="{status}"}}') == 1
    assert ('id="status" class="alarm"' in page) == (status != "ok")
    return status, [state for _, state, _ in rows], Page(page).sections["status"]


async def classify_each(client, count, word="item"):
    for number in range(count):
        await client.classify(f"{word} {number}")


async def test_a_hung_provider_is_not_shown_with_no_failures(start, faults):
    settings = 'enough_answers = 2\ndeadline = 0.5\nrecord = "answers.db"'
    client, faults["c"] = await start(config_text(settings)), None
    await client.classify(*"abcdefghij")
    await asyncio.sleep(0.6)
    status, states, text = await reading(client)
    assert (status, states) == ("degraded", ["up", "up", "down"])
    assert "c down 100%" in text
    assert "Failed so far" not in (await client.get("/report")).text
    assert (await client.get("/scorecard")).json()["providers"]["c"]["availability"] == 0


async def test_a_bad_item_is_no_alarm(start):
    client = await start()
    await client.classify("refused")
    assert (await reading(client))[:2] == ("ok", ["no answer yet"] * 3)
    await client.classify("yes")
    await client.classify("refused")
    assert (await reading(client))[:2] == ("ok", ["up"] * 3)


async def test_items_that_everyone_refuses_are_suspected_first(start, faults):
    client = await start()
    faults |= dict.fromkeys("abc", 400)
    await classify_each(client, 10)
    status, _, text = await reading(client)
    assert status == "failing"
    assert text.startswith("No provider can answer the latest items")


async def test_a_question_that_loses_its_only_provider_is_named(start, faults):
    providers = "".join(
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\nurl = "{url(name)}"\n'
        f"retries = 0\nquestions = {{ {question} = {{}} }}\n"
        for name, question in (("a", "tone"), ("b", "tone"), ("c", "topic"))
    )
    client, faults["b"] = await start(SEVERAL + providers), 503
    await classify_each(client, 5)
    assert (await reading(client))[:2] == ("degraded", ["up", "down", "up"])
    faults["c"] = 401
    await classify_each(client, 5, "other")
    status, states, text = await reading(client)
    assert (status, states) == ("failing", ["up", "down", "down"])
    assert "Items may get no label for topic," in text


@pytest.mark.parametrize(
    ("setting", "limit", "used", "shown"),
    [("max_calls", 7, 6, "6 of 7 used"), ("max_cost", 0.6, 0.6, "0.6000 of 0.6000 used")],
)
async def test_a_spent_budget_shows_before_an_item_is_refused(start, setting, limit, used, shown):
    client = await start(config_text(f"{setting} = {limit}", each="price = 0.1"))
    await client.classify("one")
    assert (await reading(client))[0] == "ok"
    await client.classify("two")
    status, states, text = await reading(client)
    assert (status, states) == ("budget", ["up"] * 3)
    assert f"The budget is spent; raise {setting} to go on" in text
    assert shown in text
    assert await client.metric(f'aggregator_budget_used{{setting="{setting}"}}') == used
    assert await client.metric(f'aggregator_budget_limit{{setting="{setting}"}}') == limit
    assert (await client.classify("three"))[0]["error_kind"] == "budget"


async def test_a_budget_with_room_for_the_sound_providers_is_not_spent(start, faults):
    client, faults["c"] = await start(config_text("max_calls = 4")), 401
    await client.classify("one")
    assert (await reading(client))[0] == "ok"
    assert (await client.classify("two"))[0]["label"] == "yes"
    assert (await reading(client))[0] == "budget"


async def test_an_idle_replica_shows_the_budget_that_another_has_spent(start, redis):  # noqa: F811
    text = config_text(f'state = "{redis.url}"\nmax_calls = 7')
    busy, idle = await start(text), await start(text)
    await busy.classify("one", "two")
    for client in busy, idle:
        await client.aggregator._engine.backend.save()
        status, _, text = await reading(client)
        assert status == "budget"
        assert "6 of 7 used by all the replicas" in text


async def test_a_budget_that_cant_be_checked_is_shown(start, redis):  # noqa: F811
    client = await start(config_text(f'state = "{redis.url}"\nmax_calls = 70'))
    redis.kill()
    await client.classify("one")
    status, _, text = await reading(client)
    assert (status, "Redis can't be used" in text) == ("budget", True)


async def test_the_audit_has_the_reviewers_agreement(start, run):
    client = await start(config_text('record = "answers.db"'))
    await client.classify(*map(str, range(30)))
    store = client.aggregator._engine.store
    store.flush()
    for name, n_yes in ("first", 20), ("second", 23):
        labels = {n: {UNNAMED: "yes" if n <= n_yes else "no"} for n in range(1, 31)}
        store.reviews.give(Reviewer(name=name, tab=name), labels)
    served = (await client.get("/audit")).json()["reviewers"]
    assert (served["compared"], served["agreed"], served["disputed"]) == (30, 27, 3)
    assert served == json.loads(run("evaluate", "answers.db", "--json")[1])["audit"]["reviewers"]
    assert "Reviewers agreed on 27 of" in (await client.get("/report")).text


@pytest.mark.slow
async def test_a_refresh_keeps_what_is_being_read(start, monkeypatch):
    monkeypatch.setattr(live_report, "REFRESH_SECONDS", 1)
    monkeypatch.setattr(live_report, "_REST_FACTOR", 0)
    settings = 'record = "answers.db"\nmax_calls = 800'
    client = await start(questions.config_text("both", settings), on_socket=True)
    items = list(questions.items(300))
    await client.classify(*items[:60])
    async with open_page() as page:
        await page.goto(f"{client.base_url}/report")
        assert "is spent" not in await page.inner_text("#status")
        summary = page.locator("details.question > summary").last
        await page.locator("details.question").first.evaluate("x => x.open = false")
        await page.locator("details.question").last.evaluate("x => x.open = true")
        await summary.focus()
        await summary.evaluate("x => x.scrollIntoView()")
        select = "x => getSelection().selectAllChildren(x)"
        await page.locator("#max_calls").evaluate(select)
        look = """x => [
            [...document.querySelectorAll('details.question')].map(each => each.open),
            document.activeElement === x,
            Math.round(x.getBoundingClientRect().top / 5),
            getSelection().toString(),
        ]"""
        before = await summary.evaluate(look)
        assert (before[0][0], before[0][-1], before[1]) == (False, True, True)

        await client.classify(*items[60:])
        await page.get_by_text("The budget is spent").first.wait_for()
        assert await summary.evaluate(look) == before
        assert "selected text is out of date" in await page.inner_text("#stale")

        await page.evaluate("getSelection().empty()")
        await page.locator("#stale").wait_for(state="hidden")
        await page.get_by_text("798 of 800 used").wait_for()
        for _ in range(2):  # The figures may have been begun before the last item.
            await page.wait_for_event("response")
        fresh = await page.context.new_page()
        await fresh.goto(page.url)
        figures = "x => x.innerHTML"
        updated, loaded = [each.locator("details.question").last for each in (page, fresh)]
        assert await updated.evaluate(figures) == await loaded.evaluate(figures)
        assert await fits_a_phone(page)
        await page.context.set_offline(True)
        await page.get_by_text("The service does not answer").wait_for()
