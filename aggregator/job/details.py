"""The columns of `--details`, for a job's output."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from aggregator.config.task import YES, Task
from aggregator.ensemble.answers import GAP, Floats, Ints
from aggregator.fit.details import DetailReader
from aggregator.fit.fit import Fit

_Column = tuple[str, type, list[Any]]


class DetailColumns:
    def __init__(self, task: Task, fits: Mapping[str, Fit]) -> None:
        self._task, self._readers = task, {name: DetailReader(fit) for name, fit in fits.items()}
        self.columns = {name: kind for name, kind, _ in self.read(np.zeros(1, np.int64)[:0])}

    def rows(self, rows: Ints) -> list[tuple[Any, ...]]:
        return list(zip(*(cells for *_, cells in self.read(rows)), strict=True))

    def read(self, rows: Ints) -> list[_Column]:
        if self._task.is_multi_label:
            return self._of_classes(rows)
        columns: list[_Column] = []
        for question, reader in self._readers.items():
            details, start = reader.read(rows), f"{question}_" if question else ""
            classes = self._task.by_name[question].classes
            for name, votes in zip(reader.providers, details.votes.T.tolist(), strict=True):
                answers = [None if k == GAP else classes[k] for k in votes]
                columns.append((f"{start}answer_{name}", str, answers))
            columns.append((f"{start}draw", str, details.draws))
            columns.append((f"{start}draw_weight", float, _cells(details.weights)))
            for name, values in zip(classes, details.corrected.T, strict=True):
                columns.append((f"{start}corrected_{name}", float, _cells(values)))
        return columns

    def _of_classes(self, rows: Ints) -> list[_Column]:
        """An answer lists the classes that hold."""
        by_class = {name: reader.read(rows) for name, reader in self._readers.items()}
        yes = self._task.questions[0].classes.index(YES)
        by_provider: dict[str, dict[str, Ints]] = {}
        for name, details in by_class.items():
            for provider, votes in zip(self._readers[name].providers, details.votes.T, strict=True):
                by_provider.setdefault(provider, {})[name] = votes
        columns: list[_Column] = []
        for provider, own in by_provider.items():
            answers = [
                list(compress(own, votes == yes)) if (votes != GAP).any() else None
                for votes in np.column_stack(list(own.values()))
            ]
            columns.append((f"answer_{provider}", list, answers))
        # Reviewers may disagree on one class alone, and then the row's labels are not all true.
        every = list(by_class.values())
        draws = [_least_known(each) for each in zip(*(x.draws for x in every), strict=True)]
        is_labelled = np.isin(draws, ["drawn", "picked"])
        weights = every[0].weights * is_labelled
        columns += [("draw", str, draws), ("draw_weight", float, _cells(weights))]
        for name, details in by_class.items():
            columns.append((f"corrected_{name}", float, _cells(details.corrected[:, yes])))
        return columns


def _least_known(draws: tuple[str, ...]) -> str:
    return next((draw for draw in draws if draw in ("skipped", "not drawn")), draws[0])


def _cells(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]
