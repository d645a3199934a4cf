"""The items that the local model answered, for measuring it beside the combined answers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aggregator.ensemble.acceptance import Acceptance, find_acceptance
from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.labels import LabelledAnswers
from aggregator.ensemble.methods.base import Method


@dataclass(frozen=True)
class LocalAnswers:
    labelled: LabelledAnswers
    """Their one provider is the local model, which had not seen these labels when it answered."""
    unlabelled: Floats
    """The probabilities of its other items, sampled at the same rate as the providers' items."""
    acceptance: Acceptance | None
    """The local model's own threshold, since its confidence differs from the providers'."""

    @classmethod
    def of(
        cls,
        labelled: LabelledAnswers,
        unlabelled: Floats,
        method: Method,
        max_error: float | None,
        drifted_at: float = -1,
    ) -> Self:
        if max_error is None:
            return cls(labelled, unlabelled, None)
        fair = labelled.of_items(labelled.is_random & (labelled.times > drifted_at))
        decided = method.topped(fair.answers.dense()[:, 0])
        found = find_acceptance(
            decided.max(axis=1), decided.argmax(axis=1) != fair.truth, max_error
        )
        problem = found.problem and f"among the local model's answers, {found.problem}"
        return cls(labelled, unlabelled, replace(found, problem=problem))

    @classmethod
    def of_table(
        cls,
        probabilities: Floats,
        truth: Ints,
        is_random: Bools,
        method: Method,
        max_error: float | None,
    ) -> Self:
        """Take the local model's answers, each with a true class or `GAP`."""
        has = truth != GAP
        answers = Answers.of_probabilities(probabilities[has, None])
        labelled = LabelledAnswers.of(answers, truth[has], is_random[has])
        return cls.of(labelled, probabilities[~has], method, max_error)

    def least_confidence(self, review_below: float | None) -> float:
        return max(review_below or 0, self.acceptance.least_confidence if self.acceptance else 0)

    @property
    def probabilities(self) -> Floats:
        return self.labelled.answers.dense()[:, 0]

    def joined_to(
        self, others: LabelledAnswers, predicted: Floats
    ) -> tuple[LabelledAnswers, Floats]:
        """Append these items, as ones that no provider answered, and their probabilities."""
        own, dense = self.labelled, others.answers.dense()
        gaps = np.zeros((len(own.truth), *dense.shape[1:]))
        own = replace(own, is_selective=np.ones(len(own.truth), bool))
        parts = {
            n: np.append(x, getattr(own, n)) for n, x in vars(others).items() if n != "answers"
        }
        answers = Answers.of_probabilities(np.concatenate([dense, gaps]))
        return LabelledAnswers(answers, **parts), np.concatenate([predicted, self.probabilities])
