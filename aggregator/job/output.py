"""Write a job's output, and sum up what it holds."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from aggregator._audit import Audit
from aggregator.config.task import Task
from aggregator.fit.fit import Fit
from aggregator.fit.overview import audit_of, first_problem, overall_weights, weights_by_name
from aggregator.fit.roles import FEWEST_LABELS
from aggregator.job.columns import OutputColumns
from aggregator.job.fed_back import own_columns
from aggregator.job.pending import Gaps
from aggregator.job.scan import Scan
from aggregator.job.writer import Progress
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.tables import Problem, Table, WriteOptions, write_table


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    task: Task
    n_rows: int
    n_unlabelled: int
    """Rows in which some question has no label."""
    labels: dict[str, Counter[str | None]]
    """By question."""
    unsent: Counter[str]
    """Rows that had nothing to send, by reason."""
    weights: dict[str, float]
    fallback: str | None
    renamed: dict[str, str]
    n_to_review: int
    n_lacking: int
    """Rows that were decided without most of the usual weight."""
    cannot_accept: str | None
    n_reviewed: int
    audit: Audit | None
    """None without enough random labels."""
    is_measured_by_earlier: bool
    n_local: int = 0
    """Rows that the local model answered."""
    local_problem: str | None = None
    gaps: Gaps = field(default_factory=Gaps)
    progress: Progress | None = None

    @property
    def n_failed(self) -> int:
        return self.n_unlabelled - self.unsent[Problem.EMPTY]

    @property
    def is_over_budget(self) -> bool:
        return self.progress is not None and self.progress.is_over_budget


def write_output(
    target: Target,
    store: AnswerStore,
    writing: WriteOptions,
    table: Table,
    columns: OutputColumns,
    why_unasked: str,
) -> dict[str, str]:
    """Return the new names of the input's columns that made way."""

    def rows() -> Iterator[list[Any]]:
        table.check_unchanged()
        for row, added in zip(
            table.rows(with_items=False), columns.rows(why_unasked), strict=False
        ):
            yield [*row.cells, *added]
        table.check_unchanged()

    # An earlier job's marks must not pass for this one's.
    own = own_columns(table.columns)
    earlier = (name for n, name in enumerate(table.columns) if n not in own)
    stale = [name for name in earlier if name.endswith(("needs_review", "reviewed"))]
    stale = [name for name in stale if not name.startswith("input_")]
    with target.writing(store) as file:
        return write_table(file, target.path, writing, table, columns.columns, rows(), stale)


def summarise(
    task: Task,
    fits: Mapping[str, Fit],
    scanned: Scan,
    columns: OutputColumns,
    renamed: dict[str, str],
) -> JobSummary:
    """Call it once the rows have been written."""
    can_measure = any(len(fit.roles.random) >= FEWEST_LABELS for fit in fits.values())
    problems = {name: fit.cannot_accept for name, fit in fits.items()}
    return JobSummary(
        task=task,
        n_rows=len(scanned.problems),
        n_unlabelled=columns.n_unlabelled,
        labels=columns.labels,
        unsent=scanned.count_reasons(~columns.is_reviewed),
        weights=overall_weights(map(weights_by_name, fits.values())),
        fallback=first_problem(task, {name: fit.fallback for name, fit in fits.items()}),
        renamed=renamed,
        n_to_review=columns.n_to_review,
        n_lacking=int(columns.is_lacking.sum()),
        cannot_accept=first_problem(task, problems) if columns.n_to_review else None,
        n_reviewed=int(columns.is_reviewed.sum()),
        n_local=int(columns.is_local.sum()),
        audit=audit_of(task, fits) if can_measure else None,
        is_measured_by_earlier=any(fit.roles.is_measured_by_earlier for fit in fits.values()),
    )
