import asyncio
import time

import httpx
import pytest

from aggregator import Aggregator, ConfigError, TooFewAnswersError
from aggregator.client.pool import proxy_for
from tests.client.fakes import CLASSES, Gate, collect, items_of, local, predict, remote, row, until
from tests.client.servers import answer

OK = httpx.Response(200, json={"predictions": [row("x")]})
NOON = "Wed, 01 Jan 2020 12:00:00 GMT"


def beside_a_sound_one(provider, **settings):
    return Aggregator(CLASSES, [provider, local("sound")], **settings)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"retry-after": "60"}, {}),
        ({"retry-after": "59.9"}, {}),
        ({"retry-after": "Wed, 01 Jan 2020 12:01:00 GMT", "date": NOON}, {}),
        ({"retry-after": "Wed Jan  1 12:01:00 2020", "date": NOON}, {}),
        ({"retry-after-ms": "60000", "retry-after": "1"}, {}),
        ({"x-ms-retry-after-ms": "60000"}, {}),
        ({"ratelimit": '"api";r=0;t=60'}, {}),
        ({}, {"error": {"details": [{"retryDelay": "59.9s"}]}}),
    ],
)
async def test_a_wait_beyond_the_deadline_fails_at_once_and_pauses(respx_mock, headers, body):
    route = respx_mock.post().respond(429, headers=headers, json=body)
    async with beside_a_sound_one(remote("a"), deadline=50) as agg, asyncio.timeout(5):
        failures = [(await agg.classify("x")).failures["a"] for _ in range(2)]
    assert [failure.kind for failure in failures] == ["rate_limited"] * 2
    assert 55 < float(failures[1].message.split()[-4]) <= 60
    assert route.call_count == 1


@pytest.mark.parametrize("junk", [b"nan", b"-1", b"inf", b"1e999", b"", b"\xff", NOON.encode()])
async def test_a_junk_wait_is_ignored(respx_mock, junk):
    respx_mock.post().mock(side_effect=[httpx.Response(429, headers={b"retry-after": junk}), OK])
    async with Aggregator(CLASSES, [remote("a")]) as agg:
        assert (await agg.classify("x")).label == "yes"


async def test_a_short_wait_holds_back_every_item(respx_mock):
    times = []

    def busy_at_first(request):
        times.append(time.monotonic())
        return OK if times[1:] else httpx.Response(503, headers={"retry-after": "0.1"})

    respx_mock.post().mock(side_effect=busy_at_first)
    async with Aggregator(CLASSES, [remote("a", concurrency=1)]) as agg:
        await asyncio.gather(agg.classify("x"), agg.classify("y"))
    assert len(times) == 3
    assert times[1] - times[0] >= 0.099


@pytest.mark.parametrize(("account", "n_answers"), [(None, 2), ("shared", 1)])
async def test_a_rate_limit_is_shared_by_an_account(account, n_answers):
    providers = [local(name, rate_limit=0.01, account=account) for name in "ab"]
    async with Aggregator(CLASSES, providers, deadline=0.1) as agg:
        assert len((await agg.classify("x")).answers) == n_answers
        with pytest.raises(TooFewAnswersError) as caught:
            await agg.classify("x")
    assert [failure.kind for failure in caught.value.failures.values()] == ["queued"] * 2


async def test_a_bulk_run_waits_for_the_rate_limit():
    start = time.monotonic()
    async with Aggregator(CLASSES, [local("a", rate_limit=50)], deadline=0.15) as agg:
        assert [result.label for result in await collect(agg, ["no"] * 11)] == ["no"] * 11
    assert time.monotonic() - start >= 0.199


def test_an_account_has_one_rate():
    with pytest.raises(ConfigError, match="same rate_limit"):
        Aggregator(CLASSES, [local(str(n), rate_limit=n, account="x") for n in (1, 2)])


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (401, {}, "auth"),
        (403, {}, "auth"),
        (400, {"reason": "API_KEY_INVALID"}, "auth"),
        (402, {}, "quota"),
        (429, {"error": {"code": "insufficient_quota"}}, "quota"),
        (404, {}, "wrong_endpoint"),
    ],
)
async def test_what_cannot_succeed_is_neither_retried_nor_split(respx_mock, status, body, kind):
    route = respx_mock.post().respond(status, json=body)
    async with beside_a_sound_one(remote("a", batch_size=4)) as agg:
        results = await collect(agg, ["x"] * 4)
    assert [result.failures["a"].kind for result in results] == [kind] * 4
    assert route.call_count == 1


async def test_the_breaker_opens_and_sends_a_single_probe(respx_mock):
    gate = Gate()

    async def recovering(request):
        await gate.answer("probe")
        return predict(request)

    route = respx_mock.post().respond(503)
    provider = remote("a", retries=0, breaker_failures=2, breaker_seconds=0.2)
    async with beside_a_sound_one(provider) as agg:

        async def kinds(n):
            return [(await agg.classify("x")).failures["a"].kind for _ in range(n)]

        assert await kinds(3) == ["server_error", "server_error", "unavailable"]
        await asyncio.sleep(0.21)
        assert await kinds(2) == ["server_error", "unavailable"]
        await asyncio.sleep(0.21)
        route.mock(side_effect=recovering)
        calls = [asyncio.create_task(agg.classify("x")) for _ in range(10)]
        await until(lambda: sum(call.done() for call in calls) == 9)
        assert len(gate.seen) == 1
        gate.opened.set()
        assert sum("a" in result.answers for result in await asyncio.gather(*calls)) == 1
        assert not any(result.failures for result in await collect(agg, ["x"] * 10))


