"""Mix several learners, since none wins everywhere.

1. The label-free result, made surer or less sure.
2. A logistic regression on the providers' answers and the label-free result.
3. Kernel ridge regression on the true class.
4. The same regression on what the second learner gets wrong.
5. One provider alone, through its table. Providers are averaged by their left-out likelihood.
6. A logistic regression on the tables of all the providers.
7. If the classes are in order, an ordinal regression on the providers' grades.
8. If the items have features, learners 3 and 4 again, on those.

The mixture's weights, and then one temperature, maximise the likelihood of the left-out
predictions. A few labels only add noise to a result that is nearly right already, so the first
learner keeps most of the say until the mixture has predicted them better. The constants were chosen
on recordings.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, Ints, softmax
from aggregator.ensemble.features.graph import Graph
from aggregator.ensemble.grades import median_class
from aggregator.ensemble.supervised import ordered
from aggregator.ensemble.supervised.by_features import FeatureRegression, fit_on_features
from aggregator.ensemble.supervised.kernel import (
    CONSTANT,
    SHARPNESS,
    KernelRidge,
    likeness_to,
    prepared,
)
from aggregator.ensemble.supervised.logit import fit_logit, predict_logit
from aggregator.ensemble.supervised.tables import fit_tables, predict_tables

WEIGHT_PRECISION, BIAS_PRECISION, TABLE_PRECISION = 1.0, 10.0, 10.0
PSEUDO_COUNT = 1.0
# Before any label, the log-odds that the label-free result is the best there is.
BENEFIT_OF_THE_DOUBT = 2.0
_TEMPERATURE_PRECISION, _MIXING_ROUNDS = 16.0, 40
_MOST_TABLE_CELLS, _ROWS_AT_ONCE, _FLOOR = 100_000, 512, 1e-4
_ROWS_IN_DOUBLE = 5000


@dataclass(frozen=True)
class Correction:
    arrays: Mapping[str, Any]
    """By the names under which they are saved."""
    left_out: Floats | None = None
    """(L, K): each labelled item's probabilities without its own label. They are not saved."""
    by_features: FeatureRegression | None = None

    def apply(self, answers: Answers, label_free: Floats) -> Floats:
        corrected, dense = label_free.copy(), answers.dense()
        # Single precision halves the time of a large table, and moves no figure by 0.0001.
        model = self._single if len(dense) > _ROWS_IN_DOUBLE else self
        kind = model.arrays["anchors"].dtype
        for start in range(0, len(dense), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            from_features = None
            if self.by_features is not None:
                from_features = self.by_features.predict(answers, rows)
            corrected[rows] = model.apply_to_chunk(
                dense[rows].astype(kind), label_free[rows].astype(kind), from_features
            )
        corrected /= corrected.sum(axis=1, keepdims=True)
        return corrected

    @property
    def cuts(self) -> Floats | None:
        """The label-free confidence above which each class keeps a row, if any class needs to."""
        return self.arrays.get("cuts")

    def apply_to_chunk(
        self, dense: Floats, label_free: Floats, from_features: Floats | None = None
    ) -> Floats:
        fitted = self.arrays
        inputs = _Inputs(dense, label_free, fitted["is_known"] > 0)
        linear = predict_logit(fitted["logit"], inputs.with_label_free(inputs.roots))
        points = inputs.points * fitted["scale"]
        kernel = likeness_to(points, fitted["anchors"]) @ fitted["slopes"]
        plain, residual = np.hsplit(kernel + fitted["intercepts"], 2)
        predictions = [
            softmax(fitted["sharpness"] * inputs.log_label_free),
            linear,
            _as_probabilities(plain + 1 / dense.shape[2]),
            _as_probabilities(residual + linear),
        ]
        if "tables" in fitted:
            implied = inputs.filled(predict_tables(fitted["tables"], dense))
            sources = inputs.with_label_free(np.log(implied + _FLOOR) - fitted["log_prior"])
            predictions += [
                fitted["alone"] @ implied,
                predict_logit(fitted["tables_logit"], sources),
            ]
        if is_ordinal := "ordered_logit" in fitted:
            levels, k = ordered.levels(dense, label_free), dense.shape[2]
            tilts = ordered.sources(levels, inputs.has_answered, fitted["ordered_scale"], k)
            predictions.append(predict_logit(fitted["ordered_logit"], tilts))
        if from_features is not None:
            predictions += _feature_learners(from_features, linear)
        mixed = np.tensordot(fitted["mixture"], predictions, 1)
        corrected = softmax(fitted["calibration"] * np.log(mixed + _FLOOR / dense.shape[2]))
        if "label_free_share" in fitted:
            corrected += fitted["label_free_share"] * (predictions[0] - corrected)
        is_kept = inputs.has_answered.sum(axis=1) == 0
        if "only_overrules" in fitted:
            after, before = (
                median_class(p) if is_ordinal else p.argmax(axis=1) for p in (corrected, label_free)
            )
            is_kept |= after == before
        return np.where(is_kept[:, None], label_free, corrected)

    @cached_property
    def _single(self) -> "Correction":
        return Correction({name: np.float32(value) for name, value in self.arrays.items()})


def fit_correction(
    answers: Answers,
    classes: Ints,
    label_free: Floats,
    importance: Floats,
    *,
    n_real: int,
    only_overrules: bool = False,
    ordinal: bool = False,
    graph: Graph | None = None,
) -> Correction:
    """`label_free` holds the items' probabilities before any label was seen.

    After the first `n_real`, the labels are only presumed, and so don't calibrate. With
    `only_overrules`, an item that keeps its label keeps its probabilities too.
    """
    dense, (m, k) = answers.dense(), answers.dense().shape[1:]
    inputs = _Inputs(dense, label_free, answers.answered.sum(axis=0) > 0)
    truth = (classes[:, None] == np.arange(k)).astype(np.float64)
    fitted: dict[str, Any] = {"is_known": inputs.is_known.astype(np.float64)}

    def logit(
        sources: Floats, means: list[float], precisions: list[float]
    ) -> tuple[Floats, Floats]:
        """The priors are for each provider, the label-free result, and each class."""
        prior = np.repeat([means, precisions], [m, 1, k], axis=1)
        return fit_logit(inputs.with_label_free(sources), truth, importance, *prior)

    fitted["sharpness"] = _sharpness(inputs.log_label_free, classes, importance, precision=2)
    fitted["logit"], linear = logit(
        inputs.roots, [0, 0.5, 0], [WEIGHT_PRECISION, 4, BIAS_PRECISION]
    )
    points = inputs.points
    fitted["scale"] = np.sqrt(SHARPNESS / (points.var(axis=0).sum() + 1e-3 * m))
    regression = KernelRidge(points * fitted["scale"], importance)
    slopes, (plain, residual) = zip(
        *map(regression.fit, [truth - 1 / k, truth - linear]), strict=True
    )
    fitted |= {"anchors": prepared(regression.anchors), "slopes": np.hstack(slopes)}
    fitted["intercepts"] = CONSTANT * fitted["slopes"].sum(axis=0)
    left_out = [
        softmax(fitted["sharpness"] * inputs.log_label_free),
        linear,
        _as_probabilities(plain + 1 / k),
        _as_probabilities(residual + linear),
    ]
    if m * k * k <= _MOST_TABLE_CELLS:
        fitted["tables"], implied = fit_tables(dense, truth, importance)
        implied, own = inputs.filled(implied), importance[:, None] * truth
        logs = importance[:, None] * np.log((implied @ truth[..., None])[..., 0] + _FLOOR)
        fitted["alone"], counts = softmax(logs.sum(axis=0)), own.sum(axis=0) + 2
        # Half of the prior is taken out, since every table holds it and the sum would repeat it.
        fitted["log_prior"] = np.log(counts) / 2
        sources = np.log(implied + _FLOOR) - np.log(counts - own)[:, None] / 2
        fitted["tables_logit"], pooled = logit(sources, [1.5 / m, 0.1, 0], [TABLE_PRECISION, 6, 3])
        left_out += [(softmax(logs.sum(axis=0) - logs)[:, None] @ implied)[:, 0], pooled]
    if ordinal:
        levels = ordered.levels(dense, label_free)
        fitted["ordered_scale"] = ordered.fit_scale(levels, inputs.has_answered)
        tilts = ordered.sources(levels, inputs.has_answered, fitted["ordered_scale"], k)
        fitted["ordered_logit"], graded = fit_logit(tilts, truth, importance, *ordered.prior(m, k))
        left_out.append(graded)
    by_features = None
    if graph and (found := fit_on_features(graph, answers, truth, linear, importance)):
        by_features, unseen = found
        left_out += _feature_learners(unseen, linear)
    fitted["mixture"] = _mixture(np.array([(p * truth).sum(axis=1) for p in left_out]), importance)
    mixed = np.log(np.tensordot(fitted["mixture"], left_out, 1) + _FLOOR / k)
    real = importance * (np.arange(len(classes)) < n_real)
    fitted["calibration"] = _sharpness(mixed, classes, real, _TEMPERATURE_PRECISION)
    unseen = softmax(fitted["calibration"] * mixed)
    if only_overrules:
        return Correction(fitted | {"only_overrules": 1.0}, None, by_features)
    leads = real * np.log((left_out[0] + _FLOOR) / (unseen + _FLOOR))[truth > 0]
    log_odds = BENEFIT_OF_THE_DOUBT + leads.sum()
    fitted["label_free_share"] = _chance(log_odds)
    unseen += _chance(log_odds - leads)[:, None] * (left_out[0] - unseen)
    return Correction(fitted, unseen[:n_real], by_features)


class _Inputs:
    """The answers of the providers that the labels know, in the forms that the learners take."""

    def __init__(self, dense: Floats, label_free: Floats, is_known: Bools) -> None:
        self.is_known, self._roots = is_known, np.sqrt(dense)
        self.has_answered: Bools = (np.einsum("nmk->nm", dense) > 0) & is_known
        self.log_label_free: Floats = np.log(label_free + 0.01 / dense.shape[2])

    @property
    def roots(self) -> Floats:
        return self.filled(self._roots)

    @property
    def points(self) -> Floats:
        """A fourth root keeps what small probabilities say."""
        return self.filled(np.sqrt(self._roots)).reshape(len(self._roots), -1)

    def filled(self, values: Floats) -> Floats:
        """Give a gap the mean of the others, so that a trusted provider's outage isn't ruinous."""
        if self.has_answered.all():
            return values
        shares = self.has_answered / np.maximum(self.has_answered.sum(axis=1, keepdims=True), 1)
        return np.where(self.has_answered[..., None], values, shares[:, None] @ values)

    def with_label_free(self, sources: Floats) -> Floats:
        return np.concatenate([sources, self.log_label_free[:, None]], axis=1)


def _feature_learners(regressed: Floats, linear: Floats) -> list[Floats]:
    """Items without features have NaN in `regressed`, and get the second learner's answer."""
    plain, residual = np.hsplit(regressed, 2)
    scores = plain + 1 / linear.shape[1], residual + linear
    return [_as_probabilities(np.where(np.isnan(each), linear, each)) for each in scores]


def _mixture(likelihoods: Floats, importance: Floats) -> Floats:
    """Find the learners' weights by expectation-maximisation, from (learners, L) likelihoods."""
    weights: Floats = np.ones(len(likelihoods))
    for _ in range(_MIXING_ROUNDS):
        shares = weights[:, None] * (likelihoods + _FLOOR)
        weights = shares / shares.sum(axis=0) @ importance + PSEUDO_COUNT
    weights /= weights.sum()
    return weights


def _sharpness(logs: Floats, classes: Ints, importance: Floats, precision: float) -> float:
    """Return the factor for these log-probabilities that fits best. Its prior is log-normal."""
    factors, rows = np.geomspace(1 / 4, 4, 33), np.arange(len(classes))
    fits = [importance @ np.log(softmax(factor * logs)[rows, classes]) for factor in factors]
    return float(factors[np.argmax(fits - precision / 2 * np.log(factors) ** 2)])


def _chance(log_odds: Floats) -> Floats:
    chance: Floats = (1 + np.tanh(log_odds / 2)) / 2
    return chance


def _as_probabilities(scores: Floats) -> Floats:
    floored = np.maximum(scores, 0.002 / scores.shape[1])
    probabilities: Floats = floored / floored.sum(axis=1, keepdims=True)
    return probabilities
