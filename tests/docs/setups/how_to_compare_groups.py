import pytest

from tests.docs import messages


def prepare(workspace):
    pytest.importorskip("statsmodels")
    messages.start(workspace, n_messages=200)


def check(workspace):
    rows, summary = workspace.names["rows"], workspace.printed[-1]
    for channel, share in rows.groupby("channel")["corrected_billing"].mean().items():
        assert f"billing {share:.1%}" in summary.partition(f"Group '{channel}'")[2]
    is_billing = rows["text"].map(messages.true_labels()) == "billing"
    shares = is_billing.groupby(rows["channel"]).mean()
    # A job's draw differs from run to run, so this interval must all but never miss.
    low, high = workspace.names["model"].conf_int(1e-6).loc["channel[T.email]"]
    assert low < shares["email"] - shares["chat"] < high
    assert workspace.names["audit"].class_shares["billing"].value > 0
