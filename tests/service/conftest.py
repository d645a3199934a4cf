import asyncio
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest

from aggregator import Aggregator
from aggregator.service.app import HttpService
from aggregator.service.limits import Limits
from aggregator.service.server import http_server, listen
from tests.client.fakes import row, url

SECRET = "my-secret-diagnosis"
INFER = "/v2/models/aggregator/infer"


def config_text(settings="", providers="abc", each=""):
    tables = (
        f'[[providers]]\nname = "{name}"\nprotocol = "instances"\nurl = "{url(name)}"\n{each}\n'
        for name in providers
    )
    return f'classes = ["no", "yes"]\n{settings}\n{"".join(tables)}'


class Vendors:
    """They say "yes" unless the item is "no", refuse "refused", and sit on "slow" until told."""

    def __init__(self):
        self.batches = []
        self.go_on = asyncio.Event()
        self.n_waiting = 0

    def seen_by(self, name):
        return [item for seer, items in self.batches if seer == name for item in items]

    async def answer(self, request):
        items = json.loads(request.content)["instances"]
        self.batches.append((request.url.host.partition(".")[0], items))
        if "refused" in items:
            return httpx.Response(400)
        if "slow" in items:
            self.n_waiting += 1
            try:
                await self.go_on.wait()
            finally:
                self.n_waiting -= 1
        return httpx.Response(200, json={"predictions": [row(item) for item in items]})


class Client(httpx.AsyncClient):
    async def classify(self, *items, **fields):
        reply = await self.post_json("/classify", {"items": items, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()["results"]

    async def post_json(self, path, body):
        """Unlike httpx's own, it can send NaN and broken text."""
        headers = {"content-type": "application/json"}
        return await self.post(path, content=json.dumps(body), headers=headers)

    async def metric(self, sample):
        found = re.search(rf"^{re.escape(sample)} (.+)$", (await self.get("/metrics")).text, re.M)
        return found and float(found[1])


@asynccontextmanager
async def serving(app):
    with listen("127.0.0.1", 0) as listener:
        server = http_server(app, deadline=1)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


@pytest.fixture
def vendors():
    return Vendors()


@pytest.fixture
def config(tmp_path):
    return tmp_path / "providers.toml"


@pytest.fixture
async def start(config, vendors):
    """Start a service, and return a client whose `aggregator` is the one behind it."""

    async def start(text=None, *, token=None, on_socket=False, **limits):
        config.write_text(text or config_text())
        aggregator = Aggregator.from_config(config, transport=httpx.MockTransport(vendors.answer))
        await stack.enter_async_context(aggregator)
        service = HttpService(aggregator._engine, config, Limits(**limits), token)
        if on_socket:
            address = await stack.enter_async_context(serving(service.app))
            client = Client(base_url=address, verify=False)
        else:
            client = Client(base_url="http://localhost", transport=httpx.ASGITransport(service.app))
        client.aggregator = aggregator
        return await stack.enter_async_context(client)

    async with AsyncExitStack() as stack:
        yield start
