import pytest
from tenacity import wait_none

from tests.client.servers import RawServer


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("aggregator.client.connection.BACKOFF", wait_none())


@pytest.fixture
async def serve():
    """Start loopback servers that last as long as the test."""
    servers = []

    async def start(respond):
        servers.append(await RawServer(respond).start())
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()
