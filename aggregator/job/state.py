"""`--save-state`: hand what a job has learnt to a stream."""

import time
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import Task
from aggregator.ensemble.labels import LabelSet
from aggregator.ensemble.repeats import answer_hashes
from aggregator.job.fit import JobFit
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.guard import Target
from aggregator.storage.state import States, dump_states, load_states, state_lock
from aggregator.stream.seeding import seeded_stream, true_labels
from aggregator.stream.state import ModelState


def save_fits(fits: Mapping[str, JobFit], task: Task, target: Target, store: AnswerStore) -> None:
    """Replace the file's counts, so that saving twice counts nothing twice. Keep its labels."""
    with state_lock(target.path):
        states = _saved_states(target, task)
        for name, fit in fits.items():
            states[name] = state_of(fit, states[name].labels if name in states else LabelSet())
        with target.writing(store) as file:
            dump_states(states, file)


def save_crowds(states: States, target: Target, store: AnswerStore) -> None:
    with state_lock(target.path), target.writing(store) as file:
        dump_states(states, file)


def _saved_states(target: Target, task: Task) -> States:
    """A file that is no state for this task is replaced whole, since the target keeps a copy."""
    with suppress(StateError):
        return load_states(target.path, task)
    return {}


def state_of(fit: JobFit, saved: LabelSet) -> ModelState:
    data, names, classes = fit.data, tuple(fit.rows.providers), fit.rows.question.classes
    online = seeded_stream(data, names, fit.families, classes, fit.learning)
    earlier = fit.rows.earlier
    # These are the keys that a stream gives the same items, if it has the same `key_file`.
    keys = np.append(fit.rows.fingerprints.astype(earlier.fingerprints.dtype), earlier.fingerprints)
    tickets = (keys[row : row + 1].tobytes().hex() for row in fit.taught)
    ours = true_labels(data.labelled, tickets, time.time(), names, classes)
    # A label that an earlier run of this job saved may since have been taken back.
    own = {key.ljust(8, b"\0").hex() for key in keys.tolist()} if saved else set()
    others = [label for label in saved if label.ticket not in own]
    # Another job, which had another key, may have saved labels for the same items.
    same = set(answer_hashes(label.vectors for label in ours)) - {b""}
    hashes = answer_hashes(label.vectors for label in others)
    kept = [label for label, each in zip(others, hashes, strict=True) if each not in same]
    online.replace_labels(LabelSet([*kept, *ours]))
    online.refit_if_due()
    return online.state
