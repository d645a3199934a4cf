"""The settings that say how answers are combined, and which labels need review."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from aggregator._validation import ErrorLimit, Fraction, Validated
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.methods.base import Method

Refresh = Literal["growing", "every-item"]
USUAL_METHOD = "refined"


class LearningSettings(Validated):
    method: str = USUAL_METHOD
    """How the answers are combined: `refined`, `sml`, `vote`, `average`, `entropy`, `margin`,
    `sml-soft` or `sml-tree`. If you name none, a stored job or state file keeps its own.
    """
    refresh: Refresh = "growing"
    """When a stream fits its weights again: ever more rarely with `growing`, or with `every-item`
    always.
    """
    half_life: Annotated[float, Field(ge=10, strict=True)] | None = None
    """Forget old items, so that an item counts half after this many more. It must be at least 10.
    """
    review_below: Fraction | None = None
    """A result whose confidence is below this needs review."""
    class_shares: dict[str, float] | None = None
    """How common you expect each class to be, as `{class: share}` or a list in the order of
    `classes`.
    """
    max_error: ErrorLimit | None = None
    """The share of accepted results that may be wrong. The other results need review."""
    ordinal: StrictBool = False
    """Whether the classes are grades, listed in order."""

    @property
    def has_review_limit(self) -> bool:
        return self.review_below is not None or self.max_error is not None

    @property
    def named_method(self) -> str | None:
        return self.method if "method" in self.model_fields_set else None

    def keeping_method(self, stored: Mapping[str, "LearningSettings"]) -> Self:
        """Unless these settings name a method, go on with the one stored for these questions."""
        if self.named_method or not stored:
            return self
        return self.changed(method=next(iter(stored.values())).method)

    def changed(self, **changes: Any) -> Self:
        """Return a copy with these values, which are checked."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | changes)

    @model_validator(mode="before")
    @classmethod
    def _leave_out_unnamed_method(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("method") is None:
            return {name: value for name, value in given.items() if name != "method"}
        return given

    @field_validator("method", mode="before")
    @classmethod
    def _check_method(cls, method: Any) -> Any:
        find_method(method)
        return method


def method_for(learning: LearningSettings) -> Method:
    return find_method(learning.method, ordinal=learning.ordinal)
