import pytest

from tests.docs import messages


def prepare(workspace):
    pytest.importorskip("pandas")
    messages.start(workspace, n_messages=200)


def check(workspace):
    assert "To show a recall of 80%, expect to read about" in workspace.printed[-1]
    n_rare = list(messages.true_labels().values()).count("safety")
    assert workspace.names["search"].found >= 0.8 * n_rare > 0
