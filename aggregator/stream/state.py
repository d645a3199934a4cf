"""All that a stream has learnt, and the settings that it learns by."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from aggregator._results import DriftAlert
from aggregator.config.learning import LearningSettings, method_for
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.ensemble.class_changes import regrouped
from aggregator.ensemble.counts import PairCounts, tree_splits
from aggregator.ensemble.crowd import Crowd
from aggregator.ensemble.labels import LabelSet
from aggregator.ensemble.model import Model
from aggregator.ensemble.repeats import SeenAnswers
from aggregator.ensemble.window import Window
from aggregator.stream.drift import DriftWatch


@dataclass
class Schedule:
    """Where the stream stood when a refit was last due."""

    answers: Floats
    items: int = 0
    labels_since: int = 0
    is_due: bool = False


@dataclass(kw_only=True)
class ModelState:
    """Arrays are indexed by slot, in the order of `providers`."""

    classes: tuple[str, ...]
    learning: LearningSettings
    providers: list[str]
    families: list[str | None]
    covers: Bools
    seeds: Floats
    active: Bools
    n_items: int = 0
    counts: PairCounts
    coded_counts: PairCounts | None = None
    splits: Bools
    recent: Window
    labels: LabelSet = field(default_factory=LabelSet)
    seen: SeenAnswers = field(default_factory=SeenAnswers)
    drifted_at: float = -1
    """The time of the latest drift alert. Only items that were answered since then can measure."""
    drift: DriftWatch
    alerts: dict[str, DriftAlert] = field(default_factory=dict)
    model: Model
    schedule: Schedule
    crowd: Crowd | None = None
    """It pools the `workers`' answers, and the result is the only provider. No stream takes it."""
    workers: tuple[str, ...] = ()

    @classmethod
    def empty(cls, classes: tuple[str, ...], learning: LearningSettings) -> Self:
        k, nobody = len(classes), np.zeros(0)
        return cls(
            classes=classes,
            learning=learning,
            providers=[],
            families=[],
            covers=np.ones((0, k), dtype=bool),
            seeds=nobody,
            active=nobody > 0,
            counts=PairCounts.empty(0, k),
            splits=tree_splits(k),
            recent=Window.holding(np.zeros((0, 0, k), np.float32), np.zeros(0, int)),
            drift=DriftWatch.empty(k),
            model=Model.of_weights(nobody),
            schedule=Schedule(nobody),
        )

    @property
    def all_counts(self) -> list[PairCounts]:
        return [self.counts] if self.coded_counts is None else [self.counts, self.coded_counts]

    def fading(self, n_items: Any) -> Any:
        """Return how much an item still counts after so many more."""
        return 0.5 ** (n_items / (self.learning.half_life or np.inf))

    def add_providers(self, names: list[str]) -> None:
        """Give each a slot, with no weight yet."""
        count, model = len(names), self.model
        room = (0, count)
        self.providers += names
        self.families += [None] * count
        self.covers = np.pad(self.covers, [room, (0, 0)], constant_values=True)
        self.seeds = np.pad(self.seeds, room, constant_values=np.nan)
        self.active = np.pad(self.active, room)
        for counts in self.all_counts:
            counts.add_providers(count)
        self.recent = self.recent.widened(count)
        self.drift.add_providers(count)
        self.schedule.answers = np.pad(self.schedule.answers, room)
        self.model = replace(
            model,
            weights=np.pad(model.weights, room),
            base_weights=np.pad(model.base_weights, room),
        )

    def forget_provider(self, slot: int) -> None:
        for counts in self.all_counts:
            counts.clear_provider(slot)
        self.recent.cells[:, slot] = 0
        self.labels = self.labels.map(lambda label: label.without([self.providers[slot]]))
        self.seen.forget(self.providers[slot])
        self.drift.clear(slot)

    def change_classes(self, classes: tuple[str, ...], positions: Ints) -> None:
        """Give each class its position in `classes`."""
        if classes == self.classes:
            return
        k = len(classes)
        names = dict(zip(self.classes, np.take(classes, positions).tolist(), strict=True))
        # What was fitted to ordered classes survives new names, but not a new order.
        places = positions.tolist() if self.learning.ordinal else sorted(positions.tolist())
        keeps_fit = places == list(range(k))
        self.classes, self.covers = classes, regrouped(self.covers, positions, k)
        self.covers[self.covers.sum(axis=1) < 2] = True
        self.counts.change_classes(positions, k)
        if self.coded_counts and method_for(self.learning).coding == "soft":
            self.coded_counts.change_classes(positions, k)
        elif not keeps_fit:
            self.coded_counts = None  # They are counted again from the recent items.
        self.recent.cells = regrouped(self.recent.cells, positions, k)
        self.labels = self.labels.map(
            lambda label: replace(
                label,
                label=names[label.label],
                served=names.get(label.served or ""),
                vectors=regrouped(label.vectors.reshape(-1, len(positions)), positions, k),
            )
        )
        self.drift.usual = regrouped(self.drift.usual, positions, k)
        shares: dict[str, float] = {}
        for name, share in (self.learning.class_shares or {}).items():
            shares[names[name]] = shares.get(names[name], 0) + share
        self.learning = self.learning.model_copy(update={"class_shares": shares or None})
        if keeps_fit:
            self.splits, fitted_on = self.splits[np.argsort(positions)], self.model.class_order
            order = positions if fitted_on is None else positions[fitted_on]
            self.model = replace(self.model, class_order=order)
        else:
            self.splits = tree_splits(k)
            self.drop_later_stages()

    def drop_later_stages(self) -> None:
        self.model = Model.of_weights(self.model.base_weights, self.model.fallback)
        self.schedule.is_due = True
