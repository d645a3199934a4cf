import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing

import numpy as np
import pytest

from aggregator import FailureKind, StateError, combine
from aggregator.ensemble.methods import METHODS
from aggregator.storage import recorder as recorder_module
from aggregator.storage.answer_store import AnswerStore, CallRecord
from aggregator.storage.reader import read_recording
from tests.conftest import ROOT
from tests.storage.making import CLASSES, Recorder, noisy_answers, record, said, save

PRELUDE = """
import sys, time, numpy as np
from pathlib import Path
from tests.storage.making import CallRecord, Recorder
recorder = Recorder(Path(sys.argv[1]), ["a", "b", "c"])
def append(n):
    for i in range(n):
        recorder.append(i, {"p": CallRecord(np.array([0.2, 0.3, 0.5]))})
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers ?#%é.db"


def start(path, program):
    command = [sys.executable, "-c", PRELUDE + program, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT)


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def wait_for_items(path, count):
    for _ in range(500):
        if len(read_recording(path).votes) >= count:
            return
        time.sleep(0.02)
    pytest.fail("the items never reached the file")


def test_everything_comes_back(path):
    recorder = Recorder(path, CLASSES)
    recorder.describe("p", np.array([True, True, False]), "big", 0.25)
    failure = CallRecord(None, FailureKind.RATE_LIMITED, 429, 2, 0)
    first = recorder.append(
        "007",
        {"p": said(0.25, 0.75, 0, seconds=0.5, cost=0.25), "q": failure},
    )
    recorder.append(7, {"p": CallRecord(), "q": said(0, 0, 1)})
    recorder.set_truth(first, "a")
    recorder.set_truth(first, "b")
    recorder.close()

    got = read_recording(path)
    assert (got.providers, got.classes, got.ids) == (("p", "q"), tuple(CLASSES), ("007", 7))
    assert (got.families, got.failure_kinds) == (("big", None), ("rate_limited",))
    gap = [np.nan] * 3
    for name, expected in {
        "answers": [[[0.25, 0.75, 0], gap], [gap, [0, 0, 1]]],
        "votes": [[1, -1], [-1, 2]],
        "truth": [1, -1],
        "covers": [[True, True, False], [True] * 3],
        "prices": [0.25, np.nan],
        "seconds": [[0.5, 2], [np.nan] * 2],
        "cost": [[0.25, 0], [np.nan] * 2],
        "failures": [[-1, 0], [-1, -1]],
        "statuses": [[0, 429], [0, 0]],
    }.items():
        np.testing.assert_array_equal(getattr(got, name), expected, name)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bare", [False, True])
def test_a_recording_and_its_export_give_the_live_labels(path, method, bare):
    live, _ = noisy_answers()
    if bare:
        live = np.where(np.isnan(live), np.nan, np.eye(3)[live.argmax(axis=2)])
    recording = read_recording(record(path, live))
    assert recording.answers.ndim == (2 if bare else 3)
    recording.save_npz(path.with_suffix(".npz"))
    for stored in (recording, read_recording(path.with_suffix(".npz"))):
        np.testing.assert_array_equal(
            combine(stored.answers, method, n_classes=3).labels, combine(live, method).labels
        )


def test_a_later_run_may_reorder_the_classes_and_label_earlier_items(path):
    first = Recorder(path, CLASSES)
    first.describe("p", np.ones(3, bool), "kept", None)
    ticket = first.append(0, {"p": said(0.5, 0.3, 0.2)})
    first.close()
    second = Recorder(path, ["b", "c", "a"])
    second.describe("p", np.ones(3, bool), "kept", None)
    second.describe("q", np.array([False, True, True]), None, None)
    second.append(1, {"p": said(0.3, 0.2, 0.5), "q": said(0, 1, 0)})
    second.set_truth(ticket, "c")
    second.close()

    got = read_recording(path)
    assert got.answers[:, 0].tolist() == [[0.5, 0.3, 0.2]] * 2
    assert (got.votes[1, 1], got.covers[1].tolist()) == (2, [True, False, True])
    assert (got.truth.tolist(), got.families) == ([2, -1], ("kept", None))


def test_it_reopens_after_closing(path):
    recorder = Recorder(path, CLASSES)
    ticket = recorder.append(0, {"p": said(1, 0, 0)})
    recorder.close()
    recorder.set_truth(ticket, "b")
    recorder.close()
    assert read_recording(path).truth.tolist() == [1]


def test_awkward_ids_cost_no_answers(path):
    recorder, unique = Recorder(path, CLASSES), uuid.UUID(int=1)
    for item_id in [2**70, "\udc80", np.int64(3), unique, None, "'); DROP TABLE items"]:
        recorder.append(item_id, {"p": said(1, 0, 0)})
    recorder.close()
    expected = (str(2**70), "\\udc80", 3, str(unique), None, "'); DROP TABLE items")
    assert read_recording(path).ids == expected


@pytest.mark.parametrize("exists", [False, True])
def test_a_live_recording_is_readable_by_its_owner_alone(path, exists):
    if exists:
        path.touch(0o644)
    with closing(Recorder(path, CLASSES)) as recorder:
        recorder.append(0, {"p": said(1, 0, 0)})
        wait_for_items(path, 1)
        assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


def scribble(path):
    content = record(path, noisy_answers()[0]).read_bytes()
    path.write_bytes(content[:-4096] + b"\xff" * 4096)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("my notes"), "not a SQLite recording"),
        (lambda path: path.write_text("\n"), "not a recording"),
        (save, "not a SQLite recording"),
        (lambda path: sql(path, "PRAGMA journal_mode=WAL; CREATE TABLE t (x)"), "not a recording"),
        (lambda path: Recorder(path, ["a", "z"]).close(), r"for the classes \['a', 'z'\]"),
        (lambda path: sql(record(path, np.ones((0, 1))), "PRAGMA user_version = 99"), "upgrade"),
        (lambda path: sql(record(path, np.ones((0, 1))), "DROP TABLE truths"), "damaged"),
        (scribble, "damaged"),
    ],
)
def test_other_files_are_left_alone(path, make, message):
    make(path)
    path.chmod(0o644)
    before = path.read_bytes(), path.stat().st_mode, [path]
    with pytest.raises(StateError, match=message):
        Recorder(path, CLASSES)
    assert (path.read_bytes(), path.stat().st_mode, list(path.parent.iterdir())) == before


def test_bad_places(tmp_path):
    with pytest.raises(StateError, match=r"folder .* doesn't exist"):
        Recorder(tmp_path / "missing" / "a.db", CLASSES)
    with pytest.raises(StateError, match="must be a file"):
        Recorder(tmp_path, CLASSES)


@pytest.mark.slow
def test_processes_share_a_new_file_and_lose_nothing_by_not_closing(path):
    for process in [start(path, "append(300)") for _ in range(3)]:
        process.communicate(timeout=60)
        assert process.returncode == 0
    assert sorted(read_recording(path).ids) == sorted([*range(300)] * 3)


@pytest.mark.slow
def test_reading_does_not_let_another_process_take_the_file_away(path):
    with closing(Recorder(path, CLASSES)) as recorder:
        recorder.append("before", {"p": said(1, 0, 0)})
        wait_for_items(path, 1)
        start(path, "append(1); recorder.close()").communicate(timeout=60)
        assert len(list(path.parent.iterdir())) == 3
        recorder.append("after", {"p": said(1, 0, 0)})
    assert read_recording(path).ids == ("before", 0, "after")


@pytest.mark.slow
def test_a_killed_process_leaves_a_recording_that_can_be_resumed(path):
    with start(path, "print(flush=True)\nwhile True: append(10); time.sleep(0.001)") as process:
        try:
            process.stdout.readline()
            wait_for_items(path, 100)
        finally:
            process.kill()
    survived = read_recording(path).votes
    assert len(survived) >= 100
    assert (survived == 2).all()
    with closing(Recorder(path, CLASSES)) as recorder:
        recorder.append("next", {"p": said(1, 0, 0)})
    assert read_recording(path).ids[len(survived) :] == ("next",)


def test_a_stalled_disk_holds_the_caller_only_once_the_backlog_is_full(path, monkeypatch):
    monkeypatch.setattr(recorder_module, "_MOST_WAITING_BYTES", 20_000)
    recorder, appended = Recorder(path, CLASSES), []
    caller = threading.Thread(
        target=lambda: appended.extend(recorder.append(i, {"p": said(1, 0, 0)}) for i in range(500))
    )
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        caller.start()
        caller.join(0.5)
        assert 30 <= len(appended) <= 100
    caller.join()
    recorder.close()
    assert read_recording(path).ids == tuple(range(500))


def set_room(recorder, pages):
    with recorder.database.lock:
        recorder.database.open().execute(f"PRAGMA max_page_count = {pages}")


def test_a_full_disk_is_reported_and_the_answers_wait(path, caplog):
    recorder = Recorder(path, CLASSES)
    set_room(recorder, 1)
    for i in range(300):
        recorder.append(f"secret{i}", {"p": said(0.5, 0.5, 0)})
    for _ in range(2):
        with pytest.raises(StateError, match="disk is full"):
            recorder.flush()
    assert caplog.text.count("disk is full") == 1
    assert "secret" not in caplog.text
    set_room(recorder, 10_000)
    recorder.close()
    assert read_recording(path).ids == tuple(f"secret{i}" for i in range(300))


def test_answers_that_outgrow_the_backlog_are_counted_as_lost(path, monkeypatch):
    monkeypatch.setattr(recorder_module, "_MOST_WAITING_BYTES", 100_000)
    recorder = Recorder(path, CLASSES)
    set_room(recorder, 1)
    for i in range(1000):
        recorder.append(i, {"p": said(0.5, 0.5, 0)})
    set_room(recorder, 10_000)
    with pytest.raises(StateError, match="items are missing") as caught:
        recorder.close()
    assert int(str(caught.value).split()[0]) + len(read_recording(path).votes) == 1000


def test_later_outcomes_for_an_earlier_item(path):
    recorder = Recorder(path, CLASSES)
    failed = CallRecord(None, FailureKind.SERVER_ERROR, 500, 9, 1)
    recorder.append("second", {"p": failed, "q": said(1, 0, 0, cost=1)})
    recorder.append("first", {})
    recorder.close()
    sql(
        path,
        """UPDATE items SET position = 9 - id;
        INSERT INTO outcomes (item, provider, vote, failure, seconds, cost)
        VALUES (1, 1, 2, NULL, 3, 2), (1, 2, NULL, 'timeout', 5, NULL)""",
    )
    got = read_recording(path)
    assert got.ids == ("first", "second")
    assert (got.votes[1].tolist(), got.failures[1].tolist()) == ([2, 0], [-1, -1])
    assert (got.cost[1].tolist(), got.seconds[1, 0], got.statuses[1, 0]) == ([3, 1], 3, 0)


def test_a_repeated_row_shares_the_answer_but_not_its_time_or_cost(path):
    with closing(Recorder(path, CLASSES)) as recorder:
        recorder.append("first", {"p": said(0, 1, 0, seconds=2, cost=3)})
        recorder.append("again", {})
    sql(path, "UPDATE items SET same_as = 1 WHERE id = 2")
    got = read_recording(path)
    assert got.votes.tolist() == [[1], [1]]
    assert got.cost.tolist() == [[3], [0]]
    np.testing.assert_equal(got.seconds, [[2], [np.nan]])


def test_a_copy_without_a_write_ahead_log_can_be_reviewed(path):
    sql(record(path, noisy_answers(3)[0]), "PRAGMA journal_mode = DELETE")
    with closing(AnswerStore.for_review(path)) as store:
        store.labels.offer({1: 1}, 1)
        assert list(store.labels.reviews()) == [1]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE outcomes SET vector = x'00' WHERE vector IS NOT NULL",
        "UPDATE outcomes SET vote = 7 WHERE vote IS NOT NULL",
        "UPDATE outcomes SET seconds = 'soon'",
        "UPDATE outcomes SET failure = x'ff'",
        "UPDATE truths SET class = 3",
        "UPDATE classes SET added_after = 'soon'",
        "UPDATE questions SET id = 7",
        "INSERT INTO local_answers VALUES (1, NULL, x'00', 0, 0)",
        "PRAGMA user_version = 0",
        "UPDATE providers SET covers = x'00'",
        "DELETE FROM classes WHERE position = 1",
        "ALTER TABLE outcomes DROP COLUMN cost",
    ],
)
def test_damaged_tables_are_refused(path, damage):
    sql(record(path, *noisy_answers(10)), damage)
    with pytest.raises(StateError, match=r"is damaged|not a usable recording"):
        read_recording(path)
