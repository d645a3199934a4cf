"""`aggregator serve` opens no socket here, and `curl` calls its ASGI app in this process."""

import argparse
import asyncio
import json
import os
from pathlib import Path

import httpx

from aggregator import Aggregator
from aggregator.service.access import read_token
from aggregator.service.app import HttpService
from aggregator.service.limits import Limits
from tests.docs.setups.how_to_connect_a_provider import export


def _parse(arguments, *names):
    parser = argparse.ArgumentParser()
    for name in names:
        parser.add_argument(name)
    return parser.parse_args(arguments)


class Services:
    def __init__(self, workspace):
        self.aggregators, self._apps, self._workspace = {}, {}, workspace
        self.replies = {}
        """The latest reply from each path."""
        self._runner, self._ticket = asyncio.Runner(loop_factory=asyncio.new_event_loop), ""
        self.run = self._runner.run
        workspace.monkeypatch.delenv("AGGREGATOR_TOKEN", raising=False)
        workspace.commands |= {"aggregator": self.serve, "curl": self.curl}
        workspace.names["services"] = self
        workspace.request.addfinalizer(self._close)
        export(workspace)

    def serve(self, command, *arguments):
        """It replaces any service that has the same port."""
        assert command == "serve"
        self._workspace.aggregator(command, *arguments)
        given = _parse(arguments, "--config", "--port", "--host")
        port, config = int(given.port or 8000), Path(given.config or "providers.toml")
        assert read_token() or not given.host
        if port in self.aggregators:
            self.run(self.aggregators[port].aclose())
        self.aggregators[port] = agg = self.run(Aggregator.from_config(config).__aenter__())
        self._apps[port] = HttpService(agg._engine, config, Limits(), read_token()).app

    def curl(self, *arguments):
        given = _parse(arguments, "url", "--json", "-X", "-H")
        url, body = httpx.URL(f"http://{given.url}"), given.json or ""
        headers = {"Content-Type": "application/json"} if body else {}
        headers.update([os.path.expandvars(given.H).split(": ")] if given.H else [])
        method, content = (
            given.X or ("POST" if body else "GET"),
            body.replace("TICKET", self._ticket),
        )
        request = httpx.Request(method, url, headers=headers, content=content)
        reply = self.run(httpx.ASGITransport(self._apps[url.port]).handle_async_request(request))
        self.run(reply.aread())
        assert reply.status_code == 200, reply.text
        self.replies[url.path] = reply
        if url.path in ("/classify", "/suggestions"):
            (entries,) = reply.json().values()
            assert not any(each.get("error") for each in entries), reply.text
            self._ticket = entries[0]["ticket"]

    def _close(self):
        with self._runner:
            for agg in self.aggregators.values():
                self.run(agg.aclose())


def prepare(workspace):
    services = Services(workspace)

    def compare(text):
        (shown,) = json.loads(text)["results"]
        (real,) = services.replies["/classify"].json()["results"]
        assert shown.keys() <= real.keys()
        assert (shown["id"], shown["label"]) == (real["id"], real["label"])

    workspace.json = compare


def check(workspace):
    replies = workspace.names["services"].replies
    assert [each["id"] for each in replies["/suggestions"].json()["suggestions"]] == ["review-2"]
    assert replies["/labels"].json() == {"learnt": 1}
    assert Path("weights.npz").exists()
