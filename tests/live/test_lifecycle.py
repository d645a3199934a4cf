"""Event loops, threads and the state file."""

import asyncio
import itertools
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from aggregator import (
    Aggregator,
    AggregatorError,
    ConfigError,
    InputError,
    StateError,
    read_recording,
)
from tests.client.fakes import CLASSES, Gate, collect, local, remote, row, until
from tests.client.servers import answer
from tests.conftest import ROOT

LABELS = ["no", "yes", "yes"] * 10
ITEMS = [f"{word} {n}" for n, word in enumerate(LABELS)]


def trio():
    return [local("a"), local("b"), local("constant", lambda item: [0.4, 0.6])]


@pytest.mark.parametrize("closes", [True, False])
async def test_two_asyncio_runs_in_a_row(serve, tmp_path, closes):
    server, state = await serve(answer), tmp_path / "state.npz"
    agg = Aggregator(CLASSES, [server.provider("a", rate_limit=1000)], state=state)

    async def main(item):
        if not closes:
            return await agg.classify(item)
        async with agg:
            return await agg.classify(item)

    saved = set()
    for item in CLASSES:
        assert (await asyncio.to_thread(asyncio.run, main(item))).label == item
        await until(lambda: not server.connections)
        saved.add(state.read_bytes())
    assert len(saved) == 2


def test_blocking_in_a_script(tmp_path):
    threads, state = set(threading.enumerate()), tmp_path / "state.npz"
    with Aggregator(CLASSES, [local("a")], state=state).blocking() as sync:
        sync.add_provider(local("b"))
        sync.remove_provider("a")
        assert sync.classify("no").label == "no"
        assert [result.label for result in sync.classify_many(ITEMS * 3)] == LABELS * 3
        assert next(sync.classify_many(itertools.repeat("no"))).label == "no"
        assert sync.weights == {"b": 1}
    assert state.exists()
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()
    with pytest.raises(AggregatorError, match="closed"):
        sync.classify("no")


def test_blocking_reads_the_source_on_the_callers_thread():
    with closing(sqlite3.connect(":memory:")) as db, Aggregator(CLASSES, trio()).blocking() as sync:
        results = sync.classify_many(text for (text,) in db.execute("values ('no'), ('yes')"))
        assert [result.label for result in results] == ["no", "yes"]
        with pytest.raises(ZeroDivisionError):
            list(sync.classify_many(1 / 0 for _ in "x"))


async def test_blocking_inside_a_running_loop():
    async def source():
        yield "no"

    with Aggregator(CLASSES, trio()).blocking() as sync:
        assert sync.classify("no").label == "no"
        with pytest.raises(InputError, match="async"):
            list(sync.classify_many(source()))


def test_threads_call_at_the_same_time():
    everyone = asyncio.Barrier(6)

    async def meet(item):
        await everyone.wait()
        return row(item)

    with Aggregator(CLASSES, [local("a", meet)]).blocking() as sync, ThreadPoolExecutor(6) as pool:
        assert [result.label for result in pool.map(sync.classify, ITEMS[:6])] == LABELS[:6]


@pytest.mark.parametrize("in_bulk", [False, True])
def test_closing_leaves_no_thread_waiting(in_bulk):
    def keep_asking(sync, started, ended):
        while True:
            try:
                list(sync.classify_many(ITEMS)) if in_bulk else sync.classify("x")
                started.set()
            except AggregatorError as error:
                if "blocking aggregator is closed" in str(error):
                    return ended.release()

    for _ in range(5):
        started, ended = threading.Event(), threading.Semaphore(0)
        with Aggregator(CLASSES, [local("a")]).blocking() as sync:
            for _ in range(4):
                args = (sync, started, ended)
                threading.Thread(target=keep_asking, args=args, daemon=True).start()
            assert started.wait(5)
        assert all(ended.acquire(timeout=5) for _ in range(4))


async def test_use_on_two_loops_at_once_is_refused():
    async with Aggregator(CLASSES, trio()) as agg:
        with pytest.raises(AggregatorError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, agg.classify("x"))


async def test_closing_fails_the_calls_in_flight():
    gate = Gate()
    async with Aggregator(CLASSES, [local("a", gate.answer)]) as agg:
        call = asyncio.create_task(agg.classify("x"))
        await until(lambda: gate.seen)
    with pytest.raises(AggregatorError, match="closed"):
        await call


async def test_a_cancelled_close_still_saves(tmp_path):
    agg = Aggregator(CLASSES, trio(), state=tmp_path / "state.npz")
    await agg.classify("x")
    close = asyncio.create_task(agg.aclose())
    await asyncio.sleep(0)
    close.cancel()
    await until(lambda: len(asyncio.all_tasks()) == 1)
    assert (tmp_path / "state.npz").exists()


