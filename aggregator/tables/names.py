"""Find, list and tell apart the names of columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from aggregator._errors import InputError

# pandas and R write row numbers under no name, and read them back under one of these.
NAMELESS = re.compile(r"\s*|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_MOST_LISTED = 30
_MOST_ROWS_LISTED = 20
_LONGEST_LISTED = 40
_LONGEST_QUOTED, _MOST_WORDS_QUOTED = 30, 3


def fold(name: str) -> str:
    """Drop the differences that a person doesn't see or doesn't mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the positions of the exact matches or, without any, of the forgiving ones."""
    folded = fold(wanted)
    exact = [position for position, name in enumerate(names) if name == wanted]
    return exact or [position for position, name in enumerate(names) if fold(name) == folded]


def find_column(wanted: str, columns: Sequence[str], table: str = "the table") -> int:
    """Return a column's position. Case and spaces are ignored, unless they tell two apart."""
    found = matches(wanted, columns)
    if len(found) == 1:
        return found[0]
    names = distinct(columns)
    found = matches(wanted, names) or found
    if not found:
        raise InputError(
            f"{table} has no column {listed([wanted])}. Its columns are {listed(names)}"
        )
    if len(found) > 1:
        raise InputError(
            f"{table} has {len(found)} columns called {wanted!r}. "
            f"Name one of {listed([names[position] for position in found])}"
        )
    return found[0]


def input_name(name: str) -> str:
    """Return what an output calls an input's column whose name it needs for a result."""
    return f"input_{name.strip()}"


def unused(name: str, taken: set[str]) -> str:
    """Number `name` if its folded form is in `taken`, and add the result to `taken`."""
    candidate, number = name, 1
    while fold(candidate) in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(fold(candidate))
    return candidate


def distinct(names: Sequence[str]) -> list[str]:
    """Call a blank third name `column_3`, and a repeated `note` `note_1` and `note_2`."""
    counts = Counter(names)
    taken = set(map(fold, names))
    seen: Counter[str] = Counter()
    result = list(names)
    for position, name in enumerate(names):
        if not name.strip():
            result[position] = unused(f"column_{position + 1}", taken)
        elif counts[name] > 1:
            seen[name] += 1
            result[position] = unused(f"{name.strip()}_{seen[name]}", taken)
    return result


def is_short(text: str) -> bool:
    """Say whether a cell looks more like a label than like an item, so a message may quote it."""
    return len(text) <= _LONGEST_QUOTED and len(text.split()) <= _MOST_WORDS_QUOTED


def listed(names: Sequence[str]) -> str:
    """List names for a message. A long one is withheld, since it is more likely an item."""
    shown = [repr(name) if len(name) <= _LONGEST_LISTED else "(a long name)" for name in names]
    return _first_few(shown, _MOST_LISTED)


def listed_rows(positions: Iterable[int]) -> str:
    """List rows for a message, counted from 1."""
    return _first_few([str(position + 1) for position in positions], _MOST_ROWS_LISTED)


def _first_few(parts: Sequence[str], most: int) -> str:
    more = f" and {len(parts) - most:,} more" if len(parts) > most else ""
    return ", ".join(parts[:most]) + more
