"""A local callable as a provider."""

import asyncio

from aggregator import Aggregator, Provider
from tests.protocols.asking import CLASSES


def by_length(text):
    return CLASSES[len(text) % 3]


async def classify(items, *providers, **settings):
    async with Aggregator(CLASSES, providers, **settings) as agg:
        return [result async for result in agg.classify_many(items)]


async def test_plain_async_batched_and_imported_functions_agree():
    async def awaited(text):
        return by_length(text)

    ways = [
        {"function": by_length},
        {"function": awaited},
        {"function": f"{__name__}:by_length"},
        {"batch_function": lambda texts: map(by_length, texts), "batch_size": 2},
    ]
    providers = [Provider(name=str(n), answer="label", **way) for n, way in enumerate(ways)]
    results = await classify(["a", "ab", "abc"], *providers)
    assert [(r.label, len(r.answers)) for r in results] == [
        (c, 4) for c in CLASSES[1:] + CLASSES[:1]
    ]


async def test_a_function_that_raises_fails_only_that_item_and_is_not_quoted():
    def fussy(texts):
        return [[int(text), 0, 0] for text in texts]

    results = await classify(
        ["1", "SECRET", "1"], Provider(name="p", batch_function=fussy, batch_size=3)
    )
    assert [result.label for result in results] == ["negative", None, "negative"]
    assert results[1].failures["p"].message == "the function raised ValueError"


async def test_a_function_cannot_change_what_others_receive_or_hold_them_up():
    async def meddle(item):
        item.clear()
        await asyncio.Event().wait()

    providers = [
        Provider(name="meddler", function=meddle),
        Provider(name="reader", function=lambda item: item["label"], answer="label"),
    ]
    (result,) = await classify([{"label": "neutral"}], *providers, deadline=0.5)
    assert (result.label, result.failures["meddler"].kind) == ("neutral", "timeout")
