"""Jobs against vendors in trouble, in virtual time."""

import asyncio
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.client.servers import answer
from tests.client.troubles import Vendor, fixed_window, flaky, outage, poison, token_bucket
from tests.job.panel import read_output, write_input
from tests.virtual_time import virtual_time

JOURNAL = "out.csv.journal.db"


def configure(names, head="", each="", url="https://{}.test/"):
    tables = (
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\n'
        f'url = "{url.format(name)}"\n{each}'
        for name in names
    )
    Path("providers.toml").write_text("\n".join(['classes = ["no", "yes"]', head, *tables]))


@pytest.fixture
def job(classify, monkeypatch):
    """Run a job against these vendors. Return its exit code, what it printed, and its seconds."""

    def job(vendors, *flags, n_rows=None, head="", each=""):
        async def handle(_, request):
            return await vendors[request.url.host.partition(".")[0]](request)

        monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", handle)
        configure(vendors, head, each)
        if n_rows:
            write_input(range(n_rows))
        random.seed(0)
        began = time.monotonic()
        return *classify(*flags), time.monotonic() - began

    with virtual_time():
        yield job


def ends_with(text):
    return lambda item: item.endswith(text)


@pytest.mark.parametrize("how", [503, 500, 429, "refuse", "hang"])
@pytest.mark.parametrize("seconds", [3, 120])
def test_an_outage_leaves_no_gap(job, how, seconds):
    vendor = Vendor(outage(0.2, seconds, how))
    code, printed, took = job({"x": vendor}, n_rows=200)
    assert (code, list(vendor.answered.values())) == (0, [1] * 200)
    assert took < seconds + 45
    assert ("Waiting for x" in printed, "missing" in printed) == (True, False)


@pytest.mark.slow
def test_the_others_finish_while_one_is_down(job):
    vendors = {"down": Vendor(outage(0.2, 120)), "up": Vendor()}
    job(vendors, n_rows=3000, each="batch_size = 4")
    assert [len(vendor.answered) for vendor in vendors.values()] == [3000, 3000]
    assert vendors["up"].last_answer < 5


@pytest.mark.parametrize(
    ("limit", "rate"),
    [
        (lambda: fixed_window(20, 1), 20),
        (lambda: fixed_window(20, 1, says_when=True), 20),
        (lambda: fixed_window(200, 60), 200 / 60),
        (lambda: fixed_window(200, 60, says_when=True), 200 / 60),
        (lambda: token_bucket(20, 1), 20),
        (lambda: token_bucket(20, 100), 20),
    ],
)
def test_a_hidden_rate_limit_is_found(job, limit, rate):
    took = job({"x": (vendor := Vendor(limit()))}, n_rows=600)[2]
    assert list(vendor.answered.values()) == [1] * 600
    assert (took < 1.25 * 600 / rate, vendor.n_refused < 66) == (True, True)


@pytest.mark.parametrize(("share", "seconds"), [(0.05, 6), (0.5, 120)])
def test_refusals_that_do_not_depend_on_the_rate_do_not_strangle_it(job, share, seconds):
    took = job({"x": (vendor := Vendor(flaky(share, 429)))}, n_rows=1000)[2]
    assert (len(vendor.answered), took < seconds) == (1000, True)


@pytest.mark.parametrize(("head", "is_whole"), [("", True), ("deadline = 10", False)])
def test_slow_answers_get_time_unless_the_user_set_a_limit(job, head, is_whole):
    rng = random.Random(0)
    printed = job({"x": Vendor(latency=lambda: rng.uniform(2, 15))}, n_rows=100, head=head)[1]
    assert ("made 100 calls" in printed, "needs more time" in printed) == (is_whole, not is_whole)


@pytest.mark.parametrize(
    ("start", "flags", "seconds"), [(0, [], 30), (0.1, [], 180), (0.1, ["--max-wait", 7], 7)]
)
def test_waiting_is_bounded_and_the_headline_says_what_is_missing(job, start, flags, seconds):
    vendors = {"x": Vendor(outage(start, 1e6)), "y": Vendor()}
    code, printed, took = job(vendors, *flags, n_rows=300)
    headline = next(line for line in printed.splitlines() if line.startswith("Wrote"))
    assert (code, seconds <= took < seconds + 6, vendors["x"].n_refused < 80) == (1, True, True)
    assert f"missing: {300 - len(vendors['x'].answered)} from x. To wait longer" in headline
    assert job(vendors, "--strict", "--no-calls")[0] == 1


