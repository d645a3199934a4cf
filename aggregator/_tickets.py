"""A ticket names one request about one item, in any process. It is written in hexadecimal.

It holds the item's keyed hash, a random number, what was served, when, and a checksum. So
whichever replica is given the true label can tell whether the served one was right.

The usual label has a fixed place, and each question that got another label has an entry of its
own. The usual label is tied to the questions' names. Otherwise a renamed question, whose entry is
no longer recognised, would seem to have got it.
"""

import secrets
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

_KEY, _SERVED, _SELECTIVE = slice(16), slice(31, 39), 39
_MICROSECONDS, _ENTRIES_START, _WIDTH = slice(40, 54), 54, 8


def new_ticket(
    fingerprint: bytes | None = None,
    usual: str | None = None,
    is_selective: bool = False,
    time: float = 0,
    served: Mapping[str, str | None] | None = None,
) -> str:
    """`served` has each question's label."""
    key, served = (fingerprint or secrets.token_bytes(8)).hex()[_KEY], served or {}
    fixed = _usual_entry(served, usual or "")
    start = f"{key}{secrets.randbits(60):015x}{fixed}{is_selective:d}{int(time * 1e6):014x}"
    for question, label in served.items():
        if label is not None and label != usual:
            start += _entry(question, label)
    return start + _checksum(start)


def was_issued(ticket: str) -> bool:
    """Say whether some aggregator made this ticket, as opposed to a slip of the caller's."""
    start, end = ticket[:-_WIDTH], ticket[-_WIDTH:]
    return len(start) >= _ENTRIES_START and end == _checksum(start)


def item_key(ticket: str) -> str:
    """Return what the tickets of all requests about one item share."""
    return ticket[_KEY] if was_issued(ticket) else ticket


def served_label(
    ticket: str, question: str, classes: Sequence[str], all_questions: Iterable[str]
) -> str | None:
    if not was_issued(ticket):
        return None
    usual = _by_checksum(tuple(all_questions), tuple(classes)).get(ticket[_SERVED])
    entries = {ticket[n : n + _WIDTH] for n in range(_ENTRIES_START, len(ticket) - _WIDTH, _WIDTH)}
    listed = (name for name in classes if _entry(question, name) in entries)
    return next(listed, usual) if entries else usual


def was_selective(ticket: str) -> bool:
    return was_issued(ticket) and ticket[_SELECTIVE] == "1"


def issued_at(ticket: str) -> float:
    """Return the Unix time of the request, or 0 if that is unknown."""
    return int(ticket[_MICROSECONDS], 16) / 1e6 if was_issued(ticket) else 0


@lru_cache(maxsize=8)
def _by_checksum(questions: tuple[str, ...], classes: tuple[str, ...]) -> dict[str, str]:
    return {_usual_entry(questions, name): name for name in classes}


def _usual_entry(questions: Iterable[str], label: str) -> str:
    """A lone question has no name, so its entry is the label's own checksum."""
    return _checksum("\0".join(sorted(questions)) + label)


def _entry(question: str, label: str) -> str:
    return _checksum(f"{question}\0{label}")


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"
