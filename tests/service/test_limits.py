import asyncio
import gc
import weakref

import pytest

from tests.client.fakes import until
from tests.service.conftest import INFER, SECRET

JSON = {"content-type": "application/json"}


async def unfinished_post(client, path, header, sent=b""):
    """Return the status that comes while the body is still incomplete."""
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{header}"
    writer.write(f"{head}\r\n\r\n".encode() + sent)
    status = int((await reader.readline()).split()[1])
    writer.close()
    await writer.wait_closed()
    return status


async def test_a_body_is_refused_before_it_has_all_come(start):
    client = await start(on_socket=True, max_body=100, read_timeout=0.3)
    chunks = (b"40\r\n" + b" " * 64 + b"\r\n") * 2
    for path in ("/classify", "/labels", "/reload", INFER):
        assert await unfinished_post(client, path, "Content-Length: 101") == 413
        assert await unfinished_post(client, path, "Transfer-Encoding: chunked", chunks) == 413
    assert await unfinished_post(client, "/classify", "Content-Length: 100", b"{") == 408
    # A client that writes all before it reads still gets to see why.
    reply = await client.post("/classify", content=b" " * 3_000_000, headers=JSON)
    assert reply.json()["kind"] == "too_large"
    fitting = b'{"items": ["no"]}'.ljust(100)
    assert (await client.post("/classify", content=fitting, headers=JSON)).status_code == 200
    assert await client.metric("aggregator_queue_bytes") == 0


async def test_a_batch_is_bounded(start, vendors):
    client = await start(max_batch=2)
    label = {"answers": {"a": {"no": 1}}, "label": "no"}
    tensor = {"name": "x", "shape": [10**15, 1], "datatype": "FP32", "data": []}
    for path, body in [
        ("/classify", {"items": ["a"] * 3}),
        ("/labels", {"labels": [label] * 3}),
        (INFER, {"inputs": [tensor]}),
    ]:
        assert (await client.post(path, json=body)).status_code == 413
    assert vendors.batches == []
    assert len(await client.classify("a", "b")) == 2


@pytest.mark.parametrize(
    "limits", [{"max_batch": 3, "max_queue": 3}, {"max_body": 40, "max_queue_bytes": 40}]
)
async def test_a_full_queue_says_when_to_come_back(start, vendors, limits):
    client = await start(**limits)
    waiting = asyncio.create_task(client.classify("slow", "slow"))
    await until(lambda: vendors.n_waiting == 6)
    reply = await client.post("/classify", json={"items": ["no", "no"]})
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
    assert (await client.get("/health")).status_code == 200
    vendors.go_on.set()
    assert [r["label"] for r in await waiting] == ["yes", "yes"]
    assert len(await client.classify("no", "no", "no")) == 3


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"items": ' + b"[" * 200_000, 413),
        (f'{{"items": ["{SECRET}"'.encode(), 400),
        (f'{{"items": ["{SECRET}'.encode() + b'\xff"]}', 400),
        (b'{"items": [' + b"9" * 10_000 + b"]}", 400),
        (b"", 400),
    ],
    ids=["deep", "cut short", "not UTF-8", "long number", "empty"],
)
async def test_a_body_that_is_not_json_is_refused_without_an_echo(start, body, status):
    client = await start()
    reply = await client.post("/classify", content=body, headers=JSON)
    assert reply.status_code == status
    assert SECRET not in reply.text


async def test_garbage_is_collected_by_the_bytes_that_pass(start):
    class Cycle:
        pass

    client, cycle = await start(), Cycle()
    cycle.itself, garbage = cycle, weakref.ref(cycle)
    gc.disable()
    try:
        del cycle
        await client.post("/classify", content=b" " * 3_000_000, headers=JSON)
        assert garbage() is not None
        await client.post("/classify", content=b" " * 3_000_000, headers=JSON)
        assert garbage() is None
    finally:
        gc.enable()
