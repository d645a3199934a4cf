from pathlib import Path

from tests.docs import messages


def prepare(workspace):
    messages.start(workspace, n_messages=250)
    with_reviewer = workspace.commands["aggregator"]

    def aggregator(name, *arguments):
        if name == "classify" and "--pilot" not in arguments:
            config = Path("providers.toml")
            config.write_text(config.read_text() + Path("candidate.toml").read_text())
        with_reviewer(name, *arguments)

    workspace.commands["aggregator"], workspace.toml = aggregator, Path("candidate.toml").write_text


def check(workspace):
    first, fresh = (each for each in workspace.printed if "Compared candidate.toml" in each)
    assert "and the new mock-gemini, against the present one" in first
    assert "on 100 fresh reviewed rows" in fresh
    assert "by 200 random labels" in workspace.printed[-2]
    assert "This run made 150 calls" in workspace.printed[-2]
