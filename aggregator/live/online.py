"""Combine a stream of answers that you gather yourself."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from aggregator._audit import Audit
from aggregator._errors import ConfigError, InputError
from aggregator._results import Decision, Scorecard
from aggregator._validation import check_classes, check_names, suggest
from aggregator.config.learning import USUAL_METHOD, LearningSettings, Refresh
from aggregator.config.task import UNNAMED
from aggregator.ensemble.answers import Floats
from aggregator.ensemble.arguments import read_amounts
from aggregator.ensemble.class_changes import check_renames
from aggregator.ensemble.class_shares import read_class_shares
from aggregator.live.learner import Learner, OnDrift, draw_items
from aggregator.storage.state import (
    change_classes,
    load_states,
    only_state,
    refuse_crowd,
    save_states,
)
from aggregator.stream.by_name import Answer, read_answers
from aggregator.stream.state import ModelState
from aggregator.stream.stream import Stream


class OnlineEnsemble:
    """Learns whom to trust one item at a time, in memory that doesn't grow with the stream.

    >>> online = OnlineEnsemble(["cat", "dog"])
    >>> online.update({"a": [0.9, 0.1], "b": {"cat": 0.4, "dog": 0.6}, "c": "cat"}).label
    'cat'

    An answer is a probability vector in the order of `classes`, a `{class: probability}` mapping or
    a class name. Leave a provider out, or give None, when it didn't answer. A provider with a new
    name joins at once. The other arguments are as for `Aggregator`.
    """

    def __init__(
        self,
        classes: Iterable[str],
        method: str = USUAL_METHOD,
        *,
        refresh: Refresh = "growing",
        half_life: float | None = None,
        review_below: float | None = None,
        class_shares: Mapping[str, float] | Sequence[float] | None = None,
        max_error: float | None = None,
        ordinal: bool = False,
        on_drift: OnDrift | None = None,
    ) -> None:
        names = check_classes(classes)
        learning = LearningSettings(
            method=method,
            refresh=refresh,
            half_life=half_life,
            review_below=review_below,
            max_error=max_error,
            ordinal=ordinal,
            class_shares=read_class_shares(class_shares, names),
        )
        self._start(ModelState.empty(names, learning), on_drift)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes."""
        return self._stream.state.classes

    @property
    def weights(self) -> dict[str, float]:
        """Each current provider's weight. Absolute values sum to 1."""
        return self._learner.weights()

    def update(self, answers: Mapping[str, Answer]) -> Decision:
        """Learn from this item, then decide it."""
        stream, vectors = self._stream, self._check(answers)
        stream.refit_if_due()  # As `predict` would have, so that calling it changes nothing.
        # A gap introduces a new name, but only an answer brings a removed one back.
        stream.activate([name for name in answers if name in vectors or not stream.knows([name])])
        self._learner.learn(vectors)
        stream.refit_if_due()
        return stream.decide(vectors)

    def predict(self, answers: Mapping[str, Answer]) -> Decision:
        """Decide this item, and learn nothing from it. A provider that is new has no weight yet."""
        stream, vectors = self._stream, self._check(answers)
        if not stream.knows(vectors):
            stream = copy.deepcopy(stream)
            stream.enrol(vectors)
        stream.refit_if_due()
        return stream.decide(vectors)

    def teach(
        self,
        answers: Mapping[str, Answer],
        label: str,
        *,
        chosen_at_random: bool = False,
        id: str | int | None = None,
    ) -> None:
        """Give an item's true label. It replaces any earlier label that had the same `id`.

        The label measures only if its `id` came from `draw`, or you picked its item at random and
        say so with `chosen_at_random`.
        """
        ticket = None if id is None else _ticket_of(id)
        vectors = self._check(answers)
        new = [name for name in vectors if not self._stream.knows([name])]
        self._learner.note_skips(
            self._learner.teach(vectors, label, chosen_at_random, ticket).ticket
        )
        self._stream.activate(new)

    def draw(self, items: Mapping[Any, Mapping[str, Answer]], count: int = 100) -> list[Any]:
        """Take items' answers by id, and draw the ids to label. Teach each with its `id`, in order.

        Their labels both measure and teach. One that you pass over counts as skipped.
        """
        if not isinstance(items, Mapping):
            raise InputError(f"items must be {{id: answers}}, not a {type(items).__name__}")
        ids = {_ticket_of(each): each for each in items}
        answers = {ticket: {UNNAMED: self._check(items[each])} for ticket, each in ids.items()}
        wanted, weights = draw_items({UNNAMED: self._learner}, answers, count)
        self._learner.count_again(weights)
        return [ids[ticket] for ticket in wanted]

    def suggest_labels(self, items: Iterable[Mapping[str, Answer]], count: int = 20) -> list[int]:
        """Return the positions of the items that teach most, best first. They can't measure."""
        vectors = [read_answers(answers, self.classes) for answers in items]
        return self._learner.suggest_labels(vectors, count)

    def scorecard(self) -> Scorecard:
        """Rank the current providers, and say how far to believe it."""
        return self._learner.scorecard()

    def audit(self, *, prices: Mapping[str, float] | None = None, level: float = 0.9) -> Audit:
        """Estimate how right the labels are, from the random labels. `prices` is by provider."""
        if not isinstance(prices := {} if prices is None else prices, Mapping):
            raise InputError(f"prices must be {{provider: price}}, not a {type(prices).__name__}")
        for name in prices:
            self._stream.slot_of(name)
        read_amounts(list(prices.values()), len(prices), "prices")
        return self._learner.measure(level, prices, as_served=False).audit

    def add_provider(
        self, name: str, *, classes: Iterable[str] | None = None, family: str | None = None
    ) -> None:
        """Say that a provider knows only some `classes`, or is of a `family`. Others join by
        answering.
        """
        check_names([name], "providers")
        check_names([] if family is None else [family], "family")
        known = self.classes if classes is None else check_classes(classes)
        for stranger in set(known) - set(self.classes):
            raise ConfigError(f"{stranger!r} is not a class; {suggest(stranger, self.classes)}")
        self._stream.activate([name])
        self._stream.describe(name, np.array([each in known for each in self.classes]), family)
        self._stream.refit_if_due()

    def seed_weights(self, weights: Mapping[str, float]) -> None:
        """Give starting weights, as `{provider: weight}`. They fade as agreement is learnt."""
        self._learner.seed_weights(weights)

    def remove_provider(self, name: str) -> None:
        """Share this provider's weight among the others. Its history is kept for its return."""
        self._stream.deactivate(name)
        self._stream.refit_if_due()

    def reset_provider(self, name: str) -> None:
        """Forget what was learnt about one provider."""
        self._stream.reset(name)
        self._stream.refit_if_due()

    def merge(self, other: "OnlineEnsemble") -> None:
        """Add what `other` has learnt from other items. With `sml`, that equals seeing them."""
        if not isinstance(other, OnlineEnsemble) or other is self:
            raise InputError("merge takes another OnlineEnsemble")
        if mismatch := self._stream.named_counts().mismatch(other._stream.named_counts()):  # noqa: SLF001
            raise InputError(f"the other ensemble {mismatch}")
        state = copy.deepcopy(other._stream.state)  # noqa: SLF001
        state.change_classes(self.classes, np.array([*map(self.classes.index, state.classes)]))
        self._stream.merge(Stream(state))
        self._stream.refit_if_due()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state atomically. Only state for the same classes is ever overwritten."""
        save_states({UNNAMED: self._stream.state}, Path(path))

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        classes: Iterable[str] | None = None,
        *,
        renamed_classes: Mapping[str, str] | None = None,
        on_drift: OnDrift | None = None,
    ) -> Self:
        """Carry on from a saved state. Give `classes` to check them and to set their order.

        With `renamed_classes`, even an empty one, `classes` may also rename, merge or add some.
        """
        ensemble = cls.__new__(cls)
        expected = None if classes is None else check_classes(classes)
        renames = (
            None if renamed_classes is None else check_renames(renamed_classes, expected or ())
        )
        states = load_states(path := Path(path))
        refuse_crowd(states, path)
        state = only_state(states, path, "OnlineEnsemble")
        change_classes(state, expected or state.classes, renames, path)
        ensemble._start(state, on_drift)  # noqa: SLF001
        return ensemble

    def _start(self, state: ModelState, on_drift: OnDrift | None) -> None:
        self._stream = Stream(state)
        self._learner = Learner(self._stream, on_drift)

    def _check(self, answers: Mapping[str, Answer]) -> dict[str, Floats]:
        stream, vectors = self._stream, read_answers(answers, self.classes)
        if not vectors:
            raise InputError("no provider answered this item, so there is nothing to go on")
        covers = stream.state.covers
        for name in () if covers.all() else vectors:
            if stream.knows([name]) and vectors[name][~covers[stream.slot_of(name)]].any():
                raise InputError(
                    f"the answer from {name!r} gives a share to a class that add_provider "
                    "said it doesn't know"
                )
        return vectors


def _ticket_of(item_id: object) -> str:
    return f"id:{str(item_id)!a}"
