"""`{"instances": [...]}` to `{"predictions": [...]}`: TensorFlow Serving, KServe v1, Vertex AI."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from aggregator._errors import ReplyError
from aggregator.protocols.base import Protocol


class Instances(Protocol):
    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        return {"instances": [_wrap_bytes(item) for item in items]}

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        rows = reply.get("predictions") if isinstance(reply, dict) else None
        if not isinstance(rows, list):
            raise ReplyError("the reply has no 'predictions' list; check `protocol` and `url`")
        return rows


def _wrap_bytes(value: Any) -> Any:
    match value:
        case bytes():
            return {"b64": b64encode(value).decode()}
        case dict():
            return {name: _wrap_bytes(field) for name, field in value.items()}
        case list():
            return [_wrap_bytes(element) for element in value]
    return value
