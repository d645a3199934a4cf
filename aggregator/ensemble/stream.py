"""Learn from one item at a time, from providers that come and go.

Every provider ever seen keeps its slot, and so its history. Models are fitted among the active
ones only: a departed provider shares no items with a newcomer, which would count against the
newcomer for good.

Learning only marks a refit as due. The caller runs it, here or on another thread.
"""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aggregator._errors import ConfigError
from aggregator._results import Decision
from aggregator._scorecard import DriftAlert
from aggregator._validation import suggest
from aggregator.ensemble.answers import Answers, Bools, Floats, Ints
from aggregator.ensemble.by_name import Stacked
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.evidence import Evidence, Sample
from aggregator.ensemble.kinship import declared_groups
from aggregator.ensemble.lessons import Lessons
from aggregator.ensemble.memory import Learning, Memory, Schedule
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.model import NO_USABLE_WEIGHT, WARMING_UP, Model, fit_model, top_class
from aggregator.ensemble.snapshot import Room
from aggregator.ensemble.tally import Tally
from aggregator.ensemble.window import as_answers

GROWTH = 0.05
_LESSONS_THAT_EACH_COUNT = 200

Vectors = Mapping[str, Floats]


@dataclass(frozen=True)
class Refit:
    run: Callable[[], Model]
    slots: Ints
    serial: int


