"""Learn from one item at a time, from providers that come and go.

Every provider ever seen keeps its slot, and so its history. Weights are fitted among the active
ones only: a departed provider shares no items with a newcomer, which would count against the
newcomer for good.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from aggregator._errors import ConfigError
from aggregator._results import Decision
from aggregator._validation import suggest
from aggregator.ensemble.answers import Answers, Bools, Floats
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods import (
    NO_USABLE_WEIGHT,
    WARMING_UP,
    Model,
    find_method,
    top_class,
)

Refresh = Literal["growing", "every-item"]
REFRESH_GROWTH = 1.05


@dataclass
class Memory:
    """All that a stream has learnt. Arrays are indexed by slot, in the order of `providers`."""

    classes: tuple[str, ...]
    method: str
    refresh: Refresh
    providers: list[str]
    active: Bools
    counts: PairCounts
    model: Model
    answers_at_refresh: Floats

    @classmethod
    def empty(cls, classes: tuple[str, ...], method: str, refresh: Refresh) -> Self:
        counts, nobody = PairCounts.empty(0, len(classes)), np.zeros(0)
        return cls(classes, method, refresh, [], nobody > 0, counts, Model.uniform(0), nobody)

    def reorder_classes(self, classes: tuple[str, ...]) -> None:
        position = {name: k for k, name in enumerate(self.classes)}
        self.counts.reorder_classes(np.array([position[name] for name in classes]))
        self.classes = classes


class Stream:
    """Takes answers that are already checked: {provider: a (K,) vector that sums to 1}."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.revision = 0
        """Grows with every change, so that unchanged state need not be saved."""
        self._method = find_method(memory.method)
        self._slots = {name: slot for slot, name in enumerate(memory.providers)}

    def configure(self, method: str, refresh: Refresh) -> None:
        """Carry on under other settings. The counts serve every method."""
        self.memory.refresh = refresh
        if method != self.memory.method:
            self._method, self.memory.method = find_method(method), method
            self._refresh()

    def knows(self, names: Iterable[str]) -> bool:
        return all(name in self._slots for name in names)

    def enrol(self, names: Iterable[str]) -> None:
        """Give each new name a slot, with no weight unless everyone is weighted equally."""
        if not (new := [name for name in names if name not in self._slots]):
            return
        memory, room = self.memory, (0, len(new))
        self._slots.update({name: len(memory.providers) + n for n, name in enumerate(new)})
        memory.providers.extend(new)
        memory.counts.add_providers(len(new))
        memory.active = np.pad(memory.active, room)
        memory.answers_at_refresh = np.pad(memory.answers_at_refresh, room)
        if memory.counts.items == 0:
            self._refresh()
        else:
            self._adopt(
                Model(memory.model.weights[memory.active[: -len(new)]], memory.model.fallback)
            )

    def activate(self, names: Collection[str], *, exclusively: bool = False) -> None:
        """Let these providers share in the weights."""
        self.enrol(names)
        active = np.zeros_like(self.memory.active) if exclusively else self.memory.active.copy()
        active[[self._slots[name] for name in names]] = True
        if (active != self.memory.active).any():
            self.memory.active = active
            self._refresh()

    def deactivate(self, name: str) -> None:
        self.memory.active[self._slot_of(name)] = False
        self._refresh()

    def reset(self, name: str) -> None:
        self.memory.counts.clear_provider(self._slot_of(name))
        self._refresh()

    def learn(self, vectors: Mapping[str, Floats]) -> None:
        memory = self.memory
        self.revision += 1
        memory.counts.add_item(self._as_answers(vectors).votes[0])
        # Each provider's own count sets the pace, so a newcomer is refreshed as often as
        # everyone was at the start.
        growth = REFRESH_GROWTH if memory.refresh == "growing" else 1
        is_due = memory.counts.answers_given > memory.answers_at_refresh * growth
        if is_due.any() or memory.model.fallback == WARMING_UP:
            self._refresh()

    def decide(self, vectors: Mapping[str, Floats]) -> Decision:
        model, classes = self.memory.model, self.memory.classes
        probabilities, unusable = self._method.decide(self._as_answers(vectors), model.weights)
        best = int(top_class(probabilities[0]).argmax())
        return Decision(
            label=classes[best],
            probabilities=dict(zip(classes, probabilities[0].tolist(), strict=True)),
            confidence=float(probabilities[0, best]),
            weights=self.weights(including=vectors),
            fallback=model.fallback or (NO_USABLE_WEIGHT if unusable[0] else None),
        )

    def weights(self, including: Iterable[str] = ()) -> dict[str, float]:
        shown = self.memory.active.copy()
        shown[[self._slots[name] for name in including]] = True
        weights = self.memory.model.weights[shown]
        weights = weights / (np.abs(weights).sum() or 1)
        names = [self.memory.providers[slot] for slot in np.flatnonzero(shown).tolist()]
        return dict(zip(names, weights.tolist(), strict=True))

    def _as_answers(self, vectors: Mapping[str, Floats]) -> Answers:
        rows = np.zeros((1, len(self._slots), len(self.memory.classes)))
        rows[0, [self._slots[name] for name in vectors]] = list(vectors.values())
        return Answers.of_probabilities(rows)

    def _slot_of(self, name: str) -> int:
        if name not in self._slots:
            raise ConfigError(f"there is no provider {name!r}; {suggest(name, self._slots)}")
        return self._slots[name]

    def _refresh(self) -> None:
        memory = self.memory
        self.revision += 1
        active = np.flatnonzero(memory.active)
        n_seen = np.count_nonzero(memory.counts.answers_given[active])
        if self._method.learns and n_seen >= 3 and memory.counts.items <= n_seen:
            self._adopt(Model.uniform(len(active), WARMING_UP))
        else:
            self._adopt(self._method.fit(memory.counts.of_providers(active)))
        memory.answers_at_refresh = memory.counts.answers_given.copy()

    def _adopt(self, fitted: Model) -> None:
        """Spread a model of the active providers over all the slots."""
        memory, n_slots = self.memory, len(self._slots)
        if fitted.fallback or not self._method.learns:
            memory.model = Model.uniform(n_slots, fitted.fallback)
            return
        # A departed provider keeps its last weight, for answers that were still on their way.
        weights = np.pad(memory.model.weights, (0, n_slots - len(memory.model.weights)))
        weights[memory.active] = fitted.weights
        memory.model = Model(weights)
