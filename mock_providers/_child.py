"""The server's process.

It reads its settings as a line of JSON on stdin, which keeps the key out of the process list, and
answers with one line on stdout: its port and labels, or an error.
"""

import json
import os
import pkgutil
import re
import socket
import sys
import threading
import time
from collections.abc import Mapping

import uvicorn

from mock_providers._app import create_app
from mock_providers._errors import MockProvidersError
from mock_providers._model import Model


def main() -> None:
    threading.Thread(target=_exit_when_orphaned, args=[os.getppid()], daemon=True).start()
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    with os.fdopen(os.dup(1), "w") as parent:
        # Whatever a model prints must not be taken for the reply.
        os.dup2(2, 1)
        try:
            listener = _listen(settings["port"])
            models = _load(settings["models"], settings["arguments"])
        except MockProvidersError as error:
            json.dump({"error": str(error)}, parent)
            return
        labels = {name: list(model.labels) for name, model in models.items()}
        print(json.dumps({"port": listener.getsockname()[1], "labels": labels}), file=parent)
    app = create_app(models, settings["api_key"], settings["seed"])
    config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_keep_alive=75)
    uvicorn.Server(config).run([listener])


def _exit_when_stdin_closes() -> None:
    """The system closes the parent's end of the pipe however the parent dies."""
    os.read(0, 1)
    os._exit(0)


def _exit_when_orphaned(parent: int) -> None:
    """A fork of the parent, such as a pool's worker, can hold the pipe open after its death."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        raise MockProvidersError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another, or 0 for a free one."
        ) from None
    # Otherwise a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _load(reference: str, arguments: Mapping[str, object]) -> Mapping[str, Model]:
    try:
        loader = pkgutil.resolve_name(reference)
    except (AttributeError, ImportError, ValueError) as error:
        raise MockProvidersError(
            f'Cannot import models="{reference}": {error}. Name a function as "module:function".'
        ) from None
    models = loader(**arguments) if callable(loader) else None
    if not isinstance(models, Mapping) or not all(isinstance(m, Model) for m in models.values()):
        raise MockProvidersError(f"{reference} must be a function that returns {{name: Model}}.")
    for name in models:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise MockProvidersError(
                f"Rename the model {name!r}: names go in URLs, so use letters, digits and _ . -"
            )
    return models


if __name__ == "__main__":
    main()
