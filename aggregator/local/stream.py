"""The local model in a stream: when it answers, what it remembers, and when it trains again."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import mode
from typing import Any

import numpy as np

from aggregator._errors import StateError
from aggregator._tickets import item_key
from aggregator.config.local_model import LocalModelSettings
from aggregator.config.task import Task
from aggregator.ensemble.answers import GAP, Answers, Floats, Ints
from aggregator.ensemble.prediction import Prediction
from aggregator.local.encoding import Encoding
from aggregator.local.file import ModelFile
from aggregator.local.model import Examples, Guesses
from aggregator.local.policy import (
    CANNOT_LEARN,
    FEWEST_EXAMPLES,
    MOST_EXAMPLES,
    MOST_LABELLED,
    Drift,
    DriftCheck,
    LocalPolicy,
    is_training_due,
    still_learning,
)
from aggregator.local.regression import Features
from aggregator.stream.dataset import Vectors
from aggregator.stream.stream import Stream

_ITEMS_A_LABEL_IS_WORTH, _MOST_CELLS = 5, 1 << 23
_EXAMPLES_BEFORE_WARNING = 1000

_log = logging.getLogger("aggregator")


@dataclass
class EncodedItem:
    """An item's features, the guess at it, and how it was answered. It is held only in memory."""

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
        self._policy = LocalPolicy(task, settings.change_rate, settings.check_share)
        self._task, self._models = task, models
        self._encoding, self._file, self._providers = encoding, file, set(providers)
        self.model = self._loaded = file.load(providers) if file else None
        self.problem = None if self.is_answering else still_learning("it has yet to learn")
        """Why it answers nothing, if it doesn't."""
        self.recent: dict[str, EncodedItem] = {}
        """The latest items of every kind, oldest first, by their keys."""
        self._asked: dict[str, EncodedItem] = {}
        self._labelled: dict[str, EncodedItem] = {}
        self._drift_check = DriftCheck(self._policy)
        self._n_new = self._n_trained_on = 0
        self._n_steps_back = 0
        """A training that began before the latest step back is thrown away."""
        self._has_warned = False
        self._thread: ThreadPoolExecutor | None = None
        self._training: Future[None] | None = None

    @property
    def is_answering(self) -> bool:
        return self.model is not None and self.model.can_answer

    async def encode(
        self, item: Any, seconds: float | None, *, may_answer: bool
    ) -> EncodedItem | None:
        """Encode an item, and guess its labels if the model is answering."""
        features = await self._encoding.of_item(item, seconds)
        if features is None:
            return None
        model = self.model
        if model is None or not model.can_answer or not model.takes(features):
            return EncodedItem(features)
        guess = model.guess(features[None])
        if not may_answer or self._drift_check.is_in_doubt:
            return EncodedItem(features, guess)
        is_sure = bool(model.is_sure(guess)[0])
        return EncodedItem(features, guess, is_sure, self._policy.is_drawn(features))

    def note(self, key: str, item: EncodedItem, labels: list[int] | None) -> None:
        """Remember an item, with the providers' labels if they gave every question one."""
        is_repeat, model = key in self.recent, self.model
        _remember(self.recent, key, item, MOST_EXAMPLES)
        if labels is not None:
            if key not in self._asked:
                self._n_new += 1
            n_fitting = _MOST_CELLS // (len(item.vectors) * self._task.width)
            _remember(self._asked, key, item, max(min(MOST_EXAMPLES, n_fitting), FEWEST_EXAMPLES))
        # An item that comes again and again, such as a health check, must not look like drift.
        if is_repeat or item.guess is None or model is None or not model.can_answer:
            return
        is_check = item.is_random is not False
        if drift := self._drift_check.note(model, item.guess, labels, is_check=is_check):
            self.step_back(drift, keeps_examples=drift is Drift.ITEMS)

    def note_label(self, ticket: str) -> None:
        """Keep the item's features, if they are still here, for as long as its label teaches."""
        key = item_key(ticket)
        if item := self.recent.get(key) or self._asked.get(key):
            _remember(self._labelled, key, item, MOST_LABELLED)
        self._n_new += _ITEMS_A_LABEL_IS_WORTH  # Any label may change what the answers come to.

    def set_providers(self, names: Collection[str]) -> None:
        if set(names) != self._providers:
            self._providers = set(names)
            self.step_back("the providers have changed")

    def step_back(self, reason: str, *, keeps_examples: bool = False) -> None:
        """Send every item again, until the model has been checked on new ones."""
        was_answering = self.is_answering
        self._n_steps_back += 1
        if self.model is not None:
            self.model = self.model.unchecked()
        self.problem = still_learning(reason)
        self.recent = {}
        if not keeps_examples:
            self._asked = {}
        self._drift_check, self._n_trained_on = DriftCheck(self._policy), 0
        if was_answering:
            _log.warning("For now, %s", self.problem)
            self._submit(self._save)

    async def train_if_due(self, *, waits: bool) -> None:
        """Even a caller that never `waits` does so if training has fallen a whole step behind."""
        n_examples = min(len(self._asked), len(self.recent))
        if not is_training_due(n_examples, self._n_trained_on, self._n_new):
            return
        self._n_new, self._n_trained_on = 0, len(self._asked)
        previous, self._training = self._training, self._submit(self._plan_training())
        awaited = self._training if waits else previous
        if awaited is not None:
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
        questions = [
            _QuestionTargets(stream, self._task.spans[name], items)
            for name, stream in self._models.items()
        ]
        return partial(self._train, self._n_steps_back, items, set(self.recent), questions)

    def _train(
        self,
        n_steps_back: int,
        items: dict[str, EncodedItem],
        recent: set[str],
        questions: list["_QuestionTargets"],
    ) -> None:
        if n_steps_back != self._n_steps_back:
            return
        usual_width = mode(len(items[key].features) for key in recent)
        keys = [key for key, item in items.items() if len(item.features) == usual_width]
        examples = Examples(
            np.array([items[key].features for key in keys]),
            [each.combined([items[key].vectors for key in keys]) for each in questions],
            [each.true_classes(keys) for each in questions],
            np.array([key in recent for key in keys]),
        )
        trained = self._policy.train(examples, self._loaded)
        if trained is None or n_steps_back != self._n_steps_back:
            return
        self.model = model = trained[0]
        self.problem = None if model.can_answer else CANNOT_LEARN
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


