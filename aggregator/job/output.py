"""Write a job's output, and sum up what it holds."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

from aggregator._audit import reviewer_agreement
from aggregator.config.task import Task
from aggregator.ensemble.draws import FEWEST_LABELS
from aggregator.fit.audit import why_labels_cannot_measure
from aggregator.fit.fit import Fit
from aggregator.fit.overview import (
    audit_of,
    audit_of_reviewers,
    first_problem,
    overall_weights,
    weights_by_name,
)
from aggregator.job.columns import OutputColumns
from aggregator.job.fed_back import own_columns
from aggregator.job.history import Gaps
from aggregator.job.pilot import Forecast
from aggregator.job.scan import Scan
from aggregator.job.writer import Progress
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.tables import Problem, Table, WriteOptions, write_table


class JobSummary:
    """Make it once the rows have been written, while the journal is still open."""

    def __init__(
        self,
        task: Task,
        fits: Mapping[str, Fit],
        scanned: Scan,
        columns: OutputColumns,
        renamed: dict[str, str],
    ) -> None:
        self.task, self.columns, self.renamed = task, columns, renamed
        self.n_rows = int(columns.is_written.sum())
        self.n_labelled = self.n_rows - columns.n_unlabelled
        """Rows in which every question has a label."""
        self.unsent = scanned.count_reasons(~columns.is_reviewed & columns.is_written)
        """Rows that had nothing to send, by reason."""
        self.weights = overall_weights(map(weights_by_name, fits.values()))
        self.fallback = first_problem(task, {name: fit.fallback for name, fit in fits.items()})
        problems = {name: fit.cannot_accept for name, fit in fits.items()}
        self.cannot_accept = first_problem(task, problems) if columns.n_to_review else None
        can_measure = any(len(fit.roles.random) >= FEWEST_LABELS for fit in fits.values())
        self.audit = audit_of(task, fits) if can_measure else None
        problems = {name: why_labels_cannot_measure(fit) for name, fit in fits.items()}
        self.cannot_measure = None if can_measure else first_problem(task, problems)
        self.agreement = reviewer_agreement(self.audit or audit_of_reviewers(task, fits))
        """Sentences on how well the reviewers agree."""
        # Only a job that asks providers fills these in.
        self.gaps = Gaps()
        self.progress: Progress | None = None
        self.local_problem: str | None = None
        self.version_changes: list[str] = []
        self.forecast: Forecast | None = None
        self.cautions: list[str] = []

    @property
    def has_failed(self) -> bool:
        """Say whether the budget ran out, or a row that isn't empty has no label."""
        is_over_budget = self.progress is not None and self.progress.is_over_budget
        return is_over_budget or self.columns.n_unlabelled != self.unsent[Problem.EMPTY]


def comparisons_caution(count: int) -> list[str]:
    if not count:
        return []
    return [
        f"The true labels also judged {count:,} comparison{'s' * (count > 1)} of prompts or "
        "providers. If that led to a change, the accuracy may be a little too high."
    ]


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
        written = compress(table.rows(with_items=False), columns.is_written)
        for row, added in zip(written, columns.rows(why_unasked), strict=False):
            yield [*row.cells, *added]
        table.check_unchanged()

    # An earlier job's marks must not pass for this one's.
    own = own_columns(table.columns)
    earlier = (name for n, name in enumerate(table.columns) if n not in own)
    stale = [name for name in earlier if name.endswith(("needs_review", "reviewed"))]
    stale = [name for name in stale if not name.startswith("input_")]
    with target.writing(store) as file:
        return write_table(file, target.path, writing, table, columns.columns, rows(), stale)
