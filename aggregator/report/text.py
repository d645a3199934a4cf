"""Figures and users' names, as the page writes them."""

import re
from datetime import UTC, datetime

from markupsafe import Markup, escape

from aggregator._audit import Estimate
from aggregator._display import percent

LONGEST_NAME = 64
_MOST_PIECES = 24
# Controls, surrogates, and whatever breaks or reorders a line. Joiners stay: scripts need them.
_UNRULY = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUOTED = re.compile(r"""((?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`)""")


def legible(text: str) -> str:
    """Cut from the middle, since long names often differ only at the end."""
    if len(text) > LONGEST_NAME:
        text = f"{text[: LONGEST_NAME // 2]}…{text[1 - LONGEST_NAME // 2 :]}"
    return _UNRULY.sub(lambda match: ascii(match[0])[1:-1], text)


def name(text: str) -> Markup:
    """Isolate a name, so that its direction leaves its neighbours alone."""
    return Markup("<bdi>{}</bdi>").format(legible(text).strip())


def sentence(message: str, *, whole: bool = False) -> Markup:
    """Set one of the library's messages, which put names in quotes and settings in backticks."""
    pieces = [
        _quoted(piece) if position % 2 else escape(piece)
        for position, piece in enumerate(
            _QUOTED.split(message[:1].upper() + message[1:].removesuffix("."))
        )
    ]
    if len(pieces) > _MOST_PIECES and not whole:
        pieces[_MOST_PIECES - 8 : -6] = [escape(", …, ")]
    return Markup("").join(pieces) + "."


def _quoted(piece: str) -> Markup:
    if piece[0] == "`":
        return Markup("<code>{}</code>").format(piece[1:-1])
    return name(re.sub(r"""\\([\\'"])""", r"\1", piece[1:-1]))


def between(estimate: Estimate) -> str:
    if estimate.is_exact:
        return "exact"
    return f"{percent(estimate.low, 1)} to {percent(estimate.high, 1)}"


def points(change: float) -> str:
    return (
        f"{100 * change:+.1f}".replace("-", "\N{MINUS SIGN}") if round(100 * change, 1) else "0.0"
    )


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def count(number: int, noun: str = "", plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}" if noun else f"{number:,}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def amount(cost: float) -> str:
    """Prices are in the user's own unit, so there is no currency sign."""
    if 0 < cost < 0.00005:
        return "<0.0001"
    return f"{cost:,.{4 if 0 < cost < 1 else 2}f}"
