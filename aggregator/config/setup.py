"""How a provider is asked, as a paper's methods would give it. It holds no example and no key."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import httpx
from pydantic import BaseModel, ConfigDict

from aggregator._errors import InputError
from aggregator.config.provider import Provider, import_path
from aggregator.config.versions import digest, is_credential
from aggregator.protocols.base import Protocol
from aggregator.protocols.huggingface import HuggingFace
from aggregator.protocols.prompting import Prompted

_MODEL_IN_PATH = re.compile(r"/models?/([\w.%/-]+?)(:\w+|/infer|/converse|/versions/.*|/?)$")
_PARAMETERS = ("temperature", "top_p", "topP", "seed", "reasoning_effort")
# A shorter text may stand in a prompt by chance.
_SHORTEST_HIDDEN = 12


class Setup(BaseModel):
    """Its field names are stored, and are keys in the JSON of `evaluate`."""

    model_config = ConfigDict(frozen=True)

    protocol: str | None = None
    function: str | None = None
    model: str | None = None
    prompt: str | None = None
    examples: int = 0
    parameters: dict[str, int | float | str] = {}
    redact: bool = False

    @cached_property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def key(self) -> int:
        """It is short, since every outcome holds it."""
        return int(digest(self.text)[:7], 16)


def setup_of(provider: Provider, protocol: Protocol | None, labels: Sequence[str]) -> Setup:
    """`protocol` is the one in use, which has the task's text and questions."""
    if function := provider.function or provider.batch_function:
        name = import_path(provider) or getattr(function, "__name__", type(function).__name__)
        return Setup(function=name, redact=provider.redact)
    prompt, examples, parameters = None, [], {}
    if isinstance(protocol, HuggingFace):
        prompt = protocol.hypothesis_template
    elif isinstance(protocol, Prompted):
        prompt, examples = protocol.prompt(labels), [each.text for each in protocol.examples]
        with suppress(InputError):
            parameters = _parameters_in(protocol.build_request([""], labels))
    hidden = dict.fromkeys(examples, "[an example]") | dict.fromkeys(_keys(provider), "[a key]")

    def cleaned(text: str | None) -> str | None:
        for secret in sorted(hidden, key=len, reverse=True):
            if text and len(secret) >= _SHORTEST_HIDDEN:
                text = text.replace(secret, hidden[secret])
        return text and text.encode(errors="replace").decode()

    return Setup(
        protocol=provider.protocol,
        model=cleaned(_model_of(provider)),
        prompt=cleaned(prompt),
        examples=len(examples),
        parameters=parameters,
        redact=provider.redact,
    )


def _model_of(provider: Provider) -> str | None:
    request = provider.options.get("request")
    for options in provider.options.get("extra_body"), request, provider.options:
        if isinstance(options, dict) and isinstance(model := options.get("model"), str) and model:
            return model
    found = _MODEL_IN_PATH.search(httpx.URL(provider.url or "").raw_path.decode().split("?")[0])
    return provider.model or (unquote(found[1]) if found else None)


def _parameters_in(request: Any) -> dict[str, Any]:
    tables = [request, *(part for part in request.values() if isinstance(part, dict))]
    pairs = ((name, table.get(name)) for table in tables for name in _PARAMETERS)
    return {name: value for name, value in pairs if isinstance(value, int | float | str)}


def _keys(provider: Provider) -> list[str]:
    url = httpx.URL(provider.url or "")
    pairs = [*provider.headers.items(), *url.params.multi_items()]
    keys = [value.rpartition(" ")[2] for name, value in pairs if is_credential(name)]
    keys += [url.password, os.environ.get(provider.api_key_env or "", "").strip()]
    return [*keys, provider.api_key.get_secret_value().strip()] if provider.api_key else keys
