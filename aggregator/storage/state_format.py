"""One question's state, as a part of the state file's header and as named arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from aggregator._results import DriftAlert
from aggregator._validation import check_classes, check_names
from aggregator.config.learning import LearningSettings, method_for
from aggregator.ensemble.acceptance import Acceptance
from aggregator.ensemble.answers import Answers
from aggregator.ensemble.counts import PairCounts, tree_splits
from aggregator.ensemble.crowd import Crowd
from aggregator.ensemble.labels import LabelSet, TrueLabel
from aggregator.ensemble.methods import METHODS
from aggregator.ensemble.model import Model
from aggregator.ensemble.repeats import SeenAnswers
from aggregator.ensemble.supervised.correction import Correction
from aggregator.ensemble.window import Window
from aggregator.storage.array_file import (
    Arrays,
    JsonHeader,
    read_array,
    require,
    too_new,
    under_prefix,
    with_prefix,
)
from aggregator.stream.drift import DriftWatch
from aggregator.stream.state import ModelState, Schedule


class _QuestionHeader(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    classes: Sequence[str]
    learning: dict[str, Any]
    providers: list[str]
    families: list[str | None]
    alerts: list[DriftAlert]
    drifted_at: float = -1
    tickets: list[str]
    taken_back: dict[str, float] = Field(default_factory=dict)
    skipped: dict[str, float] = Field(default_factory=dict)
    fallback: str | None
    takes_votes: bool = False
    acceptance: tuple[float, str | None, tuple[int, ...]] | None = None
    is_refit_due: bool
    workers: Sequence[str] = ()
    crowd_takes_votes: bool = False


def encode(state: ModelState) -> tuple[JsonHeader, Arrays]:
    model, crowd = state.model, state.crowd
    header = _QuestionHeader(
        classes=state.classes,
        learning=state.learning.model_dump(),
        providers=state.providers,
        families=state.families,
        alerts=list(state.alerts.values()),
        drifted_at=state.drifted_at,
        tickets=[label.ticket for label in state.labels],
        taken_back=state.labels.taken_back,
        skipped=state.labels.skipped,
        fallback=model.fallback,
        takes_votes=model.takes_votes,
        acceptance=astuple(model.acceptance) if model.acceptance else None,
        is_refit_due=state.schedule.is_due,
        workers=state.workers,
        crowd_takes_votes=crowd is not None and crowd.takes_votes,
    )
    arrays = {
        "items": state.n_items,
        "covers": state.covers,
        "seeds": np.nan_to_num(state.seeds, nan=-1),
        "active": state.active,
        "splits": state.splits,
        "schedule.answers": state.schedule.answers,
        "schedule.items": state.schedule.items,
        "schedule.labels_since": state.schedule.labels_since,
        "drift.usual": state.drift.usual,
        "drift.runs": state.drift.runs,
        "recent.cells": state.recent.cells,
        "recent.numbers": state.recent.notes,
        "recent.n_added": state.recent.n_added,
        "seen": np.frombuffer(state.seen.marks() if state.seen.is_lasting else b"", np.uint8),
    }
    arrays |= with_prefix("counts.", vars(state.counts))
    if state.coded_counts is not None:
        arrays |= with_prefix("coded_counts.", vars(state.coded_counts))
    arrays |= with_prefix("labels.", _encode_labels(state))
    arrays |= _encode_model(model)
    if crowd is not None:
        parts = {name: part for name, part in vars(crowd).items() if isinstance(part, np.ndarray)}
        arrays |= with_prefix("crowd.", parts)
    return header.model_dump(mode="json"), arrays


def decode(stored_header: JsonHeader, arrays: Arrays, path: Path) -> ModelState:
    """Raise `StateError` for a file from a later release, or anything else for damage."""
    header = _QuestionHeader.model_validate(stored_header)
    if header.learning["method"] not in METHODS:
        raise too_new(path, f"uses the method {header.learning['method']!r}")
    learning = LearningSettings(**header.learning)
    method = method_for(learning)
    m, k = len(header.providers), len(header.classes)
    splits = read_array(arrays, "splits", *tree_splits(k).shape) > 0
    n_codes = method.questions(np.ones((m, k), bool), splits).shape[1]
    seeds = read_array(arrays, "seeds", m)
    labels = _decode_labels(header, under_prefix("labels.", arrays))
    state = ModelState(
        classes=check_classes(header.classes),
        learning=learning,
        providers=list(check_names(header.providers, "providers")),
        families=header.families,
        covers=read_array(arrays, "covers", m, k) > 0,
        seeds=np.where(seeds < 0, np.nan, seeds),
        active=read_array(arrays, "active", m) > 0,
        n_items=_read_count(arrays, "items"),
        counts=decode_counts(arrays, "counts.", k, m),
        coded_counts=decode_counts(arrays, "coded_counts.", n_codes, m) if method.coding else None,
        splits=splits,
        recent=_decode_window(under_prefix("recent.", arrays), m, k),
        labels=LabelSet(labels, header.taken_back, header.skipped),
        seen=SeenAnswers(read_array(arrays, "seen", None, dtype=np.uint8).tobytes()),
        drifted_at=header.drifted_at,
        drift=DriftWatch(
            read_array(arrays, "drift.usual", 2, m, k), read_array(arrays, "drift.runs", 4, m)
        ),
        alerts={alert.provider: alert for alert in header.alerts},
        model=_decode_model(header, arrays),
        schedule=Schedule(
            read_array(arrays, "schedule.answers", m),
            _read_count(arrays, "schedule.items"),
            _read_count(arrays, "schedule.labels_since"),
            header.is_refit_due,
        ),
        crowd=_decode_crowd(header, under_prefix("crowd.", arrays)) if header.workers else None,
        workers=check_names(header.workers, "providers"),
    )
    require(len(state.families) == m and (state.covers.sum(axis=1) >= 2).all())
    if state.model.has_later_stages:  # Trying them shows whether their arrays fit together.
        guess = Answers.of_probabilities(np.full((1, m, k), 1 / k))
        require(np.isfinite(method.predict(state.model, guess, state.covers)[0]).all())
    return state


def decode_counts(arrays: Arrays, prefix: str, k: int | None, m: int) -> PairCounts:
    return PairCounts(
        read_array(arrays, f"{prefix}both", k, m, m),
        read_array(arrays, f"{prefix}voted", k, m, m),
        read_array(arrays, f"{prefix}shared", m, m),
        float(read_array(arrays, f"{prefix}items")),
    )


def _encode_labels(state: ModelState) -> Arrays:
    """The labels' answers stand one after another, and `sizes` says how many each label has."""
    labels = list(state.labels)
    slots = {name: slot for slot, name in enumerate(state.providers)}
    positions = {name: k for k, name in enumerate(state.classes)}
    nothing = np.zeros((0, len(state.classes)), np.float32)
    return {
        "times": np.array([label.time for label in labels], float),
        "classes": np.array([positions[label.label] for label in labels], int),
        "is_random": np.array([label.is_random for label in labels], bool),
        "draw_weights": np.array([label.draw_weight for label in labels], float),
        "served": np.array([positions.get(label.served or "", -1) + 1 for label in labels], int),
        "sizes": np.array([len(label.providers) for label in labels], int),
        "providers": np.array([slots[name] for label in labels for name in label.providers], int),
        "vectors": np.concatenate([nothing, *(x.vectors for x in labels if x.providers)]),
    }


