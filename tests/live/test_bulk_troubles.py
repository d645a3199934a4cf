"""`classify_many` against vendors in trouble, in virtual time."""

import asyncio
import errno
import time

import httpx
import pytest

from aggregator import Aggregator, ConfigError, OnlineEnsemble, Spending
from tests.client.fakes import CLASSES, collect, local, remote
from tests.client.troubles import Vendor, fixed_window, outage, poison
from tests.virtual_time import virtual_time


def stream(vendor, items):
    async def run():
        began, transport = time.monotonic(), httpx.MockTransport(vendor)
        async with Aggregator(CLASSES, [remote("x")], transport=transport) as agg:
            return await collect(agg, items), time.monotonic() - began

    with virtual_time():
        return asyncio.run(run())


@pytest.mark.parametrize("trouble", [lambda: outage(0.2, 3), lambda: fixed_window(20, 1)])
def test_brief_trouble_costs_no_answer(trouble):
    results, _ = stream(Vendor(trouble()), map(str, range(400)))
    assert [result.label for result in results] == ["yes"] * 400


def test_a_long_outage_is_waited_for_only_as_long_as_the_deadline():
    results, seconds = stream(vendor := Vendor(outage(0, 1e6)), map(str, range(1000)))
    assert ({result.label for result in results}, 10 <= seconds < 16) == ({None}, True)
    assert vendor.n_refused < 60


def test_a_call_that_hangs_holds_up_only_itself():
    vendor = Vendor(poison(lambda item: item.endswith("50"), "hang"), latency=0.1)
    results, seconds = stream(vendor, map(str, range(400)))
    assert [n for n, result in enumerate(results) if result.failures] == [50, 150, 250, 350]
    assert seconds < 13


def test_reading_past_a_hung_call_is_bounded(monkeypatch):
    monkeypatch.setattr("aggregator.live.fetcher._MAX_WINDOW", 200)
    read_at = []

    def items():
        for n in range(1000):
            read_at.append(time.monotonic())
            yield str(n)

    stream(Vendor(poison("0".__eq__, "hang")), items())
    assert sum(when < read_at[0] + 9 for when in read_at) == 201


def test_running_out_of_open_files_is_named_and_not_charged():
    def no_socket(request):
        raise httpx.ConnectError("failed") from OSError(errno.EMFILE, "Too many open files")

    (result,), _ = stream(no_socket, ["x"])
    assert ("ulimit" in result.failures["x"].message, result.spent) == (
        True,
        Spending(calls=0, cost=0),
    )


def test_a_stream_too_large_for_memory_is_refused_at_once():
    classes, names = [f"c{k}" for k in range(1000)], [f"p{j}" for j in range(200)]
    with pytest.raises(ConfigError, match="can hold 173 providers"):
        Aggregator(classes, list(map(local, names)))
    with pytest.raises(ConfigError, match="can hold 173 providers"):
        OnlineEnsemble(classes).update(dict.fromkeys(names, "c0"))
