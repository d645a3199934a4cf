"""Learn from one item at a time, from providers that come and go.

Every provider ever seen keeps its slot, and so its history. Models are fitted among the active
ones only: a departed provider shares no items with a newcomer, which would count against the
newcomer for good.

Learning only marks a refit as due. The caller runs it, here or on another thread.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggregator._errors import ConfigError
from aggregator._results import Decision, DriftAlert
from aggregator._validation import suggest
from aggregator.config.learning import LearningSettings, method_for
from aggregator.ensemble.acceptance import ALWAYS_REVIEW, DRIFTED, Acceptance
from aggregator.ensemble.answers import Answers, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.grades import grades_of
from aggregator.ensemble.labels import LabelSet, TrueLabel
from aggregator.ensemble.model import NO_USABLE_WEIGHT, WARMING_UP, Model
from aggregator.ensemble.window import as_answers
from aggregator.fit.decisions import Decisions, Rule
from aggregator.fit.fit import fit
from aggregator.stream.by_name import Stacked
from aggregator.stream.dataset import Vectors, stream_dataset
from aggregator.stream.named_counts import NamedCounts
from aggregator.stream.snapshot import SnapshotBuffers
from aggregator.stream.state import ModelState, Schedule

GROWTH = 0.05
_LABELS_THAT_EACH_COUNT = 200
_MOST_PAIR_COUNTS = 30_000_000


@dataclass(frozen=True)
class Refit:
    run: Callable[[], Model]
    slots: Ints
    serial: int


class Stream:
    """Takes answers that are already checked: {provider: a (K,) vector that sums to 1}."""

    def __init__(self, state: ModelState) -> None:
        self.state = state
        self.revision = 0
        """Grows with every change, so that unchanged state need not be saved."""
        self.resets: dict[str, int] = {}
        """The revision at which each provider was last forgotten."""
        self.n_learnt, self._n_learnt_at_refit = state.n_items, state.schedule.items
        """Unlike `n_items`, this leaves out other replicas' items, and counts fresh repeats."""
        self.method = method_for(state.learning)
        self._grades = grades_of(state.classes)
        self._slots = {name: slot for slot, name in enumerate(state.providers)}
        self._no_probabilities = dict.fromkeys(state.classes, 0.0)
        self._wanted = self._fitted = 0
        self._last: tuple[Vectors, Answers] | None = None
        self._shown: dict[str, float] | None = None
        """The active providers' weights, until they or the model change."""
        if state.model.acceptance is None:
            self._accept_nothing("there are no true labels yet")
        if self.method.coding and state.coded_counts is None:
            self._recode()

    @property
    def is_due(self) -> bool:
        return self.state.schedule.is_due

    def configure(self, learning: LearningSettings) -> None:
        """Carry on under other settings."""
        before, self.state.learning = self.state.learning, learning
        if (learning.method, learning.ordinal) != (before.method, before.ordinal):
            coding, self.method = self.method.coding, method_for(learning)
            if self.method.coding != coding:
                self._recode()
        if learning.ordinal != before.ordinal:
            self.state.drop_later_stages()
        if any(
            getattr(learning, n) != getattr(before, n)
            for n in ("method", "ordinal", "class_shares", "max_error")
        ):
            self._accept_nothing("the model has yet to be fitted")
            self._want_refit()

    def knows(self, names: Iterable[str]) -> bool:
        return all(name in self._slots for name in names)

    def enrol(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self._slots]:
            _check_size(len(self._slots) + len(new), len(self.state.classes))
            self.revision += 1
            self._slots.update({name: len(self._slots) + n for n, name in enumerate(new)})
            self.state.add_providers(new)
            self._last = None
            if self.state.n_items == 0 or self.state.model.fallback or not self.method.learns:
                self._want_refit()

    def describe(self, name: str, covers: Bools, family: str | None) -> None:
        state, slot = self.state, self._slots[name]
        if family != state.families[slot] or (covers != state.covers[slot]).any():
            state.families[slot], state.covers[slot] = family, covers
            self._want_refit()

    def seed(self, names: Sequence[str], weights: Floats) -> None:
        """A name that is new stays inactive until it is added, or answers."""
        self.enrol(names)
        self.state.seeds[[self._slots[name] for name in names]] = weights
        self._want_refit()

    def activate(self, names: Collection[str], *, exclusively: bool = False) -> None:
        """Let these providers share in the weights."""
        if not exclusively and self._shown is not None and self._shown.keys() >= set(names):
            return
        self.enrol(names)
        active = np.zeros_like(self.state.active) if exclusively else self.state.active.copy()
        active[[self._slots[name] for name in names]] = True
        if (active != self.state.active).any():
            self.state.active = active
            self._want_refit()

    def deactivate(self, name: str) -> None:
        self.state.active[self.slot_of(name)] = False
        self._want_refit()

    def reset(self, name: str) -> None:
        self.state.forget_provider(self.slot_of(name))
        self.state.alerts.pop(name, None)
        self._want_refit()
        self.resets[name] = self.revision

    def learn(self, vectors: Vectors, counted: Collection[str] = ()) -> list[DriftAlert]:
        """If some providers' answers were `counted` before, only the others' pairs are added."""
        state, item, alerts = self.state, self._as_item(vectors), []
        self.revision += 1
        self.n_learnt += 1
        if not counted:
            state.n_items += 1
            alerts = self._watch_for_drift(item.votes[0])
        state.counts.add_item(item.votes[0])
        if state.coded_counts is not None:
            state.coded_counts.add_codes(self.method.codes(item, state.splits), item.answered)
        if not (counted and self._take_back(item, {name: vectors[name] for name in counted})):
            state.recent.add(item.dense()[0], state.n_items)
        if self._has_grown():
            self._want_refit()
        return alerts

    def watch_repeat(self, vectors: Vectors) -> list[DriftAlert]:
        """Fresh answers about an old item are not counted again, but can show drift."""
        self.n_learnt += 1
        return self._watch_for_drift(self._as_item(vectors).votes[0])

    def teach(self, label: TrueLabel) -> None:
        self.enrol(label.providers)
        labels, schedule = self.state.labels, self.state.schedule
        self.revision += 1
        labels.add(label)
        schedule.labels_since += 1
        if len(labels) <= _LABELS_THAT_EACH_COUNT or schedule.labels_since > GROWTH * len(labels):
            self._want_refit()

    def note_skips(self, tickets: Collection[str], time: float) -> None:
        self.merge_labels(LabelSet(skipped=dict.fromkeys(tickets, time)))

    def note_drift(self, time: float) -> None:
        """Withdraw the promise of `max_error`, until there are labels for later items."""
        if time <= self.state.drifted_at:
            return
        self.state.drifted_at = time
        self.revision += 1
        if self.state.learning.max_error is not None:
            self._accept_nothing(DRIFTED)
            self._want_refit()
            self._fitted = self._wanted  # A refit that is under way would renew the promise.

    def replace_labels(self, labels: LabelSet) -> None:
        self.enrol(dict.fromkeys(name for label in labels for name in label.providers))
        self.state.labels = labels
        self._want_refit()

    def merge_labels(self, others: LabelSet) -> None:
        """Follow what has been labelled, taken back or skipped elsewhere."""
        if self.state.labels.is_behind(others):
            self.replace_labels(others.merged(self.state.labels))

    def named_counts(self) -> NamedCounts:
        state, counts = self.state, tuple(copy.deepcopy(self.state.all_counts))
        providers, coding = tuple(state.providers), self.method.coding
        faded_at = state.schedule.items
        return NamedCounts(state.classes, coding, providers, state.n_items, counts, faded_at)

    def replace_counts(self, named_counts: NamedCounts) -> None:
        """Providers that only the tally knows are enrolled, and stay inactive."""
        state = self.state
        self.enrol(named_counts.providers)
        state.counts, *coded = named_counts.over(state.providers, state.classes).counts
        state.coded_counts, state.n_items = coded[0] if coded else None, named_counts.n_items
        self._want_refit()

    def merge(self, other: "Stream", since: NamedCounts | None = None) -> None:
        """Add what `other` has learnt, or has learnt `since` it had those counts.

        Its classes must be ours, in our order.
        """
        ours, theirs, news = self.state, other.state, other.named_counts()
        if since is not None:
            news = news.minus(since.times(self.state.fading(news.faded_at - since.faded_at)))
        n_before, n_shared = ours.n_items, theirs.n_items - news.n_items
        described = [name for name in theirs.providers if since or name not in self._slots]
        # Advance the schedule, so that the merged counts are not faded for their own items.
        ours.schedule.items += news.n_items
        self.replace_counts(self.named_counts().times(self.state.fading(news.n_items)).plus(news))
        for name in described:
            j = other.slot_of(name)
            self.describe(name, theirs.covers[j], theirs.families[j])
            if not np.isnan(theirs.seeds[j]):
                ours.seeds[self._slots[name]] = theirs.seeds[j]
        self.activate([name for name in theirs.providers if theirs.active[other.slot_of(name)]])
        row, slots = np.zeros(ours.covers.shape), [self._slots[n] for n in theirs.providers]
        for cells, number in zip(*theirs.recent.contents(), strict=True):
            if number > n_shared:
                row[slots] = cells
                ours.recent.add(row, number - n_shared + n_before)
        self.replace_labels(theirs.labels.merged(ours.labels))
        self.note_drift(theirs.drifted_at)
        ours.seen.add_marks(theirs.seen.marks())
        ours.alerts |= {name: a for name, a in theirs.alerts.items() if a.item > n_shared}

    @property
    def rule(self) -> Rule:
        state = self.state
        return Rule(
            self.method, state.model, state.covers, state.counts, state.learning.review_below
        )

    def decide(
        self, vectors: Vectors, failed: Collection[str] = (), *, is_by_choice: bool = False
    ) -> Decision:
        """`is_by_choice` says that some providers were left out on purpose."""
        rule, item, lacks_weight = self.rule, self._as_item(vectors), None
        if failed or len(vectors) < len(self._weights_shown()):
            has_failed = np.array([[name in failed for name in self.state.providers]])
            lacks_weight = rule.lacks_weight(item, has_failed, is_by_choice)
        decisions = rule.decide_new(item, lacks_weight)
        fallback = rule.model.fallback or (NO_USABLE_WEIGHT if decisions.is_averaged[0] else None)
        return self.by_name(decisions, fallback, vectors)

    def by_name(
        self, decisions: Decisions, fallback: str | None, answered_by: Iterable[str] = ()
    ) -> Decision:
        """Put one item's decision into the user's terms."""
        classes = self.state.classes
        # Filling a copy is quicker than growing a dict, which shows with hundreds of classes.
        by_class = self._no_probabilities.copy()
        by_class.update(zip(classes, decisions.probabilities[0].tolist(), strict=True))
        return Decision(
            label=classes[decisions.labels[0]],
            probabilities=by_class,
            confidence=decisions.confidence.item(),
            needs_review=decisions.needs_review.item(),
            weights=self.weights(including=answered_by),
            fallback=fallback,
            score=decisions.scores(self._grades).item() if self.method.ordinal else None,
        )

    def weights(self, including: Iterable[str] = ()) -> dict[str, float]:
        if (shown := self._weights_shown()).keys() >= set(including):
            return shown.copy()
        is_shown = self.state.active.copy()
        is_shown[[self._slots[name] for name in including]] = True
        return self._weights_of(is_shown)

    def _weights_shown(self) -> dict[str, float]:
        if self._shown is None:
            self._shown = self._weights_of(self.state.active)
        return self._shown

    def refit_if_due(self) -> None:
        if self.is_due:
            refit = self.plan_refit()
            self.adopt(refit, refit.run())

    def refit_cost(self) -> float:
        """Roughly, in multiplications."""
        state = self.state
        m, k = int(state.active.sum()), len(state.classes)
        cost = 20 * k * m * m * (m + 30) * self.method.learns
        # Aligning the judges takes many small steps, however few they are.
        cost += 50_000_000 * (self.method.ordinal and self.method.learns)
        if self._needs_items():
            cost += 40 * (len(state.recent) + len(state.labels)) * m * k * (m + k + 30)
            cost += 100_000 * len(state.labels)
        return cost

    def make_buffers(self, *, with_items: bool = False) -> SnapshotBuffers:
        """Allocate room for a snapshot. This is the only method that another thread may call."""
        return SnapshotBuffers(self.state, with_items=with_items or self._needs_items())

    def plan_refit(self, buffers: SnapshotBuffers | None = None) -> Refit:
        """Prepare a refit. Given `buffers` for a copy, the stream may go on while it runs."""
        slots, source = np.flatnonzero(self.state.active), self
        if buffers is not None:
            source = Stream(buffers.fill(self.state, with_items=self._needs_items()))
        return Refit(lambda: source._fit(slots), slots, self._wanted)

    def adopt(self, refit: Refit, fitted: Model) -> None:
        """Spread a model of some providers over all the slots, unless a later one came first."""
        if refit.serial < self._fitted:
            return
        state, self._fitted = self.state, refit.serial
        self.revision += 1
        state.schedule.is_due = self._fitted < self._wanted
        # A departed provider keeps its last weight, for answers that were still on their way.
        weights, base_weights = state.model.weights.copy(), state.model.base_weights.copy()
        if fitted.fallback or not self.method.learns:
            weights[:] = base_weights[:] = 1 / max(len(refit.slots), 1)
        weights[refit.slots], base_weights[refit.slots] = fitted.weights, fitted.base_weights
        state.model = replace(
            fitted, weights=weights, base_weights=base_weights, columns=refit.slots
        )
        self._shown = None

    def as_answers(self, items: Sequence[Vectors]) -> Answers:
        if len(items) == 1 and (item := items[0]) and list(item) == self.state.providers:
            stacked = item.rows if isinstance(item, Stacked) else np.array(list(item.values()))
            return Answers.of_probabilities(stacked[None])
        rows = np.zeros((len(items), len(self._slots), len(self.state.classes)))
        for row, vectors in zip(rows, items, strict=True):
            for name, vector in vectors.items():
                row[self._slots[name]] = vector
        return Answers.of_probabilities(rows)

    def slot_of(self, name: str) -> int:
        if name not in self._slots:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self._slots)}")
        return self._slots[name]

    def _fit(self, slots: Ints) -> Model:
        data = stream_dataset(self.state, slots, with_window=self._needs_items())
        return fit(data, self.state.learning).model

    def _take_back(self, item: Answers, counted: Vectors) -> bool:
        """Uncount the part of an item that is now counted twice. Say whether it is still recent."""
        state, part = self.state, self.as_answers([counted])
        (known,) = part.answered
        state.counts.remove_item(Answers(part.votes, None, part.n_classes).dense()[0], known)
        if state.coded_counts is not None:
            state.coded_counts.remove_item(self.method.codes(part, state.splits)[0], known)
        return state.recent.complete(item.dense()[0], known)

    def _as_item(self, vectors: Vectors) -> Answers:
        """An item is usually learnt from and then decided, so keep the last one's array."""
        if self._last is None or self._last[0] is not vectors:
            self._last = vectors, self.as_answers([vectors])
        return self._last[1]

    def _weights_of(self, is_shown: Bools) -> dict[str, float]:
        weights = self.state.model.weights[is_shown]
        weights = weights / (np.abs(weights).sum() or 1)
        names = [self.state.providers[slot] for slot in np.flatnonzero(is_shown).tolist()]
        return dict(zip(names, weights.tolist(), strict=True))

    def _watch_for_drift(self, votes: Ints) -> list[DriftAlert]:
        state, alerts = self.state, []
        for fall in state.drift.observe(votes, state.covers):
            if not fall.shows_in_pairs(as_answers(state.recent.contents()[0])):
                continue
            name = state.providers[fall.provider]
            if state.learning.half_life is not None:
                self.reset(name)
            state.alerts[name] = DriftAlert(
                provider=name,
                item=state.n_items,
                agreement_before=float(fall.agreement_before),
                agreement_now=float(fall.agreement_now),
            )
            alerts.append(state.alerts[name])
            self.revision += 1
        return alerts

    def _needs_items(self) -> bool:
        has_labels = self.method.learns and len(self.state.labels) > 0
        return self.method.needs_items or has_labels or bool(self.state.learning.class_shares)

    def _has_grown(self) -> bool:
        state, then = self.state, self.state.schedule
        if state.learning.refresh == "every-item" or WARMING_UP in (state.model.fallback or ""):
            return True
        if self._needs_items():
            # These refits are slow, and many providers that seldom answer would keep causing them.
            # True labels make them slower still, and leave less for new items to change.
            size = len(state.recent) + 5 * len(state.labels)
            share_new = (self.n_learnt - self._n_learnt_at_refit) / size
            if not GROWTH / 2 < share_new <= GROWTH:
                return share_new > GROWTH
        # Each provider's own count sets the pace, so a newcomer is refreshed as often as
        # everyone was at the start.
        return bool((state.counts.answers_given > then.answers * (1 + GROWTH)).any())

    def _want_refit(self) -> None:
        state = self.state
        self.revision += 1
        self._wanted, self._shown, self._n_learnt_at_refit = self._wanted + 1, None, self.n_learnt
        # Fade only at a refit, so that learning one item costs the same however many classes.
        if state.learning.half_life is not None:
            for counts in state.all_counts:
                counts.fade(self.state.fading(state.n_items - state.schedule.items))
        state.schedule = Schedule(state.counts.answers_given.copy(), state.n_items, is_due=True)

    def _accept_nothing(self, reason: str) -> None:
        limit = self.state.learning.max_error
        acceptance = None if limit is None else Acceptance(ALWAYS_REVIEW, reason)
        self.state.model = replace(self.state.model, acceptance=acceptance)

    def _recode(self) -> None:
        """Only the votes are counted for every method, so other codes start from recent items."""
        state = self.state
        state.coded_counts = None
        if self.method.coding:
            recent = as_answers(state.recent.contents()[0])
            codes = self.method.codes(recent, state.splits)
            state.coded_counts = PairCounts.empty(*codes.shape[1:])
            state.coded_counts.add_codes(codes, recent.answered)


def _check_size(n_providers: int, n_classes: int) -> None:
    if n_providers**2 * n_classes > _MOST_PAIR_COUNTS:
        most = math.isqrt(_MOST_PAIR_COUNTS // n_classes)
        raise ConfigError(
            f"a stream of {n_classes:,} classes can hold {most:,} providers, counting those that "
            f"have left, and this would make {n_providers:,}; use fewer providers, or `combine`"
        )
