"""Tell whether a provider's function has changed, from one process to the next.

Only the user's own code counts, and only what the function can reach. Libraries, and any data that
the code reads from files or from the environment, are not seen.
"""

import hashlib
import sys
from collections.abc import Callable
from typing import Any

from aggregator.config.code.live import describe
from aggregator.config.code.source import statements_behind

_known: dict[str, tuple[object, str]] = {}
"""A loaded module keeps its digest, since editing its file doesn't change the code that runs."""


def code_digest(function: Callable[..., Any], import_path: str | None) -> str:
    """The source also shows how an object was made, so prefer it where a path leads to it."""
    module_name, _, name = (import_path or "").partition(":")
    if not name:
        module_name, _, name = module_name.rpartition(".")
    if (module := sys.modules.get(module_name)) is None:
        return _digest(describe(function))
    path = f"{module_name}:{name}"
    if path not in _known or _known[path][0] is not module.__spec__:
        statements = statements_behind(module_name, name.partition(".")[0])
        _known[path] = module.__spec__, _digest([name, statements or describe(function)])
    return _known[path][1]


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