async def test_failures_that_a_retry_cures_do_not_trip_the_breaker(respx_mock):
    seen = set()

    def fails_each_item_once(request):
        (item,) = items_of(request)
        is_new = item not in seen
        seen.add(item)
        return httpx.Response(503) if is_new else predict(request)

    respx_mock.post().mock(side_effect=fails_each_item_once)
    async with Aggregator(CLASSES, [remote("a", breaker_failures=2)]) as agg:
        results = await asyncio.gather(*(agg.classify(str(n)) for n in range(16)))
    assert [result.label for result in results] == ["yes"] * 16


@pytest.mark.parametrize("hangs", [True, False])
async def test_an_outage_trips_the_breaker_however_long_the_queue(respx_mock, hangs):
    sent = []

    async def dies_after_one(request):
        sent.append(request)
        await asyncio.sleep(60 if hangs and sent[1:] else 0.01)
        return httpx.Response(503) if sent[1:] else predict(request)

    respx_mock.post().mock(side_effect=dies_after_one)
    provider = remote("a", concurrency=1, retries=0, breaker_failures=2)
    async with beside_a_sound_one(provider, deadline=0.1) as agg:
        results = await collect(agg, ["x"] * 20)
    assert len(sent) == 3
    assert results[-1].failures["a"].kind == "unavailable"


@pytest.mark.parametrize("status", [400, 500])
async def test_a_bad_item_sinks_neither_its_neighbours_nor_the_provider(respx_mock, status):
    def picky(request):
        return httpx.Response(status) if "bad" in items_of(request) else predict(request)

    respx_mock.post().mock(side_effect=picky)
    items = ["bad", "no", "yes", "no", "yes", "bad", "no", "no"] * 4
    async with Aggregator(CLASSES, [remote("a", batch_size=8, breaker_failures=1)]) as agg:
        for _ in range(2):
            results = await collect(agg, items)
            assert [result.label or "bad" for result in results] == items
            assert results[0].failures["a"].status == status


async def test_an_item_that_cannot_be_encoded_fails_alone(respx_mock):
    respx_mock.post().mock(side_effect=predict)
    async with Aggregator(CLASSES, [remote("a", batch_size=3, breaker_failures=1)]) as agg:
        results = await collect(agg, ["no", "\ud800", "yes"])
    assert [result.label for result in results] == ["no", None, "yes"]
    assert results[1].failures["a"].kind == "unsupported_item"


async def test_a_required_provider_must_answer():
    async with beside_a_sound_one(local("a", lambda item: 1 / 0, required=True)) as agg:
        with pytest.raises(TooFewAnswersError, match="required provider 'a'"):
            await agg.classify("x")


async def test_enough_answers_waits_only_for_the_required():
    slow, needed = Gate(), Gate()
    providers = [
        local("quick"),
        local("slow", slow.answer, breaker_failures=1),
        local("needed", needed.answer, required=True),
    ]
    async with Aggregator(CLASSES, providers, enough_answers=1) as agg:
        call = asyncio.create_task(agg.classify("x"))
        await until(lambda: needed.seen)
        needed.opened.set()
        result = await call
        await until(lambda: slow.n_waiting == 0)
        assert not (await agg.classify("x")).failures
    assert (set(result.answers), set(result.skipped)) == ({"quick", "needed"}, {"slow"})


async def test_a_cancellation_harms_neither_the_provider_nor_the_batch(respx_mock):
    gate = Gate()

    async def held(request):
        await gate.answer(items_of(request))
        return predict(request)

    respx_mock.post().mock(side_effect=held)
    async with Aggregator(CLASSES, [remote("a", batch_size=2, breaker_failures=1)]) as agg:
        calls = [asyncio.create_task(agg.classify("no")) for _ in range(4)]
        await until(lambda: gate.n_waiting == 2)
        for call in calls[:3]:
            call.cancel()
        await until(lambda: gate.n_waiting == 1)
        later = asyncio.create_task(agg.classify("no"))
        await until(lambda: gate.n_waiting == 2)
        gate.opened.set()
        assert [(await call).label for call in (calls[3], later)] == ["no", "no"]


async def test_a_proxy_carries_remote_requests_only(serve, monkeypatch):
    proxy, nearby = await serve(answer), await serve(answer)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    far = remote("far", url="http://far.test/predict", allow_http=True)
    async with Aggregator(CLASSES, [nearby.provider("near"), far]) as agg:
        assert len((await agg.classify("x")).answers) == 2
    assert [request.split()[1] for request in proxy.requests] == [b"http://far.test/predict"]


@pytest.mark.parametrize(
    "host",
    ["localhost", "localhost.", "api.localhost", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"],
)
def test_no_name_for_this_machine_is_proxied(monkeypatch, host):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.test")
    assert proxy_for(httpx.URL(f"http://{host}:8000/")) is None