def test_an_outage_is_not_forgotten_during_a_long_timeout(job):
    vendor = Vendor(outage(0.2, 1e6, "hang"))
    took = job({"x": vendor}, "--max-wait", 900, n_rows=300, each="timeout = 200")[2]
    assert 900 <= took < 1200


@pytest.mark.slow
@pytest.mark.parametrize("status", [401, 402])
def test_strict_stops_at_a_refused_key_or_a_spent_quota(job, status):
    vendors = {"x": Vendor(outage(0.2, 1e6, status)), "y": Vendor()}
    code, printed, _ = job(vendors, "--strict", n_rows=2000)
    assert (code, f"HTTP {status}" in printed, Path("out.csv").exists()) == (1, True, False)
    assert len(vendors["y"].answered) < 100
    vendors["x"].troubles = ()
    assert job(vendors, "--strict")[0] == 0
    assert vendors["y"].answered.total() == 2000


@pytest.mark.parametrize(("how", "seconds"), [(400, 3), (500, 10), (503, 10), ("hang", 65)])
def test_a_row_that_always_fails_costs_neither_its_batch_nor_minutes(job, how, seconds):
    vendor = Vendor(poison(ends_with("99"), how))
    took = job({"x": vendor}, n_rows=400, each="batch_size = 8")[2]
    assert (len(vendor.answered), took < seconds) == (396, True)


@pytest.mark.slow
def test_a_long_run_of_failing_rows_starves_no_others_on_a_rerun(job):
    vendor = Vendor(poison(lambda item: 50 <= int(item.split()[1]) < 250, "hang"))
    for _ in range(3):
        job({"x": vendor}, n_rows=1000)
    assert list(vendor.answered.values()) == [1] * 800


@pytest.mark.parametrize("head", ["frugal = true", "max_providers = 2", "max_calls = 5000"])
def test_other_settings_wait_too(job, head):
    vendors = {"x": Vendor(outage(0.2, 60)), "y": Vendor(), "z": Vendor()}
    printed = job(vendors, n_rows=400, head=head)[1]
    assert ("missing" in printed, "Waiting for y" in printed) == (False, False)
    assert {row["failures"] for row in read_output()} == {""}


@pytest.mark.parametrize("how", [503, "hang"])
def test_a_rerun_waits_for_the_rows_that_an_outage_failed(job, how):
    vendor = Vendor(outage(0, 100, how))
    job({"x": vendor}, "--max-wait", 3, n_rows=300, each="batch_size = 32")
    job({"x": vendor}, "--max-wait", 200, each="batch_size = 32")
    assert list(vendor.answered.values()) == [1] * 300


@pytest.mark.slow
def test_a_ledger_keeps_the_pace(job, monkeypatch):
    async def slow_disk(*_):
        await asyncio.sleep(0.01)

    monkeypatch.setattr("aggregator.privacy.ledger.Ledger.announce", slow_disk)
    vendor = Vendor(outage(0.2, 20), fixed_window(20, 1))
    job({"x": vendor}, n_rows=600, head='ledger = "ledger.db"')
    assert (len(vendor.answered), vendor.n_refused < 80) == (600, True)


@pytest.mark.parametrize(
    ("body", "seconds", "words"),
    [({}, 25, "300 rows have a label.\n"), ({"code": "insufficient_quota"}, 5, "Raise the quota")],
)
def test_one_request_to_wait_is_no_rate_limit(job, body, seconds, words):
    async def once(now, items):
        reply = httpx.Response(429, headers={"retry-after": "20"}, json=body)
        return reply if 0.1 < now < 0.12 else None

    _, printed, took = job({"x": Vendor(once), "y": Vendor()}, n_rows=300)
    assert (took < seconds, words in printed) == (True, True)


def test_an_outage_uses_up_none_of_the_budget(job):
    vendors = {"x": Vendor(outage(0, 3)), "y": Vendor()}
    code, printed, _ = job(vendors, n_rows=256, head="max_calls = 512", each="batch_size = 128")
    assert code == 0
    assert "This run made 512 calls" in printed


