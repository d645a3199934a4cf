"""The comparisons that a journal's true labels have judged."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from aggregator.storage.answer_store import AnswerStore

_PROPERTY = "comparisons"


@dataclass(frozen=True)
class Trial:
    """One comparison. To repeat it on the same items is not another."""

    tried: tuple[str, ...]
    """The stored names of its candidates, and of the providers that it left out."""
    items: frozenset[int]
    is_fresh: bool = field(compare=False)
    """It used only items that no earlier comparison had."""

    @classmethod
    def of(cls, tried: Iterable[str], items: Iterable[int], is_fresh: bool) -> "Trial":
        return cls(tuple(tried), frozenset(items), is_fresh)

    def overlaps(self, other: "Trial") -> bool:
        return not self.items.isdisjoint(other.items)

    def is_fresh_test_of(self, tried: Iterable[str]) -> bool:
        return self.is_fresh and self.tried == tuple(tried)


def read_trials(store: AnswerStore) -> list[Trial]:
    trials = store.properties.get(_PROPERTY, lambda text: [Trial.of(*x) for x in json.loads(text)])
    return list(trials or ())


def add_trial(store: AnswerStore, trial: Trial) -> None:
    with store.atomically():
        trials = dict.fromkeys([*read_trials(store), trial])
        stored = [(each.tried, sorted(each.items), each.is_fresh) for each in trials]
        store.properties.set(_PROPERTY, json.dumps(stored))
