"""Two providers are too few to learn from their agreement, so let a ranking set their weights."""

import asyncio

import mock_providers
from aggregator import Aggregator, rank_providers

DIGITS = mock_providers.load_digits()
SOURCES = {
    f"{name}-0": (DIGITS[name].images, DIGITS[name].labels) for name in ("mnist", "pendigits")
}
TARGET = DIGITS["optdigits"].images


async def main(server):
    providers = [server.provider(name, batch_size=32) for name in SOURCES]
    async with Aggregator(list("0123456789"), providers) as agg:
        ranking = await rank_providers(agg, source=SOURCES, target=TARGET)
        agg.seed_weights(ranking.weights)
        result = await agg.classify(TARGET[0])
    for name, score in ranking.scores.items():
        print(f"{name:12} score {score:.3f}  weight {result.weights[name]:.3f}")


with mock_providers.serve() as server:
    asyncio.run(main(server))
