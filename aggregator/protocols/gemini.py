"""Gemini's generateContent as a classifier. The model is named in the URL."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from aggregator._errors import ReplyError
from aggregator.protocols.prompting import (
    REFUSED,
    UNFINISHED,
    Prompted,
    as_image,
    as_text,
    as_written,
)

_BLOCKS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY")


class Gemini(Prompted):
    model: str = ""
    schema_fields: ClassVar[tuple[str, ...]] = ("responseJsonSchema", "responseMimeType")

    def key_headers(self, key: str) -> Mapping[str, str]:
        return {"x-goog-api-key": key}

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        replies = as_written(labels)
        turns = [*self.worked_examples(replies), {"role": "user", "content": items[0]}]
        config: dict[str, Any] = {"maxOutputTokens": self.output_limit(labels)}
        if self.structured:
            config |= {
                "responseMimeType": "application/json",
                "responseJsonSchema": self.reply_schema(labels),
            }
        contents = [
            {
                "role": "user" if turn["role"] == "user" else "model",
                "parts": [_part(turn["content"])],
            }
            for turn in turns
        ]
        instruction = {"parts": [{"text": self.system_prompt(replies)}]}
        return self.with_extra_body(
            {"systemInstruction": instruction, "contents": contents, "generationConfig": config}
        )

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        if reply.get("promptFeedback", {}).get("blockReason"):
            return [REFUSED]
        if not (candidates := reply.get("candidates")):
            raise ReplyError("the reply has no 'candidates'; check `protocol` and `url`")
        if (ending := candidates[0].get("finishReason", "STOP")) in _BLOCKS:
            return [REFUSED]
        if ending not in ("STOP", "MAX_TOKENS"):
            return [UNFINISHED]
        parts = candidates[0].get("content", {}).get("parts", [])
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        return [self.read_answer(text, labels, was_cut=ending == "MAX_TOKENS")]


def _part(item: Any) -> dict[str, Any]:
    if not isinstance(item, bytes):
        return {"text": as_text(item)}
    media_type, data = as_image(item)
    return {"inlineData": {"mimeType": media_type, "data": data}}
