"""KServe's own Python client uses `aggregator serve` as one model."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.conformance.harness import HOST, free_port, serving

PROVIDER = """
def answer(item):
    with open("seen", "a") as seen:
        print(repr(item.tolist() if hasattr(item, "tolist") else item), file=seen)
    return [0.9, 0.1] if "awful" in str(item) else [0.2, 0.8]
"""
CONFIG = """
classes = ["negative", "positive"]
providers = [{ name = "only", function = "mine:answer" }]
"""
CLIENT = """
import asyncio, json, sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

URL, MODEL = sys.argv[1], "aggregator"
TEXTS = np.array(["great fun", "awful café"], dtype=object)


def tensor(name, datatype, array, binary):
    made = InferInput(name, list(array.shape), datatype)
    made.set_data_from_numpy(array, binary_data=binary)
    return made


async def main():
    client, found = InferenceRESTClient(RESTConfig(protocol="v2")), {}

    async def infer(*inputs, token="sesame", **options):
        request = InferRequest(MODEL, list(inputs), request_id="mine", **options)
        try:
            reply = await client.infer(URL, request, MODEL, {"Authorization": f"Bearer {token}"})
        except httpx.HTTPStatusError as error:
            return [error.response.status_code, str(error)]
        return {"id": reply.id} | {out.name: out.as_numpy().tolist() for out in reply.outputs}

    found["health"] = [
        await client.is_server_live(URL),
        await client.is_server_ready(URL),
        await client.is_model_ready(URL, MODEL),
        await client.is_model_ready(URL, "another"),
    ]
    for form, binary in (("json", False), ("binary", True)):
        text = tensor("text", "BYTES", TEXTS, binary)
        pixels = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
        found[form] = [
            await infer(text),
            await infer(tensor("pixels", "FP32", pixels, binary)),
            await infer(text, tensor("stars", "INT64", np.array([5, 1]), binary)),
        ]
    image = tensor("image", "BYTES", np.array([bytes([255, 0, 1])], dtype=object), True)
    found["chosen"] = await infer(image, request_outputs=[RequestedOutput("label")])
    found["stranger"] = await infer(text, token="wrong")
    found["sensitive"] = await infer(text, parameters={"sensitivity": 1})
    await client.close()
    with open(sys.argv[2], "w") as output:
        json.dump(found, output)


asyncio.run(main())
"""


@pytest.fixture(scope="module")
def found(kserve_environment, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("service"), free_port()
    url = f"http://{HOST}:{port}"
    (folder / "mine.py").write_text(PROVIDER)
    (folder / "providers.toml").write_text(CONFIG)
    with serving(
        [Path(sys.executable).with_name("aggregator"), "serve", "--port", port],
        ready_urls=[f"{url}/health"],
        folder=folder,
        variables=os.environ | {"PYTHONPATH": str(folder), "AGGREGATOR_TOKEN": "sesame"},
    ):
        python = kserve_environment.folder / "bin/python"
        kserve_environment.run("env", f"no_proxy={HOST}", python, "-c", CLIENT, url, folder / "out")
    seen = (folder / "seen").read_text().splitlines()
    return json.loads((folder / "out").read_text()) | {"seen": seen}


def test_health_needs_no_token(found):
    assert found["health"] == [True, True, True, False]


@pytest.mark.parametrize("form", ["json", "binary"])
def test_text_arrays_and_named_inputs_are_classified(found, form):
    text, pixels, fields = found[form]
    assert text["id"] == "mine"
    assert text["label"] == fields["label"] == ["positive", "negative"]
    assert text["probabilities"] == [pytest.approx([0.2, 0.8]), pytest.approx([0.9, 0.1])]
    assert (pixels["label"], pixels["needs_review"]) == (["positive"], [False])


def test_the_provider_gets_each_item_as_it_was_meant(found):
    items = [
        "great fun",
        "awful café",
        [[0.0, 1.0], [2.0, 3.0]],
        {"text": "great fun", "stars": 5},
        {"text": "awful café", "stars": 1},
    ]
    assert found["seen"] == [*map(repr, [*items, *items, b"\xff\0\1"])]


def test_outputs_can_be_chosen(found):
    assert found["chosen"] == {"id": "mine", "label": ["positive"]}


def test_the_client_shows_why_it_was_refused(found):
    (stranger, why), (sensitive, why_not) = found["stranger"], found["sensitive"]
    assert (stranger, sensitive) == (401, 503)
    assert "token" in why
    assert "sensitivity" in why_not
