import numpy as np
import pytest

from tests.docs.setups.how_to_add_true_labels import fill_in_sheets

N = 1500
RNG = np.random.default_rng(0)
BELONGS = RNG.random(N) < 0.03
CLASSES = np.array(["exclude", "include"])


def true_label(text):
    return CLASSES[int(BELONGS[int(text.split()[-1])])]


def prepare(workspace):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(1)
    columns = {"text": [f"paper number {n}" for n in range(N)]}
    for name in ("gpt", "claude", "ours"):
        columns[name] = CLASSES[(BELONGS ^ (rng.random(N) < 0.1)).astype(int)]
    pd.DataFrame(columns).to_csv("papers.csv", index=False)
    fill_in_sheets(workspace, true_label)
    workspace.names["ask_reviewer"] = true_label


def check(workspace):
    assert "To show a recall of 95%, expect to read about" in workspace.printed[-1]
    assert workspace.names["search"].found >= 0.95 * BELONGS.sum()
    assert len(workspace.names["labels"]) < N
