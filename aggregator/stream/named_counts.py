"""Counts by provider name, so that those of different streams can be added up."""

import copy
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aggregator.ensemble.class_changes import Renames, mismatch, new_positions
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.methods.aligned import CODING as GRADES


@dataclass(frozen=True)
class NamedCounts:
    classes: tuple[str, ...]
    coding: str | None
    providers: tuple[str, ...]
    n_items: int
    counts: tuple[PairCounts, ...]
    """Of the votes, and then of the `coding` if there is one."""
    faded_at: int = 0
    """With a half-life, the count of items at which the counts were last faded."""

    @property
    def size(self) -> tuple[int, float]:
        """It changes with every item that is added or completed."""
        return self.n_items, float(self.counts[0].shared.sum())

    def mismatch(self, other: "NamedCounts") -> str | None:
        """Say why `other` can't be added to this, if it can't."""
        if set(other.classes) != set(self.classes):
            return f"is for {mismatch(other.classes, self.classes)}"
        if other.coding != self.coding:
            if GRADES in (self.coding, other.coding):
                return (
                    "was learnt with another setting of `ordinal`, "
                    "or with a method that doesn't learn"
                )
            return f"has counts that the method sml-{self.coding or other.coding} doesn't share"
        if self.coding in ("tree", GRADES) and other.classes != self.classes:
            user = "sml-tree" if self.coding == "tree" else "`ordinal`"
            return f"is for {user} with the classes in the order {list(other.classes)}"
        return None

    def over(self, providers: Sequence[str], classes: Sequence[str]) -> "NamedCounts":
        """Return a copy for these providers and this order of classes. Newcomers count zero."""
        place = {name: j for j, name in enumerate(self.providers)}
        columns = np.array([place.get(name, len(place)) for name in providers], dtype=np.int64)
        copies = []
        for counts in self.counts:
            padded = PairCounts(counts.both, counts.voted, counts.shared, counts.items)
            padded.add_providers(1)
            copies.append(padded.of_providers(columns))
        if tuple(classes) != self.classes:
            for counts in copies:
                counts.change_classes(np.array([*map(classes.index, self.classes)]), len(classes))
        return NamedCounts(
            tuple(classes), self.coding, tuple(providers), self.n_items, tuple(copies)
        )

    def for_classes(self, classes: tuple[str, ...], renames: Renames) -> "NamedCounts":
        """Follow a change of classes. If that can't be done, `mismatch` will say so."""
        positions = new_positions(self.classes, classes, renames)
        if positions is None or classes == self.classes:
            return self
        if self.coding in ("tree", GRADES):
            is_renaming = positions.tolist() == list(range(len(classes)))
            return replace(self, classes=classes) if is_renaming else self
        copies = tuple(map(replace, self.counts))
        for counts in copies:
            counts.change_classes(positions, len(classes))
        return replace(self, classes=classes, counts=copies)

    def plus(self, other: "NamedCounts") -> "NamedCounts":
        return self._combined(other, operator.add)

    def minus(self, other: "NamedCounts") -> "NamedCounts":
        return self._combined(other, operator.sub)

    def times(self, factor: float) -> "NamedCounts":
        scaled = tuple(map(copy.deepcopy, self.counts))
        for counts in scaled:
            counts.fade(factor)
        return replace(self, counts=scaled)

    def without(self, names: Collection[str]) -> "NamedCounts":
        kept = self.over([name for name in self.providers if name not in names], self.classes)
        return replace(kept, faded_at=self.faded_at)

    def _combined(
        self, other: "NamedCounts", operation: Callable[[Any, Any], Any]
    ) -> "NamedCounts":
        providers = tuple(dict.fromkeys([*self.providers, *other.providers]))
        ours, theirs = self.over(providers, self.classes), other.over(providers, self.classes)
        counts = tuple(
            PairCounts(*map(operation, vars(first).values(), vars(second).values()))
            for first, second in zip(ours.counts, theirs.counts, strict=True)
        )
        return replace(ours, n_items=operation(self.n_items, other.n_items), counts=counts)
