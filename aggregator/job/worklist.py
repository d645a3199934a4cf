"""Which of a store's rows to label next, for the review page, its sheet and the service."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.draws import Draws
from aggregator.ensemble.repeats import first_of_each
from aggregator.fit.drawing import next_draw
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.fit import Fit
from aggregator.job.rows import Rows
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.comparisons import read_trials
from aggregator.storage.draws import add_draw
from aggregator.storage.items import NARROW, has_repeats

_FEWEST_DRAWN, _FEWEST_SAMPLED = 500, 1000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Rows that have no label yet, by their positions, in the order in which to label them."""

    fits: dict[str, Fit]
    drawn: list[int]
    doubtful: list[int]
    """Those that need review. Without a setting for that, all of a sample, the least sure first."""
    n_doubtful: int | None
    """In the whole file, if there is such a setting."""
    n_waiting: int
    """How many labels of drawn rows can't measure yet, since earlier rows of the draw have none."""
    later: Ints
    """Later plans will mostly choose from these."""
    ids: Ints
    draws: Draws
    order: Ints
    """All the rows of the latest draw, including those that have labels."""

    def offer(self, store: AnswerStore, rows: Sequence[int]) -> None:
        """Note that a reviewer is given these of the drawn rows."""
        if not rows:
            return
        serial = self.draws.serials[-1]
        if store.is_journal:
            store.labels.offer(dict.fromkeys(self.ids[list(rows)].tolist(), 1), serial)
            return
        # A stream sees only the labels, so those that the draw has passed need their weights too.
        passed = self.order[: np.flatnonzero(np.isin(self.order, rows))[-1] + 1]
        weights = self.draws.stream_weights(passed).tolist()
        store.labels.offer(dict(zip(self.ids[passed].tolist(), weights, strict=True)), serial)


def _seed_of(store: AnswerStore) -> int:
    """Each store has a seed of its own, which outlasts a restart."""
    return zlib.crc32(str(store.items.first_ticket()).encode())


