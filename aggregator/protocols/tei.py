"""Text Embeddings Inference's `/predict`."""

from collections.abc import Sequence
from typing import Any

from aggregator._errors import InputError
from aggregator.protocols.base import AnswerKind, Protocol
from aggregator.protocols.shapes import scored_label_rows


class TextEmbeddingsInference(Protocol):
    truncate: bool = True
    raw_scores: bool = False

    @property
    def answer_kind(self) -> AnswerKind:
        return "logits" if self.raw_scores else "probabilities"

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        return {"inputs": [_sequence(item) for item in items], **self.model_dump()}

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        return scored_label_rows(reply)


def _sequence(item: Any) -> list[str]:
    """Each text gets a list of its own: two bare strings would be read as one sentence pair."""
    match item:
        case str():
            return [item]
        case [str() as first, str() as second]:
            return [first, second]
    raise InputError("this provider takes a text, or a list of two texts as a pair")
