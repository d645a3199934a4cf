"""Ask nine APIs about handwriting that none was trained on, and combine their answers."""

import asyncio

import mock_providers
from aggregator import Aggregator

CLASSES = list("0123456789")


async def main(server: mock_providers.Server) -> None:
    # For an API of your own: aggregator.Provider(name=..., protocol="instances", url=...).
    providers = [
        server.provider(f"{domain}-{seed}", batch_size=32)
        for domain in ("mnist", "mfeat", "pendigits")
        for seed in range(3)
    ]
    digits = mock_providers.load_digits()["optdigits"]

    async with Aggregator(classes=CLASSES, providers=providers) as agg:
        labels = [result.label async for result in agg.classify_many(digits.images[:500])]
        for name, weight in agg.weights.items():
            print(f"{name:12} weight {weight:.3f}")

    # The true labels only score the outcome; the aggregator never saw them.
    right = sum(label == truth for label, truth in zip(labels, digits.labels[:500], strict=True))
    print(f"{right} of {len(labels)} digits right")


if __name__ == "__main__":
    with mock_providers.serve() as server:
        asyncio.run(main(server))
