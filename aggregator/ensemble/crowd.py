"""Pool a sparse crowd's answers into one probability vector for each item.

The other methods count pairs of providers, which costs K x M x M and says little when two workers
seldom share an item. This is Dawid and Skene's model (1979), whose cost grows with the answers
alone. Most workers give too few answers to fill a K x K table. So each table is shrunk toward the
one that the worker's accuracy implies, and that accuracy toward the crowd's.

True labels are never seen here, so they can measure the pooled answers fairly.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from aggregator.ensemble.answers import Floats, Ints, softmax
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.methods.base import Method, with_doubt
from aggregator.ensemble.near_copies import group_weights_of
from aggregator.ensemble.sparse import SparseAnswers

POOLED = "pooled crowd"
"""The name of the single provider that the pooled answers stand for."""

_FEWEST_WORKERS, _MOST_FILLED = 20, 0.2
_MOST_PAIR_COUNTS, _MOST_DENSE_CELLS, _MOST_TABLE_CELLS = 1 << 22, 1 << 26, 1 << 22
_PSEUDO_ANSWERS = 10.0
# One accuracy for each worker gives a steady start. The tables then get only a few rounds, since
# with more they drift toward clusters that are not the classes.
_ACCURACY_ROUNDS, _TABLE_ROUNDS = 15, 10


def is_too_large(answers: SparseAnswers) -> bool:
    """Say whether a full table, or the counts of its pairs, would take too much memory."""
    n, m, k = answers.n_items, answers.n_providers, answers.n_classes
    n_cells = n * m * (k if answers.has_probabilities else 1)
    is_wasteful = n_cells > _MOST_DENSE_CELLS and len(answers.items) < n * m / 2
    return m >= _FEWEST_WORKERS and (is_wasteful or m * m * k > _MOST_PAIR_COUNTS)


def needs_pooling(answers: SparseAnswers) -> bool:
    filled = len(answers.items) / max(int(answers.is_answered.sum()) * answers.n_providers, 1)
    is_sparse = answers.n_providers >= _FEWEST_WORKERS and filled < _MOST_FILLED
    return is_sparse or is_too_large(answers)


@dataclass(frozen=True, kw_only=True)
class Crowd:
    """What was learnt about M workers. The last row of each array is for any newcomer."""

    answer_weights: Floats
    """(M + 1,): what each worker's answer is multiplied by."""
    skills: Floats
    """(M + 1,): 0 for a guess and 1 for no mistakes. Users see these as the weights."""
    log_prior: Floats | None = None
    """(K,): the log of each class's share. If None, the answers are only averaged."""
    log_tables: Floats | None = None
    """(M + 1, K, K): worker, answer, true class. With very many classes, `answer_weights`
    stands in."""
    takes_votes: bool = False

    @property
    def weights(self) -> Floats:
        weights: Floats = self.skills[:-1] / (np.abs(self.skills[:-1]).sum() or 1)
        return weights

    @property
    def note(self) -> str:
        plain = "a vote" if self.takes_votes else "averaging"
        how = plain if self.log_prior is None else "Dawid-Skene"
        return f"the {len(self.weights):,} providers were treated as a crowd, and pooled by {how}"

    def pool(self, answers: SparseAnswers, workers: Ints | None = None) -> Floats:
        """Return (N, K) probabilities, which are NaN where nobody answered.

        `workers` gives each provider's position in this crowd, or -1 for a newcomer.
        """
        workers = np.arange(answers.n_providers) if workers is None else workers
        matrix = (answers.hardened() if self.takes_votes else answers).matrix()
        pooled = self.beliefs(matrix, workers)
        # What several workers agree on must not pass for one provider's bare label.
        n_answers = np.bincount(answers.items, minlength=answers.n_items)
        is_agreed = (n_answers > 1) & (np.count_nonzero(pooled, axis=1) == 1)
        pooled[is_agreed] = with_doubt(pooled[is_agreed], 1e-9)
        pooled[n_answers == 0] = np.nan
        return pooled

    def beliefs(self, matrix: Any, workers: Ints) -> Floats:
        """`matrix` is as `SparseAnswers.matrix` returns it."""
        from scipy.sparse import identity, kron

        weights, k = self.answer_weights[workers], matrix.shape[1] // len(workers)
        if self.log_tables is None:
            scores = (matrix @ kron(weights[:, None], identity(k), format="csr")).toarray()
        else:
            scores = matrix @ (self.log_tables[workers] * weights[:, None, None]).reshape(-1, k)
        if self.log_prior is not None:
            return softmax(scores + self.log_prior)
        shares: Floats = scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-300)
        return shares


