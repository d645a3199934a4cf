"""Add a provider to a running aggregator. No async code needed.

It starts with no weight, and earns its own over about 250 items.
"""

import mock_providers
from aggregator import Aggregator

images = mock_providers.load_digits()["optdigits"].images

with mock_providers.serve() as server:
    names = ("mnist-0", "mfeat-0", "pendigits-0")
    providers = [server.provider(name, batch_size=32) for name in names]

    with Aggregator(classes=list("0123456789"), providers=providers).blocking() as agg:
        list(agg.classify_many(images[:300]))

        # Trained on this very handwriting, and reached over another protocol.
        agg.add_provider(server.provider("optdigits-0", protocol="open-inference", batch_size=32))

        for start, stop in ((0, 10), (10, 100), (100, 250)):
            list(agg.classify_many(images[300 + start : 300 + stop]))
            weights = "  ".join(f"{name} {weight:.2f}" for name, weight in agg.weights.items())
            print(f"{stop:4} items after joining:  {weights}")
