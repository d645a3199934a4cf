"""Labels, the scorecard, the report and the metrics."""

import json

import pytest

from aggregator.storage.reader import read_recording
from tests.service.conftest import SECRET, config_text


async def test_another_replica_takes_a_label(start):
    first, second = await start(), await start()
    (result,) = await first.classify("no")
    label = {"answers": result["answers"], "label": "yes", "ticket": result["ticket"]}
    reply = await second.post("/labels", json={"labels": [label] * 2})
    assert reply.json() == {"learnt": 2}
    card = (await second.get("/scorecard")).json()
    assert (card["labels"], card["items"], card["providers"].keys()) == (1, 0, {"a", "b", "c"})


@pytest.mark.parametrize(
    "wrong",
    [
        {"label": SECRET},
        {"answers": {}},
        {"answers": {SECRET: {"no": 1}}},
        {"answers": {"a": {SECRET: 1}}},
        {"answers": {"a": {"no": SECRET}}},
        {"answers": {"a": {"no": 10**400}}},
        {"answers": {"a": {"no": 0.1}}},
        {"answers": {"a": {"no": float("nan"), "yes": float("nan")}}},
        {"answers": {"a": None}},
        {"ticket": SECRET},
        {"chosen_at_random": "false"},
    ],
    ids=lambda wrong: str(wrong)[:50],
)
async def test_one_wrong_label_and_none_is_learnt(start, wrong):
    client = await start()
    label = {"answers": {"a": {"no": 1}}, "label": "no"}
    reply = await client.post_json("/labels", {"labels": [label, label | wrong]})
    assert reply.status_code == 422
    assert reply.json()["error"].startswith(f"labels[1].{next(iter(wrong))}: ")
    assert SECRET not in reply.text
    assert client.aggregator.scorecard().labels == 0


async def test_the_report_shows_recent_answers_and_no_items(start):
    client = await start(config_text(providers=["alpha", "beta", "gamma"]))
    assert (await client.get("/report")).status_code == 200
    await client.classify(*(f"{word} {n}" for word in (SECRET, "no") for n in range(31)), "refused")
    page = await client.get("/report")
    assert page.headers["content-type"].startswith("text/html")
    assert all(words in page.text for words in ("Recent answers", "gamma", ">62<"))
    assert SECRET not in page.text


async def test_a_recording_gets_the_labels_and_makes_the_report(start, config):
    client = await start(config_text('record = "answers.db"'))
    (result,) = await client.classify("no")
    await client.classify("refused")
    label = {"answers": result["answers"], "label": "yes", "ticket": result["ticket"]}
    await client.post("/labels", json={"labels": [label]})
    page = (await client.get("/report")).text
    assert "answers.db" in page
    assert "rejected" in page.lower()
    assert read_recording(config.parent / "answers.db").truth.tolist() == [1, -1]


async def test_metrics_count_outcomes_for_this_service_alone(start):
    client, other = await start(), await start()
    await client.classify(SECRET, "no", "refused", 7, ids=[SECRET] * 4)
    for sample, value in {
        'aggregator_items_total{outcome="labelled"}': 2,
        'aggregator_items_total{outcome="too_few_answers"}': 1,
        'aggregator_items_total{outcome="bad_item"}': 1,
        'aggregator_answers_total{outcome="answered",provider="a"}': 2,
        'aggregator_answers_total{outcome="rejected",provider="a"}': 1,
        'aggregator_requests_total{route="/classify",status="200"}': 1,
        'aggregator_request_seconds_count{route="/classify"}': 1,
        "aggregator_spent_calls": 6,
    }.items():
        assert await client.metric(sample) == value
        assert not await other.metric(sample)
    assert await client.metric('aggregator_weight{provider="a"}') == pytest.approx(1 / 3)
    assert SECRET not in (await client.get("/metrics")).text


@pytest.mark.parametrize("settings", ["", 'record = "answers.db"'])
async def test_a_second_label_for_a_ticket_replaces_the_first(start, settings):
    client = await start(config_text(settings))
    (result,) = await client.classify("no")
    for label in ("yes", "no"):
        given = {"answers": result["answers"], "label": label, "ticket": result["ticket"]}
        given["chosen_at_random"] = True
        assert (await client.post("/labels", json={"labels": [given]})).status_code == 200
    card = (await client.get("/scorecard")).json()
    assert (card["labels"], card["providers"]["a"]["accuracy_interval"][1]) == (1, pytest.approx(1))


async def test_a_ticket_that_names_no_item_is_refused(start):
    client = await start(config_text('record = "answers.db"'))
    (result,) = await client.classify("no")
    mistyped = f"{int(result['ticket'], 16) ^ 1 << 70:062x}"
    for ticket in (mistyped, "0" * 24):
        given = {"answers": result["answers"], "label": "yes", "ticket": ticket}
        reply = await client.post("/labels", json={"labels": [given]})
        assert (reply.status_code, "names no item" in reply.text) == (422, True)
    assert client.aggregator.scorecard().labels == 0


