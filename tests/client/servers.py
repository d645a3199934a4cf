"""A loopback server that may say anything, valid HTTP or not."""

import asyncio
import json
import re
from contextlib import suppress

from tests.client.fakes import remote, row


def head(status=200, **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode()


def reply(body, status=200, **headers):
    return head(status, content_length=len(body), **headers) + body


async def answer(items, writer):
    writer.write(reply(json.dumps({"predictions": [row(item) for item in items]}).encode()))


async def stay_silent(items, writer):
    pass


class RawServer:
    def __init__(self, respond):
        self.respond = respond
        self.requests = []
        self.n_accepted = 0
        self.connections = set()

    async def start(self, tls=None):
        self._server = await asyncio.start_server(self._talk, "127.0.0.1", 0, backlog=1024, ssl=tls)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/"
        return self

    def provider(self, name, **settings):
        return remote(name, **{"url": self.url} | settings)

    async def stop(self):
        self._server.close()
        for task in self.connections:
            task.cancel()
        await asyncio.gather(*self.connections)

    async def _talk(self, reader, writer):
        self.n_accepted += 1
        self.connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)length: (\d+)", request)[1]))
                self.requests.append(request)
                await self.respond(json.loads(body)["instances"], writer)
        writer.transport.abort()
        self.connections.discard(asyncio.current_task())
