"""What users are told of a provider. The provider "c" is the one in trouble."""

import asyncio
import itertools
import random

import httpx
import pytest

from aggregator import Aggregator
from tests.client.fakes import CLASSES, collect, items_of, remote
from tests.virtual_time import virtual_time

HANG, SLOWER, UNREADABLE, DROPPED, FILTERED = "hang", "slower", "unreadable", "dropped", "filtered"
NO_RETRIES = {"retries": 0}


class Traffic:
    def __init__(self, own=None, **settings):
        self.fault, self.rate, self.n_requests = None, 1, 0
        self._rng, self._numbers = random.Random(0), itertools.count()
        own = {"labels": [*CLASSES, "unsure"], "drop_labels": ["unsure"], **(own or {})}
        providers = [remote("a"), remote("b"), remote("c", **own)]
        transport = httpx.MockTransport(self._answer)
        self.agg = Aggregator(CLASSES, providers, transport=transport, **settings)

    def status(self, name="c"):
        return self.agg._engine.fetcher.registry.handles[name].health.status

    def items(self, count, word="item"):
        return [f"{word} {next(self._numbers)}" for _ in range(count)]

    async def send(self, count, every=0.3):
        """Return the states that "c" went through."""
        states, tasks = [], []
        for item in self.items(count):
            tasks.append(asyncio.create_task(self.agg.classify(item)))
            await asyncio.sleep(every)
            states.append(self.status().state)
        self.results = await asyncio.gather(*tasks)
        return [state for state, _ in itertools.groupby(states)]

    async def _answer(self, request):
        items, is_ours = items_of(request), request.url.host == "c.test"
        self.n_requests += is_ours
        fault = self.fault if is_ours and self._rng.random() < self.rate else None
        await asyncio.sleep({HANG: 1e4, SLOWER: 0.2, 503: 0.2}.get(fault, 0.05 - 0.01 * is_ours))
        if any(item.startswith("bad") for item in items):
            return httpx.Response(400)
        if fault == FILTERED:
            return httpx.Response(400, json={"error": {"code": "content_filter"}})
        if fault in (UNREADABLE, DROPPED):
            answer = [0, 0, 1] if fault == DROPPED else "neither"
            return httpx.Response(200, json={"predictions": [answer] * len(items)})
        if isinstance(fault, int):
            return httpx.Response(fault)
        answer = [0.2, 0.8, 0] if is_ours else [0.2, 0.8]
        return httpx.Response(200, json={"predictions": [answer] * len(items)})


@pytest.fixture
def play():
    def play(story, own=None, **settings):
        async def run():
            traffic = Traffic(own, **settings)
            async with traffic.agg:
                await story(traffic)

        random.seed(0)  # For the waits between retries.
        with virtual_time():
            asyncio.run(run())

    return play


def test_a_provider_that_hangs_behind_enough_answers_goes_down_and_comes_back(play):
    async def story(traffic):
        await traffic.send(20)
        traffic.fault = HANG
        assert await traffic.send(60) == ["up", "silent", "down"]
        assert traffic.status().failed_share == 1
        assert traffic.status().last_failure.kind == "timeout"
        await asyncio.sleep(10)
        assert traffic.agg.scorecard().providers["c"].availability == 20 / 80
        traffic.fault = SLOWER
        assert await traffic.send(20, every=1) == ["down", "up"]

    play(story, enough_answers=2)


def test_a_provider_that_is_only_slower_is_measured_and_not_blamed(play):
    async def story(traffic):
        traffic.fault = SLOWER
        assert await traffic.send(40) == ["no answer yet", "up"]
        score = traffic.agg.scorecard().providers["c"]
        assert (score.availability, score.latency) == (1, pytest.approx(0.2, abs=0.01))
        for result in traffic.results:
            assert (result.failures, list(result.skipped)) == ({}, ["c"])
            assert (result.spent.calls, result.spent.cost) == (3, 2)
        assert (traffic.agg.spent.calls, traffic.agg.spent.cost) == (120, 80)

    play(story, {"price": 2}, enough_answers=2)


