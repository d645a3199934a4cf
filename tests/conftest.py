import gc
import os
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from aggregator.cli import main
from tests.browser import open_page
from tests.client.servers import RawServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

pytest_plugins = ["tests.base_install"]

ROOT = Path(__file__).parent.parent


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection visits all the modules that the tests import.


@pytest.fixture(autouse=True)
def _no_ambient_proxies_or_cloud_keys(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)


@pytest.fixture(autouse=True)
def _seeded_draws(monkeypatch):
    """A job draws its rows by a random seed, which would let a test's figures vary."""
    seed = int(os.environ.get("AGGREGATOR_TEST_SEED", "0"))
    monkeypatch.setattr("aggregator.job.worklist._seed_of", lambda store: seed)
    # A command in another process takes the seed from the journal's first ticket.
    tokens = random.Random(seed)
    seeded = SimpleNamespace(token_hex=lambda n_bytes: tokens.randbytes(n_bytes).hex())
    monkeypatch.setattr("aggregator.storage.items.secrets", seeded)


@pytest.fixture(scope="session")
def recordings():
    """A folder of recorded answers, which is not part of the project."""
    folder = Path(os.environ.get("AGGREGATOR_RECORDINGS", ROOT.parent / "shared" / "recordings"))
    if not folder.is_dir():
        pytest.skip("no recordings here; set AGGREGATOR_RECORDINGS to a folder of them")
    return folder


@pytest.fixture
async def serve():
    """Start loopback servers that last as long as the test."""
    servers = []

    async def start(respond, tls=None):
        servers.append(await RawServer(respond).start(tls))
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in an empty folder; return its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["aggregator", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
async def page():
    async with open_page() as page:
        yield page
