import asyncio
import json
import ssl
import subprocess
import sys

import pytest
import trustme

from aggregator import Aggregator, ConfigError
from tests.client.fakes import CLASSES, local, remote
from tests.client.servers import answer, reply


@pytest.mark.parametrize("host", ["api.test", "10.0.0.1", "localhost.test", "127.0.0.1.test"])
def test_plain_http_beyond_loopback_needs_a_setting(host):
    with pytest.raises(ConfigError, match="allow_http = true"):
        remote("a", url=f"HTTP://{host}/")
    assert remote("a", url=f"http://{host}/", allow_http=True).allow_http


async def test_a_private_authority_and_a_client_certificate(serve, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("client.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    server, bundle = await serve(answer, context), 'ca_bundle = "ca.pem"'
    settings = {
        "doubting": "",
        "anonymous": bundle,
        "known": f'{bundle}\nclient_cert = "client.pem"\nclient_key = "client.key"',
    }
    common = f'protocol = "instances"\nurl = "{server.url}"\nretries = 0'
    tables = [
        f'[[providers]]\nname = "{name}"\n{common}\n{more}' for name, more in settings.items()
    ]
    (tmp_path / "providers.toml").write_text("\n".join([f"classes = {CLASSES}", *tables]))
    async with Aggregator.from_config(tmp_path / "providers.toml") as agg:
        result = await agg.classify("x")
    assert (list(result.answers), len(server.requests)) == (["known"], 1)
    assert "`ca_bundle`" in result.failures["doubting"].message


@pytest.mark.parametrize("setting", ["ca_bundle", "client_cert"])
def test_an_unusable_certificate_is_named_at_once(setting, tmp_path):
    (tmp_path / "notes").write_text("not a certificate")
    for name in ("notes", "missing"):
        with pytest.raises(ConfigError, match=f"'a': {setting}: .*{name}"):
            Aggregator(CLASSES, [remote("a", **{setting: tmp_path / name})])


def test_files_are_readable_by_their_owner_alone(tmp_path):
    files = {name: tmp_path / name for name in ("state", "record", "ledger", "cache")}
    with Aggregator(CLASSES, [local("a")], **files).blocking() as agg:
        agg.classify("x")
        agg.save(files["state"])
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert {*files, "ledger.key", "cache.key", "ledger-wal"} <= modes.keys()
    assert set(modes.values()) == {0o600}


WATCHED_RUN = """
import json, sys
allowed, attempts = tuple(json.loads(sys.argv[1])), []

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        place = arguments[1][:2] if event.endswith(("connect", "sendto")) else arguments[:2]
        attempts.append(place)
        if tuple(place) != allowed:
            raise OSError("blocked")

sys.addaudithook(watch)
from aggregator import Aggregator

provider = dict(name="a", protocol="instances", url="http://%s:%d/" % allowed, redact=True)
files = {name: name for name in ("state", "record", "ledger", "cache")}
with Aggregator(["no", "yes"], [provider], redaction={"model": False}, **files).blocking() as agg:
    results = list(agg.classify_many(["Write to sales@example.com", "redirect"]))
print(json.dumps([attempts, [result.label for result in results]]))
"""


@pytest.mark.slow
async def test_nothing_but_the_configured_provider_is_contacted(serve, tmp_path):
    elsewhere, received = await serve(answer), []

    async def respond(items, writer):
        received.extend(items)
        if items == ["redirect"]:
            writer.write(reply(b"", 307, location=elsewhere.url))
        else:
            await answer(items, writer)

    address = ["127.0.0.1", int((await serve(respond)).address.rpartition(":")[2])]
    command = [sys.executable, "-c", WATCHED_RUN, json.dumps(address)]
    output = await asyncio.to_thread(subprocess.check_output, command, cwd=tmp_path, timeout=120)
    attempts, labels = json.loads(output)
    assert (labels, {tuple(place) for place in attempts}) == (["yes", None], {tuple(address)})
    assert "Write to <EMAIL_ADDRESS>" in received
