"""The short cuts give what the plain way gives. Their speed is for benchmarks/client.py."""

import asyncio
import gc
import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aggregator import Aggregator, Failure, FailureKind
from aggregator.client.asking import asking
from aggregator.client.call_group import CallGroup
from aggregator.client.calls import Call, CallBatch
from aggregator.config.task import Task
from tests.client.fakes import CLASSES, Gate, collect, local, row

SOUND = st.lists(st.floats(0.001, 1), min_size=3, max_size=3).map(
    lambda numbers: [number / sum(numbers) for number in numbers]
)
ODD_CELL = st.sampled_from([0, 1, 0.5, -0.5, True, "0.5", None, math.nan, math.inf, 10**400])
ODD = st.lists(ODD_CELL, min_size=2, max_size=4) | st.sampled_from(["a", {"a": 1.0}, None])


@pytest.mark.parametrize(
    "declared",
    [
        {"labels": ["c", "a", "d"]},
        {"labels": ["a", "b", "x"], "label_map": {"x": "a"}},
        {"labels": ["a", "b", "x"], "drop_labels": ["x"]},
        {"labels": ["a", "b", "c"], "answer": "logits"},
    ],
)
@settings(derandomize=True, deadline=None, max_examples=50)
@given(answers=st.lists(SOUND | ODD, min_size=1, max_size=3))
@example(answers=[[0, 1, 0], [0.333, 0.333, 0.333]])
@example(answers=[[0, True, 0]])
@example(answers=[[1, 0.5, -0.5]])
@example(answers=[[1, 0.0, math.nan]])
@example(answers=[[0.5, 10**400, 0]])
@example(answers=[[0.5, 0.5, 0.5]])
def test_a_batch_is_aligned_as_its_answers_would_be_alone(declared, answers):
    aligner = asking(local("p", **declared), Task.of(["a", "b", "c", "d"])).aligner
    together = aligner.align_all(answers, ["item"] * len(answers), [])
    for raw, outcome in zip(answers, together, strict=True):
        if isinstance(alone := aligner.align(raw, ("item", [])), Failure):
            assert outcome == alone
        else:
            np.testing.assert_array_equal(outcome, alone)


async def test_answered_calls_are_freed_without_the_garbage_collector():
    async with Aggregator(CLASSES, [local("a"), local("b"), local("c")]) as aggregator:
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            results = await collect(aggregator, ["yes"] * 50)
            gc.collect()
            in_cycles = [each for each in gc.garbage if type(each) in (CallBatch, Call, CallGroup)]
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert [len(result.answers) for result in results] == [3] * 50
    assert in_cycles == []


async def test_a_call_that_queued_keeps_its_own_deadline_after_another_has_run_out():
    """The second item's call to `busy` waits for the first's, which uses the whole deadline."""
    stuck = Gate()

    async def busy(item):
        await asyncio.sleep(60 if item == "first" else 0.01)
        return row(item)

    providers = [local("stuck", stuck.answer), local("busy", busy, concurrency=1)]
    async with Aggregator(CLASSES, providers, deadline=0.3) as aggregator:
        first, second = await collect(aggregator, ["first", "second"])
    assert first.failures["busy"].kind == second.failures["stuck"].kind == FailureKind.TIMEOUT
    assert list(second.answers) == ["busy"]
