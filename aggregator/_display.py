"""Rows of text as a table, for a terminal or a notebook. The first row holds the headings."""

from dataclasses import fields, is_dataclass
from html import escape
from itertools import compress
from typing import Any

Rows = list[list[str]]
OPTIONAL = {"is_optional": True}
"""Marks a dataclass field that only some tasks use. It is not shown while it is empty."""


def as_text(*parts: Rows | str) -> str:
    return "\n".join(_text_of(part) for part in parts if part).rstrip()


def _text_of(part: Rows | str) -> str:
    if isinstance(part, str):
        return part
    rows = _without_empty_columns(part)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows if row)


def as_html(*parts: Rows | str) -> str:
    return "".join(_html_of(part) for part in parts if part)


def _html_of(part: Rows | str) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    headings, *rows = _without_empty_columns(part)
    html = [_html_row(headings, "th"), *(_html_row(row, "td") for row in rows)]
    return f"<table>{''.join(html)}</table>"


def _html_row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def shown_fields(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields, but for the hidden ones and the empty optional ones."""
    shown = {}
    for each in fields(record):
        value = getattr(record, each.name)
        is_unused = each.metadata and (value is None or value == {})
        if each.repr and not is_unused:
            shown[each.name] = value
    return shown


def as_json(value: Any) -> Any:
    """Turn dataclasses, at any depth, into dicts."""
    if is_dataclass(value):
        value = shown_fields(value)
    if isinstance(value, dict):
        return {name: as_json(part) for name, part in value.items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


def percent(share: float | None, places: int = 0) -> str:
    """Never round some to none, or most to all."""
    if share is None:
        return "\N{EN DASH}"
    step = 10.0 ** -(places + 2)
    if 1e-12 < share <= step / 2:
        return f"<{step:.{places}%}"
    return f">{1 - step:.{places}%}" if 1 - step / 2 <= share < 1 - 1e-12 else f"{share:.{places}%}"


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _without_empty_columns(rows: Rows) -> Rows:
    is_used = [any(column[1:]) for column in zip(*rows, strict=True)]
    return [list(compress(row, is_used)) for row in rows]