@pytest.mark.parametrize("fault", [500, 503], ids=["before the others", "after them"])
def test_a_failure_behind_enough_answers_counts_and_is_not_sent_again(play, monkeypatch, fault):
    monkeypatch.setattr("aggregator.client.provider_client.FIRST_BACKOFF", 0.2)

    async def story(traffic):
        traffic.fault = fault
        assert (await traffic.send(20))[-1] == "down"
        assert traffic.status().last_failure.status == fault
        assert traffic.n_requests == 20

    play(story, enough_answers=2)


def test_removing_a_hung_provider_waits_for_no_watched_call(play):
    async def story(traffic):
        traffic.fault = HANG
        await traffic.send(10)
        status = traffic.status()
        assert status.watched
        await asyncio.wait_for(traffic.agg.remove_provider("c"), 1)
        assert (status.watched, status.last_failure) == (set(), None)

    play(story, enough_answers=2)


@pytest.mark.parametrize("enough", [None, 3])
def test_a_callers_cancellation_blames_nobody(play, enough):
    async def story(traffic):
        await traffic.send(3)
        traffic.fault = HANG
        for item in traffic.items(20):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(traffic.agg.classify(item), 2)
        assert (traffic.status().state, traffic.status().failed_share) == ("up", 0)

    play(story, enough_answers=enough)


@pytest.mark.parametrize("enough", [None, 2])
@pytest.mark.parametrize("fault", [400, FILTERED, UNREADABLE, DROPPED])
def test_a_provider_that_replies_with_no_answer_is_failing(play, fault, enough):
    async def story(traffic):
        await traffic.send(20)
        traffic.fault = fault
        assert await traffic.send(12) == ["up", "failing"]
        assert traffic.status().failed_share == 1
        traffic.fault = None
        assert await traffic.send(1) == ["up"]

    play(story, enough_answers=enough)


def test_a_provider_that_often_abstains_stays_up(play):
    async def story(traffic):
        traffic.fault, traffic.rate = DROPPED, 0.7
        await traffic.send(30)
        assert await traffic.send(150) == ["up"]

    play(story)


def test_bad_items_leave_the_providers_up(play):
    async def story(traffic):
        await traffic.send(1)
        for items in ["bad"] * 30, traffic.items(8, "bad"):
            await collect(traffic.agg, items)
            assert [traffic.status(name).state for name in "abc"] == ["up"] * 3

    play(story)


def test_a_spent_quota_shows_at_once(play):
    async def story(traffic):
        traffic.fault = 402
        assert await traffic.send(1) == ["down"]

    play(story)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "own", "enough"),
    [
        (500, {}, None),
        (500, NO_RETRIES, None),
        (503, NO_RETRIES, None),
        (400, {}, None),
        (HANG, {}, None),
        (HANG, {}, 2),
    ],
    ids=str,
)
def test_a_provider_that_fails_most_calls_holds_one_state(play, fault, own, enough):
    async def story(traffic):
        traffic.fault, traffic.rate = fault, 0.7
        await traffic.send(60, every=1)
        assert await traffic.send(150, every=1) == ["failing"]
        traffic.fault = None
        assert await traffic.send(45, every=1) == ["failing", "up"]

    play(story, own, enough_answers=enough)


def test_timeouts_that_end_a_burst_together_are_no_outage(play):
    async def story(traffic):
        traffic.fault, traffic.rate = HANG, 0.15
        results = await collect(traffic.agg, traffic.items(100))
        n_failed = sum(bool(each.failures) for each in results)
        assert n_failed >= 5
        assert traffic.status().state == "up"
        assert traffic.status().failed_share == pytest.approx(n_failed / 100, abs=0.02)

    play(story)


def test_one_failed_batch_is_no_outage(play):
    async def story(traffic):
        await traffic.send(1)
        traffic.fault = 503
        await collect(traffic.agg, traffic.items(30))
        assert traffic.status().state == "up"

    play(story, {"batch_size": 30, "retries": 0})
