"""The audit, the live page and the metrics that an engineer on call reads."""

import asyncio
import logging
import threading

import httpx
import pytest

from aggregator.live.learner import Learner
from aggregator.service import live_report
from tests.client.fakes import until
from tests.report.making import Page
from tests.service.conftest import config_text
from tests.storage.making import review


@pytest.mark.parametrize("settings", ["", 'record = "answers.db"'])
async def test_the_audit_is_of_what_was_served(start, settings):
    client = await start(config_text(settings, each="price = 0.01"))
    assert "unchecked" in (await client.get("/audit")).json()["cannot_tell"]
    results = await client.classify(*(f"item {n}" for n in range(100)))
    # All were served as "yes". The model that has learnt from these labels says "no".
    truths = ["no"] * 70 + ["yes"] * 30
    labels = [
        {
            "answers": result["answers"],
            "ticket": result["ticket"],
            "label": truth,
            "chosen_at_random": True,
        }
        for result, truth in zip(results, truths, strict=True)
    ]
    await client.post("/labels", json={"labels": labels})
    usual, wide = [(await client.get(f"/audit{query}")).json() for query in ("", "?level=0.99")]
    assert usual["accuracy"]["value"] == pytest.approx(0.3)
    assert wide["accuracy"]["low"] < usual["accuracy"]["low"]
    assert client.aggregator.audit().accuracy.value == pytest.approx(0.7)
    page = (await client.get("/report")).text
    assert "served are right 30.0%" in page
    assert "with the model as it is now" in Page(page).sections["levels"]
    assert "Cost for 1,000 rows" in Page(page).sections["levels"]
    assert (await client.get("/audit?level=95")).status_code == 422


async def test_the_audit_counts_the_skips_of_a_review(start):
    client = await start(config_text('record = "answers.db"\nsave_interval = 0.02'))
    await client.classify("one", "two", "three")
    store = client.aggregator._engine.store
    store.flush()
    review(store, [1, 2], None)
    await until(lambda: client.aggregator.audit().skipped == 2)
    assert (await client.get("/audit")).json()["skipped"] == 2


@pytest.mark.parametrize("settings", ["", 'record = "answers.db"'])
async def test_the_page_shows_who_is_down_and_why(start, vendors, monkeypatch, caplog, settings):
    is_down, answer = False, vendors.answer

    async def unreliable(request):
        return httpx.Response(503) if is_down else await answer(request)

    async def status():
        return Page((await client.get("/report")).text).sections["status"]

    monkeypatch.setattr(vendors, "answer", unreliable)
    caplog.set_level(logging.WARNING)
    client = await start(config_text(settings, each="retries = 0\nbreaker_failures = 100"))
    await client.classify(*map(str, range(100)))
    assert (await status()).count(" up ") == 3
    is_down = True
    await client.classify(*"abcde")
    assert "Every provider is failing" in await status()
    assert (await status()).count("503") == 3
    assert await client.metric('aggregator_provider_up{provider="a"}') == 0
    is_down = False
    await client.classify("yes")
    assert (await status()).count(" up ") == 3
    assert (caplog.text.count("'a' is down"), caplog.text.count("'a' is back")) == (1, 1)


@pytest.mark.parametrize(
    ("path", "owner", "name"),
    [
        ("/report", live_report, "for_page"),
        ("/scorecard", Learner, "scorecard"),
        ("/audit", Learner, "measure"),
    ],
)
async def test_slow_figures_hold_nobody_up(start, monkeypatch, path, owner, name):
    client, go_on, waits, work = await start(), threading.Event(), [], getattr(owner, name)

    def slow(*given, **named):
        waits.append("begun")
        waits.append(go_on.wait(5))
        return work(*given, **named)

    monkeypatch.setattr(owner, name, slow)
    reply = asyncio.create_task(client.get(path))
    await until(lambda: waits)
    await client.classify("no")
    go_on.set()
    assert ((await reply).status_code, waits) == (200, ["begun", True])


async def test_metrics_show_classes_confidence_latency_and_drift(start):
    client = await start()
    await client.classify("no", "yes", "again")
    assert await client.metric('aggregator_labels_total{label="yes"}') == 2
    assert await client.metric("aggregator_confidence_count") == 3
    assert await client.metric('aggregator_provider_drift{provider="a"}') == 0
    assert await client.metric('aggregator_provider_latency_seconds{provider="a",quantile="0.5"}')


async def test_the_front_page_leads_to_the_others(start):
    client = await start()
    links = [link for key, link in Page((await client.get("/")).text).attributes if key == "href"]
    assert {"report", "docs"} <= set(links)
    assert {(await client.get(f"/{link}")).status_code for link in links} == {200}
