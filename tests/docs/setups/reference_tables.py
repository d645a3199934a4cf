from pathlib import Path

import pytest

from tests.docs.setups.how_to_combine_a_table import write_tables


def prepare(workspace):
    pytest.importorskip("pandas")
    write_tables()
    Path("scores.csv").write_text("a,b,c\n0.9,0.8,0.7\n0.1,0.3,0.6\n")


def check(workspace):
    assert workspace.names["fit"].frame["label"].tolist() == ["cat", "dog"]
    assert [line.split(",")[3] for line in Path("scored.csv").read_text().split()] == [
        "label",
        "spam",
        "ham",
    ]
