"""One question's answers and true labels, with all else that is known about its items."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aggregator._audit import Alternative
from aggregator.ensemble.answers import GAP, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.draws import Choice, Draws
from aggregator.ensemble.table import AnswerSource

USUAL_LEVEL = 0.9
ReadProbabilities = Callable[[Ints], Floats]
"""It takes some rows, and returns their probabilities shaped (rows, classes)."""


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The providers. Each array has an entry for each of them."""

    names: tuple[str, ...]
    covers: Bools
    """(M, K): the classes that each provider knows."""
    families: tuple[str | None, ...]
    prices: Floats
    """The price of a call, or NaN where it is unknown."""
    seeds: Floats
    """A starting weight that the user gave, or NaN."""
    is_required: Bools
    """An item gets no label without this provider's answer."""
    removed: frozenset[str] = frozenset()
    """These are no longer configured. Their answers count, but dropping them saves nothing."""

    @classmethod
    def of(cls, names: Iterable[str], n_classes: int, **known: Any) -> Self:
        """Whatever is left out of `known`, or is None, gets its default."""
        names = tuple(names)
        defaults = {
            "covers": np.ones((len(names), n_classes), bool),
            "families": (None,) * len(names),
            "prices": np.full(len(names), np.nan),
            "seeds": np.full(len(names), np.nan),
            "is_required": np.zeros(len(names), bool),
        }
        return cls(names=names, **_with_defaults(known, defaults))


@dataclass(frozen=True)
class Ratings:
    """What named reviewers said of the items, before any of them saw another's label."""

    reviewers: tuple[str, ...]
    rows: Ints
    """A row for each item that any of them labelled."""
    classes: Ints
    """(rows, reviewers): a class, or `GAP`."""


@dataclass(frozen=True, kw_only=True)
class Labels:
    """The true labels, and how their rows were chosen. Each array has an entry for each row."""

    classes: Ints
    """The true class, or `GAP`. An item that has several rows has its label in one of them."""
    holders: Ints
    """The row that has the label of this row's item, or the skip. It is `GAP` if none has."""
    weights: Floats
    """One over the chance that the row's item had of being drawn, or 0 if it was not drawn.

    For a stream, only their proportions matter.
    """
    is_covered: Bools
    """Some draw could have picked the row, so the labels can speak for it."""
    teaches: Bools
    """The method may learn from the label. Any other label only measures."""
    kept: Ints
    """The class that the row gets whatever its answers say, or `GAP`."""
    is_disputed: Bools
    """Reviewers disagree on the row's item, so it has no label. If drawn, it counts as skipped."""
    served: Ints
    """The class that a stream gave the item at the time, or `GAP`."""
    times: Floats
    """When a stream's item was answered."""
    n_skipped: int
    """How many drawn items have neither a label nor a row: a stream's skips, or removed rows."""
    n_offered: int = 0
    """How many of the labels were given for rows that the product drew."""
    draws: Draws | None = None
    """The draws that the product has made from the own rows."""
    choice: Choice | None = None
    """For a table in memory, what a further draw needs to know."""
    ratings: Ratings | None = None

    @classmethod
    def of(cls, classes: Ints, **known: Any) -> Self:
        """By default every label teaches and is kept, and none was drawn."""
        weights = known.get("weights")
        weights = np.zeros(len(classes)) if weights is None else weights
        defaults = {
            "holders": np.where((classes != GAP) | (weights > 0), np.arange(len(classes)), GAP),
            "weights": weights,
            "is_covered": np.full(len(classes), weights.any()),
            "teaches": np.ones(len(classes), bool),
            "kept": classes,
            "is_disputed": np.broadcast_to(False, len(classes)),
            "served": np.full(len(classes), GAP, np.int8),
            "times": np.broadcast_to(0.0, len(classes)),
            "n_skipped": 0,
        }
        return cls(classes=classes, **_with_defaults(known, defaults))

    @property
    def are_drawn(self) -> bool:
        return self.n_offered > 0

    @property
    def is_random(self) -> Bools:
        return self.weights > 0


@dataclass(frozen=True)
class Groups:
    """The groups of rows that an audit describes one by one."""

    names: tuple[str, ...]
    of_rows: Ints
    """For each of the own rows, a place in `names`, or `GAP`."""