class Stream:
    """Takes answers that are already checked: {provider: a (K,) vector that sums to 1}."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.revision = 0
        """Grows with every change, so that unchanged state need not be saved."""
        self.method = find_method(memory.learning.method)
        self._slots = {name: slot for slot, name in enumerate(memory.providers)}
        self._no_probabilities = dict.fromkeys(memory.classes, 0.0)
        self._wanted = self._fitted = 0
        self._last: tuple[Vectors, Answers] | None = None
        self._shown: dict[str, float] | None = None
        """The active providers' weights, until they or the model change."""
        if self.method.coding and memory.coded_counts is None:
            self._recode()

    @property
    def is_due(self) -> bool:
        return self.memory.schedule.is_due

    def configure(self, learning: Learning) -> None:
        """Carry on under other settings."""
        before, self.memory.learning = self.memory.learning, learning
        if learning.method != before.method:
            self.method = find_method(learning.method)
            self._recode()
            self._want_refit()

    def knows(self, names: Iterable[str]) -> bool:
        return all(name in self._slots for name in names)

    def enrol(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self._slots]:
            self.revision += 1
            self._slots.update({name: len(self._slots) + n for n, name in enumerate(new)})
            self.memory.add_providers(new)
            self._last = None
            if self.memory.n_items == 0 or self.memory.model.fallback or not self.method.learns:
                self._want_refit()

    def describe(self, name: str, covers: Bools, family: str | None) -> None:
        memory, slot = self.memory, self._slots[name]
        if family != memory.families[slot] or (covers != memory.covers[slot]).any():
            memory.families[slot], memory.covers[slot] = family, covers
            self._want_refit()

    def seed(self, names: Sequence[str], weights: Floats) -> None:
        """A name that is new stays inactive until it is added, or answers."""
        self.enrol(names)
        self.memory.seeds[[self._slots[name] for name in names]] = weights
        self._want_refit()

    def activate(self, names: Collection[str], *, exclusively: bool = False) -> None:
        """Let these providers share in the weights."""
        if not exclusively and self._shown is not None and self._shown.keys() >= set(names):
            return
        self.enrol(names)
        active = np.zeros_like(self.memory.active) if exclusively else self.memory.active.copy()
        active[[self._slots[name] for name in names]] = True
        if (active != self.memory.active).any():
            self.memory.active = active
            self._want_refit()

    def deactivate(self, name: str) -> None:
        self.memory.active[self.slot_of(name)] = False
        self._want_refit()

    def reset(self, name: str) -> None:
        self.memory.forget_provider(self.slot_of(name))
        self.memory.alerts.pop(name, None)
        self._want_refit()

    def learn(self, vectors: Vectors) -> list[DriftAlert]:
        memory, item = self.memory, self._as_item(vectors)
        self.revision += 1
        memory.n_items += 1
        alerts = self._watch_for_drift(item.votes[0])
        memory.counts.add_item(item.votes[0])
        if memory.coded_counts is not None:
            memory.coded_counts.add_codes(self.method.codes(item, memory.splits), item.answered)
        memory.recent.add(item.dense()[0], memory.n_items)
        if self._has_grown():
            self._want_refit()
        return alerts

    def teach(self, vectors: Vectors, truth: int, is_random: bool) -> None:
        lessons, schedule = self.memory.lessons, self.memory.schedule
        self.revision += 1
        lessons.add(self.as_answers([vectors]).dense()[0], 2 * truth + is_random)
        schedule.lessons_since += 1
        n_lessons = len(lessons)
        if n_lessons <= _LESSONS_THAT_EACH_COUNT or schedule.lessons_since > GROWTH * n_lessons:
            self._want_refit()

    def forget_lessons(self) -> None:
        self.memory.lessons.n_added = 0
        self._want_refit()

    def tally(self) -> Tally:
        memory, counts = self.memory, tuple(copy.deepcopy(self.memory.all_counts))
        providers = tuple(memory.providers)
        return Tally(memory.classes, self.method.coding, providers, memory.n_items, counts)

    def replace_tally(self, tally: Tally) -> None:
        """Providers that only the tally knows are enrolled, and stay inactive."""
        memory = self.memory
        self.enrol(tally.providers)
        memory.counts, *coded = tally.over(memory.providers, memory.classes).counts
        memory.coded_counts, memory.n_items = coded[0] if coded else None, tally.n_items
        self._want_refit()

    def merge(self, other: "Stream") -> None:
        """Add all that `other` has learnt. Its classes must be ours, in our order."""
        ours, theirs = self.memory, other.memory
        n_before, new = ours.n_items, [n for n in theirs.providers if n not in self._slots]
        self.replace_tally(self.tally().plus(other.tally()))
        slots = [self._slots[name] for name in theirs.providers]
        for name in new:
            j = other.slot_of(name)
            self.describe(name, theirs.covers[j], theirs.families[j])
            ours.seeds[self._slots[name]] = theirs.seeds[j]
        self.activate([name for name in theirs.providers if theirs.active[other.slot_of(name)]])
        row = np.zeros(ours.covers.shape)
        for window, source, offset in [
            (ours.recent, theirs.recent, n_before),
            (ours.lessons, theirs.lessons, 0),
        ]:
            for cells, note in zip(*source.contents(), strict=True):
                row[slots] = cells
                window.add(row, note + offset)

    def probabilities(self, answers: Answers) -> tuple[Floats, Bools]:
        return self.memory.model.decide(self.method, answers, self.memory.covers)

    def decide(self, vectors: Vectors) -> Decision:
        memory = self.memory
        (probabilities,), (unusable,) = self.probabilities(self._as_item(vectors))
        best = int(top_class(probabilities).argmax())
        confidence = float(probabilities[best])
        # Filling a copy is quicker than growing a dict, which shows with hundreds of classes.
        by_class = self._no_probabilities.copy()
        by_class.update(zip(memory.classes, probabilities.tolist(), strict=True))
        return Decision(
            label=memory.classes[best],
            probabilities=by_class,
            confidence=confidence,
            needs_review=confidence < (memory.learning.review_below or 0),
            weights=self.weights(including=vectors),
            fallback=memory.model.fallback or (NO_USABLE_WEIGHT if unusable else None),
        )

    def weights(self, including: Iterable[str] = ()) -> dict[str, float]:
        if self._shown is None:
            self._shown = self._weights_of(self.memory.active)
        if self._shown.keys() >= set(including):
            return self._shown.copy()
        is_shown = self.memory.active.copy()
        is_shown[[self._slots[name] for name in including]] = True
        return self._weights_of(is_shown)

    def refit_if_due(self) -> None:
        if self.is_due:
            refit = self.plan_refit()
            self.adopt(refit, refit.run())

    def refit_cost(self) -> float:
        """Roughly, in multiplications."""
        memory = self.memory
        m, k = int(memory.active.sum()), len(memory.classes)
        cost = 20 * k * m * m * (m + 30) * self.method.learns
        if self._needs_items():
            cost += 40 * len(memory.recent) * m * k * (m + k + 30) + 10 * len(memory.lessons) ** 3
        return cost

    def make_room(self) -> Room:
        """This alone may be called from another thread."""
        return Room(self.memory, with_items=self._needs_items())

    def plan_refit(self, room: Room | None = None) -> Refit:
        """Given `room` for a copy of the memory, the stream may go on while the refit runs."""
        slots, source = np.flatnonzero(self.memory.active), self
        if room is not None:
            source = Stream(room.fill(self.memory, with_items=self._needs_items()))
        return Refit(lambda: source._fit(slots), slots, self._wanted)

    def adopt(self, refit: Refit, fitted: Model) -> None:
        """Spread a model of some providers over all the slots, unless a later one came first."""
        if refit.serial < self._fitted:
            return
        memory, self._fitted = self.memory, refit.serial
        self.revision += 1
        memory.schedule.is_due = self._fitted < self._wanted
        # A departed provider keeps its last weight, for answers that were still on their way.
        weights, blend = memory.model.weights.copy(), memory.model.blend.copy()
        if fitted.fallback or not self.method.learns:
            weights[:] = blend[:] = 1 / max(len(refit.slots), 1)
        weights[refit.slots], blend[refit.slots] = fitted.weights, fitted.blend
        memory.model = replace(fitted, weights=weights, blend=blend, columns=refit.slots)
        self._shown = None

    def evidence(
        self, slots: Ints, *, with_items: bool = True, since_drift: bool = False
    ) -> Evidence:
        """Collect what is known about these providers. The items are most of the cost.

        `since_drift` leaves out the recent items that a provider answered before it drifted.
        """
        memory, half_life = self.memory, self.memory.learning.half_life
        taught, notes = memory.lessons.contents(slots)
        kept = np.flatnonzero(taught.any(axis=(1, 2)))
        truth, is_random = np.divmod(notes[kept], 2)
        cells, numbers = memory.recent.contents(slots) if with_items else (taught[:0], notes[:0])
        for column, slot in enumerate(slots if since_drift else ()):
            if alert := memory.alerts.get(memory.providers[slot]):
                cells[numbers < alert.item, column] = 0
        importance = 0.5 ** ((memory.n_items - numbers) / (half_life or np.inf))
        return Evidence(
            counts=memory.counts.of_providers(slots),
            coded_counts=memory.coded_counts and memory.coded_counts.of_providers(slots),
            covers=memory.covers[slots],
            seeds=memory.seeds[slots],
            families=declared_groups([memory.families[slot] for slot in slots]),
            lessons=Lessons(as_answers(taught[kept]), truth, is_random > 0),
            draw_sample=lambda: Sample.of(as_answers(cells), importance),
        )

    def as_answers(self, items: Sequence[Vectors]) -> Answers:
        if len(items) == 1 and (item := items[0]) and list(item) == self.memory.providers:
            stacked = item.rows if isinstance(item, Stacked) else np.array(list(item.values()))
            return Answers.of_probabilities(stacked[None])
        rows = np.zeros((len(items), len(self._slots), len(self.memory.classes)))
        for row, vectors in zip(rows, items, strict=True):
            for name, vector in vectors.items():
                row[self._slots[name]] = vector
        return Answers.of_probabilities(rows)

    def slot_of(self, name: str) -> int:
        if name not in self._slots:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self._slots)}")
        return self._slots[name]

    def _fit(self, slots: Ints) -> Model:
        evidence = self.evidence(slots, with_items=self._needs_items())
        waits = self.memory.n_items <= int(np.count_nonzero(evidence.counts.answers_given))
        return fit_model(self.method, evidence, self.memory.splits, waits=waits)

    def _as_item(self, vectors: Vectors) -> Answers:
        """An item is usually learnt from and then decided, so keep the last one's array."""
        if self._last is None or self._last[0] is not vectors:
            self._last = vectors, self.as_answers([vectors])
        return self._last[1]

    def _weights_of(self, is_shown: Bools) -> dict[str, float]:
        weights = self.memory.model.weights[is_shown]
        weights = weights / (np.abs(weights).sum() or 1)
        names = [self.memory.providers[slot] for slot in np.flatnonzero(is_shown).tolist()]
        return dict(zip(names, weights.tolist(), strict=True))

    def _watch_for_drift(self, votes: Ints) -> list[DriftAlert]:
        memory, alerts = self.memory, []
        for fall in memory.drift.observe(votes, memory.covers):
            if not fall.shows_in_pairs(as_answers(memory.recent.contents()[0])):
                continue
            name = memory.providers[fall.provider]
            memory.alerts[name] = DriftAlert(
                provider=name,
                item=memory.n_items,
                agreement_before=float(fall.agreement_before),
                agreement_now=float(fall.agreement_now),
            )
            alerts.append(memory.alerts[name])
            if memory.learning.half_life is not None:
                memory.forget_provider(fall.provider)
                self._want_refit()
        return alerts

    def _needs_items(self) -> bool:
        return self.method.refines or (self.method.learns and len(self.memory.lessons) > 0)

    def _has_grown(self) -> bool:
        memory, then = self.memory, self.memory.schedule
        if memory.learning.refresh == "every-item" or WARMING_UP in (memory.model.fallback or ""):
            return True
        if self._needs_items():
            # Such refits are dear, and many providers that seldom answer would ask for them always.
            share_new = (memory.n_items - then.items) / len(memory.recent)
            if not GROWTH / 2 < share_new <= GROWTH:
                return share_new > GROWTH
        # Each provider's own count sets the pace, so a newcomer is refreshed as often as
        # everyone was at the start.
        return bool((memory.counts.answers_given > then.answers * (1 + GROWTH)).any())

    def _want_refit(self) -> None:
        memory = self.memory
        self.revision += 1
        self._wanted, self._shown = self._wanted + 1, None
        # Fading only now keeps an item's cost free of the number of classes.
        if (half_life := memory.learning.half_life) is not None:
            for counts in memory.all_counts:
                counts.fade(0.5 ** ((memory.n_items - memory.schedule.items) / half_life))
        memory.schedule = Schedule(memory.counts.answers_given.copy(), memory.n_items, is_due=True)

    def _recode(self) -> None:
        """Only the votes are counted for every method, so other codes start from recent items."""
        memory = self.memory
        memory.coded_counts = None
        if self.method.coding:
            recent = as_answers(memory.recent.contents()[0])
            codes = self.method.codes(recent, memory.splits)
            memory.coded_counts = PairCounts.empty(*codes.shape[1:])
            memory.coded_counts.add_codes(codes, recent.answered)
