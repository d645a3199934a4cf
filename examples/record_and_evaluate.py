"""Pay for the answers once, then compare every method on them without another call."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import mock_providers
from aggregator import Aggregator, combine, read_recording

CLASSES = list("0123456789")


async def record(server: mock_providers.Server, path: Path) -> None:
    providers = [
        server.provider(f"{domain}-{seed}", batch_size=32)
        for domain in ("mnist", "mfeat", "pendigits")
        for seed in range(2)
    ]
    digits = mock_providers.load_digits()["optdigits"]
    async with Aggregator(classes=CLASSES, providers=providers, record=path) as agg:
        results = [result async for result in agg.classify_many(digits.images[:500])]
        # True labels are optional. Without any, the comparison shows agreement and weights.
        for result, label in zip(results[:200], digits.labels[:200], strict=True):
            agg.teach(result, label, chosen_at_random=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "answers.db"
        with mock_providers.serve() as server:
            asyncio.run(record(server, path))

        # The providers are gone. In a shell, this is: aggregator evaluate answers.db
        subprocess.run([Path(sys.executable).with_name("aggregator"), "evaluate", path], check=True)

        recording = read_recording(path)
        fit = combine(recording.answers, n_classes=len(recording.classes))
        print("\nThe first labels by refined:", *(recording.classes[k] for k in fit.labels[:10]))