@dataclass(frozen=True)
class MissingAnswers:
    """Why answers are missing. Both arrays are shaped (rows, providers)."""

    has_failed: Bools
    is_unwanted: Bools
    """The provider was not waited for, since there were enough answers without it."""


@dataclass(frozen=True)
class LocalAnswers:
    """What the local model answered in the providers' place."""

    is_local: Bools
    is_unsure: Bools
    """It answered only because no provider may see the item."""
    read: ReadProbabilities


@dataclass(frozen=True)
class Predictions:
    """What was made of the answers with the help of items that are no longer at hand."""

    read: Callable[[Ints], tuple[Floats, Ints | None]]
    """It returns some rows' probabilities, and the rare class that keeps each row, or `GAP`.

    No row's probabilities have seen that row's own true label.
    """
    weights: Floats
    without: Mapping[str, Alternative] = field(default_factory=dict)
    cheapest: Alternative | None = None


@dataclass(frozen=True, kw_only=True)
class StreamHistory:
    """What a stream has counted of all its items, of which its rows are only the latest."""

    n_items: int
    counts: PairCounts
    coded_counts: PairCounts | None
    splits: Bools
    importance: Floats
    """For each row, how far it has faded."""
    drifted_at: float
    """Only the labels of items that were answered after this time can measure."""
    tickets: list[str]
    """Those of the labelled items, which are the last rows."""


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Its answers are read in chunks, so they may lie on disk. Each mask has an entry a row."""

    classes: tuple[str, ...]
    panel: Panel
    answers: AnswerSource
    labels: Labels
    is_own: Bools
    """The figures describe these rows. The others, such as an earlier file's, only teach."""
    is_selective: Bools
    """The first answers decided who else was asked, so the row is no fair sample."""
    is_repeat: Bools
    """Another row holds the same item, and is the one to learn from."""
    is_whole: bool = True
    """The rows are all the items that there are, and not a stream's or a pilot's sample."""
    is_unasked: Bools | None = None
    """Only a pilot has this. Its figures say what to expect of these rows too."""
    is_crowd: bool = False
    """The answers are pooled into one for each item, before the method sees them."""
    min_answers: int = 1
    gaps: MissingAnswers | None = None
    local: LocalAnswers | None = None
    features: NDArray[Any] | None = None
    """A row of numbers for each of the own rows, which come first."""
    predictions: Predictions | None = None
    history: StreamHistory | None = None
    stated_votes: NDArray[Any] | None = None
    """(rows, providers): the classes that providers named beside their probabilities."""
    groups: Groups | None = None
    level: float = USUAL_LEVEL
    """How often the intervals should hold the truth."""

    @classmethod
    def of(cls, answers: AnswerSource, classes: Iterable[str], panel: Panel, **known: Any) -> Self:
        """By default there are no true labels, and every row is an item of its own."""
        defaults = {
            "labels": known.get("labels") or Labels.of(np.full(answers.n_items, GAP)),
            "is_own": np.ones(answers.n_items, bool),
            "is_selective": np.zeros(answers.n_items, bool),
            "is_repeat": np.zeros(answers.n_items, bool),
        }
        known = _with_defaults(known, defaults)
        return cls(classes=tuple(classes), panel=panel, answers=answers, **known)

    @property
    def is_local(self) -> Bools:
        return self.local.is_local if self.local else np.zeros(len(self.is_own), bool)

    @property
    def is_pilot(self) -> bool:
        return self.is_unasked is not None

    @property
    def is_table(self) -> bool:
        return self.is_whole or self.is_pilot

    @property
    def is_learnt(self) -> Bools:
        """Mark the rows whose answers show how the providers agree."""
        is_fair = ~(self.is_selective | self.is_repeat | self.is_local)
        return is_fair if self.is_unasked is None else is_fair & ~self.is_unasked

    @property
    def uses_items(self) -> bool:
        """Say whether the decisions depend on the items themselves, and not only on answers."""
        return self.features is not None or self.predictions is not None


def _with_defaults(known: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {**defaults, **{name: value for name, value in known.items() if value is not None}}
