from pathlib import Path

from tests.docs.setups.how_to_add_true_labels import true_label


def prepare(workspace):
    workspace.names["ask_reviewer"] = true_label
    lines = workspace.names["lines"] = []
    workspace.names["print"] = lambda *values: lines.append(" ".join(map(str, values)))


def check(workspace):
    lines = workspace.names["lines"]
    assert [line.split()[0] for line in lines[:2]] == ["positive", "negative"]
    assert "cannot tell" in lines[2]
    assert "by 50 random labels" in lines[3]
    assert lines[4].startswith("review-7 neutral")
    assert lines[-3:] == ["['vendor-a', 'vendor-b', 'rules']", "[0 1 2 0]", "cat"]
    assert Path("weights.npz").exists()
