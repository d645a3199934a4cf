"""What a method may learn from, whether it came from an array or from a stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, Ints
from aggregator.ensemble.counts import PairCounts
from aggregator.ensemble.features.graph import Graph
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.near_copies import NearCopies, find_near_copies


@dataclass(frozen=True)
class Sample:
    """A bounded number of items, in their order. Somebody answered each."""

    answers: Answers
    importance: Floats

    @classmethod
    def of(cls, answers: Answers, importance: Floats | None = None) -> "Sample":
        rows = np.flatnonzero(answers.answered.any(axis=1))
        if len(rows) < len(answers.votes):
            answers = answers.of_items(rows)
        return cls(answers, np.ones(len(rows)) if importance is None else importance[rows])


@dataclass(frozen=True, kw_only=True)
class FitData:
    counts: PairCounts
    """Of the votes on every item."""
    coded_counts: PairCounts | None = None
    """Of the method's own codes, if it has any."""
    covers: Bools
    """(M, K): the classes that each provider knows."""
    families: Ints
    """(M,): the same number for providers that the user declared to be one family."""
    seeds: Floats
    """(M,): relative weights that the user gave, or NaN."""
    labelled: LabelledAnswers
    draw_sample: Callable[[], Sample]
    splits: Bools
    """The tree of the classes, for a method's codes."""
    class_shares: Floats | None = None
    """(K,): what the user says, or NaN for a class that was left out."""
    is_warming_up: bool = False
    ordinal: bool = False
    graph: Graph | None = None
    """Which items are alike, if they have features."""

    @cached_property
    def sample(self) -> Sample:
        return self.draw_sample()

    @cached_property
    def near_copies(self) -> NearCopies:
        return find_near_copies(self.counts, self.sample.answers, self.families)

    def of_providers(self, providers: Ints) -> "FitData":
        sample = Sample.of(self.sample.answers.of_providers(providers), self.sample.importance)
        return replace(
            self,
            counts=self.counts.of_providers(providers),
            coded_counts=self.coded_counts and self.coded_counts.of_providers(providers),
            covers=self.covers[providers],
            families=np.unique(self.families[providers], return_inverse=True)[1],
            seeds=self.seeds[providers],
            labelled=replace(self.labelled, answers=self.labelled.answers.of_providers(providers)),
            draw_sample=lambda: sample,
            graph=self.graph and self.graph.of_providers(providers),
        )

    def n_groups(self, groups: Ints) -> int:
        return len(set(groups[self.counts.answers_given > 0].tolist()))

    def with_seeds(self, weights: Floats) -> Floats:
        """Lend a newcomer the part of its seeded weight that it has not yet earned."""
        if not (self.seeds > 0).any():
            return weights
        counts, seeds = self.counts, np.nan_to_num(self.seeds)
        earned = counts.earned(counts.answers_given)
        if not (earned == 1).any():
            return weights
        # Seeds are relative to the established providers that have one, or to an average one.
        is_yardstick = (earned == 1) & (seeds > 0)
        if is_yardstick.any():
            scale = np.abs(weights[is_yardstick]).sum() / seeds[is_yardstick].sum()
        else:
            scale = np.abs(weights[earned == 1]).mean()
        lent: Floats = weights + (1 - earned) * np.minimum(seeds * scale, 2 * np.abs(weights).max())
        return lent
