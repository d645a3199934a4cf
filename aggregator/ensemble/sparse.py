"""Answers as a list, which takes no room for the providers that were never asked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import GAP, Answers, Bools, Floats, Ints
from aggregator.ensemble.table import AnswerSource


@dataclass(frozen=True, kw_only=True)
class SparseAnswers(AnswerSource):
    """A list of A answers, sorted by item, with at most one from each provider about each item."""

    items: Ints
    providers: Ints
    given: NDArray[Any]
    """(A,) classes, or (A, K) probabilities."""
    n_items: int
    n_providers: int
    n_classes: int

    @property
    def has_probabilities(self) -> bool:  # type: ignore[override]
        return self.given.ndim == 2

    @property
    def votes(self) -> Ints:
        """(A,): a class, or `UNDECIDED`."""
        if not self.has_probabilities:
            return self.given
        return Answers.of_probabilities(self.given[:, None]).votes[:, 0]

    @property
    def is_answered(self) -> Bools:
        return np.bincount(self.items, minlength=self.n_items) > 0

    def hardened(self) -> "SparseAnswers":
        if not self.has_probabilities:
            return self
        votes = Answers.of_probabilities(self.given[:, None]).hardened()
        return replace(self, given=votes.dense()[:, 0])

    def only(self, wanted: Bools | Ints) -> "SparseAnswers":
        """Keep some entries of the list."""
        parts = {name: getattr(self, name)[wanted] for name in ("items", "providers", "given")}
        return replace(self, **parts)

    def of_items(self, items: Ints) -> "SparseAnswers":
        starts, stops = self.items.searchsorted(items), self.items.searchsorted(items, "right")
        places = np.repeat(np.arange(len(items)), stops - starts)
        entries = starts[places] + np.arange(len(places)) - places.searchsorted(places)
        return replace(self.only(entries), items=places, n_items=len(items))

    def cells(self, items: Ints) -> NDArray[Any]:
        some, shape = self.of_items(items), (len(items), self.n_providers)
        if self.has_probabilities:
            cells = np.full((*shape, self.n_classes), np.nan)
        else:
            cells = np.full(shape, GAP, np.min_scalar_type(-self.n_classes))
        cells[some.items, some.providers] = some.given
        return cells

    def matrix(self) -> Any:
        """Return a sparse (N, M * K) array of the share that each provider gave each class."""
        from scipy.sparse import csr_array

        if self.has_probabilities:
            answer, classes = self.given.nonzero()
            shares: Floats = self.given[answer, classes]
            items, providers = self.items[answer], self.providers[answer]
        else:
            items, providers, classes = self.items, self.providers, self.given
            shares = np.ones(len(items))
        shape = self.n_items, self.n_providers * self.n_classes
        return csr_array((shares, (items, providers * self.n_classes + classes)), shape)


def as_sparse(
    source: AnswerSource, rows: Ints | None = None, *, as_votes: bool = False
) -> SparseAnswers:
    """List the answers of these rows, or of all. `as_votes` keeps each one's first top class."""
    rows = np.arange(source.n_items) if rows is None else rows

    def reduced(given: NDArray[Any]) -> NDArray[Any]:
        return given.argmax(axis=1) if as_votes and given.ndim == 2 else given

    if isinstance(source, SparseAnswers):
        some = source.of_items(rows)
        return replace(some, given=reduced(some.given))
    parts, n_before = [], 0
    for part in source.split(rows):
        answers = source.rows(part)
        items, providers = np.nonzero(answers.answered)
        given = answers.votes if answers.probabilities is None else answers.probabilities
        parts.append((items + n_before, providers, reduced(given[items, providers])))
        n_before += len(part)
    items, providers, given = map(np.concatenate, zip(*parts, strict=True))
    return SparseAnswers(
        items=items,
        providers=providers,
        given=given,
        n_items=len(rows),
        n_providers=source.n_providers,
        n_classes=source.n_classes,
    )
