import json
from base64 import b64encode

import numpy as np
import pytest

from aggregator import Aggregator, Provider
from tests.service.conftest import INFER, SECRET, config_text


def tensor(data, shape=None, datatype="BYTES", name="x", **more):
    return {"name": name, "shape": shape or [len(data)], "datatype": datatype, "data": data, **more}


def outputs(reply):
    return {output["name"]: output["data"] for output in reply.json()["outputs"]}


async def test_the_reply_matches_the_metadata(start):
    client = await start()
    reply = await client.post(INFER, json={"id": "7", "inputs": [tensor(["no", "refused", "y"])]})
    found = outputs(reply)
    assert reply.json()["id"] == "7"
    assert found["label"] == ["no", "", "yes"]
    assert found["probabilities"] == pytest.approx([0.9, 0.1, 0, 0, 0.2, 0.8])
    assert found["needs_review"] == [False, True, False]
    assert [error.partition(":")[0] for error in found["error"]] == ["", "too_few_answers", ""]
    declared = (await client.get("/v2/models/aggregator")).json()["outputs"]
    for promise, output in zip(declared, reply.json()["outputs"], strict=True):
        assert output == promise | {"shape": [3, *promise["shape"][1:]], "data": output["data"]}
    assert json.loads(declared[0]["parameters"]["classes"]) == ["no", "yes"]
    assert (await client.get("/v2/models/other/ready")).status_code == 404


@pytest.mark.parametrize(
    ("inputs", "items"),
    [
        ([tensor([["a"], ["b"]], [2, 1])], ["a", "b"]),
        ([tensor(["a", "b"], [1, 2])], [["a", "b"]]),
        ([tensor([1, 2, 3, 4], [2, 2], "INT8")], [[1, 2], [3, 4]]),
        ([tensor([[[1], [2.5]]], [1, 2, 1], "FP32")], [[[1], [2.5]]]),
        ([tensor([1, 2], [2], "FP64")], [[1, 2]]),
        ([tensor(["AP8="], parameters={"content_type": "base64"})], [{"b64": "AP8="}]),
        (
            [
                tensor(["a"]),
                tensor([True], [1, 1], "BOOL", "y"),
                tensor([1, 2], [1, 2], "UINT8", "z"),
            ],
            [{"x": "a", "y": True, "z": [1, 2]}],
        ),
    ],
)
async def test_tensors_become_items(start, vendors, inputs, items):
    client = await start()
    body = {"inputs": inputs, "outputs": [{"name": "label"}], "parameters": None}
    assert outputs(await client.post(INFER, json=body)) == {"label": ["yes"] * len(items)}
    assert vendors.seen_by("a") == items


async def test_tensors_may_follow_the_json_as_raw_bytes(start, vendors):
    client = await start()
    strings, numbers = b"\2\0\0\0no\2\0\0\0\0\xff", np.array([1.5, 2], "<f2").tobytes()
    head = json.dumps(
        {
            "inputs": [
                tensor(None, [2], parameters={"binary_data_size": len(strings)}),
                tensor(None, [2], "FP16", "y", parameters={"binary_data_size": len(numbers)}),
            ]
        }
    ).encode()

    async def status(tail, length=None):
        headers = {"inference-header-content-length": str(length or len(head))}
        return (await client.post(INFER, content=head + tail, headers=headers)).status_code

    assert await status(strings + numbers) == 200
    assert vendors.seen_by("a") == [{"x": "no", "y": 1.5}, {"x": {"b64": "AP8="}, "y": 2}]
    assert await status(strings) == 422
    assert await status(b"\xff" + strings[1:] + numbers) == 422
    assert [await status(strings + numbers, length) for length in (-1, 9999, "x")] == [400] * 3


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": []},
        {"inputs": [tensor([SECRET], [2])]},
        {"inputs": [tensor([SECRET], [-1])]},
        {"inputs": [tensor([], [1, 10**12, 0])]},
        {"inputs": [tensor([0] * 99, [1, 99, 1, 1, 1], "INT8")]},
        {"inputs": [tensor([SECRET, [SECRET]])]},
        {"inputs": [tensor([SECRET], datatype=SECRET)]},
        {"inputs": [tensor([SECRET], datatype="FP32")]},
        {"inputs": [tensor([10**400], datatype="FP32")]},
        {"inputs": [tensor([300], datatype="UINT8")]},
        {"inputs": [tensor([1.5], datatype="INT64")]},
        {"inputs": [tensor(None, [1])]},
        {"inputs": [tensor([SECRET], parameters={"content_type": "base64"})]},
        {"inputs": [tensor([SECRET], name=SECRET)] * 2},
        {"inputs": [tensor([SECRET]), tensor(["a", "b"], name="y")]},
        {"inputs": [tensor([SECRET])], "outputs": [{"name": SECRET}]},
        {"inputs": [tensor([SECRET])], "parameters": {"sensitivty": 2}},
        {"inputs": [tensor([SECRET])], "parameters": {"sensitivity": None}},
        {"inputs": [tensor([SECRET])], "sensitivity": 2},
        {"inputs": [tensor([SECRET], parameters={"sensitivity": 2})]},
        {"inputs": [tensor([SECRET]), tensor([2], [1], "INT8", "sensitivity")]},
    ],
)
async def test_a_wrong_request_sends_and_echoes_nothing(start, vendors, body):
    client = await start()
    reply = await client.post(INFER, json=body)
    assert reply.status_code == 422
    assert SECRET not in reply.text
    assert vendors.batches == []


async def test_with_no_label_at_all_the_request_fails(start, vendors):
    client = await start(config_text("max_calls = 0"))
    reply = await client.post(INFER, json={"inputs": [tensor(["a"])]})
    assert (reply.status_code, reply.json()["kind"]) == (402, "budget")

    client = await start()
    body = {"inputs": [tensor(["a"])], "parameters": {"sensitivity": 1}}
    reply = await client.post(INFER, json=body)
    assert (reply.status_code, reply.json()["kind"]) == (503, "too_few_answers")
    assert vendors.batches == []


async def test_our_own_protocol_uses_the_service_as_a_provider(start, vendors):
    client = await start(token="sesame", on_socket=True)
    service = Provider(
        name="service",
        protocol="open-inference",
        url=str(client.base_url.join(INFER)),
        api_key="sesame",
        options={"output": "probabilities"},
        batch_size=2,
    )
    async with Aggregator(["no", "yes"], [service]) as outer:
        results = [result async for result in outer.classify_many(["no", "refused"])]
        assert results[0].probabilities == pytest.approx({"no": 0.9, "yes": 0.1})
        assert (results[1].label, results[1].answers) == (None, {})
        for item in (np.eye(2), {"only": "text"}, {"text": "a", "age": 3}, b"\0\xff"):
            assert (await outer.classify(item)).label == "yes"
    assert vendors.seen_by("a")[2:] == [
        [[1, 0], [0, 1]],
        {"only": "text"},
        {"text": "a", "age": 3},
        {"b64": b64encode(b"\0\xff").decode()},
    ]
