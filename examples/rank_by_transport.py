"""Predict accuracy on unlabelled handwriting: rank providers and their sources, then targets."""

import asyncio

import mock_providers
from aggregator import Aggregator, rank_providers

CLASSES = list("0123456789")
DIGITS = mock_providers.load_digits()
# Labelled items from the domain that each expert was trained on. They are never sent.
SOURCES = {f"{domain}-0": (data.images[:900], data.labels[:900]) for domain, data in DIGITS.items()}
TARGETS = {domain: data.images[900:] for domain, data in DIGITS.items()}


def show(title, ranking):
    print(title)
    for name, score in ranking.scores.items():
        print(f"  {name:12} score {score:.3f}  entropy {ranking.entropies[name]:.3f}")


async def main(server):
    providers = [server.provider(name, batch_size=32) for name in SOURCES]
    async with Aggregator(CLASSES, providers) as agg:
        ranking = await rank_providers(agg, source=SOURCES, target=TARGETS["mfeat"])
    show("Whose model suits mfeat? Lower is better.", ranking)

    async with Aggregator(CLASSES, [server.provider("pendigits-0", batch_size=32)]) as agg:
        ranking = await rank_providers(agg, source=SOURCES["pendigits-0"], target=TARGETS)
    show("Where can pendigits-0 be used?", ranking)


with mock_providers.serve() as server:
    asyncio.run(main(server))
