"""One server of trained experts for the session. The manual's tests can't see our fixtures."""

from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest
import typer

import mock_providers
from mock_providers import cli
from mock_providers._config_file import KEY_VARIABLE
from mock_providers._server import start

KEY = "test-key"
_SERVER = pytest.StashKey[mock_providers.Server]()


def cache_of(request):
    return request.getfixturevalue("tmp_path_factory").getbasetemp() / "experts"


def server_of(request):
    """The first test that needs the experts trains them."""
    config = request.config
    if _SERVER not in config.stash:
        config.add_cleanup((stack := ExitStack()).close)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MOCK_PROVIDERS_CACHE", str(cache_of(request)))
            config.stash[_SERVER] = stack.enter_context(mock_providers.serve(api_key=KEY))
    return config.stash[_SERVER]


def serve_command(request, monkeypatch):
    """Return `mock-providers`, whose `serve` uses the shared server and returns once it is up."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    request.addfinalizer((others := ExitStack()).close)

    def shared_or_own(**settings):
        if "models" not in settings:
            request.addfinalizer((server := server_of(request)).set_faults)
            return nullcontext(server)
        return nullcontext(others.enter_context(start(**settings | {"port": 0})))

    monkeypatch.setattr(cli, "_server", SimpleNamespace(start=shared_or_own))
    monkeypatch.setattr(cli, "time", SimpleNamespace(sleep=_stop))

    def command(*arguments):
        with pytest.raises(_Serving):
            typer.main.get_command(cli._app).main(list(arguments), standalone_mode=False)

    return command


class _Serving(Exception):
    pass


def _stop(seconds):
    raise _Serving