def test_an_answer_that_was_not_needed_is_not_missing(job):
    vendors = {"x": Vendor(latency=1), "y": Vendor(), "z": Vendor()}
    codes = [job(vendors, "--strict", head="enough_answers = 2")[0] for _ in range(2)]
    assert (codes, vendors["y"].answered.total()) == ([0, 0], 60)


class Killer:
    """Keeps the journal as it is on the disk at one moment, which is what a kill would leave."""

    def __init__(self, vendors, n_requests):
        self._vendors, self._n_requests, self.in_flight = vendors, n_requests, None

    async def __call__(self, now, items):
        self._n_requests -= 1
        if self._n_requests == 0:
            with (
                closing(sqlite3.connect(JOURNAL)) as live,
                closing(sqlite3.connect("left")) as left,
            ):
                live.backup(left)
            self.in_flight = sum(v.in_flight.total() for v in self._vendors.values())
            self.answered = {name: v.answered.copy() for name, v in self._vendors.items()}
            return httpx.Response(401)  # With --strict, this ends the run.
        return None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_through_any_mix_of_troubles_and_kills_each_answer_is_bought_once(job, seed):
    rng, n_rows = random.Random(seed), 300

    def troubles():
        how = [503, 500, 429, "refuse", "hang"]
        every = [
            outage(rng.uniform(0.1, 1), rng.uniform(1, 100), rng.choice(how)),
            fixed_window(rng.randint(10, 100), 1, says_when=rng.random() < 0.5),
            flaky(0.03, rng.choice(how), seed),
        ]
        return [poison(ends_with("77"), rng.choice([400, 500, "hang"])), *rng.sample(every, 2)]

    vendors = {name: Vendor(*troubles(), latency=lambda: rng.expovariate(5)) for name in "xyz"}
    each, n_in_flight = f"batch_size = {rng.choice([1, 4])}\nconcurrency = 4", 0
    for _ in range(3):
        killer, usual = Killer(vendors, rng.randint(5, 25)), vendors["x"].troubles
        vendors["x"].troubles = (killer, *usual)
        job(vendors, "--strict", n_rows=n_rows, each=each)
        vendors["x"].troubles = usual
        shutil.move("left", JOURNAL)
        n_in_flight += killer.in_flight
        for name, vendor in vendors.items():
            vendor.answered = killer.answered[name]
    for _ in range(2):
        job(vendors, each=each)
    gaps = Counter(row["text"] for row in read_output() if row["failures"])
    assert sorted(gaps) == ["item 177", "item 277", "item 77"]
    n_bought = sum(vendor.answered.total() for vendor in vendors.values())
    assert 0 <= n_bought - 3 * (n_rows - 3) <= n_in_flight


@pytest.mark.slow
async def test_a_low_limit_on_open_files_costs_no_answer(serve, classify):
    async def slowly(items, writer):
        await asyncio.sleep(0.05)
        await answer(items, writer)

    configure("abcdefgh", url=(await serve(slowly)).url)
    command = ["classify", "in.csv", "--column", "text", "--output", "out.csv", "--strict"]
    done = await asyncio.to_thread(
        subprocess.run,
        [Path(sys.executable).with_name("aggregator"), *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "ulimit" in done.stderr, "made 480 calls" in done.stdout) == (
        0,
        True,
        True,
    )


def unreadable_for(is_hard):
    async def trouble(now, items):
        if any(map(is_hard, items)):
            return httpx.Response(200, json={"predictions": ["no idea"] * len(items)})
        return None

    return trouble


def test_a_provider_whose_replies_can_never_be_read_is_not_paid_for_the_whole_file(job):
    vendors = {"garbled": Vendor(unreadable_for(bool)), "sound": Vendor()}
    code, printed, _ = job(vendors, n_rows=600)
    assert (code, len(vendors["sound"].answered)) == (1, 600)
    assert 100 <= vendors["garbled"].n_refused < 150
    assert ("garbled" in printed, "--max-wait" in printed) == (True, False)


def test_a_run_of_unreadable_replies_after_a_good_one_stops_nothing(job):
    vendor = Vendor(unreadable_for(lambda item: 50 <= int(item.split()[-1]) < 250))
    job({"x": vendor}, n_rows=300)
    assert len(vendor.answered) == 100
