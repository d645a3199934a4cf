import threading

from aggregator import Aggregator, Provider
from tests.client.fakes import CLASSES, collect


async def test_a_function_that_hangs_holds_up_no_other_item():
    release, threads = threading.Event(), set()

    def answer(item):
        threads.add(threading.current_thread())
        if item == "hang":
            release.wait(60)
        return "yes"

    provider = Provider(name="p", function=answer, answer="label", timeout=0.2, retries=0)
    async with Aggregator(CLASSES, [provider]) as agg:
        results = await collect(agg, ["a", "hang", "b", "c"])
    release.set()
    assert [result.label for result in results] == ["yes", None, "yes", "yes"]
    assert results[1].failures["p"].kind == "timeout"
    assert all(thread.daemon for thread in threads)  # Otherwise Python would wait for it at exit.
