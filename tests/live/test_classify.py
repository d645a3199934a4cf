import asyncio
import logging
import traceback

import httpx
import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, InputError, Item, TooFewAnswersError
from tests.client.fakes import CLASSES, Gate, items_of, local, predict, remote, until, url


async def test_providers_are_asked_at_the_same_time(respx_mock):
    everyone = asyncio.Barrier(3)

    async def meet(request):
        await everyone.wait()
        return predict(request)

    respx_mock.post().mock(side_effect=meet)
    async with Aggregator(CLASSES, map(remote, "abc"), deadline=3) as agg:
        result = await agg.classify(Item("no", id=7))
    assert (result.id, result.label, result.failures) == (7, "no", {})
    assert result.answers == {name: {"no": 0.9, "yes": 0.1} for name in "abc"}


@pytest.mark.parametrize("trouble", [408, 429, 500, 502, 503, httpx.ConnectError, httpx.ReadError])
async def test_passing_trouble_is_retried_for_each_concurrent_call(respx_mock, trouble):
    seen = []

    def third_time_lucky(request):
        seen.extend(items_of(request))
        if seen.count(seen[-1]) == 3:
            return predict(request)
        if isinstance(trouble, int):
            return httpx.Response(trouble)
        raise trouble("broken")

    respx_mock.post().mock(side_effect=third_time_lucky)
    async with Aggregator(CLASSES, [remote("a")]) as agg:
        results = await asyncio.gather(*map(agg.classify, ["no", "x", "y"]))
    assert [result.label for result in results] == ["no", "yes", "yes"]


async def test_retries_run_out_and_min_answers_holds_the_rest(respx_mock):
    route = respx_mock.post().respond(503)
    async with Aggregator(CLASSES, [remote("a", retries=1), local("b")], min_answers=2) as agg:
        with pytest.raises(TooFewAnswersError, match=r"(?s)1 of 2.*a: server_error") as caught:
            await agg.classify("x")
    assert route.call_count == 2
    assert caught.value.failures["a"].status == 503
    assert list(caught.value.result.answers) == ["b"]


async def test_the_deadline_costs_only_the_late_answer():
    gate = Gate()
    async with Aggregator(CLASSES, [local("late", gate.answer), local("b")], deadline=0.1) as agg:
        result = await agg.classify("x")
        await until(lambda: gate.n_waiting == 0)
    assert (result.label, result.failures["late"].kind) == ("yes", "timeout")


async def test_an_attempt_that_times_out_is_retried():
    attempts = []

    async def slow_at_first(item):
        attempts.append(item)
        await asyncio.sleep(60 if len(attempts) == 1 else 0)
        return [0, 1]

    async with Aggregator(CLASSES, [local("a", slow_at_first, timeout=0.05)]) as agg:
        assert (await agg.classify("x")).label == "yes"
    assert attempts == ["x", "x"]


async def test_concurrent_calls_share_batches_and_get_their_own_answers(respx_mock):
    route = respx_mock.post().mock(side_effect=predict)
    items = ["no", "yes", "yes", "no", "no"] * 2
    async with Aggregator(CLASSES, [remote("a", batch_size=4)]) as agg:
        results = await asyncio.gather(*map(agg.classify, items))
    assert [result.label for result in results] == items
    assert [len(items_of(call.request)) for call in route.calls] == [4, 4, 2]


async def test_providers_come_and_go_while_calls_are_in_flight():
    gate = Gate()
    async with Aggregator(CLASSES, [local("old", gate.answer), local("b")]) as agg:
        before = asyncio.create_task(agg.classify("x"))
        await until(lambda: gate.seen)
        agg.add_provider(local("new"))
        removal = asyncio.create_task(agg.remove_provider("old"))
        await until(lambda: "old" not in agg.weights)
        assert set((await agg.classify("x")).answers) == {"b", "new"}
        assert not removal.done()
        gate.opened.set()
        await removal
        assert set((await before).answers) == {"old", "b"}
        with pytest.raises(ConfigError, match="already a provider 'b'"):
            agg.add_provider(local("b"))
        with pytest.raises(ConfigError, match="did you mean 'new'"):
            await agg.remove_provider("neww")


async def test_no_providers():
    async with Aggregator(CLASSES) as agg:
        with pytest.raises(TooFewAnswersError, match="no providers; add one"):
            await agg.classify("x")


async def test_500_providers():
    async with Aggregator(CLASSES, [local(f"p{n}") for n in range(500)]) as agg:
        results = await asyncio.gather(*map(agg.classify, ["no", "yes"]))
    assert [(r.label, len(r.answers)) for r in results] == [("no", 500), ("yes", 500)]
    assert sum(results[-1].weights.values()) == pytest.approx(1)


async def test_a_callers_transport_is_used_and_left_open():
    class Transport(httpx.MockTransport):
        is_closed = False

        async def aclose(self):
            self.is_closed = True

    transport = Transport(predict)
    async with Aggregator(CLASSES, [remote("a")], transport=transport) as agg:
        assert (await agg.classify("no")).label == "no"
    assert not transport.is_closed


class Unconvertible:
    def __array__(self, *args, **kwargs):
        raise RuntimeError("confidential")


@pytest.mark.parametrize(
    "item",
    [
        None,
        3,
        {1: "x"},
        {"x": {1, 2}},
        np.array([np.nan]),
        [np.longdouble("inf")],
        Unconvertible(),
    ],
)
async def test_a_bad_item_is_refused(item):
    async with Aggregator(CLASSES, [local("a")]) as agg:
        with pytest.raises(InputError, match="item") as caught:
            await agg.classify(item)
    assert caught.value.__context__ is None


async def test_items_and_keys_stay_out_of_errors_reprs_and_logs(respx_mock, caplog):
    item, key = "confidential-item", "confidential-key"
    echo = f"{item} {key}"

    async def crash(_):
        raise ValueError(echo)

    respx_mock.post(url("refuses")).respond(400, text=echo)
    respx_mock.post(url("babbles")).respond(200, text=echo)
    respx_mock.post(url("labels")).respond(200, json={"predictions": [{item: 0.5, key: 0.5}]})
    respx_mock.post(url("breaks")).mock(side_effect=httpx.LocalProtocolError(echo))
    respx_mock.post(url("bug")).mock(side_effect=KeyError(echo))
    providers = [remote(name, api_key=key) for name in ["refuses", "babbles", "labels", "bug"]]
    providers += [remote("breaks", api_key=key, api_key_query="k"), local("crashes", crash)]
    caplog.set_level(logging.DEBUG)
    async with Aggregator(CLASSES, providers) as agg:
        with pytest.raises(TooFewAnswersError) as caught:
            await agg.classify(item)
    error = caught.value
    assert len(error.failures) == 6
    assert error.__context__ is None
    shown = [error, traceback.format_exception(error), agg, providers, Item(item), caplog.text]
    assert "confidential" not in repr(shown)
