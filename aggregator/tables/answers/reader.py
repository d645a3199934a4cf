"""Turn columns of cells into checked answers. Data frames and files share this."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import ConfigError, InputError
from aggregator._validation import check_names
from aggregator.ensemble.answers import GAP, Ints
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.ensemble.table import LONG_COLUMNS
from aggregator.tables.answers import shapes
from aggregator.tables.answers.cells import ColumnAnswers, read_column, read_probabilities
from aggregator.tables.answers.classes import (
    Matcher,
    caller_values,
    find_classes,
    given_classes,
    is_number,
    stray_notes,
)
from aggregator.tables.answers.columns import Coded, Columns, is_short, name_of
from aggregator.tables.names import fold, listed, matches

_IF_WIDE = "if each provider has a column of its own, give `providers` in place of `long`"
_FEWEST_TO_JUDGE = 3


@dataclass(frozen=True, kw_only=True)
class TableAnswers:
    answers: SparseAnswers
    providers: tuple[str, ...]
    classes: tuple[str, ...]
    values: tuple[Any, ...]
    """The classes in the caller's own type."""
    long: tuple[str, ...] | None
    """In long form, the columns of items, providers and answers."""
    items: Coded | None
    """In long form, the items' ids, and the item that each row is about."""
    matcher: Matcher
    doubts: list[str]

    @property
    def first_rows(self) -> Ints:
        """(items,): the row in which each item first appears."""
        if self.items is None:
            return np.arange(self.answers.n_items)
        return np.unique(self.items.codes, return_index=True)[1]

    @property
    def notes(self) -> list[str]:
        """What was assumed, which the user must be shown. Reading true labels may add to it."""
        return [*self.doubts, *self.matcher.notes]


def read_table(
    columns: Columns,
    providers: Iterable[Any] | None = None,
    *,
    long: Iterable[Any] | None = None,
    classes: Iterable[Any] | None = None,
    other_columns: Iterable[str] = (),
    more_classes: Iterable[str] = (),
    declared_classes: Callable[[Sequence[str]], Sequence[Any] | None] = lambda _: None,
    is_for_learning: bool = True,
) -> TableAnswers:
    """`other_columns` hold no answers. New rows, which teach nothing, may have one answer each.

    `declared_classes` takes the columns of answers, and gives the classes that their type lists.
    `more_classes` join those that the data has, if none are given.
    """
    if providers is not None and long is not None:
        raise ConfigError("give `providers` or `long`, but not both")
    if not columns.n_rows:
        raise InputError("the table has no rows; give at least one answer")
    if providers is None and long is None and has_long_columns(columns):
        long = LONG_COLUMNS
    others = [columns.position_of(name) for name in other_columns]
    long_names = None if long is None else _long_names(columns, long)
    names = long_names[2:] if long_names else _provider_names(columns, providers, others)
    classes = declared_classes(names) if classes is None else classes
    given = None if classes is None else given_classes(classes)
    known, items, who = list(given) if given else None, None, None
    slips: list[str] = []
    if long_names:
        items, who, read = _read_long(columns, long_names, known, is_for_learning)
        names = tuple(who.values)
        slips = [*_respelt(items, long_names[0], columns), *_respelt(who, long_names[1], columns)]
    else:
        read = _read_wide(columns, names, others, known)
        if known is None:
            shapes.check_wide(read, columns.n_rows, are_named=providers is not None)
    found, doubts = (known, []) if known else find_classes(read, columns, more_classes)
    matcher = Matcher(found, are_given=given is not None)
    rows, positions, given_answers = _entries(read, matcher, columns)
    if items is not None and who is not None:
        _check_pairs(rows, items, who, read[0].labels, columns)
        rows, positions = items.codes[rows], who.codes[rows]
    if is_for_learning and not len(rows):
        raise InputError("the table holds no answers; check that these are the right columns")
    order = np.argsort(rows, kind="stable")
    answers = SparseAnswers(
        items=rows[order],
        providers=positions[order],
        given=given_answers[order],
        n_items=columns.n_rows if items is None else len(items.values),
        n_providers=len(names),
        n_classes=len(found),
    )
    is_text = given is None or all(isinstance(value, str) for value in given.values())
    return TableAnswers(
        answers=answers,
        providers=names,
        classes=tuple(found),
        values=caller_values(found, read) if is_text else _one_type(given or {}),
        long=long_names,
        items=items,
        matcher=matcher,
        doubts=slips if given else [*slips, *doubts, *stray_notes(answers, found)],
    )


def check_order(table: TableAnswers) -> None:
    """Refuse to take the order of the alphabet for an order of grades."""
    if not table.matcher.are_given and not all(map(is_number, table.classes)):
        raise ConfigError(
            "with `ordinal`, the order of labels that are not numbers is unknown; "
            "give `classes`, from the lowest grade to the highest"
        )


def has_long_columns(columns: Columns) -> bool:
    return all(matches(name, columns.names) for name in LONG_COLUMNS)


def _one_type(classes: dict[str, Any]) -> tuple[Any, ...]:
    """A column of labels can't hold numbers beside text."""
    kinds = set(map(type, classes.values()))
    if kinds == {int, float}:
        return tuple(map(float, classes.values()))
    return tuple(classes.values() if len(kinds) == 1 else classes)


def _listed(names: Iterable[Any], what: str) -> list[str]:
    if isinstance(names, str | bytes | Set) or not isinstance(names, Iterable):
        raise ConfigError(f"{what} must be a list of names, not a {type(names).__name__}")
    return list(check_names([str(name) for name in names], what))


