"""The local model's rules, which a stream and a file job both follow. Nothing here does I/O.

1. The providers answer the first items, and the model is trained on what their answers came to.
2. The model then answers the items that it is sure of. A random share is sent all the same.
3. A required provider is asked about every item. If it disputes the model, the others are too.
4. The model is trained again as its examples grow.
5. If the items or their labels drift, it answers nothing until it has been checked on new ones.
   While a drift is only suspected, every item is a check.
6. An item that no provider may see gets the model's answer, however unsure that is.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from aggregator.config.task import Question, Task
from aggregator.ensemble.answers import Bools, Floats, Ints
from aggregator.local.model import Examples, Guesses, LocalModel, labels_of, train
from aggregator.local.regression import Features
from aggregator.routing.watch import ChangeWatch

FEWEST_EXAMPLES, MOST_EXAMPLES, MOST_LABELLED = 500, 4000, 1000
FEWEST_CHECKS = 60
"""A model that was trained earlier is checked on at least so many of a file's rows."""
# A few of the first items may have failed, and that is no reason to give up.
_FEWEST_ANSWERED = 0.8 * FEWEST_EXAMPLES
# Between two trainings, the examples grow by this share.
_STREAM_GROWTH, _JOB_GROWTH = 0.15, 0.25
# On steady data, a drift sum gets this high about once in e^12 items.
_ALARM, _RISE_IN_ODDS = 12.0, 5.0
_NOVEL_AT_MOST, _NOVEL_IN_A_DRIFT = 0.04, 0.2


def answers_nothing(reason: str) -> str:
    return f"the local model answers nothing, since {reason}"


def still_learning(reason: str) -> str:
    return answers_nothing(f"{reason}; it needs {FEWEST_EXAMPLES} more items")


CANNOT_LEARN = answers_nothing(
    "it can't yet tell the classes apart as the providers do; more items, a better `encoder` or a "
    "higher `change_rate` may help"
)
TOO_FEW = answers_nothing(f"it needs {FEWEST_EXAMPLES} answered items")
NO_FEATURES = answers_nothing("none of the items could be encoded")
NEW_ROWS_DRIFTED = (
    "the local model answered none of the new rows, since they or their labels have changed"
)


@dataclass(frozen=True)
class LocalPolicy:
    task: Task
    change_rate: float
    check_share: float

    def is_drawn(self, features: Features) -> bool:
        """Say whether a stream sends this item, to check the model."""
        # The draw depends on the item, so that an item which is repeated doesn't leak in the end.
        return zlib.crc32(features.tobytes()) < self.check_share * 2**32

    def n_drawn(self, n_items: int, fewest: int) -> int:
        """Return how many of a file's items are sent at random."""
        return max(math.ceil(self.check_share * n_items), fewest)

    def train(
        self, examples: Examples, earlier: LocalModel | None
    ) -> tuple[LocalModel, Guesses] | None:
        """Return the model and its left-out guesses, or None if too few items were answered."""
        if examples.is_asked.sum() < _FEWEST_ANSWERED:
            return None
        return train(self.task, examples, self.change_rate, earlier)


def is_training_due(n_examples: int, n_trained_on: int, n_new: int) -> bool:
    """Say whether a stream has gathered enough to train again."""
    return n_examples >= FEWEST_EXAMPLES and n_new > _STREAM_GROWTH * n_trained_on


def next_to_ask(examples: Examples, guesses: Guesses, doubtful: Ints) -> Ints:
    """Return the doubtful examples that a job sends before it trains again, the least sure first.

    There are none if the model has learnt enough, or if no others would be left for it to answer.
    """
    n_asked = int(examples.is_asked.sum())
    count = min(math.ceil(_JOB_GROWTH * n_asked), MOST_EXAMPLES - n_asked)
    if not 0 < count < len(doubtful):
        return doubtful[:0]
    margins = guesses.margins[doubtful].min(axis=1)
    return doubtful[np.argsort(margins, kind="stable")[:count]]


def is_disputed(question: Question, local: Floats, answers: Floats) -> Bools:
    """Mark the items for which some provider prefers another class to the model's label.

    `local` is shaped (items, classes), and `answers` is (items, providers, classes).
    """
    for_the_label = answers[np.arange(len(local)), :, labels_of(question, local)]
    return np.asarray((for_the_label < answers.max(axis=2)).any(axis=1))


class Drift(StrEnum):
    ITEMS = "the items have changed"
    LABELS = "the providers' labels no longer match its own"


class DriftCheck:
    """Notices when the model's checks no longer hold, with CUSUMs (Page, 1954).

    One counts novel items. Another compares all the items that were sent with the model's guesses.
    Most of those are doubtful, and could hide a change among the sure ones. So the random checks
    are also watched by themselves.
    """

    def __init__(self, policy: LocalPolicy) -> None:
        questions = policy.task.questions
        self._novelty = 0.0
        self._changes: dict[int, float] = {}
        self._watches = [
            ChangeWatch(policy.change_rate, len(each.classes), len(questions)) for each in questions
        ]

    @property
    def is_in_doubt(self) -> bool:
        """Every item should be a check, for now."""
        return any(watch.is_in_doubt for watch in self._watches)

    def raise_doubt(self) -> None:
        for watch in self._watches:
            watch.raise_doubt()

    def note(
        self, model: LocalModel, guess: Guesses, labels: Sequence[int] | None, *, is_check: bool
    ) -> Drift | None:
        """Take one item, with the providers' label for each question if they were asked.

        It `is_check` if it would have been sent however sure the model was.
        """
        if guess.is_novel[0]:
            ratio = _NOVEL_IN_A_DRIFT / _NOVEL_AT_MOST
        else:
            ratio = (1 - _NOVEL_IN_A_DRIFT) / (1 - _NOVEL_AT_MOST)
        self._novelty = max(self._novelty + math.log(ratio), 0)
        if self._novelty > _ALARM:
            return Drift.ITEMS
        is_sure = bool(model.is_sure(guess)[0])
        for n, (watch, guessed) in enumerate(zip(self._watches, guess.labels[0], strict=True)):
            watch.note_signs(guessed, not is_sure)
            if is_check and labels is not None:
                watch.note_check(is_sure and labels[n] != guessed)
        if labels is None:
            return None
        for n, threshold in enumerate(model.thresholds):
            step = -math.log1p(threshold.risk(guess.margins[0, n]) * (_RISE_IN_ODDS - 1))
            if labels[n] != guess.labels[0, n]:
                step += math.log(_RISE_IN_ODDS)
            self._changes[n] = max(self._changes.get(n, 0) + step, 0)
        is_alarmed = any(watch.is_alarmed for watch in self._watches)
        if is_alarmed or max(self._changes.values(), default=0) > _ALARM:
            return Drift.LABELS
        return None

    def note_in_order(
        self, model: LocalModel, guesses: Guesses, examples: Examples, order: Ints, n_checks: int
    ) -> bool:
        """Take these examples as if they came in a stream, the checks first. Say if they drift."""
        is_asked, labels = examples.is_asked, examples.labels
        for place, n in enumerate(order.tolist()):
            given = labels[n].tolist() if is_asked[n] else None
            if self.note(model, guesses.of_item(n), given, is_check=place < n_checks):
                return True
        return False
