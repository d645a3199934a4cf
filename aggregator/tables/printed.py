"""Lists and mappings as JSON, Python, NumPy, R and databases print them."""

import ast
import json
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from aggregator.protocols.reply_text import FENCE
from aggregator.tables.values import plain

_CONTAINER = re.compile(
    r"""(?:array|tensor|list|set|frozenset|c)\((.*?)(?:, dtype=\S{1,20})?\)"""
    r"""|(\[.*\]|\{.*\}|\(['"].*\))""",
    re.DOTALL,
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(('[^']*'|[^()]*)\)")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = r"[-+]?\d[\d.]*(?:e[-+]?\d+)?|True|False"
# NumPy prints only a space between elements.
_ELEMENT = re.compile(rf"({_QUOTED}|{_NUMBER})(?:\s*,\s*|\s+|$)")
_FAULTS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def parsed(cell: Any) -> Any:
    """Return the list or the dict that a cell holds or prints, or else the cell itself."""
    if isinstance(cell, str):
        cell = _from_text((FENCE.sub("", cell) if "```" in cell else cell).strip())
    match cell := plain(cell):
        case {"choices": list(choices)}:  # As Label Studio writes a label.
            return choices
        case Mapping():
            return dict(cell)
        case [(str() | int(), _), *_] if all(type(x) is tuple and len(x) == 2 for x in cell):
            return dict(cell)  # Arrow gives a map as a list of pairs.
        case [{"label": str(), "score": _}, *_]:  # As a Hugging Face pipeline gives them.
            with suppress(KeyError, TypeError):
                return {each["label"]: each["score"] for each in cell}
        case list() | tuple() | Set():
            return [*map(plain, cell)]
    return cell


def _from_text(text: str) -> Any:
    if text in ("()", "{}", "character(0)"):
        return []
    if not (container := _CONTAINER.fullmatch(text)):
        return text
    with suppress(*_FAULTS):
        return json.loads(text)
    inner = _NUMPY_SCALAR.sub(r"\1", container[2] or container[1]).strip()
    with suppress(*_FAULTS):
        rest = inner[1:-1].strip() if inner.startswith(("[", "{", "(")) else inner
        elements, end = [], 0
        while element := _ELEMENT.match(rest, end):
            elements.append(ast.literal_eval(element[1]))
            end = element.end()
        return elements if end == len(rest) else ast.literal_eval(inner)
    return text
