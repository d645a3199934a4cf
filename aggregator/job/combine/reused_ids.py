"""Tell an id that names the same item from one that a later table has given to another.

Answers about one item mostly agree, whoever gave them. So where items are known only by their ids,
two tables hold the same items only if their answers agree more often than chance would have it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator._errors import ConfigError
from aggregator.ensemble.repeats import find_among
from aggregator.job.combine.items import ItemRows
from aggregator.job.combine.reading import FileAnswers
from aggregator.job.combine.recognition import names_under
from aggregator.job.description import Layout
from aggregator.job.earlier import EarlierFile
from aggregator.job.scan import Scan
from aggregator.storage.reader import read_task, read_with_fingerprints
from aggregator.tables.names import listed

_LEAST_KAPPA, _FEWEST_DISAGREEMENTS = 0.3, 2
_NAME = np.dtype("S8")


def refuse_reused_ids(
    journal: Path, scanned: Scan, items: ItemRows, layout: Layout, read: FileAnswers
) -> None:
    if _is_by_id(items, layout) and _are_unrelated(journal, scanned.fingerprints, read):
        raise ConfigError(
            f"This table's items have the same {listed(layout.key)} as those in {journal}, but "
            "unrelated answers, so the reviews there would land on other items. Name another "
            f"--output. To learn from those reviews, add --learn-from {journal}"
        )


def names_in_earlier(
    files: Sequence[EarlierFile],
    items: ItemRows,
    layout: Layout,
    read: FileAnswers,
    notice: Callable[[str], None],
) -> list[NDArray[np.bytes_]]:
    """Return the fingerprints by which these files know the items, unless only their ids agree."""
    found = []
    for file in files:
        theirs = _as_in(file, items, layout)
        names = list(names_under(items, theirs, file.hash)) if file.hash else []
        if names and _is_by_id(items, theirs) and _are_unrelated(file.path, names[0], read):
            notice(
                f"The items of {file.path} have this table's ids but unrelated answers. They count "
                "as other items, so their true labels teach, but are not copied."
            )
        else:
            found += names
    return found


def _as_in(file: EarlierFile, items: ItemRows, layout: Layout) -> Layout:
    """Recognise the items by the columns that the file's own job used, if the table has them."""
    key = file.job.combined.layout.key if file.job and file.job.combined else layout.key
    return layout.model_copy(update={"key": key}) if all(map(items.has, key)) else layout


def _is_by_id(items: ItemRows, layout: Layout) -> bool:
    return bool(layout.key) and not any(items.has(x) and items.is_text(x) for x in layout.key)


def _are_unrelated(path: Path, fingerprints: NDArray[np.bytes_], read: FileAnswers) -> bool:
    """Compare the commonest answers for the shared items, by Cohen's kappa."""
    n_wrong, n_by_chance, task = 0, 0.0, read_task(path)
    for question in read.by_question.keys() & (task.by_name if task else ()):
        recording, known = read_with_fingerprints(path, question)
        places = find_among(fingerprints.astype(_NAME), known.astype(_NAME))
        table, is_shared = read.by_question[question], places >= 0
        votes = recording.votes[places[is_shared]]
        theirs = _commonest(np.indices(votes.shape)[0], votes, len(votes), recording.classes)
        ours = _commonest(table.answers.items, table.answers.votes, len(places), table.classes)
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
