"""What every request's body has in common: strict checks, whose errors quote none of it."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from aggregator._validation import suggest
from aggregator.service.errors import invalid

T = TypeVar("T")
Listed = Annotated[list[T], Field(fail_fast=True)]


class Message(BaseModel):
    """Refuses a field that it doesn't know, since that may be a misspelt `sensitivity`."""

    model_config = ConfigDict(strict=True, extra="forbid", hide_input_in_errors=True)

    @classmethod
    def read(cls, body: Any) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            # Of a union's alternatives, the one that got furthest is the one that was meant.
            problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
        # The other steps of a path name types, such as "constrained-int".
        steps = [s for s in problem["loc"] if isinstance(s, int) or _is_field(s)]
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps)[1:]
        reason = problem["ctx"]["error"] if problem["type"] == "value_error" else problem["msg"]
        raise invalid(f"{path or 'the body'}: {reason}")

    @model_validator(mode="before")
    @classmethod
    def _check_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("must be a JSON object")
        for name in fields:
            if name not in cls.model_fields:
                raise ValueError(f"has an unknown field; {suggest(name[:50], cls.model_fields)}")
        return fields


def _is_field(step: str) -> bool:
    return any(step in message.model_fields for message in Message.__subclasses__())