def fit_crowd(answers: SparseAnswers, method: Method, families: Ints) -> Crowd:
    """Workers that have the same number in `families` share one worker's weight."""
    group_weights = np.append(group_weights_of(families), 1)
    crowd = Crowd(
        answer_weights=group_weights, skills=group_weights, takes_votes=method.name == "vote"
    )
    if not method.learns:
        return crowd
    matrix, workers = answers.matrix()[answers.is_answered], np.arange(answers.n_providers)
    for _ in range(_ACCURACY_ROUNDS):
        crowd = _with_accuracies(matrix, crowd.beliefs(matrix, workers), group_weights)
    if len(group_weights) * answers.n_classes**2 <= _MOST_TABLE_CELLS:
        for _ in range(_TABLE_ROUNDS):
            crowd = _with_tables(matrix, crowd.beliefs(matrix, workers), group_weights)
    return crowd


def method_after_pooling(method: Method) -> Method:
    """Return the method for the pooled answers. A second vote would make every label certain."""
    return find_method("sml" if method.learns else "average", ordinal=method.ordinal)


def _with_accuracies(matrix: Any, beliefs: Floats, group_weights: Floats) -> Crowd:
    entries, k = matrix.tocoo(), beliefs.shape[1]
    workers, classes = np.divmod(entries.col, k)
    hits = np.bincount(workers, entries.data * beliefs[entries.row, classes], len(group_weights))
    odds = _odds(hits, np.bincount(workers, entries.data, len(group_weights)))
    return Crowd(
        answer_weights=group_weights * np.log(odds * (k - 1)),
        skills=group_weights * _skills(odds, k),
        log_prior=np.log(beliefs.sum(axis=0) + 1),
    )


def _with_tables(matrix: Any, beliefs: Floats, group_weights: Floats) -> Crowd:
    k = beliefs.shape[1]
    counts = np.pad((matrix.T @ beliefs).reshape(-1, k, k), [(0, 1), (0, 0), (0, 0)])
    odds = _odds(counts.trace(axis1=1, axis2=2), counts.sum(axis=(1, 2)))
    # A worker is presumed to confuse what the crowd confuses, but with its own odds of being right.
    usual = counts.sum(axis=0) + np.eye(k) + 1 / k
    implied = usual * (1 + np.eye(k) * (odds / odds[-1] - 1)[:, None, None])
    tables = counts + _PSEUDO_ANSWERS * implied / implied.sum(axis=1, keepdims=True)
    return Crowd(
        answer_weights=group_weights,
        skills=group_weights * _skills(odds, k),
        log_prior=np.log(beliefs.sum(axis=0) + 1),
        log_tables=np.log(tables / tables.sum(axis=1, keepdims=True)),
    )


def _odds(hits: Any, trials: Any) -> Floats:
    """Return each worker's odds of being right."""
    usual = (hits.sum() + 1) / (trials.sum() + 2)
    odds: Floats = (hits + _PSEUDO_ANSWERS * usual) / (
        trials - hits + _PSEUDO_ANSWERS * (1 - usual)
    )
    return odds


def _skills(odds: Floats, n_classes: int) -> Floats:
    return (n_classes * odds / (1 + odds) - 1) / (n_classes - 1)
