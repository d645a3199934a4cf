"""Read the version of the model that a reply reports. Like all of a reply, it may be an echo."""

import re
from collections.abc import Iterable
from typing import Any

from aggregator.protocols.tokens import parts_of

# Open Inference, Gemini and Azure AI Language, Vertex AI, and Rekognition. OpenAI's
# `system_fingerprint` is left out: it names the server's set-up, and varies from call to call.
_FIELDS = ("model_version", "modelVersion", "modelVersionId", "ModerationModelVersion")
_MOST_VERSIONS, _PIECE_OF_A_KEY = 32, 8
_NAME = re.compile(r"[\w.:/@+-]{1,120}", re.ASCII)
_LIKE_A_KEY = re.compile(r"[a-z0-9]{20}")
_DATE = re.compile(r"20\d\d-\d\d-\d\d")


class ReportedVersions:
    """One provider's. A text is kept only if it looks like a name, and echoes no item or key."""

    def __init__(self, model: str | None, secrets: Iterable[str]) -> None:
        self._model = model and re.compile(rf"\b{re.escape(model.casefold())}\b")
        self._secrets = [secret.casefold() for secret in secrets if secret]
        self._known: set[str] = set()

    def read(self, reply: Any, items: list[Any]) -> str | None:
        version = self._find(reply)
        if version is None or version in self._known:
            return version
        if len(self._known) >= _MOST_VERSIONS or not _NAME.fullmatch(version):
            return None
        # The model's name is the user's own text. Once a version is known, no item can taint it.
        news = self._model.sub(" ", version.casefold(), 1) if self._model else version.casefold()
        if self._may_hold_key(news) or _may_hold_item(news, items):
            return None
        self._known.add(version)
        return version

    def _find(self, reply: Any) -> str | None:
        if not isinstance(reply, dict):
            return None
        if isinstance(results := reply.get("results"), dict):
            reply = results | reply
        # Where no model was asked for, a `model` in the reply may be anything.
        for name in (*_FIELDS, "model") if self._model else _FIELDS:
            if type(value := reply.get(name)) in (str, int) and value != "":
                return str(value)
        return None

    def _may_hold_key(self, text: str) -> bool:
        text = _DATE.sub(" ", text)  # An address may have the same date as its `api-version`.
        pieces = [text[n : n + _PIECE_OF_A_KEY] for n in range(len(text) - _PIECE_OF_A_KEY + 1)]
        return bool(_LIKE_A_KEY.search(text)) or any(
            (len(secret) > 3 and secret in text) or any(piece in secret for piece in pieces)
            for secret in self._secrets
        )


def _may_hold_item(text: str, items: list[Any]) -> bool:
    if not (words := re.findall(r"[a-z0-9]{3,}", text)):  # Such as "1", which most items hold.
        return any(isinstance(x, str) and x.strip().casefold() == text.strip() for x in items)
    parts = (x for x in parts_of(items) if isinstance(x, str | bytes | int))
    sent = "\n".join(x.decode("latin-1") if isinstance(x, bytes) else str(x) for x in parts)
    sent = sent.casefold()
    return any(word in sent for word in words) or any(
        word in text for word in re.findall(r"[a-z0-9]{4,}", sent)
    )
