"""Ask one provider through the real client, with the network replaced."""

import json

import httpx

from aggregator import Aggregator, Provider

CLASSES = ["negative", "neutral", "positive"]


async def exchange(settings, reply, items, classes=CLASSES):
    """Return the results and the JSON bodies sent. `reply` is JSON, or makes it from a body."""
    bodies = []

    def handle(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200, text=json.dumps(reply(bodies[-1]) if callable(reply) else reply))

    provider = Provider(**{"name": "p", "url": "https://api.example.com/", **settings})
    async with Aggregator(classes, [provider], transport=httpx.MockTransport(handle)) as agg:
        return [result async for result in agg.classify_many(items)], bodies


def outcome(result):
    """The one provider's probabilities in the order of classes, or its failure."""
    (only,) = [list(a.values()) for a in result.answers.values()] or result.failures.values()
    return only
