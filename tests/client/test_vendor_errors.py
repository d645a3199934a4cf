"""Errors whose status doesn't say what the vendor means."""

import httpx
import pytest

from aggregator import Aggregator
from aggregator.client.errors import requested_wait
from tests.client.fakes import CLASSES, collect
from tests.client.language_model import chat


def error(**fields):
    return {"error": fields}


@pytest.mark.parametrize(
    ("status", "body", "kind", "n_requests", "words"),
    [
        (400, error(message="You have reached your specified API usage limits"), "quota", 1, ""),
        (403, error(message="Out of call volume quota"), "quota", 1, ""),
        (429, error(code="project_spend_limit_exceeded"), "quota", 1, ""),
        (400, {"__type": "ProvisionedThroughputExceededException"}, "rate_limited", 3, ""),
        (424, {"OriginalStatusCode": 503}, "server_error", 3, "around a 503"),
        (424, {"OriginalStatusCode": 400}, "rejected", 1, ""),
        (404, error(code="model_not_found"), "wrong_endpoint", 1, "`model`"),
        (400, error(param="temperature"), "rejected", 1, "`temperature`"),
        (400, error(param="SECRET"), "rejected", 1, ""),
        (200, error(code=429, message="SECRET"), "rate_limited", 3, "inside a reply"),
        (200, {"choices": [{"finish_reason": "error"}]}, "server_error", 3, ""),
    ],
)
async def test_an_error_is_judged_as_its_vendor_means_it(status, body, kind, n_requests, words):
    sent = []
    transport = httpx.MockTransport(lambda x: sent.append(x) or httpx.Response(status, json=body))
    async with Aggregator(CLASSES, [chat()], transport=transport) as agg:
        (result,) = await collect(agg, ["SECRET"])
    failure = result.failures["llm"]
    assert (failure.kind, len(sent)) == (kind, n_requests)
    assert words in failure.message
    assert "SECRET" not in failure.message


def test_aws_gives_its_wait_in_milliseconds():
    assert requested_wait(httpx.Headers({"x-amz-retry-after": "1500"}), b"") == 1.5


async def test_providers_on_one_account_share_a_pause():
    hosts = []

    def handle(request):
        hosts.append(request.url.host)
        if request.url.host == "a.test":
            return httpx.Response(429, headers={"retry-after": "3000"})
        return httpx.Response(200, json={"choices": [{"message": {"content": "yes"}}]})

    providers = [chat("a", account="ours"), chat("b", account="ours"), chat("c")]
    async with Aggregator(CLASSES, providers, transport=httpx.MockTransport(handle)) as agg:
        await agg.classify("x")
        hosts.clear()
        result = await agg.classify("y")
    assert (hosts, result.failures["b"].kind) == (["c.test"], "rate_limited")
