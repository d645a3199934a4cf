"""Write one small file of each stored format: `python -m tests.formats.making NEW_FOLDER`.

Do so whenever a format gets a new version. The folders already here are what earlier releases
wrote, so they are never made again.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from aggregator import Aggregator, DomainStatistics, OnlineEnsemble, read_recording
from aggregator.backends.redis.encoding import encode_label, encode_named_counts
from aggregator.cli import app
from aggregator.ensemble.labels import TrueLabel
from tests.client.fakes import CLASSES, remote
from tests.ensemble.test_labels import ANSWERS, TRUTH
from tests.formats.making_jobs import write_jobs
from tests.job import panel
from tests.local import world
from tests.privacy.spies import Network
from tests.simulation import as_stream, class_names, feed

CLASSIFY = "classify in.csv --column text --output out.csv --journal journal.db"
FILES = {"record": "recording.db", "ledger": "ledger.db", "cache": "cache.db", "key_file": "zeros"}


def write_key():
    Path("zeros").write_text("0" * 64)


def write_state():
    online = OnlineEnsemble(class_names(4), "refined", half_life=500, review_below=0.6)
    online.add_provider("p0", family="first")
    feed(online, ANSWERS[:60])
    for answers, truth in zip(as_stream(ANSWERS[:30]), TRUTH, strict=False):
        online.teach(answers, f"c{truth}")
    Path("state.json").write_text(json.dumps(online.weights))
    online.save("state.npz")
    with np.load("state.npz") as archive:
        arrays = dict(archive)
    np.savez_compressed("state.npz", **arrays)
    Path("redis-total.npz").write_bytes(encode_named_counts(online._stream.named_counts()))
    label = TrueLabel.of("0" * 40, 1.0, "c1", True, {"p0": np.eye(4)[1]})
    Path("redis-lesson.json").write_bytes(encode_label(label, online.classes))


def write_databases():
    with Aggregator(
        CLASSES, [remote("a", price=2)], transport=Network(), **FILES
    ).blocking() as agg:
        agg.teach(agg.classify("no"), "yes")
        agg.classify({"text": "yes"})
    read_recording("recording.db").save_npz("recording.npz")


def write_journal():
    panel.configure(head='key_file = "zeros"')
    panel.write_input(range(5))
    with suppress(SystemExit):
        app(CLASSIFY.split())
    for name in ("providers.toml", "in.csv", "out.csv", ".journal.db.lock", "zeros"):
        Path(name).unlink(missing_ok=True)


def write_local_model():
    """Two features keep the file small."""
    world.World()
    with start_local_model() as agg:
        list(agg.classify_many(world.texts(range(600))))


def two_features(items):
    return world.encode(items)[:, :2]


def start_local_model():
    settings = {
        "local_model": {"file": "local.npz"},
        "encoder": "tests.formats.making:two_features",
    }
    return Aggregator(world.CLASSES, world.providers(), **settings).blocking()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_key()
    write_state()
    write_databases()
    write_jobs()
    write_journal()
    write_local_model()
    DomainStatistics.from_items([[0, 1], [2, 5]]).save("statistics.npz")
