"""The local model in a stream: when it answers, what it remembers, and when it trains again."""

import asyncio
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from aggregator._errors import StateError
from aggregator._tickets import item_key
from aggregator.config.local_model import LocalModelSettings
from aggregator.config.task import Task
from aggregator.ensemble.answers import Answers, Floats
from aggregator.local.encoding import Encoding
from aggregator.local.file import ModelFile
from aggregator.local.model import (
    CANNOT_LEARN,
    FEWEST_EXAMPLES,
    MOST_EXAMPLES,
    MOST_LABELLED,
    Examples,
    Guesses,
    train,
)
from aggregator.local.regression import Features
from aggregator.local.watch import Watch
from aggregator.stream.stream import Stream, Vectors

_GROWTH, _ITEMS_A_LABEL_IS_WORTH, _MOST_CELLS = 0.15, 5, 1 << 23
_EXAMPLES_BEFORE_WARNING = 1000

_log = logging.getLogger("aggregator")


@dataclass
class Sighting:
    """One item, as the local model has met it. It is held only in memory."""

    features: Features
    guess: Guesses | None = None
    is_sure: bool = False
    is_random: bool | None = None
    """Whether it was drawn to check the model. None while the model is not answering."""
    vectors: Vectors = field(default_factory=dict)
    served: Floats | None = None
    """The probabilities that its result had."""
    is_local: bool = False


