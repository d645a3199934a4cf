"""Bulk work against vendors in trouble, and its CPU as a ratio to the first release's.

Each measurement runs in a process of its own. The first release comes from this clone's history.
"""

import argparse
import asyncio
import compileall
import contextlib
import gc
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import httpx

from aggregator import Aggregator, ConfigError, Provider
from aggregator.cli import app

ROOT, FIRST_RELEASE = Path(__file__).parent.parent, "14839ca"
CLASSES = ["negative", "neutral", "positive"]
IN_BATCHES = "batch_size = 128\nconcurrency = 4"
RATE, N_LIMITED_ROWS, DEADLINE = 20, 600, 3


class Vendor(httpx.AsyncBaseTransport):
    """It stands in for the network, and counts the CPU that it takes, which is not ours."""

    def __init__(self, latency=0.0, rate=None, hangs=False):
        self.latency, self.rate, self.hangs = latency, rate, hangs
        self.cpu, self.n_refused, self._by_second = 0.0, 0, Counter()
        rng = random.Random(0)
        scores = [[rng.random() for _ in CLASSES] for _ in range(997)]
        self._rows = [json.dumps([x / sum(row) for x in row]) for row in scores]

    async def handle_async_request(self, request):
        if self.rate:
            self._by_second[second := int(time.monotonic())] += 1
            if self._by_second[second] > self.rate:
                self.n_refused += 1
                return httpx.Response(429)
        await asyncio.sleep(1e6 if self.hangs and b'50"' in request.content else self.latency)
        began, host = time.thread_time(), request.url.host
        items = json.loads(request.content)["instances"]
        rows = ",".join(self._rows[hash((item, host)) % 997] for item in items)
        reply = httpx.Response(200, content=f'{{"predictions":[{rows}]}}'.encode())
        self.cpu += time.thread_time() - began
        return reply

    def stand_in(self):
        """Answer all of this process's requests."""
        httpx.AsyncHTTPTransport.handle_async_request = self.handle_async_request


def write_job(folder, n_rows, n_providers=1, head="", each=""):
    """Write an input and a configuration, and return the command for them."""
    tables = (
        f'[[providers]]\nname = "p{j}"\nprotocol = "instances"\nurl = "https://p{j}.test/"\n{each}'
        for j in range(n_providers)
    )
    Path(folder, "providers.toml").write_text("\n".join([f"classes = {CLASSES}", head, *tables]))
    with Path(folder, "in.csv").open("w") as file:
        file.write("id,text\n")
        file.writelines(f"{n},A review of a few words: number {n}\n" for n in range(n_rows))
    return ["classify", "in.csv", "--column", "text", "--output", "out.csv"]


def run_job(vendor, n_rows, n_providers=1, head="", each=""):
    """Return the job's seconds by the clock, and its CPU seconds."""
    vendor.stand_in()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        command = write_job(folder, n_rows, n_providers, head, each)
        gc.set_threshold(50_000)  # Earlier releases do this in `main`, which `app` passes by.
        clock, cpu = time.monotonic(), time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            app(command, standalone_mode=False)
        return time.monotonic() - clock, time.process_time() - cpu - vendor.cpu


def providers(count):
    urls = (f"https://p{j}.test/" for j in range(count))
    return [Provider(name=url, protocol="instances", url=url) for url in urls]


def limited():
    seconds, _ = run_job(vendor := Vendor(0.05, RATE), N_LIMITED_ROWS)
    return seconds, vendor.n_refused / (vendor.n_refused + N_LIMITED_ROWS)


def hanging_job(hangs):
    return run_job(Vendor(0.1, hangs=hangs), 400, head=f"deadline = {DEADLINE}")[0]


def hanging_stream(hangs):
    aggregator = Aggregator(
        CLASSES, providers(1), deadline=DEADLINE, transport=Vendor(0.1, hangs=hangs)
    )
    with aggregator.blocking() as blocking:
        began = time.monotonic()
        list(blocking.classify_many(map(str, range(400))))
        return time.monotonic() - began


