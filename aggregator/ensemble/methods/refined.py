"""`refined`: learn what each provider says for each true class, and how their errors go together.

It starts from SML's probabilities and alternates between two steps.

1. Given the items' current classes, estimate μ[j, k], provider j's mean answer when the truth is
   k, and W, the M x M covariance of the providers' departures from those means.
2. Score each class by the Gaussian log-likelihood of all the answers under μ and W, plus the
   Dawid-Skene log-likelihood of each answer alone, the log prior, and SML's own log-probability.

W keeps providers that err together from counting twice, and SML's term keeps the iteration from
wandering off to clusters that are not the classes. The constants are the same for all data;
docs/explanation/benchmarks.md names the recordings on which they were chosen.
"""

from dataclasses import dataclass, replace

import numpy as np

from aggregator.ensemble.answers import Answers, Bools, Floats, softmax
from aggregator.ensemble.fit_data import FitData
from aggregator.ensemble.methods.sml import Spectral
from aggregator.ensemble.model import Model, Parameters
from aggregator.ensemble.near_copies import group_weights_of
from aggregator.ensemble.safety import NOISE_LEADS, ability_to_tell, is_mostly_noise

ROUNDS = 10
PSEUDO_ITEMS = 5.0
SHRINKAGE = 0.3
RIDGE = 1.0
SML_WEIGHT = 5.0
SML_FLOOR = 1e-3
START_SHARPNESS = 2.0
DAWID_SKENE_WEIGHT = 0.5
EXPECTED_NUANCE, BARE_NOISE, BARE_DISCOUNT = 0.3, 20.0, 0.8
BARE_DIMENSIONS, FULL_NUANCE = 3.0, 0.2
_LEAST_LOG_RANGE = 0.5
_FEWEST_FOR_EACH_CLASS, _FEWEST_BESIDE_COUNTS = 5, 100
_OWN_WEIGHT, _TEMPERATURES = 0.1, np.geomspace(1, 200, 16)


class Refined(Spectral):
    def fit(self, data: FitData) -> Model:
        groups, covers, sample = data.near_copies.merged, data.covers, data.sample
        model = self.fit_weights(data, groups)
        # Start from the average if a class is rare, but not if the votes are mostly noise.
        has_start = model.fallback == NOISE_LEADS and not is_mostly_noise(data.counts)
        # With few items for each class, the tables would be slow and say nothing. A replica that
        # has just started has the others' counts, which say more than its own first few items.
        beside_counts = min(data.counts.items / 2, _FEWEST_BESIDE_COUNTS)
        fewest = max(_FEWEST_FOR_EACH_CLASS * covers.shape[1], beside_counts)
        if (model.fallback and not has_start) or len(sample.importance) < fewest:
            return model
        sml = self.predict(model, sample.answers, covers).probabilities
        # A provider that is stuck on the commonest class would seem right enough to be believed.
        say = group_weights_of(groups) * np.abs(ability_to_tell(data.counts, groups)).clip(1e-6)
        fitted = _refine(sample.answers, sml, sample.importance, covers, say)
        return replace(model, parameters=vars(fitted), fallback=None) if fitted else model

    def adjust(self, parameters: Parameters, answers: Answers, probabilities: Floats) -> Floats:
        fitted = Refinement(**parameters)
        scores = fitted.scores(_Features(answers), _log_by_class(probabilities))
        return softmax(scores / fitted.temperature, axis=0).T


METHOD = Refined("refined", position=0, learns=True, needs_items=True)