class LocalStream:
    def __init__(
        self,
        settings: LocalModelSettings,
        task: Task,
        models: Mapping[str, Stream],
        encoding: Encoding,
        file: ModelFile | None,
        providers: Collection[str],
    ) -> None:
        self._settings, self._task, self._models = settings, task, models
        self._encoding, self._file, self._providers = encoding, file, set(providers)
        self.model = self._loaded = file.load(providers) if file else None
        self.problem = None if self.is_answering else _still_learning("it has yet to learn")
        """Why it answers nothing, if it doesn't."""
        self.recent: dict[str, Sighting] = {}
        """The latest items of every kind, oldest first, by their keys."""
        self._asked: dict[str, Sighting] = {}
        self._labelled: dict[str, Sighting] = {}
        self._watch = Watch()
        self._n_new = self._n_trained_on = self._era = 0
        self._has_warned = False
        self._thread: ThreadPoolExecutor | None = None
        self._training: Future[None] | None = None

    @property
    def is_answering(self) -> bool:
        return self.model is not None and self.model.can_answer

    async def sight(self, item: Any, seconds: float | None, *, may_answer: bool) -> Sighting | None:
        if (features := await self._encoding.of_item(item, seconds)) is None:
            return None
        model = self.model
        if not (model and model.can_answer) or len(features) != len(model.projection.mean):
            return Sighting(features)
        guess = model.guess(features[None])
        if not may_answer:
            return Sighting(features, guess)
        # The draw depends on the item, so that an item which is repeated doesn't leak in the end.
        is_random = zlib.crc32(features.tobytes()) < self._settings.check_share * 2**32
        return Sighting(features, guess, bool(model.is_sure(guess)[0]), is_random)

    def note(self, key: str, seen: Sighting, labels: list[int] | None) -> None:
        """`labels` are those that the providers' answers came to, if every question has one."""
        is_repeat, model = key in self.recent, self.model
        _remember(self.recent, key, seen, MOST_EXAMPLES)
        if labels is not None:
            size = len(seen.vectors) * self._task.width
            self._n_new += key not in self._asked
            _remember(
                self._asked,
                key,
                seen,
                max(min(MOST_EXAMPLES, _MOST_CELLS // size), FEWEST_EXAMPLES),
            )
        # An item that comes again and again, such as a health check, must not look like drift.
        if is_repeat or seen.guess is None or not (model and model.can_answer):
            return
        if self._watch.has_traffic_drifted(bool(seen.guess.is_novel[0])):
            self.step_back("the items have changed", keeps_examples=True)
        elif labels is not None and self._watch.have_labels_drifted(model, seen.guess, labels):
            self.step_back("the providers' labels no longer match its own")

    def note_label(self, ticket: str) -> None:
        """Keep the item's features, if they are still here, for as long as its label teaches."""
        if seen := self.recent.get(key := item_key(ticket)) or self._asked.get(key):
            _remember(self._labelled, key, seen, MOST_LABELLED)
        self._n_new += _ITEMS_A_LABEL_IS_WORTH  # Any label may change what the answers come to.

    def set_providers(self, names: Collection[str]) -> None:
        if set(names) != self._providers:
            self._providers = set(names)
            self.step_back("the providers have changed")

    def step_back(self, reason: str, *, keeps_examples: bool = False) -> None:
        """Send every item again, until the model has been checked on new ones."""
        was_answering, self._era = self.is_answering, self._era + 1
        self.model, self.problem = (
            self.model and replace(self.model, thresholds=()),
            _still_learning(reason),
        )
        self.recent, self._asked = {}, self._asked if keeps_examples else {}
        self._watch, self._n_trained_on = Watch(), 0
        if was_answering:
            _log.warning("For now, %s", self.problem)
            self._submit(self._save)

    async def train_if_due(self, *, waits: bool) -> None:
        """Even a caller that never `waits` does so if training has fallen a whole step behind."""
        is_due = self._n_new > _GROWTH * self._n_trained_on
        if not is_due or min(len(self._asked), len(self.recent)) < FEWEST_EXAMPLES:
            return
        behind, self._n_new, self._n_trained_on = self._training, 0, len(self._asked)
        self._training = self._submit(self._plan_training())
        if (awaited := self._training if waits else behind) is not None:
            await asyncio.shield(asyncio.wrap_future(awaited))

    def close(self) -> None:
        thread, self._thread, self._training = self._thread, None, None
        self._encoding.close()
        if thread is not None:
            thread.shutdown()

    def _submit(self, work: Callable[[], None]) -> Future[None]:
        self._thread = self._thread or ThreadPoolExecutor(1, "aggregator-local-model")
        return self._thread.submit(work)

    def _plan_training(self) -> Callable[[], None]:
        """Copy what the stream goes on changing."""
        items = self._labelled | self.recent | self._asked
        teachers = [
            _Teacher(self._task, name, model, items) for name, model in self._models.items()
        ]
        return partial(self._train, self._era, items, set(self.recent), teachers)

    def _train(
        self, era: int, items: dict[str, Sighting], recent: set[str], teachers: list["_Teacher"]
    ) -> None:
        ((width, _),) = Counter(len(items[key].features) for key in recent).most_common(1)
        keys = [key for key, seen in items.items() if len(seen.features) == width]
        if era != self._era or sum(bool(items[key].vectors) for key in keys) < FEWEST_EXAMPLES / 2:
            return
        examples = Examples(
            np.array([items[key].features for key in keys]),
            np.hstack([each.combined([items[key].vectors for key in keys]) for each in teachers]),
            np.hstack([each.truth(keys) for each in teachers]),
            np.array([key in recent for key in keys]),
        )
        model, _ = train(self._task, examples, self._settings.change_rate, self._loaded)
        if era != self._era:
            return
        self.model, self.problem = model, None if model.can_answer else CANNOT_LEARN
        if self._loaded is not None and model.weights is not self._loaded.weights:
            self._loaded = None
        if self.problem and len(keys) >= _EXAMPLES_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            _log.warning("After %d items, %s", len(keys), self.problem)
        self._save()

    def _save(self) -> None:
        try:
            if self._file is not None and self.model is not None:
                self._file.save(self.model, self._providers)
        except StateError as error:
            _log.error("The local model was not saved: %s", error)


class _Teacher:
    """One question's model as it is now. It decides the old items afresh, on any thread."""

    def __init__(self, task: Task, name: str, online: Stream, keys: Collection[str]) -> None:
        state, self._span = online.state, task.spans[name]
        self._method, self._model, self._covers = online.method, state.model, state.covers.copy()
        self._slots = {provider: online.slot_of(provider) for provider in online.weights()}
        self._labels = {
            key: state.classes.index(label.label)
            for label in state.labels
            if (key := item_key(label.ticket)) in keys
        }

    def combined(self, items: Sequence[Vectors]) -> Floats:
        parts = []
        for start in range(0, len(items), step := 1 + _MOST_CELLS // 8 // self._covers.size):
            some = items[start : start + step]
            rows = np.zeros((len(some), *self._covers.shape))
            for row, vectors in zip(rows, some, strict=True):
                for name in vectors.keys() & self._slots.keys():
                    row[self._slots[name]] = vectors[name][self._span]
            decided, _ = self._method.predict(
                self._model, Answers.of_probabilities(rows), self._covers
            )
            parts.append(decided * (rows.sum(axis=(1, 2)) > 0)[:, None])
        return np.concatenate(parts)

    def truth(self, keys: Sequence[str]) -> Floats:
        classes = np.array([self._labels.get(key, -1) for key in keys])
        is_true: Floats = (classes[:, None] == np.arange(self._covers.shape[1])).astype(np.float64)
        return is_true


def _still_learning(reason: str) -> str:
    return f"the local model answers nothing, since {reason}; it needs {FEWEST_EXAMPLES} more items"


def _remember(items: dict[str, Sighting], key: str, seen: Sighting, most: int) -> None:
    items.pop(key, None)
    items[key] = seen
    while len(items) > most:
        del items[next(iter(items))]