def request_cpu(n_providers):
    async def stream(aggregator, items):
        async for result in aggregator.classify_many(map(str, items)):
            if result.failures:
                raise RuntimeError(f"a call failed: {result.failures}")

    async def measure():
        vendor, n_items = Vendor(), 15_000 // n_providers
        async with Aggregator(CLASSES, providers(n_providers), transport=vendor) as aggregator:
            await stream(aggregator, range(-500, 0))
            began = time.process_time() - vendor.cpu
            await stream(aggregator, range(n_items))
            return (time.process_time() - vendor.cpu - began) / 15_000

    return asyncio.run(measure())


def row_cpu():
    run_job(Vendor(), 500, 3, each=IN_BATCHES)  # This leaves imports out of the time.
    return run_job(Vendor(), 50_000, 3, each=IN_BATCHES)[1] / 50_000


def large_stream():
    began = time.monotonic()
    with contextlib.suppress(ConfigError):
        Aggregator([f"class {k}" for k in range(1000)], providers(200))
        return None
    return time.monotonic() - began


MEASURES = {
    "limited": limited,
    "clean job": partial(hanging_job, False),
    "hanging job": partial(hanging_job, True),
    "clean stream": partial(hanging_stream, False),
    "hanging stream": partial(hanging_stream, True),
    "a request, with 3 providers": partial(request_cpu, 3),
    "a request, with 15 providers": partial(request_cpu, 15),
    "a job's row, in batches of 128": row_cpu,
    "large stream": large_stream,
}


def measured(name, source=ROOT):
    command = [sys.executable, __file__, "--measure", name]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return json.loads(
        subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    )


def trouble_rows(rounds):
    (seconds, refused), least = measured("limited"), N_LIMITED_ROWS / RATE
    work, ratio = f"A job against a hidden limit of {RATE} a second", seconds / least
    yield work, f"{seconds:.1f} s", f"{least:.1f} s", f"{ratio:.2f}x", "1.25x", ratio <= 1.25
    yield "The same: requests refused", f"{refused:.1%}", "", "", "10%", refused < 0.1
    for kind in ("job", "stream"):
        clean, slow = measured(f"clean {kind}"), measured(f"hanging {kind}")
        work, extra = f"A {kind} in which 1% of calls hang", (slow - clean) / DEADLINE
        yield work, f"{slow:.1f} s", f"{clean:.1f} s", f"+{extra:.2f} time-outs", "+2", extra <= 2
    seconds = measured("large stream")
    outcome = "accepted" if seconds is None else f"refused in {seconds:.2f} s"
    yield "200 providers and 1,000 classes", outcome, "", "", "refused", seconds is not None


@contextlib.contextmanager
def released(commit):
    """Yield a folder that has the package as it was then."""
    archive = subprocess.run(
        ["git", "archive", commit, "aggregator"], cwd=ROOT, capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        # An installed package has its bytecode.
        compileall.compile_dir(folder, quiet=1)
        yield folder


def cpu_rows(rounds):
    """The two take turns, and the least of each counts, since noise only ever adds."""
    with released(FIRST_RELEASE) as first:
        for name in (name for name in MEASURES if name.startswith("a ")):
            runs = [(measured(name), measured(name, first)) for _ in range(rounds)]
            ours, theirs = map(min, zip(*runs, strict=True))
            mark, ratio = 1.5 if "row" in name else 1.4, theirs / ours
            figures = (f"{1e6 * seconds:.0f} µs" for seconds in (ours, theirs))
            yield f"CPU for {name}", *figures, f"{ratio:.2f}x less", f"{mark}x", ratio >= mark


def print_rows(rows):
    from common import markdown  # It imports what the first release lacks.

    headings = ["Work", "Ours", "Baseline", "Ratio", "Mark", "Holds"]
    print(markdown(headings, [(*cells, "yes" if holds else "NO") for *cells, holds in rows]))


def main():
    parts = {"trouble": trouble_rows, "cpu": cpu_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", choices=MEASURES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(MEASURES[arguments.measure]()))
        return
    print_rows([row for name in arguments.only for row in parts[name](arguments.rounds)])


if __name__ == "__main__":
    main()
