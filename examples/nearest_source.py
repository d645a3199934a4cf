"""CSM and L2SM: for each item, trust most the provider whose source domain is nearest."""

import numpy as np

import mock_providers
from aggregator import Aggregator, DomainStatistics, combine_by_distance

CLASSES = list("0123456789")
digits = mock_providers.load_digits()
target = digits.pop("optdigits")
images, truth = target.images[:300], np.array(target.labels[:300], dtype=int)
sources = {f"{name}-0": DomainStatistics.from_items(data.images) for name, data in digits.items()}

with mock_providers.serve() as server:
    providers = [server.provider(name, batch_size=32) for name in sources]
    with Aggregator(CLASSES, providers).blocking() as agg:
        answers = [
            [[result.answers[name][label] for label in CLASSES] for name in sources]
            for result in agg.classify_many(images)
        ]

for method in ("csm", "l2sm"):
    fit = combine_by_distance(answers, method, items=images, sources=list(sources.values()))
    print(
        f"{method}: {np.mean(fit.labels == truth):.0%} right, mean weights {fit.weights.round(2)}"
    )
