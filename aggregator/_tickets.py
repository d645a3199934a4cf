"""A ticket names one request about one item, in any process. It is written in hexadecimal.

It holds the item's keyed hash, a random number, what was served, when, and a checksum. So
whichever replica is given the true label can tell whether the served one was right.

One served label has a fixed place. Each question that got another has an entry before the checksum.
"""

import secrets
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

_KEY, _SERVED, _SELECTIVE = slice(16), slice(31, 39), 39
_MICROSECONDS, _ENTRIES_START, _WIDTH = slice(40, 54), 54, 8


def new_ticket(
    fingerprint: bytes | None = None,
    served: str | None = None,
    is_selective: bool = False,
    time: float = 0,
    by_question: Mapping[str, str | None] | None = None,
) -> str:
    key = (fingerprint or secrets.token_bytes(8)).hex()[_KEY]
    start = f"{key}{secrets.randbits(60):015x}{_checksum(served or '')}{is_selective:d}"
    start += f"{int(time * 1e6):014x}"
    for question, label in (by_question or {}).items():
        if label is not None and label != served:
            start += _entry(question, label)
    return start + _checksum(start)


def was_issued(ticket: str) -> bool:
    """Say whether some aggregator made this ticket, as opposed to a slip of the caller's."""
    start, end = ticket[:-_WIDTH], ticket[-_WIDTH:]
    return len(start) >= _ENTRIES_START and end == _checksum(start)


def item_key(ticket: str) -> str:
    """Return what the tickets of all requests about one item share."""
    return ticket[_KEY] if was_issued(ticket) else ticket


def served_label(ticket: str, question: str, classes: Sequence[str]) -> str | None:
    if not was_issued(ticket):
        return None
    usual = _by_checksum(tuple(classes)).get(ticket[_SERVED])
    entries = {ticket[n : n + _WIDTH] for n in range(_ENTRIES_START, len(ticket) - _WIDTH, _WIDTH)}
    listed = (name for name in classes if _entry(question, name) in entries)
    return next(listed, usual) if entries else usual


def was_selective(ticket: str) -> bool:
    return was_issued(ticket) and ticket[_SELECTIVE] == "1"


def issued_at(ticket: str) -> float:
    """Return the Unix time of the request, or 0 if that is unknown."""
    return int(ticket[_MICROSECONDS], 16) / 1e6 if was_issued(ticket) else 0


@lru_cache(maxsize=8)
def _by_checksum(classes: tuple[str, ...]) -> dict[str, str]:
    return {_checksum(name): name for name in classes}


def _entry(question: str, label: str) -> str:
    return _checksum(f"{question}\0{label}")


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
