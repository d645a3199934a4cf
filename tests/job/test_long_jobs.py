"""What spares a long job's time must not change what it says."""

import hmac
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from aggregator.job.combine.items import ItemRows
from aggregator.job.combine.reading import read_columns
from aggregator.job.combine.recognition import names_under
from aggregator.job.description import Layout
from aggregator.job.scan import fingerprint
from aggregator.storage.answer_store import AnswerStore, CallRecord
from aggregator.storage.hashed_store import Key
from aggregator.storage.packed import PackedAnswers
from aggregator.tables import ReadOptions, open_table
from aggregator.tables.held import HeldTable
from tests.job import panel
from tests.review.sitting import on_page

JOURNAL = Path("out.csv.journal.db")


@pytest.fixture
def every_job_is_long(monkeypatch):
    monkeypatch.setattr("aggregator.job.rows.CELLS_PER_CHUNK", 10)
    monkeypatch.setattr("aggregator.storage.packed._CELLS_IN_A_BLOCK", 100)


def packed_keys():
    with closing(sqlite3.connect(JOURNAL)) as database:
        return set(database.execute("SELECT key FROM properties WHERE key GLOB 'packed *'"))


def test_packed_answers_follow_the_job_s_changes(classify, request):
    def outputs(name):
        panel.configure(3)
        panel.write_input([*range(40), 3, 7])
        classify(output=name)
        yield Path(name).read_text()
        panel.configure(4)
        panel.write_input([7, *range(50, 10, -1), 7])
        classify(output=name)
        yield Path(name).read_text()

    expected = list(outputs("short.csv"))
    request.getfixturevalue("every_job_is_long")
    keys = []
    for ours, theirs in zip(outputs("out.csv"), expected, strict=True):
        assert ours == theirs
        keys.append(packed_keys())
    assert all(keys)
    assert not keys[0] & keys[1]


@pytest.mark.usefixtures("every_job_is_long")
def test_an_answer_that_came_after_packing_is_read(classify):
    classify()
    ids, names, answer = np.array([50, 2, 31]), ["p0", "p1", "p2"], np.array([0, 0.5, 0.5, 0])
    with closing(AnswerStore.for_review(JOURNAL)) as store:
        stored = store.questions[""]
        packed = PackedAnswers(stored, names).read(ids)
        np.testing.assert_array_equal(packed, stored.read(ids, names)["probs"])
        store.add_calls([(2, "p1", CallRecord(answer))])
        np.testing.assert_array_equal(PackedAnswers(stored, names).read(ids)[1, 1], answer)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_review_scans_only_an_input_that_has_changed(classify, run, monkeypatch, is_edited):
    lines = ["1,item 1\n", "2,\n", "3,item 3\n"]
    Path("in.csv").write_text("".join(["id,text\n", *lines]))
    classify()
    if is_edited:
        Path("in.csv").write_text("".join(["id,text\n", *lines[::-1]]))
    else:
        monkeypatch.delattr("aggregator.review.project.scan")

    def look(client):
        return [client.get(f"rows/{row}").json() for row in range(3)]

    (first, empty, last), _ = on_page(run, look)
    assert [card["fields"][0]["text"] for card in (first, last)] == ["item 1", "item 3"]
    assert first["number"] == (3 if is_edited else 1)
    assert "fields" not in empty


@pytest.mark.parametrize(
    "text",
    [
        "id,text\n1,a\n2,b\n3,c\n4,d",
        "A title\n\nid,text\r\n1,a\r\n2,b\r\n3\r\n4,d,e\r\n",
        'id,text\n1,a\n\n2,"b\nc"\nid,text\n3,d\n4,e\n',
    ],
)
def test_chosen_rows_are_those_of_a_whole_reading(tmp_path, text):
    (path := tmp_path / "in.csv").write_bytes(text.encode())
    with open_table(path, ReadOptions(columns=["text"])) as table:
        every = [tuple(row) for row in table.rows()]
        assert [tuple(row) for row in table.rows_at([0, 2, 3, 9])] == [every[n] for n in (0, 2, 3)]


@pytest.mark.parametrize("key", [["text"], ["id", "text"]])
def test_combine_spells_items_as_classify_does(key):
    cells = {"id": ["1", "2"], "text": ['Say "é"\t\\', "🙂"], "a": ["Yes", ""]}
    table, secret = HeldTable(None, cells), b"k" * 32
    layout = Layout(item=None, key=key, answers=["a"], truths=[], shown=[])
    (found,) = names_under(ItemRows(table, read_columns(table), None), layout, Key(secret).hash)
    for n, answer in enumerate(["yes", ""]):
        item = {name: cells[name][n] for name in key} if key[1:] else cells["text"][n]
        halves = (
            fingerprint(each, lambda text: hmac.digest(secret, text, "sha256"))[:8]
            for each in (item, [item, answer])
        )
        assert found[n : n + 1].tobytes() == b"".join(halves)
