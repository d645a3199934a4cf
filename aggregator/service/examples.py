"""Request bodies for `/docs`, made from this service's own classes."""

from typing import Any

from aggregator.live.engine import Engine
from aggregator.service.labels import EXAMPLE_TICKET
from aggregator.service.open_inference import MODEL

_TEXT = "Great fun, would go again"
_SIDE = 16
_DIGIT_ONE = [[255 * (7 <= x <= 8 and 1 <= y < 15) for x in range(_SIDE)] for y in range(_SIDE)]


def examples(engine: Engine) -> dict[str, Any]:
    """If the classes are the ten digits, the item is a picture of one. Otherwise it is text."""
    question, name = next(iter(engine.settings.task.outputs.values()))
    item: Any = _TEXT
    tensor = {"name": "text", "shape": [1], "datatype": "BYTES", "data": [_TEXT]}
    if sorted(engine.settings.classes) == list("0123456789"):
        item = _DIGIT_ONE
        tensor = {"name": "image", "shape": [1, _SIDE, _SIDE], "datatype": "UINT8", "data": [item]}
    label: dict[str, Any] = {"ticket": EXAMPLE_TICKET, "label": name}
    if question:
        label["label"] = {question: name}
    if engine.store is None:
        label["answers"] = {}  # Made-up answers would be left in by whoever edits the example.
    return {
        "/classify": {"items": [item], "ids": ["example-1"]},
        "/labels": {"labels": [label]},
        f"/v2/models/{MODEL}/infer": {"inputs": [tensor]},
    }
