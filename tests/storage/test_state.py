import errno
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from aggregator import OnlineEnsemble, StateError
from tests.simulation import as_stream, class_names, feed, simulate

CLASSES = class_names(4)
ANSWERS = simulate([0.9, 0.7, 0.6, 0.5], 100).probabilities


@pytest.fixture
def online():
    online = OnlineEnsemble(CLASSES)
    feed(online, ANSWERS[:60])
    return online


@pytest.fixture
def path(online, tmp_path):
    online.save(tmp_path / "state.npz")
    return tmp_path / "state.npz"


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def as_header(fields):
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


def edited(header=None, question=None, **arrays):
    def edit(content):
        with np.load(io.BytesIO(content)) as file:
            fields = json.loads(file["header"].tobytes()) | (header or {})
            fields["questions"][0] |= question or {}
            changed = {f"0/{name}": array for name, array in arrays.items()}
            return npz(**{**file, **changed, "header": as_header(fields)})

    return edit


UNREADABLE = {
    "empty": (lambda _: b"", "damaged"),
    "text": (lambda _: b"my notes", "damaged"),
    "truncated": (lambda content: content[:-40], "damaged"),
    "one bit": (lambda c: c[:700] + bytes([c[700] ^ 1]) + c[701:], "damaged"),
    "other arrays": (lambda _: npz(votes=np.ones(3)), "not a state file"),
    "other header": (lambda _: npz(header=as_header({"version": 7})), "not a state file"),
    "other format": (edited({"format": "other"}), "not a state file"),
    "newer": (edited({"version": 4}), "version 4.*upgrade"),
    "unknown method": (
        edited(question={"learning": {"method": "future"}}),
        "method 'future'.*upgrade",
    ),
    "wrong shape": (edited(weights=np.ones(9)), "damaged"),
    "nan": (edited(weights=np.full(4, np.nan)), "damaged"),
    "pickle": (edited(weights=np.ones(4, dtype=object)), "damaged"),
    "other classes": (edited(question={"classes": list("wxyz")}), "learnt for the classes"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_file_is_explained_and_never_overwritten(online, path, case):
    spoil, message = UNREADABLE[case]
    content = spoil(path.read_bytes())
    path.write_bytes(content)
    with pytest.raises(StateError, match=rf"state\.npz .*{message}"):
        OnlineEnsemble.load(path, CLASSES)
    with pytest.raises(StateError, match=message):
        online.save(path)
    assert path.read_bytes() == content


@pytest.mark.slow
def test_a_new_process_decides_identically(online, path):
    online.remove_provider("p3")
    online.save(path)
    items = as_stream(ANSWERS[60:, :3].tolist())
    script = (
        "import json, sys; from aggregator import OnlineEnsemble;"
        "online = OnlineEnsemble.load(sys.argv[1]);"
        "print([online.update(item) for item in json.loads(sys.argv[2])])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, path, json.dumps(items)], text=True, timeout=60
    )
    assert output.strip() == str([online.update(item) for item in items])


def test_classes_are_matched_by_name(online, path):
    order = [2, 0, 3, 1]
    reordered = OnlineEnsemble.load(path, [CLASSES[k] for k in order])
    rest = ANSWERS[60:]
    for ours, theirs in zip(feed(reordered, rest[..., order]), feed(online, rest), strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities)
    reordered.save(path)
    assert OnlineEnsemble.load(path).classes == ("c2", "c0", "c3", "c1")


def test_a_failed_write_leaves_the_old_file_and_no_draft(online, path, monkeypatch):
    def disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    content = path.read_bytes()
    feed(online, ANSWERS[60:])
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(StateError, match=r"cannot write.*No space"):
        online.save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "place", ["missing/state.npz", ".", "state.npz/inner", "x" * 300], ids=range(4)
)
def test_an_unusable_path_is_not_called_damage(online, path, place):
    with pytest.raises(StateError, match="cannot read"):
        OnlineEnsemble.load(path.parent / place)
    with pytest.raises(StateError, match=r"cannot (read|write)"):
        online.save(path.parent / place)
