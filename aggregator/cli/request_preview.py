"""Build each provider's request as the client would, with keys masked, and send nothing."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from pydantic import SecretStr

from aggregator._items import Item
from aggregator.client.codec import encode_json
from aggregator.client.errors import RequestError
from aggregator.client.handle import ProviderHandle
from aggregator.config.provider import Provider
from aggregator.config.settings import Settings, load_settings
from aggregator.privacy.filter import NOT_CLEARED, PrivacyFilter
from aggregator.privacy.payload import Payload

MASK = "MASKED"
_HARMLESS_HEADERS = {"accept", "content-type", "user-agent"}
_SECRET_NAME = re.compile(
    r"((api|access|auth|secret|subscription).?key|token|secret|password|authorization)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Preview:
    provider: str
    withheld: str | None = None
    """None, or why it would get nothing."""
    url: str | None = None
    """None for a local function."""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    redacted: tuple[str, ...] = ()


async def preview_config(path: Path, item: Item) -> list[Preview]:
    """Reads no key and writes no file."""
    settings = load_settings(path)
    privacy_filter = PrivacyFilter(settings.redaction, redactor=None)
    try:
        for provider in settings.providers:
            privacy_filter.prepare_for(provider)
        verdicts = await privacy_filter.apply(item, settings.providers, None, None)
    finally:
        privacy_filter.close()
    return [
        _preview(provider, verdict, settings)
        if isinstance(verdict := verdicts.get(provider.name), Payload)
        else Preview(provider.name, withheld=str(verdict or NOT_CLEARED))
        for provider in settings.providers
    ]


def _preview(provider: Provider, payload: Payload, settings: Settings) -> Preview:
    if provider.url is None:
        return Preview(provider.name, body=encode_json(payload.data), redacted=payload.redacted)
    try:
        handle = ProviderHandle(_masked(provider), settings.task)
        endpoint = handle.open_endpoint(transport=None)
        request: httpx.Request = endpoint.prepare([payload.data], handle.protocol).request
    except RequestError as problem:
        return Preview(provider.name, withheld=str(problem.failure))
    headers = dict(request.headers)
    if provider.aws or httpx.URL(provider.url).userinfo:
        headers["authorization"] = MASK
    return Preview(
        provider.name, None, str(request.url), headers, request.content, payload.redacted
    )


def _masked(provider: Provider) -> Provider:
    """Any query value or header of the user's may be a key."""
    url = httpx.URL(provider.url or "")
    query = "&".join(
        f"{part.partition('=')[0]}={MASK}" if "=" in part else MASK
        for part in filter(None, url.query.decode().split("&"))
    )
    has_key = provider.api_key is not None or provider.api_key_env is not None
    return provider.model_copy(
        update={
            "url": str(url.copy_with(userinfo=b"", query=query.encode() or None)),
            "api_key": SecretStr(MASK) if has_key else None,
            "api_key_env": None,
            "aws": None,
            "headers": {
                name: value if name.lower() in _HARMLESS_HEADERS else MASK
                for name, value in provider.headers.items()
            },
            "options": _without_secrets(provider.options),
        }
    )


def _without_secrets(options: Any) -> Any:
    if isinstance(options, dict):
        return options | {
            name: MASK if isinstance(v, str) and _SECRET_NAME.search(name) else _without_secrets(v)
            for name, v in options.items()
            if name != "descriptions"  # A class may have a name such as `reset_password`.
        }
    return [_without_secrets(v) for v in options] if isinstance(options, list) else options
