"""`preview` and `check` pass the same gate as the client."""

import asyncio
import json
from pathlib import Path

import pytest

from aggregator.storage.ledger import who_saw
from tests.base_install import needs
from tests.client.servers import answer

ITEM = {"text": "Write to sales@example.com", "user": 7}
CONFIG = """
classes = ["no", "yes"]
ledger = "ledger.db"
redaction.model = false

[[providers]]
name = "vendor"
protocol = "instances"
url = "{url}?key=hidden1"
api_key_env = "VENDOR_KEY"
headers = {{ x-team-key = "hidden2" }}
fields = ["text"]
redact = true
trust = 1

[[providers]]
name = "public"
protocol = "instances"
url = "{url}"
"""


@pytest.fixture
async def server(serve, run, monkeypatch):
    received = []

    async def respond(items, writer):
        received.append(items)
        await answer(items, writer)

    server = await serve(respond)
    server.received = received
    await asyncio.to_thread(Path("providers.toml").write_text, CONFIG.format(url=server.url))
    monkeypatch.setenv("VENDOR_KEY", "hidden3")
    return server


@needs("redact")
async def test_preview_shows_what_check_then_sends(server, run, tmp_path):
    sample = "--sample-json", json.dumps(ITEM), "--sensitivity", 1
    code, shown = await asyncio.to_thread(run, "preview", *sample)
    vendor, public = json.loads((await asyncio.to_thread(run, "preview", *sample, "--json"))[1])
    assert (code, server.n_accepted, len(list(tmp_path.iterdir()))) == (0, 0, 1)
    assert vendor["body"] in shown
    assert "hidden" not in shown
    assert vendor["headers"]["authorization"] == "Bearer MASKED"
    assert "`trust`" in public["withheld"]

    code, output = await asyncio.to_thread(run, "check", *sample)
    assert (code, "1 of 2 providers work" in output) == (1, True)
    assert server.received == [json.loads(vendor["body"])["instances"]]
    assert server.received == [[{"text": "Write to <EMAIL_ADDRESS>"}]]
    (entry,) = who_saw(tmp_path / "ledger.db", None, ITEM)
    assert (entry.provider, entry.redacted) == ("vendor", ["EMAIL_ADDRESS"])


@needs("redact")
async def test_check_keeps_the_cap_for_a_real_item(server, run, tmp_path):
    (tmp_path / "capped.toml").write_text("max_providers = 1" + CONFIG.format(url=server.url))
    command = "check", "--config", "capped.toml", "--sample-json", json.dumps(ITEM)
    code, output = await asyncio.to_thread(run, *command)
    assert (code, "--not-private" in output, server.received) == (2, True, [])
    assert (await asyncio.to_thread(run, *command, "--not-private"))[0] == 0


@pytest.mark.parametrize("name", ["api_key", "accessKey", "subscription-key"])
def test_preview_masks_a_key_among_the_options(run, tmp_path, name):
    (tmp_path / "keyed.toml").write_text(
        'classes = ["no", "yes"]\n[[providers]]\nname = "a"\nprotocol = "instances"\n'
        f'url = "https://a.test"\noptions.parameters.{name} = "canary"\n'
    )
    code, shown = run("preview", "--config", "keyed.toml")
    assert (code, f'"{name}":"MASKED"' in shown, "canary" in shown) == (0, True, False)
