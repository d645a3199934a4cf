"""Time the mathematics against a plain rendering of SML, in CPU time, in one run."""

import asyncio
import gc
import time
import tracemalloc
from functools import partial

import numpy as np
from common import markdown

from aggregator import Aggregator, OnlineEnsemble, Provider, combine

LARGEST = (25, 48_129, 345)
SMALLER = [(15, 1415, 5), (15, 2048, 7), (15, 2427, 65), (15, 4741, 10)]


def simulated_votes(m, n, k):
    rng = np.random.default_rng(0)
    truth = rng.integers(k, size=(n, 1))
    mistakes = (truth + rng.integers(1, k, (n, m))) % k
    return np.where(rng.random((n, m)) < np.linspace(0.35, 0.8, m), truth, mistakes)


def plain_weights(votes, k):
    total = np.zeros(votes.shape[1])
    for c in range(k):
        vector = np.linalg.svd(np.cov(np.where(votes == c, 1.0, -1.0), rowvar=False))[0][:, 0]
        total += vector * np.sign(vector.sum())
    return total / np.abs(total).sum()


def cpu(work, repeats=1):
    """Return the least CPU time of so many runs."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def peak_mebibytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def vectors_for(k):
    """Row c is a probability vector whose largest class is c."""
    return 0.6 * np.eye(k) + 0.4 * np.random.default_rng(0).dirichlet(np.ones(k), size=k)


def stream(online, votes, k):
    vectors, names = list(vectors_for(k)), [f"p{j}" for j in range(votes.shape[1])]
    for row in votes:
        online.update({name: vectors[vote] for name, vote in zip(names, row.tolist(), strict=True)})
    return online


def new_stream(k, **settings):
    return OnlineEnsemble([f"c{c}" for c in range(k)], **settings)


def speed_ups(m, n, k):
    votes = simulated_votes(m, n, k)
    baseline, exact = cpu(lambda: plain_weights(votes, k), 3), plain_weights(votes, k)
    offline = cpu(lambda: combine(votes, "sml", n_classes=k).weights, 5)
    with_labels = cpu(lambda: combine(votes, "sml", n_classes=k).labels, 3)
    new_sml = partial(new_stream, k, method="sml")
    streams, eager = [], new_sml(refresh="every-item")
    online = cpu(lambda: streams.append(stream(new_sml(), votes[:-200], k)), 3) / (n - 200)
    eager.merge(streams[0])
    at_the_end = cpu(lambda: stream(eager, votes[-200:], k)) / 200
    found = combine(votes, "sml", n_classes=k).weights, list(eager.weights.values())
    ratios = (
        f"{baseline / seconds:,.1f}" for seconds in (offline, with_labels, online, at_the_end)
    )
    error = np.abs(np.array(found) - exact).max()
    return [f"{m}, {n:,}, {k}", f"{1000 * baseline:,.0f}", *ratios, f"{error:.0e}"]


def growth():
    k, votes = 10, simulated_votes(15, 1_000_000, 10)
    works = {
        "`combine`, from 100,000": (lambda n: combine(votes[:n], n_classes=k).labels, 100_000),
        "A stream, from 5,000": (lambda n: stream(new_stream(k), votes[:n], k), 5000),
    }
    rows = [
        [name, f"{cpu(lambda w=w, n=n: w(10 * n), 2) / cpu(lambda w=w, n=n: w(n), 2):.1f}"]
        for name, (w, n) in works.items()
    ]
    print(markdown(["Ten times the items", "Times the time"], rows), end="\n\n")
    short, long = (
        peak_mebibytes(lambda n=n: stream(new_stream(k), votes[:n], k)) for n in (2000, 20_000)
    )
    print(
        f"A stream's peak memory is {short:.2f} MiB over 2,000 items, and {long:.2f} over 20,000."
    )
    answers = vectors_for(k).astype(np.float32)[votes]
    for method in ("sml", "refined"):
        peak = peak_mebibytes(lambda method=method: combine(answers, method).labels)
        output = len(answers) * (k + 1) * 8 / 2**20
        print(f"`{method}` on {answers.nbytes / 2**20:.0f} MiB of answers peaks at ", end="")
        print(f"{peak:.0f} MiB, of which {output:.0f} is its output.")


async def longest_hold(method, n_labels, m=25, n=200, k=1000):
    """Return the most CPU time that one turn of the event loop took on the loop's own thread."""
    votes, vectors, longest = simulated_votes(m, n, k), vectors_for(k), 0.0

    def provider(j):
        async def answer(item):
            return vectors[votes[item[0], j]]

        return Provider(name=f"p{j}", function=answer)

    async def watch():
        nonlocal longest
        while True:
            before = time.thread_time()
            await asyncio.sleep(0)
            longest = max(longest, time.thread_time() - before)

    classes = [f"c{c}" for c in range(k)]
    async with Aggregator(classes, map(provider, range(m)), method=method) as agg:
        result = await agg.classify([0])
        for _ in range(n_labels):
            agg.teach(result, result.label, chosen_at_random=True)
        gc.freeze()  # A full collection takes as long whether or not the weights are refreshed.
        watcher = asyncio.create_task(watch())
        for item in range(1, n):
            await agg.classify([item])
        watcher.cancel()
    return longest


if __name__ == "__main__":
    headings = [
        "Providers, items, classes",
        "Baseline, ms",
        "Weights",
        "With labels",
        "Online item",
    ]
    headings += ["Every-item refresh", "Largest error"]
    marks = ["Mark, at the largest", "", "30", "", "10,000", "500", "1e-03"]
    print("Times that `sml` is faster than per-class `numpy.cov` and SVD:\n")
    print(markdown(headings, [*(speed_ups(*size) for size in [*SMALLER, LARGEST]), marks]), "\n")
    growth()
    holds = [
        [
            f"`{method}`, {n_labels} true labels",
            f"{1000 * asyncio.run(longest_hold(method, n_labels)):.1f}",
        ]
        for method, n_labels in [("sml", 0), ("refined", 0), ("sml", 100)]
    ]
    print("\n" + markdown(["25 providers, 1,000 classes", "Longest turn of the loop, ms"], holds))
