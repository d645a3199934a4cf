"""The rows whose features a job holds in memory, for its local model to learn from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from aggregator.ensemble.answers import Bools, Ints
from aggregator.job.encoding import RowEncoder
from aggregator.job.rows import Rows
from aggregator.local.model import Examples
from aggregator.local.regression import Features


@dataclass(frozen=True)
class EncodedRows:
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
            fit = rows.sample(self.rows, self.features if uses_features else None).fit()
            is_asked = (fit.evidence.has_enough & ~fit.data.is_local)[places]
            decided = fit.rule.predict(fit.evidence.answers.rows(places))
            decided.probabilities[~is_asked] = 0
            combined.append(decided)
            truth.append(fit.data.labels.kept[places])
        return Examples(self.features, combined, truth, self.is_traffic)