@dataclass(frozen=True)
class Refinement:
    """The names of its fields are those of the saved parameters."""

    means: Floats
    """(M, K, K): provider, true class, answer."""
    precision: Floats
    """(M, M): the inverse of W, after regularising."""
    log_confusion: Floats
    """(M, K, K), already scaled by each provider's weight."""
    log_prior: Floats
    """(K,)"""
    temperature: float = 1.0

    def scores(self, features: "_Features", log_sml: Floats) -> Floats:
        """Return (K, N)."""
        roots, present = features.roots, features.present
        by_class = self.means.transpose(1, 0, 2)
        pulls = self.precision @ by_class
        if features.has_gaps:
            # A gap drops out of both terms of the Gaussian, so it favours no class.
            mixed = (self.precision @ _flat(roots)).reshape(roots.shape) * present[:, None]
            overlaps = by_class @ by_class.transpose(0, 2, 1) * self.precision
            scores = _applied(by_class, mixed) - ((overlaps @ present) * present).sum(axis=1) / 2
        else:
            scores = _applied(pulls, roots) - (pulls * by_class).sum(axis=(1, 2))[:, None] / 2
        scores += _applied(self.log_confusion.transpose(1, 0, 2), features.shares)
        total: Floats = scores + self.log_prior[:, None] + SML_WEIGHT * log_sml
        return total


@dataclass(frozen=True)
class _Handicap:
    noise: Floats
    """(M,): added to the diagonal of W."""
    discount: Floats
    """(M,): scales the Dawid-Skene term."""
    strength: float
    """Scales the Gaussian term."""


class _Features:
    """Answers laid out as (M, K, N), so that each step is one large matrix product."""

    def __init__(self, answers: Answers) -> None:
        # A fourth root keeps what small probabilities say, without a logarithm's long tail.
        self.roots: Floats = np.sqrt(np.sqrt(answers.dense().transpose(1, 2, 0), order="C"))
        self.shares = _shares(self.roots, axis=1)
        self.present = answers.answered.T.astype(np.float64, order="C")
        self.has_gaps = not self.present.all()


def _refine(
    answers: Answers, sml: Floats, importance: Floats, covers: Bools, group_weights: Floats
) -> Refinement | None:
    """Fit to N items, each of the given importance, that SML gave these (N, K) probabilities.

    Nearly flat ones are left alone: the prior would drown them, and give every item one class.
    """
    log_sml = _log_by_class(sml)
    if np.ptp(log_sml, axis=0).mean() < _LEAST_LOG_RANGE:
        return None
    features = _Features(answers)
    scores, handicap = START_SHARPNESS * log_sml, _handicap(features)
    for _ in range(ROUNDS):
        fitted = _estimate(
            features, softmax(scores, axis=0), importance, covers, group_weights, handicap
        )
        scores = fitted.scores(features, log_sml)
    return replace(fitted, temperature=_temperature(scores, sml))


def _handicap(features: _Features) -> _Handicap:
    """Hold back providers that give bare labels, where others give probabilities.

    Bare labels fall into perfectly tight clusters, so without this the best fit of all is to
    declare one of those providers always right. The same happens if all give bare labels of many
    classes, since the Gaussian takes one vote for a separate piece of evidence about each class.
    """
    roots, n_classes = features.roots, features.roots.shape[1]
    n_answers = np.maximum(features.present.sum(axis=1), 1)
    centred = roots - roots.mean(axis=1, keepdims=True)
    spread = (centred**2).sum(axis=(1, 2)) / n_answers
    of_vote = (centred.max(axis=1).sum(axis=1) / n_answers) ** 2 * n_classes / (n_classes - 1)
    nuance = (spread - of_vote) / np.maximum(spread, 1e-9)
    expected = EXPECTED_NUANCE * nuance.max()
    lack = np.maximum(expected - nuance, 0)
    return _Handicap(
        noise=BARE_NOISE * lack * spread / (n_classes - 1),
        discount=1 - BARE_DISCOUNT * lack / max(expected, 0.02),
        strength=min(max(BARE_DIMENSIONS / (n_classes - 1), nuance.max() / FULL_NUANCE), 1),
    )


