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

from aggregator import read_recording
from aggregator.config.task import Task
from aggregator.storage import answer_store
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
            replace(FORMAT, upgrades=[*FORMAT.upgrades[:step], die_midway()]).open(
                path, lambda *_: None
            )
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    np.testing.assert_equal(vars(read_recording(path)), before)
    upgrade(path)
    np.testing.assert_equal(vars(read_recording(path)), before)
