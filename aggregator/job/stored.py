"""Make a job's dataset again from its journal alone, for a report or a review.

A journal holds no items, so it can neither find them in earlier files again nor encode them. So the
job leaves it the earlier files' rows, and whatever it predicted with the help of features.
"""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from aggregator._audit import Alternative
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP, Ints
from aggregator.ensemble.crowd import POOLED
from aggregator.ensemble.repeats import find_among
from aggregator.fit.dataset import USUAL_LEVEL, Groups, Labels, Predictions
from aggregator.fit.fit import Fit
from aggregator.job.description import JobDescription
from aggregator.job.earlier import SHORT_FINGERPRINT, EarlierRows
from aggregator.job.features import FeatureSource
from aggregator.job.rows import Rows
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.array_file import ArrayFormat
from aggregator.storage.draws import read_draws

_EARLIER, _PREDICTED = "earlier rows of {}", "predictions of {}"
_FORMAT = ArrayFormat(name="smee-aggregator earlier rows", what="journal", is_compressed=True)
_GROUPS = "groups"
_GROUPS_FORMAT = replace(_FORMAT, name="smee-aggregator groups")
_RUN_AGAIN = "To bring them up to date, run the job again."
_LACKS_EARLIER = f"These figures leave out the files that the job learnt from. {_RUN_AGAIN}"
_LACKS_FEATURES = f"These figures leave out the --features that the job used. {_RUN_AGAIN}"
_HAS_NEW_LABELS = (
    "The job used --features, so these figures describe its output as it was written, before the "
    f"latest true labels could teach. {_RUN_AGAIN}"
)


class _Predicted(BaseModel):
    """Its field names are stored."""

    shape: list[list[str]]
    rows: str
    """A digest of the rows' ids. A run that was stopped may since have added some."""
    labels: str
    """A digest of the true labels that the job had."""
    weights: list[float]
    without: dict[str, Alternative]
    cheapest: Alternative | None


def store_fits(
    store: AnswerStore, by_question: Mapping[str, Rows], fits: Mapping[str, Fit]
) -> None:
    """Keep what went into a run's output, in place of what the last run kept."""
    for name in by_question:
        store.properties.set(_PREDICTED.format(name), None)
    store.predictions.clear()
    _store_groups(next(iter(by_question.values())))
    for name, rows in by_question.items():
        _store_earlier(rows)
        if rows.features is not None:
            _store_predictions(rows, fits[name])


def _store_groups(rows: Rows) -> None:
    content = io.BytesIO()
    if (groups := rows.groups) is not None:
        arrays = {"ids": rows.ids, "groups": groups.of_rows}
        _GROUPS_FORMAT.dump(content, {"names": groups.names}, arrays)
    rows.stored.store.properties.set(_GROUPS, content.getvalue() or None)


def _store_earlier(rows: Rows) -> None:
    content = io.BytesIO()
    is_found = (rows.earlier.places >= 0) | (rows.earlier.inherited >= 0)
    is_found |= rows.earlier.is_disputed
    arrays = vars(rows.earlier.for_rows(np.flatnonzero(is_found))) | {"ids": rows.ids[is_found]}
    del arrays["fingerprints"]
    _FORMAT.dump(content, {"shape": _shape(rows)}, arrays)
    rows.stored.store.properties.set(_EARLIER.format(rows.question.name), content.getvalue())


def _store_predictions(rows: Rows, fit: Fit) -> None:
    store, name = rows.stored.store, rows.question.name
    for part in fit.evidence.answers.split(np.arange(len(rows))):
        probabilities, labels, _ = fit.without_truth(part)
        keepers = np.where(labels == fit.method.label(probabilities).labels, GAP, labels)
        store.predictions.add(name, rows.ids[part], probabilities, keepers)
    predicted = _Predicted(
        shape=_shape(rows),
        rows=_digest(rows.ids),
        labels=_digest_of_labels(fit.data.labels),
        weights=fit.weights.tolist(),
        without=fit.own_audit.without,
        cheapest=fit.own_audit.cheapest,
    )
    store.properties.set(_PREDICTED.format(name), predicted.model_dump_json())


