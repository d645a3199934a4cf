"""examples/ray_dataset.py on a local Ray with two workers."""

import csv
import json
import sqlite3
import subprocess
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from aggregator import combine
from tests.conformance import ray_support
from tests.conformance.harness import HOST, Environment
from tests.conftest import ROOT
from tests.ensemble.test_labels import ANSWERS as MISLED
from tests.ensemble.test_labels import TRUTH
from tests.simulation import simulate

CLASSES, NAMES = ["w", "x", "y", "z"], ["good", "twin", "fair", "poor", "partial", "down"]
N_ITEMS, UNANSWERED, RATE = 300, [0, 151, 299], 4
COVERS = np.ones((6, 4), dtype=bool)
COVERS[4:, 0] = False
ANSWERS = simulate([0.85, 0.8, 0.65, 0.4, 0.7, 0.5], N_ITEMS, gaps=0.1).probabilities * COVERS
ANSWERS /= ANSWERS.sum(axis=2, keepdims=True)
ANSWERS[UNANSWERED] = ANSWERS[:, 5] = np.nan
ANSWERS[:150, 4] = np.nan  # So only one block has heard of it.
OWN_SETTINGS = {
    "good": 'family = "twins"',
    "twin": 'family = "twins"',
    "partial": 'labels = ["x", "y", "z"]',
    "down": 'labels = ["x", "y", "z"]',
}
REFUSED = {
    "frugal": "frugal = true",
    "max_providers": "max_providers = 2",
    "half_life": "half_life = 100",
    "Redis": f'state = "redis://{HOST}:1"',
}
# Uses the example as a module, so that several jobs share one start of Ray.
DRIVER = """
import contextlib, json, sys

import ray, psutil
import ray_dataset
from aggregator import AggregatorError, Item


def to_item(row):
    fields = {"number": row["number"], "text": "Write to someone@example.com"}
    return Item(fields, sensitivity=row["number"] % 3)


ray_dataset.start_local_ray()
try:
    ray_dataset.ROWS_IN_A_BLOCK, found = 5, {}
    ray.data.range(40).rename_columns({"id": "number"}).write_parquet("numbers")
    for job in sys.argv[1:]:
        try:
            rows = ray_dataset.read(ray_dataset.Path("numbers").absolute())
            found[job] = ray_dataset.classify(rows, f"{job}.toml", to_item).take_all()
        except (AggregatorError, ray.exceptions.RayError) as error:
            found[job] = str(error)
    sockets = []
    for process in [psutil.Process(), *psutil.Process().children(True)]:
        with contextlib.suppress(psutil.NoSuchProcess):  # A finished worker may exit meanwhile.
            sockets += process.connections()
    found["listening"] = [s.laddr.ip for s in sockets if s.status == "LISTEN"]
finally:
    ray.shutdown()
with open("found.json", "w") as output:
    json.dump(found, output)
"""
LOCAL_PROVIDERS = """
import os

def crash(item):
    with open(os.path.expanduser("~/crashed_on"), "a") as seen:
        print(item["number"], file=seen)
    os._exit(1)
"""


def answer(path, item):
    if path.startswith("/misled"):
        return MISLED[int(item["number"]), int(path[-1])].tolist() if len(item) == 1 else None
    column = NAMES.index(path.rpartition("/")[2])
    vector = ANSWERS[int(item["number"]), column, COVERS[column]]
    return None if np.isnan(vector).any() else vector.tolist()


