"""Read the values that put rows into groups."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

from aggregator._errors import InputError
from aggregator._text import visible
from aggregator.fit.dataset import Groups

MOST_GROUPS = 200
NO_VALUE = "(empty)"


def read_groups(values: Any, n_items: int) -> Groups:
    """For a list, an array or a series that has a value for each item."""
    if (
        isinstance(values, str | Mapping)
        or not isinstance(values, Collection)
        or len(values) != n_items
    ):
        raise InputError(f"by must have one value for each of the {n_items:,} items")
    return groups_of(map(_name_of, values), "by")


def groups_of(names: Iterable[str], what: str) -> Groups:
    """The groups are in the order of their names, and names that look the same are one group.

    `what` names the values in an error.
    """
    places: dict[str, int] = {}
    spellings: dict[str, str] = {}
    of_rows = []
    for written in names:
        name = spellings.setdefault(visible(written), normalize("NFC", written).strip())
        of_rows.append(places.setdefault(name or NO_VALUE, len(places)))
        if len(places) > MOST_GROUPS:
            raise InputError(
                f"{what} has over {MOST_GROUPS} different values, which are too many groups to "
                "measure; give a coarser column, such as the month in place of the day"
            )
    in_order = sorted(places, key=_sort_key)
    ranks = np.array([in_order.index(name) for name in places], np.int64)
    return Groups(tuple(in_order), ranks[np.array(of_rows, np.int64)])


def _name_of(value: Any) -> str:
    if value is None or (str(value) in ("nan", "<NA>", "NaT") and not isinstance(value, str)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sort_key(name: str) -> tuple[bool, bool, float, str]:
    """Numbers come in their own order, and the rows that have no value come last."""
    is_number = name.removeprefix("-").replace(".", "", 1).isdecimal()
    return name == NO_VALUE, not is_number, float(name) if is_number else 0, name
