"""Find the items of an edited output's rows, which may have been sorted or deleted.

A spreadsheet saves the item 007 as 7. So a row is an item only if no other item of the job's input
could have become that row.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from aggregator._errors import InputError
from aggregator.ensemble.answers import Ints
from aggregator.job.description import JobDescription
from aggregator.job.scan import with_endings
from aggregator.review.project import Project, Request, open_project
from aggregator.tables import ReadOptions, Table
from aggregator.tables.delimited import unescaped
from aggregator.tables.names import distinct, input_name, matches
from aggregator.tables.retyping import (
    ANY_NUMBER,
    bracketed,
    is_untouched_number,
    values_of,
    values_shown,
)
from aggregator.tables.values import as_text

_Key = tuple[str, ...]
"""The cells that make an item."""
_Origins = dict[_Key, list[int]]
"""The items that may have become a row, each with the journal's ids for it."""


def ids_of_items(request: Request, edited: Table, rows: Ints) -> Ints:
    """For `classify`: return the journal's id for each of these rows, or 0."""
    with open_project(replace(request, reading=ReadOptions(request.reading.columns))) as project:
        origins = _origins(project, project.table.item_positions, edited, rows)
        reviewed = {item for item, x in project.store.labels.reviews().items() if x.given}
    ids = np.zeros(len(rows), np.int64)
    for n, items in enumerate(origins):
        if len(items) == 1:
            # Of the rows that hold one item, the one with a review speaks for all.
            ids[n] = max(*items.values(), key=reviewed.__contains__)
    return ids


def ids_in_answers(request: Request, job: JobDescription, edited: Table, rows: Ints) -> Ints:
    """The same for `combine`, where like rows are separate items. `request` names the output."""
    assert job.combined is not None
    origins: list[_Origins] = [{} for _ in rows]
    if (key := job.combined.layout.key) and job.source and job.source.is_file():
        original = replace(request, source=None, reading=ReadOptions(key))
        with suppress(InputError), open_project(original) as project:
            origins = _origins(project, range(len(key)), edited, rows)
    ids, undecided = np.zeros(len(rows), np.int64), []
    for n, items in enumerate(origins):
        match list(items.values()):
            case [[only]]:
                ids[n] = only
            case [] | [_]:
                undecided.append(n)
    if undecided:  # The table's own reader can tell like rows apart, by their places and answers.
        with open_project(request) as project:
            id_at = _ids_by_position(project)
        ids[undecided] = [id_at.get(row, 0) for row in rows[undecided].tolist()]
    return ids


def _origins(project: Project, theirs: Sequence[int], edited: Table, rows: Ints) -> list[_Origins]:
    """`theirs` are the positions of the items' columns in the project's table."""
    ours, names = [], distinct(project.table.columns)
    for name in (names[position] for position in theirs):
        renamed = input_name(name)
        was_renamed = matches(renamed, edited.columns) and not matches(renamed, names)
        ours.append(edited.position_of(renamed if was_renamed else name))
    keys = [_key(cells, ours) for cells in edited.cells_of_rows(rows.tolist())]
    saved, id_at = _SavedKeys(keys), _ids_by_position(project)
    found: dict[_Key, _Origins] = {key: {} for key in keys}
    for position, row in enumerate(project.table.rows(with_items=False)):
        if position in id_at:
            for key in saved.made_from(original := _key(row.cells, theirs)):
                found[key].setdefault(original, []).append(id_at[position])
    for key, items in found.items():
        # A spreadsheet never only reorders a cell, so 2024-01-02 was not 2024-02-01.
        if key in items:
            found[key] = {x: items[x] for x in items if x == key or _signs(x) != _signs(key)}
    return [found[key] for key in keys]


def _signs(key: _Key) -> list[list[str]]:
    return [sorted(text) for text in key]


class _SavedKeys:
    """The edited rows' keys, to be looked up one cell at a time."""

    def __init__(self, keys: Iterable[_Key]) -> None:
        self._next: dict[tuple[_Key, Hashable], set[_Key]] = defaultdict(set)
        for key in keys:
            for n, text in enumerate(key):
                values = () if is_untouched_number(text) else values_shown(text) - {ANY_NUMBER}
                for form in (text, *values):
                    self._next[key[:n], form].add(key[: n + 1])

    def made_from(self, original: _Key) -> set[_Key]:
        starts: set[_Key] = {()}
        for text in original:
            forms = text, bracketed(text), *values_of(text)
            starts = {x for start in starts for f in forms for x in self._next.get((start, f), ())}
            if not starts:
                break
        return starts


def _ids_by_position(project: Project) -> dict[int, int]:
    return dict(zip(project.positions.tolist(), project.worklist.ids.tolist(), strict=True))


def _key(cells: Sequence[Any], positions: Sequence[int]) -> _Key:
    texts = (with_endings(unescaped(as_text(cells[n])), "\n") for n in positions)
    return tuple(unicodedata.normalize("NFC", text).strip() for text in texts)