def _temperature(scores: Floats, sml: Floats) -> float:
    """The scores count the same evidence thrice, and take the providers' mistakes for independent.

    Soften them until their mean confidence is close to the weighted share of providers that agree,
    which is all that agreement can show. No label changes.
    """
    behind = scores - scores.max(axis=0)
    confidences = np.array([(1 / np.exp(behind / t).sum(axis=0)).mean() for t in _TEMPERATURES])
    target = _OWN_WEIGHT * confidences[0] + (1 - _OWN_WEIGHT) * sml.max(axis=1).mean()
    # Where all agree, every temperature gives the same, and rounding must not choose.
    return float(np.interp(1e-6 - target, -confidences, _TEMPERATURES))


def _estimate(
    features: _Features,
    beliefs: Floats,
    importance: Floats,
    covers: Bools,
    group_weights: Floats,
    handicap: _Handicap,
) -> Refinement:
    (m, n_classes, n_items), weighted = features.roots.shape, beliefs * importance
    stacked = features.roots.reshape(-1, n_items)
    sums = (stacked @ weighted.T).reshape(m, n_classes, n_classes).transpose(0, 2, 1)
    sizes = features.present @ weighted.T
    plain = _one_accuracy_means(sums, sizes, covers)
    means = (sums + PSEUDO_ITEMS * plain) / (sizes[..., None] + PSEUDO_ITEMS)
    means += SHRINKAGE * (plain - means)

    errors = (means.transpose(0, 2, 1).reshape(-1, n_classes) @ beliefs).reshape(m, n_classes, -1)
    errors -= features.roots
    if features.has_gaps or (importance != 1).any():
        errors *= (features.present * np.sqrt(importance))[:, None]
    n_answers = sizes.sum(axis=1)
    scales = 1 / np.sqrt((n_answers + 1e-9) * (n_classes - 1))
    covariance = _flat(errors) @ _flat(errors).T * np.outer(scales, scales)
    heard = group_weights * (n_answers > 0)
    ridge = RIDGE * covariance.diagonal() @ heard / max(heard.sum(), 1e-9) + 1e-4
    log_confusion = np.log(_shares(means) + 1e-4) * covers[:, None, :]
    precision = np.linalg.inv(covariance + np.diag((ridge + handicap.noise) / group_weights))
    return Refinement(
        means=means,
        precision=handicap.strength * precision,
        log_confusion=DAWID_SKENE_WEIGHT
        * (group_weights * handicap.discount)[:, None, None]
        * log_confusion,
        log_prior=np.log(weighted.sum(axis=1) + 1),
    )


def _one_accuracy_means(sums: Floats, sizes: Floats, covers: Bools) -> Floats:
    """What the means would be if a provider were equally good at every class that it knows."""
    n_known = covers.sum(axis=1)
    n_items = (sizes * covers).sum(axis=1)
    right = (sums.diagonal(axis1=1, axis2=2) * covers).sum(axis=1)
    total = (sums.sum(axis=2) * covers).sum(axis=1)
    level = total / n_known / (n_items + 1e-9)
    # A provider with few answers is presumed to know nothing.
    lead = (right - level * n_items) / (n_items + PSEUDO_ITEMS)
    contrast = (np.eye(covers.shape[1]) * n_known[:, None, None] - 1) / (n_known - 1)[:, None, None]
    means: Floats = level[:, None, None] + lead[:, None, None] * contrast * covers[:, :, None]
    return means * covers[:, None, :]


def _log_by_class(sml: Floats) -> Floats:
    logs: Floats = np.log(sml.T + SML_FLOOR, order="C")
    return logs


def _applied(tables: Floats, features: Floats) -> Floats:
    """From (K, M, K) and (M, K, N) to (K, N)."""
    flat = _flat(tables)
    return flat @ features.reshape(flat.shape[1], features.shape[2])


def _shares(values: Floats, axis: int = -1) -> Floats:
    shares: Floats = values / (values.sum(axis, keepdims=True) + 1e-300)
    return shares


def _flat(array: Floats) -> Floats:
    return array.reshape(len(array), array.shape[1] * array.shape[2])
