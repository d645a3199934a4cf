"""How much `aggregator serve` adds to the median latency of a direct library call."""

import argparse
import asyncio
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np

import mock_providers
from aggregator import Aggregator

MOST_ADDED_MS = 5
EXPERTS = ("mnist-0", "mnist-1", "mfeat-0", "pendigits-0", "pendigits-1")
TOKEN = "benchmark"
# The mark is for the lighter client: httpx spends about as long in the caller as the service adds.
DIRECT, SERVED = "The library", "The service, from `http.client`"
_WARM_UP = 200


@dataclass(frozen=True)
class Replica:
    process: subprocess.Popen
    url: str
    log: Path

    def client(self) -> httpx.AsyncClient:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return httpx.AsyncClient(base_url=self.url, headers=headers, timeout=30, trust_env=False)


def write_config(
    path: Path, server: mock_providers.Server, names: Iterable[str], top: str = "", each: str = ""
) -> Path:
    tables = [
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\n'
        f'url = "{server.url(name)}"\n{each}\n'
        for name in names
    ]
    classes = json.dumps(next(iter(server.models.values())))
    path.write_text("\n".join([f"classes = {classes}", top, *tables]))
    return path


@contextmanager
def serving(config: Path, log: Path, *flags: str) -> Iterator[Replica]:
    """Run the real command, on a free port of loopback."""
    command = [Path(sys.executable).with_name("aggregator"), "serve", "--config", config]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--port", "0", *flags],
            env=os.environ | {"AGGREGATOR_TOKEN": TOKEN},
            stderr=output,
        )
    try:
        give_up = time.monotonic() + 60
        while not (address := re.search(r"Serving on (\S+) ", log.read_text())):
            if process.poll() is not None or time.monotonic() > give_up:
                raise SystemExit(f"The service didn't start:\n{log.read_text()}")
            time.sleep(0.05)
        yield Replica(process, address[1], log)
    finally:
        process.kill()
        process.wait()


async def measure(config: Path, replica: Replica, items: list) -> dict[str, list[float]]:
    """Each item goes every way, in a random order, so that the machine's moods slow all alike."""
    connection = HTTPConnection(replica.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    async with Aggregator.from_config(config) as aggregator, replica.client() as client:

        async def direct(item: list) -> dict:
            return (await aggregator.classify(item)).answers

        async def by_http_client(item: list) -> dict:
            connection.request("POST", "/classify", json.dumps({"items": [item]}).encode(), headers)
            return json.load(connection.getresponse())["results"][0]["answers"]

        async def by_httpx(item: list) -> dict:
            reply = await client.post("/classify", json={"items": [item]})
            return reply.json()["results"][0]["answers"]

        ways = {DIRECT: direct, SERVED: by_http_client, "The service, from httpx": by_httpx}
        milliseconds: dict[str, list[float]] = {name: [] for name in ways}
        order = random.Random(0)
        for item in items:
            for name in order.sample(list(ways), len(ways)):
                started = time.perf_counter()
                answers = await ways[name](item)
                milliseconds[name].append(1000 * (time.perf_counter() - started))
                if len(answers) != len(EXPERTS):
                    raise SystemExit("A provider failed, so the times can't be compared.")
    connection.close()
    return {name: times[_WARM_UP:] for name, times in milliseconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1000, help="how many to time")
    count = _WARM_UP + max(parser.parse_args().items, 1)
    images = mock_providers.load_digits()["optdigits"].images
    items = [images[n % len(images)].ravel().tolist() for n in range(count)]
    with tempfile.TemporaryDirectory() as folder, mock_providers.serve() as server:
        config = write_config(Path(folder, "providers.toml"), server, EXPERTS)
        with serving(config, Path(folder, "service.log")) as replica:
            milliseconds = asyncio.run(measure(config, replica, items))
    medians = {name: np.median(times) for name, times in milliseconds.items()}
    print("| Milliseconds | Median | Added | 95th percentile |\n|---|--:|--:|--:|")
    for name, times in milliseconds.items():
        extra, slow = medians[name] - medians[DIRECT], np.percentile(times, 95)
        print(f"| {name} | {medians[name]:.1f} | {extra:.1f} | {slow:.1f} |")
    added = medians[SERVED] - medians[DIRECT]
    print(f"\nThe service adds {added:.2f} ms to the median. The mark is {MOST_ADDED_MS} ms.")
    if added > MOST_ADDED_MS:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
