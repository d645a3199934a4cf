"""An excerpt: what a journal or a recording knows of its own items, in a form that is easy to copy.

It has a row for each distinct item. The rows lie in parts of bounded size, named by their digests.
"""

import hashlib
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from aggregator.config.task import UNNAMED
from aggregator.config.versions import Version
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.labels import most_to_fit
from aggregator.ensemble.repeats import find_among, first_of_each
from aggregator.ensemble.table import CELLS_PER_CHUNK
from aggregator.fit.dataset import Dataset
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.array_file import ArrayFormat, Arrays
from aggregator.storage.dataset import dataset_of
from aggregator.storage.items import GONE, ItemColumns
from aggregator.storage.outcome_arrays import read_outcomes
from aggregator.storage.outcomes import CallStatus
from aggregator.storage.question import StoredQuestion
from aggregator.storage.reader import open_recording, recording_of
from aggregator.storage.recording import Recording
from aggregator.storage.reuse import (
    Origin,
    last_calls,
    last_label,
    new_items,
    origins_of,
    provider_rows,
)

DISPUTED = -2
"""Stands for the true class of an item on which its reviewers disagree."""
Names = NDArray[np.uint64]
"""Items, each by as much of its fingerprint as a service keeps."""
_NAME = np.dtype(">u8")
_FORMAT = ArrayFormat(name="smee-aggregator excerpt", what="journal", is_compressed=True)


def names_of(fingerprints: NDArray[np.bytes_]) -> Names:
    return fingerprints.astype(f"S{_NAME.itemsize}").view(_NAME).astype(np.uint64)


def fingerprints_of(names: Names) -> NDArray[np.bytes_]:
    return names.astype(_NAME).view(f"S{_NAME.itemsize}")


class Column(BaseModel):
    """One version of a provider."""

    id: int
    name: str
    version: Version | None = None
    is_current: bool = True
    """It is neither a version that was replaced, nor a candidate."""
    knows: dict[str, list[str]] = {}
    """The classes that it could name, by question."""


class Excerpt(BaseModel):
    """Its field names are stored, and so are those of its parts' arrays.

    A part has `names`, and the masks `is_learnt`, `is_local` and `is_selective` of a `Dataset`.
    For the question at place N it has `truth N`, `weights N` and `answers N`, which is by column
    and class, with zeros for a gap. If the file's job asked providers, a part also has `statuses N`
    and places in `origins` by column, and `seen` by viewer.
    """

    ticket: str
    """The file's own, which never changes. A copy of the file has the same."""
    progress: tuple[float, int] = (0, 0)
    """The time of the file's latest label, and the id of its latest outcome."""
    questions: dict[str, list[str]]
    columns: list[Column]
    viewers: list[str] = []
    origins: list[Origin] = []
    labelled: list[str] = []
    """The parts whose rows have a true label or a dispute."""
    others: list[str] = []
    """Their rows are in random order."""

    @property
    def parts(self) -> list[str]:
        return [*self.labelled, *self.others]


class _Source(NamedTuple):
    excerpt: Excerpt
    by_row: dict[str, NDArray[Any]]
    read: Callable[[Ints], dict[str, NDArray[Any]]]
    """Returns the arrays that are too large to hold for all rows."""
    labelled: Ints
    others: Ints


