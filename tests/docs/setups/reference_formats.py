import sqlite3
from contextlib import closing
from pathlib import Path

from tests.conftest import ROOT

PAGE = (ROOT / "docs/reference/formats.md").read_text(encoding="utf-8")


def prepare(workspace):
    Path("votes.csv").write_text("a,b\ncat,dog\ndog,\n")
    workspace.aggregator("combine", "votes.csv", "--output", "out.csv")

    def sql(query):
        assert _rows(query) == [(0, "a", "cat"), (0, "b", "dog"), (1, "a", "dog")]

    workspace.sql = sql


def check(workspace):
    [(version,)] = _rows("PRAGMA user_version")
    assert f"the `user_version` {version}." in PAGE
    tables = _rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
    assert [name for (name,) in tables if f"| `{name}` |" not in PAGE] == []


def _rows(query):
    with closing(sqlite3.connect("out.csv.journal.db")) as journal:
        return journal.execute(query).fetchall()
