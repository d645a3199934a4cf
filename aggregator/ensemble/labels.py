"""True labels, each with the answers that its item got."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from aggregator._tickets import item_key
from aggregator.ensemble.answers import Answers, Bools, Floats, Ints

MOST_LABELS, FEWEST_TO_LEARN = 20_000, 5
_MOST_CELLS, _ALWAYS_ROOM_FOR = 1 << 23, 1000
_NEVER = -1.0


def most_to_fit(n_providers: int, n_classes: int) -> int:
    """Learning holds each label's answers as providers x classes numbers, several times over."""
    return min(max(_MOST_CELLS // max(n_providers * n_classes, 1), _ALWAYS_ROOM_FOR), MOST_LABELS)


@dataclass(frozen=True)
class LabelledAnswers:
    """Items whose true class is known."""

    answers: Answers
    truth: Ints
    weights: Floats
    """In proportion to how many items each one stands for, or 0 if it was not drawn at random."""
    served: Ints
    """The class that the user was given for the item, or `GAP` if that is not known."""
    are_drawn: bool = False
    """The product drew the random ones, so nobody has to take a user's word for them."""

    @classmethod
    def none(cls, n_providers: int, n_classes: int) -> Self:
        no_rows = np.zeros(0, np.int64)
        answers = Answers(np.zeros((0, n_providers), np.int64), None, n_classes, no_rows)
        return cls(answers, no_rows, np.zeros(0), no_rows)

    @property
    def is_random(self) -> Bools:
        return self.weights > 0

    def of_items(self, is_kept: Bools) -> "LabelledAnswers":
        rows = np.flatnonzero(is_kept)
        by_item = self.truth[rows], self.weights[rows], self.served[rows]
        return LabelledAnswers(self.answers.of_items(rows), *by_item, self.are_drawn)


@dataclass(frozen=True, eq=False)
class TrueLabel:
    ticket: str
    time: float
    """When the label was given, or 0 in format version 1. An item's later label wins."""
    label: str
    is_random: bool
    providers: tuple[str, ...]
    vectors: NDArray[np.float32]
    """(providers, K)"""
    served: str | None = None
    """The label that the user had been given."""
    draw_weight: float = 0.0
    """If the product drew the item, how many items its label stands for."""

    @classmethod
    def of(
        cls, ticket: str, time: float, label: str, is_random: bool, answers: Mapping[str, Floats]
    ) -> Self:
        vectors = np.array(list(answers.values()), np.float32, ndmin=2)[: len(answers)]
        return cls(ticket, time, label, bool(is_random), tuple(answers), vectors)

    def without(self, names: Collection[str]) -> Self:
        kept = [j for j, name in enumerate(self.providers) if name not in names]
        providers = tuple(self.providers[j] for j in kept)
        return replace(self, providers=providers, vectors=self.vectors[kept])


class LabelSet:
    """The latest labels, oldest first, with at most one for each item.

    It also remembers when labels were taken back, so that no merge brings one back, and when
    reviewers skipped items that were chosen at random. For each item, the later event stands.
    """

    def __init__(
        self,
        labels: Iterable[TrueLabel] = (),
        taken_back: Mapping[str, float] | None = None,
        skipped: Mapping[str, float] | None = None,
    ) -> None:
        """The mappings give times by ticket. Of an item's labels with one time, the last stands."""
        self.taken_back = _latest_by_item(taken_back or {})
        self.skipped = _latest_by_item(skipped or {})
        self._by_item: dict[str, TrueLabel] = {}
        self.revision = 0
        for label in sorted(labels, key=lambda label: label.time):
            self.add(label)

    def __len__(self) -> int:
        return len(self._by_item)

    def __iter__(self) -> Iterator[TrueLabel]:
        return iter(self._by_item.values())

    def __deepcopy__(self, _: object) -> "LabelSet":
        copied = LabelSet()
        copied._by_item = self._by_item.copy()  # Nothing else changes in place.
        copied.taken_back, copied.skipped = self.taken_back, self.skipped
        return copied

    def count_skipped(self, after: float = _NEVER) -> int:
        """Count the skipped items that have no label, and have not had their skip taken back."""
        return sum(
            key not in self._by_item and time >= self.taken_back.get(key, _NEVER) and time > after
            for key, time in self.skipped.items()
        )

    def find(self, ticket: str) -> TrueLabel | None:
        return self._by_item.get(item_key(ticket))

    def changed_at(self, ticket: str) -> float:
        """Return when the item's label was last given or taken back."""
        return self._changed_at(item_key(ticket))

    def add(self, label: TrueLabel) -> None:
        key = item_key(label.ticket)
        if label.time <= self.taken_back.get(key, _NEVER):
            return
        self._by_item.pop(key, None)
        self._by_item[key] = label
        self.revision += 1
        if len(self) > MOST_LABELS:
            del self._by_item[next(iter(self._by_item))]

    def map(self, change: Callable[[TrueLabel], TrueLabel]) -> "LabelSet":
        return LabelSet([change(label) for label in self], self.taken_back, self.skipped)

    def merged(self, other: "LabelSet") -> "LabelSet":
        """Where an item's two labels have the same time, that of `other` stands."""
        return LabelSet(
            [*self, *other],
            self.taken_back | _later(other.taken_back, than=self.taken_back),
            self.skipped | _later(other.skipped, than=self.skipped),
        )

    def newer_labels(self, other: "LabelSet") -> list[TrueLabel]:
        """Return the labels that a merge would take from `other`."""
        return [
            label
            for key, label in other._by_item.items()  # noqa: SLF001
            if label is not self._by_item.get(key) and label.time > self._changed_at(key)
        ]

    def is_behind(self, other: "LabelSet") -> bool:
        """Say whether a merge would take anything from `other`."""
        return bool(
            _later(other.taken_back, than=self.taken_back)
            or _later(other.skipped, than=self.skipped)
            or self.newer_labels(other)
        )

    def _changed_at(self, key: str) -> float:
        label = self._by_item.get(key)
        return label.time if label else self.taken_back.get(key, _NEVER)


def _latest_by_item(times: Mapping[str, float]) -> dict[str, float]:
    in_order = sorted(times.items(), key=lambda pair: (pair[1], pair[0]))
    return {item_key(ticket): time for ticket, time in in_order[-MOST_LABELS:]}


def _later(times: Mapping[str, float], than: Mapping[str, float]) -> dict[str, float]:
    return {key: time for key, time in times.items() if time > than.get(key, _NEVER)}
