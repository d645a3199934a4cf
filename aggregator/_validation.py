"""Checks shared by every entry point, and the one place where pydantic's errors become ours."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from difflib import get_close_matches
from numbers import Integral
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aggregator._errors import ConfigError

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Amount = Annotated[float, Field(ge=0, strict=True)]
ChangeRate = Annotated[float, Field(gt=0, le=0.5, strict=True)]
ErrorLimit = Annotated[float, Field(gt=0, lt=1, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]


def suggest(name: object, known: Iterable[str]) -> str:
    """Say what the user probably meant by `name`, or else what there is to choose from."""
    choices = list(known)
    if close := get_close_matches(str(name), choices, n=1):
        return f"did you mean {close[0]!r}?"
    more = ", ..." if len(choices) > 30 else ""
    return f"choose from: {', '.join(choices[:30]) or '(none)'}{more}"


def check_list(names: Iterable[Any], what: str) -> tuple[Any, ...]:
    """Refuse a lone name, and a set, whose order would be a matter of chance."""
    if isinstance(names, str | bytes | Set) or not isinstance(names, Iterable):
        kind = type(names).__name__
        raise ConfigError(f"{what} must be a list of names, not a {kind}", setting=what)
    return tuple(names)


def check_names(names: Iterable[str], what: str) -> tuple[str, ...]:
    """Return `names` as a tuple of distinct, non-empty strings."""
    listed = check_list(names, what)
    for position, name in enumerate(listed):
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(
                f"{what}[{position}] must be a non-empty string, not {name!r}", setting=what
            )
    for name, count in Counter(listed).items():
        if count > 1:
            raise ConfigError(
                f"{what} has {str(name)!r} {count} times; make the names distinct", setting=what
            )
    return tuple(map(str, listed))


def check_classes(classes: Iterable[str]) -> tuple[str, ...]:
    names = check_names(classes, "classes")
    if len(names) < 2:
        raise ConfigError(
            f"classes needs at least two names, and has {len(names)}", setting="classes"
        )
    return names


def check_setting_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"unknown setting {name!r} ({suggest(name, known)})")


def check_count(count: object, what: str, most: int) -> int:
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= int(count) <= most:
        raise ConfigError(f"{what} must be a whole number from 1 to {most}, not {count!r}")
    return int(count)


class Validated(BaseModel):
    """A frozen model that refuses unknown fields, with a `ConfigError` that echoes no input."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            problems = "; ".join(self._explain(problem) for problem in error.errors())
        else:
            return
        # Raised outside the handler: pydantic's error holds the input, keys included.
        raise ConfigError(self._place(fields) + problems)

    @classmethod
    def _place(cls, fields: Mapping[str, Any]) -> str:
        return ""

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])[1:]
        if problem["type"] == "extra_forbidden":
            return f"unknown setting {path!r} ({suggest(problem['loc'][-1], cls.model_fields)})"
        if problem["type"] == "missing":
            return f"{path!r} is missing; add it"
        if problem["type"] == "string_pattern_mismatch":
            return f"{path}: is empty, or has a character that isn't allowed here"
        cause = problem["ctx"]["error"] if problem["type"] == "value_error" else problem["msg"]
        if not path or (isinstance(cause, ConfigError) and cause.setting == path):
            return str(cause)
        return f"{path}: {cause}"
