import numpy as np
import pytest

from tests.docs.setups.how_to_add_true_labels import fill_in_sheets

N = 3000
RNG = np.random.default_rng(0)
IS_NORTH = RNG.random(N) < 0.5
IS_COMPLAINT = RNG.random(N) < np.where(IS_NORTH, 0.4, 0.2)
# In the south, all the providers take many other tickets for complaints, which hides the gap.
SEEMS = IS_COMPLAINT | (~IS_NORTH & (RNG.random(N) < 0.25))
CLASSES = np.array(["other", "complaint"])


def true_label(text):
    return CLASSES[int(IS_COMPLAINT[int(text.split()[-1])])]


def prepare(workspace):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("statsmodels")
    rng = np.random.default_rng(1)
    columns = {
        "text": [f"ticket number {n}" for n in range(N)],
        "region": np.where(IS_NORTH, "north", "south"),
        "words": rng.integers(5, 80, N),
    }
    for name in ("gpt", "claude", "ours"):
        columns[name] = CLASSES[(SEEMS ^ (rng.random(N) < 0.1)).astype(int)]
    pd.DataFrame(columns).to_csv("tickets.csv", index=False)
    fill_in_sheets(workspace, true_label)
    workspace.names["ask_reviewer"] = true_label


def check(workspace):
    model, summary = workspace.names["model"], workspace.printed[-1]
    gap = IS_COMPLAINT[~IS_NORTH].mean() - IS_COMPLAINT[IS_NORTH].mean()
    # A job's draw differs from run to run, so this interval must all but never miss.
    low, high = model.conf_int(1e-6).loc["region[T.south]"]
    assert low < gap < high < low + 0.8
    rows = model.model.data.frame
    for region, share in rows.groupby("region")["corrected_complaint"].mean().items():
        assert f"complaint {share:.1%}" in summary.partition(f"Group '{region}'")[2]
    assert "corrected_complaint" in workspace.names["rows"]
