"""Chat completions as a classifier: OpenAI, vLLM, Ollama and llama.cpp."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from aggregator._errors import ReplyError
from aggregator._results import Failure, FailureKind
from aggregator._validation import Count
from aggregator.protocols.base import AnswerKind
from aggregator.protocols.logprobs import (
    are_letters,
    first_token_replies,
    label_probabilities,
    opens_a_sentence,
)
from aggregator.protocols.prompting import Prompted, as_image, as_text, written_label

_ROOM_TO_REASON = 4096


class OpenAIChat(Prompted):
    logprobs: bool = True
    """False reads the written label, for servers and models that give no logprobs."""
    reasoning: bool = False
    """For models that think first, and refuse logprobs, a temperature and `max_tokens`."""
    top_logprobs: Count = 20
    min_label_mass: float = Field(default=0.5, gt=0, le=1)
    letters: bool | None = None
    """Have the model write A, B, C. By default, only where the labels start alike."""

    @property
    def answer_kind(self) -> AnswerKind:
        return "probabilities" if self._reads_logprobs else "label"

    @property
    def _reads_logprobs(self) -> bool:
        return self.logprobs and not self.reasoning

    def check_labels(self, labels: Sequence[str]) -> None:
        super().check_labels(labels)
        self._replies(labels)

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        replies = self._replies(labels)
        messages = [
            {"role": "system", "content": self.system_prompt(replies)},
            *self.worked_examples(replies),
            {"role": "user", "content": _content(items[0])},
        ]
        return {
            "model": self.model,
            "messages": messages,
            **self._sampling(labels),
            **self.extra_body,
        }

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        choices = reply.get("choices") if isinstance(reply, dict) else None
        if not choices:
            raise ReplyError("the reply has no 'choices'; check `protocol` and `url`")
        choice = choices[0]
        message, ending = choice.get("message") or {}, choice.get("finish_reason")
        if message.get("refusal") or ending == "content_filter":
            return [Failure(FailureKind.NO_VOTE, "the model refused")]
        if not self._reads_logprobs:
            return [written_label(message.get("content"), labels, was_cut=ending == "length")]
        tokens = (choice.get("logprobs") or {}).get("content")
        if not tokens or not tokens[0].get("top_logprobs"):
            raise ReplyError("the reply has no logprobs; set options.logprobs = false")
        replies = self._replies(labels)
        if opens_a_sentence(tokens, replies):
            advice = "the model began a sentence, not a label; add options.examples"
            return [Failure(FailureKind.NO_VOTE, advice)]
        return [label_probabilities(tokens[0]["top_logprobs"], replies, self.min_label_mass)]

    def _replies(self, labels: Sequence[str]) -> dict[str, str]:
        if self._reads_logprobs:
            return first_token_replies(labels, letters=self.letters)
        return {label: label for label in labels}

    def _sampling(self, labels: Sequence[str]) -> dict[str, Any]:
        if self.reasoning:
            return {"max_completion_tokens": self.max_tokens or _ROOM_TO_REASON}
        # Ollama knows only the older name, max_tokens.
        if not self.logprobs:
            return {"temperature": 0, "max_tokens": self.room_for_a_label(labels)}
        logprobs = {"logprobs": True, "top_logprobs": self.top_logprobs}
        # Only the next token shows whether a letter stands alone.
        n_tokens = 2 if are_letters(self._replies(labels)) else 1
        return {"temperature": 0, "max_tokens": self.max_tokens or n_tokens, **logprobs}


def _content(item: Any) -> Any:
    if not isinstance(item, bytes):
        return as_text(item)
    media_type, data = as_image(item)
    return [{"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}]
