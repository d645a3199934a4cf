"""`--save-state`: hand what a job has learnt to a stream."""

import time
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import Task
from aggregator.ensemble.labels import LabelSet
from aggregator.ensemble.repeats import answer_hashes
from aggregator.fit.fit import Fit
from aggregator.job.earlier import SHORT_FINGERPRINT
from aggregator.job.rows import Rows
from aggregator.storage.guard import Target
from aggregator.storage.state import States, load_states
from aggregator.stream.seeding import state_of, taught_labels
from aggregator.stream.state import ModelState


def states_to_save(
    task: Task, rows: Mapping[str, Rows], fits: Mapping[str, Fit], target: Target
) -> States:
    """Replace the file's counts, so that saving twice counts nothing twice. Keep its labels."""
    states: States = {}
    # A crowd's file, or any that is no state for this task, is replaced whole. A copy is kept.
    with suppress(StateError):
        if not any(fit.evidence.crowd for fit in fits.values()):
            states = load_states(target.path, task)
    for name, fit in fits.items():
        states[name] = _state(
            rows[name], fit, states[name].labels if name in states else LabelSet()
        )
    return states


def _state(rows: Rows, fit: Fit, saved: LabelSet) -> ModelState:
    # These are the keys that a stream gives the same items, if it has the same `key_file`.
    keys = np.append(rows.fingerprints.astype(SHORT_FINGERPRINT), rows.earlier.fingerprints)
    tickets = (keys[row : row + 1].tobytes().hex() for row in fit.roles.teachable)
    ours = taught_labels(fit, tickets, time.time())
    # A label that an earlier run of this job saved may since have been taken back.
    own = {key.ljust(8, b"\0").hex() for key in keys.tolist()} if saved else set()
    others = [label for label in saved if label.ticket not in own]
    # Another job, which had another key, may have saved labels for the same items.
    same = set(answer_hashes(label.vectors for label in ours)) - {b""}
    hashes = answer_hashes(label.vectors for label in others)
    kept = [label for label, each in zip(others, hashes, strict=True) if each not in same]
    return state_of(fit, ours, LabelSet(kept, saved.taken_back, saved.skipped))
