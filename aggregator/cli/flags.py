"""Let several commands share a group of flags."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from typing import Any


def with_flags(
    name: str, build: Callable[..., Any], command: Callable[..., Any]
) -> Callable[..., Any]:
    """Show Typer the flags of `build` in place of the parameter `name`, which gets its result."""
    flags = signature(build).parameters

    @wraps(command)
    def run(**given: Any) -> Any:
        given[name] = build(**{flag: given.pop(flag) for flag in flags})
        return command(**given)

    parameters = list(signature(command).parameters.values())
    place = [each.name for each in parameters].index(name)
    parameters[place : place + 1] = flags.values()
    by_keyword = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    run.__signature__ = Signature(by_keyword)  # type: ignore[attr-defined]
    return run
