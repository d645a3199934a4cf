"""Kinds of answer, and mapping a provider's labels onto the user's classes."""

import math

import numpy as np
import pytest

from aggregator import Aggregator, ConfigError, Provider
from tests.protocols.asking import CLASSES, outcome

STARS = {"1 star": "negative", "2 stars": "negative", "3 stars": "neutral", "5 stars": "positive"}
LABEL, TOP_K, SCORES = ({"answer": kind} for kind in ("label", "top-k", "scores"))


async def read(raw, settings, item="an item"):
    async with Aggregator(CLASSES, [Provider(name="p", function=lambda _: raw, **settings)]) as agg:
        (result,) = [result async for result in agg.classify_many([item])]
    return outcome(result)


@pytest.mark.parametrize(
    ("raw", "settings", "expected"),
    [
        ([0.7, 0.1, 0.2], {"labels": ["positive", "negative", "neutral"]}, [0.1, 0.2, 0.7]),
        (np.float32([0.25, 0.25, 0.5]), {}, [0.25, 0.25, 0.5]),
        ({"POSITIVE": 0.98, "Neutral": 0.01, "negative": 0}, {}, [0, 1 / 99, 98 / 99]),
        (
            dict(zip(STARS, [0.1, 0.2, 0.3, 0.4], strict=True)),
            {"label_map": STARS},
            [0.3, 0.3, 0.4],
        ),
        ({"5 STARS": 0.8}, TOP_K | {"label_map": STARS}, [0.1, 0.1, 0.8]),
        ({"positive": 0.6, "neutral": 0.3}, TOP_K, [0.1, 0.3, 0.6]),
        ([1000, 1000 + math.log(3), -1e308], {"answer": "logits"}, [0.25, 0.75, 0]),
        ([0.9, 0.9, 0.2], SCORES, [0.45, 0.45, 0.1]),
        (
            {"1 star": 0.6, "2 stars": 0.6, "3 stars": 0.2},
            SCORES | {"label_map": STARS},
            [0.75, 0.25, 0],
        ),
        (0.2, SCORES | {"labels": ["negative"], "otherwise": "neutral"}, [0.2, 0.8]),
        ("Positive", LABEL, [0, 0, 1]),
        (("neutral", 0.31), LABEL, [0, 1, 0]),
        ({"neutral": 0.31}, LABEL, [0, 1, 0]),
        (["negative"], LABEL, [1, 0, 0]),
        ([0.2, 0.5, 0.3], LABEL, [0, 1, 0]),
        (np.int64(0), LABEL | {"labels": CLASSES[::-1]}, [0, 0, 1]),
        (
            1,
            LABEL | {"labels": ["1", "2"], "label_map": {"1": "negative", "2": "positive"}},
            [1, 0],
        ),
        (
            [0.1, 0.1, 0.6, 0.2],
            {"labels": [*CLASSES, "Mixed"], "drop_labels": ["mixed"]},
            [0.125, 0.125, 0.75],
        ),
        ("neutral", LABEL | {"label_map": {"NEUTRAL": "negative"}}, [1, 0]),
    ],
)
async def test_is_read_as_declared(raw, settings, expected):
    assert await read(raw, settings) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("raw", "settings", "kind", "advice"),
    [
        ([2.0, -1.0, 0.0], {}, "bad_reply", '"logits"'),
        ([0.9, 0.9, 0.9], {}, "bad_reply", "sums to 2.7"),
        ([0.5, 0.5], {}, "bad_reply", "2 numbers for 3 labels"),
        (["0.5", 0.5, 0], {}, "bad_reply", "a str where a number"),
        ([True, False, False], {}, "bad_reply", "a bool where a number"),
        ([math.inf, 0, 0], {"answer": "logits"}, "bad_reply", "infinity"),
        ("positive", {}, "bad_reply", 'answer = "label"'),
        ({"positive": 0.99, "negative": 0.01}, {}, "bad_reply", "`labels`"),
        ({"positive": 0.9, "negative": 0.9}, TOP_K, "bad_reply", '"scores"'),
        ({"LABEL_0": 1.0}, TOP_K, "unmapped_label", "'LABEL_0'"),
        (3, LABEL, "unmapped_label", "'3'"),
        (-1, LABEL, "unmapped_label", "'-1'"),
        ("neutral", LABEL | {"labels": ["negative", "positive"]}, "unmapped_label", "'neutral'"),
        ("mixed", LABEL | {"drop_labels": ["mixed"]}, "no_vote", "dropped"),
        ([0, 0, 0], SCORES, "no_vote", "zero"),
        (None, LABEL, "bad_reply", "expected a label"),
    ],
)
async def test_what_does_not_fit_is_a_failure_with_advice(raw, settings, kind, advice):
    failure = await read(raw, settings)
    assert failure.kind == kind
    assert advice in failure.message


async def test_an_unmapped_label_that_echoes_the_item_is_not_quoted():
    failure = await read("I saw Hunter2", LABEL, item={"note": "my password is hunter2"})
    assert failure.kind == "unmapped_label"
    assert "unter2" not in failure.message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["postive", "negative"]}, "'postive' is not a class .did you mean 'positive'"),
        ({"label_map": {"a": "nutral"}}, "did you mean 'neutral'"),
        ({"labels": ["positive"]}, "at least two classes"),
        ({"label_map": {"a": "neutral"}, "drop_labels": ["a"]}, "both"),
        ({"otherwise": "neutral"}, '"scores"'),
    ],
)
def test_a_wrong_mapping_is_refused_before_any_call(settings, message):
    with pytest.raises(ConfigError, match=f"provider 'p': .*{message}"):
        Aggregator(CLASSES, [Provider(name="p", function=print, **settings)])
