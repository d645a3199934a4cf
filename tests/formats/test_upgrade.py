"""An old recording takes the latest version whole, or not at all."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aggregator import StateError, read_recording
from aggregator.config.task import Task
from aggregator.storage import answer_store
from aggregator.storage.database import Database
from aggregator.storage.schema import FORMAT

HERE = Path(__file__).parent


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def upgrade(path):
    answer_store.AnswerStore(path, Task.of(read_recording(path).classes)).close()


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("name", ["recording.db", "journal.db"])
def test_every_cell_is_kept_and_the_tables_are_those_of_a_new_file(tmp_path, version, name):
    path, new = Path(shutil.copy(HERE / version / name, tmp_path)), tmp_path / "new.db"
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
    queries = []
    for (table,) in rows(path, tables):
        columns = ", ".join(column[1] for column in rows(path, f"PRAGMA table_info({table})"))
        queries.append(f"SELECT {columns} FROM {table}")
    before = [set(rows(path, query)) for query in queries]
    upgrade(path)
    assert all(old <= set(rows(path, query)) for old, query in zip(before, queries, strict=True))
    answer_store.AnswerStore(new, Task.of(["a", "b"])).close()
    assert rows(path, tables) == rows(new, tables)
    assert rows(path, "PRAGMA user_version") == rows(new, "PRAGMA user_version")
    for (table,) in rows(new, tables):
        # The samples of version 2 have a column of outcomes that no release reads.
        query = f"SELECT name, type, `notnull`, dflt_value, pk FROM pragma_table_info('{table}')"
        query += " WHERE name != 'question'" * (table == "outcomes")
        assert rows(path, query) == rows(new, query)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("step", "n_done"),
    [(n, done) for n, each in enumerate(FORMAT.upgrades) for done in range(0, len(each) + 1, 2)],
)
def test_a_kill_midway_loses_nothing(tmp_path, step, n_done):
    path = Path(shutil.copy(HERE / f"v{step + 1}" / "recording.db", tmp_path))
    before = vars(read_recording(path))

    def die_midway():
        yield from FORMAT.upgrades[step][:n_done]
        os.kill(os.getpid(), signal.SIGKILL)

    if not (child := os.fork()):
        try:
            form = replace(FORMAT, upgrades=[*FORMAT.upgrades[:step], die_midway()])
            Database(form, path, "write").open()
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    np.testing.assert_equal(vars(read_recording(path)), before)
    upgrade(path)
    np.testing.assert_equal(vars(read_recording(path)), before)


@pytest.fixture
def with_local_answers(tmp_path):
    """A journal of version 2, whose local model answered rows 2 to 4, and row 3 twice."""
    path = Path(shutil.copy(HERE / "v2" / "journal.db", tmp_path))
    first, second = np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
    answers = [(2, 1, None, None), (3, None, first.tobytes(), None), (3, None, second.tobytes(), 1)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM outcomes WHERE item IN (2, 3)")
        database.execute(
            "INSERT INTO providers VALUES (9, '(local model)', x'01010101', NULL, NULL)"
        )
        database.executemany(
            "INSERT INTO outcomes (provider, item, vote, vector, status) VALUES (9, ?, ?, ?, ?)",
            [*answers, (4, 0, None, None)],
        )
    return path


def test_the_local_models_answers_move_to_their_own_table(with_local_answers):
    path = with_local_answers
    before = read_recording(path)
    assert before.providers == ("p0", "p1", "p2")
    assert before.is_local.tolist() == [False, True, True, True, False]
    assert before.local[1:4].tolist() == [[0, 1, 0, 0], [0.1, 0.2, 0.3, 0.4], [1, 0, 0, 0]]
    assert (before.votes >= 0).all(axis=1).tolist() == [True, False, False, True, True]
    upgrade(path)
    np.testing.assert_equal(vars(read_recording(path)), vars(before))
    assert rows(path, "SELECT item, unsure FROM local_answers") == [(2, 0), (3, 1), (4, 0)]
    assert rows(path, "SELECT count(*) FROM providers") == [(3,)]
    assert rows(path, "SELECT count(*) FROM outcomes") == [(9,)]


def test_a_new_answer_knows_a_class_that_was_added_after_local_answers(with_local_answers):
    path = with_local_answers
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO classes SELECT 4, 'new', 0, max(id), NULL FROM outcomes")
    with closing(answer_store.AnswerStore.for_review(path)) as store:
        store.add_calls([(2, "p0", answer_store.CallRecord(np.eye(5)[0]))])
        assert store.outcomes.last() > store.questions[""].classes.known_after[4] > 0
    assert read_recording(path).local[2].tolist() == [0.1, 0.2, 0.3, 0.4, 0]


def test_an_old_file_is_upgraded_in_one_copy_for_any_number_of_reads(tmp_path, monkeypatch):
    path = Path(shutil.copy(HERE / "v1" / "journal.db", tmp_path))
    before, open_copy, copies = path.read_bytes(), Database._copy, []

    def counting(*arguments):
        copies.append(open_copy(*arguments))
        return copies[-1]

    monkeypatch.setattr(Database, "_copy", counting)
    with answer_store.AnswerStore.reading(path) as store:
        assert store.questions[""].providers() == ["p0", "p1", "p2"]
        assert len(store.items.read().ids) == 5
        with pytest.raises(StateError, match="readonly"):
            store.properties.set("key", "value")
    assert len(copies) == 1
    assert path.read_bytes() == before
