"""`{"instances": [...]}` to `{"predictions": [...]}`: TensorFlow Serving, KServe v1, Vertex AI."""

from collections.abc import Sequence
from typing import Any

from pydantic import JsonValue

from aggregator.protocols.base import Protocol
from aggregator.protocols.shapes import by_label, predictions


class Instances(Protocol):
    field: str | None = None
    """Send each item as `{field: item}`."""
    wrap_bytes: bool = True
    """Send bytes as `{"b64": ...}`, as TensorFlow Serving wants, or else as bare base64."""
    wrap_rows: bool = False
    """Send each dict as `[dict]`. KServe's own servers read every instance as a whole table."""
    parameters: dict[str, JsonValue] | None = None
    output: str | None = None
    """Where a prediction is an object: the key that holds the answer."""

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        instances = [{self.field: item} if self.field else item for item in items]
        if self.wrap_rows:
            instances = [[row] if isinstance(row, dict) else row for row in instances]
        body = {"instances": _wrap_bytes(instances) if self.wrap_bytes else instances}
        return body | ({"parameters": self.parameters} if self.parameters else {})

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        return [
            by_label(row["displayNames"], row.get("confidences"))  # Vertex AutoML
            if isinstance(row, dict) and "displayNames" in row
            else row
            for row in predictions(reply, self.output)
        ]


def _wrap_bytes(value: Any) -> Any:
    match value:
        case bytes():
            return {"b64": value}
        case dict():
            return {name: _wrap_bytes(field) for name, field in value.items()}
        case list():
            return [_wrap_bytes(element) for element in value]
    return value
