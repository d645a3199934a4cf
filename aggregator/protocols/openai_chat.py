"""Chat completions as a classifier: OpenAI, Azure, Mistral, vLLM, Ollama and llama.cpp."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from aggregator._errors import ReplyError
from aggregator._results import Failure, FailureKind
from aggregator._validation import Count
from aggregator.protocols.base import AnswerKind
from aggregator.protocols.logprobs import first_token_replies, read_tokens
from aggregator.protocols.prompting import (
    CUT_OFF,
    REFUSED,
    ROOM_TO_THINK,
    Prompted,
    as_text,
    data_url,
)
from aggregator.protocols.reply_text import THOUGHT_BEGINS, after_thinking
from aggregator.protocols.shapes import list_in

_NOT_WHILE_THINKING = ("logprobs", "top_logprobs", "temperature")
# By default OpenAI caches the whole prompt, item included, and charges more for doing so.
CACHE_ONLY_WHAT_IS_MARKED = {"prompt_cache_options": {"mode": "explicit"}}
# Ollama's smallest default context is 2,048 tokens, and it may cut a prompt to half of that.
_SHORTEST_CUT_BY_OLLAMA = 1024
_MAY_BE_CUT = Failure(
    FailureKind.BAD_REPLY,
    "Ollama may have dropped the start of this long prompt, and with it the classes; "
    'use preset = "ollama", with only the host as `url`',
)


class OpenAIChat(Prompted):
    logprobs: bool = True
    """False reads the written label, for servers and models that give no logprobs."""
    reasoning: bool = False
    """For models that think first, and refuse logprobs, a temperature and `max_tokens`."""
    reasoning_effort: str | Literal[False] = False
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    store: bool | None = None
    top_logprobs: Count = 20
    min_label_mass: float = Field(default=0.5, gt=0, le=1)
    letters: bool | None = None
    """Have the model write A, B, C. By default, only where the labels start alike."""
    vision: bool = False
    """The model can see. Ollama must be told, since it would drop an image and answer anyway."""
    schema_fields: ClassVar[tuple[str, ...]] = ("response_format", "json_schema")
    cache_fields: ClassVar[Mapping[str, bool | None]] = {
        "prompt_cache_breakpoint": False,
        "prompt_cache_options": None,
    }
    _may_have_to_think: bool = False
    """The vendor refused to turn thinking off, so the model either can't think or always does."""

    @property
    def answer_kind(self) -> AnswerKind:
        return "probabilities" if self.reads_logprobs else "label"

    @property
    def reads_logprobs(self) -> bool:
        return self.logprobs and not self.reasoning and not self._questionnaire

    @property
    def asks_for_json(self) -> bool:
        """Ask for JSON only without logprobs, since a schema would distort the probabilities."""
        return self.structured and not self.reads_logprobs

    def usual_limit(self, labels: Sequence[str]) -> int:
        """A token is at least a byte, and the spare ones allow for decoration."""
        if self.reasoning:
            return ROOM_TO_THINK
        spare = 24 if self.asks_for_json else 8
        if self._questionnaire:
            return spare + self._questionnaire.longest_reply()
        return spare + max(len(reply.encode()) for reply in self.replies(labels).values())

    def without(self, parameter: str) -> Self | None:
        if parameter == "reasoning_effort" and self.reasoning_effort == "none":
            plainer = self.model_copy(update={"reasoning_effort": False})
            plainer._may_have_to_think = True  # noqa: SLF001
            return plainer
        if parameter in _NOT_WHILE_THINKING and self._may_have_to_think and not self.reasoning:
            return self.model_copy(update={"reasoning": True})
        return super().without(parameter)

    def check_labels(self, labels: Sequence[str]) -> None:
        super().check_labels(labels)
        self.replies(labels)

    def build_request(self, items: Sequence[Any], labels: Sequence[str]) -> Any:
        system, turns = self.conversation(items[0], labels, _content)
        messages = [{"role": "system", "content": system}, *turns]
        if self.cache_prompt:
            messages[-2]["content"] = _cached(messages[-2]["content"])
        return self.with_extra_body(
            {"model": self.model, "messages": messages, **self._parameters(labels)}
        )

    def parse_reply(self, reply: Any, n_items: int, labels: Sequence[str]) -> Sequence[Any]:
        choice = list_in(reply, "choices")[0]
        is_ollama = reply.get("system_fingerprint") == "fp_ollama"
        if is_ollama and reply["usage"]["prompt_tokens"] >= _SHORTEST_CUT_BY_OLLAMA:
            return [_MAY_BE_CUT]
        message, ending = choice.get("message") or {}, choice.get("finish_reason")
        if message.get("refusal") or ending == "content_filter":
            return [REFUSED]
        text, was_cut = _text_of(message.get("content")), ending in ("length", "model_length")
        if not self.reads_logprobs:
            label = self.read_answer(text, labels, was_cut=was_cut)
            # This provider was set up to give probabilities, so turn its label into a vector.
            is_vector = self._may_have_to_think and self.logprobs and label in labels
            return [{each: float(each == label) for each in labels} if is_vector else label]
        answer = after_thinking(text)
        if was_cut and "content" in message and (not answer or THOUGHT_BEGINS.match(answer)):
            return [CUT_OFF]
        tokens = (choice.get("logprobs") or {}).get("content")
        if not tokens or not tokens[0].get("top_logprobs"):
            raise ReplyError("the reply has no logprobs; set options.logprobs = false")
        return [
            read_tokens(
                tokens,
                answer,
                self.replies(labels),
                self.min_label_mass,
                was_cut=was_cut,
                instruction=self._request,
                is_ordinal=self._is_ordinal,
            )
        ]

    def replies(self, labels: Sequence[str]) -> dict[str, str]:
        if self.reads_logprobs:
            return first_token_replies(labels, letters=self.letters)
        return super().replies(labels)

    def _parameters(self, labels: Sequence[str]) -> dict[str, Any]:
        # Ollama and Mistral know only the older name, max_tokens.
        usual = "max_completion_tokens" if self.reasoning else "max_tokens"
        parameters: dict[str, Any] = {} if self.reasoning else {"temperature": 0}
        parameters[self.token_limit_field or usual] = self.output_limit(labels)
        if self.reads_logprobs:
            parameters |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        if self.asks_for_json:
            schema = {"name": "classification", "strict": True, "schema": self.reply_schema(labels)}
            parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self.reasoning_effort and not (self.reasoning and self.reasoning_effort == "none"):
            parameters["reasoning_effort"] = self.reasoning_effort
        if self.cache_prompt is not None:
            parameters |= CACHE_ONLY_WHAT_IS_MARKED
        return parameters if self.store is None else parameters | {"store": self.store}


def _cached(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}]


def _content(item: Any) -> Any:
    if not isinstance(item, bytes):
        return as_text(item)
    return [{"type": "image_url", "image_url": {"url": data_url(item)}}]


def _text_of(content: Any) -> str:
    """Mistral sends a list of parts, in which thinking has a type of its own."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content if isinstance(content, str) else ""
