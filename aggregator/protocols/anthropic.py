"""Anthropic's Messages as a classifier. It has no logprobs, so the answer is a label."""

from collections.abc import Mapping, Sequence
from typing import Any

from aggregator._errors import ReplyError
from aggregator._results import Failure, FailureKind
from aggregator.protocols.base import AnswerKind
from aggregator.protocols.prompting import Prompted, as_image, as_text, written_label


class AnthropicMessages(Prompted):
    @property
    def answer_kind(self) -> AnswerKind:
        return "label"

    @property
    def headers(self) -> Mapping[str, str]:
        return {"anthropic-version": "2023-06-01"}

    def key_headers(self, key: str) -> Mapping[str, str]:
        return {"x-api-key": key}

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        replies = {label: label for label in labels}
        question = {"role": "user", "content": _content(items[0])}
        return {
            "model": self.model,
            "max_tokens": self.room_for_a_label(labels),
            "system": self.system_prompt(replies),
            "messages": [*self.worked_examples(replies), question],
            **self.extra_body,
        }

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        blocks = reply.get("content") if isinstance(reply, dict) else None
        if not isinstance(blocks, list):
            raise ReplyError("the reply has no 'content' list; check `protocol` and `url`")
        if reply.get("stop_reason") == "refusal":
            return [Failure(FailureKind.NO_VOTE, "the model refused")]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        return [written_label(text, labels, was_cut=reply.get("stop_reason") == "max_tokens")]


def _content(item: Any) -> Any:
    if not isinstance(item, bytes):
        return as_text(item)
    media_type, data = as_image(item)
    return [{"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}]
