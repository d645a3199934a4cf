"""How many items the local model keeps at home, on the second half of a shuffled stream.

python benchmarks/local_model.py RECORDINGS FEATURES [--only digits]
python benchmarks/local_model.py RECORDINGS [--encoder Xenova/all-MiniLM-L6-v2] [--seeds 3]

Without FEATURES, it encodes the texts of the recordings that have `texts_json`.
The providers replay their recorded answers.
"""

import argparse
import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import Recording, by_family, markdown

from aggregator import Aggregator, read_recording
from aggregator.encoders import make_encoder

BATCH_SIZE = 32


def providers(recording: Recording) -> list[dict[str, Any]]:
    def provider(j: int, name: str) -> dict[str, Any]:
        def reply(row: int) -> list[float] | None:
            if (vote := recording.votes[row, j]) < 0:
                return None
            if recording.probabilities is not None:
                return recording.probabilities[row, j].tolist()
            return np.eye(len(recording.classes))[vote].tolist()

        async def answer(items: list[str]) -> list[Any]:
            return [reply(int(item)) for item in items]

        return {"name": name, "batch_function": answer, "batch_size": 16, "concurrency": 1}

    return [provider(j, name) for j, name in enumerate(recording.providers)]


async def stream(
    recording: Recording, order: np.ndarray, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the second half's labels, with -1 for none, and how many calls each took."""
    positions = {name: k for k, name in enumerate(recording.classes)}
    async with Aggregator(recording.classes, providers(recording), **settings) as aggregator:
        pairs = [
            (positions.get(result.label, -1), result.spent.calls)
            async for result in aggregator.classify_many(map(str, order))
        ]
    labels, calls = np.array(pairs[len(pairs) // 2 :]).T
    return labels, calls


def measure(recording: Recording, features: np.ndarray, seed: int) -> list[float]:
    order = np.random.default_rng(seed).permutation(len(features))
    truth = recording.truth[order[len(order) // 2 :]]
    everyone, _ = asyncio.run(stream(recording, order))
    local = {"local_model": True, "encoder": lambda items: features[list(map(int, items))]}
    labels, calls = asyncio.run(stream(recording, order, **local))
    gain = np.mean(labels == truth) - np.mean(everyone == truth)
    return [100 * np.mean(calls == 0), 100 * np.mean(labels != everyone), 100 * gain]


def stored_features(folder: Path, only: str) -> Iterator[tuple[str, np.ndarray]]:
    for path in sorted(folder.glob(f"{only}*.npz")):
        yield path.stem, np.load(path)["features"]


def encoded_texts(folder: Path, only: str, spec: str | None) -> Iterator[tuple[str, np.ndarray]]:
    encoder = make_encoder(spec)
    for path in sorted(folder.glob(f"{only}*.npz")):
        if "texts_json" in (archive := np.load(path)):
            texts = json.loads(archive["texts_json"].tobytes())
            starts = range(0, len(texts), BATCH_SIZE)
            yield path.stem, np.vstack([encoder(texts[n : n + BATCH_SIZE]) for n in starts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("features", type=Path, nargs="?")
    parser.add_argument("--encoder", help="For the texts. It takes the setting's values.")
    parser.add_argument("--only", default="", help="The start of the files' names.")
    parser.add_argument("--seeds", type=int, default=1, help="How many shuffles to average.")
    given, means = parser.parse_args(), {}
    if given.features is None:
        found = encoded_texts(given.recordings, given.only, given.encoder)
    else:
        found = stored_features(given.features, given.only)
    for name, features in found:
        recording = read_recording(given.recordings / f"{name}.npz")
        runs = [measure(recording, features, seed) for seed in range(given.seeds)]
        means[name] = np.mean(runs, axis=0)
    headings = ["Sent to nobody, %", "Labels changed, %", "Points gained"]
    columns = [{name: row[n] for name, row in means.items()} for n in range(len(headings))]
    for title, table in ("Recording", columns), ("Family", list(map(by_family, columns))):
        rows = [[name, *(f"{column[name]:.2f}" for column in table)] for name in table[0]]
        print(markdown([title, *headings], rows), "\n")


if __name__ == "__main__":
    main()
