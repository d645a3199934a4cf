"""One question's answers and true labels, in a store that may hold several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from aggregator._results import LOCAL_MODEL
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.storage.classes import StoredClasses
from aggregator.storage.labels import ItemLabels, LabelChanges
from aggregator.storage.providers import ProviderColumns

if TYPE_CHECKING:
    from aggregator.storage.answer_store import AnswerStore


@dataclass(frozen=True)
class StoredQuestion:
    """Items are named by their ids. A provider that the store doesn't have gave no answers."""

    store: "AnswerStore"
    name: str
    classes: StoredClasses

    def providers(self) -> list[str]:
        """Return those that answer it, or once did."""
        names = list(self.store.providers.ids())
        covers = self.describe(names).covers
        return [name for name, known in zip(names, covers, strict=True) if known.any()]

    def describe(self, names: Sequence[str]) -> ProviderColumns:
        return self.store.providers.describe(names, self.classes)

    def read(self, items: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return these providers' outcomes, as arrays of the exchange layout."""
        return self.store.outcomes.read(self.store.items.holders(items), names, self.classes)

    def gaps(self, items: Ints, names: Sequence[str]) -> tuple[Bools, Bools]:
        """Mark, by item and provider, where the last call failed and where none was wanted."""
        return self.store.outcomes.gaps(self.store.items.holders(items), names)

    def local(self, items: Ints) -> tuple[Bools, Bools]:
        """Mark the items that the local model answered, and those of which it was not sure."""
        if not self.store.local_answers.exist():
            return np.zeros(len(items), bool), np.zeros(len(items), bool)
        return self.store.local_answers.mark(self.store.items.holders(items))

    def local_answers(self, items: Ints) -> Floats:
        """Return (items, classes), with a row of NaN where the local model gave no answer."""
        return self.store.local_answers.read(self.store.items.holders(items), self.classes)

    def answers(self, items: Ints) -> list[dict[str, Floats]]:
        """Return each item's answers by name, as a result has them."""
        providers = self.providers()
        parts = self.read(items, providers)["probs"], self.local_answers(items)[:, None]
        names = [*providers, LOCAL_MODEL]
        return [
            {name: row for name, row in zip(names, item, strict=True) if not np.isnan(row[0])}
            for item in np.concatenate(parts, axis=1)
        ]

    def true_labels(self, items: Ints) -> ItemLabels:
        return self.store.labels.read(self.name, items)

    def label_changes(self, after: float) -> LabelChanges:
        """Return the labels, withdrawals and skips that are later than this Unix time."""
        return self.store.labels.changes(self.name, after, self.answers)
