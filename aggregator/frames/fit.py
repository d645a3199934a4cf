"""Combine the answers in a data frame."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from aggregator._audit import Audit
from aggregator._errors import ConfigError, InputError, StateError
from aggregator._results import Scorecard
from aggregator._validation import suggest
from aggregator.config.learning import USUAL_METHOD, LearningSettings
from aggregator.config.task import UNNAMED, YES_OR_NO, Task
from aggregator.encoders import make_encoder
from aggregator.ensemble.answers import GAP, Bools, Ints
from aggregator.ensemble.arguments import read_families
from aggregator.ensemble.crowd import is_too_large, needs_pooling
from aggregator.ensemble.features.space import read_features
from aggregator.ensemble.labels import LabelSet
from aggregator.fit.costs import prices_by_name
from aggregator.fit.dataset import Dataset, Panel
from aggregator.fit.drawing import Draw, draw_from, labels_of, with_more_labels
from aggregator.fit.finding import Goal, Search, find_in
from aggregator.fit.fit import Fit, fit
from aggregator.fit.overview import (
    first_problem,
    overall_audit,
    overall_scorecard,
    overall_weights,
    weights_by_name,
)
from aggregator.frames.decisions import detail_columns, log_notes, predict, result_frame
from aggregator.frames.native import Frame
from aggregator.storage.state import load_states, only_state, save_states, state_lock
from aggregator.stream.seeding import state_of, taught_labels
from aggregator.stream.state import ModelState
from aggregator.tables.answers import truth
from aggregator.tables.answers.columns import Columns, cells_by_item
from aggregator.tables.answers.features import ItemFeatures, check_feature_columns
from aggregator.tables.answers.reader import TableAnswers, read_table
from aggregator.tables.class_reader import ClassReader
from aggregator.tables.values import name_of


class TableFit:
    """The outcome of `combine_table` or `classify_table`."""

    frame: Any
    """A frame of the kind that you gave, with each item's label and probabilities."""
    classes: tuple[Any, ...]
    """The classes, in the type that the table's labels have."""
    weights: dict[str, float]
    """Each provider's weight, by its name. Their absolute values sum to 1."""
    fallback: str | None
    """What was used in place of the method and why, if anything was."""

    def __init__(
        self,
        source: Frame,
        table: TableAnswers,
        task: Task,
        fits: dict[str, Fit],
        has_details: bool,
    ) -> None:
        self._source, self._has_details = source, has_details
        self._table: TableAnswers | None = table
        self._task, self.classes = task, table.values
        self._draw: Draw | None = None
        self._decide(fits)

    def scorecard(self) -> Scorecard:
        """Rank the providers, and say how far to believe it."""
        card = overall_scorecard(self._task, {q: x.scorecard() for q, x in self._fits.items()})
        notes = self._table.notes if self._table else []
        return replace(card, warnings=[*notes, *card.warnings])

    def audit(
        self, *, prices: Mapping[Any, float] | None = None, level: float = 0.9, by: Any = None
    ) -> Audit:
        """Measure the labels against the random true ones. `prices` is by provider.

        `by` gives each item's group, as a column's name or by item, and fills `Audit.groups`.
        """
        groups: Any = None
        if by is not None:
            cells, items = self._cells_by_item(by, "by")
            given = dict(zip(items.tolist(), cells, strict=True))
            groups = [given.get(item) for item in range(len(self._ids))]
        known = {name: x for fit in self._fits.values() for name, x in prices_by_name(fit).items()}
        known = _by_provider(prices, "prices", known)
        measurements = {
            question: fit.measured([known[name] for name in fit.data.panel.names], level, groups)
            for question, fit in self._fits.items()
        }
        return overall_audit(self._task, measurements)

    def draw(self, count: int = 100, *, seed: int = 0) -> Draw:
        """Draw items to label, as the review page does. Their labels both measure and teach.

        Give the labels to `teach`. A later draw carries this one on, and takes its place.
        """
        self._draw = draw_from(list(self._fits.values()), count, seed, self._ids)
        return self._draw

    def teach(self, labels: Any, *, chosen_at_random: bool = False) -> Self:
        """Add true labels, and decide every item again. This changes the fit, and returns it.

        A label measures if its item came from `draw`. A later label replaces an earlier one.

        Args:
            labels: A mapping or pandas series by item, a list with an entry for every item, or the
                name of a column of the frame. An empty entry gives no label.
            chosen_at_random: Give True if you picked these items at random from all the items.
        """
        if not isinstance(chosen_at_random, bool | np.bool_):
            raise InputError("chosen_at_random must be True or False; the fit knows its own draw")
        self._learn(labels, is_random=bool(chosen_at_random))
        return self

    def find(
        self,
        label: Any,
        count: int = 100,
        *,
        min_recall: float | None = None,
        after: Search | None = None,
    ) -> Search:
        """Return the items most likely to be of this class, and how far the search has got.

        Label them, `teach` the labels, and give the last search as `after`.
        """
        names = tuple(outputs := self._task.outputs)
        place = ClassReader(names).find(label)
        if place is None or place == GAP:
            raise InputError(f"{label!r} is not a class; {suggest(label, names)}")
        question, name = outputs[names[place]]
        goal = Goal(names[place], self._task.by_name[question].classes.index(name), min_recall)
        return find_in(self._fits[question], goal, count, after, self._ids)

    def predict(
        self,
        frame: Any,
        providers: Iterable[Any] | None = None,
        *,
        long: Iterable[Any] | None = None,
    ) -> Any:
        """Decide new rows, and learn nothing from them. The columns are as before, unless named."""
        if not (self._task.is_single or self._task.is_multi_label):
            raise ConfigError(
                "predict takes one question's answers; use classify_table for new rows"
            )
        reading: dict[str, Any] = {"providers": providers, "long": long}
        if table := self._table:
            positive = table.reader.given.positive or table.reader.assumed
            reading |= {"missing": table.reader.cells.missing, "positive": positive}
            if providers is None and long is None:
                reading["long"] = table.long
        return predict(self._states, Frame(frame), self.classes, **reading)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a state file atomically. Only state for the same classes is ever overwritten."""
        with state_lock(Path(path)):
            save_states(self._states, Path(path), None if self._table else self._task)

    @staticmethod
    def predict_saved(
        path: str | PathLike[str],
        frame: Any,
        providers: Iterable[Any] | None = None,
        *,
        long: Iterable[Any] | None = None,
        multi_label: bool = False,
        missing: Iterable[Any] = (),
        positive: Any = None,
    ) -> Any:
        """Decide new rows by a state file, whether a table, a job or a stream wrote it."""
        states = load_states(Path(path))
        if not multi_label:
            states = {UNNAMED: only_state(states, Path(path), "predict_saved")}
        elif UNNAMED in states or any(each.classes != YES_OR_NO for each in states.values()):
            raise StateError(f"{path} was not learnt with multi_label; leave that argument out")
        reading = {"providers": providers, "long": long, "missing": missing, "positive": positive}
        return predict(states, Frame(frame), None, **reading)

    def __repr__(self) -> str:
        return (
            f"TableFit({len(self._ids):,} items, {len(self.weights):,} providers, "
            f"{len(self._task.outputs):,} classes)"
        )

    @cached_property
    def _ids(self) -> Sequence[Any]:
        return self._source.ids(self._table)

    @cached_property
    def _states(self) -> dict[str, ModelState]:
        states = {}
        for name, fitted in self._fits.items():
            # An item's id may be its text, so no ticket is made from it.
            tickets = [secrets.token_hex(8) for _ in fitted.roles.teachable]
            states[name] = state_of(fitted, taught_labels(fitted, tickets, time.time()), LabelSet())
        return states

    def _cells_by_item(self, given: Any, what: str) -> tuple[Sequence[Any], Ints]:
        """Return the cells of a column, a mapping or a series, and the item of each."""
        columns = self._source.columns
        if not isinstance(given, str):
            return self._source.by_item(given, self._table, what)
        table = self._table
        cells = truth.values_in_column(table, columns, given) if table else columns.cells(given)
        return cells, np.arange(len(cells))

    def _learn(self, labels: Any, *, is_random: bool) -> None:
        assert self._table is not None
        fits, given = dict(self._fits), _truth(labels, self._source, self._table)
        for (name, fitted), new in zip(self._fits.items(), given, strict=True):
            known = with_more_labels(
                fitted.data.labels, new, self._draw, self._ids, is_random=is_random
            )
            fits[name] = fitted.with_labels(known)
        self._decide(fits)

    def _decide(self, fits: dict[str, Fit]) -> None:
        assert self._table is not None
        details = detail_columns(self._task, fits, self.classes) if self._has_details else {}
        decisions = [fitted.decisions for fitted in fits.values()]
        learning = self._task.questions[0].learning
        frame = result_frame(self._source, self._table, self.classes, decisions, learning, details)
        self._describe(fits, frame)

    def _describe(self, fits: dict[str, Fit], frame: Any) -> None:
        self._fits, self.frame = fits, frame
        self.weights = overall_weights(map(weights_by_name, fits.values()))
        notes = {
            q: x.evidence.crowd.note if x.evidence.crowd else x.fallback for q, x in fits.items()
        }
        self.fallback = first_problem(self._task, notes)
        vars(self).pop("_states", None)


def combine_table(
    frame: Any,
    providers: Iterable[Any] | None = None,
    *,
    long: Iterable[Any] | None = None,
    classes: Iterable[Any] | None = None,
    multi_label: bool = False,
    missing: Iterable[Any] = (),
    positive: Any = None,
    method: str = USUAL_METHOD,
    labels: Any = None,
    chosen_at_random: Any = False,
    families: Mapping[Any, str | None] | None = None,
    class_shares: Mapping[Any, float] | Sequence[float] | None = None,
    review_below: float | None = None,
    max_error: float | None = None,
    ordinal: bool = False,
    pool: bool | None = None,
    features: Any = None,
    details: bool = False,
) -> TableFit:
    """Learn whom to trust from a pandas, Polars or Arrow frame, then decide every item.

    `method`, `review_below`, `max_error` and `ordinal` are as for `Aggregator`.

    Args:
        providers: The names of the columns that hold each provider's answers.
        long: In place of `providers`, the names of the columns of items, providers and answers.
        classes: The classes. By default they come from the data.
        multi_label: Any number of the classes may hold, so an answer is a list of them.
        missing: The values that mean no answer, such as -99.
        positive: Of two classes, the one that a lone column of probabilities is for.
        labels: True labels for any of the items, as a column's name, a list, or a mapping or pandas
            series by item.
        chosen_at_random: The `Draw` that the labelled items came from. Or True if you picked them
            at random from all the items yourself, as one value or by item as for `labels`. Other
            labels teach, but measure nothing.
        families: Each provider's family, as `{provider: family}`.
        class_shares: How common you expect each class to be, as `{class: share}`.
        pool: Whether to pool the answers of a large crowd. By default, the table's size decides.
        features: The names of the columns that hold the items, or an array with a row for each
            item.
        details: Add columns for each provider's answer, for how each item was drawn, and for each
            class's corrected value.
    """
    learning = LearningSettings(
        method=method, review_below=review_below, max_error=max_error, ordinal=ordinal
    )
    source, named = Frame(frame), _column_names(features)
    table = read_table(
        source.columns,
        providers,
        long=long,
        classes=classes,
        multi_label=multi_label,
        missing=missing,
        positive=positive,
        other_columns=[
            each for each in (labels, chosen_at_random, *named) if isinstance(each, str)
        ],
        declared_classes=source.ordered_classes,
    )
    task = table.task(learning, _by_class(class_shares, table))
    truths, chosen = _truth(labels, source, table), _marks(chosen_at_random, source, table)
    log_notes(table)
    if named:
        features = _encoded(source.columns, named, table, labels)
    given = _by_provider(families, "families", dict.fromkeys(table.providers))
    by_provider = read_families(list(given.values()), len(table.providers))
    features = None if features is None else read_features(features, table.n_items)
    fits, is_crowd = {}, _is_crowd(table, pool)
    for question, known in zip(task.questions, truths, strict=True):
        data = Dataset.of(
            table.by_question[question.name],
            question.classes,
            Panel.of(table.providers, len(question.classes), families=by_provider),
            labels=labels_of(known, chosen, source.ids(table)),
            is_crowd=is_crowd,
            features=features,
        )
        fits[question.name] = fit(data, question.learning)
    found = TableFit(source, table, task, fits, details)
    found._draw = chosen if isinstance(chosen, Draw) else None  # noqa: SLF001
    return found


def _is_crowd(table: TableAnswers, pool: bool | None) -> bool:
    if not isinstance(pool, bool | None):
        raise ConfigError(f"pool must be True, False or None, not {pool!r}")
    if pool is False and any(map(is_too_large, table.by_question.values())):
        raise ConfigError(
            f"{len(table.providers):,} providers are too many to combine without pooling; "
            "leave `pool` unset, or use fewer providers"
        )
    return any(map(needs_pooling, table.by_question.values())) if pool is None else pool


def _by_provider(
    given: Mapping[Any, Any] | None, what: str, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what} must be a mapping by provider, not a {type(given).__name__}")
    found = dict(defaults)
    for key, value in (given or {}).items():
        if (name := key if key in found else name_of(key)) not in found:
            raise InputError(f"{what}: there is no provider {name!r}; {suggest(name, found)}")
        found[name] = value
    return found


def _column_names(features: Any) -> list[str]:
    if isinstance(features, str):
        return [features]
    is_flat = isinstance(features, list | tuple) or getattr(features, "ndim", None) == 1
    return list(features) if is_flat and all(isinstance(x, str) for x in features) else []


def _encoded(columns: Columns, names: Sequence[str], table: TableAnswers, labels: Any) -> Any:
    check_feature_columns(columns, names, table, [labels] if isinstance(labels, str) else [])
    cells = {x: cells_by_item(columns.cells_at(columns.position_of(x)), table.items) for x in names}
    return ItemFeatures(cells, make_encoder(None)).array()


def _by_class(given: Any, table: TableAnswers) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {k if k in table.classes else name_of(k): share for k, share in given.items()}


def _truth(labels: Any, source: Frame, table: TableAnswers) -> list[Ints]:
    if labels is None:
        return [np.full(table.n_items, GAP) for _ in table.by_question]
    if isinstance(labels, str):
        return truth.truth_in_column(table, source.columns, labels)
    return truth.truth_of(table, *source.by_item(labels, table, "labels"))


def _marks(marks: Any, source: Frame, table: TableAnswers) -> Bools | Draw:
    if isinstance(marks, Draw):
        return marks
    if isinstance(marks, bool | np.bool_):
        return np.full(table.n_items, marks)
    if isinstance(marks, str):
        return truth.marks_in_column(table, source.columns, marks)
    return truth.marks_of(table, *source.by_item(marks, table, "chosen_at_random"))
