"""Choose which rows a person should label next."""

import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.repeats import first_of_each
from aggregator.ensemble.supervised.suggestions import (
    MOST_CANDIDATES,
    in_turns,
    is_random_next,
)
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.fit import Fit
from aggregator.job.rows import Rows
from aggregator.storage.labels import OFFERED, Review

_FEWEST_DRAWN = 500


@dataclass(frozen=True)
class Plan:
    """Rows that have no label yet, by their positions, in the order in which to label them."""

    fits: dict[str, Fit]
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
    """It reads all the answers once. After that, a plan costs the same however many rows there are.

    `can_show` marks the rows whose items are at hand. By default, all of them are.
    """

    def __init__(self, by_question: Mapping[str, Rows], can_show: Bools | None = None) -> None:
        self.by_question, rows = by_question, next(iter(by_question.values()))
        self.ids = rows.ids
        self._fits: dict[str, Fit] = {}
        # The orders outlast a restart. There are two, because picks that came from the head of the
        # random order would leave only its easy rows to measure with.
        seed = zlib.crc32(str(rows.stored.store.items.first_ticket()).encode())
        shown = np.arange(len(rows)) if can_show is None else np.flatnonzero(can_show)
        distinct = shown[first_of_each(rows.fingerprints[shown], prefer=[~rows.is_repeat[shown]])]
        draws = np.random.default_rng(seed).random((rows.ids.max(initial=0) + 1, 2))
        self._random_order, self._sample_order = distinct[
            draws[rows.ids[distinct]].T.argsort(axis=1)
        ]

    def plan(self, count: int) -> Plan:
        """Prepare for `count` more labels."""
        fits = self._fits = {
            name: self._fits[name].with_labels(rows.labels()) if self._fits else rows.fit()
            for name, rows in self.by_question.items()
        }
        is_done, is_set_aside = self._progress()
        has_label = np.any([fit.roles.has_label[: len(self.ids)] for fit in fits.values()], axis=0)
        drawn = self._random_order[(has_label & ~is_done)[self._random_order]]
        still_open = self._sample_order[~is_done[self._sample_order]]
        n_drawn = max(2 * count, _FEWEST_DRAWN)

        sources = (fit.evidence.answers for fit in fits.values())
        widest = max(sources, key=lambda source: source.n_providers * source.n_classes)
        sampled = widest.some_of(
            still_open[:MOST_SAMPLED_ITEMS], MOST_SAMPLED_ITEMS, MOST_CANDIDATES
        )
        margins = _margins(fits, sampled)
        order, n_doubtful = np.argsort(margins, kind="stable"), None
        if any(map(_has_review_limit, fits.values())):
            order = order[margins[order] < 0]
            n_doubtful = round(len(order) * len(still_open) / max(len(sampled), 1))
            for part in widest.split(np.flatnonzero(is_set_aside)):
                n_doubtful += int(np.sum(_margins(fits, part) < 0))
        picks = [_suggestions(fit, sampled, count).tolist() for fit in fits.values()]
        return Plan(
            fits=fits,
            random=drawn[:n_drawn].tolist(),
            suggested=in_turns(picks)[:count],
            doubtful=sampled[order].tolist(),
            n_doubtful=n_doubtful,
            later=np.append(drawn[: 2 * n_drawn], still_open[: MOST_SAMPLED_ITEMS + n_drawn]),
        )

    @property
    def has_local_answers(self) -> bool:
        rows = next(iter(self.by_question.values()))
        return bool(rows.stored.local(rows.ids)[0].any())

    def start_again(self, by_question: Mapping[str, Rows]) -> None:
        """Have the next plan read the answers again. The rows must have the same ids."""
        self.by_question, self._fits = by_question, {}

    def _progress(self) -> tuple[Bools, Bools]:
        """Mark the rows that are offered no more, and those of them that may still need review.

        Those were skipped, or have a true label that only measures.
        """
        is_done, is_set_aside = np.ones(len(self.ids), bool), np.zeros(len(self.ids), bool)
        for rows in self.by_question.values():
            labels = rows.stored.true_labels(rows.ids)
            was_seen = (labels.classes != GAP) | labels.is_skipped
            was_seen = rows.spread(np.zeros(len(rows), np.int64), was_seen) != GAP
            is_done &= was_seen | (rows.earlier.inherited != GAP)
            is_set_aside |= labels.is_skipped | ((labels.classes != GAP) & ~labels.teaches)
        return is_done, is_set_aside & is_done


def _suggestions(fit: Fit, rows: Ints, count: int) -> Ints:
    candidates = rows[(fit.evidence.is_answered & ~fit.data.is_local)[rows]]
    return fit.most_worth_labelling(candidates[:MOST_CANDIDATES], count)


def _margins(fits: Mapping[str, Fit], rows: Ints) -> Floats:
    """Return how far each row's weakest label is above the confidence that needs review."""
    by_question = (fit.decide(rows) for fit in fits.values())
    margins: Floats = np.min([each.confidence - each.threshold for each in by_question], axis=0)
    return margins


def _has_review_limit(fit: Fit) -> bool:
    local = fit.data.local
    return fit.settings.has_review_limit or bool(local and local.is_unsure.any())