class Worklist:
    """It reads all the answers once. After that, a plan costs the same however many rows there are.

    `can_show` marks the rows whose items are at hand. By default, all of them are.
    """

    def __init__(
        self,
        by_question: Mapping[str, Rows],
        can_show: Bools | None = None,
        seed: int | None = None,
    ) -> None:
        self.by_question, rows = by_question, next(iter(by_question.values()))
        self.ids, self.fingerprints = rows.ids, rows.fingerprints
        self._fits: dict[str, Fit] = {}
        store = rows.stored.store
        self.seed = _seed_of(store) if seed is None else seed
        self._can_show = np.ones(len(rows), bool) if can_show is None else can_show
        distinct = np.flatnonzero(self._can_show)
        if has_repeats(rows.items):
            distinct = distinct[first_of_each(rows.items[distinct], [~rows.is_repeat[distinct]])]
        if not store.is_journal:  # A stream counts each item once, however often it came.
            self._can_show = np.isin(np.arange(len(rows)), distinct)
        # A long file's doubtful rows come from a sample, which outlasts a restart.
        numbers = np.random.default_rng(self.seed).random(rows.ids.max(initial=0) + 1)
        self._sample_order = distinct[numbers[rows.ids[distinct]].argsort()].astype(NARROW)

    def refit(self) -> dict[str, Fit]:
        """Return each question's fit, with the labels as they are now."""
        self._fits = {
            name: self._fits[name].with_labels(rows.labels()) if self._fits else rows.fit()
            for name, rows in self.by_question.items()
        }
        return self._fits

    def plan(self, count: int, *, will_draw: bool = True) -> Plan:
        """Prepare for `count` more labels.

        A search makes no draw, so that a later one can leave out the rows that the search has read.
        """
        fits = self.refit()
        is_done, is_set_aside = self._progress()
        is_settled, _ = self._progress(for_draw=True)
        rows, labels = next(iter(self.by_question.values())), next(iter(fits.values())).data.labels
        draws = labels.draws
        assert draws is not None
        n_waiting = max(
            labels.n_offered - int(np.sum(labels.is_random & (labels.classes != GAP))), 0
        )
        if will_draw:
            # New sizes would push back the rows for which those labels wait. After a comparison,
            # they would make the later labels no fair sample by themselves.
            keeps_sizes = n_waiting > 0 or bool(read_trials(rows.stored.store))
            new = next_draw([*fits.values()], self._can_show, self.seed, keeps_sizes=keeps_sizes)
            draws = add_draw(rows.stored.store, self.ids, new) if new else draws
        whole_order = draws.order()
        if draws.pilot:
            whole_order, is_done = whole_order[: draws.is_asked.sum()], is_done | ~draws.is_asked
        drawn = whole_order[(self._can_show & ~is_settled)[whole_order]]
        if has_repeats(rows.items):
            drawn = drawn[first_of_each(rows.items[drawn], prefer=())]
        still_open = self._sample_order[~is_done[self._sample_order]]
        n_drawn = max(2 * count, _FEWEST_DRAWN)

        sources = (fit.evidence.answers for fit in fits.values())
        widest = max(sources, key=lambda source: source.n_providers * source.n_classes)
        sampled = widest.some_of(
            still_open[:MOST_SAMPLED_ITEMS], MOST_SAMPLED_ITEMS, _FEWEST_SAMPLED
        )
        margins = _margins(fits, sampled)
        order, n_doubtful = np.argsort(margins, kind="stable"), None
        if any(map(_has_review_limit, fits.values())):
            order = order[margins[order] < 0]
            n_doubtful = round(len(order) * len(still_open) / max(len(sampled), 1))
            for part in widest.split(np.flatnonzero(is_set_aside)):
                n_doubtful += int(np.sum(_margins(fits, part) < 0))
        return Plan(
            fits=fits,
            drawn=drawn[:n_drawn].tolist(),
            doubtful=sampled[order].tolist(),
            n_doubtful=n_doubtful,
            n_waiting=n_waiting,
            later=np.append(drawn[: 2 * n_drawn], still_open[: MOST_SAMPLED_ITEMS + n_drawn]),
            ids=self.ids,
            draws=draws,
            order=whole_order,
        )

    @property
    def has_local_answers(self) -> bool:
        rows = next(iter(self.by_question.values()))
        return bool(rows.stored.local(rows.ids)[0].any())

    def start_again(self, by_question: Mapping[str, Rows]) -> None:
        """Have the next plan read the answers again. The rows must have the same ids."""
        self.by_question, self._fits = by_question, {}

    def _progress(self, *, for_draw: bool = False) -> tuple[Bools, Bools]:
        """Mark the rows that are offered no more, and those of them that may still need review.

        Those were skipped, or have a true label that only measures. A draw still offers a row that
        was skipped only among the doubtful ones.
        """
        is_done, is_set_aside = np.ones(len(self.ids), bool), np.zeros(len(self.ids), bool)
        for rows in self.by_question.values():
            labels = rows.stored.true_labels(rows.ids)
            is_skipped = labels.is_skipped & (labels.is_drawn | labels.is_disputed | (not for_draw))
            was_seen = rows.spread_marks((labels.classes != GAP) | is_skipped)
            is_done &= was_seen | (rows.earlier.inherited != GAP)
            is_set_aside |= labels.is_skipped | ((labels.classes != GAP) & ~labels.teaches)
        return is_done, is_set_aside & is_done


def _margins(fits: Mapping[str, Fit], rows: Ints) -> Floats:
    """Return how far each row's weakest label is above the confidence that needs review."""
    by_question = (fit.decide(rows) for fit in fits.values())
    margins: Floats = np.min([each.confidence - each.threshold for each in by_question], axis=0)
    return margins


def _has_review_limit(fit: Fit) -> bool:
    local = fit.data.local
    return fit.settings.has_review_limit or bool(local and local.is_unsure.any())
