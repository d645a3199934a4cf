from contextlib import nullcontext
from pathlib import Path

import mock_providers
from tests.mock_providers.shared import serve_command, server_of


def prepare(workspace):
    patch, run_python, serve = workspace.monkeypatch, workspace.python, mock_providers.serve
    server = server_of(workspace.request)

    def shared_or_own(**settings):
        return serve(**settings) if "models" in settings else nullcontext(server)

    def python(text):
        if text.startswith("# my_models.py"):
            Path("my_models.py").write_text(text)
        run_python(text)

    patch.setattr(mock_providers, "serve", shared_or_own)
    patch.syspath_prepend(Path.cwd())
    workspace.python = python
    workspace.commands["mock-providers"] = serve_command(workspace.request, patch)


def check(workspace):
    assert workspace.names["result"].failures.keys() == {"mnist-0"}
    assert "50 of 50 rows have a label" in workspace.printed[0]
    assert workspace.request.getfixturevalue("capsys").readouterr().out.endswith("positive\n")
