"""Choose which rows a person should label next."""

import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.ensemble.labels import MOST_LABELS
from aggregator.ensemble.supervised.suggestions import (
    MOST_CANDIDATES,
    in_turns,
    is_random_next,
    most_worth_labelling,
)
from aggregator.fit.arrays import MOST_SAMPLED_ITEMS
from aggregator.job.fit import JobFit
from aggregator.job.rows import Rows
from aggregator.storage.labels import OFFERED, Review

_FEWEST_DRAWN = 500


@dataclass(frozen=True)
class Plan:
    """Rows that have no label yet, by their positions, in the order in which to label them."""

    fits: dict[str, JobFit]
    random: list[int]
    suggested: list[int]
    doubtful: list[int]
    """Those that need review. Without a setting for that, all of a sample, the least sure first."""
    n_doubtful: int | None
    """In the whole file, if there is such a setting."""
    later: Ints
    """Later plans will mostly choose from these."""

    def mixed(
        self, reviews: Mapping[int, Review], done: Container[int]
    ) -> Iterator[tuple[int, bool]]:
        """Yield rows that are not `done`, each with whether it is a random one."""
        given = [r.is_random for r in reviews.values() if r.given and r.source != OFFERED]
        n_random, n_picked, taken = sum(given), len(given) - sum(given), set[int]()
        random, suggested = (
            (row for row in rows if row not in done and row not in taken)
            for rows in (self.random, self.suggested)
        )
        while True:
            turns = [(random, True), (suggested, False)]
            turns = turns if is_random_next(n_random, n_picked) else turns[::-1]
            if not (found := next(((row, kind) for rows, kind in turns for row in rows), None)):
                return
            taken.add(found[0])
            n_random, n_picked = n_random + found[1], n_picked + (not found[1])
            yield found


class Worklist:
    """It fits on a bounded sample and the labelled rows, however many rows there are."""

    def __init__(self, by_question: Mapping[str, Rows]) -> None:
        self._by_question, rows = by_question, next(iter(by_question.values()))
        self.ids = rows.ids
        # The orders outlast a restart. There are two, because picks that came from the head of the
        # random order would leave only its easy rows to measure with.
        seed = zlib.crc32(str(rows.stored.store.items.first_ticket()).encode())
        distinct = np.flatnonzero(rows.has_item & ~rows.is_repeat)
        draws = np.random.default_rng(seed).random((rows.ids.max(initial=0) + 1, 2))[
            rows.ids[distinct]
        ]
        self._random_order, self._sample_order = distinct[draws.T.argsort(axis=1)]

    def plan(self, count: int) -> Plan:
        """Prepare for `count` more labels."""
        is_done, has_word = np.ones(len(self.ids), bool), np.zeros(len(self.ids), bool)
        is_skipped = has_word.copy()
        for rows in self._by_question.values():
            truths = rows.stored.true_labels(rows.ids)
            is_said = (truths.classes != GAP) | truths.is_skipped
            is_inherited = rows.earlier_truth != GAP
            is_done &= (rows.spread(is_said.astype(np.int64), is_said, 0) > 0) | is_inherited
            has_word, is_skipped = has_word | is_said, is_skipped | truths.is_skipped
        drawn, sampled = (
            order[~is_done[order]] for order in (self._random_order, self._sample_order)
        )
        n_drawn = max(2 * count, _FEWEST_DRAWN)
        n_open = len(drawn)
        labelled = np.flatnonzero(has_word)
        later = np.append(drawn[: 2 * n_drawn], sampled[: MOST_SAMPLED_ITEMS + n_drawn])
        drawn, sampled = drawn[:n_drawn], sampled[:MOST_SAMPLED_ITEMS]
        is_whole = len(sampled) == n_open and len(labelled) <= MOST_LABELS
        labelled = np.random.default_rng(0).permutation(labelled)[:MOST_LABELS]
        fitted = np.unique(np.concatenate([drawn, sampled, labelled]))
        fits = {
            name: JobFit(rows.some(fitted, is_whole=is_whole))
            for name, rows in self._by_question.items()
        }

        widest = max((fit.source for fit in fits.values()), key=lambda source: source.covers.size)
        places = widest.some_of(np.searchsorted(fitted, sampled), len(sampled), MOST_CANDIDATES)
        sampled = fitted[places]
        skipped = np.searchsorted(fitted, labelled[is_skipped[labelled]])
        margins, has_limit = _margins(fits, np.append(places, skipped))
        order = np.argsort(margins[: len(places)], kind="stable")
        order = order[margins[order] < 0] if has_limit else order
        n_skipped = int(np.sum(margins[len(places) :] < 0))
        is_answered = np.any([fit.has_label for fit in fits.values()], axis=0)
        picks = [sampled[_suggestions(fit, places, count)].tolist() for fit in fits.values()]
        n_doubtful = round(len(order) * n_open / max(len(sampled), 1)) + n_skipped
        return Plan(
            fits=fits,
            random=drawn[is_answered[np.searchsorted(fitted, drawn)]].tolist(),
            suggested=in_turns(picks)[:count],
            doubtful=sampled[order].tolist(),
            n_doubtful=n_doubtful if has_limit else None,
            later=later,
        )


def _suggestions(fit: JobFit, places: Ints, count: int) -> Ints:
    candidates = np.flatnonzero(fit.is_answered[places] & ~fit.is_local[places])[:MOST_CANDIDATES]
    answers = fit.source.rows(places[candidates])
    decided = fit.method.topped(fit.probabilities(answers))
    return candidates[most_worth_labelling(answers, decided, fit.data.labelled.answers, count)]


def _margins(fits: Mapping[str, JobFit], places: Ints) -> tuple[Floats, bool]:
    """Return how far each row's weakest label is above what needs review, if any setting says."""
    margins, has_limit = [], False
    for fit in fits.values():
        probabilities, least = fit.decide(places, fit.source.rows(places))
        margins.append(fit.method.topped(probabilities).max(axis=1) * fit.has_label[places] - least)
        below = fit.learning.review_below
        has_limit |= bool(fit.local and fit.local.least_confidence(below))
        has_limit |= bool(fit.is_unsure.any() or fit.model.least_confidence(below))
    return np.min(margins, axis=0), has_limit