@dataclass(frozen=True)
class StoredJob:
    """A journal with what its job stored, or a recording, which has no `job`."""

    store: AnswerStore
    job: JobDescription | None

    def task(self, described: Task | None = None, **flags: Any) -> Task:
        """The store knows the classes as they are now, and the job or `described` the rest.

        Each of the `flags` that is not None replaces one setting.
        """
        job, stored, changes = self.job, self.store.task, {}
        if job is not None:
            changes = job.overrides | job.from_review
        given = [*changes.items(), *flags.items()]
        changes = {name: value for name, value in given if value is not None}
        described = described or (job.task if job else self.store.stream_task()) or stored
        questions = []
        for question in stored.questions:
            own = described.by_name.get(question.name, question)
            update = {"classes": question.classes, "learning": own.learning.changed(**changes)}
            questions.append(own.model_copy(update=update))
        return Task(
            questions=tuple(questions),
            is_multi_label=stored.is_multi_label,
            instruction=described.instruction,
        )

    def rows(
        self, task: Task, ids: Ints, fingerprints: NDArray[Any], named: list[str] | None = None
    ) -> dict[str, Rows]:
        """The providers are those `named`, or else the job's, or else all that the store has."""
        job, providers = self.job, {}
        for question, stored in self.store.questions.items():
            known = stored.providers()
            wanted = named or (job.providers if job else [])
            providers[question] = [name for name in wanted if name in known] or known
        is_pooled = bool(job and job.combined and job.combined.is_pooled)
        by_question = Rows.by_question(
            self.store,
            task,
            providers,
            ids,
            fingerprints,
            required=job.required if job else (),
            is_crowd=is_pooled and job is not None and job.providers != [POOLED],
            groups=self._groups(ids),
            level=job.figures.level if job else USUAL_LEVEL,
        )
        return {name: self._with_stored(rows) for name, rows in by_question.items()}

    def caveats(self, by_question: Mapping[str, Rows]) -> list[str]:
        """Say in what way these rows' figures may differ from those of the job's next run."""
        caveats, uses_features = [], FeatureSource.of(self.store).is_used
        if (draws := read_draws(self.store, next(iter(by_question.values())).ids)).pilot:
            caveats.append(
                f"So far the providers have been asked about {draws.is_asked.sum():,} random rows. "
                f"The figures say what to expect of all {np.count_nonzero(draws.sizes[-1]):,}."
            )
        for rows in by_question.values():
            if self.job and self.job.learn_from and self._earlier(rows) is None:
                caveats.append(_LACKS_EARLIER)
            if uses_features and rows.features is None:
                if (predicted := self._predicted(rows)) is None or rows.predictions is None:
                    caveats.append(_LACKS_FEATURES)
                elif predicted.labels != _digest_of_labels(rows.labels()):
                    caveats.append(_HAS_NEW_LABELS)
        return list(dict.fromkeys(caveats))

    def _with_stored(self, rows: Rows) -> Rows:
        rows = replace(rows, earlier=self._earlier(rows) or rows.earlier)
        if (predicted := self._predicted(rows)) is None:
            return rows
        question = rows.question
        read = partial(self.store.predictions.read, question.name, n_classes=len(question.classes))
        ids = np.append(rows.ids, np.zeros(len(rows.earlier.truth), np.int64))
        predictions = Predictions(lambda some: read(ids[some]), np.array(predicted.weights))
        if predicted.labels == _digest_of_labels(rows.labels()):
            predictions = replace(
                predictions, without=predicted.without, cheapest=predicted.cheapest
            )
        return replace(rows, predictions=predictions)

    def _groups(self, ids: Ints) -> Groups | None:
        if not (content := self.store.properties.get(_GROUPS)):
            return None
        with _GROUPS_FORMAT.reading(self.store.path, content) as (header, stored):
            of_rows = np.append(stored["groups"], GAP)[find_among(ids, stored["ids"])]
            return Groups(tuple(map(str, header["names"])), of_rows)

    def _earlier(self, rows: Rows) -> EarlierRows | None:
        if not (content := self.store.properties.get(_EARLIER.format(rows.question.name))):
            return None
        with _FORMAT.reading(self.store.path, content) as (header, stored):
            if header["shape"] != _shape(rows):
                return None
            arrays = {key: stored[key] for key in stored if key not in ("header", "ids")}
            if not len(arrays["truth"]) and not len(stored["ids"]):  # This takes no memory.
                return EarlierRows.none(len(rows), *arrays["answers"].shape[1:])
            arrays.setdefault("is_disputed", np.zeros(len(stored["ids"]), bool))
            fingerprints = np.zeros(len(arrays["truth"]), SHORT_FINGERPRINT)
            earlier = EarlierRows(**arrays, fingerprints=fingerprints)
            return earlier.for_rows(find_among(rows.ids, stored["ids"]))

    def _predicted(self, rows: Rows) -> _Predicted | None:
        key = _PREDICTED.format(rows.question.name)
        found: _Predicted | None = self.store.properties.get(key, _Predicted.model_validate_json)
        is_current = found and (found.shape, found.rows) == (_shape(rows), _digest(rows.ids))
        return found if is_current else None


def _shape(rows: Rows) -> list[list[str]]:
    """What was stored is of no use once the providers or the classes have changed."""
    return [list(rows.providers), list(rows.question.classes)]


def _digest_of_labels(labels: Labels) -> str:
    return _digest(labels.classes.astype(np.int64), labels.is_random, labels.teaches)


def _digest(*arrays: NDArray[Any]) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