def _provider_names(
    columns: Columns, providers: Iterable[Any] | None, others: list[int]
) -> tuple[str, ...]:
    names = (
        shapes.find_providers(columns, others)
        if providers is None
        else _listed(providers, "providers")
    )
    if not names:
        raise ConfigError("there are no providers; name their columns with `providers`")
    if set(LONG_COLUMNS) <= set(map(fold, names)):
        raise InputError(
            "task, worker and label are not providers, since each row is one answer; "
            "give them as `long` in place of `providers`"
        )
    return tuple(names)


def _read_wide(
    columns: Columns, names: Sequence[str], others: list[int], classes: list[str] | None
) -> list[ColumnAnswers]:
    read, taken = [], set(others)
    for name in names:
        found = shapes.probability_columns(columns.names, name, names)
        found = {j: key for j, key in found.items() if j not in others}
        if classes:
            matcher = Matcher(classes, are_given=True)
            found = {j: key for j, key in found.items() if matcher.find(key) not in (None, GAP)}
        if len(found) > 1 and not matches(name, columns.names):
            read.append(read_probabilities(columns, name, found))
            continue
        if (position := columns.position_of(name)) in taken:
            raise InputError(f"column {name!r} is named twice; give each column one role")
        taken.add(position)
        read.append(read_column(columns, position, classes))
    return read


def _long_names(columns: Columns, long: Iterable[Any]) -> tuple[str, ...]:
    positions = [columns.position_of(name) for name in _listed(long, "long")]
    if len(positions) != 3 or len(set(positions)) != 3:
        raise ConfigError("long must name three columns: the item, the provider and the answer")
    return tuple(columns.names[position] for position in positions)


def _read_long(
    columns: Columns, long: Sequence[str], classes: list[str] | None, is_for_learning: bool
) -> tuple[Coded, Coded, list[ColumnAnswers]]:
    items, workers = (columns.coded(columns.position_of(name)) for name in long[:2])
    for coded, name, what in zip((items, workers), long, ("item", "provider"), strict=False):
        if (coded.codes == GAP).any():
            raise InputError(
                f"{columns.place(coded.first_row(GAP))} has no {what} in column {name!r}; "
                f"fill it in or drop the row, or {_IF_WIDE}"
            )
    if is_for_learning and len(items.values) == columns.n_rows >= _FEWEST_TO_JUDGE:
        raise InputError(
            f"no item in column {long[0]!r} comes twice, so there is nothing to combine; {_IF_WIDE}"
        )
    if is_for_learning and len(workers.values) == columns.n_rows > 20:
        raise InputError(
            f"no provider in column {long[1]!r} comes twice, so it looks like an id or a text; "
            "give `long` the columns of items, providers and answers, in that order"
        )
    names = Coded.of([name_of(value) for value in workers.values])
    answers = read_column(columns, columns.position_of(long[2]), classes)
    if classes is None:
        shapes.check_labels(answers, "give `long` the item, provider and answer, in that order")
    return items, Coded(names.values, workers.mapped(names.codes)), [answers]


def _respelt(ids: Coded, name: str, columns: Columns) -> list[str]:
    """Return a note if two ids differ in a way that nobody sees. Case may well tell ids apart."""
    seen: dict[str, int] = {}
    for code, value in enumerate(ids.values):
        spelling = name_of(unicodedata.normalize("NFKC", str(value)).strip())
        if (first := seen.setdefault(spelling, code)) != code:
            places = " and ".join(columns.place(ids.first_row(each)) for each in (first, code))
            return [
                f"in column {name!r}, {places} look alike but are spelt differently, so they "
                "count as two; if they are one, spell them alike"
            ]
    return []


def _entries(
    read: list[ColumnAnswers], matcher: Matcher, columns: Columns
) -> tuple[Ints, Ints, Any]:
    """Return each answer's row, its position in `read`, and its class or probabilities."""
    has_shares, k = any(each.keys for each in read), len(matcher.classes)
    rows, given = [], []
    for each in read:
        votes = matcher.match(each.labels, "the answer", partial(columns.cell, each.name))
        is_vote = votes != GAP
        shares = np.zeros((len(votes), 0)) if each.shares is None else each.shares
        rows.append(own := np.flatnonzero(is_vote | shares.any(axis=1)))
        if not has_shares:
            given.append(votes[own])
            continue
        given.append((votes[own, None] == np.arange(k)).astype(np.float64))
        for position, column in zip(matcher.match_keys(each), shares.T, strict=True):
            given[-1][:, position] += column[own]
    positions = np.repeat(np.arange(len(read)), [*map(len, rows)])
    return np.concatenate(rows), positions, np.concatenate(given)


def _check_pairs(rows: Ints, items: Coded, workers: Coded, labels: Coded, columns: Columns) -> None:
    """Only `rows` hold answers. An empty answer beside a real one is no repeat."""
    pairs = items.codes[rows] * len(workers.values) + workers.codes[rows]
    order = np.argsort(pairs, kind="stable")
    (repeats,) = np.nonzero(np.diff(pairs[order]) == 0)
    if not len(repeats):
        return
    earliest = repeats[order[repeats + 1].argmin()]
    first, second = rows[order[earliest : earliest + 2]].tolist()
    name = workers.values[workers.codes[first]]
    # If the columns were named in the wrong order, this one may hold the items.
    is_safe = is_short(name) and len(workers.values) <= len(items.values)
    who = f"the provider {listed([name])}" if is_safe else "one provider"
    advice = "keep one answer for each item and provider"
    if 4 * len(repeats) > len(rows):
        in_order = f"{advice}, and check that `long` names the item, provider and answer in turn"
        advice = _IF_WIDE if shapes.looks_wide(workers, labels) else in_order
    raise InputError(
        f"{who} answers the same item twice, in {columns.place(first)} and {columns.place(second)}"
        + (f", and there are {len(repeats):,} such repeats" if len(repeats) > 1 else "")
        + f"; {advice}"
    )