@pytest.fixture(scope="module")
def rig():
    environment = Environment.install("ray", "ray[data]==2.61.0", "--editable", f"{ROOT}[redact]")
    # Not pytest's folder, whose path is too long for Ray's Unix sockets.
    with tempfile.TemporaryDirectory() as name, ray_support.providers(answer) as (url, requests):
        home = Path(name)
        variables = ray_support.watched(home, ROOT / "examples")

        def python(*arguments, code=0):
            command = [environment.folder / "bin/python", *arguments]
            done = subprocess.run(
                command, cwd=home, env=variables, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == code, done.stderr[-4000:]
            return done.stdout

        def configure(job, settings, providers):
            tables = [
                f'[[providers]]\nname = "{name}"\nprotocol = "instances"\n'
                f'url = "{url}/{job}/{name}"\nbreaker_failures = 1000\n{own}'
                for name, own in providers.items()
            ]
            (home / f"{job}.toml").write_text(
                "\n".join([f"classes = {CLASSES}", settings, *tables])
            )

        def sent(job, name):
            return [(item, time) for path, item, time in requests if path == f"/{job}/{name}"]

        yield SimpleNamespace(home=home, python=python, configure=configure, sent=sent)


@pytest.fixture(scope="module")
def rows(rig):
    """The output of the command, for a CSV file."""
    settings = 'state = "state.npz"\nledger = "ledger.db"\nreview_below = 0.5'
    own = {name: f'fields = ["number"]\n{OWN_SETTINGS.get(name, "")}' for name in NAMES}
    rig.configure("file", settings, own)
    with (rig.home / "in.csv").open("w", newline="") as file:
        lines = [[f"{n:03}", "two\nlines"] for n in range(N_ITEMS)]
        csv.writer(file).writerows([["number", "secret"], *lines])
    arguments = ["in.csv", "--config", "file.toml", "--output", "out"]
    printed = rig.python(ROOT / "examples/ray_dataset.py", *arguments, code=1)
    assert f"{N_ITEMS} rows to out; {len(UNANSWERED)} have no label" in printed
    return pq.read_table(rig.home / "out").to_pylist()


@pytest.fixture(scope="module")
def jobs(rig):
    """The rows, or the error, of each job on a Parquet file."""
    priced = dict.fromkeys(["good", "fair"], "price = 0.5\ntrust = 2")
    rig.configure("calls", "max_calls = 30", priced)
    rig.configure("cost", "max_cost = 10", priced)
    policies = {"good": "trust = 1", "fair": "redact = true"}
    rig.configure("policy", "redaction.model = false", policies)
    rig.configure("rate", "", {"good": f"rate_limit = {RATE}\ntrust = 2"})
    rig.configure("concurrency", "", {"good": "concurrency = 1"})
    rig.configure("crash", 'providers = [{ name = "a", function = "mine:crash" }]', {})
    (rig.home / "mine.py").write_text(LOCAL_PROVIDERS)
    for job, setting in REFUSED.items():
        rig.configure(job, setting, priced)
    rig.python("-c", DRIVER, "calls", "cost", "policy", "rate", "concurrency", "crash", *REFUSED)
    return json.loads((rig.home / "found.json").read_text())


def test_the_labels_are_those_of_one_process(rows):
    families = ["twins", "twins", None, None, None, None]
    fit = combine(ANSWERS, covers=COVERS, families=families, review_below=0.5)
    assert (fit.labels != combine(ANSWERS, "average", covers=COVERS).labels).any()
    assert [row["label"] for row in rows] == [[*CLASSES, None][k] for k in fit.labels]
    confidences = [row["confidence"] for row in rows if row["label"]]
    assert confidences == pytest.approx(fit.confidence[fit.labels >= 0].tolist(), abs=1e-9)
    assert [row["needs_review"] for row in rows] == fit.needs_review.tolist()


@pytest.mark.parametrize("n_labels", [0, 100])
def test_refined_and_true_labels_do_as_well_as_in_one_process(rig, n_labels):
    job, order = f"misled{n_labels}", np.argsort(TRUTH)
    rig.configure(job, 'method = "refined"', {f"p{j}": "" for j in range(5)})
    lines = [f"{n},{CLASSES[TRUTH[n]] if n < n_labels else ''}" for n in order]
    (rig.home / f"{job}.csv").write_text("\n".join(["number,truth", *lines]))
    arguments = [f"{job}.csv", "--config", f"{job}.toml", "--output", job]
    rig.python(ROOT / "examples/ray_dataset.py", *arguments, "--labels-column", "truth")
    labels = [CLASSES.index(row["label"]) for row in pq.read_table(rig.home / job).to_pylist()]
    fit = combine(MISLED, "refined", labels=dict(enumerate(TRUTH[:n_labels])))
    assert np.mean(labels == fit.labels[order]) > 0.99
    assert (np.mean(labels == TRUTH[order]) > 0.8) == bool(n_labels)


def test_rows_keep_their_place_and_unanswered_ones_say_why(rows):
    assert [row["number"] for row in rows] == [f"{n:03}" for n in range(N_ITEMS)]
    assert [n for n, row in enumerate(rows) if row["error"]] == UNANSWERED
    assert "0 of 6 providers answered" in rows[0]["error"]
    assert json.loads(rows[0]["failures"])["good"].startswith("rejected")


@pytest.mark.parametrize("name", NAMES)
def test_each_item_is_sent_once_without_the_forbidden_field(rig, rows, name):
    items = sorted((item for item, _ in rig.sent("file", name)), key=str)
    assert items == [{"number": row["number"]} for row in rows]


def test_together_the_workers_keep_the_rate_limit(rig, jobs):
    times = np.sort([time for _, time in rig.sent("rate", "good")])
    assert len(times) == 40
    busiest = (np.searchsorted(times, times + 4) - np.arange(40)).max()
    assert busiest <= 4 * RATE + 2  # Each worker may have one request held up on the way.


def test_the_workers_share_a_ledger_and_no_state(rig, rows):
    with closing(sqlite3.connect(rig.home / "ledger.db")) as ledger:
        outcomes = Counter(each for (each,) in ledger.execute("SELECT outcome FROM disclosures"))
    gaps = np.isnan(ANSWERS[:, :, 1]).sum()
    assert outcomes == {"answered": N_ITEMS * len(NAMES) - gaps, "rejected": gaps}
    assert not (rig.home / "state.npz").exists()


@pytest.mark.parametrize(("job", "calls"), [("calls", 30), ("cost", 20)])
def test_together_the_workers_keep_the_budget(rig, jobs, job, calls):
    sent = [(name, item) for name in ("good", "fair") for item, _ in rig.sent(job, name)]
    asked = [item["number"] for _, item in sent]
    assert 0 < sum(answer(f"/{job}/{name}", item) is not None for name, item in sent) <= calls
    assert [row["number"] for row in jobs[job]] == list(range(40))
    for row in jobs[job]:
        assert ("budget" in (row["error"] or "")) == (row["number"] not in asked)


def test_trust_and_redaction_hold(rig, jobs):
    for name, trust, sees_address in [("good", 1, True), ("fair", 0, False)]:
        items = [item for item, _ in rig.sent("policy", name)]
        assert sorted(item["number"] for item in items) == [n for n in range(40) if n % 3 <= trust]
        assert {"someone@" in item["text"] for item in items} == {sees_address}
    assert all("sensitivity" in row["error"] for row in jobs["policy"][2::3])


def test_a_worker_that_dies_ends_the_job_and_asks_nothing_again(rig, jobs):
    assert "died" in jobs["crash"]
    assert set(Counter((rig.home / "crashed_on").read_text().split()).values()) == {1}


@pytest.mark.parametrize("job", [*REFUSED, "concurrency"])
def test_a_setting_that_cannot_be_shared_is_refused_by_name(rig, jobs, job):
    assert job in jobs[job]
    assert not rig.sent(job, "good")


def test_ray_stays_on_loopback(rig, rows, jobs):
    assert {address.removeprefix("::ffff:") for address in jobs["listening"]} == {HOST}
    assert set((rig.home / "hosts").read_text().split()) - {"localhost", "::1"} == {HOST}
