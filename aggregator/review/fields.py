"""An item as the texts and images that a reviewer reads."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from string import ascii_letters, digits
from typing import Any, NamedTuple

from pydantic_core import from_json

from aggregator.review.pictures import is_image
from aggregator.tables.values import as_text

_MOST_CHARACTERS, _START, _MOST_IN_START, _SHORTEST_TEMPLATE = 100_000, 200, 5, 60
_OPENING = re.compile(r"\s*[\[{]")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\[\s*\]|\{\s*\}|[\[\]{},:]|[^\s"\[\]{},:]+')
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})++")


class Field(NamedTuple):
    name: str
    text: str
    """For an image, its path if it has one."""
    image: bytes | Path | None = None

    def shown(self) -> dict[str, Any]:
        if self.image is not None:
            # Folders are often named after classes, which would sway the reviewer.
            file = PureWindowsPath(self.text).name or None
            return {"name": self.name, "text": None, "is_json": False, "file": file}
        is_json = _is_json(self.text)
        text = _indented(self.text) if is_json else _cut(self.text, _MOST_CHARACTERS)
        return {"name": self.name, "text": text, "is_json": is_json, "file": None}

    def __repr__(self) -> str:
        return "Field()"


def fields_of(item: Any) -> list[Field]:
    if isinstance(item, dict) and not _is_named_file(item):
        return [field for name, value in item.items() for field in _fields(name, value)]
    return list(_fields("", item))


def templates_of(items: Iterable[list[Field]]) -> dict[str, str]:
    """Return, by field, a long opening that these items share before they differ."""
    texts: dict[str, set[str]] = {}
    for fields in items:
        for field in fields:
            texts.setdefault(field.name, set()).add(field.text[:_MOST_CHARACTERS])
    shared = {name: _shared_words(min(each), max(each)) for name, each in texts.items()}
    return {name: text for name, text in shared.items() if len(text) >= _SHORTEST_TEMPLATE}


def summary(fields: list[Field], templates: Mapping[str, str]) -> str:
    """Return the start of each field. Prose comes first, since an id says little to a reader."""
    starts = [_start(field.text, templates.get(field.name, "")) for field in fields]
    starts = sorted(filter(None, starts), key=_likeness_to_prose, reverse=True)[:_MOST_IN_START]
    if not starts:
        sizes = [len(field.image) for field in fields if isinstance(field.image, bytes)]
        return f"(an image of {sizes[0]:,} bytes)" if sizes else ""
    # The longest are cut first, so that a long field which many items share hides no other.
    width = _START
    while sum(min(len(start), width) for start in starts) > _START:
        width -= 1
    return " · ".join(start if len(start) < width else f"{start[:width]}…" for start in starts)


def _shared_words(first: str, last: str) -> str:
    """Return what comes before the word in which they differ, if there is one."""
    pairs = enumerate(zip(first, last, strict=False))
    return first[: next((n for n, (a, b) in pairs if a != b), 0)].rstrip(ascii_letters + digits)


def _start(text: str, template: str) -> str:
    if template and text.startswith(template):
        text = "…" + text.removeprefix(template)
    return " ".join(text.lstrip()[: 50 * _START].split())[:_START]


def _likeness_to_prose(text: str) -> tuple[bool, int]:
    n_letters = sum(map(str.isalpha, text))
    return n_letters > 0 and (" " in text or not text.lstrip("…").isascii()), n_letters


def _fields(name: str, value: Any) -> Iterator[Field]:
    if isinstance(value, str):
        is_escaped = "\\u" in value and _is_json(value)
        yield Field(name, _ESCAPES.sub(_unescaped, value) if is_escaped else value)
    elif isinstance(value, bytes):
        yield _of_bytes(name, value, "")
    elif _is_named_file(value):
        yield _of_bytes(name, value["bytes"], as_text(value["path"]))
    elif _holds_bytes(value):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _fields(f"{name} {key}".lstrip(), part)
    else:
        yield Field(name, as_text(value))


def _is_named_file(value: Any) -> bool:
    """Hugging Face's datasets keep an image in Parquet in this form."""
    has_keys = isinstance(value, dict) and value.keys() == {"bytes", "path"}
    return has_keys and isinstance(value["bytes"], bytes)


def _holds_bytes(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


def _of_bytes(name: str, content: bytes, path: str) -> Field:
    if is_image(content):
        return Field(name, path, content)
    try:
        return Field(name, content.decode())  # Some programs write text to Parquet as bytes.
    except UnicodeError:
        file = PureWindowsPath(path).name
        return Field(name, f"{file} ({len(content):,} bytes that can't be shown)".lstrip())


def _is_json(text: str) -> bool:
    """Say whether it is an object or an array. The parser refuses one that is nested too deeply."""
    try:
        return bool(_OPENING.match(text)) and from_json(text) is not None
    except (ValueError, TypeError):  # Half of a character gives a TypeError.
        return False


def _unescaped(match: re.Match[str]) -> str:
    """Many programs write JSON with a code in place of each letter outside ASCII."""
    letters: str = json.loads(f'"{match[0]}"')
    return letters if letters != "\\" and letters.isprintable() else match[0]


def _indented(text: str) -> str:
    """Change only the white space. Parsing would round numbers, and drop repeated keys."""
    parts, depth, room = [], 0, _MOST_CHARACTERS
    for match in _TOKEN.finditer(text):
        part = match[0]
        if len(part) > room:
            parts.append(_cut(text[match.start() :], max(room, 0)))
            break
        if part in ("[", "{"):
            depth += 1
        if part in ("[", "{", ","):
            part += "\n" + "  " * depth
        elif part in ("]", "}"):
            depth -= 1
            part = "\n" + "  " * depth + part
        elif part == ":":
            part += " "
        parts.append(part)
        room -= len(part)
    return "".join(parts)


def _cut(text: str, length: int) -> str:
    n_left = len(text) - length
    return text if n_left <= 0 else f"{text[:length]}… ({n_left:,} more characters)"
