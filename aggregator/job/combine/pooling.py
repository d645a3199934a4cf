"""Let a crowd's pooled answers stand for one provider."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aggregator.ensemble.answers import Floats, Ints
from aggregator.ensemble.crowd import POOLED, Crowd, fit_crowd, is_too_large
from aggregator.ensemble.methods import find_method
from aggregator.ensemble.repeats import find_among
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.ensemble.table import CELLS_PER_CHUNK
from aggregator.job.rows import Rows
from aggregator.storage.question import StoredQuestion

_MOST_WORKERS, _MOST_CELLS = 300, 1 << 24


def can_keep_workers(answers: SparseAnswers) -> bool:
    """`evaluate` and `report` hold a cell for every item and worker, and compare every pair."""
    n_cells = answers.n_items * answers.n_providers * answers.n_classes
    return (
        answers.n_providers <= _MOST_WORKERS
        and n_cells <= _MOST_CELLS
        and not is_too_large(answers)
    )


def crowd_for(answers: SparseAnswers, method: str) -> Crowd:
    return fit_crowd(answers, find_method(method), np.arange(answers.n_providers))


def pooled_by(crowd: Crowd, answers: SparseAnswers) -> SparseAnswers:
    return _sparse([crowd.pool(answers)[:, None]])


def pool_rows(
    by_question: Mapping[str, Rows], method: str
) -> tuple[dict[str, Rows], dict[str, Crowd]]:
    """Pool the answers of a journal that keeps its workers, and leave it as it is."""
    pooled, crowds = {}, {}
    for name, rows in by_question.items():
        step = max(1, CELLS_PER_CHUNK // (len(rows.providers) * len(rows.question.classes)))
        starts = range(0, len(rows), step)
        answers = _sparse(rows.answers(slice(start, start + step)) for start in starts)
        crowds[name] = crowd = crowd_for(answers, method)
        earlier = copy.copy(rows.earlier)
        earlier.providers = [POOLED]
        earlier.answers = crowd.pool(_sparse([earlier.answers]))[:, None]
        stored = _Pooled(**vars(rows.stored), ids=rows.ids, shares=crowd.pool(answers))
        pooled[name] = replace(rows, stored=stored, earlier=earlier)
    return pooled, crowds


@dataclass(frozen=True)
class _Pooled(StoredQuestion):
    ids: Ints
    shares: Floats

    def read(self, items: Ints, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        shares = self.shares[find_among(items, self.ids), None]
        return {"probs": shares, "failures": np.full((len(items), 1), -1)}


def _sparse(chunks: Iterable[Floats]) -> SparseAnswers:
    """Each chunk is (items, providers, classes), with NaN for no answer."""
    parts, n_items = [], 0
    for cells in chunks:
        items, providers = np.nonzero(~np.isnan(cells[:, :, 0]))
        parts.append((items + n_items, providers, cells[items, providers]))
        n_items += len(cells)
    items, providers, given = map(np.concatenate, zip(*parts, strict=True))
    return SparseAnswers(
        items=items,
        providers=providers,
        given=given,
        n_items=n_items,
        n_providers=cells.shape[1],
        n_classes=cells.shape[2],
    )
