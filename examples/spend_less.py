"""Ask only as many providers as each item needs, until a budget is spent."""

import itertools

import numpy as np

from aggregator import Aggregator, BudgetError, Provider

CLASSES = ["negative", "neutral", "positive"]
rng = np.random.default_rng(0)


def simulated(name: str, accuracy: float, price: float) -> Provider:
    async def classify(item: dict[str, int]) -> str:
        mistake = 0 if rng.random() < accuracy else rng.integers(1, 3)
        return CLASSES[(item["number"] + mistake) % 3]

    return Provider(name=name, function=classify, answer="label", price=price)


providers = [
    simulated("cheap", 0.85, price=0.001),
    simulated("fair", 0.85, price=0.002),
    simulated("good", 0.9, price=0.004),
    simulated("dear", 0.92, price=0.02),
]
results = []
with Aggregator(CLASSES, providers, frugal=True, max_cost=15.0).blocking() as agg:
    try:
        for result in agg.classify_many({"number": n} for n in itertools.count()):
            results.append(result)
    except BudgetError as error:
        print(f"Stopped: {error}")
    in_full = len(results) * sum(provider.price for provider in providers)
    print(f"{len(results)} items cost {agg.spent.cost:.2f}, against {in_full:.2f} asking everyone.")
print("The last item skipped", results[-1].skipped)
