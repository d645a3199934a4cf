"""Ask one provider and keep what crossed the wire, for tests/protocols/test_captured.py to replay.

Set AGGREGATOR_CAPTURE=1 to write the files again.
"""

import json
import os
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from aggregator import Aggregator, Provider

CAPTURED = Path(__file__).parent.parent / "protocols" / "captured"


class _Wiretap(httpx.AsyncHTTPTransport):
    def __init__(self):
        # MLServer drops a connection after a 500, and a retry would blur the capture.
        super().__init__(limits=httpx.Limits(max_keepalive_connections=0))
        self.exchanges = []

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        await response.aread()
        content_type = response.headers["content-type"]
        reply = response.json() if "json" in content_type else response.text
        self.exchanges.append(
            {
                "request": json.loads(request.content),
                "status": response.status_code,
                "reply": _without_paths(reply),
            }
        )
        headers, body = {"content-type": content_type}, httpx.ByteStream(response.content)
        return httpx.Response(response.status_code, headers=headers, stream=body)


def _without_paths(reply):
    """Stack traces and llama-server's model name hold paths of the machine they ran on."""
    if isinstance(reply, str):
        return reply.partition("\n")[0]
    return {key: "..." if key in ("stack_trace", "model") else reply[key] for key in reply}


@dataclass(frozen=True)
class Conversation:
    settings: dict
    classes: list
    items: list
    results: list
    exchanges: list

    def check(self, name, expected):
        """Compare with `expected`, and capture what passes under `name`, if there is one."""
        assert_outcomes(self.results, self.classes, expected)
        if name is None or not os.environ.get("AGGREGATOR_CAPTURE"):
            return
        url = str(httpx.URL(self.settings["url"]).copy_with(port=None))
        fields = {
            "provider": self.settings | {"url": url},
            "classes": self.classes,
            "items": self.items,
            "expected": expected,
            "exchanges": self.exchanges,
        }
        lines = [f'"{key}": {json.dumps(value, default=_tagged)}' for key, value in fields.items()]
        (CAPTURED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


async def classify(settings, classes, items, transport=None):
    provider = Provider(name="only", retries=0, **settings)
    async with Aggregator(classes, [provider], deadline=120, transport=transport) as aggregator:
        return [result async for result in aggregator.classify_many(items)]


async def converse(settings, classes, items):
    async with _Wiretap() as wiretap:
        results = await classify(settings, classes, items, wiretap)
    return Conversation(settings, classes, items, results, wiretap.exchanges)


def assert_outcomes(results, classes, expected):
    """Each item's outcome is its probabilities in the order of `classes`, or a kind of failure."""
    for result, outcome in zip(results, expected, strict=True):
        if isinstance(outcome, str):
            assert [failure.kind for failure in result.failures.values()] == [outcome], result
        else:
            assert not result.failures, result.failures
            answer = [result.answers["only"][name] for name in classes]
            np.testing.assert_allclose(answer, outcome, atol=1e-6)


def read_capture(path):
    return json.loads(path.read_text(), object_hook=_untagged)


def _tagged(item):
    if isinstance(item, bytes):
        return {"$bytes": b64encode(item).decode()}
    return {"$array": item.tolist(), "dtype": item.dtype.name}


def _untagged(value):
    if "$bytes" in value:
        return b64decode(value["$bytes"])
    return np.array(value["$array"], value["dtype"]) if "$array" in value else value
