"""Keep a journal's true labels in step with the columns of its input."""

from collections.abc import Callable, Mapping

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.job.journal import Journal
from aggregator.storage.labels import LABELS_COLUMN, TRUTH_COLUMN
from aggregator.tables.names import listed_rows


def store_column_labels(
    journal: Journal,
    truths: Mapping[str, Ints],
    labels: Mapping[str, Ints],
    in_output: Mapping[str, Ints],
    notice: Callable[[str], None],
    *,
    is_random: bool,
    has_item: Bools,
) -> None:
    """Each mapping is by question. `in_output` has people's labels in an earlier output."""
    for question, classes in truths.items():
        is_complete = bool((classes != GAP)[has_item].all())
        _write(journal, TRUTH_COLUMN, question, classes, is_random=is_random or is_complete)
    emptied: set[int] = set()
    is_outranked, is_taken = np.zeros((2, len(journal.ids)), bool)
    for question in labels.keys() | in_output.keys():
        stored = journal.store.questions[question]
        theirs = in_output.get(question, np.full(len(journal.ids), GAP))
        if question in labels:
            classes = labels[question]
            _write(journal, LABELS_COLUMN, question, classes, is_random=is_random)
            theirs = np.where(classes == GAP, theirs, classes)
            emptied |= _take_back(journal, question, theirs == GAP)
        own = stored.true_labels(journal.ids)
        is_news = (theirs != GAP) & ~(own.teaches & (own.classes == theirs))
        is_outranked |= is_news & own.is_reviewed
        is_taken |= is_news & ~own.is_reviewed & ~own.is_disputed
        _write(journal, LABELS_COLUMN, question, np.where(is_news, theirs, GAP), is_random=False)
    if emptied:
        notice(f"{len(emptied):,} labels were taken back, as their cells are empty.")
    if is_taken.any():
        notice(f"The input is a job's output, and {is_taken.sum():,} rows keep a person's label.")
    if rows := np.flatnonzero(is_outranked).tolist():
        notice(
            f"In {len(rows):,} rows, a label from a review stands in place of the input's "
            f"different label: data rows {listed_rows(rows)}."
        )


def _write(journal: Journal, source: str, question: str, classes: Ints, *, is_random: bool) -> None:
    names, rows = journal.store.task.by_name[question].classes, np.flatnonzero(classes != GAP)
    labels = ((int(journal.ids[row]), names[classes[row]]) for row in rows)
    journal.store.labels.write_column(source, question, labels, is_random=is_random)


def _take_back(journal: Journal, question: str, is_empty: Bools) -> set[int]:
    """Remove what a column of labels once said of these rows. Return those that had some."""
    ids = journal.store.labels.given_by(LABELS_COLUMN, question)
    emptied = np.intersect1d(ids, journal.ids[is_empty]).tolist()
    journal.store.labels.take_back(question, emptied)
    return set(emptied)
