"""Draw a small, seeded sample from a collection or an iterator of any length."""

import random
from collections.abc import Iterable, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from aggregator._errors import InputError
from aggregator._validation import suggest
from aggregator.ensemble.answers import Bools, Ints

# An endless iterator must end in an error, not a hang.
MOST_READ = 10_000_000

LabelledItems = tuple[Iterable[Any], Iterable[Any]]
"""`(items, labels)`"""
Seed = Annotated[int, Field(ge=0, strict=True)]


@dataclass(frozen=True)
class DomainSample:
    """Items in random order, so that any prefix is a fair sample too."""

    items: list[Any] = field(repr=False)
    positions: Ints
    drawn_from: int


@dataclass(frozen=True)
class LabelledSample:
    items: list[Any] = field(repr=False)
    labels: Ints
    has_class: Bools
    """(K,): which classes occur in the whole source, sampled or not."""


def as_rows(items: Any, place: str) -> Iterable[Any]:
    """Refuse what would be read a character or a key at a time, and unwrap a data frame."""
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputError(
            f"{place} must be a list, an array or an iterator, not a {type(items).__name__}"
        )
    return np.atleast_1d(np.asarray(items)) if hasattr(items, "__array__") else items


def draw(items: Any, size: int, seed: int, place: str) -> DomainSample:
    rows = as_rows(items, place)
    rng = np.random.default_rng(seed)
    if isinstance(rows, Sequence | np.ndarray):
        total = len(rows)
        positions = rng.choice(total, min(size, total), replace=False).tolist()
        kept = [(position, rows[position]) for position in positions]
    else:
        kept, total = _reservoir(rows, size, seed, place)
        rng.shuffle(kept)
    if not kept:
        raise InputError(f"{place} is empty; give at least one item")
    return DomainSample([item for _, item in kept], np.array([at for at, _ in kept]), total)


def draw_labelled(
    source: Any, classes: Sequence[str], size: int, seed: int, place: str
) -> LabelledSample:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise InputError(f"{place} must be a pair, (items, labels)")
    sample = draw(source[0], size, seed, place)
    column_of = {name: column for column, name in enumerate(classes)}
    columns = []
    for position, label in enumerate(as_rows(source[1], f"the labels of {place}")):
        if (column := column_of.get(str(label))) is None:
            # Not quoted: if two columns were mixed up, the label is an item.
            raise InputError(
                f"label {position} of {place} is none of the classes; {suggest(label, classes)}"
            )
        columns.append(column)
        if position == sample.drawn_from:
            break
    if len(columns) != sample.drawn_from:
        raise InputError(
            f"{place} has {sample.drawn_from} items and "
            f"{len(columns) if len(columns) < sample.drawn_from else 'more'} labels; "
            "give one label for each item"
        )
    labels = np.array(columns)
    has_class = np.bincount(labels, minlength=len(classes)) > 0
    return LabelledSample(sample.items, labels[sample.positions], has_class)


def _reservoir(
    items: Iterable[Any], size: int, seed: int, place: str
) -> tuple[list[tuple[int, Any]], int]:
    chance = random.Random(seed).random
    kept: list[tuple[int, Any]] = []
    total = 0
    for total, item in enumerate(items, start=1):
        if total > MOST_READ:
            raise InputError(
                f"{place} has more than {MOST_READ:,} items; cut it short with itertools.islice"
            )
        # An item is copied, since an iterator may fill one buffer again and again.
        if len(kept) < size:
            kept.append((total - 1, deepcopy(item)))
        elif (slot := int(chance() * total)) < size:
            kept[slot] = total - 1, deepcopy(item)
    return kept, total
