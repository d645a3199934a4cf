"""The process: its socket, its signals and its log."""

import asyncio
import gc
import logging
import math
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from aggregator._errors import ConfigError
from aggregator.config.settings import blaming, read_settings
from aggregator.live.assembly import build_engine
from aggregator.service.access import TOKEN_VARIABLE, is_loopback, read_token
from aggregator.service.app import HttpService
from aggregator.service.errors import Refusal, log_fault
from aggregator.service.limits import Limits
from aggregator.service.reloading import NO_PROVIDERS, Reloader

_SPARE_SECONDS_TO_DRAIN = 5
# Longer than most proxies keep an idle connection, so that they never reuse one as it closes.
_IDLE_SECONDS = 75

_log = logging.getLogger("aggregator")


def run(config: Path, host: str, port: int, limits: Limits) -> None:
    token = read_token()
    if token is None and not is_loopback(host):
        raise ConfigError(
            f"other machines could call {host!r}; set {TOKEN_VARIABLE} to a long random secret, "
            "or leave out --host"
        )
    # Listen first, so that a second copy of the service fails before it touches any file.
    with listen(host, port) as listener:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        _log.setLevel(logging.INFO)
        asyncio.run(_serve(config, listener, limits, token))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            ("127.0.0.1" if host.lower() == "localhost" else host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise ConfigError(
            f"cannot listen on {host} port {port}: {reason}; choose another --port or --host"
        ) from None
    # asyncio sets this only on sockets of its own making. Without it, a reply can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(app: ASGIApp, deadline: float) -> uvicorn.Server:
    settings = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # Its lines hold paths and query strings, which may hold anything.
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=math.ceil(deadline) + _SPARE_SECONDS_TO_DRAIN,
    )
    return uvicorn.Server(settings)


async def _serve(config: Path, listener: socket.socket, limits: Limits, token: str | None) -> None:
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    if hasattr(signal, "SIGHUP"):
        loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    with blaming(config):
        settings = read_settings(config)
        if not settings.providers:
            raise ConfigError(NO_PROVIDERS)
        engine = build_engine(settings)
    async with engine:
        service = HttpService(engine, config, limits, token)
        server = http_server(service.app, settings.deadline)
        # Once it has drained, uvicorn raises the signal again, which would end us before we save.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        gc.freeze()  # Collections are then quick, since they skip all that start-up made.
        reloading = asyncio.create_task(_reload_when(hung_up, service.reloader))
        host, port = listener.getsockname()[:2]
        access = "callers need the token" if token else "no token: for this machine only"
        _log.info(
            "Serving on http://%s:%d (%s)", f"[{host}]" if ":" in host else host, port, access
        )
        try:
            await server.serve([listener])
        finally:
            reloading.cancel()
    _log.info("Stopped")


async def _reload_when(hung_up: asyncio.Event, reloader: Reloader) -> None:
    while await hung_up.wait():
        hung_up.clear()
        try:
            with suppress(Refusal):  # `reload` has already logged the refusal.
                await reloader.reload()
        except Exception as error:
            log_fault(error)