def make_excerpt(
    path: Path, keep: Callable[[bytes], str], *, has_asked: bool, has_earlier: bool
) -> Excerpt:
    """`keep` takes a part and returns its digest.

    If the file's job `has_asked` providers, every answer is taken, except that a job which
    `has_earlier` files leaves the items that it only reused to those. Otherwise a sample is enough.
    """
    with open_recording(path) as opened:
        if isinstance(opened, Recording):
            source = _of_arrays(opened)
        else:
            source = _of_store(opened, has_asked=has_asked, has_earlier=has_earlier)
        excerpt = source.excerpt
        n_cells = len(excerpt.columns) * sum(map(len, excerpt.questions.values()))
        size = 1 + min(CELLS_PER_CHUNK // max(n_cells, 1), MOST_SAMPLED_ITEMS)
        others = np.random.default_rng(0).permutation(source.others)
        for parts, rows in ((excerpt.labelled, source.labelled), (excerpt.others, others)):
            for start in range(0, len(rows), size):
                some = np.sort(rows[start : start + size])
                arrays = {name: values[some] for name, values in source.by_row.items()}
                parts.append(keep(pack(arrays | source.read(some))))
    return excerpt


def pack(arrays: Arrays) -> bytes:
    content = io.BytesIO()
    _FORMAT.dump(content, {}, arrays)
    return content.getvalue()


@contextmanager
def unpacking(path: Path, content: bytes) -> Iterator[Arrays]:
    """An array is unpacked each time that it is looked up. `path` is blamed for any error."""
    with _FORMAT.reading(path, content) as (_, arrays):
        yield arrays


def _of_arrays(recording: Recording) -> _Source:
    data = dataset_of(recording)
    names = _made_up_names(recording)
    is_answered = (recording.votes != GAP).any(axis=1) & ~data.is_local
    most = most_to_fit(len(recording.providers), len(recording.classes))
    labelled = np.flatnonzero(is_answered & (data.labels.classes != GAP))
    others = np.flatnonzero(is_answered & data.is_learnt & (data.labels.classes == GAP))
    by_row = {
        "names": names,
        "is_learnt": data.is_learnt,
        "is_local": data.is_local,
        "is_selective": data.is_selective,
        "truth 0": data.labels.classes,
        "weights 0": _weights(data),
    }
    return _Source(
        Excerpt(
            ticket=names[:1].tobytes().hex(),
            questions={UNNAMED: list(recording.classes)},
            columns=[Column(id=j, name=name) for j, name in enumerate(recording.providers)],
        ),
        by_row,
        lambda rows: {"answers 0": data.answers.rows(rows).dense()},
        labelled=data.answers.some_of(labelled, most, fewest=most),
        others=data.answers.some_of(others, MOST_SAMPLED_ITEMS),
    )


def _of_store(store: AnswerStore, *, has_asked: bool, has_earlier: bool) -> _Source:
    """A row that has left a job's input keeps its answers and its review."""
    current = store.items.current()
    items = store.items.read() if has_asked else current
    places, names = find_among(items.ids, current.ids), names_of(items.fingerprints)
    by_row: dict[str, NDArray[Any]] = {}
    is_labelled, is_learnt = np.zeros((2, len(names)), bool)
    for n, stored in enumerate(store.questions.values()):
        recording = recording_of(stored, current)
        data = dataset_of(recording)
        names = np.where(names == 0, np.append(_made_up_names(recording), names[:1])[places], names)
        chosen, truth = _labels(stored, items, names)
        by_row[f"truth {n}"] = truth
        by_row[f"weights {n}"] = np.append(_weights(data), 0)[places[chosen]]
        is_labelled |= truth != GAP
        is_learnt |= np.append(data.is_learnt & (recording.votes != GAP).any(axis=1), False)[places]
    by_row |= {
        "names": names,
        "is_learnt": is_learnt,
        "is_local": stored.local(items.ids)[0],
        "is_selective": store.items.are_selective(items.holders),
    }
    rows = first_of_each(names, prefer=[places >= 0, is_learnt])
    others = rows[~is_labelled[rows]]
    columns, covers = _columns(store)
    excerpt = Excerpt(
        ticket=store.items.first_ticket() or "",
        progress=(last_label(store), store.outcomes.last()),
        questions={each.name: list(each.classes) for each in store.task.questions},
        columns=columns,
    )
    if has_asked:
        excerpt.viewers = store.providers.every_name()
        seen = [store.outcomes.were_sent(items.holders, name) for name in excerpt.viewers]
        by_row["seen"] = np.array(seen, bool).reshape(len(seen), len(names)).T
        others = others[np.isin(items.holders[others], new_items(store, or_reused=not has_earlier))]
    else:
        others = data.answers.some_of(others[is_learnt[others]], MOST_SAMPLED_ITEMS)

    def read(rows: Ints) -> dict[str, NDArray[Any]]:
        return _read_calls(store, items.where(rows), excerpt, covers, has_asked=has_asked)

    return _Source(excerpt, by_row, read, rows[is_labelled[rows]], others)


def _labels(stored: StoredQuestion, items: ItemColumns, names: Names) -> tuple[Ints, Ints]:
    """Return, for each row, the row whose label stands for its item, and that label."""
    own = stored.true_labels(items.ids)
    truth = np.where(own.is_disputed, DISPUTED, own.classes)
    truth[(items.positions == GONE) & ~own.is_reviewed & ~own.is_disputed] = GAP
    is_given = truth != GAP
    prefer = [own.is_reviewed, own.teaches & is_given, own.is_disputed, is_given, own.is_drawn]
    best = first_of_each(names, prefer)
    chosen = best[find_among(names, names[best])]
    return chosen, truth[chosen]


def _columns(store: AnswerStore) -> tuple[list[Column], dict[str, Bools]]:
    """Also return the classes that each column knows, by question."""
    rows, covers = provider_rows(store), {}
    columns = [
        Column(id=x.id, name=x.name, version=x.version, is_current=x.is_current) for x in rows
    ]
    for name, stored in store.questions.items():
        classes = np.array(stored.classes.current)
        masks = [stored.classes.covers(row.covers) for row in rows]
        covers[name] = np.array(masks, bool).reshape(len(rows), len(classes))
        for column, mask in zip(columns, masks, strict=True):
            column.knows[name] = classes[mask].tolist()
    return columns, covers


def _read_calls(
    store: AnswerStore,
    items: ItemColumns,
    excerpt: Excerpt,
    covers: dict[str, Bools],
    *,
    has_asked: bool,
) -> dict[str, NDArray[Any]]:
    """An answer that is older than a class which its provider knows has the status `UNASKED`."""
    ids, arrays = np.array([column.id for column in excerpt.columns], np.int64), {}
    calls = last_calls(store, items.holders, ids) if has_asked else None
    if calls is not None:
        origins, places = origins_of(store, calls.answer)
        excerpt.origins += [each for each in origins if each not in excerpt.origins]
        arrays["origins"] = np.array([*map(excerpt.origins.index, origins), -1], np.int32)[places]
    for n, (name, stored) in enumerate(store.questions.items()):
        classes = stored.classes
        read = read_outcomes(
            store.database, items.ids, ids, covers[name], classes, votes_only=False
        )
        arrays[f"answers {n}"] = answers = np.nan_to_num(read["probs"])
        if calls is not None:
            outdated = (covers[name] * classes.known_after).max(axis=1, initial=classes.asked_after)
            is_declined = ~answers.any(axis=2) & (calls.abstention > outdated)
            arrays[f"statuses {n}"] = np.select(
                [answers.any(axis=2) & (calls.answer > outdated), is_declined, calls.is_skipped],
                [CallStatus.ANSWERED, CallStatus.DECLINED, CallStatus.SKIPPED],
            ).astype(np.int8)
    return arrays


def _weights(data: Dataset) -> NDArray[np.float64]:
    """Return the labels' weights, with a mean of 1."""
    weights = data.labels.weights * (data.labels.classes != GAP)
    # Without the rows that a local model kept, the others are no fair sample.
    if data.local is not None or not weights.any():
        return np.zeros(len(weights))
    scaled: NDArray[np.float64] = weights * np.count_nonzero(weights) / weights.sum()
    return scaled


def _made_up_names(recording: Recording) -> Names:
    """Where a file has no fingerprints, a copy of it must still count only once."""
    start = hashlib.sha256(recording.votes.tobytes()).digest()[: _NAME.itemsize]
    return np.arange(len(recording.votes), dtype=np.uint64) ^ np.uint64(int.from_bytes(start))
