"""Keep the streams in step with the labels that others, such as reviewers, put in the recording."""

import asyncio
import time
from functools import partial

from aggregator.backends.base import Backend
from aggregator.backends.redis.backend import RedisBackend
from aggregator.ensemble.labels import LabelSet
from aggregator.storage.recorder import Recorder

# A label is dated before its writer has waited for the file.
_WRITE_SECONDS = 15


class RecordedLabels:
    def __init__(self, store: Recorder, backend: Backend) -> None:
        """The streams start with the store's labels, and the store gets those of other replicas."""
        self._store, self._streams = store, backend.models
        self._pulled_at = time.time()
        for question, stream in self._streams.items():
            # A version 1 state holds the same labels as its recording, with the time 0 and with no
            # tickets to match them by.
            may_hold_them = any(label.time == 0 for label in stream.state.labels)
            if isinstance(backend, RedisBackend):
                backend.shared[question].on_label = partial(store.add_label, question=question)
                may_hold_them = True
            stream.merge_labels(self._read(question, after=0 if may_hold_them else -1))

    async def pull(self) -> set[str]:
        """Follow the latest changes. Return the tickets of the labels that came or went."""
        began, tickets = time.time(), set[str]()
        for question, stream in self._streams.items():
            changes = await asyncio.to_thread(
                self._read, question, self._pulled_at - _WRITE_SECONDS
            )
            before = stream.state.labels
            stream.merge_labels(changes)
            if stream.state.labels is not before:
                tickets |= {label.ticket for label in set(before) ^ set(stream.state.labels)}
        self._pulled_at = began
        return tickets

    def _read(self, question: str, after: float) -> LabelSet:
        return self._store.questions[question].label_changes(after)
