import asyncio
import dataclasses
from base64 import b64encode

import pytest

from aggregator import Result
from tests.client.fakes import until
from tests.service.conftest import SECRET, config_text

BYTES = b64encode(b"\x00\xff\xfe").decode()


async def test_results_come_in_order_with_every_field_of_a_result(start):
    client = await start()
    results = await client.classify("yes", "no", {"a": 1}, [1, 2], ids=["first", 2, None, "\ud800"])
    assert [r["label"] for r in results] == ["yes", "no", "yes", "yes"]
    assert [r["id"] for r in results] == ["first", 2, None, "\ud800"]
    fields = {field.name.lstrip("_") for field in dataclasses.fields(Result)}
    assert results[1].keys() == fields - {"score", "labels", "local", "questions", "question"} | {
        "error_kind"
    }
    assert results[1]["answers"]["a"] == {"no": 0.9, "yes": 0.1}
    assert results[1]["spent"] == {"calls": 3, "cost": 0}
    assert await client.classify() == []


async def test_a_bad_or_unanswered_item_spares_its_neighbours(start):
    client = await start(config_text(each="batch_size = 8"))
    deep = [SECRET]
    for _ in range(40):
        deep = [deep]
    results = await client.classify("no", 7, None, [float("nan")], deep, "refused", "\ud800", "yes")
    assert [r["label"] for r in results] == ["no", *[None] * 6, "yes"]
    kinds = [None, *["bad_item"] * 4, *["too_few_answers"] * 2, None]
    assert [r["error_kind"] for r in results] == kinds
    assert "nested" in results[4]["error"]
    assert results[5]["failures"]["a"]["kind"] == "rejected"
    assert results[5]["failures"]["a"]["status"] == 400
    assert SECRET not in str(results)


async def test_items_run_together_and_requests_share_batches(start, vendors):
    client = await start(config_text(each="batch_size = 4\nconcurrency = 1"))
    blocker = asyncio.create_task(client.classify(*["slow"] * 4))
    await until(lambda: vendors.n_waiting == 3)
    others = asyncio.gather(client.classify("1", "2"), client.classify("3"), client.classify("4"))
    await until(lambda: client.aggregator.spent.calls == 24)
    vendors.go_on.set()
    await asyncio.gather(blocker, others)
    assert [len(items) for name, items in vendors.batches if name == "a"] == [4, 4]


@pytest.mark.slow
async def test_a_large_request_loses_no_answer_to_its_own_queue(start, vendors, monkeypatch):
    async def wait():
        await asyncio.sleep(0.02)

    monkeypatch.setattr(vendors.go_on, "wait", wait)
    client = await start(config_text("deadline = 0.5", each="concurrency = 1"))
    assert {len(r["answers"]) for r in await client.classify(*["slow"] * 50)} == {3}


async def test_a_large_request_gives_up_on_a_provider_that_hangs(start, vendors):
    client = await start(config_text("deadline = 0.1", each="concurrency = 1"))
    results = await client.classify(*["slow"] * 100)
    assert {r["error_kind"] for r in results} == {"too_few_answers"}
    assert len(vendors.seen_by("a")) == 5


async def test_a_spent_budget_is_typed_and_keeps_what_was_paid_for(start):
    client = await start(config_text("max_calls = 6"))
    results = await client.classify("no", "yes", "no")
    assert [(r["label"], r["error_kind"]) for r in results] == [
        ("no", None),
        ("yes", None),
        (None, "budget"),
    ]
    assert "max_calls" in results[2]["error"]


async def test_sensitivity_keeps_an_item_from_providers(start, vendors):
    client = await start(config_text() + "trust = 2\n")
    await client.classify("open", "closed", sensitivity=[0, 2])
    await client.classify("shut", sensitivity=1)
    assert vendors.seen_by("a") == vendors.seen_by("b") == ["open"]
    assert vendors.seen_by("c") == ["open", "closed", "shut"]


@pytest.mark.parametrize(
    "fields",
    [
        {"sensitivty": 2},
        {"Sensitivity": 2},
        *({"sensitivity": level} for level in ("2", None, False, -1, 0.5, [], [None], [2, 2])),
        {"ids": []},
        {"ids": [{"sensitivity": 2}]},
        {SECRET: 1},
        {"sensitivity": SECRET},
        {"base64": SECRET},
        {"providers": [{"name": "mine", "url": "http://127.0.0.1:1/"}]},
    ],
    ids=str,
)
async def test_a_request_that_is_not_understood_sends_and_echoes_nothing(start, vendors, fields):
    client = await start()
    reply = await client.post("/classify", json={"items": [SECRET], **fields})
    assert (reply.status_code, reply.json()["kind"]) == (422, "invalid")
    assert SECRET not in reply.text
    assert vendors.batches == []


async def test_errors_name_the_place_and_the_cure(start):
    client = await start()

    async def error(body):
        return (await client.post("/classify", json=body)).json()["error"]

    assert "did you mean 'sensitivity'?" in await error({"items": [], "sensitivty": 1})
    assert (await error({"items": ["a"], "sensitivity": [-1]})).startswith("sensitivity[0]: ")
    assert (await error({"items": SECRET})).startswith("items: ")
    assert await error([SECRET]) == "the body: must be a JSON object"


async def test_sensitivity_in_the_wrong_place_is_not_ignored(start, vendors):
    client = await start()
    reply = await client.post("/classify?sensitivity=2", json={"items": [SECRET]})
    assert reply.status_code == 422
    (result,) = await client.classify({"data": SECRET, "sensitivity": 2})
    assert result["error_kind"] == "bad_item"
    assert vendors.batches == []


async def test_an_items_own_fields_are_only_data(start, vendors):
    client = await start()
    item = {"data": "x", "id": 5, "sensitivity": 3, "base64": BYTES}
    (result,) = await client.classify(item, sensitivity=0)
    assert (result["label"], result["id"]) == ("yes", None)
    assert vendors.seen_by("a") == [item]


async def test_bytes_go_whole_or_as_fields(start, vendors):
    client = await start()
    whole = await client.classify(BYTES, "not base64!", 5, base64=True)
    fields = await client.classify(
        {"photo": BYTES, "note": BYTES}, {"foto": BYTES}, BYTES, base64=["photo"]
    )
    assert [r["error_kind"] for r in whole + fields] == [None, "bad_item", "bad_item"] * 2
    assert vendors.seen_by("a") == [{"b64": BYTES}, {"photo": {"b64": BYTES}, "note": BYTES}]


async def test_a_caller_who_leaves_stops_the_work(start, vendors):
    client = await start(config_text("deadline = 60"), on_socket=True)
    asking = asyncio.create_task(client.classify("slow", "slow"))
    await until(lambda: vendors.n_waiting == 6)
    asking.cancel()
    await until(lambda: vendors.n_waiting == 0)
    assert await client.metric("aggregator_queue_items") == 0
    assert await client.metric('aggregator_requests_total{route="/classify",status="499"}') == 1


async def test_a_fault_of_ours_is_logged_without_its_message(start, monkeypatch, caplog):
    client = await start()

    def fail(*_, **__):
        raise KeyError(SECRET)

    monkeypatch.setattr(client.aggregator._engine, "classify", fail)
    monkeypatch.setattr("aggregator.live.learner.Learner.scorecard", fail)
    (result,) = await client.classify("yes")
    reply = await client.get("/scorecard")
    assert (result["error_kind"], reply.status_code) == ("internal", 500)
    assert caplog.text.count("Unexpected KeyError") == 2
    assert SECRET not in caplog.text + reply.text + str(result)
