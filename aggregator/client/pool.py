"""Single-connection transports, lent out one request at a time.

httpx's own pool gets slower with every request in flight, and a cancelled request can keep its
slot for good. Every deadline is a cancellation, so nothing here ever waits inside that pool.
"""

import ssl
import urllib.request
from typing import Any

import httpx

from aggregator.client.codec import read_bounded
from aggregator.client.errors import RequestError
from aggregator.client.tls import usual_context
from aggregator.config.provider import is_loopback

_ONE_CONNECTION = httpx.Limits(max_connections=1, max_keepalive_connections=1)


class _Connection(httpx.AsyncHTTPTransport):
    """Closes its own socket, which httpcore forgets when a TLS handshake is cancelled."""

    _socket: Any = None
    is_spent = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions = {**request.extensions, "trace": self._watch}
        response = await super().handle_async_request(request)
        # After an unhandled error uvicorn hangs up unannounced, under the next request.
        self.is_spent = response.status_code == 500
        return response

    async def aclose(self) -> None:
        if self._socket is not None:
            await self._socket.aclose()
        await super().aclose()

    async def _watch(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            self._socket = details["return_value"]
        elif event.endswith("send_request_headers.started"):
            details["request"].extensions.pop("trace", None)  # It is connected by now.


class ConnectionPool:
    """Makes connections on demand. The caller bounds how many are out at once."""

    def __init__(
        self,
        url: httpx.URL,
        tls: ssl.SSLContext | None,
        callers_transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self._callers_transport = callers_transport
        self._tls = tls
        self._proxy = proxy_for(url)
        self._idle: list[_Connection] = []
        self._open: set[_Connection] = set()

    async def exchange(self, request: httpx.Request, limit: int) -> tuple[httpx.Response, bytes]:
        if self._callers_transport is not None:
            return await _exchange(self._callers_transport, request, limit)
        # Last in, first out: the warmest connection is the least likely to have been dropped.
        connection = self._idle.pop() if self._idle else self._new_connection()
        spent = [connection]
        try:
            reply = await _exchange(connection, request, limit)
            if not connection.is_spent:
                self._idle.append(spent.pop())
            return reply
        except httpx.TransportError:
            # Colder connections were probably dropped too, and would each use up a retry.
            spent, self._idle = spent + self._idle, []
            raise
        finally:
            for connection in spent:
                await connection.aclose()
                self._open.discard(connection)

    async def aclose(self) -> None:
        self._idle.clear()
        while self._open:
            await self._open.pop().aclose()

    def _new_connection(self) -> _Connection:
        connection = _Connection(
            verify=self._tls or usual_context(), limits=_ONE_CONNECTION, proxy=self._proxy
        )
        self._open.add(connection)
        return connection


async def _exchange(
    transport: httpx.AsyncBaseTransport, request: httpx.Request, limit: int
) -> tuple[httpx.Response, bytes]:
    response = await transport.handle_async_request(request)
    try:
        return response, await read_bounded(response, limit)
    except RequestError:
        if response.is_success:
            raise
        return response, b""  # An error's status says enough, even if its body is unreadable.
    finally:
        if not response.is_closed:
            await response.aclose()


def is_connecting(request: httpx.Request) -> bool:
    """Say whether nothing has been sent yet. With a caller's transport, assume that it has."""
    return "trace" in request.extensions


def proxy_for(url: httpx.URL) -> str | None:
    """Honour the environment's proxy, but never for loopback, whose keys must stay here."""
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