async def test_with_a_recording_a_ticket_is_enough_and_suggestions_are_remembered(start, config):
    client = await start(config_text('record = "answers.db"'))
    assert (await client.get("/suggestions")).json() == {"suggestions": []}
    results = await client.classify(*map(str, range(80)), "refused", ids=list(range(81)))
    suggested = (await client.get("/suggestions?count=60")).json()["suggestions"]
    assert all(results[each["id"]]["ticket"] == each["ticket"] for each in suggested)
    labels = [{"ticket": each["ticket"], "label": "yes"} for each in suggested]
    assert (await client.post("/labels", json={"labels": labels})).json() == {"learnt": 60}
    assert (await client.get("/audit")).json()["labels"] == 60
    rest = (await client.get("/suggestions?count=60")).json()["suggestions"]
    assert sorted(each["id"] for each in [*suggested, *rest]) == list(range(80))
    for ticket in ("0" * 48, results[-1]["ticket"]):
        reply = await client.post("/labels", json={"labels": [{"ticket": ticket, "label": "no"}]})
        assert reply.status_code == 422
    assert (await client.get("/suggestions?count=0")).status_code == 422


@pytest.mark.parametrize("settings", ["", 'record = "answers.db"'])
async def test_the_example_in_the_docs_teaches_nothing_made_up(start, settings):
    client = await start(config_text(settings))
    (result,) = await client.classify("yes")
    route = (await client.get("/openapi.json")).json()["paths"]["/labels"]["post"]
    example = route["requestBody"]["content"]["application/json"]["example"]
    assert (await client.post("/labels", json=example)).json() == {"learnt": 0}
    assert client.aggregator.scorecard().labels == 0

    example["labels"][0]["ticket"] = result["ticket"]
    reply = await client.post("/labels", json=example)
    assert reply.status_code == (200 if settings else 422)
    assert taught_providers(client) == ([("a", "b", "c")] if settings else [])


async def test_answers_sent_with_a_label_never_replace_the_recorded_ones(start):
    client = await start(config_text('record = "answers.db"'))
    no, yes = await client.classify("no", "yes")
    label = {"ticket": no["ticket"], "label": "no"}
    for answers in yes["answers"], no["answers"] | {"b": {"no": 1}}:
        reply = await client.post("/labels", json={"labels": [label | {"answers": answers}]})
        assert reply.status_code == 422
        assert "not those that were recorded" in reply.text
    assert taught_providers(client) == []

    some = {"a": no["answers"]["a"]}
    await client.post("/labels", json={"labels": [label | {"answers": some}]})
    assert taught_providers(client) == [("a", "b", "c")]


def taught_providers(client):
    (model,) = client.aggregator._engine.backend.models.values()
    return [label.providers for label in model.state.labels]


async def test_without_a_recording_a_ticket_is_not_enough(start):
    client = await start()
    (result,) = await client.classify("no")
    given = {"ticket": result["ticket"], "label": "no"}
    for reply in (
        await client.post("/labels", json={"labels": [given]}),
        await client.get("/suggestions"),
    ):
        assert (reply.is_client_error, "`record`" in reply.text) == (True, True)


async def test_a_suggestion_that_is_passed_over_counts_as_skipped(start, run):
    client = await start(config_text('record = "answers.db"'))
    await client.classify(*map(str, range(80)))
    suggested = (await client.get("/suggestions?count=40")).json()["suggestions"]
    labels = [{"ticket": each["ticket"], "label": "yes"} for each in suggested[2:30]]
    await client.post("/labels", json={"labels": labels})
    served = (await client.get("/audit")).json()
    recorded = json.loads(run("evaluate", "answers.db", "--json")[1])["audit"]
    assert [(each["labels"], each["skipped"]) for each in (served, recorded)] == [(28, 2)] * 2
    assert recorded["accuracy"] == pytest.approx(served["accuracy"])
    again = (await client.get("/suggestions?count=10")).json()["suggestions"]
    assert again == suggested[30:]


@pytest.mark.slow
async def test_suggestions_count_by_the_traffic_that_they_stand_for(start):
    client = await start(config_text('record = "answers.db"'), max_batch=1000)
    # Every item is served as "yes". That is right for the first 60, and wrong for the next 540.
    for first, last in (0, 60), (60, 600):
        numbers = list(range(first, last))
        await client.classify(*(f"item {n}" for n in numbers), ids=numbers)
        suggested = (await client.get("/suggestions?count=40")).json()["suggestions"]
        labels = [
            {"ticket": x["ticket"], "label": "yes" if x["id"] < 60 else "no"} for x in suggested
        ]
        await client.post("/labels", json={"labels": labels})
    assert (await client.get("/audit")).json()["accuracy"]["value"] == pytest.approx(0.1, abs=0.06)
