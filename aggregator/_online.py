"""Combine a stream of answers that you gather yourself."""

import copy
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from aggregator._errors import ConfigError, InputError
from aggregator._results import Decision
from aggregator._validation import check_classes, check_names, suggest
from aggregator.ensemble.answers import Floats, probability_problem
from aggregator.ensemble.stream import Memory, Refresh, Stream
from aggregator.storage.state import load_memory, save_memory

Answer = ArrayLike | Mapping[str, float] | str | None


class OnlineEnsemble:
    """Learns whom to trust one item at a time, in memory that doesn't grow with the stream.

    An answer is a probability vector in the order of `classes`, a {class: probability} mapping
    or a class name. Leave a provider out, or give None, when it didn't answer. A new name joins
    at once.

    `refresh="growing"` refits the weights after every item at first, then whenever a provider's
    count of answers has grown by 5%. `"every-item"` always refits.

    >>> online = OnlineEnsemble(["cat", "dog"])
    >>> online.update({"a": [0.9, 0.1], "b": {"cat": 0.4, "dog": 0.6}, "c": "cat"}).label
    'cat'
    """

    def __init__(
        self, classes: Iterable[str], method: str = "sml", *, refresh: Refresh = "growing"
    ) -> None:
        if refresh not in get_args(Refresh):
            raise ConfigError(f"refresh is {refresh!r}; {suggest(refresh, get_args(Refresh))}")
        self._stream = Stream(Memory.empty(check_classes(classes), method, refresh))

    @property
    def classes(self) -> tuple[str, ...]:
        return self._stream.memory.classes

    @property
    def weights(self) -> dict[str, float]:
        """Each current provider's weight. Absolute values sum to 1."""
        return self._stream.weights()

    def update(self, answers: Mapping[str, Answer]) -> Decision:
        """Learn from this item, then decide it."""
        vectors = self._check(answers)
        # A gap introduces a new name, but only an answer brings a removed one back.
        knows = self._stream.knows
        self._stream.activate([name for name in answers if name in vectors or not knows([name])])
        self._stream.learn(vectors)
        return self._stream.decide(vectors)

    def predict(self, answers: Mapping[str, Answer]) -> Decision:
        """Decide this item and change nothing. A name never seen has no weight yet."""
        vectors = self._check(answers)
        stream = self._stream
        if not stream.knows(vectors):
            stream = copy.deepcopy(stream)
            stream.enrol(vectors)
        return stream.decide(vectors)

    def remove_provider(self, name: str) -> None:
        """Share the weight among the others. The history is kept, in case it answers again."""
        self._stream.deactivate(name)

    def reset_provider(self, name: str) -> None:
        """Forget what was learnt about one provider."""
        self._stream.reset(name)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state atomically. Only state for the same classes is ever overwritten."""
        save_memory(self._stream.memory, Path(path))

    @classmethod
    def load(cls, path: str | PathLike[str], classes: Iterable[str] | None = None) -> Self:
        """Carry on from a saved state. Give `classes` to check them and to set their order."""
        ensemble = cls.__new__(cls)
        expected = None if classes is None else check_classes(classes)
        ensemble._stream = Stream(load_memory(Path(path), expected))
        return ensemble

    def _check(self, answers: Mapping[str, Answer]) -> dict[str, Floats]:
        if not isinstance(answers, Mapping):
            raise InputError(f"answers must be {{provider: answer}}, not {type(answers).__name__}")
        if not self._stream.knows(answers):
            check_names(list(answers), "providers")
        vectors = {}
        for name, answer in answers.items():
            if answer is not None and (vector := self._as_vector(name, answer)) is not None:
                vectors[name] = vector
        if not vectors:
            raise InputError("no provider answered this item, so there is nothing to decide")
        return vectors

    def _as_vector(self, provider: str, answer: Answer) -> Floats | None:
        place = f"the answer from {provider!r}"
        if isinstance(answer, str):
            answer = {answer: 1.0}
        if isinstance(answer, Mapping):
            for name in answer.keys() - set(self.classes):
                raise InputError(f"{place} names the class {name!r}; {suggest(name, self.classes)}")
            answer = [answer.get(name, 0.0) for name in self.classes]
        try:
            vector = np.asarray(answer).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise InputError(f"{place} must be a list of numbers, a mapping or a class") from None
        if vector.shape != (len(self.classes),):
            raise InputError(
                f"{place} has shape {vector.shape}; give {len(self.classes)} numbers, one a class"
            )
        if problem := probability_problem(vector):
            if np.isnan(vector).all():
                return None
            raise InputError(f"{place} {problem}; give probabilities, or None for no answer")
        normalised: Floats = vector / vector.sum()
        return normalised
