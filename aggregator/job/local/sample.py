"""The rows whose features a job holds in memory, for its local model to learn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.encoding import RowEncoder
from aggregator.job.fit import JobFit
from aggregator.job.rows import Rows
from aggregator.local.model import Examples
from aggregator.local.regression import Features


@dataclass(frozen=True)
class Sample:
    rows: Ints
    """They are in the file's order."""
    features: Features
    is_traffic: Bools

    @classmethod
    async def encode(cls, encoder: RowEncoder, fair: Ints, others: Ints) -> Self | None:
        """`fair` rows were drawn at random. Return None if no row could be encoded."""
        wanted = np.union1d(fair, others)
        found = [each async for each in encoder.batches(wanted, len(wanted))]
        return cls(*found[0], np.isin(found[0][0], fair)) if found else None

    def examples(self, by_question: Mapping[str, Rows], *, uses_features: bool) -> Examples:
        """Decide the sample's rows from the providers' answers so far."""
        combined, truth, places = [], [], np.arange(len(self.rows))
        for rows in by_question.values():
            some = rows.some(self.rows, is_whole=False)
            fit = JobFit(some, self.features if uses_features else None)
            answers = fit.source.rows(places)
            is_asked = rows.question.has_enough(answers.answered.sum(axis=1), 0) & ~fit.is_local
            combined.append(fit.probabilities(answers) * is_asked[:, None])
            truth.append(fit.reviewed)
        return Examples(self.features, combined, truth, self.is_traffic)