class _QuestionTargets:
    """A copy of one question's weights and true labels, to decide old items on any thread."""

    def __init__(self, stream: Stream, span: slice, keys: Collection[str]) -> None:
        state, self._span = stream.state, span
        self._rule = stream.rule.for_a_thread()
        self._slots = {provider: stream.slot_of(provider) for provider in stream.weights()}
        self._labels = {
            key: state.classes.index(label.label)
            for label in state.labels
            if (key := item_key(label.ticket)) in keys
        }

    def combined(self, items: Sequence[Vectors]) -> Prediction:
        parts, step = [], 1 + _MOST_CELLS // 8 // self._rule.covers.size
        for start in range(0, len(items), step):
            some = items[start : start + step]
            rows = np.zeros((len(some), *self._rule.covers.shape))
            for row, vectors in zip(rows, some, strict=True):
                for name in vectors.keys() & self._slots.keys():
                    row[self._slots[name]] = vectors[name][self._span]
            decided = self._rule.predict(Answers.of_probabilities(rows))
            decided.probabilities[~rows.any(axis=(1, 2))] = 0  # Nobody was asked about these.
            parts.append(decided)
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))

    def true_classes(self, keys: Sequence[str]) -> Ints:
        return np.array([self._labels.get(key, GAP) for key in keys])


def _remember(items: dict[str, EncodedItem], key: str, item: EncodedItem, most: int) -> None:
    items.pop(key, None)
    items[key] = item
    while len(items) > most:
        del items[next(iter(items))]
