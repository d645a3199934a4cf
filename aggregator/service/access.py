"""Who may call: whoever has the token, or without one, this machine's own programs."""

import base64
import hmac
import ipaddress
import os
import re

from starlette.requests import Request

from aggregator._errors import ConfigError
from aggregator.service.errors import Refusal

TOKEN_VARIABLE = "AGGREGATOR_TOKEN"
_HOST_HEADER = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d+)?")


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise ConfigError(f"{TOKEN_VARIABLE} must be printable ASCII with no spaces")
    return token or None


def is_loopback(host: str) -> bool:
    """Names aren't looked up: anyone can point one at 127.0.0.1, and later somewhere else."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_access(request: Request, token: str | None) -> None:
    if token is None:
        _check_from_loopback(request)
    elif not hmac.compare_digest(_offered_token(request), token.encode()):
        wants_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
        challenge = 'Basic realm="aggregator"' if wants_page else "Bearer"
        message = "send the service's token, as `Authorization: Bearer TOKEN`"
        raise Refusal(401, "unauthorized", message, {"WWW-Authenticate": challenge})


def _offered_token(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode()
    # A browser can open a page only with a password. It then sends that by itself, whichever
    # site made the request, so a password must never change anything.
    if scheme.lower() == "basic" and request.method == "GET":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""


def _check_from_loopback(request: Request) -> None:
    """A web page can reach loopback too, from its own origin or by rebinding its name."""
    host = request.headers.get("host", "")
    named = _HOST_HEADER.fullmatch(host)
    if not named or not is_loopback(named[1] or named[2]):
        message = f"call the service as localhost or 127.0.0.1, or start it with {TOKEN_VARIABLE}"
        raise Refusal(403, "forbidden", message)
    is_foreign = request.headers.get("origin", f"http://{host}") != f"http://{host}"
    # An image or a script is fetched with no Origin. Following a link is harmless.
    is_embedded = (
        request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        and request.headers.get("sec-fetch-dest") != "document"
    )
    if is_foreign or is_embedded:
        raise Refusal(403, "forbidden", "another site's page may not call the service")