async def test_state_is_saved_on_close(tmp_path):
    state = tmp_path / "state.npz"
    async with Aggregator(CLASSES, trio(), state=state) as agg:
        await collect(agg, ITEMS)
        assert not state.exists()
    assert agg.weights["a"] > agg.weights["constant"]
    assert Aggregator(CLASSES, trio(), state=state).weights == agg.weights


async def test_state_is_saved_periodically(tmp_path):
    state = tmp_path / "state.npz"
    async with Aggregator(CLASSES, trio(), state=state, save_interval=0.01) as agg:
        await collect(agg, ITEMS)
        await until(lambda: Aggregator(CLASSES, trio(), state=state).weights == agg.weights)


@pytest.mark.parametrize("problem", ["damaged", "learnt for the classes"])
async def test_a_bad_state_file_is_never_overwritten(tmp_path, caplog, problem):
    state = tmp_path / "state.npz"
    running = Aggregator(CLASSES, trio(), state=state, save_interval=0.01)
    if problem == "damaged":
        state.write_bytes(b"junk")
    else:
        Aggregator(["cat", "dog"]).save(state)
    content = state.read_bytes()
    with pytest.raises(StateError, match=problem):
        Aggregator(CLASSES, trio(), state=state)
    await running.classify("x")
    await until(lambda: "not saved" in caplog.text)
    with pytest.raises(StateError, match=problem):
        await running.aclose()
    assert state.read_bytes() == content


async def test_replacing_providers_drops_no_item_and_a_bad_set_changes_nothing():
    gate = Gate()
    kept, old = local("kept"), local("changed", gate.answer)
    async with Aggregator(CLASSES, [kept, old, local("gone")]) as agg:
        under_way = asyncio.create_task(agg.classify("x"))
        await until(lambda: gate.seen)
        with pytest.raises(ConfigError, match="NO_SUCH_KEY"):
            await agg.replace_providers([kept, remote("new", api_key_env="NO_SUCH_KEY")])
        assert list(agg.weights) == ["kept", "changed", "gone"]
        replacing = asyncio.create_task(
            agg.replace_providers([kept, local("changed"), local("new")])
        )
        await until(lambda: "new" in agg.weights)
        assert list((await agg.classify("x")).answers) == ["kept", "changed", "new"]
        gate.opened.set()
        await replacing
        assert list((await under_way).answers) == ["kept", "changed", "gone"]


def test_the_blocking_form_has_every_member():
    members = {name for name in dir(Aggregator) if not name.startswith("_")}
    with Aggregator(CLASSES, trio()).blocking() as sync:
        assert members - set(dir(sync)) == {"aclose", "blocking", "from_config"}
        assert (sync.classes, len(sync.providers)) == (tuple(CLASSES), 3)


@pytest.mark.slow
def test_a_forked_child_is_told_at_once_and_leaves_the_parent_alone():
    program = """if True:
        import os, signal
        from aggregator import AggregatorError
        from tests.live.test_lifecycle import CLASSES, Aggregator, trio
        with Aggregator(CLASSES, trio()).blocking() as sync:
            results = sync.classify_many(["no"] * 9)
            next(results)
            if is_child := not os.fork():
                signal.alarm(20)
                for use in (lambda: sync.classify("no"), lambda: sync.weights, results.__next__):
                    try:
                        use()
                    except AggregatorError as error:
                        print("fork" in str(error), flush=True)
            else:
                print(os.wait()[1], len(list(results)))
    """
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], cwd=ROOT)
    assert printed.split() == [b"True"] * 3 + [b"0", b"8"]


@pytest.mark.slow
def test_a_forked_child_can_go_on_recording_after_its_parent_has_closed(tmp_path):
    program = """if True:
        import os, sys
        from tests.live.test_lifecycle import CLASSES, Aggregator, trio
        start = lambda: Aggregator(CLASSES, trio(), record=sys.argv[1]).blocking()
        (opened, say_opened), (closed, say_closed) = os.pipe(), os.pipe()
        with start() as parent:
            parent.classify("first")
            if not os.fork():
                with start() as child:
                    os.write(say_opened, b"x"), os.read(closed, 1)
                    child.classify("second")
                os._exit(0)
            os.read(opened, 1)
        os.write(say_closed, b"x"), os.wait()
    """
    command = [sys.executable, "-W", "ignore", "-c", program, tmp_path / "answers.db"]
    subprocess.run(command, cwd=ROOT, timeout=60, check=True)
    assert len(read_recording(tmp_path / "answers.db").votes) == 2
