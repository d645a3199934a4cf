import time

import numpy as np

from aggregator._tickets import new_ticket
from aggregator.config.task import UNNAMED, Task
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage import recorder as storage_recorder
from aggregator.storage.answer_store import CallRecord
from aggregator.storage.reviews import Reviewer

CLASSES = ["a", "b", "c"]


class Recorder(storage_recorder.Recorder):
    """A store that describes providers as it meets them, and makes up the tickets."""

    def __init__(self, path, classes, renames=None):
        super().__init__(path, Task.of(classes, renames))

    def append(self, item_id, calls):
        for name in [name for name in calls if name not in self._descriptions]:
            self.describe(name, np.ones(self.task.width, bool), None, None)
        self.add_item(ticket := new_ticket(), item_id, bytes.fromhex(ticket[:16]), calls)
        return ticket

    def set_truth(self, ticket, label, is_random=True):
        self.add_label(TrueLabel.of(ticket, time.time(), label, is_random, {}))


def said(*vector, **more):
    return CallRecord(np.array(vector, float), **more)


def record(path, probabilities, truth=None):
    """Record an (items, providers, classes) array, with NaN for a provider that wasn't asked."""
    recorder = Recorder(path, CLASSES)
    names = [f"p{j}" for j in range(probabilities.shape[1])]
    for name in names:
        recorder.describe(name, np.ones(3, bool), None, None)
    for i, rows in enumerate(probabilities):
        given = {n: CallRecord(r) for n, r in zip(names, rows, strict=True) if not np.isnan(r[0])}
        ticket = recorder.append(i, given)
        if truth is not None and truth[i] >= 0:
            recorder.set_truth(ticket, CLASSES[truth[i]])
    recorder.close()
    return path


def noisy_answers(n_items=120, seed=0):
    """Five providers: some answers are soft, some are bare labels and some are missing."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=n_items)
    scores = np.exp(rng.normal(size=(n_items, 5, 3)) + 1.2 * np.eye(3)[truth][:, None])
    answers = scores / scores.sum(axis=2, keepdims=True)
    answers[:, 0] = np.eye(3)[answers[:, 0].argmax(axis=1)]
    answers[rng.random((n_items, 5)) < 0.1] = np.nan
    return answers, truth


def save(path, **changes):
    """A small exchange file. A change of None leaves that key out."""
    arrays = {
        "providers": ["p", "q", "r"],
        "classes": CLASSES,
        "votes": [[0, 0, 1], [1, 1, -1], [2, 0, 2], [0, 1, -1]],
        "truth": [0, 1, 0, 0],
    } | changes
    with path.open("wb") as file:
        np.savez_compressed(file, **{k: v for k, v in arrays.items() if v is not None})
    return path


def review(store, items, label, *, is_drawn=True):
    """Label or skip these items as the review page does, one action each."""
    for item in items:
        if is_drawn:
            store.labels.offer({item: 1}, 1)
        store.reviews.give(Reviewer(tab="tab"), {item: {UNNAMED: label}})
