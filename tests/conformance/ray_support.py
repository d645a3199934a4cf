"""Watch which hosts a local Ray tries, and give it providers that note what they are sent."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.conformance.harness import HOST

# Runs in each of Ray's Python processes, in case another release finds a new host to ask.
_GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    with open(os.path.expanduser("~/hosts"), "a") as hosts:
        print(host, file=hosts)
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise PermissionError("only loopback may be reached")

sys.addaudithook(guard)
"""


def watched(home, *import_from):
    """Return variables under which Python lists its hosts in `home`, and reaches only loopback.

    They hold no setting that keeps Ray off the network: that is the example's job.
    """
    (home / "sitecustomize.py").write_text(_GUARD)
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "PYTHONPATH": ":".join(map(str, [home, *import_from])),
        "OMP_NUM_THREADS": "1",
    }


@contextmanager
def providers(answer):
    """Serve `answer(path, item)`, where None is a refusal. Yield the URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            (item,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            requests.append((self.path, item, time.monotonic()))
            vector = answer(self.path, item)
            self.send_response(400 if vector is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": [vector]}).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://{HOST}:{server.server_port}", requests
        finally:
            server.shutdown()
