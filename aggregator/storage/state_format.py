"""The state file's content: a JSON header and named numeric arrays."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from aggregator._errors import StateError
from aggregator._results import DriftAlert
from aggregator._validation import check_classes, check_names
from aggregator.config.learning import LearningSettings
from aggregator.ensemble.acceptance import Acceptance
from aggregator.ensemble.answers import Answers
from aggregator.ensemble.counts import PairCounts, tree_splits
from aggregator.ensemble.labels import LabelSet, TrueLabel
from aggregator.ensemble.methods import METHODS, find_method
from aggregator.ensemble.model import Model
from aggregator.ensemble.repeats import SeenAnswers
from aggregator.ensemble.supervised.correction import Correction
from aggregator.ensemble.window import Window
from aggregator.stream.drift import DriftWatch
from aggregator.stream.state import ModelState, Schedule

VERSION = 2
# Raise this when a fitted stage changes its meaning. Older ones are then fitted again on loading,
# from the counts and items beside them.
STAGES_REVISION = 1
_TOO_NEW = "this release doesn't know; upgrade smee-aggregator"


class _Envelope(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    format: Literal["smee-aggregator state"]
    version: int


class _Header(_Envelope):
    classes: list[str]
    method: str
    refresh: str
    half_life: float | None
    review_below: float | None
    class_shares: dict[str, float] | None = None
    max_error: float | None = None
    ordinal: bool = False
    acceptance: tuple[float, str | None, tuple[int, ...]] | None = None
    drifted_at: float = -1
    providers: list[str]
    families: list[str | None]
    alerts: list[DriftAlert]
    tickets: Sequence[str] = ()
    fallback: str | None
    takes_votes: bool = False
    stages_revision: int
    is_refit_due: bool
    unmarked_items: int = 0


def encode(state: ModelState) -> dict[str, Any]:
    model, schedule = state.model, state.schedule
    header = _Header(
        format="smee-aggregator state",
        version=VERSION,
        classes=list(state.classes),
        method=state.learning.method,
        refresh=state.learning.refresh,
        half_life=state.learning.half_life,
        review_below=state.learning.review_below,
        class_shares=state.learning.class_shares,
        max_error=state.learning.max_error,
        ordinal=state.learning.ordinal,
        acceptance=(kept.least_confidence, kept.problem, kept.usual_providers)
        if (kept := model.acceptance)
        else None,
        drifted_at=state.drifted_at,
        providers=state.providers,
        families=state.families,
        alerts=list(state.alerts.values()),
        tickets=[label.ticket for label in state.labels],
        fallback=model.fallback,
        takes_votes=model.takes_votes,
        stages_revision=STAGES_REVISION,
        is_refit_due=schedule.is_due,
        unmarked_items=state.n_unmarked,
    )
    arrays = {
        "header": np.frombuffer(header.model_dump_json().encode(), dtype=np.uint8),
        "items": state.n_items,
        "covers": state.covers,
        "seeds": np.nan_to_num(state.seeds, nan=-1),
        "active": state.active,
        "splits": state.splits,
        "weights": model.weights,
        "blend": model.base_weights,
        "columns": np.arange(len(state.providers)) if model.columns is None else model.columns,
        "schedule.answers": schedule.answers,
        "schedule.items": schedule.items,
        "schedule.lessons_since": schedule.labels_since,
    }
    arrays |= encode_counts("counts", state.counts)
    if state.coded_counts is not None:
        arrays |= encode_counts("coded_counts", state.coded_counts)
    arrays |= {"drift.usual": state.drift.usual, "drift.runs": state.drift.runs}
    arrays |= {f"parameters.{name}": value for name, value in model.parameters.items()}
    if model.class_order is not None:
        arrays["class_order"] = model.class_order
    if model.class_biases is not None:
        arrays["class_biases"] = model.class_biases
    if model.correction is not None:
        arrays |= {f"correction.{name}": value for name, value in model.correction.arrays.items()}
    slots, labels = {name: slot for slot, name in enumerate(state.providers)}, list(state.labels)
    positions = {name: k for k, name in enumerate(state.classes)}
    notes = [2 * positions[label.label] + label.is_random for label in labels]
    nothing = np.zeros((0, len(state.classes)), np.float32)
    return arrays | {
        "recent.cells": state.recent.cells,
        "recent.notes": state.recent.notes,
        "recent.n_added": state.recent.n_added,
        "lessons.times": np.array([label.time for label in labels], float),
        "lessons.notes": np.array(notes, int),
        "lessons.served": np.array([positions.get(x.served or "", -1) + 1 for x in labels], int),
        "lessons.sizes": np.array([len(label.providers) for label in labels], int),
        "lessons.providers": np.array([slots[n] for label in labels for n in label.providers], int),
        "lessons.vectors": np.concatenate([nothing, *(x.vectors for x in labels if x.providers)]),
        "seen": np.frombuffer(state.seen.marks() if state.seen.is_lasting else b"", np.uint8),
    }


def encode_counts(prefix: str, counts: PairCounts) -> dict[str, Any]:
    return {
        f"{prefix}.both": counts.both,
        f"{prefix}.voted": counts.voted,
        f"{prefix}.shared": counts.shared,
        f"{prefix}.items": counts.items,
    }


def decode(archive: Mapping[str, NDArray[Any]], path: Path) -> ModelState:
    """Raise `StateError` for a file from a later release, or anything else for damage."""
    text = archive["header"].tobytes()
    if (version := _Envelope.model_validate_json(text).version) > VERSION:
        raise StateError(f"{path} has format version {version}, which {_TOO_NEW}")
    header = _Header.model_validate_json(text)
    if header.method not in METHODS:
        raise StateError(f"{path} uses the method {header.method!r}, which {_TOO_NEW}")
    k, m = len(header.classes), len(header.providers)
    read, method = _Reader(archive), find_method(header.method, ordinal=header.ordinal)
    splits = read.array("splits", *tree_splits(k).shape) > 0
    n_questions = method.questions(np.ones((m, k), bool), splits).shape[1]
    seeds = read.array("seeds", m)
    is_current = header.stages_revision == STAGES_REVISION
    state = ModelState(
        classes=check_classes(header.classes),
        learning=LearningSettings(**header.model_dump(include=set(LearningSettings.model_fields))),
        providers=list(check_names(header.providers, "providers")),
        families=header.families,
        covers=read.array("covers", m, k) > 0,
        seeds=np.where(seeds < 0, np.nan, seeds),
        active=read.array("active", m) > 0,
        n_items=read.count("items"),
        counts=read.counts("counts", k, m),
        coded_counts=read.counts("coded_counts", n_questions, m) if method.coding else None,
        splits=splits,
        recent=read.window("recent", m, k),
        labels=LabelSet((_labels if version > 1 else _labels_of_version_1)(read, header)),
        seen=SeenAnswers(
            read.array("seen", None, dtype=np.uint8).tobytes() if version > 1 else b""
        ),
        drifted_at=header.drifted_at,
        n_unmarked=header.unmarked_items if version > 1 else read.count("items"),
        drift=DriftWatch(read.array("drift.usual", 2, m, k), read.array("drift.runs", 4, m)),
        alerts={alert.provider: alert for alert in header.alerts},
        model=replace(
            read.model(header.fallback, m, k, with_stages=is_current),
            takes_votes=header.takes_votes,
            acceptance=Acceptance(*header.acceptance) if header.acceptance else None,
        ),
        schedule=Schedule(
            read.array("schedule.answers", m),
            read.count("schedule.items"),
            read.count("schedule.lessons_since"),
            header.is_refit_due or not is_current,
        ),
    )
    _require(len(state.families) == m and (state.covers.sum(axis=1) >= 2).all())
    if state.model.has_later_stages:  # Trying them shows whether their arrays fit together.
        guess = Answers.of_probabilities(np.full((1, m, k), 1 / k))
        _require(np.isfinite(method.predict(state.model, guess, state.covers)[0]).all())
    return state


def _labels(read: "_Reader", header: _Header) -> Iterator[TrueLabel]:
    n_labels, k = len(header.tickets), len(header.classes)
    times, notes = read.array("lessons.times", n_labels), read.notes("lessons", n_labels)
    sizes = read.array("lessons.sizes", n_labels, dtype=np.int64)
    slots = read.array("lessons.providers", sizes.sum(), dtype=np.int64)
    vectors = read.array("lessons.vectors", sizes.sum(), k, dtype=np.float32)
    served = read.array("lessons.served", n_labels, dtype=np.int64)
    for n, end in enumerate(sizes.cumsum()):
        rows, label = slice(end - sizes[n], end), header.classes[notes[n] // 2]
        providers = tuple(header.providers[slot] for slot in slots[rows])
        is_random = bool(notes[n] % 2)
        yield TrueLabel(
            header.tickets[n],
            float(times[n]),
            label,
            is_random,
            providers,
            vectors[rows],
            header.classes[served[n] - 1] if served[n] else None,
        )


def _labels_of_version_1(read: "_Reader", header: _Header) -> Iterator[TrueLabel]:
    """They had no tickets. Make some up, which every reader of this file makes alike."""
    cells, notes = read.window("lessons", len(header.providers), len(header.classes)).contents()
    start = hashlib.sha256(cells.tobytes() + notes.tobytes()).hexdigest()[:12]
    for n, (item, note) in enumerate(zip(cells, notes, strict=True)):
        answers = {name: row for name, row in zip(header.providers, item, strict=True) if row.any()}
        yield TrueLabel.of(f"{start}-{n}", 0, header.classes[note // 2], note % 2, answers)


class _Reader:
    def __init__(self, archive: Mapping[str, NDArray[Any]]) -> None:
        self._archive = archive

    def array(self, name: str, *shape: int | None, dtype: type = np.float64) -> NDArray[Any]:
        """None in the shape stands for any length."""
        array: NDArray[Any] = self._archive[name].astype(dtype, casting="safe", copy=False)
        _require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)))
        _require(np.isfinite(array).all() and (dtype is np.float64 or (array >= 0).all()))
        return array

    def count(self, name: str) -> int:
        return int(self.array(name, dtype=np.int64))

    def counts(self, prefix: str, k: int, m: int) -> PairCounts:
        return PairCounts(
            self.array(f"{prefix}.both", k, m, m),
            self.array(f"{prefix}.voted", k, m, m),
            self.array(f"{prefix}.shared", m, m),
            float(self.array(f"{prefix}.items")),
        )

    def notes(self, prefix: str, length: int) -> NDArray[np.int64]:
        return self.array(f"{prefix}.notes", length, dtype=np.int64)

    def window(self, prefix: str, m: int, k: int) -> Window:
        cells = self.array(f"{prefix}.cells", None, m, k, dtype=np.float32)
        _require(len(cells) > 0)
        notes = self.notes(prefix, len(cells))
        return Window(cells, notes, self.count(f"{prefix}.n_added"))

    def model(self, fallback: str | None, n_slots: int, k: int, *, with_stages: bool) -> Model:
        columns = self.array("columns", None, dtype=np.int64)
        _require((columns < n_slots).all())
        model = Model(self.array("weights", n_slots), self.array("blend", n_slots), fallback)
        model = replace(model, columns=columns)
        if not with_stages:
            return model
        stored, correction = self._archive, self._group("correction.")
        return replace(
            model,
            # Version 1 called this group "refinement".
            parameters=self._group("parameters.") or self._group("refinement."),
            class_biases=self.array("class_biases", k) if "class_biases" in stored else None,
            correction=Correction(correction) if correction else None,
            class_order=self.array("class_order", k, dtype=np.int64)
            if "class_order" in stored
            else None,
        )

    def _group(self, prefix: str) -> dict[str, NDArray[Any]]:
        names = [name for name in self._archive if name.startswith(prefix)]
        return {
            name.removeprefix(prefix): self.array(name, *self._archive[name].shape)
            for name in names
        }


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the arrays don't fit together")
