"""Providers' answers as arrays."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

GAP = -1
# The top classes tie. Picking one would make the weights depend on the order of classes,
# so this counts as an answer that votes for no class.
UNDECIDED = -2
# Vendors round their scores, so a sum of 0.99 is normal. Logits and percentages are far off.
SUM_TOLERANCE = 0.05


class Answers:
    """What M providers said about N items."""

    def __init__(
        self,
        votes: Ints | None,
        probabilities: Floats | None,
        n_classes: int,
        positions: Ints | None = None,
    ) -> None:
        self.probabilities = probabilities
        """(N, M, K), zero in a gap; None when there are only votes."""
        self.n_classes = n_classes
        self.positions = positions
        """(N,): where the items are in their table, and so in its features. A stream has none."""
        self._votes = votes

    @classmethod
    def of_probabilities(cls, probabilities: Floats, positions: Ints | None = None) -> Self:
        return cls(None, probabilities, probabilities.shape[2], positions)

    @property
    def n_items(self) -> int:
        return len(self.votes if self.probabilities is None else self.probabilities)

    @property
    def votes(self) -> Ints:
        """(N, M): a class, `GAP` or `UNDECIDED`. Made on demand, as deciding seldom needs it."""
        if self._votes is None:
            rows = self.dense().reshape(-1, self.n_classes)
            votes = rows.argmax(axis=1)
            top = rows[np.arange(len(rows)), votes]
            is_top = rows == top[:, None]
            if np.count_nonzero(is_top) > len(rows):
                votes[is_top.sum(axis=1) > 1] = UNDECIDED
                votes[top == 0] = GAP
            self._votes = votes.reshape(self.dense().shape[:2])
        return self._votes

    @property
    def answered(self) -> Bools:
        answered: Bools = self.votes != GAP
        return answered

    def dense(self) -> Floats:
        """Return (N, M, K) probabilities, in which a bare vote is one-hot."""
        if self.probabilities is not None:
            return self.probabilities
        one_hot: Bools = self.votes[..., None] == np.arange(self.n_classes)
        return one_hot.astype(np.float64)

    def of_items(self, items: Ints) -> "Answers":
        kept = None if self.probabilities is None else self.probabilities[items]
        positions = None if self.positions is None else self.positions[items]
        return Answers(self.votes[items], kept, self.n_classes, positions)

    def confusions(self, beliefs: Floats) -> Floats:
        """Return (M, K, K) counts by provider, class and vote, given (N, K) shares of the class."""
        is_cast = self.votes.T[..., None] == np.arange(self.n_classes)
        tables: Floats = beliefs.T @ is_cast.astype(np.float64)
        return tables

    def hits(self, beliefs: Floats) -> Floats:
        """Return the diagonals of `confusions`, (M, K), without the cost of the rest."""
        cast = np.maximum(self.votes, 0)
        return self.by_vote(np.take_along_axis(beliefs, cast, axis=1))

    def by_vote(self, values: Floats) -> Floats:
        """Add up (N, M) values by provider and vote, into (M, K)."""
        m, k = self.votes.shape[1], self.n_classes
        cells = np.maximum(self.votes, 0) + k * np.arange(m)
        totals = np.bincount(cells.ravel(), (values * (self.votes >= 0)).ravel(), m * k)
        return totals.reshape(m, k).astype(np.float64, copy=False)

    def of_providers(self, providers: Ints) -> "Answers":
        votes = None if self._votes is None else self._votes[:, providers]
        kept = None if self.probabilities is None else self.probabilities[:, providers]
        return Answers(votes, kept, self.n_classes, self.positions)

    def masked(self, is_kept: Bools) -> "Answers":
        """Turn the other answers into gaps. `is_kept` is (M,) or (N, M)."""
        kept = None if self.probabilities is None else self.probabilities * is_kept[..., None]
        return Answers(np.where(is_kept, self.votes, GAP), kept, self.n_classes, self.positions)

    def weighted_sum(self, weights: Floats, covers: Bools | None = None) -> Floats:
        """Return Σⱼ w[j] · p[n, j] as (N, K), for weights of shape (M,) or (N, M).

        `covers` is (M, K): the classes that each provider knows.
        """
        if covers is not None and not covers.all():
            return self._completed(np.abs(weights), covers).weighted_sum(weights)
        if self.probabilities is not None:
            return (weights[..., None, :] @ self.probabilities)[:, 0]
        n_items = len(self.votes)
        cells = np.arange(n_items)[:, None] * self.n_classes + np.maximum(self.votes, 0)
        totals = np.bincount(
            cells.ravel(), (weights * self.answered).ravel(), n_items * self.n_classes
        )
        return totals.reshape(n_items, self.n_classes).astype(np.float64, copy=False)

    def hardened(self) -> "Answers":
        """Put each answer's whole probability on its top class, shared where classes tie."""
        if self.probabilities is None:
            return self
        is_top = self.probabilities == self.probabilities.max(axis=2, keepdims=True)
        shares = is_top / is_top.sum(axis=2, keepdims=True) * self.answered[..., None]
        return Answers(self.votes, shares, self.n_classes)

    def _completed(self, weights: Floats, covers: Bools) -> "Answers":
        """Let the providers that know a class say how much of it the other answers lack."""
        # The floor lets a provider with no weight yet speak for a class that only it knows.
        present = (weights + 1e-9) * self.answered
        known = present @ covers
        consensus = self.weighted_sum(present) / np.where(known > 0, known, 1)
        outside = consensus[:, None] * ~covers * self.answered[..., None]
        mass = outside.sum(axis=2, keepdims=True)
        whole = self.dense() * np.maximum(1 - mass, 0) + outside / np.maximum(mass, 1)
        return Answers(self.votes, whole, self.n_classes)


def probability_problem(row: Floats) -> str | None:
    """Say why `row` is not a probability vector, if it isn't."""
    # Python's own sum is quicker on short rows, and silent on overflow and infinities.
    total = sum(row.tolist())
    if not abs(total) < np.inf:
        return "holds NaN or infinity"
    if row.min() < 0:
        return "holds a negative number"
    if abs(total - 1) > SUM_TOLERANCE:
        return f"sums to {total:.3g}, not 1"
    return None


def top_class(probabilities: Floats) -> Bools:
    """Mark the largest classes. Sums that differ only by rounding count as tied."""
    is_top: Bools = probabilities >= probabilities.max(axis=-1, keepdims=True) - 1e-12
    return is_top


def softmax(scores: Floats, axis: int = -1) -> Floats:
    if axis == -1 and scores.ndim == 2 and len(scores) > 20 * scores.shape[1]:
        return softmax(scores.T.copy(), axis=0).T  # Reducing a short axis is slow.
    # Far below this, exp is slow, and what it returns is as good as zero.
    powers = np.exp(np.maximum(scores - scores.max(axis, keepdims=True), -80))
    shares: Floats = powers / powers.sum(axis, keepdims=True)
    return shares
