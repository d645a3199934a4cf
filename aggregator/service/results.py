"""An item's `Result` as the service gives it: its JSON, and the schema that describes that."""

from dataclasses import fields
from typing import Any, Literal, NamedTuple

from pydantic import create_model

from aggregator._display import OPTIONAL, shown_fields
from aggregator._results import Decision, Result

ErrorKind = Literal["bad_item", "too_few_answers", "budget", "internal"]
# A question's other fields would only repeat those of its item.
_QUESTION_FIELDS = [*(each.name for each in fields(Decision)), "answers", "failures", "error"]


class ItemReply(NamedTuple):
    result: Result
    error_kind: ErrorKind | None = None

    def as_json(self) -> dict[str, Any]:
        result = self.result
        reply = shown_fields(result) | {"error_kind": self.error_kind, "ticket": result.ticket}
        if result.questions:
            reply["questions"] = {name: _question_json(x) for name, x in result.questions.items()}
        return reply


def _question_json(result: Result) -> dict[str, Any]:
    shown = shown_fields(result)
    return {name: shown[name] for name in _QUESTION_FIELDS if name in shown}


def reply_schema() -> type:
    """Describe the reply of `/classify`, from the fields of `Result`."""
    types: dict[str, Any] = {
        each.name: (each.type, None if each.metadata == OPTIONAL else ...)
        for each in fields(Result)
        if each.repr
    }
    question: Any = create_model("QuestionResult", **{n: types[n] for n in _QUESTION_FIELDS})
    types["questions"] = (dict[str, question], {})
    types["error_kind"] = (ErrorKind | None, ...)
    types["ticket"] = (str | None, ...)
    result: Any = create_model("Result", **types)
    return create_model("ClassifyReply", results=(list[result], ...))
