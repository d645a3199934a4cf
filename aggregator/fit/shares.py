"""How common each class is, by prediction-powered inference (Angelopoulos and others, 2023).

The probabilities of all the rows give a first answer, and the labels measure only its error. A
row's corrected value is its probability, plus its weight times the error of that probability.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from aggregator._audit import Estimate
from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.fit.checks import Checks
from aggregator.fit.evidence import MOST_SAMPLED_ITEMS
from aggregator.fit.intervals import around_prediction

if TYPE_CHECKING:
    from aggregator.fit.fit import Fit


@dataclass(frozen=True)
class ShareEstimator:
    fit: "Fit"
    checks: Checks
    trust: float
    """How far the probabilities are followed, where 1 takes them at their word."""
    offsets: Floats

    @classmethod
    def of(cls, fit: "Fit", checks: Checks) -> Self:
        """Probabilities that no label has calibrated may do more harm than good, so scale them."""
        n_classes = len(fit.data.classes)
        if fit.model.correction is not None and fit.data.is_whole:
            return cls(fit, checks, 1.0, np.zeros(n_classes))
        own = checks.of(checks.is_labelled & (checks.weights > 0))
        shares = own.for_all_rows.counts / own.for_all_rows.total
        truth, mean = own.truth[:, None] == np.arange(n_classes), shares @ own.probabilities
        centred, counts = own.probabilities - mean, shares * len(shares)
        # With hardly a label of a second class, the probabilities are taken at their word.
        slope = (counts @ (centred * truth).sum(axis=1) + 1) / (
            counts @ (centred**2).sum(axis=1) + 1
        )
        trust = float(np.clip(slope, 0, 1.5))
        return cls(fit, checks, trust, shares @ truth - trust * mean)

    def weights(self, rows: Ints) -> Floats:
        """Return how many rows each row's true label stands for, or NaN if it is unmeasured."""
        checks = self.checks
        weights = np.append(checks.is_labelled * self._weights_among_rows(checks), 0)
        return np.where(
            self.fit.roles.is_measured[rows], weights[checks.places_of(self.fit, rows)], np.nan
        )

    def corrected(self, rows: Ints) -> Floats:
        """Return (rows, classes), with a row of NaN where the labels don't speak for the row."""
        places = self.checks.places_of(self.fit, rows)
        values, is_checked = self._predicted(rows), places != GAP
        own = self.checks.of(places[is_checked])
        values[is_checked] += self._weights_among_rows(own)[:, None] * self._errors(own)
        values[~self.fit.roles.is_measured[rows]] = np.nan
        return values

    def shares(self, rows: Ints, checks: Checks, z: float) -> dict[str, Estimate]:
        """Describe these rows, of which `checks` has the items. A stream's rows are a sample."""
        weighting, is_whole = checks.for_all_rows, self.fit.data.is_whole
        n_rows = len(rows) if is_whole else weighting.total
        sampled = self.fit.evidence.answers.some_of(rows, MOST_SAMPLED_ITEMS)
        predicted, errors = self._predicted(sampled), self._errors(checks)
        unsampled = max(1 - len(sampled) / n_rows, 0)
        values = predicted.mean(axis=0) + weighting.counts @ errors / n_rows
        variances = weighting.variances @ errors**2 / n_rows**2
        variances += unsampled * predicted.var(axis=0) / len(sampled)
        if not weighting.variances.any():  # Every row was checked, so there is nothing to predict.
            values = weighting.counts @ (errors + self._of_checks(checks)) / n_rows
            variances = np.zeros(len(values))
        # A skipped item may be of any class.
        unknown = np.where(checks.is_labelled, 0, weighting.counts) / n_rows
        presumed = unknown @ self._of_checks(checks)
        estimates = {}
        for k, name in enumerate(self.fit.data.classes):
            share = around_prediction(float(values[k]), float(variances[k]), weighting.step, z)
            low, high = share.low - presumed[k], share.high + unknown.sum() - presumed[k]
            low, high = np.clip(low, 0, share.value), np.clip(high, share.value, 1)
            estimates[name] = Estimate(share.value, float(low), float(high))
        return estimates

    def _weights_among_rows(self, checks: Checks) -> Floats:
        """A pilot's columns describe only the rows that it has written."""
        roles = self.fit.roles
        weights: Floats = checks.item_weights * (roles.is_measured.sum() / roles.n_described)
        return weights

    def _predicted(self, rows: Ints) -> Floats:
        holders = self.fit.data.labels.holders[rows]
        probabilities = self.fit.predict(np.where(holders == GAP, rows, holders))
        return self.offsets + self.trust * probabilities

    def _of_checks(self, checks: Checks) -> Floats:
        return self.offsets + self.trust * checks.probabilities

    def _errors(self, checks: Checks) -> Floats:
        truth = checks.truth[:, None] == np.arange(len(self.offsets))
        return np.where(checks.is_labelled[:, None], truth - self._of_checks(checks), 0)
