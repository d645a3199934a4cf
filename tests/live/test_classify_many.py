import asyncio
import itertools
import time
from contextlib import aclosing

import pytest

from aggregator import Aggregator, AggregatorError, InputError, Item
from tests.client.fakes import CLASSES, Gate, collect, local, row, until


async def as_async(items):
    for item in items:
        yield item


@pytest.mark.parametrize("source", [list, iter, as_async])
async def test_results_keep_the_input_order(source):
    async def uneven(item):
        await asyncio.sleep(0.003 if item == "no" else 0)
        return row(item)

    texts = ["no", "yes", "yes"] * 30
    async with Aggregator(CLASSES, [local("a", uneven)]) as agg:
        results = await collect(agg, source([Item(t, id=n) for n, t in enumerate(texts)]))
        assert await collect(agg, source([])) == []
    assert [(result.id, result.label) for result in results] == list(enumerate(texts))


async def test_a_slow_source_does_not_hold_back_a_finished_item():
    async def stalls():
        yield "no"
        await asyncio.Event().wait()

    agg = Aggregator(CLASSES, [local("a", batch_size=1)])
    async with agg, aclosing(agg.classify_many(stalls())) as results:
        assert (await asyncio.wait_for(anext(results), 5)).label == "no"


async def test_a_source_that_blocks_does_not_use_up_the_providers_time():
    def slow():
        yield from ["no"] * 16 + ["held"] * 16
        for _ in range(16):
            time.sleep(0.04)
            yield "no"

    async def steady(item):
        for _ in range(3 if item == "held" else 0):
            await asyncio.sleep(0.001)
        return row("no")

    async with Aggregator(CLASSES, [local("a", steady)], deadline=0.5) as agg:
        assert [result.label for result in await collect(agg, slow())] == ["no"] * 48


async def test_a_sources_error_comes_after_the_items_before_it():
    def breaks():
        yield "no"
        raise OSError("disk")

    async with Aggregator(CLASSES, [local("a")]) as agg:
        results = agg.classify_many(breaks())
        assert (await anext(results)).label == "no"
        with pytest.raises(OSError, match="disk"):
            await anext(results)


async def test_read_ahead_is_bounded_and_an_early_break_stops_the_work():
    gate, read = Gate(), itertools.count()

    async def only_the_first(item):
        return row(item) if item == "0" else await gate.answer(item)

    async with Aggregator(CLASSES, [local("a", only_the_first)]) as agg:
        idle = asyncio.all_tasks()
        async for _ in agg.classify_many(map(str, itertools.islice(read, 10_000))):
            await until(lambda: gate.n_waiting == 16)
            break
        await until(lambda: asyncio.all_tasks() == idle)
    assert next(read) < 40


async def test_a_bad_item_yields_no_label_and_the_rest_go_on():
    async with Aggregator(CLASSES, [local("a")]) as agg:
        results = await collect(agg, ["no", Item([float("nan")], id="bad"), "yes"])
    assert [result.label for result in results] == ["no", None, "yes"]
    assert results[1].id == "bad"
    assert "NaN" in results[1].error


class Table(list):
    columns, shape = ("text",), (5, 1)


@pytest.mark.parametrize("items", ["text", b"bytes", {"field": 1}, 3, Table(["text"])])
async def test_what_is_not_a_series_of_items_is_refused(items):
    async with Aggregator(CLASSES, [local("a")]) as agg:
        with pytest.raises(InputError, match="iterable of items"):
            await collect(agg, items)


async def test_our_own_queue_is_not_the_providers_failure():
    async def steady(item):
        await asyncio.sleep(0.015)
        return row(item)

    provider = local("a", steady, concurrency=1)
    async with Aggregator(CLASSES, [provider], deadline=0.3) as agg:
        assert [result.label for result in await collect(agg, ["no"] * 30)] == ["no"] * 30


@pytest.mark.parametrize("turns", range(8))
async def test_closing_during_a_run_ends_it_and_leaves_no_task(turns):
    before = asyncio.all_tasks()
    agg = Aggregator(CLASSES, [local("a", Gate().answer)])
    run = asyncio.create_task(collect(agg, ["x"] * 100))
    for _ in range(turns + 1):
        await asyncio.sleep(0)
    await agg.aclose()
    with pytest.raises(AggregatorError, match="closed"):
        await run
    await until(lambda: asyncio.all_tasks() == before)
