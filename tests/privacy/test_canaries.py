"""Plant a secret in the item and in the key, make everything go wrong, and look for both."""

import asyncio
import json
import logging
import socket
from base64 import b64encode
from types import SimpleNamespace

import httpx
import pytest

from aggregator import Aggregator, AggregatorError, Item
from tests.client.fakes import CLASSES, collect, local, remote
from tests.client.servers import answer, head, reply, stay_silent

ITEM, KEY = "canaryitem7f3a", "canarykey91bc"
ECHO = f"{ITEM} {KEY}"
BODY = json.dumps({"error": {"message": ECHO, "code": ECHO, "type": ECHO}}).encode()
REPLIES = [
    *(
        reply(BODY, status, x_echo=ECHO, retry_after=ECHO)
        for status in (400, 401, 404, 429, 500, 503)
    ),
    reply(b"", 307, location=f"https://elsewhere.test/{ITEM}?key={KEY}"),
    reply(BODY),
    reply(ECHO.encode()),
    reply(BODY, content_encoding=ECHO),
    reply(json.dumps({"predictions": [{ITEM: 0.5, KEY: 0.5}]}).encode()),
    reply(json.dumps({"predictions": [{KEY: 1}]}).encode()),
    reply(json.dumps({"predictions": [[ITEM, KEY]]}).encode()),
    reply(ECHO.encode() * 100),
    f"{ECHO}\r\n\r\n".encode(),
    f"HTTP/1.1 500 {ECHO}\r\n{ECHO}\r\n\r\n".encode(),
    head(transfer_encoding="chunked") + f"{ECHO}\r\n".encode(),
]


def spelt_out(error):
    """Includes the context that `raise ... from None` only hides."""
    texts = []
    while error is not None:
        texts += [str(error), repr(error), repr(vars(error))]
        error = error.__cause__ or error.__context__
    return " ".join(texts)


def assert_clean(text):
    for secret in (ITEM, KEY, b64encode(f"user:{KEY}".encode()).decode()):
        assert secret not in text


def echo_by_raising(_):
    raise RuntimeError(ECHO)


class EchoingAuth(httpx.Auth):
    def auth_flow(self, request):
        yield echo_by_raising(request)


def saying(content):
    async def respond(items, writer):
        writer.write(content)

    return respond


async def test_no_failure_leaks_the_item_or_the_key(serve, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    for name in ("CANARY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, KEY)
    good = await serve(answer)
    servers = [await serve(each) for each in (*map(saying, REPLIES), stay_silent)]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        addresses = [*(each.address for each in servers), f"127.0.0.1:{unheard.getsockname()[1]}"]
        limits = {"retries": 1, "max_reply_bytes": 2000, "api_key_env": "CANARY"}
        providers = [
            *(
                remote(f"p{n}", url=f"http://{at}/?key={KEY}", **limits)
                for n, at in enumerate(addresses)
            ),
            servers[0].provider("query", api_key=KEY, api_key_query="key"),
            servers[0].provider("header", headers={"x-key": KEY}),
            remote("userinfo", url=f"http://user:{KEY}@{servers[0].address}/"),
            servers[0].provider("aws", aws={"service": "sagemaker", "region": "eu-west-1"}),
            good.provider("auth", auth=EchoingAuth()),
            good.provider("redacted", redact=True),
            good.provider("good", api_key=KEY),
            local("function", echo_by_raising),
        ]
        files = {name: tmp_path / name for name in ("state", "record", "ledger", "cache")}
        redactor, item = SimpleNamespace(redact=echo_by_raising), Item({"text": ITEM}, id=1)
        settings = {"deadline": 1.5, "min_answers": 2, "redactor": redactor, **files}
        async with Aggregator(CLASSES, providers, **settings) as agg:
            cancelled = asyncio.create_task(agg.classify(ITEM))
            await asyncio.sleep(0.05)
            cancelled.cancel()
            with pytest.raises(AggregatorError) as raised:
                await agg.classify(item)
            refused = await collect(agg, [{ITEM: float("nan")}, {"text": {ITEM}}])
            stored = [file.read_bytes().decode("latin-1") for file in tmp_path.iterdir()]
    assert raised.value.failures.keys() == {p.name for p in providers} - {"good"}
    assert KEY.encode() in good.requests[0]
    stored += [file.read_bytes().decode("latin-1") for file in tmp_path.iterdir()]
    shown = repr([agg, providers, item, raised.value.result, refused, agg.scorecard(), cancelled])
    for text in (caplog.text, spelt_out(raised.value), shown, *stored):
        assert_clean(text)


async def test_other_requests_are_still_logged(serve, caplog):
    caplog.set_level(logging.DEBUG)
    async with httpx.AsyncClient() as client:
        await client.post((await serve(answer)).url, json={"instances": ["x"]})
    assert "receive_response_headers" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": f"{KEY}\n{KEY}"},
        {"api_key": [KEY]},
        {"api_key_env": KEY},
        {"apikey": KEY},
        {"url": f"ftp://a.test/?key={KEY}"},
        {"url": f"http://a.test/?key={KEY}"},
        {"url": f"https://user:{KEY}@a.test:port/"},
        {"headers": {"x-key": f"{KEY}\n"}},
        {"options": {"key": KEY}},
    ],
    ids=range(9),
)
def test_no_wrong_setting_leaks_the_key(settings):
    with pytest.raises(AggregatorError) as raised:
        Aggregator(CLASSES, [remote("a", **settings)])
    assert_clean(spelt_out(raised.value))
    with pytest.raises(AggregatorError) as raised:
        Aggregator(
            CLASSES, [{"name": "a", "protocol": "instances", "url": "https://a.test"} | settings]
        )
    assert_clean(spelt_out(raised.value))


@pytest.mark.parametrize("line", [f"api_key = {KEY}", f'api_key = "{KEY}\xe9"', f'key = "{KEY}"'])
def test_no_broken_file_leaks_the_key(line, tmp_path):
    (tmp_path / "providers.toml").write_text(f"classes = {CLASSES}\n{line}", encoding="latin-1")
    with pytest.raises(AggregatorError) as raised:
        Aggregator.from_config(tmp_path / "providers.toml")
    assert_clean(spelt_out(raised.value))
