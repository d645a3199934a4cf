"""Read a recording of either form into arrays."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import StateError
from aggregator._validation import suggest
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.repeats import find_repeats, first_of_each
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.draws import read_sample
from aggregator.storage.items import FINGERPRINT, ItemColumns, has_repeats, number_items
from aggregator.storage.old_versions import find_cached_copies
from aggregator.storage.question import StoredQuestion
from aggregator.storage.recording import Recording, assemble, check_size, load_npz
from aggregator.storage.sqlite import NotSQLiteError

_BYTES_AN_OUTCOME = 18  # An outcome's vote, seconds, cost, failure and status.


def read_recording(path: str | PathLike[str], question: str | None = None) -> Recording:
    """Read a SQLite or `.npz` recording, whatever its name. It may still be being written.

    If it holds several questions, name one. With `multi_label`, each class is a question.
    """
    return read_with_fingerprints(path, question)[0]


@contextmanager
def open_recording(path: str | PathLike[str]) -> Iterator[AnswerStore | Recording]:
    """Open a SQLite recording for reading, or load an `.npz` one."""
    source = _checked(path)
    try:
        reading = AnswerStore.reading(source)
    except NotSQLiteError:
        reading = None
    with reading or nullcontext(load_npz(source)) as opened:
        yield opened


def read_task(path: str | PathLike[str]) -> Task | None:
    """Return what a SQLite recording is of. A `.npz` file holds one question, and gives None."""
    with suppress(NotSQLiteError), AnswerStore.reading(_checked(path)) as store:
        return store.task
    return None


def read_with_fingerprints(
    path: str | PathLike[str], question: str | None = None
) -> tuple[Recording, NDArray[np.bytes_]]:
    """A fingerprint is empty where the file has none."""
    with open_recording(path) as opened:
        if isinstance(opened, Recording):
            check_question(question, [UNNAMED], Path(path))
            return opened, np.zeros(len(opened.votes), FINGERPRINT)
        check_question(question, list(opened.questions), Path(path))
        items = opened.items.current()
        return recording_of(opened.questions[question or UNNAMED], items), items.fingerprints


def recording_of(stored: StoredQuestion, items: ItemColumns) -> Recording:
    """Read one question of an open store whole. `items` are the store's current ones."""
    store, labels = stored.store, stored.true_labels(items.ids)
    names, classes = stored.providers(), stored.classes
    votes_only = not (store.outcomes.has_vectors() or classes.known_after.any())
    n_bytes = _BYTES_AN_OUTCOME if votes_only else _BYTES_AN_OUTCOME + 8 * len(classes.current)
    check_size(len(items.ids) * len(names) * n_bytes, store.path)
    arrays = stored.read(items.ids, names, votes_only=votes_only)
    arrays |= {"providers": np.array(names, str), "classes": np.array(classes.current)}
    covers, families, prices = stored.describe(names)

    has_label, identities = labels.classes != GAP, items.identities
    numbers = number_items(identities)
    repeated = find_repeated(store, items.ids, identities, numbers)
    # An item's label is one random draw, however many rows hold it.
    sample = read_sample(stored, items.ids, numbers, labels, np.zeros(len(has_label), bool))
    drawn, is_drawn = np.flatnonzero(has_label & (sample.weights > 0)), np.zeros_like(has_label)
    is_drawn[drawn[first_of_each(identities[drawn], prefer=[~repeated[drawn]])]] = True
    is_skipped = ~has_label & (sample.weights > 0 if store.is_journal else labels.is_skipped)
    is_skipped &= labels.is_drawn
    weights = None
    if is_drawn.any() and (labels.n_offered or not sample.is_covered.all()):
        _, kinds, copies = np.unique(identities, return_inverse=True, return_counts=True)
        weights = (
            sample.weights * (is_drawn | is_skipped) * (copies[kinds] if store.is_journal else 1)
        )
        weights = np.where(sample.is_covered, weights, np.nan)
        is_drawn[:] = False
    is_picked, only_measures = has_label & ~is_drawn, has_label & ~labels.teaches
    served, given_ids = (
        stored.served(items.ids),
        store.items.given_ids(items.ids),
    )
    return replace(
        assemble(arrays | {"truth": labels.classes}, store.path),
        covers=None if covers.all() else covers,
        families=tuple(family or None for family in families) if any(families) else None,
        prices=None if np.isnan(prices).all() else prices,
        local=stored.local_answers(items.ids) if store.local_answers.exist() else None,
        ordinal=store.task.by_name[stored.name].learning.ordinal,
        skipped=_if_any(is_skipped),
        draw_weights=weights,
        served=served if has_label.any() and not store.is_journal else None,
        chosen_at_random=~is_picked if is_picked.any() else None,
        teaches=~only_measures if only_measures.any() else None,
        selective=_if_any(store.items.are_selective(items.holders)),
        repeated=_if_any(repeated),
        ids=tuple(given_ids) if any(x is not None for x in given_ids) else None,
    )


def find_repeated(
    store: AnswerStore, ids: Ints, identities: NDArray[np.bytes_], numbers: Ints
) -> Bools:
    """Mark the answered rows of each item, but for the one that is best to learn from."""
    repeated = np.zeros(len(ids), bool)
    if has_repeats(numbers):  # Otherwise spare the store a pass.
        holders = store.items.holders(ids)
        n_answers = store.outcomes.count_answers(holders)
        repeated = find_repeats(numbers, n_answers, store.items.are_selective(holders))
    return repeated | find_cached_copies(store, ids, identities)


def _checked(path: str | PathLike[str]) -> Path:
    source = Path(path).expanduser()
    try:
        if not stat.S_ISREG(source.stat().st_mode):
            raise StateError(f"{source} is not a file; name one recording")
    except OSError as error:
        raise StateError(f"cannot read the recording {source}: {error.strerror}") from None
    return source


def check_question(question: str | None, names: list[str], path: Path) -> None:
    if (question or "") in names:
        return
    if names == [""]:
        raise StateError(f"{path} holds only one question, so don't name one")
    problem = (
        f"has no question {question!r}" if question else "holds several questions, so name one"
    )
    raise StateError(f"{path} {problem}; {suggest(question or '', names)}")


def _if_any(mask: Bools) -> Bools | None:
    return mask if mask.any() else None
