"""How well the reviewers agree with each other."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator._audit import FEWEST_COMPARED, Coefficient, Reviewers
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.reliability import krippendorff_alpha
from aggregator.ensemble.repeats import find_among
from aggregator.fit.dataset import Dataset, Ratings

_NO_RATINGS = Ratings((), np.zeros(0, np.int64), np.zeros((0, 0), np.int64))


@dataclass(frozen=True, kw_only=True)
class ReviewedItems:
    """Sets of items. An item is known by its first row, which is the same in every question."""

    by_reviewer: dict[str, Ints]
    compared: Ints
    """Two or more reviewers labelled these."""
    differing: Ints
    disputed: Ints

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """Return None if no reviewer is named and nothing is disputed."""
        labels, ratings = data.labels, data.labels.ratings or _NO_RATINGS
        # Without a holder, only `is_repeat` shows that two rows have the same item.
        is_counted = data.is_own & ((labels.holders != GAP) | ~data.is_repeat)
        disputed = np.flatnonzero(labels.is_disputed & is_counted)
        if not (ratings.reviewers or len(disputed)):
            return None
        items, is_given = _first_rows(ratings.rows, labels.holders), ratings.classes != GAP
        highest = ratings.classes.max(axis=1, initial=GAP, keepdims=True)
        return cls(
            by_reviewer={name: items[is_given[:, j]] for j, name in enumerate(ratings.reviewers)},
            compared=items[_is_compared(ratings)],
            differing=items[(is_given & (ratings.classes != highest)).any(axis=1)],
            disputed=_first_rows(disputed, labels.holders),
        )


def reviewers_of(questions: list[ReviewedItems], alpha: Coefficient | None = None) -> Reviewers:
    """Count each item once, however many of these questions it was labelled for."""
    names = dict.fromkeys(name for each in questions for name in each.by_reviewer)
    n_compared = _count(each.compared for each in questions)
    return Reviewers(
        labels={
            name: _count(each.by_reviewer[name] for each in questions if name in each.by_reviewer)
            for name in names
        },
        compared=n_compared,
        agreed=n_compared - _count(each.differing for each in questions),
        alpha=alpha,
        disputed=_count(each.disputed for each in questions),
    )


def alpha_of(data: Dataset, *, ordinal: bool) -> Coefficient | None:
    ratings = data.labels.ratings
    if ratings is None or _is_compared(ratings).sum() < FEWEST_COMPARED:
        return None
    found = krippendorff_alpha(ratings.classes, data.level, ordinal=ordinal)
    return None if found is None else Coefficient(*found)


def _is_compared(ratings: Ratings) -> Bools:
    is_compared: Bools = (ratings.classes != GAP).sum(axis=1) > 1
    return is_compared


def _first_rows(rows: Ints, holders: Ints) -> Ints:
    held = np.flatnonzero(holders != GAP)
    places = find_among(holders[rows], holders[held])
    return np.where(places == GAP, rows, np.append(held, GAP)[places])


def _count(sets: Iterable[Ints]) -> int:
    return len(np.unique(np.concatenate(list(sets))))
