"""Tell an id that names the same item from one that a later table has given to another.

Answers about one item mostly agree, whoever gave them. So where items are known only by their ids,
two tables hold the same items only if their answers agree more often than chance would have it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError
from aggregator.config.task import YES_OR_NO
from aggregator.ensemble.answers import GAP, Bools
from aggregator.ensemble.repeats import find_among
from aggregator.job.chain.file import EarlierFile
from aggregator.job.combine.items import ItemRows
from aggregator.job.combine.recognition import names_under
from aggregator.job.description import Layout
from aggregator.job.scan import Scan
from aggregator.storage.excerpts import names_of
from aggregator.storage.reader import read_task, read_with_fingerprints
from aggregator.tables.answers.reader import TableAnswers
from aggregator.tables.names import listed

_LEAST_KAPPA, _FEWEST_DISAGREEMENTS = 0.3, 2


class _Votes(NamedTuple):
    """An earlier file's, for the rows of our table that it shares."""

    question: str
    is_shared: Bools
    votes: NDArray[Any]
    classes: Sequence[str]


def refuse_reused_ids(
    journal: Path, scanned: Scan, items: ItemRows, layout: Layout, read: TableAnswers
) -> None:
    votes = _votes_in_journal(journal, scanned.fingerprints, read)
    if is_by_id(items, layout) and _are_unrelated(votes, read):
        raise ConfigError(
            f"This table's items have the same {listed(layout.key)} as those in {journal}, but "
            "unrelated answers, so the reviews there would land on other items. Name another "
            f"--output. To learn from those reviews, add --learn-from {journal}"
        )


def names_in_earlier(
    files: Sequence[EarlierFile],
    items: ItemRows,
    layout: Layout,
    read: TableAnswers,
    notice: Callable[[str], None],
) -> list[NDArray[np.bytes_]]:
    """Return the fingerprints by which these files know the items, unless only their ids agree."""
    found, made = [], set()
    for file in files:
        theirs = _as_in(file, items, layout)
        if not (file.key and file.teaches) or (file.key_check, *theirs.key) in made:
            continue
        names = list(names_under(items, theirs, file.key.hash))
        votes = _votes_in_excerpt(file, names[0], read)
        if not (is_by_id(items, theirs) and _are_unrelated(votes, read)):
            found += names
            made.add((file.key_check, *theirs.key))
        elif file.is_named:
            notice(
                f"The items of {file.path} have this table's ids but unrelated answers. They count "
                "as other items, so their true labels teach, but are not copied."
            )
    return found


def _as_in(file: EarlierFile, items: ItemRows, layout: Layout) -> Layout:
    """Recognise the items by the columns that the file's own job used, if the table has them."""
    key = layout.key if file.key_columns is None else file.key_columns
    return layout.model_copy(update={"key": key}) if all(map(items.has, key)) else layout


def is_by_id(items: ItemRows, layout: Layout) -> bool:
    """Say whether another table may have other items under the same key."""
    # A long table's key lacks columns such as a topic, which may be all that differs.
    if layout.item is not None and not set(layout.shown) <= set(layout.key):
        return True
    return bool(layout.key) and not any(items.has(x) and items.is_text(x) for x in layout.key)


def _votes_in_journal(
    path: Path, fingerprints: NDArray[np.bytes_], read: TableAnswers
) -> Iterator[_Votes]:
    task = read_task(path)
    for question in read.by_question.keys() & (task.by_name if task else ()):
        recording, known = read_with_fingerprints(path, question)
        places = find_among(names_of(fingerprints), names_of(known))
        yield _Votes(question, places >= 0, recording.votes[places[places >= 0]], recording.classes)


def _votes_in_excerpt(
    file: EarlierFile, fingerprints: NDArray[np.bytes_], read: TableAnswers
) -> Iterator[_Votes]:
    names = names_of(fingerprints)
    for digest, question in product(file.excerpt.parts, read.by_question):
        if (place := file.place_of(question)) is not None:
            with file.part(digest) as part:
                places = find_among(names, part["names"])
                answers = part[f"answers {place}"][places[places >= 0]]
            votes = np.where(answers.any(axis=2), answers.argmax(axis=2), GAP)
            yield _Votes(question, places >= 0, votes, file.class_names(place))


def _are_unrelated(earlier: Iterable[_Votes], read: TableAnswers) -> bool:
    """Compare the commonest answers for the shared items, by Cohen's kappa."""
    n_wrong, n_by_chance = 0, 0.0
    for question, is_shared, votes, classes in earlier:
        answers, names = read.by_question[question], YES_OR_NO if question else read.classes
        theirs = _commonest(np.indices(votes.shape)[0], votes, len(votes), classes)
        ours = _commonest(answers.items, answers.votes, len(is_shared), names)
        pairs = [pair for pair in zip(ours[is_shared], theirs, strict=True) if all(pair)]
        new, old = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
        n_wrong += sum(a != b for a, b in pairs)
        n_by_chance += sum(n * (len(pairs) - old[name]) / len(pairs) for name, n in new.items())
    return n_wrong >= _FEWEST_DISAGREEMENTS and n_wrong > (1 - _LEAST_KAPPA) * n_by_chance


def _commonest(
    items: NDArray[Any], votes: NDArray[Any], n_items: int, classes: Sequence[str]
) -> NDArray[np.str_]:
    """Return each item's class by name, or an empty name if it has no vote."""
    counts = np.zeros((n_items, len(classes)), np.int32)
    np.add.at(counts, (items[votes >= 0], votes[votes >= 0]), 1)
    return np.where(counts.any(axis=1), np.array(classes)[counts.argmax(axis=1)], "")
