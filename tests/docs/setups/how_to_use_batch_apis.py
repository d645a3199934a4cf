from mock_providers import _messages
from tests.mock_providers.shared import serve_command


def prepare(workspace):
    workspace.monkeypatch.setattr(_messages, "_N_MESSAGES", 200)
    workspace.commands["mock-providers"] = serve_command(workspace.request, workspace.monkeypatch)


def check(workspace):
    dry_run, job, cancelled = workspace.printed
    assert "With --batch, the calls cost about" in dry_run
    assert job.count("Collected 199 of 199 replies") == 3
    assert "no batches to cancel" in cancelled