def _decode_labels(header: _QuestionHeader, arrays: Arrays) -> Iterator[TrueLabel]:
    n_labels, k = len(header.tickets), len(header.classes)
    times = read_array(arrays, "times", n_labels)
    classes = read_array(arrays, "classes", n_labels, dtype=np.int64)
    is_random = read_array(arrays, "is_random", n_labels, dtype=bool)
    draw_weights = read_array(arrays, "draw_weights", n_labels)
    require((draw_weights >= 0).all())
    served = read_array(arrays, "served", n_labels, dtype=np.int64)
    sizes = read_array(arrays, "sizes", n_labels, dtype=np.int64)
    slots = read_array(arrays, "providers", sizes.sum(), dtype=np.int64)
    vectors = read_array(arrays, "vectors", sizes.sum(), k, dtype=np.float32)
    for n, end in enumerate(sizes.cumsum()):
        rows = slice(end - sizes[n], end)
        yield TrueLabel(
            ticket=header.tickets[n],
            time=float(times[n]),
            label=header.classes[classes[n]],
            is_random=bool(is_random[n]),
            providers=tuple(header.providers[slot] for slot in slots[rows]),
            vectors=vectors[rows],
            served=header.classes[served[n] - 1] if served[n] else None,
            draw_weight=float(draw_weights[n]),
        )


def _encode_model(model: Model) -> Arrays:
    arrays = {
        "weights": model.weights,
        "base_weights": model.base_weights,
        "columns": np.arange(len(model.weights)) if model.columns is None else model.columns,
        "class_order": model.class_order,
        "class_biases": model.class_biases,
        **with_prefix("parameters.", model.parameters),
        **with_prefix("correction.", model.correction.arrays if model.correction else {}),
    }
    return {name: array for name, array in arrays.items() if array is not None}


def _decode_model(header: _QuestionHeader, arrays: Arrays) -> Model:
    m, k = len(header.providers), len(header.classes)
    columns = read_array(arrays, "columns", None, dtype=np.int64)
    require((columns < m).all())
    correction = _read_group(arrays, "correction.")
    biases = order = None
    if "class_biases" in arrays:
        biases = read_array(arrays, "class_biases", k)
    if "class_order" in arrays:
        order = read_array(arrays, "class_order", k, dtype=np.int64)
    return Model(
        weights=read_array(arrays, "weights", m),
        base_weights=read_array(arrays, "base_weights", m),
        fallback=header.fallback,
        takes_votes=header.takes_votes,
        parameters=_read_group(arrays, "parameters."),
        class_biases=biases,
        correction=Correction(correction) if correction else None,
        acceptance=Acceptance(*header.acceptance) if header.acceptance else None,
        columns=columns,
        class_order=order,
    )


def _decode_window(arrays: Arrays, m: int, k: int) -> Window:
    cells = read_array(arrays, "cells", None, m, k, dtype=np.float32)
    require(len(cells) > 0)
    numbers = read_array(arrays, "numbers", len(cells), dtype=np.int64)
    return Window(cells, numbers, _read_count(arrays, "n_added"))


def _decode_crowd(header: _QuestionHeader, arrays: Arrays) -> Crowd:
    m, k = len(header.workers) + 1, len(header.classes)
    shapes = {"answer_weights": [m], "skills": [m], "log_prior": [k], "log_tables": [m, k, k]}
    parts = {name: read_array(arrays, name, *shapes[name]) for name in arrays}
    return Crowd(**parts, takes_votes=header.crowd_takes_votes)


def _read_count(arrays: Arrays, name: str) -> int:
    return int(read_array(arrays, name, dtype=np.int64))


def _read_group(arrays: Arrays, prefix: str) -> Arrays:
    group = under_prefix(prefix, arrays)
    return {name: read_array(group, name, *array.shape) for name, array in group.items()}
